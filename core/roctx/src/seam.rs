//! The ROCTx seam, and its binding to the real library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::Arc;

use ringlab_base::os::{Libraries, Library};
use ringlab_base::{Error, Result};

/// The files that may hold ROCTx, in the order in which they are tried. `rocprofv3` listens to the first.
pub const LIBRARY_NAMES: [&str; 3] = ["librocprofiler-sdk-roctx.so.1", "libroctx64.so.4", "libroctx64.so"];

/// Nested ranges. Each thread has its own stack of them, whose levels count from 0.
pub trait Roctx: Send + Sync {
    /// `roctxRangePushA`: the level of the new range, or a negative number on failure.
    fn range_push(&self, message: &CStr) -> i32;
    /// `roctxRangePop`: the level of the range that ended, or a negative number if none was open.
    fn range_pop(&self) -> i32;
}

type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;

/// The real library.
pub struct RoctxLibrary {
    push: Push,
    pop: Pop,
    _library: Arc<dyn Library>,
}

impl RoctxLibrary {
    /// Loads the first of [`LIBRARY_NAMES`] that has both functions. The error says what was wrong with each.
    pub fn load(libraries: &dyn Libraries) -> Result<Self> {
        let mut findings = Vec::new();
        for name in libraries.loaded_first(LIBRARY_NAMES) {
            match libraries.open(name).map(Self::bind) {
                Ok(Some(library)) => return Ok(library),
                Ok(None) => findings.push(format!("{name} lacks roctxRangePushA or roctxRangePop")),
                Err(error) => findings.push(error.to_string()),
            }
        }
        Err(Error::system("cannot load ROCTx", findings.join("; ")))
    }

    fn bind(library: Arc<dyn Library>) -> Option<Self> {
        let (push, pop) = (library.symbol("roctxRangePushA")?.as_ptr(), library.symbol("roctxRangePop")?.as_ptr());
        // SAFETY: these are the signatures in roctx.h.
        let (push, pop) = unsafe { (transmute::<*mut c_void, Push>(push), transmute::<*mut c_void, Pop>(pop)) };
        Some(Self { push, pop, _library: library })
    }
}

impl Roctx for RoctxLibrary {
    fn range_push(&self, message: &CStr) -> i32 {
        // SAFETY: the library is loaded, and reads the string only during the call.
        unsafe { (self.push)(message.as_ptr()) }
    }

    fn range_pop(&self) -> i32 {
        // SAFETY: the library is loaded.
        unsafe { (self.pop)() }
    }
}
