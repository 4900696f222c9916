//! Calls on GPU buffers, with real threads. The caller enqueues, and the communicator's own thread relays.

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, Residence, Stream};
use ringlab_net::Lifetime;

use super::wait::{block_on, block_on_all};
use super::worker::{Shared, spawn, without_panic};
use super::{Communicator, in_one_order};
use crate::coll_net::Registration;
use crate::device::{Desk, Front};
use crate::job::invalid;
use crate::member::{open_ranges, report};
use crate::operation::{Operation, name_of};
use crate::platform::Platform;

/// `cudaStreamPerThread` and `hipStreamPerThread`, which mean another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// Who moves a group's data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Host,
    /// The host, once the caller's stream has run out.
    HostAfter(Stream),
    Stream,
}

/// The ways to a member's GPU path that do not need the member, which its own thread holds while it relays.
pub(super) struct Doors {
    desk: Weak<Desk>,
    front: Weak<Mutex<Front>>,
    gpu: Gpu,
    /// CollNet has been given memory that it keeps.
    is_permanent: bool,
}

/// The device memory that a communicator holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuBytes {
    /// What [`Communicator::release_gpu_memory`] frees.
    pub releasable: usize,
    /// The rest.
    pub persistent: usize,
}

/// The platform on the calling thread's device, unless it has a device already or there is no GPU.
pub(super) fn on_current_device(platform: &Platform) -> Platform {
    let current = || platform.gpu_runtime().and_then(|runtime| runtime.current_device()).ok().map(|device| device.0);
    platform.device().or_else(current).map_or_else(|| platform.clone(), |device| platform.on_device(device))
}

impl Communicator {
    /// Runs a group of operations as NCCL's C API would, on whichever memory its buffers are.
    ///
    /// On ordinary host memory, and on pinned memory with no stream, it waits for the stream and is then [`Self::run`].
    /// Otherwise it returns once the group is on the stream; see [`Member::enqueue`](crate::polled::Member::enqueue). An error that
    /// comes later shows in [`Self::status`] before the stream goes on.
    ///
    /// # Safety
    /// As for `Member::enqueue`, if the buffers are not ordinary host memory.
    pub unsafe fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        self.shared.wait();
        // SAFETY: the contracts are the same.
        self.give(block_on(unsafe { self.shared.launch(operations, stream) }))
    }

    /// Whether [`Self::launch`] would put this group on the stream, and not run it on the host or refuse its buffers.
    pub fn takes_stream(&self, operations: &[Operation<'_>], stream: usize) -> bool {
        self.shared.wait();
        self.shared.way(operations, stream).is_ok_and(|way| way == Way::Stream)
    }

    /// As [`Self::launch`], in the background. The group is on the stream once [`Self::status`] says that nothing is in
    /// progress. A group on GPU buffers waits for earlier background work, and is refused before init has ended.
    ///
    /// # Safety
    /// As for `launch`.
    pub unsafe fn start_launch(&self, operations: Vec<Operation<'static>>, stream: usize) -> Result<()> {
        self.shared.check_process()?;
        let mut feeder = self.shared.feeder.lock();
        // Its result has been settled.
        let _ = feeder.take().map(JoinHandle::join);
        if self.shared.origin.get().is_none() {
            self.submit_after(operations, move |shared, operations| match shared.way(operations, stream)? {
                Way::Stream => Err(Error::new(ErrorKind::InvalidUsage, "GPU buffers were given before init had ended")),
                _ => Ok(()),
            });
            return Ok(());
        }
        if self.shared.way(&operations, stream)? == Way::Host {
            self.submit(operations);
            return Ok(());
        }
        if stream == PER_THREAD_STREAM {
            // SAFETY: the contracts are the same.
            return unsafe { self.launch(&operations, stream) };
        }
        // The communicator's own thread must stay out of the GPU runtime, so this takes another.
        self.shared.wait();
        self.shared.promise();
        let shared = self.shared.clone();
        let feed = move || {
            // SAFETY: the contracts are the same.
            without_panic(|| block_on(unsafe { shared.launch(&operations, stream) }))
                .inspect_err(|error| shared.lose(error))
        };
        let shared = self.shared.clone();
        let feed = move || shared.settle(feed());
        *feeder = Some(spawn("ringlab-feeder", feed).inspect_err(|_| self.shared.settle(Ok(())))?);
        Ok(())
    }

    /// As [`Self::launch`] on several communicators, in rotation, so that one thread can drive several ranks.
    ///
    /// # Safety
    /// As for `launch`, for each group with its stream.
    pub unsafe fn launch_together(groups: &[(&Self, &[Operation<'_>], usize)]) -> Result<()> {
        let groups = in_one_order(groups, |group| group.0)?;
        // SAFETY: the contracts are the same.
        let result = block_on_all(
            groups
                .iter()
                .map(|(communicator, operations, stream)| unsafe { communicator.shared.launch(operations, *stream) }),
        );
        result.inspect_err(|_| groups.iter().for_each(|group| drop(group.0.status())))
    }

    /// The device memory that it holds now.
    pub fn gpu_bytes(&self) -> GpuBytes {
        match &*self.shared.doors.lock() {
            Some(doors) if doors.is_permanent => GpuBytes { releasable: 0, persistent: doors.gpu.allocated_bytes() },
            Some(doors) => GpuBytes { releasable: doors.gpu.allocated_bytes(), persistent: 0 },
            None => GpuBytes::default(),
        }
    }

    /// Frees what calls on GPU buffers use, until the next such call.
    ///
    /// Every rank calls it after a barrier, and makes no other call before the next barrier.
    pub fn release_gpu_memory(&self) -> Result<()> {
        self.wait()?;
        let mut member = self.shared.lock()?;
        let doors = self.shared.doors.lock().take_if(|doors| !doors.is_permanent);
        if doors.is_some() {
            block_on(member.close_device());
        }
        Ok(())
    }

    /// See [`Member::register`](crate::polled::Member::register).
    ///
    /// # Safety
    /// As there.
    pub unsafe fn register(
        &self,
        address: *const u8,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        self.shared.wait();
        // SAFETY: the contracts are the same.
        self.give(self.shared.front().and_then(|front| unsafe { front.lock().register(address, bytes, lifetime) }))
    }
}

impl Shared {
    /// The error of the GPU path, which is set before the stream is released.
    pub(super) fn check_device(&self) -> Result<()> {
        self.desk().map_or(Ok(()), |desk| desk.relay.check())
    }

    pub(super) fn is_relaying(&self) -> bool {
        self.desk().is_some_and(|desk| desk.is_busy())
    }

    /// Serves enqueued calls until there are none, and says whether there were any.
    pub(super) fn relay(&self) -> bool {
        let Some(desk) = self.desk().filter(|desk| desk.is_busy()) else { return false };
        if let Err(error) = without_panic(|| block_on(self.lock()?.relay())) {
            desk.fail(self.fail(error).clone());
        }
        true
    }

    async unsafe fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        self.check_process()?;
        let Some((platform, comm)) = self.origin.get() else { return self.call(operations).await };
        let rank = self.identity.get().map_or(0, |identity| identity.0);
        let refused = |error| report(&self.context, rank, name_of(operations), error);
        match self.way(operations, stream).map_err(refused)? {
            Way::Stream => {}
            Way::Host => return self.call(operations).await,
            Way::HostAfter(stream) => {
                // SAFETY: the caller vouches for the stream.
                while !unsafe { platform.gpu_runtime()?.is_idle(stream) }.map_err(refused)? {
                    self.abort.check().map_err(refused)?;
                    task::pause().await;
                }
                return self.call(operations).await;
            }
        }
        self.error.get().map_or(Ok(()), |error| Err(error.clone()))?;
        let _ranges = open_ranges(platform, *comm, operations);
        let front = self.front().map_err(refused)?;
        let mut front = front.lock_arc();
        // SAFETY: the caller vouches for the stream and the buffers.
        let accepted = unsafe { front.accept(operations, stream) }.map_err(refused)?;
        self.ring();
        front.feed(operations, accepted).await
    }

    /// A group with no buffers goes on a stream if the communicator or the caller has one in use.
    fn way(&self, operations: &[Operation<'_>], stream: usize) -> Result<Way> {
        let Some((platform, _)) = self.origin.get() else { return Ok(Way::Host) };
        let Some(own) = platform.device().map(DeviceIndex) else { return Ok(Way::Host) };
        let Ok(runtime) = platform.gpu_runtime() else { return Ok(Way::Host) };
        let (rank, ranks) = self.identity.get().copied().unwrap_or_default();
        let (mut on_host, mut pinned, mut on_gpu) = (false, false, false);
        for start in operations.iter().flat_map(|operation| operation.used_buffers(rank, ranks)) {
            match runtime.residence(DeviceAddress::of(start))? {
                Residence::Host => on_host = true,
                Residence::Pinned => pinned = true,
                Residence::Device(other) if other != own => {
                    return Err(invalid(format_args!("a buffer is on {other}, but the communicator is on {own}")));
                }
                _ => on_gpu = true,
            }
        }
        Ok(match (on_host, pinned, on_gpu, stream != 0) {
            (true, _, true, _) => return Err(invalid("the buffers mix ordinary host memory with memory of a GPU")),
            (false, _, true, _) | (false, _, false, true) => Way::Stream,
            (false, false, false, false) if self.doors.lock().is_some() => Way::Stream,
            (_, false, false, false) => Way::Host,
            (true, _, false, true) | (_, true, false, false) => Way::HostAfter(Stream { device: own, raw: stream }),
        })
    }

    fn front(&self) -> Result<Arc<Mutex<Front>>> {
        self.check_process()?;
        if let Some(doors) = &*self.doors.lock() {
            return doors
                .front
                .upgrade()
                .ok_or_else(|| Error::new(ErrorKind::InvalidUsage, "the communicator was aborted"));
        }
        let mut member = self.lock()?;
        let opened = member.front();
        self.hand_back(&mut member);
        let front = opened?;
        let desk = front.lock().desk().clone();
        let gpu = front.lock().gpu().clone();
        let (own, is_permanent) = (self.own.clone(), member.executor.coll_net().is_some());
        desk.witness.get_or_init(|| Box::new(move |error| own.upgrade().into_iter().for_each(|own| own.lose(error))));
        *self.doors.lock() =
            Some(Doors { desk: Arc::downgrade(&desk), front: Arc::downgrade(&front), gpu, is_permanent });
        Ok(front)
    }

    fn desk(&self) -> Option<Arc<Desk>> {
        self.doors.lock().as_ref()?.desk.upgrade()
    }
}
