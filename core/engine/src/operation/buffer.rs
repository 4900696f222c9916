//! The caller's memory.

use std::marker::PhantomData;

use ringlab_base::{Error, Result};

use crate::errors::invalid;

/// Some of the caller's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub(crate) start: *mut u8,
    /// `None` where the caller has vouched for whatever the call needs.
    pub(crate) bytes: Option<usize>,
}

// SAFETY: it stands for a borrow of bytes, and those may go to another thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) const NONE: Self = Self::raw(std::ptr::null());

    pub(super) const fn raw(start: *const u8) -> Self {
        Self { start: start.cast_mut(), bytes: None }
    }

    pub(super) fn reading(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), bytes: Some(bytes.len()) }
    }

    pub(crate) fn writing(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), bytes: Some(bytes.len()) }
    }

    /// The bytes that the buffer is known to have.
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.bytes.unwrap_or(0)
    }

    /// # Safety
    /// The bytes are borrowed for as long as the slice is used, and nothing writes them.
    #[inline]
    pub(crate) unsafe fn as_slice<'a>(self) -> &'a [u8] {
        // SAFETY: the caller vouches for the bytes. Only an empty buffer may be null.
        if self.len() == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.start, self.len()) } }
    }

    /// # Safety
    /// The bytes are borrowed for writing for as long as the slice is used, and nothing else touches them.
    #[inline]
    pub(crate) unsafe fn as_mut_slice<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller vouches for the bytes. Only an empty buffer may be null.
        if self.len() == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.start, self.len()) } }
    }

    #[inline(always)]
    pub(super) fn part(self, name: &str, offset: usize, bytes: usize) -> Result<Self> {
        match self.bytes {
            Some(given) if given < offset + bytes => Err(too_short(name, Some(given), offset + bytes)),
            None if self.start.is_null() && bytes > 0 => Err(too_short(name, None, bytes)),
            _ => Ok(self.at(offset, bytes)),
        }
    }

    #[inline]
    pub(crate) fn at(self, offset: usize, bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), bytes: Some(bytes) }
    }

    #[inline(always)]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let end = |buffer: &Self| buffer.start.addr().saturating_add(buffer.len());
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }
}

#[cold]
fn too_short(name: &str, given_bytes: Option<usize>, needed_bytes: usize) -> Error {
    match given_bytes {
        Some(given) => invalid(format_args!("the {name} has {given} bytes, and needs {needed_bytes}")),
        None => invalid(format_args!("the {name} is a null pointer")),
    }
}

/// The input and output of a collective. A buffer may be longer than needed, and empty on a rank that does not use it.
#[derive(Debug)]
pub struct Buffers<'a> {
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    /// Whether input and output are the same memory, of which the smaller side takes only this rank's block.
    pub(crate) shared: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Buffers<'a> {
    /// An input, which is never written, and an output.
    pub fn separate(input: &'a [u8], output: &'a mut [u8]) -> Self {
        Self { input: Buffer::reading(input), output: Buffer::writing(output), shared: false, borrow: PhantomData }
    }

    /// One buffer for both. Where one side has a block for each rank, the other side is this rank's block of it.
    pub fn in_place(buffer: &'a mut [u8]) -> Self {
        let buffer = Buffer::writing(buffer);
        Self { input: buffer, output: buffer, shared: true, borrow: PhantomData }
    }

    /// Buffers as the C API gives them. They are in place if they lie as NCCL's conventions say; any other overlap,
    /// and a null pointer to a buffer that is needed, is refused.
    ///
    /// # Safety
    /// Until the operation ends, each is null or valid for as many bytes as the operation needs, nothing else writes
    /// to either, and nothing else reads the output.
    pub unsafe fn raw(input: *const u8, output: *mut u8) -> Self {
        Self { input: Buffer::raw(input), output: Buffer::raw(output), shared: false, borrow: PhantomData }
    }

    pub(super) fn of(input: Buffer, output: Buffer) -> Self {
        Self { input, output, shared: false, borrow: PhantomData }
    }
}
