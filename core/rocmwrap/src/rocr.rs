//! The ROCr seam: the functions of `hsa.h` and `hsa_ext_amd.h` that the core calls.

pub use std::ffi::{c_int, c_void};

use ringlab_base::{Context, Result};

use crate::params;
use ringlab_gpu::binding::{open_first, seam_and_binding};

/// The files that may hold ROCr, in the order in which they are tried.
pub const LIBRARY_NAMES: [&str; 2] = ["libhsa-runtime64.so.1", "libhsa-runtime64.so"];

/// `hsa_status_t`.
pub type Status = c_int;

/// `HSA_STATUS_SUCCESS`.
pub const SUCCESS: Status = 0;
/// `HSA_STATUS_ERROR`.
pub const ERROR: Status = 0x1000;
/// `HSA_STATUS_ERROR_INVALID_ARGUMENT`.
pub const ERROR_INVALID_ARGUMENT: Status = 0x1001;
/// `HSA_STATUS_ERROR_INVALID_ALLOCATION`.
pub const ERROR_INVALID_ALLOCATION: Status = 0x1003;
/// `HSA_STATUS_ERROR_RESOURCE_FREE`.
pub const ERROR_RESOURCE_FREE: Status = 0x100A;
/// `HSA_STATUS_ERROR_NOT_INITIALIZED`.
pub const ERROR_NOT_INITIALIZED: Status = 0x100B;

/// The failures that these calls are known to give, by name.
pub const STATUSES: &[(&str, Status)] = &[
    ("HSA_STATUS_ERROR", ERROR),
    ("HSA_STATUS_ERROR_INVALID_ARGUMENT", ERROR_INVALID_ARGUMENT),
    ("HSA_STATUS_ERROR_INVALID_ALLOCATION", ERROR_INVALID_ALLOCATION),
    ("HSA_STATUS_ERROR_INVALID_AGENT", 0x1004),
    ("HSA_STATUS_ERROR_OUT_OF_RESOURCES", 0x1008),
    ("HSA_STATUS_ERROR_RESOURCE_FREE", ERROR_RESOURCE_FREE),
    ("HSA_STATUS_ERROR_NOT_INITIALIZED", ERROR_NOT_INITIALIZED),
];

/// `HSA_SYSTEM_INFO_VERSION_MAJOR`, a `u16`.
pub const INFO_VERSION_MAJOR: c_int = 0;
/// `HSA_SYSTEM_INFO_VERSION_MINOR`, a `u16`.
pub const INFO_VERSION_MINOR: c_int = 1;
/// `HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED`, a C `bool`.
pub const INFO_DMABUF_SUPPORTED: c_int = 0x204;

/// The functions that older releases lack. They came together.
pub const DMABUF_FUNCTIONS: [&str; 2] = ["hsa_amd_portable_export_dmabuf", "hsa_amd_portable_close_dmabuf"];

/// Calls a macro with the signature of each function of [`Rocr`], whose types are in this module. All return a
/// [`Status`].
#[macro_export]
macro_rules! with_rocr_functions {
    ($callback:ident! { $($before:tt)* }) => {
        $callback! {
            $($before)*
            hsa_init();
            hsa_shut_down();
            hsa_system_get_info(attribute: c_int, value: *mut c_void);
            hsa_amd_portable_export_dmabuf(address: *const c_void, bytes: usize, descriptor: *mut c_int, offset: *mut u64);
            hsa_amd_portable_close_dmabuf(descriptor: c_int);
        }
    };
}

with_rocr_functions!(seam_and_binding! {
    /// The HSA runtime.
    Rocr {},
    /// The real library.
    RocrLibrary,
    ERROR;
});

impl RocrLibrary {
    /// Loads the first of [`LIBRARY_NAMES`], from the folder in `RCCL_ROCR_PATH` if that is set.
    pub fn load(context: &Context) -> Result<Self> {
        let folder = context.text(&params::ROCR_PATH).map(|folder| format!("{}/", folder.trim_end_matches('/')));
        let names = LIBRARY_NAMES.map(|name| format!("{}{name}", folder.as_deref().unwrap_or_default()));
        open_first(&*context.os().libraries, "ROCr", names, "hsa_system_get_info").map(Self::bind)
    }
}
