//! Virtual memory management: physical memory and address ranges are allocated separately, and then mapped.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use ringlab_fake_machine::Resource;
use ringlab_gpu::DeviceAddress;

use crate::block::Block;
use crate::state::DriverResult;
use crate::{Allocation, FakeGpu, Kind, Refusal};

/// Physical allocations, reservations and mappings are multiples of this.
pub const GRANULE_BYTES: usize = 2 << 20;

pub(crate) struct Reservation {
    bytes: usize,
    resource: Resource,
}

fn whole_granules(bytes: usize) -> DriverResult<()> {
    if bytes != 0 && bytes.is_multiple_of(GRANULE_BYTES) { Ok(()) } else { Err(Refusal::InvalidValue) }
}

impl FakeGpu {
    /// Physical memory on a GPU, or else on the host.
    pub fn create_physical(&self, gpu: Option<usize>, bytes: usize) -> DriverResult<u64> {
        whole_granules(bytes)?;
        Ok(self.hold_physical(self.new_block(gpu, bytes, false)?))
    }

    /// Exports physical GPU memory as a descriptor that another process can import. This needs a
    /// [driver](crate::Driver).
    pub fn export_physical(&self, handle: u64) -> DriverResult<OwnedFd> {
        let driver = self.shared.driver.get().ok_or(Refusal::Unsupported)?;
        let key = self.state().physical.get(&handle).and_then(|(block, _)| block.gpu.map(|_| block.serial));
        key.and_then(|key| driver.open(key)).map(|backing| backing.file.into()).ok_or(Refusal::InvalidValue)
    }

    /// Imports a descriptor from [`Self::export_physical`], and returns this process's handle for the memory.
    pub fn import_physical(&self, descriptor: RawFd) -> DriverResult<u64> {
        let backing = self.shared.driver.get().ok_or(Refusal::Unsupported)?.adopt(descriptor);
        Ok(self.hold_physical(self.map_backing(&backing.ok_or(Refusal::InvalidValue)?, None)?))
    }

    fn hold_physical(&self, block: Arc<Block>) -> u64 {
        let resource = self.process.acquire("physical allocation");
        self.state().physical.insert(resource.serial(), (block, resource));
        resource.serial()
    }

    /// Gives up the handle. Mappings keep the memory.
    pub fn release_physical(&self, handle: u64) -> DriverResult<()> {
        let held = self.state().physical.remove(&handle);
        let (_, resource) =
            held.ok_or_else(|| self.misuse(Refusal::InvalidValue, "released a physical allocation that is not held"))?;
        self.process.release(resource);
        Ok(())
    }

    /// Reserves an address range with no memory behind it.
    pub fn reserve(&self, bytes: usize) -> DriverResult<DeviceAddress> {
        whole_granules(bytes)?;
        let state = &mut *self.state();
        let start = self.new_addresses(state, bytes)?;
        state.reservations.insert(start.0, Reservation { bytes, resource: self.process.acquire("address range") });
        Ok(start)
    }

    /// Takes back a whole reservation, in which nothing is mapped.
    pub fn unreserve(&self, start: DeviceAddress, bytes: usize) -> DriverResult<()> {
        let state = &mut *self.state();
        let Some(reservation) = state.reservations.get(&start.0).filter(|reservation| reservation.bytes == bytes)
        else {
            return Err(self.misuse(Refusal::InvalidValue, "freed an address range that is not reserved"));
        };
        if state.views.range(start.0..(start + bytes).0).next().is_some() {
            return Err(self.misuse(Refusal::InvalidValue, "freed an address range that is still mapped"));
        }
        self.process.release(reservation.resource);
        state.reservations.remove(&start.0);
        Ok(())
    }

    /// Puts the start of a physical allocation at reserved addresses. It is unmapped with [`Self::free`].
    pub fn map(&self, start: DeviceAddress, bytes: usize, handle: u64) -> DriverResult<()> {
        whole_granules(bytes)?;
        let state = &mut *self.state();
        let block = state.physical.get(&handle).map(|(block, _)| block.clone());
        let block = block.filter(|block| bytes <= block.bytes).ok_or(Refusal::InvalidValue)?;
        let end = start.0.checked_add(bytes as u64).ok_or(Refusal::InvalidValue)?;
        let reservation = state.reservations.range(..=start.0).next_back();
        let is_reserved = reservation.is_some_and(|(first, reservation)| end <= first + reservation.bytes as u64);
        let is_taken = state.view_at(start).is_some() || state.views.range(start.0..end).next().is_some();
        if !is_reserved || is_taken || !start.0.is_multiple_of(GRANULE_BYTES as u64) {
            return Err(Refusal::InvalidValue);
        }
        let gpu = block.gpu.unwrap_or_default();
        self.add_view(state, Allocation { start, bytes, kind: Kind::Virtual, gpu }, block);
        Ok(())
    }

    /// Grants or revokes the GPUs' access to a whole mapping.
    pub fn set_access(&self, start: DeviceAddress, bytes: usize, is_accessible: bool) -> DriverResult<()> {
        let state = &mut *self.state();
        let view = state.views.get_mut(&start.0);
        let view = view.filter(|view| (view.allocation.kind, view.allocation.bytes) == (Kind::Virtual, bytes));
        view.ok_or(Refusal::InvalidValue)?.is_accessible = is_accessible;
        Ok(())
    }
}
