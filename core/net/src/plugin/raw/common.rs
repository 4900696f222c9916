//! The calls that `ncclNet` and `ncclCollNet` have in common.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::{Failure, Outcome, PropertiesBuffer, Table};
use crate::call_plugin;
use crate::plugin::abi::{Pointer, Slot};
use crate::seam::{Buffer, DmaBuf, MemoryKind, Mr, Properties};

/// The most that a 32-bit argument holds.
pub(super) const INT_MAX: usize = c_int::MAX as usize;

impl Mr {
    /// The plugin's own `mhandle` for this registration.
    pub fn pointer(self) -> Pointer {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Table {
    /// `devices`.
    pub unsafe fn devices(&self) -> Outcome<usize> {
        let mut count = 0;
        // SAFETY: every version has this signature.
        unsafe { call_plugin!(self, Slot::Devices, &raw mut count => *mut c_int) }?;
        natural(Slot::Devices, count)
    }

    /// `getProperties`, into the caller's buffer.
    pub unsafe fn fill_properties(&self, device: usize, buffer: &mut PropertiesBuffer) -> Outcome {
        let device = Failure::narrow(Slot::GetProperties, device, INT_MAX)?;
        // SAFETY: every version has this signature, and the buffer holds the largest version's structure.
        unsafe { call_plugin!(self, Slot::GetProperties, device => c_int, buffer => *mut PropertiesBuffer) }
    }

    /// `getProperties`, with what this version lacks filled in.
    pub unsafe fn properties(&self, device: usize) -> Outcome<Properties> {
        let mut buffer = PropertiesBuffer::filled_with(0);
        // SAFETY: the caller's duties are the same. Each string is then null, or was set by the plugin.
        unsafe { self.fill_properties(device, &mut buffer).map(|()| buffer.read(self.version(), device)) }
    }

    /// `listen`. The comm is not null.
    pub unsafe fn listen(&self, context: Pointer, device: usize, handle: *mut u8) -> Outcome<Pointer> {
        let (device, mut comm) = (Failure::narrow(Slot::Listen, device, INT_MAX)?, null_mut());
        let out = &raw mut comm;
        // SAFETY: these are the signatures of these versions.
        unsafe {
            match self.version() {
                11.. => call_plugin!(
                    self, Slot::Listen, context => Pointer, device => c_int, handle => *mut u8, out => *mut Pointer
                ),
                _ => call_plugin!(self, Slot::Listen, device => c_int, handle => *mut u8, out => *mut Pointer),
            }
        }?;
        if comm.is_null() { Err(Failure::gave(Slot::Listen, "a null comm")) } else { Ok(comm) }
    }

    /// `regMr`.
    pub unsafe fn register(&self, comm: Pointer, buffer: Buffer, kind: MemoryKind) -> Outcome<Mr> {
        let (data, kind, mut mr) = (buffer.pointer(), kind as c_int, null_mut());
        macro_rules! register {
            ($bytes:expr => $size:ty) => {
                // SAFETY: this is the signature of every version, but for the type of the size.
                unsafe {
                    call_plugin!(
                        self, Slot::RegMr,
                        comm => Pointer, data => *mut u8, $bytes => $size, kind => c_int, &raw mut mr => *mut Pointer
                    )
                }
            };
        }
        if self.version() >= 8 {
            register!(buffer.bytes => usize)?;
        } else {
            let bytes = Failure::narrow(Slot::RegMr, buffer.bytes, INT_MAX)?;
            register!(bytes => c_int)?;
        }
        Ok(Mr(mr.expose_provenance()))
    }

    /// `regMrDmaBuf`.
    pub unsafe fn register_dma_buf(&self, comm: Pointer, buffer: Buffer, kind: MemoryKind, at: DmaBuf) -> Outcome<Mr> {
        let mut mr = null_mut();
        // SAFETY: every version has this signature.
        unsafe {
            call_plugin!(
                self, Slot::RegMrDmaBuf,
                comm => Pointer, buffer.pointer() => *mut u8, buffer.bytes => usize, kind as c_int => c_int,
                at.offset => u64, at.descriptor => c_int, &raw mut mr => *mut Pointer
            )
        }?;
        Ok(Mr(mr.expose_provenance()))
    }

    /// `deregMr`.
    pub unsafe fn deregister(&self, comm: Pointer, mr: Mr) -> Outcome {
        // SAFETY: every version has this signature.
        unsafe { call_plugin!(self, Slot::DeregMr, comm => Pointer, mr.pointer() => Pointer) }
    }

    /// `test`.
    pub unsafe fn test(&self, request: Pointer, done: &mut c_int, sizes: *mut c_int) -> Outcome {
        // SAFETY: every version has this signature.
        unsafe { call_plugin!(self, Slot::Test, request => Pointer, done => *mut c_int, sizes => *mut c_int) }
    }

    /// `closeSend`, `closeRecv`, `closeListen`, `closeColl` or `finalize`, as `slot` says.
    pub unsafe fn close(&self, slot: Slot, object: Pointer) -> Outcome {
        // SAFETY: each of these functions has this signature.
        unsafe { call_plugin!(self, slot, object => Pointer) }
    }
}

fn natural(slot: Slot, number: c_int) -> Outcome<usize> {
    number.try_into().map_err(|_| Failure::gave(slot, number))
}
