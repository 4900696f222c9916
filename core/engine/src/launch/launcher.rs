//! The part of a communicator that a calling thread uses without the member, which the driver holds while it relays.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use ringlab_base::{Error, Result};
use ringlab_control::AbortFlag;
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, LaunchOrder, OwnedStream, Residence, Stream, Wake};
use ringlab_net::Lifetime;

use super::driver::{Driver, lock};
use crate::BoxFuture;
use crate::coll_net::Registration;
use crate::errors::{invalid, report};
use crate::gpu::{Enqueuer, FailureHook, GpuQueue};
use crate::member::{Member, open_ranges};
use crate::operation::{Operation, name_of};
use crate::seams::{ColocatedRanks, Seams};

/// The null stream and `cudaStreamLegacy`, which all threads share.
const DEFAULT_STREAM_LAST: usize = 1;

/// Puts one communicator's calls on streams.
pub struct Launcher {
    pub(super) seams: Seams,
    pub(super) abort: AbortFlag,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    number: u64,
    lsa_size: usize,
    colocated: Arc<ColocatedRanks>,
    failure_hook: FailureHook,
    pub(super) wake: OnceLock<Wake>,
    /// The order of launches, once a call has been captured.
    pub(super) order: OnceLock<Weak<LaunchOrder>>,
    gpu_path: Mutex<Option<GpuHandles>>,
    /// The rank's GPU, once events or a stream have been needed on it.
    gpu: OnceLock<Gpu>,
    own_stream: OnceLock<OwnedStream>,
    /// Who was to move the last group's data, and whether some of that was in ordinary host memory.
    last_placement: Mutex<(DataPath, bool)>,
}

/// The ways to a member's GPU path, which keep nothing of it alive.
struct GpuHandles {
    queue: Weak<GpuQueue>,
    enqueuer: Weak<Mutex<Enqueuer>>,
    gpu: Gpu,
    /// Whether CollNet has been given memory, which it keeps.
    is_permanent: bool,
}

/// Who moves a group's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataPath {
    /// The host, at once.
    Host,
    /// The host, once the caller's streams have run all their work.
    HostAfterStream,
    /// A stream.
    Stream,
}

/// The device memory that a communicator holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuBytes {
    /// What a suspend frees.
    pub releasable: usize,
    /// The rest.
    pub persistent: usize,
}

impl Launcher {
    /// The launcher of a new member. `failure_hook` hears of a failure of calls that are on a stream, before the stream
    /// goes on and so before the program can exit.
    pub fn new(member: &Member, failure_hook: Arc<dyn Fn(&Error) + Send + Sync>) -> Self {
        Self {
            seams: member.seams.clone(),
            abort: member.abort.clone(),
            rank: member.rank(),
            ranks: member.ranks(),
            number: member.number(),
            lsa_size: member.lsa_size(),
            colocated: member.colocated.clone(),
            failure_hook,
            wake: OnceLock::new(),
            order: OnceLock::new(),
            gpu_path: Mutex::new(None),
            gpu: OnceLock::new(),
            own_stream: OnceLock::new(),
            last_placement: Mutex::new((DataPath::Host, false)),
        }
    }

    /// The member's seams.
    #[inline]
    pub fn seams(&self) -> &Seams {
        &self.seams
    }

    /// Notes an error that the program is being given. If it then aborts its other communicators, their peers hear this cause.
    pub fn note_given(&self, error: &Error) {
        self.seams.process.note_given(self.seams.context(), error);
    }

    /// See [`Member::number`].
    pub fn number(&self) -> u64 {
        self.number
    }

    /// How many neighbouring ranks can reach each other's windows. It divides the number of ranks.
    pub fn lsa_size(&self) -> usize {
        self.lsa_size
    }

    /// Whether calls are on a stream, so that the driver must poll [`Member::relay`].
    pub fn is_relaying(&self) -> bool {
        self.queue().is_some_and(|queue| queue.is_busy())
    }

    /// Gives up the calls that are on a stream, and releases the stream.
    pub fn fail_enqueued(&self, error: Error) {
        self.queue().inspect(|queue| queue.fail(error));
    }

    /// Notes that calls which are on a stream use the buffers of another communicator's earlier ones, and so fail with those.
    pub(crate) fn depend_on(&self, earlier: &Self) {
        self.queue().zip(earlier.queue()).inspect(|(own, earlier)| earlier.add_dependent(own));
    }

    /// Who would move a group's data, if it were launched on these streams.
    ///
    /// A group with no buffers goes on a stream if the communicator or the caller has one in use.
    pub fn data_path(&self, operations: &[Operation<'_>], streams: &[usize]) -> Result<DataPath> {
        let Some(own) = self.seams.device.map(DeviceIndex) else { return Ok(DataPath::Host) };
        let Ok(runtime) = self.seams.gpu_runtime() else { return Ok(DataPath::Host) };
        let (mut on_host, mut pinned, mut on_gpu) = (false, false, false);
        for operation in operations {
            let op = operation.op(self.rank, self.ranks)?;
            for buffer in [op.input, op.output].into_iter().filter(|buffer| buffer.len() > 0) {
                match runtime.residence(DeviceAddress::of(buffer.start))? {
                    Residence::Host => on_host = true,
                    Residence::Pinned => pinned = true,
                    Residence::Device(other) if other != own => {
                        return Err(invalid(format_args!("a buffer is on {other}, but the communicator is on {own}")));
                    }
                    _ => on_gpu = true,
                }
            }
        }
        let path = match (on_host, pinned, on_gpu, streams.iter().any(|&stream| stream != 0)) {
            (true, _, true, _) => return Err(invalid("the buffers mix ordinary host memory with memory of a GPU")),
            (false, _, true, _) | (false, _, false, true) => DataPath::Stream,
            (false, false, false, false) if self.gpu_path.lock().is_some() => DataPath::Stream,
            (_, false, false, false) => DataPath::Host,
            (true, _, false, true) | (_, true, false, false) => DataPath::HostAfterStream,
        };
        *self.last_placement.lock() = (path, on_host);
        Ok(path)
    }

    /// What [`Self::data_path`] last gave on a GPU, and whether a buffer of that group was in ordinary host memory.
    pub fn last_placement(&self) -> (DataPath, bool) {
        *self.last_placement.lock()
    }

    /// The device memory that the communicator holds now.
    pub fn gpu_bytes(&self) -> GpuBytes {
        match &*self.gpu_path.lock() {
            Some(path) if path.is_permanent => GpuBytes { releasable: 0, persistent: path.gpu.allocated_bytes() },
            Some(path) => GpuBytes { releasable: path.gpu.allocated_bytes(), persistent: 0 },
            None => GpuBytes::default(),
        }
    }

    /// Frees what calls on GPU buffers use, until the next such call.
    pub fn release_gpu_memory<'a>(&'a self, driver: &'a dyn Driver) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.await_replays().await?;
            let mut member = lock(driver).await?;
            let Some(released) = self.gpu_path.lock().take_if(|path| !path.is_permanent) else { return Ok(()) };
            let graphs = released.enqueuer.upgrade().and_then(|enqueuer| enqueuer.lock().writer.replace_graphs(None));
            member.close_gpu_path().await;
            drop(member);
            // Graphs hold no device memory, and can be launched again with no call before.
            if graphs.is_some() {
                self.enqueuer(driver).await?.lock().writer.replace_graphs(graphs);
            }
            Ok(())
        })
    }

    /// See [`Member::register`]. The driver must have no work in the background.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn register<'a>(
        &'a self,
        driver: &'a dyn Driver,
        address: *const u8,
        bytes: usize,
        lifetime: Lifetime,
    ) -> BoxFuture<'a, Result<Option<Registration>>> {
        Box::pin(async move {
            let enqueuer = self.enqueuer(driver).await;
            // SAFETY: the contracts are the same.
            let registered =
                enqueuer.and_then(|enqueuer| unsafe { enqueuer.lock().register(address, bytes, lifetime) });
            registered.map_err(|error| report(self.seams.context(), self.rank, "register", error))
        })
    }

    /// Puts a group on a stream, while the driver relays for it.
    ///
    /// # Safety
    /// As for [`Member::enqueue`].
    pub(super) async unsafe fn enqueue(
        &self,
        driver: &dyn Driver,
        operations: &[Operation<'_>],
        stream: usize,
    ) -> Result<()> {
        driver.check()?;
        let _ranges = open_ranges(&self.seams, self.number, operations);
        let mut enqueuer = self.enqueuer(driver).await.map_err(|error| self.report(operations, error))?.lock_arc();
        // SAFETY: the contracts are the same.
        let accepted =
            unsafe { enqueuer.accept(operations, stream) }.map_err(|error| self.report(operations, error))?;
        driver.start_relaying();
        let enqueued = enqueuer.enqueue(operations, accepted).await;
        enqueuer.writer.graphs().map(|graphs| self.order.get_or_init(|| Arc::downgrade(graphs.order())));
        enqueued
    }

    /// Whether another rank may be putting work on this stream, from a thread of its own.
    pub(super) fn shares_stream(&self, stream: usize) -> bool {
        stream <= DEFAULT_STREAM_LAST && self.colocated.lock().len() > 1
    }

    /// A caller's stream, which is one of the rank's device.
    pub(crate) fn stream(&self, raw: usize) -> Stream {
        Stream { device: DeviceIndex(self.seams.device.unwrap_or_default()), raw }
    }

    /// A stream that no other rank and no program uses. It is made when it is first needed.
    pub(super) fn own_stream(&self) -> Result<usize> {
        Ok(get_or_try(&self.own_stream, || self.gpu()?.create_stream())?.stream().raw)
    }

    pub(super) fn gpu(&self) -> Result<&Gpu> {
        get_or_try(&self.gpu, || Gpu::new(self.seams.context(), self.seams.gpu_runtime()?, self.stream(0).device))
    }

    pub(super) fn report(&self, operations: &[Operation<'_>], error: Error) -> Error {
        report(self.seams.context(), self.rank, name_of(operations), error)
    }

    /// The calling thread's side of the GPU path, which is opened if it is new.
    async fn enqueuer(&self, driver: &dyn Driver) -> Result<Arc<Mutex<Enqueuer>>> {
        if let Some(path) = &*self.gpu_path.lock() {
            return path.enqueuer.upgrade().ok_or_else(AbortFlag::error);
        }
        let mut member = lock(driver).await?;
        let enqueuer = member.enqueuer()?;
        let queue = enqueuer.lock().queue().clone();
        self.wake.get().inspect(|&wake| enqueuer.lock().wake = wake.clone());
        queue.failure_hook.get_or_init(|| self.failure_hook.clone());
        let (gpu, is_permanent) = (enqueuer.lock().gpu().clone(), member.executor.coll_net().is_some());
        *self.gpu_path.lock() =
            Some(GpuHandles { queue: Arc::downgrade(&queue), enqueuer: Arc::downgrade(&enqueuer), gpu, is_permanent });
        Ok(enqueuer)
    }

    fn queue(&self) -> Option<Arc<GpuQueue>> {
        self.gpu_path.lock().as_ref()?.queue.upgrade()
    }
}

fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}
