//! Memory for fakes to hand out, without the cost of a mapping.

use std::ptr::NonNull;

const PAGE_BYTES: usize = 4096;

/// Zeroed, page-aligned bytes from the heap.
///
/// A mapping costs two system calls and a page fault for each touched page, but nothing for untouched pages. The heap
/// is cheaper for memory that is small or will be touched throughout.
pub struct HeapPages {
    _room: Vec<u8>,
    bytes: NonNull<[u8]>,
}

// SAFETY: the bytes are owned, and only their address is given out.
unsafe impl Send for HeapPages {}
// SAFETY: the bytes are owned, and only their address is given out.
unsafe impl Sync for HeapPages {}

impl HeapPages {
    /// Up to this size, zeroing all the bytes takes less time than making a mapping.
    pub const SMALL_BYTES_MAX: usize = 32 << 10;

    /// Allocates `bytes` zeroed bytes.
    pub fn new(bytes: usize) -> Self {
        let mut room = vec![0; bytes + PAGE_BYTES - 1];
        let skip = room.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        Self { bytes: NonNull::from(&mut room[skip..][..bytes]), _room: room }
    }

    /// The allocated bytes, which do not move until this value is dropped.
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }
}
