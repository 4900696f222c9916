//! Where results become `ncclResult_t`, panics stop, and the last error is kept.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use ringlab_comm::{Error, ErrorKind, Progress, Result};

use crate::PLATFORM;

/// `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub c_int);

impl Status {
    /// `ncclSuccess`.
    pub const SUCCESS: Self = Self(0);
    /// `ncclInProgress`.
    pub const IN_PROGRESS: Self = Self(7);
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::SUCCESS
    }
}

impl From<Progress> for Status {
    fn from(progress: Progress) -> Self {
        if progress == Progress::Idle { Self::SUCCESS } else { Self::IN_PROGRESS }
    }
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        // NCCL keeps `ncclTimeout` for waits that were given a limit of their own.
        Self(if kind == ErrorKind::Timeout { ErrorKind::Remote } else { kind }.code())
    }
}

static LAST_OF_PROCESS: Mutex<Option<Error>> = Mutex::new(None);

thread_local! {
    static LAST_OF_THREAD: RefCell<Option<Error>> = const { RefCell::new(None) };
    static LENT_TEXT: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function.
#[inline]
pub(crate) fn guard<T: Into<Status>>(function: &'static str, body: impl FnOnce() -> Result<T>) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value.into(),
        Ok(Err(error)) => fail(function, error),
        Err(_) => fail(function, Error::new(ErrorKind::Internal, "ringlab panicked")),
    }
}

#[cold]
fn fail(function: &str, error: Error) -> Status {
    // The core has logged the errors to which it has given a rank.
    let is_logged = error.rank().is_some();
    let error = error.during(function);
    if !is_logged {
        PLATFORM.context().log().error(&error);
    }
    remember(error)
}

/// Keeps an error for `ncclGetLastError`.
pub(crate) fn remember(error: Error) -> Status {
    let status = error.kind().into();
    if error.kind() == ErrorKind::Remote {
        ringlab_comm::report_bystander(PLATFORM.context());
    }
    // In an exit handler the thread's values are gone, and the process's one has to do.
    let _ = LAST_OF_THREAD.try_with(|last| last.replace(Some(error.clone())));
    *LAST_OF_PROCESS.lock() = Some(error);
    status
}

/// The text of a communicator's `failure`, else of this thread's last error, else of any thread's.
pub(crate) fn last_error_text(failure: Option<Error>) -> *const c_char {
    let last = LAST_OF_THREAD.try_with(|last| last.borrow().clone()).ok().flatten();
    let last = last.or_else(|| LAST_OF_PROCESS.lock().clone());
    // A call's own report of the same failure also says which call it was.
    let last = last.filter(|last| failure.as_ref().is_none_or(|failure| failure.cause() == last.cause()));
    let text = last.or(failure).map(|error| error.to_string().replace('\0', " ")).unwrap_or_default();
    let text = CString::new(text).unwrap_or_default();
    let lent = LENT_TEXT.try_with(|lent| {
        // An unchanged text stays in place, for callers that ask twice in one expression.
        if *lent.borrow() != text {
            lent.replace(text.clone());
        }
        lent.borrow().as_ptr()
    });
    lent.unwrap_or_else(|_| text.into_raw())
}

/// Defines exported functions, each under its three names.
///
/// A body that gives a `Result` is run by [`guard`]. One whose function states its C type must not panic.
macro_rules! export {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {
        $($crate::boundary::export!(@one $(#[$doc])* $name($($argument: $type),*) $($result)?, $body);)*
    };
    (@one $(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*), $body:block) => {
        $crate::boundary::export!(@one $(#[$doc])* $name($($argument: $type),*) $crate::Status, {
            $crate::boundary::guard(stringify!($name), move || $body)
        });
    };
    (@one $(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) $result:ty, $body:block) => {
        // The twins reach the body directly: a profiler that replaces the first name calls the second.
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "the C API fixes names and arguments")]
        mod $name {
            use super::*;

            pub(super) unsafe fn body($($argument: $type),*) -> $result $body

            $crate::boundary::export!(@name concat!("p", stringify!($name)), profiled($($argument: $type),*) $result);
            $crate::boundary::export!(@name concat!("ringlab_", stringify!($name)), own($($argument: $type),*) $result);
        }

        $(#[$doc])*
        ///
        /// # Safety
        /// Each pointer is null, or valid for what `nccl.h` says is done with it and until that is done.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the caller has the same duties.
            unsafe { $name::body($($argument),*) }
        }
    };
    (@name $symbol:expr, $function:ident($($argument:ident: $type:ty),*) $result:ty) => {
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $function($($argument: $type),*) -> $result {
            // SAFETY: the caller has the same duties.
            unsafe { body($($argument),*) }
        }
    };
}

pub(crate) use export;
