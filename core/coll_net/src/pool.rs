//! The slots between a head and its proxy: one ring of them to send from, and one to receive into.

use std::sync::Arc;

use ringlab_base::os::Mapping;
use ringlab_base::{Error, Result};

use crate::Group;
use crate::seam::{Buffer, MemoryKind, Mr, Region};

/// How many slots each direction has, and how many requests are in flight at most.
pub const SLOTS: usize = 8;
/// The index of each direction, in arrays that have one entry for each.
pub(crate) const SEND: usize = 0;
pub(crate) const RECV: usize = 1;

/// One direction. Message `n` lies in slot `n % SLOTS`.
#[derive(Clone, Copy)]
pub(crate) struct Ring {
    address: usize,
    mr: Mr,
    pub(crate) slot_bytes: usize,
    /// How many messages the rank has written or read.
    pub(crate) by_rank: u64,
    /// How many messages the provider has been given.
    pub(crate) issued: u64,
    /// How many messages the provider has finished with.
    pub(crate) finished: u64,
}

impl Ring {
    /// The memory at `address` must have room for [`SLOTS`] slots.
    pub(crate) fn new(address: usize, mr: Mr, slot_bytes: usize) -> Self {
        Self { address, mr, slot_bytes, by_rank: 0, issued: 0, finished: 0 }
    }

    pub(crate) fn slot(&self, message: u64) -> Buffer {
        Buffer { address: self.address + message as usize % SLOTS * self.slot_bytes, bytes: self.slot_bytes }
    }

    /// The slot that the provider is given next.
    pub(crate) fn next(&self) -> Region {
        Region { buffer: self.slot(self.issued), mr: self.mr }
    }
}

/// The pool for host buffers, as one registration: the send slots, and then the receive slots.
pub(crate) struct HostPool {
    pub(crate) rings: [Ring; 2],
    _memory: Arc<dyn Mapping>,
}

impl HostPool {
    /// # Safety
    /// The group is released before the pool is dropped.
    pub(crate) unsafe fn new(group: &mut Group, slot_bytes: usize) -> Result<Self> {
        let bytes = 2 * SLOTS * slot_bytes;
        let memory = group.session.context.os().memory.allocate(bytes);
        let memory = memory.map_err(|error| Error::system(format_args!("allocating {bytes} bytes"), error))?;
        let address = memory.bytes().expose_provenance().get();
        // SAFETY: the buffer is host memory, and the caller keeps the pool until the group is released.
        let mr = unsafe { group.register(Buffer { address, bytes }, MemoryKind::Host, None) }?;
        Ok(Self { rings: [0, bytes / 2].map(|offset| Ring::new(address + offset, mr, slot_bytes)), _memory: memory })
    }
}
