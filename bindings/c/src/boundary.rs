//! Where results become `ncclResult_t`, panics stop, and the last error is kept.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use ringlab_comm::{Error, ErrorKind, Progress, Result};
use ringlab_findings::Function;
use ringlab_monitor::{Call, Site};

use crate::{PLATFORM, group};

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

/// Runs the body of an exported function, which the program has called at `site`.
#[inline]
pub(crate) fn guard<T: Into<Status>>(
    name: &str,
    function: Function,
    site: Site,
    body: impl FnOnce() -> Result<T>,
) -> Status {
    let call = Call::begin(function, site);
    let outcome = without_panic(|| {
        call.locate();
        let fault = call.apply_faults().err();
        if let Some(fault) = fault.as_ref().filter(|fault| !must_run_despite(function, fault)) {
            return Err(fault.clone());
        }
        body().and_then(|value| fault.map_or(Ok(value.into()), Err))
    });
    let status = outcome.unwrap_or_else(|error| fail(call, name, error));
    call.end(![Status::SUCCESS, Status::IN_PROGRESS].contains(&status));
    status
}

#[inline]
pub(crate) fn without_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "ringlab panicked")))
}

/// Makes an injected fault the refusal of the open group. Says whether the call ends or releases something, which it does
/// even so, as the program has done its part.
#[cold]
fn must_run_despite(function: Function, fault: &Error) -> bool {
    if function.waits_for_members() || function.joins() {
        let _ = group::member::<()>(|| Err(fault.clone()));
    }
    ["GroupEnd", "Destroy", "Abort", "Free", "Deregister"].iter().any(|end| function.name().ends_with(end))
}

#[cold]
fn fail(call: Call, function: &str, error: Error) -> Status {
    // The core has logged the errors to which it has given a rank.
    let is_logged = error.rank().is_some();
    let error = error.during(function);
    if !is_logged {
        PLATFORM.context().log().error(&error);
    }
    call.failed(None, &error);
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

/// The instructions that go on to `{}` with the return address as one more argument.
///
/// No function of the API takes a floating-point number, so the first register for those is free, however many other
/// arguments there are.
#[cfg(target_arch = "x86_64")]
macro_rules! jump_with_return_address {
    () => {
        ".cfi_startproc\nmovq xmm0, qword ptr [rsp]\njmp {}\n.cfi_endproc"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump_with_return_address {
    () => {
        ".cfi_startproc\nfmov d0, x30\nb {}\n.cfi_endproc"
    };
}

/// Defines exported functions, each under its three names.
///
/// A body that gives a `Result` is run by [`guard`]. One whose function states its C type must not panic.
macro_rules! export {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {
        $($crate::boundary::export!(@one $(#[$doc])* $name($($argument: $type),*) $($result)?, $body);)*
    };
    (@one $(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*), $body:block) => {
        $crate::boundary::export!(@all $(#[$doc])* $name($($argument: $type),*) caller $crate::Status, {
            let function = const { ringlab_findings::Function::named(stringify!($name)) };
            let site = ringlab_monitor::Site::before(caller.to_bits() as usize);
            $crate::boundary::guard(stringify!($name), function, site, move || $body)
        });
    };
    (@one $(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) $result:ty, $body:block) => {
        $crate::boundary::export!(@all $(#[$doc])* $name($($argument: $type),*) _caller $result, $body);
    };
    (@all $(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) $caller:ident $result:ty, $body:block) => {
        // The twins reach the body directly: a profiler that replaces the first name calls the second.
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "the C API fixes names and arguments")]
        mod $name {
            use super::*;

            pub(super) unsafe extern "C" fn body($($argument: $type,)* $caller: f64) -> $result $body

            $crate::boundary::export!(@name concat!("p", stringify!($name)), profiled($($type),*) $result);
            $crate::boundary::export!(@name concat!("ringlab_", stringify!($name)), own($($type),*) $result);
        }

        $(#[$doc])*
        ///
        /// # Safety
        /// Each pointer is null, or valid for what `nccl.h` says is done with it and until that is done.
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            std::arch::naked_asm!($crate::boundary::jump_with_return_address!(), sym $name::body)
        }
    };
    (@name $symbol:expr, $function:ident($($type:ty),*) $result:ty) => {
        #[unsafe(export_name = $symbol)]
        #[unsafe(naked)]
        unsafe extern "C" fn $function($(_: $type),*) -> $result {
            std::arch::naked_asm!($crate::boundary::jump_with_return_address!(), sym body)
        }
    };
}

pub(crate) use {export, jump_with_return_address};
