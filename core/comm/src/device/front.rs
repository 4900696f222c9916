//! The calling thread's side: all that calls the GPU runtime.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringlab_base::log::Subsystem;
use ringlab_base::pci::PciAddress;
use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Feeder, Gpu, Mode, Settings, Stream, Task};
use ringlab_net::Lifetime;

use super::dial::Dialler;
use super::plan::Planner;
use super::{Desk, HostPart};
use crate::coll_net::Registration;
use crate::connections::Connections;
use crate::executor::Executor;
use crate::job::Job;
use crate::operation::{Operation, name_of};
use crate::platform::Platform;
use crate::roster::Roster;

pub(crate) struct Front {
    /// Taken only when the front is dropped.
    parts: Option<(Arc<Desk>, Dialler)>,
    planner: Planner,
    feeder: Feeder,
}

/// A group whose arguments have been accepted. The back is busy from now on, until this is dropped.
pub(crate) struct Accepted {
    desk: Arc<Desk>,
    jobs: Vec<Job>,
    staging_bytes: usize,
    stream: usize,
    has_ended: bool,
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if !self.has_ended {
            let error = Error::new(ErrorKind::InvalidUsage, "a call on GPU buffers was abandoned");
            self.desk.post(|mail| mail.trouble = Some(error));
        }
        self.desk.is_feeding.store(false, Ordering::Release);
    }
}

impl Front {
    pub(crate) fn open(
        platform: &Platform,
        roster: &Roster,
        executor: &Executor,
        connections: &Connections,
    ) -> Result<Self> {
        let (shape, coll_net) = (executor.shape(), executor.coll_net().cloned());
        let (context, runtime, rank) = (platform.context(), platform.gpu_runtime()?, roster.rank);
        let index = platform.device().map_or_else(|| runtime.current_device(), |device| Ok(DeviceIndex(device)))?;
        let commons = platform.gpu_commons();
        let gpu = Gpu::new(context, runtime, index)?.deferring_to(&commons);
        let shares_memory: Vec<_> = (0..shape.ranks()).map(|peer| roster.shares_memory_with(peer)).collect();
        let settings = Settings::read(&gpu, shares_memory.iter().all(|&shares| shares).then_some(shape.ranks()))?;
        let way = if settings.mode == Mode::Stream { "as stream programs" } else { "staged through the host" };
        let (vendor, name) = (gpu.runtime().name(), &gpu.info().name);
        context
            .log()
            .info(Subsystem::Init, format_args!("rank {rank} uses {vendor} {index} ({name}); calls run {way}"));

        let transport = connections.network().for_gpu(platform, &gpu);
        let feeder = Feeder::new(&gpu, &commons, settings)?;
        coll_net.iter().try_for_each(|coll_net| coll_net.serve(feeder.relay(), &gpu, &settings))?;
        let maps_peers =
            (0..shape.ranks()).map(|peer| shares_memory[peer] && may_map(platform, roster, peer)).collect();
        let dialler = Dialler::new(gpu, settings, transport, commons, rank, shares_memory, maps_peers);
        let (shape, algorithms) = (shape.clone(), connections.settings().algorithms);
        let (p2p_slot_bytes, transfers) = (dialler.p2p_slot_bytes.clone(), Default::default());
        let planner = Planner {
            context: context.clone(),
            rank,
            shape,
            algorithms,
            settings,
            p2p_slot_bytes,
            coll_net,
            collectives: 0,
            transfers,
        };
        Ok(Self { parts: Some((Desk::new(feeder.relay()), dialler)), planner, feeder })
    }

    pub(crate) fn desk(&self) -> &Arc<Desk> {
        &self.parts().0
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.parts().1.gpu
    }

    /// # Safety
    /// As for [`Member::register`](crate::polled::Member::register).
    pub(crate) unsafe fn register(
        &self,
        address: *const u8,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        // SAFETY: the contracts are the same.
        unsafe {
            let net = self.parts().1.transport.register(DeviceAddress::of(address), bytes, lifetime)?;
            let buffer = ringlab_net::seam::Buffer { address: address.addr(), bytes };
            Ok(net.map(|net| Registration::new(net, self.planner.coll_net.as_ref(), buffer)))
        }
    }

    /// Checks a group. After an error nothing has happened.
    ///
    /// # Safety
    /// As for [`Member::enqueue`](crate::polled::Member::enqueue).
    pub(crate) unsafe fn accept(&self, operations: &[Operation<'_>], stream: usize) -> Result<Accepted> {
        let (desk, gpu) = (self.desk().clone(), self.gpu());
        desk.relay.check()?;
        let (jobs, staging_bytes) = self.planner.check(operations)?;
        // SAFETY: the caller vouches for the stream.
        if unsafe { gpu.runtime().is_capturing(Stream { device: gpu.index(), raw: stream }) }? {
            let cause =
                "the stream is being captured, and a call cannot be replayed from a graph; make it outside the capture";
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
        desk.is_feeding.store(true, Ordering::Release);
        Ok(Accepted { desk, jobs, staging_bytes, stream, has_ended: false })
    }

    /// Enqueues the group that was accepted. The back must be polled meanwhile, as it alone decides what an error is.
    pub(crate) async fn feed(&mut self, operations: &[Operation<'_>], mut accepted: Accepted) -> Result<()> {
        let fed = self.enqueue(operations, &accepted).await;
        accepted.has_ended = true;
        let Err(error) = fed else { return Ok(()) };
        accepted.desk.post(|mail| mail.trouble = Some(error.during(name_of(operations))));
        task::moved().await;
        loop {
            accepted.desk.relay.check()?;
            task::pause().await;
        }
    }

    async fn enqueue(&mut self, operations: &[Operation<'_>], accepted: &Accepted) -> Result<()> {
        for stage in 0..=accepted.jobs.iter().map(|job| job.stage).max().unwrap_or(0) {
            self.enqueue_stage(operations, accepted, stage).await?;
        }
        Ok(())
    }

    async fn enqueue_stage(&mut self, operations: &[Operation<'_>], accepted: &Accepted, stage: usize) -> Result<()> {
        let (desk, dialler) = self.parts.as_mut().expect("the parts go last");
        let is_blocking = dialler.gpu.runtime().features().launch_blocking;
        let plan = self.planner.plan(operations, &accepted.jobs, stage, self.feeder.staging(accepted.staging_bytes)?);
        dialler.dial(desk, plan.tasks.iter().flat_map(Task::links), plan.traffic);
        let chores = &mut || dialler.poll(desk);
        // SAFETY: the caller of `accept` vouched for the stream and the buffers, and the rest is the feeder's own memory.
        let mut program = unsafe { self.feeder.begin(accepted.stream, chores) };
        for &(to, from, bytes) in &plan.before {
            program.copy(to, from, bytes).await?;
        }
        // Even an operation with no input must wait its turn for the staging memory.
        let starts_at = if plan.before.is_empty() { 0 } else { program.mark().await? };
        desk.post(|mail| {
            mail.parts.push_back(HostPart { name: name_of(operations), operations: plan.on_host, starts_at })
        });
        task::moved().await;
        program.run(plan.tasks).await?;
        program.await_host().await?;
        for &(to, from, bytes) in &plan.after {
            program.copy(to, from, bytes).await?;
        }
        if is_blocking { program.finish().await } else { program.mark().await.map(drop) }
    }

    fn parts(&self) -> &(Arc<Desk>, Dialler) {
        self.parts.as_ref().expect("the parts go last")
    }
}

/// Whether `NCCL_P2P_LEVEL` lets this rank's GPU and that of a peer on its host use each other's memory.
fn may_map(platform: &Platform, roster: &Roster, peer: usize) -> bool {
    let gpu = |rank: usize| {
        let address = PciAddress::from_smi_id(roster.cards[rank].gpu?);
        platform.topology().gpus().iter().position(|gpu| gpu.address == address)
    };
    platform.topology().allows_p2p(gpu(roster.rank).zip(gpu(peer)))
}

impl Drop for Front {
    fn drop(&mut self) {
        self.feeder.keep(Box::new(self.parts.take().map(|(desk, dialler)| (desk, dialler.into_remains()))));
    }
}
