//! Checks of single C arguments.

use std::ffi::c_int;
use std::fmt::Display;
use std::ptr::NonNull;

use ringlab_comm::{DataType, Error, ErrorKind, Result};

#[track_caller]
pub(crate) fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause)
}

#[track_caller]
pub(crate) fn misuse(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidUsage, cause)
}

pub(crate) fn non_null<T>(name: &str, pointer: *const T) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| invalid(format_args!("{name} is a null pointer")))
}

/// A rank, a count or the like.
#[inline]
pub(crate) fn natural(name: &str, value: c_int) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid(format_args!("{name} is {value}, and cannot be negative")))
}

#[inline]
pub(crate) fn datatype(code: c_int) -> Result<DataType> {
    DataType::from_code(code.cast_unsigned()).ok_or_else(|| invalid(format_args!("{code} is no data type")))
}

/// An array, which may be null only if it is empty.
///
/// # Safety
/// `start` is null, or valid for `length` elements while the slice is used.
pub(crate) unsafe fn array<'a, T>(name: &str, start: *const T, length: usize) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    let start = non_null(name, start)?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { std::slice::from_raw_parts(start.as_ptr(), length) })
}

/// Where a function leaves one of its results.
pub(crate) struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `place` is null, or valid for writing while this value lives.
    pub(crate) unsafe fn new(name: &str, place: *mut T) -> Result<Self> {
        non_null(name, place).map(Self)
    }

    pub(crate) fn set(&self, value: T) {
        // SAFETY: whoever made this value vouched for the place.
        unsafe { self.0.write_unaligned(value) }
    }
}
