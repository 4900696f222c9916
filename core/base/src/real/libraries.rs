//! The host's dynamic loader.

use std::error::Error;
use std::ffi::c_void;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use libloading::os::unix;

use crate::os::{Libraries, Library};

pub(super) struct Loader;

impl Libraries for Loader {
    fn open(&self, name: &str) -> io::Result<Arc<dyn Library>> {
        // SAFETY: loading runs the library's initialisers. It is a vendor's runtime or a plugin that the user named,
        // and both are trusted as the program itself is. RTLD_LOCAL is the default.
        match unsafe { unix::Library::open(Some(name), unix::RTLD_NOW) } {
            Ok(library) => Ok(Arc::new(library)),
            Err(error) => Err(io::Error::other(error.source().unwrap_or(&error).to_string())),
        }
    }

    fn is_loaded(&self, name: &str) -> bool {
        // SAFETY: this flag loads nothing, so no initialiser runs.
        unsafe { unix::Library::open(Some(name), unix::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
    }

    fn program(&self) -> Arc<dyn Library> {
        Arc::new(unix::Library::this())
    }
}

impl Library for unix::Library {
    fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        // SAFETY: the symbol is taken as a bare address. Whoever gives it a type answers for that.
        let symbol = unsafe { self.get::<*mut c_void>(name) }.ok()?;
        NonNull::new(symbol.into_raw())
    }
}
