//! Calls on GPU buffers, with real threads. The caller enqueues, and the communicator's own thread relays.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Residence};
use ringlab_net::Lifetime;

use super::wait::{block_on, block_on_all};
use super::worker::{Shared, without_panic};
use super::{Communicator, in_one_order};
use crate::coll_net::Registration;
use crate::device::{Desk, Front};
use crate::job::invalid;
use crate::member::{open_ranges, report};
use crate::operation::{Operation, name_of};
use crate::platform::Platform;

/// The ways to a member's GPU path that do not need the member, which its own thread holds while it relays.
pub(super) struct Doors {
    desk: Weak<Desk>,
    front: Weak<Mutex<Front>>,
}

/// The platform on the calling thread's device, unless it has a device already or there is no GPU.
pub(super) fn on_current_device(platform: &Platform) -> Platform {
    let current = || platform.gpu_runtime().and_then(|runtime| runtime.current_device()).ok().map(|device| device.0);
    platform.device().or_else(current).map_or_else(|| platform.clone(), |device| platform.on_device(device))
}

impl Communicator {
    /// Runs a group of operations as NCCL's C API would, on whichever memory its buffers are.
    ///
    /// On ordinary host memory that is [`Self::run`], and the stream plays no part. On memory that the rank's GPU can use
    /// it returns once the group is on the stream; see [`Member::enqueue`](crate::polled::Member::enqueue). An error that
    /// comes later shows in [`Self::status`] before the stream goes on.
    ///
    /// # Safety
    /// As for `Member::enqueue`, if the buffers are not ordinary host memory.
    pub unsafe fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        self.shared.wait();
        // SAFETY: the contracts are the same.
        block_on(unsafe { self.shared.launch(operations, stream) })
    }

    /// As [`Self::launch`] on several communicators, in rotation, so that one thread can drive several ranks.
    ///
    /// # Safety
    /// As for `launch`, for each group with its stream.
    pub unsafe fn launch_together(groups: &[(&Self, &[Operation<'_>], usize)]) -> Result<()> {
        let groups = in_one_order(groups, |group| group.0)?;
        // SAFETY: the contracts are the same.
        block_on_all(
            groups
                .iter()
                .map(|(communicator, operations, stream)| unsafe { communicator.shared.launch(operations, *stream) }),
        )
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
        unsafe { self.shared.front()?.lock().register(address, bytes, lifetime) }
    }
}

impl Shared {
    /// The error of the GPU path, which is set before the stream is released.
    pub(super) fn check_device(&self) -> Result<()> {
        self.desk().map_or(Ok(()), |desk| desk.relay.check())
    }

    /// Serves enqueued calls until there are none, and says whether there were any.
    pub(super) fn relay(&self) -> bool {
        let Some(desk) = self.desk().filter(|desk| desk.is_busy()) else { return false };
        if let Err(error) = without_panic(|| block_on(self.lock()?.relay())) {
            desk.relay.halt(self.error.get_or_init(|| error).clone());
        }
        true
    }

    async unsafe fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        let Some((platform, comm)) = self.origin.get() else { return self.call(operations).await };
        let rank = self.identity.get().map_or(0, |identity| identity.0);
        let refused = |error| report(&self.context, rank, name_of(operations), error);
        if !self.is_for_gpu(platform, operations, stream).map_err(refused)? {
            return self.call(operations).await;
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

    /// Whether a group goes on a stream. One with no buffers does if the communicator or the caller has a stream in use.
    fn is_for_gpu(&self, platform: &Platform, operations: &[Operation<'_>], stream: usize) -> Result<bool> {
        let Some(own) = platform.device().map(DeviceIndex) else { return Ok(false) };
        let Ok(runtime) = platform.gpu_runtime() else { return Ok(false) };
        let (rank, ranks) = self.identity.get().copied().unwrap_or_default();
        let (mut on_host, mut on_gpu) = (false, false);
        for start in operations.iter().flat_map(|operation| operation.used_buffers(rank, ranks)) {
            match runtime.residence(DeviceAddress::of(start))? {
                Residence::Host => on_host = true,
                Residence::Device(other) if other != own => {
                    return Err(invalid(format_args!("a buffer is on {other}, but the communicator is on {own}")));
                }
                _ => on_gpu = true,
            }
        }
        match (on_host, on_gpu) {
            (true, true) => Err(invalid("the buffers mix ordinary host memory with memory of a GPU")),
            (false, false) => Ok(stream != 0 || self.doors.get().is_some()),
            _ => Ok(on_gpu),
        }
    }

    fn front(&self) -> Result<Arc<Mutex<Front>>> {
        if let Some(doors) = self.doors.get() {
            return doors
                .front
                .upgrade()
                .ok_or_else(|| Error::new(ErrorKind::InvalidUsage, "the communicator was aborted"));
        }
        let mut member = self.lock()?;
        let opened = member.front();
        self.hand_back(&mut member);
        let front = opened?;
        self.doors.get_or_init(|| Doors { desk: Arc::downgrade(front.lock().desk()), front: Arc::downgrade(&front) });
        Ok(front)
    }

    fn desk(&self) -> Option<Arc<Desk>> {
        self.doors.get()?.desk.upgrade()
    }
}
