//! The fakes as C functions. A drop-in library gives them their names; a test registers them with the fake loader.

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::OnceLock;

use ringlab_fake_base::FakeOs;
use ringlab_rocmwrap::hip::Hip;
use ringlab_rocmwrap::rocr::Rocr;

use crate::FakeRocm;

static INSTALLED: OnceLock<FakeRocm> = OnceLock::new();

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

    /// Makes the C functions serve this fake on every thread that has bound none, for good. Only the first call counts.
    pub fn install(self) -> &'static Self {
        INSTALLED.get_or_init(|| self)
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
    BOUND.try_with(|bound| bound.borrow().clone()).ok().flatten().or_else(|| INSTALLED.get().cloned())
}

/// A function's C name and its address.
pub type Symbol = (&'static str, *const c_void);

macro_rules! export {
    ($seam:ident, $unbound:expr; $($name:ident($($argument:ident: $type:ty),*);)*) => {
        $(
            /// # Safety
            /// As for the vendor's function of this name.
            #[allow(non_snake_case)]
            pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                // SAFETY: the contracts are the same.
                super::current().map_or($unbound, |fake| unsafe { $seam::$name(&fake, $($argument),*) })
            }
        )*

        /// Every function of this module.
        pub fn symbols() -> Vec<super::Symbol> {
            vec![$((stringify!($name), $name as *const c_void)),*]
        }
    };
}

/// `libamdhip64.so`. With no fake to serve, every function gives `hipErrorNoDevice`.
pub mod hip {
    use ringlab_rocmwrap::hip::*;

    ringlab_rocmwrap::with_hip_functions!(export! { Hip, ERROR_NO_DEVICE; });
}

/// `libhsa-runtime64.so`. With no fake to serve, every function gives `HSA_STATUS_ERROR_NOT_INITIALIZED`.
pub mod rocr {
    use ringlab_rocmwrap::rocr::*;

    ringlab_rocmwrap::with_rocr_functions!(export! { Rocr, ERROR_NOT_INITIALIZED; });
}
