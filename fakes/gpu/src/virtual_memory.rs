//! Virtual memory management: physical memory and addresses that are had apart, and then joined.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use ringlab_fake_machine::Resource;
use ringlab_gpu::DeviceAddress;

use crate::block::Block;
use crate::world::Answer;
use crate::{Allocation, FakeGpu, Kind, Refusal};

/// Physical allocations, reservations and mappings are multiples of this.
pub const GRANULE_BYTES: usize = 2 << 20;

pub(crate) struct Reservation {
    bytes: usize,
    resource: Resource,
}

fn whole_granules(bytes: usize) -> Answer<()> {
    if bytes != 0 && bytes.is_multiple_of(GRANULE_BYTES) { Ok(()) } else { Err(Refusal::InvalidValue) }
}

impl FakeGpu {
    /// Physical memory on a GPU, or else on the host.
    pub fn create_physical(&self, gpu: Option<usize>, bytes: usize) -> Answer<u64> {
        whole_granules(bytes)?;
        Ok(self.hold_physical(self.new_block(gpu, bytes, false)?))
    }

    /// A descriptor by which another process takes up physical memory of a GPU. It needs a [driver](crate::Driver).
    pub fn export_physical(&self, handle: u64) -> Answer<OwnedFd> {
        let driver = self.world.driver.get().ok_or(Refusal::Unsupported)?;
        let key = self.space().physical.get(&handle).and_then(|(block, _)| block.gpu.map(|_| block.serial));
        key.and_then(|key| driver.open(key)).map(|backing| backing.file.into()).ok_or(Refusal::InvalidValue)
    }

    /// A handle of this process for what [`Self::export_physical`] gave.
    pub fn import_physical(&self, descriptor: RawFd) -> Answer<u64> {
        let backing = self.world.driver.get().ok_or(Refusal::Unsupported)?.adopt(descriptor);
        Ok(self.hold_physical(self.map_backing(&backing.ok_or(Refusal::InvalidValue)?, None)?))
    }

    fn hold_physical(&self, block: Arc<Block>) -> u64 {
        let resource = self.process.acquire("physical allocation");
        self.space().physical.insert(resource.serial(), (block, resource));
        resource.serial()
    }

    /// Gives up the handle. Mappings keep the memory.
    pub fn release_physical(&self, handle: u64) -> Answer<()> {
        let held = self.space().physical.remove(&handle);
        let (_, resource) =
            held.ok_or_else(|| self.misuse(Refusal::InvalidValue, "released a physical allocation that is not held"))?;
        self.process.release(resource);
        Ok(())
    }

    /// Addresses with nothing behind them.
    pub fn reserve(&self, bytes: usize) -> Answer<DeviceAddress> {
        whole_granules(bytes)?;
        let space = &mut *self.space();
        let start = self.new_addresses(space, bytes)?;
        space.reservations.insert(start.0, Reservation { bytes, resource: self.process.acquire("address range") });
        Ok(start)
    }

    /// Takes back a whole reservation, in which nothing is mapped.
    pub fn unreserve(&self, start: DeviceAddress, bytes: usize) -> Answer<()> {
        let space = &mut *self.space();
        let Some(reservation) = space.reservations.get(&start.0).filter(|reservation| reservation.bytes == bytes)
        else {
            return Err(self.misuse(Refusal::InvalidValue, "freed an address range that is not reserved"));
        };
        if space.views.range(start.0..(start + bytes).0).next().is_some() {
            return Err(self.misuse(Refusal::InvalidValue, "freed an address range that is still mapped"));
        }
        self.process.release(reservation.resource);
        space.reservations.remove(&start.0);
        Ok(())
    }

    /// Puts the start of a physical allocation at reserved addresses. It is unmapped with [`Self::free`].
    pub fn map(&self, start: DeviceAddress, bytes: usize, handle: u64) -> Answer<()> {
        whole_granules(bytes)?;
        let space = &mut *self.space();
        let block = space.physical.get(&handle).map(|(block, _)| block.clone());
        let block = block.filter(|block| bytes <= block.bytes).ok_or(Refusal::InvalidValue)?;
        let end = start.0.checked_add(bytes as u64).ok_or(Refusal::InvalidValue)?;
        let reservation = space.reservations.range(..=start.0).next_back();
        let is_reserved = reservation.is_some_and(|(first, reservation)| end <= first + reservation.bytes as u64);
        let is_taken = space.view_at(start).is_some() || space.views.range(start.0..end).next().is_some();
        if !is_reserved || is_taken || !start.0.is_multiple_of(GRANULE_BYTES as u64) {
            return Err(Refusal::InvalidValue);
        }
        let gpu = block.gpu.unwrap_or_default();
        self.add_view(space, Allocation { start, bytes, kind: Kind::Virtual, gpu }, block);
        Ok(())
    }

    /// Opens a whole mapping to GPUs, or closes it.
    pub fn set_access(&self, start: DeviceAddress, bytes: usize, is_accessible: bool) -> Answer<()> {
        let space = &mut *self.space();
        let view = space.views.get_mut(&start.0);
        let view = view.filter(|view| (view.allocation.kind, view.allocation.bytes) == (Kind::Virtual, bytes));
        view.ok_or(Refusal::InvalidValue)?.is_accessible = is_accessible;
        Ok(())
    }
}
