//! The block that a FIFO lies in.

use std::any::Any;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Span;

/// One end's view of a block that started as zeros.
///
/// The ends touch control words only through `load` and `store`, and a slot's bytes only while they hold that slot.
pub trait Memory {
    /// The size of the block.
    fn size_bytes(&self) -> usize;
    /// Atomically reads the word at `offset`, a multiple of 8.
    fn load(&self, offset: usize, order: Ordering) -> u64;
    /// Atomically writes the word at `offset`, a multiple of 8.
    fn store(&self, offset: usize, value: u64, order: Ordering);
    /// Bytes that the other end is not writing.
    fn bytes(&self, span: Span) -> &[u8];
    /// Bytes that the other end is neither reading nor writing.
    fn bytes_mut(&mut self, span: Span) -> &mut [u8];
    /// Hints that the cache line at `offset` will soon be read. A prefetch is not an access, so the other end may be
    /// writing there.
    fn prefetch(&self, _offset: usize) {}
}

/// A block at a fixed address: on the heap, or mapped into several processes. Clones view the same block.
#[derive(Clone, Debug)]
pub struct Region {
    base: NonNull<u8>,
    len: usize,
    _keep_alive: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the block is tied to no thread, and `new`'s contract rules out races on it.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Views `len` bytes at `base`. Simple payloads are 64-byte aligned if `base` is; 128 keeps the ends' lines apart.
    ///
    /// # Safety
    /// - The bytes are initialised, and stay readable and writable for as long as `keep_alive` lives.
    /// - Over all views of the block, in all processes, at most one writing end and one reading end are ever made,
    ///   with equal layouts, and the block is all zeros when the first is made.
    /// - Anything else that touches the block, a transport included, keeps to spans that an end has handed to it.
    ///
    /// # Panics
    /// If `base` is not 8-byte aligned.
    pub unsafe fn new(base: NonNull<u8>, len: usize, keep_alive: Arc<dyn Any + Send + Sync>) -> Self {
        assert!(base.cast::<AtomicU64>().is_aligned(), "a FIFO's block must be 8-byte aligned");
        Self { base, len, _keep_alive: keep_alive }
    }

    /// The address of `span`, for a transport.
    ///
    /// # Panics
    /// If `span` is not inside the block.
    #[inline]
    pub fn address(&self, span: Span) -> NonNull<u8> {
        assert!(span.offset <= self.len && span.len <= self.len - span.offset, "the span is outside the FIFO's block");
        // SAFETY: the offset is inside the block, or at its end.
        unsafe { self.base.add(span.offset) }
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.address(Span { offset, len: size_of::<AtomicU64>() }).cast::<AtomicU64>();
        assert!(word.is_aligned(), "a control word must be 8-byte aligned");
        // SAFETY: the word is in bounds and aligned, and control words are only ever accessed atomically.
        unsafe { word.as_ref() }
    }
}

impl Memory for Region {
    #[inline]
    fn size_bytes(&self) -> usize {
        self.len
    }

    #[inline]
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.word(offset).load(order)
    }

    #[inline]
    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.word(offset).store(value, order);
    }

    #[inline]
    fn bytes(&self, span: Span) -> &[u8] {
        // SAFETY: the span is in bounds, and by `new`'s contract the caller holds the slot, so nobody writes it.
        unsafe { slice::from_raw_parts(self.address(span).as_ptr(), span.len) }
    }

    #[inline]
    fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        // SAFETY: the span is in bounds, and by `new`'s contract the caller holds the slot, so nobody else touches it.
        unsafe { slice::from_raw_parts_mut(self.address(span).as_ptr(), span.len) }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn prefetch(&self, offset: usize) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.base.as_ptr().wrapping_add(offset).cast()) }
    }
}
