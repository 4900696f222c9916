//! The fakes as C functions. A drop-in library gives them their names; a test registers them with the fake loader.

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use ringlab_fake_base::FakeOs;
use ringlab_rocmwrap::hip::Hip;
use ringlab_rocmwrap::rocr::Rocr;

use crate::FakeRocm;

static INSTALLED: OnceLock<fn() -> Option<FakeRocm>> = OnceLock::new();

thread_local! {
    static BOUND: RefCell<Option<FakeRocm>> = const { RefCell::new(None) };
}

/// While this lives, the C functions serve one fake on this thread.
#[must_use = "the fake is bound only until this is dropped"]
pub struct Bound(Option<FakeRocm>, PhantomData<*const ()>);

impl Drop for Bound {
    fn drop(&mut self) {
        BOUND.set(self.0.take());
    }
}

impl FakeRocm {
    /// Makes the C functions serve this fake on the calling thread.
    pub fn bind(&self) -> Bound {
        Bound(BOUND.replace(Some(self.clone())), PhantomData)
    }

    /// Makes the C functions get their fake from `find` on threads with no bound fake. Only the first call has an
    /// effect.
    pub fn install(find: fn() -> Option<Self>) {
        INSTALLED.get_or_init(|| find);
    }

    /// Gives the fake loader the libraries that the machine has installed, and binds this fake for their functions.
    pub fn add_libraries(&self, os: &FakeOs) -> Bound {
        let software = &self.process().machine().software;
        if software.hip.installed {
            let soname = format!("libamdhip64.so.{}", software.hip.runtime_version / 10_000_000);
            let symbols = hip::symbols().into_iter().filter(|(name, _)| Hip::has(self, name));
            os.add_library(&soname, symbols.clone()).add_library("libamdhip64.so", symbols);
        }
        for name in ringlab_rocmwrap::rocr::LIBRARY_NAMES.into_iter().filter(|_| software.rocr.installed) {
            os.add_library(name, rocr::symbols().into_iter().filter(|(name, _)| Rocr::has(self, name)));
        }
        self.bind()
    }
}

fn current() -> Option<FakeRocm> {
    // A thread that is ending has no bindings left, and may still free memory.
    BOUND.try_with(|bound| bound.borrow().clone()).ok().flatten().or_else(|| INSTALLED.get()?())
}

/// A function's C name and its address.
pub type Symbol = (&'static str, *const c_void);

/// Runs a C function's body on its fake. A panic is a defect of the fake, and must not reach the caller.
fn on_current<T>(unbound: T, panicked: T, body: impl FnOnce(&FakeRocm) -> T) -> T {
    catch_unwind(AssertUnwindSafe(|| current().map_or(unbound, |fake| body(&fake)))).unwrap_or(panicked)
}

macro_rules! export {
    ($list:ident, $serve:ident, $unbound:expr, $panicked:expr; $($name:ident($($argument:ident: $type:ty),*);)*) => {
        $(
            /// # Safety
            /// As for the vendor's function of this name.
            #[allow(non_snake_case, unused_unsafe)]
            pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                super::on_current($unbound, $panicked, |fake| {
                    let arguments = [$((stringify!($argument), &$argument as &dyn std::any::Any)),*];
                    fake.process().show_arguments(stringify!($name), &arguments);
                    // SAFETY: the fake's method has the same contract as this function.
                    unsafe { $serve!(fake.$name($($argument),*)) }
                })
            }
        )*

        fn $list() -> Vec<super::Symbol> {
            vec![$((stringify!($name), $name as *const c_void)),*]
        }
    };
}

macro_rules! directly {
    ($($call:tt)+) => { $($call)+ };
}

/// `libamdhip64.so`. With no fake to serve, every function gives `hipErrorNoDevice`.
#[allow(non_snake_case, reason = "each function is the one of that name in HIP's header")]
pub mod hip {
    use ringlab_rocmwrap::hip::*;

    use crate::hip::errors;

    macro_rules! served {
        ($fake:ident.$name:ident($($argument:ident),*)) => {
            $fake.serve(&crate::calls::$name, |hip_call| hip_call.$name($($argument),*))
        };
    }

    ringlab_rocmwrap::with_hip_functions!(export! { of_seam, directly, ERROR_NO_DEVICE, ERROR_UNKNOWN; });
    crate::further::with_further_hip_functions!(export! { further, served, ERROR_NO_DEVICE, ERROR_UNKNOWN; });

    /// The name of a status.
    pub extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
        errors::name(status).unwrap_or(c"hipErrorUnknown").as_ptr()
    }

    /// The description of a status.
    pub extern "C" fn hipGetErrorString(status: Status) -> *const c_char {
        errors::description(status).unwrap_or(c"unknown error").as_ptr()
    }

    /// The device of a stream, or -1.
    pub extern "C" fn hipGetStreamDeviceId(stream: Handle) -> c_int {
        let mut device = -1;
        // SAFETY: the answer goes to a local.
        unsafe { hipStreamGetDevice(stream, &mut device) };
        device
    }

    /// Replaces the functions with which a program built by hipcc registers its kernels at start-up. The fake cannot
    /// run those kernels, so it keeps nothing.
    extern "C" fn register_nothing(first: *mut c_void) -> *mut c_void {
        first
    }

    /// Every function of this module. Those that return no status cannot be failed.
    pub fn symbols() -> Vec<super::Symbol> {
        let unfailing = [
            ("hipGetErrorName", hipGetErrorName as *const c_void),
            ("hipGetErrorString", hipGetErrorString as _),
            ("hipGetStreamDeviceId", hipGetStreamDeviceId as _),
        ];
        let registrations = [
            "__hipRegisterFatBinary",
            "__hipRegisterFunction",
            "__hipRegisterManagedVar",
            "__hipRegisterSurface",
            "__hipRegisterTexture",
            "__hipRegisterVar",
            "__hipUnregisterFatBinary",
        ];
        [of_seam(), further(), unfailing.into(), registrations.map(|name| (name, register_nothing as _)).into()]
            .concat()
    }
}

/// `libhsa-runtime64.so`. With no fake to serve, every function gives `HSA_STATUS_ERROR_NOT_INITIALIZED`.
pub mod rocr {
    use ringlab_rocmwrap::rocr::*;

    ringlab_rocmwrap::with_rocr_functions!(export! { of_seam, directly, ERROR_NOT_INITIALIZED, ERROR; });
    crate::further::with_further_rocr_functions!(export! { further, directly, ERROR_NOT_INITIALIZED, ERROR; });

    /// Every function of this module.
    pub fn symbols() -> Vec<super::Symbol> {
        [of_seam(), further()].concat()
    }
}
