//! `listen`, `connect` and `accept`. The plugin has no offload, so the device handle is never touched.

use std::ffi::c_int;
use std::ptr::null_mut;

use parking_lot::Mutex;
use ringlab_net::plugin::abi::{Pointer, Status};
use ringlab_net::seam::{ListenComm, ListenHandle};

use crate::boundary::{borrow, give, non_negative, release, run, take};
use crate::comm::{PluginComm, Side};
use crate::device::net_of;

type Listener = Mutex<Box<dyn ListenComm>>;

pub(crate) unsafe extern "C" fn listen_v6(device: c_int, handle: &mut ListenHandle, comm: &mut Pointer) -> Status {
    // SAFETY: a null context is the process's.
    unsafe { listen_v11(null_mut(), device, handle, comm) }
}

pub(crate) unsafe extern "C" fn listen_v11(
    context: Pointer,
    device: c_int,
    handle: &mut ListenHandle,
    comm: &mut Pointer,
) -> Status {
    run("net.listen", || {
        // SAFETY: the context is live.
        *comm = give(Listener::new(unsafe { net_of(context) }?.listen(non_negative(device)?, handle)?));
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn connect_v6(device: c_int, handle: &mut ListenHandle, comm: &mut Pointer) -> Status {
    // SAFETY: a null context is the process's.
    unsafe { connect_v11(null_mut(), device, handle, comm, null_mut()) }
}

pub(crate) unsafe extern "C" fn connect_v7(
    device: c_int,
    handle: &mut ListenHandle,
    comm: &mut Pointer,
    _offload: Pointer,
) -> Status {
    // SAFETY: the callee has the same requirements as this function.
    unsafe { connect_v6(device, handle, comm) }
}

pub(crate) unsafe extern "C" fn connect_v10(
    device: c_int,
    _config: Pointer,
    handle: &mut ListenHandle,
    comm: &mut Pointer,
    _offload: Pointer,
) -> Status {
    // SAFETY: the callee has the same requirements as this function.
    unsafe { connect_v6(device, handle, comm) }
}

pub(crate) unsafe extern "C" fn connect_v11(
    context: Pointer,
    device: c_int,
    handle: &mut ListenHandle,
    comm: &mut Pointer,
    _offload: Pointer,
) -> Status {
    *comm = null_mut();
    run("net.connect", || {
        // SAFETY: the context is live.
        if let Some(sender) = unsafe { net_of(context) }?.connect(non_negative(device)?, handle, None)? {
            *comm = PluginComm::give(Side::Send(sender));
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn accept_v6(listener: Pointer, comm: &mut Pointer) -> Status {
    *comm = null_mut();
    run("net.accept", || {
        // SAFETY: the listener came from `listen_v11`, and is not closed.
        if let Some(receiver) = unsafe { borrow::<Listener>(listener) }?.lock().accept(None)? {
            *comm = PluginComm::give(Side::Recv(receiver));
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn accept_v7(listener: Pointer, comm: &mut Pointer, _offload: Pointer) -> Status {
    // SAFETY: the callee has the same requirements as this function.
    unsafe { accept_v6(listener, comm) }
}

pub(crate) unsafe extern "C" fn close_listen(listener: Pointer) -> Status {
    // SAFETY: the listener came from `listen_v11`, and is closed once.
    release("net.closeListen", || unsafe { take::<Listener>(listener) }?.into_inner().close())
}
