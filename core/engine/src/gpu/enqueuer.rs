//! The calling thread's side of the GPU path: all that calls the GPU runtime.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringlab_base::log::Subsystem;
use ringlab_base::pci::PciAddress;
use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_control::Peers;
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, Mode, Settings, Stream, StreamWriter, Task, Wake};
use ringlab_net::Lifetime;

use super::connector::Connector;
use super::plan::Planner;
use super::queue::{GpuQueue, HostPart, Origin};
use crate::coll_net::Registration;
use crate::connections::Connections;
use crate::executor::Executor;
use crate::operation::{CheckedOp, Operation, name_of};
use crate::seams::Seams;

pub(crate) struct Enqueuer {
    /// Taken only when the enqueuer is dropped.
    parts: Option<(Arc<GpuQueue>, Connector)>,
    planner: Planner,
    pub(crate) writer: StreamWriter,
    /// Has the proxy polled when a replay begins.
    pub(crate) wake: Wake,
}

/// A group whose arguments have been accepted. The proxy is busy from now on, until this is dropped.
pub(crate) struct Accepted {
    queue: Arc<GpuQueue>,
    ops: Vec<CheckedOp>,
    staging_bytes: usize,
    stream: usize,
    has_ended: bool,
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if !self.has_ended {
            let error = Error::new(ErrorKind::InvalidUsage, "a call on GPU buffers was abandoned");
            self.queue.post(|pending| pending.failure = Some(error));
        }
        self.queue.is_enqueuing.store(false, Ordering::Release);
    }
}

impl Enqueuer {
    pub(crate) fn open(seams: &Seams, peers: &Peers, executor: &Executor, connections: &Connections) -> Result<Self> {
        let (shape, coll_net) = (executor.shape(), executor.coll_net().cloned());
        let (context, runtime, rank) = (seams.context(), seams.gpu_runtime()?, peers.rank);
        let index = seams.device().map_or_else(|| runtime.current_device(), |device| Ok(DeviceIndex(device)))?;
        let resources = seams.gpu_resources.clone();
        let gpu = Gpu::new(context, runtime, index)?.deferring_to(&resources);
        let shares_memory: Vec<_> = (0..shape.ranks()).map(|peer| peers.shares_memory_with(peer)).collect();
        let settings = Settings::read(&gpu, shares_memory.iter().all(|&shares| shares).then_some(shape.ranks()))?;
        let way = if settings.mode == Mode::Stream { "as stream programs" } else { "staged through the host" };
        let (vendor, name) = (gpu.runtime().name(), &gpu.info().name);
        context
            .log()
            .info(Subsystem::Init, format_args!("rank {rank} uses {vendor} {index} ({name}); calls run {way}"));

        let transport = connections.network().for_gpu(seams, &gpu);
        // The first call may be a captured one.
        let writer = gpu.relaxed(|| {
            let writer = StreamWriter::new(&gpu, &resources, settings)?;
            coll_net.iter().try_for_each(|coll_net| coll_net.serve(writer.relay(), &gpu, &settings)).map(|()| writer)
        })?;
        let maps_peers = (0..shape.ranks()).map(|peer| shares_memory[peer] && may_map(seams, peers, peer)).collect();
        let connector = Connector::new(gpu, settings, transport, resources, rank, shares_memory, maps_peers);
        let (shape, algorithms) = (shape.clone(), connections.settings().algorithms);
        let (p2p_slot_bytes, transfers) = (connector.p2p_slot_bytes.clone(), Default::default());
        let planner = Planner {
            context: context.clone(),
            rank,
            shape,
            algorithms,
            settings,
            p2p_slot_bytes,
            coll_net,
            is_captured: false,
            collectives: 0,
            transfers,
        };
        Ok(Self { parts: Some((GpuQueue::new(writer.relay()), connector)), planner, writer, wake: Arc::new(|| ()) })
    }

    pub(crate) fn queue(&self) -> &Arc<GpuQueue> {
        &self.parts().0
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.parts().1.gpu
    }

    /// # Safety
    /// As for `Member::register`.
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
    /// As for `Member::enqueue`.
    pub(crate) unsafe fn accept(&mut self, operations: &[Operation<'_>], stream: usize) -> Result<Accepted> {
        let (queue, gpu) = (self.queue().clone(), self.gpu());
        queue.relay.check()?;
        let (runtime, given) = (gpu.runtime(), Stream { device: gpu.index(), raw: stream });
        // SAFETY: the caller vouches for the stream.
        self.planner.is_captured = unsafe { runtime.check_device(given).and_then(|()| runtime.is_capturing(given)) }?;
        let (ops, staging_bytes) = self.planner.check(operations)?;
        queue.is_enqueuing.store(true, Ordering::Release);
        Ok(Accepted { queue, ops, staging_bytes, stream, has_ended: false })
    }

    /// Enqueues the group that was accepted. The proxy must be polled meanwhile, as it alone decides what an error is.
    pub(crate) async fn enqueue(&mut self, operations: &[Operation<'_>], mut accepted: Accepted) -> Result<()> {
        let enqueued = self.enqueue_stages(operations, &accepted).await;
        accepted.has_ended = true;
        let Err(error) = enqueued else { return Ok(()) };
        accepted.queue.post(|pending| pending.failure = Some(error.during(name_of(operations))));
        task::moved().await;
        loop {
            accepted.queue.relay.check()?;
            task::pause().await;
        }
    }

    async fn enqueue_stages(&mut self, operations: &[Operation<'_>], accepted: &Accepted) -> Result<()> {
        for stage in 0..=accepted.ops.iter().map(|op| op.stage).max().unwrap_or(0) {
            match self.planner.is_captured {
                true => self.capture_stage(operations, accepted, stage)?,
                false => self.enqueue_stage(operations, accepted, stage).await?,
            }
        }
        Ok(())
    }

    /// Capturing needs no peer. The ranks agree about the call at each replay.
    fn capture_stage(&mut self, operations: &[Operation<'_>], accepted: &Accepted, stage: usize) -> Result<()> {
        let graphs = self.writer.open_graphs(&self.wake)?;
        let plan = self.planner.plan(operations, &accepted.ops, stage, graphs.staging(accepted.staging_bytes)?);
        let part = HostPart {
            name: name_of(operations),
            operations: Arc::new(plan.on_host.into()),
            starts_at: 0,
            origin: Origin::Graph,
        };
        // SAFETY: the caller of `accept` vouched for the stream and the buffers, and the rest is the writer's own memory.
        unsafe { graphs.capture(accepted.stream, &plan.before, Arc::new(part), &plan.after) }
    }

    async fn enqueue_stage(&mut self, operations: &[Operation<'_>], accepted: &Accepted, stage: usize) -> Result<()> {
        let (queue, connector) = self.parts.as_mut().expect("the parts go last");
        queue.pending.lock().last_label = operations.first().map(Operation::label).unwrap_or_default();
        let is_blocking = connector.gpu.runtime().features().launch_blocking;
        let plan = self.planner.plan(operations, &accepted.ops, stage, self.writer.staging(accepted.staging_bytes)?);
        connector.connect(queue, plan.tasks.iter().flat_map(Task::connection_ids), plan.traffic);
        let while_waiting = &mut || connector.poll(queue);
        // SAFETY: the caller of `accept` vouched for the stream and the buffers, and the rest is the writer's own memory.
        let mut program = unsafe { self.writer.begin(accepted.stream, while_waiting) };
        let origin = if program.follow_replays().await? { Origin::BetweenGraphs } else { Origin::BeforeGraphs };
        for &(to, from, bytes) in &plan.before {
            program.copy(to, from, bytes).await?;
        }
        // Even an operation with no input must wait its turn for the staging memory.
        let starts_at =
            if plan.before.is_empty() && origin == Origin::BeforeGraphs { 0 } else { program.mark().await? };
        queue.post(|pending| {
            pending.parts.push_back(HostPart {
                name: name_of(operations),
                operations: Arc::new(plan.on_host.into()),
                starts_at,
                origin,
            })
        });
        task::moved().await;
        program.run(plan.tasks).await?;
        program.await_host().await?;
        for &(to, from, bytes) in &plan.after {
            program.copy(to, from, bytes).await?;
        }
        program.hold_replays()?;
        if is_blocking { program.finish().await } else { program.mark().await.map(|mark| queue.note_enqueued(mark)) }
    }

    fn parts(&self) -> &(Arc<GpuQueue>, Connector) {
        self.parts.as_ref().expect("the parts go last")
    }
}

/// Whether `NCCL_P2P_LEVEL` lets this rank's GPU and that of a peer on its host use each other's memory.
fn may_map(seams: &Seams, peers: &Peers, peer: usize) -> bool {
    let gpu = |rank: usize| {
        let address = PciAddress::from_smi_id(peers.infos[rank].gpu?);
        seams.topology().gpus().iter().position(|gpu| gpu.address == address)
    };
    seams.topology().allows_p2p(gpu(peers.rank).zip(gpu(peer)))
}

impl Drop for Enqueuer {
    fn drop(&mut self) {
        self.writer.keep(Box::new(self.parts.take().map(|(queue, connector)| (queue, connector.into_leftovers()))));
    }
}
