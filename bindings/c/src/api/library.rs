//! The version, errors, groups and the log.

use std::ffi::{c_char, c_int, c_void};

use crate::arguments::{Out, misuse};
use crate::boundary::{Status, export, last_error_text};
use crate::config::VERSION;
use crate::handle::Handle;
use crate::{PLATFORM, call_log, group};

export! {
    /// Gives [`VERSION`].
    fn ncclGetVersion(version: *mut c_int) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { Out::new("version", version) }.map(|out| out.set(VERSION))
    }

    /// What a result code means.
    fn ncclGetErrorString(result: Status) -> *const c_char {
        let text = match result.0 {
            0 => c"no error",
            1 => c"unhandled GPU runtime error (ncclGetLastError has the cause)",
            2 => c"unhandled system error (ncclGetLastError has the cause)",
            3 => c"internal error (ncclGetLastError has the cause)",
            4 => c"invalid argument (ncclGetLastError has the cause)",
            5 => c"invalid usage (ncclGetLastError has the cause)",
            6 => c"remote process exited, failed or did not answer (ncclGetLastError has the cause)",
            7 => c"operation in progress",
            8 => c"timed out",
            _ => c"unknown result code",
        };
        text.as_ptr()
    }

    /// The full message of the communicator's failure, or else of the last error.
    fn ncclGetLastError(comm: Handle) -> *const c_char {
        last_error_text(comm.comm().ok().and_then(|comm| comm.status().err()))
    }

    /// Opens a group, or one more level of the open one.
    fn ncclGroupStart() {
        call_log::trace("ncclGroupStart()");
        group::start();
        Ok(())
    }

    /// Closes a level. The outermost runs the group.
    fn ncclGroupEnd() {
        call_log::trace("ncclGroupEnd()");
        group::end()
    }

    /// Closes a level and fails. The group's operations never run.
    fn ncclGroupSimulateEnd(_info: *mut c_void) {
        let refusal = group::member::<()>(|| Err(misuse("time estimates are not supported, and the group was dropped")));
        group::end().and(refusal)
    }

    /// Reads the log's variables again.
    fn ncclResetDebugInit() -> () {
        PLATFORM.context().reset_log();
    }

    /// The same, under the name that NCCL's own tests use.
    fn ncclResetDebugInitInternal() -> () {
        PLATFORM.context().reset_log();
    }
}
