//! The calls that only `ncclNet` has.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::common::INT_MAX;
use super::{Failure, Outcome, Table, logger};
use crate::call_plugin;
use crate::plugin::abi::{
    Attributes, CommConfig, DeviceHandle, Logger, OPTIONAL_COMPLETION, Pointer, Profiler, Slot, Status,
};
use crate::seam::{Mr, Part};

/// The largest transfer where sizes have 32 bits: `MAX_NET_SIZE`.
const NARROW_BYTES_MAX: usize = 1 << 30;

/// The parallel arrays that `irecv` and `iflush` take. Each comm keeps one set, so that a call allocates nothing.
#[derive(Default)]
pub struct Receive {
    data: Vec<*mut u8>,
    sizes: Vec<usize>,
    narrow_sizes: Vec<c_int>,
    tags: Vec<c_int>,
    mhandles: Vec<Pointer>,
    phandles: Vec<Pointer>,
}

impl Receive {
    /// Lays out the parts, and gives their number. With a `limit`, the sizes are also laid out in 32 bits.
    fn set(&mut self, slot: Slot, parts: &[Part], limit: Option<usize>) -> Outcome<c_int> {
        fn refill<T>(array: &mut Vec<T>, parts: &[Part], field: impl Fn(&Part) -> T) {
            array.clear();
            array.extend(parts.iter().map(field));
        }
        refill(&mut self.data, parts, |part| part.buffer.pointer());
        refill(&mut self.sizes, parts, |part| part.buffer.bytes);
        refill(&mut self.tags, parts, |part| part.tag);
        refill(&mut self.mhandles, parts, |part| part.mr.pointer());
        refill(&mut self.phandles, parts, |_| null_mut());
        if let Some(limit) = limit {
            self.narrow_sizes.clear();
            for &bytes in &self.sizes {
                self.narrow_sizes.push(Failure::narrow(slot, bytes, limit)?);
            }
        }
        Failure::narrow(slot, parts.len(), INT_MAX)
    }
}

/// A profiler callback that records nothing. Plugins call the profiler without checking for null.
unsafe extern "C" fn profiler(_: *mut Pointer, _: c_int, _: Pointer, _: i64, _: Pointer) -> Status {
    0
}

impl Table {
    /// `ncclNet`'s `init`. The context is null before v11.
    pub unsafe fn init_net(&self, comm_id: u64, mut config: CommConfig) -> Outcome<Pointer> {
        let mut context = null_mut();
        // SAFETY: these are the signatures of these versions.
        unsafe {
            match self.version() {
                11.. => call_plugin!(
                    self, Slot::Init,
                    &raw mut context => *mut Pointer, comm_id => u64, &raw mut config => *mut CommConfig,
                    logger() => Logger, profiler => Profiler
                ),
                10 => call_plugin!(self, Slot::Init, logger() => Logger, profiler => Profiler),
                _ => call_plugin!(self, Slot::Init, logger() => Logger),
            }
        }?;
        Ok(context)
    }

    /// `ncclNet`'s `connect`. Only v10 takes the config here.
    pub unsafe fn connect(
        &self,
        (context, mut config): (Pointer, CommConfig),
        device: usize,
        handle: *mut u8,
        comm: &mut Pointer,
        offload: *mut *mut DeviceHandle,
    ) -> Outcome {
        type Offload = *mut *mut DeviceHandle;
        let (slot, device) = (Slot::Connect, Failure::narrow(Slot::Connect, device, INT_MAX)?);
        // SAFETY: these are the signatures of these versions.
        unsafe {
            match self.version() {
                11.. => call_plugin!(
                    self, slot,
                    context => Pointer, device => c_int, handle => *mut u8, comm => *mut Pointer, offload => Offload
                ),
                10 => call_plugin!(
                    self, slot,
                    device => c_int, &raw mut config => *mut CommConfig, handle => *mut u8, comm => *mut Pointer,
                    offload => Offload
                ),
                7..=9 => {
                    call_plugin!(self, slot, device => c_int, handle => *mut u8, comm => *mut Pointer, offload => Offload)
                }
                _ => call_plugin!(self, slot, device => c_int, handle => *mut u8, comm => *mut Pointer),
            }
        }
    }

    /// `accept`.
    pub unsafe fn accept(&self, listener: Pointer, comm: &mut Pointer, offload: *mut *mut DeviceHandle) -> Outcome {
        // SAFETY: these are the signatures of these versions.
        unsafe {
            match self.version() {
                7.. => call_plugin!(
                    self, Slot::Accept, listener => Pointer, comm => *mut Pointer, offload => *mut *mut DeviceHandle
                ),
                _ => call_plugin!(self, Slot::Accept, listener => Pointer, comm => *mut Pointer),
            }
        }
    }

    /// `isend`. The plugin sees what `request` was preset to.
    pub unsafe fn isend(&self, comm: Pointer, Part { buffer, tag, mr }: Part, request: &mut Pointer) -> Outcome {
        macro_rules! isend {
            ($bytes:expr => $size:ty $(, $phandle:expr)?) => {
                // SAFETY: versions differ only in the type of the size, and in the profiler's handle.
                unsafe {
                    call_plugin!(
                        self, Slot::Isend,
                        comm => Pointer, buffer.pointer() => *mut u8, $bytes => $size, tag => c_int,
                        mr.pointer() => Pointer, $($phandle => Pointer,)? request => *mut Pointer
                    )
                }
            };
        }
        self.hide_marker(request);
        match self.version() {
            10.. => isend!(buffer.bytes => usize, null_mut()),
            9 => isend!(buffer.bytes => usize),
            _ => {
                let bytes = Failure::narrow(Slot::Isend, buffer.bytes, NARROW_BYTES_MAX)?;
                isend!(bytes => c_int)
            }
        }
    }

    /// `irecv`. The plugin sees what `request` was preset to.
    pub unsafe fn irecv(&self, comm: Pointer, parts: &[Part], arrays: &mut Receive, request: &mut Pointer) -> Outcome {
        let count = arrays.set(Slot::Irecv, parts, (self.version() < 9).then_some(NARROW_BYTES_MAX))?;
        macro_rules! irecv {
            ($sizes:ident => $size:ty $(, $phandles:ident)?) => {
                // SAFETY: versions differ only in the type of the sizes, and in the profiler's handles.
                unsafe {
                    call_plugin!(
                        self, Slot::Irecv,
                        comm => Pointer, count => c_int, arrays.data.as_mut_ptr() => *mut *mut u8,
                        arrays.$sizes.as_mut_ptr() => *mut $size, arrays.tags.as_mut_ptr() => *mut c_int,
                        arrays.mhandles.as_mut_ptr() => *mut Pointer, $(arrays.$phandles.as_mut_ptr() => *mut Pointer,)?
                        request => *mut Pointer
                    )
                }
            };
        }
        self.hide_marker(request);
        match self.version() {
            10.. => irecv!(sizes => usize, phandles),
            9 => irecv!(sizes => usize),
            _ => irecv!(narrow_sizes => c_int),
        }
    }

    /// `ncclNet`'s `iflush`.
    pub unsafe fn iflush(&self, comm: Pointer, parts: &[Part], arrays: &mut Receive, request: &mut Pointer) -> Outcome {
        let count = arrays.set(Slot::Iflush, parts, Some(INT_MAX))?;
        // SAFETY: every version has this signature.
        unsafe {
            call_plugin!(
                self, Slot::Iflush,
                comm => Pointer, count => c_int, arrays.data.as_mut_ptr() => *mut *mut u8,
                arrays.narrow_sizes.as_mut_ptr() => *mut c_int, arrays.mhandles.as_mut_ptr() => *mut Pointer,
                request => *mut Pointer
            )
        }
    }

    /// `getDeviceMr`.
    pub unsafe fn device_mr(&self, comm: Pointer, mr: Mr) -> Outcome<Mr> {
        let mut device_mr = null_mut();
        // SAFETY: every version that has this function has this signature.
        unsafe {
            call_plugin!(
                self, Slot::GetDeviceMr, comm => Pointer, mr.pointer() => Pointer, &raw mut device_mr => *mut Pointer
            )
        }?;
        Ok(Mr(device_mr.expose_provenance()))
    }

    /// `irecvConsumed`.
    pub unsafe fn irecv_consumed(&self, comm: Pointer, parts: usize, request: Pointer) -> Outcome {
        let count = Failure::narrow(Slot::IrecvConsumed, parts, INT_MAX)?;
        // SAFETY: every version that has this function has this signature.
        unsafe { call_plugin!(self, Slot::IrecvConsumed, comm => Pointer, count => c_int, request => Pointer) }
    }

    /// `setNetAttr`.
    pub unsafe fn set_attributes(&self, context: Pointer, mut attributes: Attributes) -> Outcome {
        // SAFETY: every version that has this function has this signature.
        unsafe { call_plugin!(self, Slot::SetNetAttr, context => Pointer, &raw mut attributes => *mut Attributes) }
    }

    /// Clears the optional-completion marker for versions before 9, which do not know it and may take it for a request.
    fn hide_marker(&self, request: &mut Pointer) {
        if self.version() < 9 && *request == OPTIONAL_COMPLETION {
            *request = null_mut();
        }
    }
}
