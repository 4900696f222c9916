//! Memory, registrations and created reductions.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use ringlab_comm::rma::SharedMemory;
use ringlab_comm::{Error, ReduceOp, Result, Scalar};
use ringlab_gpu::{DeviceAddress, Placement};
use ringlab_monitor::Call;

use crate::arguments::{Out, array, invalid, non_null};
use crate::boundary::export;
use crate::comm::{Comm, Factor, Operator};
use crate::handle::Handle;
use crate::{PLATFORM, gpu};

const SCALAR_ON_DEVICE: c_int = 0;
const SCALAR_IMMEDIATE: c_int = 1;
/// A GPU runtime hands out smaller allocations from within one page, at less than a window's alignment.
const GPU_PAGE_BYTES: usize = 2_097_152;
const HOST_PAGE_BYTES: usize = 4096;
/// Shared memory holds a file descriptor, so only so many allocations are shared. The others' windows are only slower.
const SHARED_MAX: usize = 64;

enum Allocation {
    /// Host memory that the peers map if it becomes a window.
    Shared(Arc<SharedMemory>),
    Other {
        _owner: Box<dyn Send>,
    },
}

static ALLOCATIONS: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());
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
        if !memory.is_null() && Handle::find_comm(|comm| is_registered(comm, memory.addr()).then_some(())).is_some() {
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
        let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the handle", handle)? });
        out.set(Handle::NULL);
        comm.check_ready();
        if bytes > 0 {
            let address = DeviceAddress::of(non_null("the buffer", memory)?.as_ptr());
            // SAFETY: the caller keeps the buffer until it has been deregistered, and the calls that use it have run.
            let (registration, handle) = (unsafe { comm.register_with_network(address, bytes) }?, Handle::fresh());
            comm.registrations.lock().insert(handle, (memory.addr(), registration));
            out.set(handle);
        }
        Ok(())
    }

    /// Forgets a buffer.
    fn ncclCommDeregister(comm: Handle, handle: Handle) {
        let comm = comm.comm()?;
        let found = comm.registrations.lock().remove(&handle);
        match found {
            Some((_, registration)) => comm.deregister_from_network(registration),
            None if handle == Handle::NULL => Ok(()),
            None => Err(invalid("the handle is not registered with this communicator")),
        }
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

/// The shared memory of `ncclMemAlloc` that a window starts in, if it starts in any.
pub(super) fn shared_memory_at(address: DeviceAddress, bytes: usize) -> Result<Option<Arc<SharedMemory>>> {
    let all = ALLOCATIONS.lock();
    match all.range(..=address.0 as usize).next_back() {
        Some((_, Allocation::Shared(memory))) if memory.addresses().contains(&address.0) => {
            let fits = bytes as u64 <= memory.addresses().end - address.0;
            let why = || invalid(format_args!("the window of {bytes} bytes passes the end of its allocation"));
            fits.then(|| Some(memory.clone())).ok_or_else(why)
        }
        _ => Ok(None),
    }
}

fn allocate(bytes: usize) -> Result<(*mut c_void, Allocation)> {
    if let Some(gpu) = gpu::current()? {
        let memory =
            gpu.allocate(bytes.checked_next_multiple_of(GPU_PAGE_BYTES).unwrap_or(bytes), Placement::Ordinary)?;
        return Ok((memory.address().as_ptr(), Allocation::Other { _owner: Box::new(memory) }));
    }
    // The system gives shared memory of any size, and refuses only private memory that it could never back.
    let mapping = PLATFORM.context().os().memory.allocate(bytes);
    let mapping = mapping.map_err(|error| Error::system(format_args!("allocating {bytes} bytes"), error))?;
    let shared = ALLOCATIONS.lock().values().filter(|it| matches!(it, Allocation::Shared(_))).count();
    let whole_pages = bytes.next_multiple_of(HOST_PAGE_BYTES);
    Ok(match (shared < SHARED_MAX).then(|| SharedMemory::new(PLATFORM.context(), whole_pages)) {
        Some(Ok(memory)) => (DeviceAddress(memory.addresses().start).as_ptr(), Allocation::Shared(Arc::new(memory))),
        _ => (mapping.bytes().as_ptr().cast(), Allocation::Other { _owner: Box::new(mapping) }),
    })
}

fn is_registered(comm: &Comm, address: usize) -> bool {
    comm.registrations.lock().values().any(|(its, _)| *its == address)
        || comm.windows.lock().values().any(|window| window.addresses.start == address)
}
