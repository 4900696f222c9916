//! `libroctx64.so`. With no fake to serve, or a null message, a function does nothing and reports failure if it can.

#![allow(non_snake_case, reason = "each function is the one of that name in roctx.h")]

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::OnceLock;

use ringlab_fake_base::FakeOs;
use ringlab_roctx::Roctx;

use crate::FakeRoctx;

static INSTALLED: OnceLock<fn() -> Option<FakeRoctx>> = OnceLock::new();

thread_local! {
    static BOUND: RefCell<Option<FakeRoctx>> = const { RefCell::new(None) };
}

/// While this lives, the C functions serve one fake on this thread.
#[must_use = "the fake is bound only until this is dropped"]
pub struct Bound(Option<FakeRoctx>, PhantomData<*const ()>);

impl Drop for Bound {
    fn drop(&mut self) {
        BOUND.set(self.0.take());
    }
}

impl FakeRoctx {
    /// Makes the C functions serve this fake on the calling thread.
    pub fn bind(&self) -> Bound {
        Bound(BOUND.replace(Some(self.clone())), PhantomData)
    }

    /// Makes the C functions get their fake from `find` on threads with no bound fake. Only the first call has an
    /// effect.
    pub fn install(find: fn() -> Option<Self>) {
        INSTALLED.get_or_init(|| find);
    }

    /// Gives the fake loader the library, if the machine has it installed, and binds this fake for its functions.
    pub fn add_library(&self, os: &FakeOs) -> Bound {
        if self.process.machine().software.roctx {
            os.add_library("libroctx64.so.4", symbols()).add_library("libroctx64.so", symbols());
        }
        self.bind()
    }
}

/// Every function of this module, with its C name.
pub fn symbols() -> [(&'static str, *const c_void); 7] {
    macro_rules! named {
        ($($name:ident),*) => { [$((stringify!($name), $name as *const c_void)),*] };
    }
    named!(
        roctxRangePushA,
        roctxRangePop,
        roctxRangeStartA,
        roctxRangeStop,
        roctxMarkA,
        roctx_version_major,
        roctx_version_minor
    )
}

fn current() -> Option<FakeRoctx> {
    BOUND.try_with(|bound| bound.borrow().clone()).ok().flatten().or_else(|| INSTALLED.get()?())
}

/// # Safety
/// `message` is null or a C string.
unsafe fn with_message<T>(message: *const c_char, call: impl FnOnce(&FakeRoctx, &CStr) -> T) -> Option<T> {
    // SAFETY: `message` is not null here, so the caller guarantees that it is a C string.
    current().filter(|_| !message.is_null()).map(|fake| call(&fake, unsafe { CStr::from_ptr(message) }))
}

/// Opens a nested range, and gives its level.
///
/// # Safety
/// `message` is null or a C string.
pub unsafe extern "C" fn roctxRangePushA(message: *const c_char) -> c_int {
    // SAFETY: `with_message` has the same contract as this function.
    unsafe { with_message(message, FakeRoctx::range_push) }.unwrap_or(-1)
}

/// Closes the innermost range, and gives its level.
pub extern "C" fn roctxRangePop() -> c_int {
    current().map_or(-1, |fake| fake.range_pop())
}

/// Opens a range that any thread can close, and gives its id.
///
/// # Safety
/// `message` is null or a C string.
pub unsafe extern "C" fn roctxRangeStartA(message: *const c_char) -> u64 {
    // SAFETY: `with_message` has the same contract as this function.
    unsafe { with_message(message, FakeRoctx::range_start) }.unwrap_or(0)
}

/// Closes the range with this id.
pub extern "C" fn roctxRangeStop(id: u64) {
    current().inspect(|fake| fake.range_stop(id));
}

/// Marks a moment.
///
/// # Safety
/// `message` is null or a C string.
pub unsafe extern "C" fn roctxMarkA(message: *const c_char) {
    // SAFETY: `with_message` has the same contract as this function.
    unsafe { with_message(message, FakeRoctx::mark) };
}

/// The major version of the interface, which is 4.1.
pub extern "C" fn roctx_version_major() -> u32 {
    4
}

/// The minor version of the interface, which is 4.1.
pub extern "C" fn roctx_version_minor() -> u32 {
    1
}
