//! The calls that can be failed, and the statuses that they can fail with.

use std::ffi::CStr;

use ringlab_amdsmi::sys::Status;
use ringlab_fake_machine::Call;

macro_rules! statuses {
    ($($name:ident = $code:literal),+) => {
        const STATUSES: &[(&str, i32)] = &[$((concat!("AMDSMI_STATUS_", stringify!($name)), $code)),+];

        /// The words for a status, if the library has any.
        pub(crate) fn status_text(status: Status) -> Option<&'static CStr> {
            let text = match status.0 {
                0 => "AMDSMI_STATUS_SUCCESS\0",
                $($code => concat!("AMDSMI_STATUS_", stringify!($name), "\0"),)+
                _ => return None,
            };
            CStr::from_bytes_with_nul(text.as_bytes()).ok()
        }
    };
}

statuses!(
    INVAL = 1,
    NOT_SUPPORTED = 2,
    NOT_YET_IMPLEMENTED = 3,
    FAIL_LOAD_MODULE = 4,
    FAIL_LOAD_SYMBOL = 5,
    DRM_ERROR = 6,
    API_FAILED = 7,
    TIMEOUT = 8,
    RETRY = 9,
    NO_PERM = 10,
    INTERRUPT = 11,
    IO = 12,
    FILE_ERROR = 14,
    OUT_OF_RESOURCES = 15,
    INTERNAL_EXCEPTION = 16,
    INIT_ERROR = 18,
    BUSY = 30,
    NOT_FOUND = 31,
    NOT_INIT = 32,
    DRIVER_NOT_LOADED = 34,
    NO_DATA = 40,
    INSUFFICIENT_SIZE = 41,
    UNEXPECTED_DATA = 43
);

/// The status of an `error` fault that names none.
pub(crate) const API_FAILED: i32 = 7;

/// Builds the [`Call`] for any function of the library.
pub const fn call(name: &'static str) -> Call {
    Call::new(name, STATUSES, API_FAILED)
}

macro_rules! calls {
    ($($constant:ident = $name:literal),+) => {
        $(#[doc = concat!("`", $name, "`.")] pub const $constant: Call = call($name);)+

        /// Every call of the seam.
        pub const CALLS: &[Call] = &[$($constant),+];
    };
}

calls!(
    INIT = "amdsmi_init",
    SHUT_DOWN = "amdsmi_shut_down",
    STATUS_TEXT = "amdsmi_status_code_to_string",
    VERSION = "amdsmi_get_lib_version",
    SOCKETS = "amdsmi_get_socket_handles",
    PROCESSORS = "amdsmi_get_processor_handles",
    PROCESSOR_TYPE = "amdsmi_get_processor_type",
    FROM_BDF = "amdsmi_get_processor_handle_from_bdf",
    ENUMERATION = "amdsmi_get_gpu_enumeration_info",
    BDF_ID = "amdsmi_get_gpu_bdf_id",
    LINK_TYPE = "amdsmi_topo_get_link_type",
    LINK_WEIGHT = "amdsmi_topo_get_link_weight",
    BANDWIDTH = "amdsmi_get_minmax_bandwidth_between_processors",
    FIRMWARE = "amdsmi_get_fw_info",
    FABRIC = "amdsmi_get_gpu_fabric_info",
    ALLOC_TELEMETRY = "amdsmi_alloc_fabric_telemetry",
    FETCH_TELEMETRY = "amdsmi_get_fabric_telemetry_data",
    FREE_TELEMETRY = "amdsmi_free_fabric_telemetry",
    TELEMETRY_NAME = "amdsmi_fabric_telem_id_to_string"
);
