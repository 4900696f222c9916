//! ROCr: its reference count, its system attributes, and DMA-BUF export.

use ringlab_fake_machine::Call;
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::rocr::*;

use crate::{FakeRocm, calls};

impl FakeRocm {
    /// Runs a call that needs ROCr to have been started.
    fn serve_started(&self, call: &Call, body: impl FnOnce() -> Result<(), Status>) -> Status {
        let outcome = self.process().enter(call).map_err(|injected| injected.status).and_then(|()| {
            let state = self.state();
            let has_started = state.hip_has_started || !state.rocr_references.is_empty();
            drop(state);
            if has_started { body() } else { Err(ERROR_NOT_INITIALIZED) }
        });
        outcome.err().unwrap_or(SUCCESS)
    }

    /// Runs a call that releases something, which it does even if it is told to fail.
    fn serve_release(&self, call: &Call, body: impl FnOnce() -> Result<(), Status>) -> Status {
        let entered = self.process().enter(call).map_err(|injected| injected.status);
        entered.and(body()).err().unwrap_or(SUCCESS)
    }
}

/// # Safety
/// `to` is null, or has room for a `T`.
unsafe fn put<T>(to: *mut T, value: T) -> Result<(), Status> {
    // SAFETY: as the caller promised.
    unsafe { crate::hip::put(to, value) }.map_err(|_| ERROR_INVALID_ARGUMENT)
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
        let rocr = &self.process().machine().software.rocr;
        self.serve_started(&calls::hsa_system_get_info, || match attribute {
            INFO_VERSION_MAJOR => unsafe { put(value.cast(), rocr.version[0]) },
            INFO_VERSION_MINOR => unsafe { put(value.cast(), rocr.version[1]) },
            INFO_DMABUF_SUPPORTED => unsafe { put(value.cast(), rocr.dmabuf) },
            _ => Err(ERROR_INVALID_ARGUMENT),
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
            if !self.process().machine().software.rocr.dmabuf {
                return Err(ERROR);
            }
            let export = self.gpu().export_allocation(DeviceAddress::of(address), bytes);
            let export = export.map_err(|_| ERROR_INVALID_ALLOCATION)?;
            unsafe { put(descriptor, export.descriptor).and(put(offset, export.offset)) }
        })
    }

    unsafe fn hsa_amd_portable_close_dmabuf(&self, descriptor: c_int) -> Status {
        let close = || self.gpu().close_descriptor(descriptor).map_err(|_| ERROR_RESOURCE_FREE);
        self.serve_release(&calls::hsa_amd_portable_close_dmabuf, close)
    }
}
