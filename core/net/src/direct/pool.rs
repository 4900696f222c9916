//! Slots. A connection for collectives has its own, and those for send and receive borrow from a common pool.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceIndex, Gpu, Placement};

use super::home::Home;
use crate::gdr::PAGE_BYTES;
use crate::params;
use crate::seam::Buffer;

/// `NCCL_SHARED_STEPS`: how many slots a shared pool grows by.
const SHARED_STEPS: usize = 16;
/// What the runtime aligns allocations to, and so what kernels may expect of a slot.
pub(super) const SLOT_ALIGN: usize = 256;

/// The shared pools of a GPU. Each lives for as long as a connection uses it.
#[derive(Default)]
pub(super) struct Pools(Mutex<Vec<(Kind, Weak<Pool>)>>);

#[derive(Clone, Copy, PartialEq)]
struct Kind {
    gpu: DeviceIndex,
    is_gdr: bool,
    slot_bytes: usize,
}

impl Pools {
    pub(super) fn share(&self, home: &Home, slot_bytes: usize) -> Arc<Pool> {
        let (kind, mut pools) = (Kind::new(home, slot_bytes), self.0.lock());
        if let Some(pool) = pools.iter().find(|(own, _)| *own == kind).and_then(|(_, pool)| pool.upgrade()) {
            return pool;
        }
        let pool = Pool::new(home, kind, SHARED_STEPS);
        pools.retain(|(own, _)| *own != kind);
        pools.push((kind, Arc::downgrade(&pool)));
        pool
    }
}

impl Kind {
    fn new(home: &Home, slot_bytes: usize) -> Self {
        Self { gpu: home.gpu.index(), is_gdr: home.is_gdr(), slot_bytes }
    }
}

/// It grows rather than make a connection wait, since waiting for a slot could close a cycle between ranks.
pub(super) struct Pool {
    gpu: Gpu,
    kind: Kind,
    slots_per_block: usize,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    blocks: Vec<Box<dyn Send>>,
    /// The next to be lent is last.
    free: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) address: usize,
    /// The allocation that it lies in, which is what a connection registers.
    pub(super) block: Buffer,
}

impl Pool {
    pub(super) fn dedicated(home: &Home, slot_bytes: usize) -> Arc<Self> {
        Self::new(home, Kind::new(home, slot_bytes), STEPS)
    }

    pub(super) fn lend(&self) -> Result<Slot> {
        let stock = &mut *self.stock.lock();
        if stock.free.is_empty() {
            let stride = self.kind.slot_bytes.next_multiple_of(SLOT_ALIGN);
            let (block, owner) = self.allocate((self.slots_per_block * stride).next_multiple_of(PAGE_BYTES))?;
            stock.blocks.push(owner);
            let slot = |index| Slot { address: block.address + index * stride, block };
            stock.free.extend((0..self.slots_per_block).rev().map(slot));
        }
        Ok(stock.free.pop().expect("a block has slots"))
    }

    pub(super) fn take_back(&self, slot: Slot) {
        self.stock.lock().free.push(slot);
    }

    fn new(home: &Home, kind: Kind, slots_per_block: usize) -> Arc<Self> {
        Arc::new(Self { gpu: home.gpu.clone(), kind, slots_per_block, stock: Mutex::default() })
    }

    fn allocate(&self, bytes: usize) -> Result<(Buffer, Box<dyn Send>)> {
        let (address, owner): (_, Box<dyn Send>) = if self.kind.is_gdr {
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
