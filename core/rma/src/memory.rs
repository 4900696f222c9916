//! Reading and writing memory of the host or of a GPU.
//!
//! GPU memory goes through pinned memory, on a stream of the endpoint's own.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicU32, AtomicU64};

use ringlab_base::{Result, task};
use ringlab_gpu::{DeviceAddress, Gpu, OwnedStream, PinnedMemory, Residence};

use crate::message::PIECE_BYTES;
use crate::{Atomic, Update};

/// An address of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// The address.
    pub address: DeviceAddress,
    /// Whether only a GPU can use it.
    pub is_on_device: bool,
}

impl View {
    /// Asks the runtime, if there is one, where an address lies.
    pub fn of(gpu: Option<&Gpu>, address: DeviceAddress) -> Result<Self> {
        let residence = gpu.map_or(Ok(Residence::Host), |gpu| gpu.runtime().residence(address))?;
        Ok(Self { address, is_on_device: !matches!(residence, Residence::Host | Residence::Pinned) })
    }

    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { address: self.address + bytes, ..self }
    }

    pub(crate) fn overlaps(self, other: Self, bytes: usize) -> bool {
        self.address.0.abs_diff(other.address.0) < bytes as u64
    }
}

/// Copies between ranges of host memory, which may overlap.
///
/// # Safety
/// Both are valid.
#[inline]
pub(crate) unsafe fn copy_on_host(to: View, from: View, bytes: usize) {
    // SAFETY: the caller vouches for both.
    unsafe { to.address.as_ptr::<u8>().copy_from(from.address.as_ptr(), bytes) }
}

/// Applies an atomic to a word of host memory, and gives the old value.
///
/// # Safety
/// The word is valid and aligned.
#[inline]
pub(crate) unsafe fn update_on_host(word: View, atomic: Atomic) -> u64 {
    if atomic.is_wide {
        // SAFETY: the caller vouches for the word.
        let word = unsafe { AtomicU64::from_ptr(word.address.as_ptr()) };
        // A signal must not fetch the line twice, once to read and once to write.
        if let Update::Add(value) = atomic.update {
            return word.fetch_add(value, AcqRel);
        }
        return word.try_update(AcqRel, Acquire, |old| atomic.updated(old)).unwrap_or_else(|old| old);
    }
    // SAFETY: as above.
    let word = unsafe { AtomicU32::from_ptr(word.address.as_ptr()) };
    let updated = |old: u32| atomic.updated(old.into()).map(|new| new as u32);
    word.try_update(AcqRel, Acquire, updated).unwrap_or_else(|old| old).into()
}

struct Staging {
    gpu: Gpu,
    stream: OwnedStream,
    pinned: PinnedMemory,
}

/// Whoever gives an endpoint an address vouches for it, so these methods are not marked as unsafe.
pub(crate) struct Memory(Option<Staging>);

#[allow(clippy::undocumented_unsafe_blocks, reason = "the endpoint's callers vouch for every range that comes here")]
impl Memory {
    /// Allocates now, as that might later have to wait for a stream that is itself waiting.
    pub(crate) fn new(gpu: Option<&Gpu>) -> Result<Self> {
        let staging = |gpu: &Gpu| {
            Ok(Staging { gpu: gpu.clone(), stream: gpu.create_stream()?, pinned: gpu.allocate_pinned(PIECE_BYTES)? })
        };
        gpu.map(staging).transpose().map(Self)
    }

    pub(crate) fn view(&self, address: DeviceAddress) -> Result<View> {
        View::of(self.0.as_ref().map(|staging| &staging.gpu), address)
    }

    fn staging(&self, view: View) -> Option<&Staging> {
        self.0.as_ref().filter(|_| view.is_on_device)
    }

    /// Reads at most a piece.
    pub(crate) async fn read(&self, mut from: View, bytes: usize) -> Result<Vec<u8>> {
        if let Some(staging) = self.staging(from) {
            staging.copy(staging.pinned.address(), from.address, bytes).await?;
            from.address = staging.pinned.address();
        }
        Ok(unsafe { std::slice::from_raw_parts(from.address.as_ptr::<u8>(), bytes) }.to_vec())
    }

    /// Writes at most a piece.
    pub(crate) async fn write(&self, to: View, data: &[u8]) -> Result<()> {
        let staging = self.staging(to);
        let place = staging.map_or(to.address, |staging| staging.pinned.address());
        unsafe { place.as_ptr::<u8>().copy_from(data.as_ptr(), data.len()) };
        match staging {
            Some(staging) => staging.copy(to.address, place, data.len()).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn copy(&self, to: View, from: View, bytes: usize) -> Result<()> {
        if let Some(staging) = self.staging(to).filter(|_| from.is_on_device && !to.overlaps(from, bytes)) {
            return staging.copy(to.address, from.address, bytes).await;
        }
        if !to.is_on_device && !from.is_on_device {
            unsafe { copy_on_host(to, from, bytes) };
            return Ok(());
        }
        for done in (0..bytes).step_by(PIECE_BYTES) {
            self.write(to.plus(done), &self.read(from.plus(done), PIECE_BYTES.min(bytes - done)).await?).await?;
        }
        Ok(())
    }

    pub(crate) async fn zero(&self, to: View, bytes: usize) -> Result<()> {
        let Some(staging) = self.staging(to) else {
            unsafe { to.address.as_ptr::<u8>().write_bytes(0, bytes) };
            return Ok(());
        };
        unsafe { staging.gpu.runtime().fill(staging.stream.stream(), to.address, 0, bytes) }?;
        staging.finish().await
    }

    /// Gives the old value. On a GPU this is atomic because only the word's own rank does it.
    pub(crate) async fn update(&self, word: View, atomic: Atomic) -> Result<u64> {
        if !word.is_on_device {
            return Ok(unsafe { update_on_host(word, atomic) });
        }
        let old = word_of(&self.read(word, atomic.bytes()).await?);
        if let Some(new) = atomic.updated(old) {
            self.write(word, &new.to_le_bytes()[..atomic.bytes()]).await?;
        }
        Ok(old)
    }
}

/// The number in at most 8 bytes.
pub(crate) fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| (word << u8::BITS) + u64::from(byte))
}

impl Staging {
    async fn copy(&self, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        // SAFETY: the endpoint's callers vouch for their ranges, and no piece is larger than the pinned memory.
        unsafe { self.gpu.runtime().copy(self.stream.stream(), to, from, bytes) }?;
        self.finish().await
    }

    async fn finish(&self) -> Result<()> {
        while !self.stream.is_idle()? {
            task::pause().await;
        }
        Ok(())
    }
}
