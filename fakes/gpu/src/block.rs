//! Blocks of memory, and access to their bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapRaw, UncheckedAdvice};
use parking_lot::Mutex;
use ringlab_fake_machine::HeapPages;

use crate::dma::Posted;
use crate::driver::Lease;
use crate::{GRANULE_BYTES, PAGE_BYTES};

/// Memory itself. It outlives its owner's address for it while a peer or a descriptor holds it.
pub(crate) struct Block {
    pub(crate) storage: Storage,
    pub(crate) serial: u64,
    pub(crate) rank: usize,
    pub(crate) node: usize,
    /// The GPU whose memory it takes up.
    pub(crate) gpu: Option<usize>,
    pub(crate) bytes: usize,
    pub(crate) posted: Mutex<Posted>,
}

pub(crate) enum Storage {
    Private(MmapRaw),
    Heap(HeapPages),
    /// A file of the driver's. Its owner has the lease.
    Shared {
        mapping: MmapRaw,
        _lease: Option<Lease>,
    },
    /// The address of the program's own memory.
    Borrowed(usize),
}

impl Block {
    /// What it takes of its GPU's memory.
    pub(crate) fn footprint(&self) -> u64 {
        self.bytes.next_multiple_of(PAGE_BYTES) as u64
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        match &self.storage {
            Storage::Private(mapping) | Storage::Shared { mapping, .. } => mapping.as_mut_ptr(),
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
        // SAFETY: the span is inside its block, and whose turn it is to touch it is what the code under test decides.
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

    /// Repeats four bytes over the span. Zeros give whole pages back, so that clearing a large buffer costs nothing.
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
            Storage::Shared { mapping, .. } => discard(mapping, UncheckedAdvice::Remove),
            Storage::Heap(_) | Storage::Borrowed(_) => false,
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

    /// The span must be 4 or 8 aligned bytes.
    pub(crate) fn load(&self) -> u64 {
        if self.bytes != 4 {
            return self.word().load(Acquire);
        }
        assert!(self.as_ptr().cast::<u32>().is_aligned());
        // SAFETY: it is aligned, and lives as long as the block.
        unsafe { AtomicU32::from_ptr(self.as_ptr().cast()) }.load(Acquire).into()
    }

    /// The span must be 8 aligned bytes.
    pub(crate) fn word(&self) -> &AtomicU64 {
        assert!(self.bytes == 8 && self.as_ptr().cast::<u64>().is_aligned());
        // SAFETY: it is aligned, and lives as long as the block.
        unsafe { AtomicU64::from_ptr(self.as_ptr().cast()) }
    }
}
