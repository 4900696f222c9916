//! The wrapper of every function in a table: it finds the lab, and turns a failure into a status and a finding.

use std::any::Any;
use std::ffi::{CString, c_int, c_ulong};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringlab_base::{Error, ErrorKind};
use ringlab_net::plugin::abi::Status;

use crate::current::Library;
use crate::lab::record::Record;
use crate::lab::{OpenLab, call_named, current};

/// `NCCL_LOG_WARN`.
const WARN: c_int = 2;
/// `NCCL_NET`.
const SUBSYSTEM: c_ulong = 0x10;
/// `NCCL_MAX_NET_SIZE_BYTES`.
const BYTES_MAX: usize = 1 << 40;

static NETWORK: Library = Library::new("network");

pub(super) enum Failure {
    /// The caller broke the contract, in a way that the fake never got to see.
    Breach(String),
    /// The call has waited for something that cannot happen.
    Hang(String),
    /// The fake failed the call, and has recorded any misuse itself.
    Plugin(Error),
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Plugin(error)
    }
}

pub(super) fn breach(what: impl Display) -> Failure {
    Failure::Breach(what.to_string())
}

/// The target of a pointer that may not be null.
pub(super) fn required<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| breach(format_args!("{name} is null")))
}

/// A size, a count or an index, of whichever C type the table's version gives it.
pub(super) fn size<S: TryInto<usize> + Display + Copy>(number: S, name: &str) -> Outcome<usize> {
    let size = number.try_into().ok().filter(|&size| size <= BYTES_MAX);
    size.ok_or_else(|| breach(format_args!("{name} is {number}, which is negative or above 1 TiB")))
}

/// The elements of a C array that may not be null.
///
/// # Safety
/// The array is null, or has `count` elements.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    // SAFETY: the caller guarantees that an array that is not null has that many elements.
    required((!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) }), name)
}

/// Runs the body of the function that the fault notation names `call`.
pub(super) fn serve(
    call: &'static str,
    arguments: &[(&'static str, &dyn Any)],
    body: impl FnOnce(&OpenLab) -> Outcome,
) -> Status {
    let Some(lab) = current() else {
        NETWORK.explain("no lab is open");
        return ErrorKind::Internal.code();
    };
    lab.fakes.process.show_arguments(call, arguments);
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&lab)));
    outcome.unwrap_or_else(|_| Err(breach("the fake plugin panicked"))).map_or_else(|it| fail(&lab, call, it), |()| 0)
}

fn fail(lab: &OpenLab, call: &str, failure: Failure) -> Status {
    let (kind, cause) = match failure {
        Failure::Plugin(error) => (error.kind(), error.to_string()),
        Failure::Hang(cause) => {
            lab.record.note_hang(&cause);
            (ErrorKind::Internal, cause)
        }
        Failure::Breach(cause) => {
            if let Some(call) = call_named(call).ok().filter(|_| Record::has_uncounted_call()) {
                // The call fails for the breach, whatever a fault says.
                let _ = lab.fakes.process.enter(&call);
            }
            lab.fakes.process.misuse(&cause);
            (ErrorKind::Internal, cause)
        }
    };
    let logger = *lab.plugins.logger.lock();
    if let (Some(logger), Ok(text)) = (logger, CString::new(format!("NET/Fake: {cause}"))) {
        // SAFETY: the format takes one C string.
        unsafe { logger(WARN, SUBSYSTEM, c"ringlab".as_ptr(), 0, c"%s".as_ptr(), text.as_ptr()) };
    }
    kind.code()
}
