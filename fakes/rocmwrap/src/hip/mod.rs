//! HIP. Each function of the seam counts its call, and then does what the method of the same name here does.

#![allow(non_snake_case, reason = "each method is the C function of its name")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "pointers are used as the C contract says that they may be")]

mod copies;
mod devices;
pub(crate) mod errors;
mod events;
mod graphs;
mod memory;
mod modules;
mod properties;
mod streams;
mod virtual_memory;

use ringlab_fake_gpu::{FakeGpu, Refusal};
use ringlab_fake_machine::description::Gpu;
use ringlab_fake_machine::{CValue, Call, Machine};
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::*;

pub(crate) use self::events::Event;
pub(crate) use self::graphs::Graphs;
use crate::{FakeRocm, calls};

/// The functions that release a resource. They release it even when a fault makes them fail.
const RELEASES: [Call; 15] = [
    calls::hipGraphDestroy,
    calls::hipGraphExecDestroy,
    calls::hipUserObjectRelease,
    calls::hipFreeAsync,
    calls::hipFreeHost,
    calls::hipHostUnregister,
    calls::hipFree,
    calls::hipHostFree,
    calls::hipIpcCloseMemHandle,
    calls::hipMemRelease,
    calls::hipMemAddressFree,
    calls::hipMemUnmap,
    calls::hipStreamDestroy,
    calls::hipEventDestroy,
    calls::hipModuleUnload,
];

/// A status other than success.
pub(crate) struct Failure(Status);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(match refusal {
            Refusal::InvalidValue => ERROR_INVALID_VALUE,
            Refusal::InvalidHandle => ERROR_INVALID_HANDLE,
            Refusal::OwnHandle => ERROR_INVALID_CONTEXT,
            Refusal::OutOfMemory => ERROR_OUT_OF_MEMORY,
            Refusal::Unsupported => ERROR_NOT_SUPPORTED,
            Refusal::Capturing => ERROR_STREAM_CAPTURE_UNSUPPORTED,
            Refusal::NotCapturing => ERROR_ILLEGAL_STATE,
            Refusal::CaptureInvalidated => ERROR_STREAM_CAPTURE_INVALIDATED,
            Refusal::CaptureUnjoined => ERROR_STREAM_CAPTURE_UNJOINED,
            Refusal::CaptureIsolation => ERROR_STREAM_CAPTURE_ISOLATION,
            Refusal::Faulted => ERROR_ILLEGAL_ADDRESS,
            _ => ERROR_UNKNOWN,
        })
    }
}

/// The context of one HIP call. Its methods implement the HIP functions, after the fault plan has been applied.
pub(crate) struct HipCall<'a> {
    fake: &'a FakeRocm,
    call: &'a Call,
}

impl FakeRocm {
    /// Answers a function that HIP has and the fake does not model.
    pub fn refuse_hip(&self, call: &Call) -> Status {
        self.serve(call, |_| {
            self.process().unmodelled(call.name());
            Err(Failure(ERROR_NOT_SUPPORTED))
        })
    }

    pub(crate) fn serve(&self, call: &Call, body: impl FnOnce(&HipCall<'_>) -> Outcome) -> Status {
        let hip_call = HipCall { fake: self, call };
        let outcome = match self.process().enter(call) {
            Ok(()) => hip_call.check_captures().and_then(|()| body(&hip_call)),
            Err(injected) => {
                if RELEASES.iter().any(|release| release.name() == call.name()) {
                    let _ = body(&hip_call);
                }
                Err(Failure(injected.status))
            }
        };
        let mut state = self.state();
        state.hip_has_started = true;
        let status = outcome.err().map_or(SUCCESS, |failure| failure.0);
        let (thread, is_hip_6) = (state.thread(), self.process().machine().software.hip.runtime_version < 70_000_000);
        let [reads_error, reads_status, peeks] =
            [calls::hipGetLastError, calls::hipExtGetLastError, calls::hipPeekAtLastError]
                .map(|reader| reader.name() == call.name());
        // HIP 6 keeps one status, which every call overwrites. HIP 7 keeps a second, which holds the last failure.
        if reads_error || reads_status && is_hip_6 {
            thread.last_error = SUCCESS;
        } else if !reads_status && (is_hip_6 || status != SUCCESS && status != ERROR_NOT_READY) {
            thread.last_error = status;
        }
        if reads_status || reads_error && is_hip_6 {
            thread.last_status = SUCCESS;
        } else if !reads_error && !peeks {
            thread.last_status = status;
        }
        status
    }
}

impl HipCall<'_> {
    fn gpu(&self) -> &FakeGpu {
        self.fake.gpu()
    }

    fn machine(&self) -> &Machine {
        self.fake.process().machine()
    }

    /// The machine's number for a device.
    fn physical(&self, device: c_int) -> Outcome<usize> {
        let visible = self.fake.visible_gpus();
        let unknown = if visible.is_empty() { ERROR_NO_DEVICE } else { ERROR_INVALID_DEVICE };
        usize::try_from(device).ok().and_then(|device| visible.get(device).copied()).ok_or(Failure(unknown))
    }

    fn described(&self, device: c_int) -> Outcome<&Gpu> {
        Ok(&self.machine().gpus[self.physical(device)?])
    }

    /// The machine's number for the thread's device.
    fn current(&self) -> Outcome<usize> {
        let device = self.fake.state().thread().device;
        self.physical(device)
    }

    /// HIP's number for a GPU of the machine.
    fn ordinal(&self, gpu: usize) -> Option<c_int> {
        self.fake.visible_gpus().iter().position(|&visible| visible == gpu).map(|device| device as c_int)
    }

    /// Reports a feature of real HIP that the fake does not model, and returns "not supported".
    fn unmodelled(&self, what: impl std::fmt::Display) -> Failure {
        self.fake.process().unmodelled(format_args!("{} with {what}", self.call.name()));
        Failure(ERROR_NOT_SUPPORTED)
    }
}

fn require(holds: bool, status: Status) -> Outcome {
    if holds { Ok(()) } else { Err(Failure(status)) }
}

/// # Safety
/// `to` is null, or has room for a `T`.
unsafe fn put<T>(to: *mut T, value: T) -> Outcome {
    require(!to.is_null(), ERROR_INVALID_VALUE).map(|()| unsafe { to.write_unaligned(value) })
}

/// As [`put`], for bytes.
unsafe fn store<T>(to: *mut T, record: CValue) -> Outcome {
    require(unsafe { record.store(to) }, ERROR_INVALID_VALUE)
}

/// Like [`put`], but calls `make` only if `to` is not null, so that no resource leaks.
unsafe fn put_with<T>(to: *mut T, make: impl FnOnce() -> Outcome<T>) -> Outcome {
    require(!to.is_null(), ERROR_INVALID_VALUE)?;
    unsafe { put(to, make()?) }
}

macro_rules! implement {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        impl Hip for FakeRocm {
            fn has(&self, function: &str) -> bool {
                let is_hip_6 = self.process().machine().software.hip.runtime_version >= 60_000_000;
                [$(stringify!($name)),*].contains(&function) && (is_hip_6 || !function.ends_with("R0600"))
            }

            unsafe fn read_mapped(&self, mapped: *const u8) -> Status {
                self.serve(&calls::read_mapped, |hip_call| Ok(hip_call.gpu().flush_by_read(DeviceAddress::of(mapped))?))
            }

            /// A function that blocks cannot run in virtual time, so the node is polled.
            unsafe fn launch_host_node(&self, stream: Handle, node: *mut c_void) -> Status {
                self.serve(&calls::hipLaunchHostFunc, |hip_call| unsafe { hip_call.launch_host_node(stream, node) })
            }

            $(
                #[allow(unused_unsafe)]
                unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    self.serve(&calls::$name, |hip_call| unsafe { hip_call.$name($($argument),*) })
                }
            )*
        }
    };
}

ringlab_rocmwrap::with_hip_functions!(implement! {});
