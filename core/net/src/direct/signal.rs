//! A word that a stream waits on.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use ringlab_base::Result;
use ringlab_gpu::{Gpu, Mark, Placement, WordHandle};

use crate::gdr::PAGE_BYTES;
use crate::seam::Buffer;

/// A value above every value that a stream waits for.
const RELEASED: u64 = i64::MAX as u64;

pub(super) struct Signal {
    handle: WordHandle,
    _memory: Box<dyn Send>,
}

impl Signal {
    /// Allocates the word in the memory that the runtime normally uses for words.
    pub(super) fn ordinary(gpu: &Gpu) -> Result<Self> {
        let word = gpu.allocate_word()?;
        Ok(Self { handle: word.handle(), _memory: Box::new(word) })
    }

    /// Allocates the word at the start of a page of GPU memory that the CPU has mapped.
    pub(super) fn mapped(gpu: &Gpu) -> Result<Self> {
        let memory = gpu.allocate(PAGE_BYTES, Placement::CpuMapped)?;
        let handle = WordHandle { host: memory.map_for_cpu()?.cast(), address: memory.address() };
        let signal = Self { handle, _memory: Box::new(memory) };
        signal.set(0);
        Ok(signal)
    }

    pub(super) fn set(&self, value: u64) {
        // SAFETY: the word is aligned and lives as long as `self`, and the host only writes it atomically.
        unsafe { AtomicU64::from_ptr(self.handle.host.as_ptr()) }.store(value, Ordering::Release);
        // A write to mapped GPU memory would otherwise linger in a write-combining buffer.
        fence(Ordering::SeqCst);
    }

    /// Ends every present and future wait on the word.
    pub(super) fn release(&self) {
        self.set(RELEASED);
    }

    pub(super) fn at(&self, value: u64) -> Mark {
        Mark { word: self.handle, value }
    }

    pub(super) fn host(&self) -> NonNull<u8> {
        self.handle.host.cast()
    }

    /// The first `bytes` of a mapped word's page, as a buffer for a NIC.
    pub(super) fn buffer(&self, bytes: usize) -> Buffer {
        Buffer { address: self.handle.address.0 as usize, bytes }
    }
}
