//! Checks of single C arguments.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::fmt::Display;
use std::mem::offset_of;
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

/// A `ncclDataType_t`. `is_fnuz` says what float8 is, unless the code has a bit that says so.
#[inline]
pub(crate) fn datatype(code: c_int, is_fnuz: bool) -> Result<DataType> {
    const OCP: c_int = 0x100;
    const FNUZ: c_int = 0x200;
    let is_float8 = |datatype: &DataType| datatype.in_fnuz() != *datatype;
    let plain = DataType::from_code((code % OCP).cast_unsigned());
    let datatype = match code - code % OCP {
        0 if is_fnuz => plain.map(DataType::in_fnuz),
        0 => plain,
        OCP => plain.filter(is_float8),
        FNUZ => plain.filter(is_float8).map(DataType::in_fnuz),
        _ => None,
    };
    datatype.ok_or_else(|| invalid(format_args!("{code} is no data type")))
}

/// The start of each structure that has an initialiser in the header.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Preamble {
    pub(crate) size: usize,
    pub(crate) magic: c_uint,
    pub(crate) version: c_uint,
}

/// `NCCL_API_MAGIC`.
pub(crate) const MAGIC: c_uint = 0xcafe_beef;

/// The fields of a structure that its caller's release has, and `defaults` for the rest.
///
/// # Safety
/// `T` starts as a [`Preamble`] does, and any bytes are a valid one. `given` is valid for as many as its first field says.
pub(crate) unsafe fn versioned<T>(given: NonNull<T>, mut defaults: T, initialiser: &str) -> Result<T> {
    // SAFETY: the caller vouches for both, and no more is read than the size.
    unsafe {
        let bytes = given.cast::<usize>().read_unaligned().min(size_of::<T>());
        std::ptr::copy_nonoverlapping(given.as_ptr().cast::<u8>(), (&raw mut defaults).cast(), bytes);
        let has_magic =
            bytes >= offset_of!(Preamble, version) && (&raw const defaults).cast::<Preamble>().read().magic == MAGIC;
        has_magic
            .then_some(defaults)
            .ok_or_else(|| invalid(format_args!("the configuration did not start from {initialiser}")))
    }
}

/// A text that may be left out.
///
/// # Safety
/// `start` is null or a C string.
pub(crate) unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for it.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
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
