//! Windows, and pointers into them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ringlab_comm::rma::Target;
use ringlab_comm::{Progress, Result, WIN_ENABLE, WindowMemory};
use ringlab_gpu::DeviceAddress;
use ringlab_monitor::Call;

use super::resources::shared_memory_at;
use crate::arguments::{Out, invalid, natural, non_null};
use crate::boundary::export;
use crate::comm::Comm;
use crate::handle::Handle;
use crate::window::{self, NewWindow};
use crate::{PLATFORM, group};

/// `NCCL_WIN_REQUIRED_ALIGNMENT`.
const WINDOW_ALIGNMENT: usize = 4096;
/// `NCCL_WIN_COLL_SYMMETRIC`, and every `NCCL_WIN_` flag.
const COLL_SYMMETRIC: c_int = 1;
const WINDOW_FLAGS: c_int = 0xf;

export! {
    /// Makes a window of one buffer of each rank. Every rank calls it, and their sizes may differ.
    fn ncclCommWindowRegister(comm: Handle, memory: *mut c_void, bytes: usize, window: *mut Handle, flags: c_int) {
        group::member(|| {
            // SAFETY: the caller vouches for the pointer.
            let (handle, comm, out) = (comm, comm.comm()?, unsafe { Out::new("the place for the window", window)? });
            out.set(Handle::NULL);
            comm.check_open()?;
            let address = DeviceAddress::of(non_null("the buffer", memory)?.as_ptr());
            if flags & !WINDOW_FLAGS != 0 {
                return Err(invalid(format_args!("{flags:#x} holds unknown window flags")));
            }
            comm.check_allocated(address, bytes)?;
            if !memory.addr().is_multiple_of(WINDOW_ALIGNMENT) {
                Call::current().misuse(None, format_args!("NCCL refuses a window that is not aligned to {WINDOW_ALIGNMENT} bytes"));
            }
            if !PLATFORM.context().enabled(&WIN_ENABLE) {
                return Ok(Progress::Idle);
            }
            let memory = WindowMemory { address, bytes, shared: shared_memory_at(address, bytes)?, size_name: None };
            let new = NewWindow { comm: handle, memory, is_symmetric: flags & COLL_SYMMETRIC != 0, out };
            drop(comm);
            group::add(|group| group.windows.push(new))
        })
    }

    /// Forgets a window. No other rank takes part.
    fn ncclCommWindowDeregister(comm: Handle, window: Handle) {
        let comm = comm.comm()?;
        let Some(found) = comm.windows.lock().remove(&window) else {
            return if window == Handle::NULL { Ok(()) } else { Err(window::unknown(window)) };
        };
        comm.core.deregister_window(found.id);
        comm.deregister_from_network(found.registration)
    }

    /// Gives the buffer behind a window.
    fn ncclWinGetUserPtr(comm: Handle, window: Handle, memory: *mut *mut c_void) {
        // SAFETY: the caller vouches for the pointer.
        let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the address", memory)? });
        let address = comm.windows.lock().get(&window).map(|window| window.addresses.start);
        address.map(|address| out.set(std::ptr::with_exposed_provenance_mut(address))).ok_or_else(|| window::unknown(window))
    }

    /// Gives the address of an offset in a peer's part of a window, or null if that is not mapped here.
    fn ncclGetPeerDevicePointer(window: Handle, offset: usize, peer: c_int, pointer: *mut *mut c_void) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { point(window, offset, pointer, |_| natural("the peer", peer).map(Some)) }
    }

    /// As [`ncclGetPeerDevicePointer()`], for a rank as `ncclTeamLsa` numbers it.
    fn ncclGetLsaDevicePointer(window: Handle, offset: usize, rank: c_int, pointer: *mut *mut c_void) {
        let peer = |comm: &Comm| {
            let ((own, _), size, rank) = (comm.identity()?, comm.core.lsa_size().unwrap_or(1), natural("the LSA rank", rank)?);
            let peer = (rank < size).then_some(Some(own - own % size + rank));
            peer.ok_or_else(|| invalid(format_args!("rank {rank} is not one of the {size} of the LSA team")))
        };
        // SAFETY: the caller vouches for the pointer.
        unsafe { point(window, offset, pointer, peer) }
    }

    /// Gives null, as NCCL does where there is no multicast memory.
    fn ncclGetLsaMultimemDevicePointer(window: Handle, offset: usize, pointer: *mut *mut c_void) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { point(window, offset, pointer, |_| Ok(None)) }
    }
}

/// # Safety
/// As for [`Out::new`].
unsafe fn point(
    handle: Handle,
    offset: usize,
    pointer: *mut *mut c_void,
    peer: impl FnOnce(&Comm) -> Result<Option<usize>>,
) -> Result<()> {
    // SAFETY: the caller vouches for it.
    let out = unsafe { Out::new("the place for the address", pointer)? };
    let found = Handle::find_comm(|comm| comm.windows.lock().get(&handle).map(|window| window.id));
    let (comm, window) = found.ok_or_else(|| window::unknown(handle))?;
    let view = peer(&comm)?.map(|rank| comm.core.window_view(Target { rank, window, offset }, 1)).transpose()?;
    out.set(view.flatten().map_or(null_mut(), |view| view.address.as_ptr()));
    Ok(())
}
