//! The references to physical allocations. As in HIP, an allocation lives until it has no handle and no mapping.

use std::collections::BTreeMap;

use ringlab_fake_gpu::{Kind, Refusal};
use ringlab_fake_machine::Resource;
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::{AllocationProperties, Handle};

use crate::FakeRocm;

#[derive(Default)]
pub(crate) struct PhysicalMemory {
    allocations: BTreeMap<Handle, Allocation>,
    /// The allocation behind each mapping, by the mapping's first address.
    mappings: BTreeMap<u64, Handle>,
}

struct Allocation {
    properties: AllocationProperties,
    /// The program's references. The first has `None`, because the allocation's own ledger entry stands for it.
    references: Vec<Option<Resource>>,
    /// How many mappings and descriptors keep the allocation alive.
    users: usize,
}

impl PhysicalMemory {
    pub(crate) fn mapped_at(&self, start: DeviceAddress) -> Option<Handle> {
        self.mappings.get(&start.0).copied()
    }

    pub(crate) fn properties(&self, handle: Handle) -> Option<AllocationProperties> {
        self.allocations.get(&handle).map(|allocation| allocation.properties)
    }
}

impl FakeRocm {
    /// Gives the program its first reference to an allocation of the fake GPU.
    pub(crate) fn add_physical(&self, handle: u64, properties: AllocationProperties) -> Handle {
        let allocation = Allocation { properties, references: vec![None], users: 0 };
        self.state().physical.allocations.insert(handle as Handle, allocation);
        handle as Handle
    }

    pub(crate) fn retain_physical(&self, handle: Handle) -> Result<Handle, Refusal> {
        let acquire = || self.process().acquire("reference to a physical allocation");
        self.change_physical(handle, |allocation| allocation.references.push(Some(acquire()))).map(|()| handle)
    }

    pub(crate) fn release_physical(&self, handle: Handle) -> Result<(), Refusal> {
        let Ok(Some(reference)) = self.change_physical(handle, |allocation| allocation.references.pop()) else {
            self.process().misuse("released a physical allocation that is not held");
            return Err(Refusal::InvalidValue);
        };
        reference.into_iter().for_each(|resource| self.process().release(resource));
        Ok(())
    }

    pub(crate) fn map_physical(&self, start: DeviceAddress, bytes: usize, handle: Handle) -> Result<(), Refusal> {
        self.gpu().map(start, bytes, handle as u64)?;
        self.state().physical.mappings.insert(start.0, handle);
        self.add_user(handle)
    }

    pub(crate) fn unmap_physical(&self, start: DeviceAddress) -> Result<(), Refusal> {
        let freed = self.gpu().free(start, &[Kind::Virtual, Kind::VirtualHost]);
        let handle = self.state().physical.mappings.remove(&start.0);
        freed.and(handle.map_or(Ok(()), |handle| self.remove_user(handle)))
    }

    pub(crate) fn add_user(&self, handle: Handle) -> Result<(), Refusal> {
        self.change_physical(handle, |allocation| allocation.users += 1)
    }

    pub(crate) fn remove_user(&self, handle: Handle) -> Result<(), Refusal> {
        self.change_physical(handle, |allocation| allocation.users -= 1)
    }

    /// Changes an allocation, and gives it back to the fake GPU if nothing keeps it alive afterwards.
    fn change_physical<T>(&self, handle: Handle, change: impl FnOnce(&mut Allocation) -> T) -> Result<T, Refusal> {
        let mut state = self.state();
        let allocation = state.physical.allocations.get_mut(&handle).ok_or(Refusal::InvalidValue)?;
        let result = change(allocation);
        if allocation.references.is_empty() && allocation.users == 0 {
            state.physical.allocations.remove(&handle);
            drop(state);
            self.gpu().release_physical(handle as u64)?;
        }
        Ok(result)
    }
}
