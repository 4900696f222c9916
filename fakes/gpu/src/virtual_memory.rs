//! Virtual memory management: physical memory and address ranges are allocated separately, and then mapped.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use ringlab_fake_machine::Resource;
use ringlab_gpu::DeviceAddress;
use rustix::mm::MprotectFlags;

use crate::block::{Block, Storage};
use crate::host_range::HostRange;
use crate::memory::Reach;
use crate::state::{DriverResult, ProcessState};
use crate::{Allocation, FakeGpu, Kind, Refusal};

/// Physical allocations, reservations and mappings are multiples of this.
pub const GRANULE_BYTES: usize = 2 << 20;

pub(crate) struct Reservation {
    bytes: usize,
    resource: Resource,
    /// The real addresses, if the machine can map host memory there and the process has that many.
    host: Option<HostRange>,
}

/// What the CPU may do with host memory that is mapped at reserved addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// Nothing, as after mapping.
    None,
    /// Load.
    Read,
    /// Load and store.
    ReadWrite,
}

impl ProcessState {
    /// The real addresses of the reservation that holds a mapping.
    pub(crate) fn host_range_at(&self, mapping: DeviceAddress) -> Option<&HostRange> {
        self.reservations.range(..=mapping.0).next_back()?.1.host.as_ref()
    }
}

fn whole_granules(bytes: usize) -> DriverResult<()> {
    if bytes != 0 && bytes.is_multiple_of(GRANULE_BYTES) { Ok(()) } else { Err(Refusal::InvalidValue) }
}

impl FakeGpu {
    /// Physical memory on a GPU, or else on the host.
    pub fn create_physical(&self, gpu: Option<usize>, bytes: usize) -> DriverResult<u64> {
        whole_granules(bytes)?;
        let reach = if gpu.is_some() { Reach::Fake } else { Reach::HostMapping };
        Ok(self.hold_physical(self.new_block(gpu, bytes, reach, false)?))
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
        // One more granule leaves room for the alignment, and keeps an overrun from reaching the next range.
        let real = || bytes.checked_add(GRANULE_BYTES).and_then(HostRange::reserve);
        let host = self.process.machine().software.hip.host_virtual_memory.then(real).flatten();
        let start = match &host {
            Some(range) => DeviceAddress(range.start().0.next_multiple_of(GRANULE_BYTES as u64)),
            None => self.new_addresses(state, bytes)?,
        };
        state
            .reservations
            .insert(start.0, Reservation { bytes, resource: self.process.acquire("address range"), host });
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
        let kind = match &block.storage {
            Storage::File(_, file) if state.host_range_at(start).is_some_and(|range| range.map(start, bytes, file)) => {
                Kind::VirtualHost
            }
            Storage::File(..) => return Err(Refusal::OutOfMemory),
            _ => Kind::Virtual,
        };
        self.add_view(state, Allocation { start, bytes, kind, gpu: block.gpu.unwrap_or_default() }, block);
        Ok(())
    }

    /// Grants or revokes the GPUs' access to a whole mapping.
    pub fn set_access(&self, start: DeviceAddress, bytes: usize, is_accessible: bool) -> DriverResult<()> {
        let state = &mut *self.state();
        let view = state.views.get_mut(&start.0);
        let view = view.filter(|view| view.allocation.kind.is_virtual() && view.allocation.bytes == bytes);
        view.ok_or(Refusal::InvalidValue)?.is_accessible = is_accessible;
        Ok(())
    }

    /// Says what the CPU may do with the whole mapping at `start`. It never reaches device memory that is mapped so.
    pub fn set_host_access(&self, start: DeviceAddress, access: HostAccess) -> DriverResult<()> {
        let state = self.state();
        let mapping = state.views.get(&start.0).map(|view| view.allocation).filter(|found| found.kind.is_virtual());
        let Allocation { kind, bytes, .. } = mapping.ok_or(Refusal::InvalidValue)?;
        let flags = match access {
            HostAccess::None => MprotectFlags::empty(),
            HostAccess::Read => MprotectFlags::READ,
            HostAccess::ReadWrite => MprotectFlags::READ | MprotectFlags::WRITE,
        };
        let range = state.host_range_at(start).filter(|_| kind == Kind::VirtualHost);
        if range.is_none_or(|range| range.protect(start, bytes, flags)) { Ok(()) } else { Err(Refusal::OutOfMemory) }
    }
}
