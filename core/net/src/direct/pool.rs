//! Pools of slots. A connection for collectives has a pool of its own, and connections for send and receive share one.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceIndex, Gpu, Placement};

use super::router::SlotLocation;
use crate::gdr::PAGE_BYTES;
use crate::params;
use crate::seam::Buffer;

/// `NCCL_SHARED_STEPS`: how many slots a shared pool grows by.
const SHARED_STEPS: usize = 16;
/// The runtime's alignment of allocations, which kernels may therefore expect of a slot.
pub(super) const SLOT_ALIGN: usize = 256;

/// The shared pools of a GPU. Each lives for as long as a connection uses it.
#[derive(Default)]
pub(super) struct Pools(Mutex<Vec<(PoolKey, Weak<Pool>)>>);

#[derive(Clone, Copy, PartialEq)]
struct PoolKey {
    gpu: DeviceIndex,
    is_gdr: bool,
    slot_bytes: usize,
}

impl Pools {
    pub(super) fn share(&self, location: &SlotLocation, slot_bytes: usize) -> Arc<Pool> {
        let (key, mut pools) = (PoolKey::new(location, slot_bytes), self.0.lock());
        if let Some(pool) = pools.iter().find(|(own, _)| *own == key).and_then(|(_, pool)| pool.upgrade()) {
            return pool;
        }
        let pool = Pool::new(location, key, SHARED_STEPS);
        pools.retain(|(own, _)| *own != key);
        pools.push((key, Arc::downgrade(&pool)));
        pool
    }
}

impl PoolKey {
    fn new(location: &SlotLocation, slot_bytes: usize) -> Self {
        Self { gpu: location.gpu.index(), is_gdr: location.is_gdr(), slot_bytes }
    }
}

/// A pool of slots. An empty pool grows, because making a connection wait for a slot could deadlock the ranks.
pub(super) struct Pool {
    gpu: Gpu,
    key: PoolKey,
    slots_per_block: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    blocks: Vec<Box<dyn Send>>,
    /// The free slots. The last one is handed out next.
    free: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) address: usize,
    /// The allocation that holds the slot. A connection registers the whole allocation.
    pub(super) block: Buffer,
}

impl Pool {
    pub(super) fn dedicated(location: &SlotLocation, slot_bytes: usize) -> Arc<Self> {
        Self::new(location, PoolKey::new(location, slot_bytes), STEPS)
    }

    pub(super) fn acquire(&self) -> Result<Slot> {
        let state = &mut *self.state.lock();
        if state.free.is_empty() {
            let stride = self.key.slot_bytes.next_multiple_of(SLOT_ALIGN);
            let (block, owner) = self.allocate((self.slots_per_block * stride).next_multiple_of(PAGE_BYTES))?;
            state.blocks.push(owner);
            let slot = |index| Slot { address: block.address + index * stride, block };
            state.free.extend((0..self.slots_per_block).rev().map(slot));
        }
        Ok(state.free.pop().expect("a block has slots"))
    }

    pub(super) fn release(&self, slot: Slot) {
        self.state.lock().free.push(slot);
    }

    fn new(location: &SlotLocation, key: PoolKey, slots_per_block: usize) -> Arc<Self> {
        Arc::new(Self { gpu: location.gpu.clone(), key, slots_per_block, state: Mutex::default() })
    }

    fn allocate(&self, bytes: usize) -> Result<(Buffer, Box<dyn Send>)> {
        let (address, owner): (_, Box<dyn Send>) = if self.key.is_gdr {
            let is_contiguous = self.gpu.context().enabled(&params::CONTIGUOUS_MEM);
            let placement = if is_contiguous { Placement::NetworkContiguous } else { Placement::Network };
            let memory = self.gpu.allocate(bytes, placement)?;
            (memory.address(), Box::new(memory))
        } else {
            let memory = self.gpu.allocate_pinned(bytes)?;
            (memory.address(), Box::new(memory))
        };
        Ok((Buffer { address: address.0 as usize, bytes }, owner))
    }
}
