//! Blocks of memory, and access to their bytes.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapRaw, UncheckedAdvice};
use parking_lot::Mutex;
use ringlab_fake_machine::HeapPages;

use crate::dma::PostedWrites;
use crate::driver::DriverAllocation;
use crate::host_range::HostRange;
use crate::{GRANULE_BYTES, PAGE_BYTES};

/// A block of memory. After its owner has freed it, it lives on while a peer or a descriptor holds it.
pub(crate) struct Block {
    pub(crate) storage: Storage,
    pub(crate) serial: u64,
    pub(crate) rank: usize,
    pub(crate) node: usize,
    /// The GPU that holds the block, or `None` for host memory.
    pub(crate) gpu: Option<usize>,
    pub(crate) bytes: usize,
    pub(crate) posted: Mutex<PostedWrites>,
}

pub(crate) enum Storage {
    Private(MmapRaw),
    Heap(HeapPages),
    /// A mapping of a file from the [`Driver`](crate::Driver). Only the allocating process has `_allocation`.
    Shared {
        mapping: MmapRaw,
        _allocation: Option<DriverAllocation>,
    },
    /// Memory of a lab in a real process, which that process uses directly. A later lab does not get its addresses.
    Guarded(HostRange),
    /// Physical memory on the host, which can be mapped a second time.
    File(MmapRaw, File),
    /// The address of the program's own memory.
    Borrowed(usize),
}

impl Block {
    /// How much of its GPU's memory the block uses, rounded up to whole pages.
    pub(crate) fn footprint(&self) -> u64 {
        self.bytes.next_multiple_of(PAGE_BYTES) as u64
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        match &self.storage {
            Storage::Private(mapping) | Storage::Shared { mapping, .. } | Storage::File(mapping, _) => {
                mapping.as_mut_ptr()
            }
            Storage::Guarded(range) => range.start().as_ptr(),
            Storage::Heap(pages) => pages.bytes().as_ptr().cast(),
            Storage::Borrowed(address) => *address as *mut u8,
        }
    }
}

/// Bytes inside a block.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) block: Arc<Block>,
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

impl Span {
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.block.as_ptr().wrapping_add(self.offset)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.block, &other.block)
            && self.offset < other.offset + other.bytes
            && other.offset < self.offset + self.bytes
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        // SAFETY: the span is inside its block. The code under test is responsible for avoiding concurrent access.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.bytes) }.to_vec()
    }

    pub(crate) fn read(&self, into: &mut [u8]) {
        assert_eq!(into.len(), self.bytes);
        // SAFETY: as in `to_vec`.
        unsafe { self.as_ptr().copy_to(into.as_mut_ptr(), self.bytes) };
    }

    pub(crate) fn write(&self, data: &[u8]) {
        assert_eq!(data.len(), self.bytes);
        // SAFETY: as in `to_vec`.
        unsafe { self.as_ptr().copy_from(data.as_ptr(), self.bytes) };
    }

    /// Fills the span with a four-byte pattern. Zeroing discards whole pages, so clearing a large buffer costs nothing.
    pub(crate) fn fill(&self, pattern: [u8; 4]) {
        // SAFETY: as in `to_vec`.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.bytes) };
        let first = self.offset.next_multiple_of(GRANULE_BYTES);
        let whole = (self.offset + self.bytes).saturating_sub(first) / GRANULE_BYTES * GRANULE_BYTES;
        let discard = |mapping: &MmapRaw, advice| {
            // SAFETY: the range is inside the span, and reads as zeros afterwards, which is what is asked for.
            pattern == [0; 4] && whole > 0 && unsafe { mapping.unchecked_advise_range(advice, first, whole) }.is_ok()
        };
        let is_discarded = match &self.block.storage {
            Storage::Private(mapping) => discard(mapping, UncheckedAdvice::DontNeed),
            Storage::Shared { mapping, .. } | Storage::File(mapping, _) => discard(mapping, UncheckedAdvice::Remove),
            Storage::Heap(_) | Storage::Guarded(_) | Storage::Borrowed(_) => false,
        };
        if is_discarded {
            bytes[..first - self.offset].fill(0);
            return bytes[first - self.offset + whole..].fill(0);
        }
        let mut done = bytes.len().min(pattern.len());
        bytes[..done].copy_from_slice(&pattern[..done]);
        while done < bytes.len() {
            let more = done.min(bytes.len() - done);
            bytes.copy_within(..more, done);
            done += more;
        }
    }

    /// Reads the span atomically. The span must be 4 or 8 aligned bytes.
    pub(crate) fn load(&self) -> u64 {
        if self.bytes != 4 {
            return self.word().load(Acquire);
        }
        assert!(self.as_ptr().cast::<u32>().is_aligned());
        // SAFETY: the pointer is aligned, and the memory lives as long as the block.
        unsafe { AtomicU32::from_ptr(self.as_ptr().cast()) }.load(Acquire).into()
    }

    /// Returns the span as an atomic word. The span must be 8 aligned bytes.
    pub(crate) fn word(&self) -> &AtomicU64 {
        assert!(self.bytes == 8 && self.as_ptr().cast::<u64>().is_aligned());
        // SAFETY: the pointer is aligned, and the memory lives as long as the block.
        unsafe { AtomicU64::from_ptr(self.as_ptr().cast()) }
    }
}
