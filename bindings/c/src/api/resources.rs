//! Memory, registrations and created reductions.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use ringlab_comm::{Error, Lifetime, ReduceOp, Result, Scalar, WIN_ENABLE};
use ringlab_gpu::{DeviceAddress, Placement, Residence};
use ringlab_monitor::Call;

use crate::arguments::{Out, array, invalid, non_null};
use crate::boundary::export;
use crate::comm::{Comm, Factor, Operator, Registrations};
use crate::handle::Handle;
use crate::{PLATFORM, gpu};

const SCALAR_ON_DEVICE: c_int = 0;
const SCALAR_IMMEDIATE: c_int = 1;
/// A GPU runtime hands out smaller allocations from within one page, at less than a window's alignment.
const GPU_PAGE_BYTES: usize = 2_097_152;
/// `NCCL_WIN_REQUIRED_ALIGNMENT`.
const WINDOW_ALIGNMENT: usize = 4096;
/// Every `NCCL_WIN_` flag.
const WINDOW_FLAGS: c_int = 0xf;

static ALLOCATIONS: Mutex<BTreeMap<usize, Box<dyn Send>>> = Mutex::new(BTreeMap::new());
/// Counted over all communicators, so that one's reduction is refused by another.
static OPERATORS_CREATED: AtomicU32 = AtomicU32::new(0);

export! {
    /// Allocates whole pages of the thread's GPU, or of the host if there is none. No bytes give a null pointer.
    fn ncclMemAlloc(memory: *mut *mut c_void, bytes: usize) {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new("the place for the address", memory)? };
        out.set(std::ptr::null_mut());
        if bytes > 0 {
            let (start, owner) = allocate(bytes)?;
            ALLOCATIONS.lock().insert(start.addr(), owner);
            out.set(start);
        }
        Ok(())
    }

    /// Frees what `ncclMemAlloc` gave.
    fn ncclMemFree(memory: *mut c_void) {
        if !memory.is_null() && Handle::any_comm(|comm| is_registered(comm, memory.addr())) {
            Call::current().misuse(None, "the buffer is still registered, and NCCL needs it to be deregistered first");
        }
        // Freeing may wait for the GPU, so it comes after the lock has gone.
        let owner = ALLOCATIONS.lock().remove(&memory.addr());
        let known = memory.is_null() || owner.is_some();
        if known { Ok(()) } else { Err(invalid(format_args!("{memory:p} is not from ncclMemAlloc, or is free already"))) }
    }

    /// Lets the network use a GPU buffer in place. Results do not depend on it.
    fn ncclCommRegister(comm: Handle, memory: *mut c_void, bytes: usize, handle: *mut Handle) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { register(&*comm.comm()?, |comm| &comm.registrations, memory, bytes, handle) }
    }

    /// Forgets a buffer.
    fn ncclCommDeregister(comm: Handle, handle: Handle) {
        deregister(&*comm.comm()?, |comm| &comm.registrations, handle)
    }

    /// As [`ncclCommRegister()`].
    fn ncclCommWindowRegister(comm: Handle, memory: *mut c_void, bytes: usize, window: *mut Handle, flags: c_int) {
        if flags & !WINDOW_FLAGS != 0 {
            return Err(invalid(format_args!("{flags:#x} holds unknown window flags")));
        }
        if !memory.addr().is_multiple_of(WINDOW_ALIGNMENT) {
            Call::current().misuse(None, format_args!("NCCL refuses a window that is not aligned to {WINDOW_ALIGNMENT} bytes"));
        }
        let bytes = if PLATFORM.context().enabled(&WIN_ENABLE) { bytes } else { 0 };
        // SAFETY: the caller vouches for the pointer.
        unsafe { register(&*comm.comm()?, |comm| &comm.windows, memory, bytes, window) }
    }

    /// Forgets a window.
    fn ncclCommWindowDeregister(comm: Handle, window: Handle) {
        deregister(&*comm.comm()?, |comm| &comm.windows, window)
    }

    /// Gives the buffer behind a window.
    fn ncclWinGetUserPtr(comm: Handle, window: Handle, memory: *mut *mut c_void) {
        // SAFETY: the caller vouches for the pointer.
        let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the address", memory)? });
        let address = comm.windows.lock().get(&window).map(|(address, _)| *address);
        address.map(|address| out.set(std::ptr::with_exposed_provenance_mut(address))).ok_or_else(unregistered)
    }

    /// Creates a sum in which this rank first multiplies its input by `scalar`.
    fn ncclRedOpCreatePreMulSum(op: *mut c_int, scalar: *mut c_void, code: c_int, residence: c_int, comm: Handle) {
        // SAFETY: the caller vouches for the pointer.
        let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the reduction", op)? });
        comm.check_ready();
        let (datatype, address) = (comm.datatype(code)?, non_null("the scalar", scalar)?.as_ptr().expose_provenance());
        let factor = match residence {
            SCALAR_ON_DEVICE => Factor::At(address),
            // SAFETY: the caller vouches for the scalar.
            SCALAR_IMMEDIATE => Factor::Value(Scalar::from_bytes(unsafe { array("the scalar", scalar.cast(), datatype.size_bytes()) }?)),
            _ => return Err(invalid(format_args!("{residence} is no scalar residence"))),
        };
        let first = ReduceOp::BUILT_IN.len() as u32;
        let serial = OPERATORS_CREATED.fetch_add(1, Ordering::Relaxed) % (c_int::MAX.cast_unsigned() - first);
        let op = (first + serial).cast_signed();
        comm.operators.lock().insert(op, Operator { datatype, factor });
        out.set(op);
        Ok(())
    }

    /// Destroys a created reduction. Operations that were given it go on.
    fn ncclRedOpDestroy(op: c_int, comm: Handle) {
        let removed = comm.comm()?.operators.lock().remove(&op);
        removed.map(drop).ok_or_else(|| invalid(format_args!("{op} is no reduction that this communicator created")))
    }
}

fn allocate(bytes: usize) -> Result<(*mut c_void, Box<dyn Send>)> {
    if let Some(gpu) = gpu::current()? {
        let memory =
            gpu.allocate(bytes.checked_next_multiple_of(GPU_PAGE_BYTES).unwrap_or(bytes), Placement::Ordinary)?;
        return Ok((memory.address().as_ptr(), Box::new(memory)));
    }
    let mapping = PLATFORM.context().os().memory.allocate(bytes);
    let mapping = mapping.map_err(|error| Error::system(format_args!("allocating {bytes} bytes"), error))?;
    Ok((mapping.bytes().as_ptr().cast(), Box::new(mapping)))
}

/// # Safety
/// As for [`Out::new`]. The buffer lives until it has been deregistered, and the calls that use it have run.
unsafe fn register(
    comm: &Comm,
    list: fn(&Comm) -> &Registrations,
    memory: *mut c_void,
    bytes: usize,
    place: *mut Handle,
) -> Result<()> {
    // SAFETY: the caller vouches for it.
    let out = unsafe { Out::new("the place for the handle", place)? };
    out.set(Handle::NULL);
    comm.check_ready();
    if bytes > 0 {
        let address = DeviceAddress::of(non_null("the buffer", memory)?.as_ptr());
        let registration = match &comm.options.gpu {
            // SAFETY: the caller vouches for the buffer.
            Some(gpu) if gpu.runtime().residence(address)? == Residence::Device(gpu.index()) => unsafe {
                comm.core.register(address.as_ptr(), bytes, Lifetime::Local)?
            },
            _ => None,
        };
        let handle = Handle::fresh();
        list(comm).lock().insert(handle, (memory.expose_provenance(), registration));
        out.set(handle);
    }
    Ok(())
}

fn is_registered(comm: &Comm, address: usize) -> bool {
    [&comm.registrations, &comm.windows].iter().any(|list| list.lock().values().any(|(its, _)| *its == address))
}

fn deregister(comm: &Comm, list: fn(&Comm) -> &Registrations, handle: Handle) -> Result<()> {
    let found = list(comm).lock().remove(&handle);
    match found {
        // PyTorch deregisters before it aborts a communicator that has failed, and stops at an error.
        Some((_, Some(registration))) => {
            registration.close().or_else(|error| comm.status().map_or(Ok(()), |_| Err(error)))
        }
        None if handle != Handle::NULL => Err(unregistered()),
        _ => Ok(()),
    }
}

fn unregistered() -> Error {
    invalid("the handle is not registered with this communicator")
}
