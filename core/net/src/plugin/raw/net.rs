//! The calls that only `ncclNet` has.

use std::ffi::c_int;
use std::ptr::null_mut;

use smallvec::SmallVec;

use super::common::INT_MAX;
use super::{Failure, Outcome, Table, logger};
use crate::call_plugin;
use crate::plugin::abi::{
    Attributes, CommConfig, DeviceHandle, Logger, OPTIONAL_COMPLETION, Pointer, Profiler, Slot, Status,
};
use crate::seam::{Mr, Part};

/// The largest transfer where sizes have 32 bits: `MAX_NET_SIZE`.
const NARROW_BYTES_MAX: usize = 1 << 30;

/// One of the parallel arrays of a receive. Up to `NCCL_NET_IB_MAX_RECVS` parts, a call allocates nothing.
pub(in crate::plugin) type Array<T> = SmallVec<[T; 8]>;

fn array<T>(parts: &[Part], field: impl Fn(&Part) -> T) -> Array<T> {
    parts.iter().map(field).collect()
}

/// What `irecv` and `iflush` take in every version: the number of parts, their addresses and their handles.
fn addresses(slot: Slot, parts: &[Part]) -> Outcome<(c_int, Array<*mut u8>, Array<Pointer>)> {
    let count = Failure::narrow(slot, parts.len(), INT_MAX)?;
    Ok((count, array(parts, |part| part.buffer.pointer()), array(parts, |part| part.mr.pointer())))
}

/// The sizes of the parts in 32 bits, unless one is above `limit`.
fn narrow_sizes(slot: Slot, parts: &[Part], limit: usize) -> Outcome<Array<c_int>> {
    parts.iter().map(|part| Failure::narrow(slot, part.buffer.bytes, limit)).collect()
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
    pub unsafe fn irecv(&self, comm: Pointer, parts: &[Part], request: &mut Pointer) -> Outcome {
        let (count, mut data, mut mhandles) = addresses(Slot::Irecv, parts)?;
        let (mut sizes, mut tags) = (array(parts, |part| part.buffer.bytes), array(parts, |part| part.tag));
        macro_rules! irecv {
            ($sizes:ident => $size:ty $(, $phandles:ident)?) => {
                // SAFETY: versions differ only in the type of the sizes, and in the profiler's handles.
                unsafe {
                    call_plugin!(
                        self, Slot::Irecv,
                        comm => Pointer, count => c_int, data.as_mut_ptr() => *mut *mut u8,
                        $sizes.as_mut_ptr() => *mut $size, tags.as_mut_ptr() => *mut c_int,
                        mhandles.as_mut_ptr() => *mut Pointer, $($phandles.as_mut_ptr() => *mut Pointer,)?
                        request => *mut Pointer
                    )
                }
            };
        }
        self.hide_marker(request);
        match self.version() {
            10.. => {
                let mut phandles: Array<Pointer> = array(parts, |_| null_mut());
                irecv!(sizes => usize, phandles)
            }
            9 => irecv!(sizes => usize),
            _ => {
                let mut sizes = narrow_sizes(Slot::Irecv, parts, NARROW_BYTES_MAX)?;
                irecv!(sizes => c_int)
            }
        }
    }

    /// `ncclNet`'s `iflush`.
    pub unsafe fn iflush(&self, comm: Pointer, parts: &[Part], request: &mut Pointer) -> Outcome {
        let (count, mut data, mut mhandles) = addresses(Slot::Iflush, parts)?;
        let mut sizes = narrow_sizes(Slot::Iflush, parts, INT_MAX)?;
        // SAFETY: every version has this signature.
        unsafe {
            call_plugin!(
                self, Slot::Iflush,
                comm => Pointer, count => c_int, data.as_mut_ptr() => *mut *mut u8, sizes.as_mut_ptr() => *mut c_int,
                mhandles.as_mut_ptr() => *mut Pointer, request => *mut Pointer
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
