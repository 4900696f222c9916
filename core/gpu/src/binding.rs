//! Turns a list of a vendor's C functions into a seam and its binding.

use std::sync::Arc;

use ringlab_base::os::{Libraries, Library};
use ringlab_base::{Error, Result};

/// Declares the trait `$seam`, with a method for each function, and `$binding`, which calls them in a loaded library.
/// A function that the library lacks returns `$absent`.
#[macro_export]
macro_rules! seam_and_binding {
    (
        $(#[$seam_doc:meta])* $seam:ident { $($provided:item)* }, $(#[$binding_doc:meta])* $binding:ident, $absent:expr;
        $($name:ident($($argument:ident: $type:ty),*);)*
    ) => {
        $(#[$seam_doc])*
        ///
        /// # Safety
        /// Each method is the C function of its name, and asks of its arguments what that function asks.
        #[allow(non_snake_case, missing_docs, clippy::missing_safety_doc, clippy::too_many_arguments)]
        pub trait $seam: Send + Sync {
            /// Whether this release has the function.
            fn has(&self, function: &str) -> bool;
            $($provided)*
            $(unsafe fn $name(&self, $($argument: $type),*) -> Status;)*
        }

        $(#[$binding_doc])*
        #[allow(non_snake_case)]
        pub struct $binding {
            library: std::sync::Arc<dyn ringlab_base::os::Library>,
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
        }

        impl $binding {
            fn bind(library: std::sync::Arc<dyn ringlab_base::os::Library>) -> Self {
                Self {
                    $(
                        // SAFETY: the signature is the one in the vendor's header.
                        $name: library.symbol(stringify!($name)).map(|address| unsafe {
                            std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> Status>(
                                address.as_ptr(),
                            )
                        }),
                    )*
                    library,
                }
            }
        }

        impl $seam for $binding {
            fn has(&self, function: &str) -> bool {
                self.library.symbol(function).is_some()
            }

            $(
                unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    // SAFETY: the library is loaded, and the caller keeps the function's contract.
                    self.$name.map_or($absent, |function| unsafe { function($($argument),*) })
                }
            )*
        }
    };
}

pub use seam_and_binding;

/// Opens the first of `names` that exports `needed`, preferring a library that is already loaded. The error says what
/// was wrong with each name.
pub fn open_first(
    libraries: &dyn Libraries,
    what: &str,
    names: impl IntoIterator<Item = String>,
    needed: &str,
) -> Result<Arc<dyn Library>> {
    let mut findings = Vec::new();
    for name in libraries.loaded_first(names) {
        match libraries.open(&name) {
            Ok(library) if library.symbol(needed).is_some() => return Ok(library),
            Ok(_) => findings.push(format!("{name} lacks {needed}")),
            Err(error) => findings.push(error.to_string()),
        }
    }
    Err(Error::system(format_args!("cannot load {what}"), findings.join("; ")))
}

/// Says that a call failed, with its status by name where `names` has it.
pub fn failure(call: &str, status: i32, names: &[(&str, i32)]) -> String {
    match names.iter().find(|(_, code)| *code == status) {
        Some((name, _)) => format!("{call} failed with {name} ({status})"),
        None => format!("{call} failed with status {status}"),
    }
}
