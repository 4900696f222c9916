//! The last error, and the names and descriptions of errors.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use ringlab_rocmwrap::hip::*;

use super::{HipCall, Outcome, put, require};

pub(super) const ERROR_INVALID_PITCH: Status = 12;
pub(super) const ERROR_INVALID_DIRECTION: Status = 21;
pub(super) const ERROR_PEER_ACCESS_NOT_ENABLED: Status = 705;
pub(super) const ERROR_ALREADY_REGISTERED: Status = 712;
pub(super) const ERROR_NOT_REGISTERED: Status = 713;

/// Success, and the failures that only calls outside the seam give.
const FURTHER: [(&str, Status); 6] = [
    ("hipSuccess", SUCCESS),
    ("hipErrorInvalidPitchValue", ERROR_INVALID_PITCH),
    ("hipErrorInvalidMemcpyDirection", ERROR_INVALID_DIRECTION),
    ("hipErrorPeerAccessNotEnabled", ERROR_PEER_ACCESS_NOT_ENABLED),
    ("hipErrorHostMemoryAlreadyRegistered", ERROR_ALREADY_REGISTERED),
    ("hipErrorHostMemoryNotRegistered", ERROR_NOT_REGISTERED),
];

/// What `hipGetErrorName` gives, if the status has a name.
pub(crate) fn name(status: Status) -> Option<&'static CStr> {
    static NAMES: LazyLock<Vec<(CString, Status)>> = LazyLock::new(|| {
        let named = STATUSES.iter().chain(&FURTHER);
        named.filter_map(|&(name, status)| Some((CString::new(name).ok()?, status))).collect()
    });
    NAMES.iter().find(|(_, own)| *own == status).map(|(name, _)| name.as_c_str())
}

/// The text that `hipGetErrorString` returns. Programs search it for words such as "out of memory". A rare status is
/// described by its name.
pub(crate) fn description(status: Status) -> Option<&'static CStr> {
    Some(match status {
        SUCCESS => c"no error",
        ERROR_INVALID_VALUE => c"invalid argument",
        ERROR_OUT_OF_MEMORY => c"out of memory",
        ERROR_NO_DEVICE => c"no ROCm-capable device is detected",
        ERROR_INVALID_DEVICE => c"invalid device ordinal",
        ERROR_INVALID_HANDLE => c"invalid resource handle",
        ERROR_NOT_READY => c"device not ready",
        ERROR_ILLEGAL_ADDRESS => c"an illegal memory access was encountered",
        ERROR_LAUNCH_FAILURE => c"unspecified launch failure",
        ERROR_NOT_SUPPORTED => c"operation not supported",
        ERROR_UNKNOWN => c"unknown error",
        _ => return name(status),
    })
}

impl HipCall<'_> {
    pub(crate) fn hipPeekAtLastError(&self) -> Outcome {
        let last_error = self.fake.last_error();
        require(last_error == SUCCESS, last_error)
    }

    /// [`FakeRocm::serve`] clears the error after this call.
    pub(crate) fn hipGetLastError(&self) -> Outcome {
        self.hipPeekAtLastError()
    }

    pub(crate) fn hipExtGetLastError(&self) -> Outcome {
        let last_status = self.fake.state().thread().last_status;
        require(last_status == SUCCESS, last_status)
    }

    pub(crate) unsafe fn hipDrvGetErrorName(&self, status: Status, text: *mut *const c_char) -> Outcome {
        unsafe { put(text, name(status).unwrap_or(c"hipErrorUnknown").as_ptr()) }?;
        require(name(status).is_some(), ERROR_INVALID_VALUE)
    }

    pub(crate) unsafe fn hipDrvGetErrorString(&self, status: Status, text: *mut *const c_char) -> Outcome {
        unsafe { put(text, description(status).unwrap_or(c"unknown error").as_ptr()) }?;
        require(description(status).is_some(), ERROR_INVALID_VALUE)
    }
}
