//! ROCr: its reference count, its system attributes, and DMA-BUF export.

mod agents;

use ringlab_fake_machine::{CValue, Call};
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::rocr::*;

use crate::{FakeRocm, calls};

/// `HSA_STATUS_ERROR_NOT_SUPPORTED`.
const ERROR_NOT_SUPPORTED: Status = 47;

/// What an iteration calls with each handle.
pub(crate) type Visit = Option<unsafe extern "C" fn(u64, *mut c_void) -> Status>;

impl FakeRocm {
    /// Answers a function that ROCr has and the fake does not model.
    pub fn refuse_rocr(&self, call: &Call) -> Status {
        self.serve_always(call, || {
            self.process().unmodelled(call.name());
            Err(ERROR_NOT_SUPPORTED)
        })
    }

    fn serve_always(&self, call: &Call, body: impl FnOnce() -> Result<(), Status>) -> Status {
        self.process().enter(call).map_err(|injected| injected.status).and_then(|()| body()).err().unwrap_or(SUCCESS)
    }

    /// Runs a call that needs ROCr to have been started.
    fn serve_started(&self, call: &Call, body: impl FnOnce() -> Result<(), Status>) -> Status {
        self.serve_always(call, || {
            let state = self.state();
            let has_started = state.hip_has_started || !state.rocr_references.is_empty();
            drop(state);
            if has_started { body() } else { Err(ERROR_NOT_INITIALIZED) }
        })
    }

    /// Runs a call that releases a resource. The resource is released even if a fault makes the call fail.
    fn serve_release(&self, call: &Call, body: impl FnOnce() -> Result<(), Status>) -> Status {
        let entered = self.process().enter(call).map_err(|injected| injected.status);
        entered.and(body()).err().unwrap_or(SUCCESS)
    }
}

/// # Safety
/// `to` is null, or has room for the value.
unsafe fn store<T>(to: *mut T, value: impl Into<CValue>) -> Result<(), Status> {
    // SAFETY: the caller guarantees that `to` is null or has room for the value.
    unsafe { value.into().store(to) }.then_some(()).ok_or(ERROR_INVALID_ARGUMENT)
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "answers go where the C contract says that there is room")]
impl Rocr for FakeRocm {
    fn has(&self, function: &str) -> bool {
        let is_modelled = function.starts_with("hsa_") && calls::CALLS.iter().any(|call| call.name() == function);
        is_modelled && (self.process().machine().software.rocr.dmabuf_export || !DMABUF_FUNCTIONS.contains(&function))
    }

    unsafe fn hsa_init(&self) -> Status {
        if let Err(injected) = self.process().enter(&calls::hsa_init) {
            return injected.status;
        }
        self.state().rocr_references.push(self.process().acquire("reference on ROCr"));
        SUCCESS
    }

    unsafe fn hsa_shut_down(&self) -> Status {
        self.serve_release(&calls::hsa_shut_down, || {
            let reference = self.state().rocr_references.pop();
            reference.map(|reference| self.process().release(reference)).ok_or_else(|| {
                self.process().misuse("called hsa_shut_down more often than hsa_init");
                ERROR_NOT_INITIALIZED
            })
        })
    }

    unsafe fn hsa_system_get_info(&self, attribute: c_int, value: *mut c_void) -> Status {
        let (software, now) = (&self.process().machine().software, || self.process().now().as_nanos() as u64);
        self.serve_started(&calls::hsa_system_get_info, || {
            let answer: CValue = match attribute {
                INFO_VERSION_MAJOR => software.rocr.version[0].into(),
                INFO_VERSION_MINOR => software.rocr.version[1].into(),
                INFO_DMABUF_SUPPORTED => software.rocr.dmabuf.into(),
                0x2 => now().into(),                         // timestamp
                0x3 => 1_000_000_000u64.into(),              // its frequency
                0x4 => u64::MAX.into(),                      // the longest wait for a signal
                0x5 => 0u32.into(),                          // little-endian
                0x6 => 1u32.into(),                          // large machine model
                0x201..=0x203 | 0x206 => false.into(),       // no SVM, MWAITX or XNACK
                0x205 => software.hip.virtual_memory.into(), // virtual memory
                0x207 => 1u16.into(),                        // the major version of AMD's extensions
                0x208 => 6u16.into(),                        // their minor version
                _ => return Err(ERROR_INVALID_ARGUMENT),
            };
            unsafe { store(value, answer) }
        })
    }

    unsafe fn hsa_amd_portable_export_dmabuf(
        &self,
        address: *const c_void,
        bytes: usize,
        descriptor: *mut c_int,
        offset: *mut u64,
    ) -> Status {
        self.serve_started(&calls::hsa_amd_portable_export_dmabuf, || {
            if address.is_null() || bytes == 0 || descriptor.is_null() || offset.is_null() {
                return Err(ERROR_INVALID_ARGUMENT);
            }
            let rocr = &self.process().machine().software.rocr;
            if !rocr.dmabuf || !rocr.dmabuf_export {
                return Err(ERROR);
            }
            let export = self.gpu().export_allocation(DeviceAddress::of(address), bytes);
            let export = export.map_err(|_| ERROR_INVALID_ALLOCATION)?;
            let number = self.give_dma_buf(export.descriptor).map_err(|_| ERROR)?;
            unsafe { store(descriptor, number).and(store(offset, export.offset)) }
        })
    }

    unsafe fn hsa_amd_portable_close_dmabuf(&self, descriptor: c_int) -> Status {
        let close = || self.close_dma_buf(descriptor).map_err(|_| ERROR_RESOURCE_FREE);
        self.serve_release(&calls::hsa_amd_portable_close_dmabuf, close)
    }
}
