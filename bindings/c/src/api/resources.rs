//! Memory, registrations and created reductions.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use ringlab_base::os::Mapping;
use ringlab_comm::{Error, ReduceOp, Result};

use crate::PLATFORM;
use crate::arguments::{Out, datatype, invalid, non_null};
use crate::boundary::export;
use crate::handle::Handle;
use crate::work::{Factor, Operator, read_scalar};

const SCALAR_ON_DEVICE: c_int = 0;
const SCALAR_IMMEDIATE: c_int = 1;
/// `NCCL_WIN_COLL_SYMMETRIC` and `NCCL_WIN_STRICT_ORDERING`.
const WINDOW_FLAGS: c_int = 3;

static ALLOCATIONS: Mutex<BTreeMap<usize, Arc<dyn Mapping>>> = Mutex::new(BTreeMap::new());
/// Counted over all communicators, so that one's reduction is refused by another.
static OPERATORS_CREATED: AtomicU32 = AtomicU32::new(0);

export! {
    /// Allocates whole pages of host memory. No bytes give a null pointer.
    fn ncclMemAlloc(memory: *mut *mut c_void, bytes: usize) {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new("the place for the address", memory)? };
        out.set(std::ptr::null_mut());
        if bytes > 0 {
            let mapping = PLATFORM.context().os().memory.allocate(bytes);
            let mapping = mapping.map_err(|error| Error::system(format_args!("allocating {bytes} bytes"), error))?;
            let start = mapping.bytes().as_ptr();
            ALLOCATIONS.lock().insert(start.addr(), mapping);
            out.set(start.cast());
        }
        Ok(())
    }

    /// Frees what `ncclMemAlloc` gave.
    fn ncclMemFree(memory: *mut c_void) {
        let known = memory.is_null() || ALLOCATIONS.lock().remove(&memory.addr()).is_some();
        if known { Ok(()) } else { Err(invalid(format_args!("{memory:p} is not from ncclMemAlloc, or is free already"))) }
    }

    /// Notes a buffer. Results do not depend on it.
    fn ncclCommRegister(comm: Handle, memory: *mut c_void, bytes: usize, handle: *mut Handle) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { register(&comm.comm()?.registrations, memory, bytes, handle) }
    }

    /// Forgets a buffer.
    fn ncclCommDeregister(comm: Handle, handle: Handle) {
        deregister(&comm.comm()?.registrations, handle)
    }

    /// Notes a window. Results do not depend on it.
    fn ncclCommWindowRegister(comm: Handle, memory: *mut c_void, bytes: usize, window: *mut Handle, flags: c_int) {
        if flags & !WINDOW_FLAGS != 0 {
            return Err(invalid(format_args!("{flags:#x} holds unknown window flags")));
        }
        // SAFETY: the caller vouches for the pointer.
        unsafe { register(&comm.comm()?.windows, memory, bytes, window) }
    }

    /// Forgets a window.
    fn ncclCommWindowDeregister(comm: Handle, window: Handle) {
        deregister(&comm.comm()?.windows, window)
    }

    /// Creates a sum in which this rank first multiplies its input by `scalar`.
    fn ncclRedOpCreatePreMulSum(op: *mut c_int, scalar: *mut c_void, code: c_int, residence: c_int, comm: Handle) {
        // SAFETY: the caller vouches for the pointer.
        let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the reduction", op)? });
        let (datatype, address) = (datatype(code)?, non_null("the scalar", scalar)?.as_ptr().expose_provenance());
        let factor = match residence {
            SCALAR_ON_DEVICE => Factor::At(address),
            // SAFETY: the caller vouches for the scalar.
            SCALAR_IMMEDIATE => Factor::Value(unsafe { read_scalar(address, datatype) }),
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

/// # Safety
/// As for [`Out::new`].
unsafe fn register(
    live: &Mutex<BTreeSet<Handle>>,
    memory: *mut c_void,
    bytes: usize,
    place: *mut Handle,
) -> Result<()> {
    // SAFETY: the caller vouches for it.
    let out = unsafe { Out::new("the place for the handle", place)? };
    out.set(Handle::NULL);
    if bytes > 0 {
        non_null("the buffer", memory)?;
        let handle = Handle::fresh();
        live.lock().insert(handle);
        out.set(handle);
    }
    Ok(())
}

fn deregister(live: &Mutex<BTreeSet<Handle>>, handle: Handle) -> Result<()> {
    let known = handle == Handle::NULL || live.lock().remove(&handle);
    if known { Ok(()) } else { Err(invalid("the handle is not registered with this communicator")) }
}
