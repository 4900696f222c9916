//! The wrapper of every plugin call: it injects faults before the call, and turns errors and panics into a status.

use std::ffi::{CString, c_int, c_ulong};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_net::plugin::abi::{Logger, Pointer, Status};

use crate::faults;

/// `NCCL_LOG_WARN`.
const WARN: c_int = 2;
/// `NCCL_LOG_INFO`.
pub(crate) const INFO: c_int = 3;
/// `NCCL_INIT | NCCL_NET`.
const SUBSYSTEMS: c_ulong = 0x11;

/// The logger of the library that loaded this plugin.
pub(crate) static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

/// Writes to the log of the library that loaded this plugin.
pub(crate) fn log(level: c_int, text: impl std::fmt::Display) {
    let logger = *LOGGER.lock();
    if let (Some(logger), Ok(text)) = (logger, CString::new(format!("NET/ringlab: {text}"))) {
        // SAFETY: the format takes one C string.
        unsafe { logger(level, SUBSYSTEMS, c"ringlab".as_ptr(), 0, c"%s".as_ptr(), text.as_ptr()) };
    }
}

/// Writes to standard error, for what must be seen whatever `NCCL_DEBUG` is.
pub(crate) fn announce(text: impl std::fmt::Display) {
    // There is nowhere else to report that standard error is closed.
    let _ = std::io::stderr().write_all(format!("ringlab net plugin: {text}\n").as_bytes());
}

/// Runs a call, unless a fault fails it. `call` is its name in the fault notation.
pub(crate) fn run(call: &str, body: impl FnOnce() -> Result<()>) -> Status {
    faults::enter(call).unwrap_or_else(|| guard(call, body))
}

/// Runs a call that releases something. A fault changes only its status, since the caller will not try again.
pub(crate) fn release(call: &str, body: impl FnOnce() -> Result<()>) -> Status {
    let injected = faults::enter(call);
    let status = guard(call, body);
    injected.unwrap_or(status)
}

fn guard(call: &str, body: impl FnOnce() -> Result<()>) -> Status {
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(misuse("it panicked"))) {
        Ok(()) => 0,
        Err(error) => {
            log(WARN, format_args!("{call}: {error}"));
            error.kind().code()
        }
    }
}

/// The error for a caller that broke the contract.
pub(crate) fn misuse(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, cause)
}

/// A size or an index that C passed as a signed number.
pub(crate) fn non_negative(number: impl TryInto<usize>) -> Result<usize> {
    number.try_into().map_err(|_| misuse("a size or an index is negative"))
}

/// Hands an object to C.
pub(crate) fn give<T>(object: T) -> Pointer {
    Box::into_raw(Box::new(object)).cast()
}

/// Takes an object back from C.
///
/// # Safety
/// The pointer is null, or came from [`give`] for this type and is not used again.
pub(crate) unsafe fn take<T>(pointer: Pointer) -> Result<T> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| *unsafe { Box::from_raw(pointer.cast()) }).ok_or_else(|| misuse("the object is null"))
}

/// Borrows an object that C holds.
///
/// # Safety
/// The pointer is null, or points at a `T` that lives for `'a`.
pub(crate) unsafe fn borrow<'a, T>(pointer: Pointer) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.cast::<T>().as_ref() }.ok_or_else(|| misuse("the object is null"))
}
