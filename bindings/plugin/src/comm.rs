//! Registration and transfers on one end of a connection.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::slice;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fake_lab::Process;
use ringlab_net::plugin::abi::{PTR_HOST, Pointer, Status};
use ringlab_net::seam::{Buffer, Comm, Completion, MemoryKind, Mr, Part, REQUESTS_MAX, RecvComm, Request, SendComm};

use crate::boundary::{borrow, give, misuse, non_negative, release, run, take};
use crate::faults;

pub(crate) enum Side {
    Send(Box<dyn SendComm>),
    Recv(Box<dyn RecvComm>),
}

/// The object behind a `sendComm` or `recvComm` pointer. One thread may register on it while another transfers.
pub(crate) struct PluginComm {
    state: Mutex<State>,
    /// The objects behind request pointers. `test` gets only the request, so each handle points back to this comm.
    handles: [RequestHandle; REQUESTS_MAX],
}

struct State {
    side: Side,
    pending: [Option<Pending>; REQUESTS_MAX],
}

struct RequestHandle {
    end: Pointer,
    index: usize,
}

struct Pending {
    request: Request,
    /// The corrupted copy that a `corrupt` fault sends, since the caller's buffer is read-only.
    _copy: Option<Vec<u8>>,
    /// The receive buffer that a `corrupt` fault damages once the data has arrived.
    received: Option<*mut u8>,
}

impl PluginComm {
    pub(crate) fn give(side: Side) -> Pointer {
        let state = Mutex::new(State { side, pending: [const { None }; _] });
        let end = give(Self { state, handles: std::array::from_fn(|index| RequestHandle { end: null_mut(), index }) });
        // SAFETY: nobody else has the pointer yet.
        unsafe { &mut *end.cast::<Self>() }.handles.iter_mut().for_each(|handle| handle.end = end);
        end
    }

    /// Starts a request if there is room for one, and gives its handle or null.
    fn post(&self, start: impl FnOnce(&mut Side) -> Result<Option<Pending>>) -> Result<Pointer> {
        let state = &mut *self.state.lock();
        let Some(index) = state.pending.iter().position(Option::is_none) else { return Ok(null_mut()) };
        state.pending[index] = start(&mut state.side)?;
        Ok(state.pending[index].as_ref().map_or(null_mut(), |_| (&raw const self.handles[index]).cast_mut().cast()))
    }
}

impl Side {
    fn comm(&mut self) -> &mut dyn Comm {
        match self {
            Self::Send(comm) => &mut **comm,
            Self::Recv(comm) => &mut **comm,
        }
    }
}

fn part(data: *mut u8, bytes: usize) -> Part {
    Part { buffer: Buffer { address: data.expose_provenance(), bytes }, ..Part::default() }
}

/// `regMr`. In this and the following functions, `Size` is `int` for older ABI versions.
pub(crate) unsafe extern "C" fn register<Size: TryInto<usize>>(
    comm: Pointer,
    data: *mut u8,
    bytes: Size,
    kind: c_int,
    mr: &mut Pointer,
) -> Status {
    run("net.regMr", || {
        let kind = if kind == PTR_HOST { MemoryKind::Host } else { MemoryKind::Device };
        let buffer = part(data, non_negative(bytes)?).buffer;
        // SAFETY: the comm is open, and the buffer stays allocated until it is deregistered.
        *mr = unsafe { borrow::<PluginComm>(comm)?.state.lock().side.comm().register(buffer, kind) }?.pointer();
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn deregister(comm: Pointer, mr: Pointer) -> Status {
    // SAFETY: the comm is open, and the registration is its own.
    release("net.deregMr", || unsafe { borrow::<PluginComm>(comm)?.state.lock().side.comm().deregister(Mr(mr.addr())) })
}

pub(crate) unsafe extern "C" fn isend_v6<Size: TryInto<usize>>(
    comm: Pointer,
    data: *mut u8,
    bytes: Size,
    _tag: c_int,
    _mr: Pointer,
    request: &mut Pointer,
) -> Status {
    *request = null_mut();
    let start = |side: &mut Side| {
        let (Side::Send(sender), bytes) = (side, non_negative(bytes)?) else {
            return Err(misuse("this comm receives"));
        };
        let mut copy = (bytes > 0 && faults::must_corrupt("net.isend")).then(|| {
            // SAFETY: the buffer is readable.
            let mut copy = unsafe { slice::from_raw_parts(data, bytes) }.to_vec();
            Process::<()>::flip(&mut copy);
            copy
        });
        let data = copy.as_mut().map_or(data, Vec::as_mut_ptr);
        // SAFETY: the caller keeps its buffer until the request is done, and the copy is kept as long.
        let started = unsafe { sender.isend(part(data, bytes), Completion::Required) }?;
        Ok(started.map(|request| Pending { request, _copy: copy, received: None }))
    };
    // SAFETY: the comm is open.
    run("net.isend", || unsafe { borrow::<PluginComm>(comm) }?.post(start).map(|handle| *request = handle))
}

pub(crate) unsafe extern "C" fn isend_v10(
    comm: Pointer,
    data: *mut u8,
    bytes: usize,
    tag: c_int,
    mr: Pointer,
    _profiler: Pointer,
    request: &mut Pointer,
) -> Status {
    // SAFETY: the callee has the same requirements as this function.
    unsafe { isend_v6(comm, data, bytes, tag, mr, request) }
}

pub(crate) unsafe extern "C" fn irecv_v6<Size: TryInto<usize> + Copy>(
    comm: Pointer,
    count: c_int,
    data: *const *mut u8,
    sizes: *const Size,
    _tags: Pointer,
    _mrs: Pointer,
    request: &mut Pointer,
) -> Status {
    *request = null_mut();
    let start = |side: &mut Side| {
        let Side::Recv(receiver) = side else { return Err(misuse("this comm sends")) };
        if count != 1 {
            return Err(misuse(format_args!("a receive takes 1 buffer, not {count}")));
        }
        // SAFETY: each array has `count` elements.
        let (data, bytes) = unsafe { (*data, non_negative(*sizes)?) };
        // SAFETY: the caller leaves the buffer to us until the request is done.
        let started = unsafe { receiver.irecv(&[part(data, bytes)], Completion::Required) }?;
        let received = (bytes > 0 && faults::must_corrupt("net.irecv")).then_some(data);
        Ok(started.map(|request| Pending { request, _copy: None, received }))
    };
    // SAFETY: the comm is open.
    run("net.irecv", || unsafe { borrow::<PluginComm>(comm) }?.post(start).map(|handle| *request = handle))
}

pub(crate) unsafe extern "C" fn irecv_v10(
    comm: Pointer,
    count: c_int,
    data: *const *mut u8,
    sizes: *const usize,
    tags: Pointer,
    mrs: Pointer,
    _profilers: Pointer,
    request: &mut Pointer,
) -> Status {
    // SAFETY: the callee has the same requirements as this function.
    unsafe { irecv_v6(comm, count, data, sizes, tags, mrs, request) }
}

/// `iflush` gives no request, because host memory needs no flush.
pub(crate) extern "C" fn iflush(
    _comm: Pointer,
    _count: c_int,
    _data: Pointer,
    _sizes: Pointer,
    _mrs: Pointer,
    request: &mut Pointer,
) -> Status {
    *request = null_mut();
    run("net.iflush", || Ok(()))
}

pub(crate) unsafe extern "C" fn test(request: Pointer, done: &mut c_int, size: Option<&mut c_int>) -> Status {
    *done = 0;
    run("net.test", || {
        // SAFETY: a request is a handle of a comm that is still open.
        let handle = unsafe { borrow::<RequestHandle>(request) }?;
        // SAFETY: the handle's comm is still open.
        let State { side, pending } = &mut *unsafe { borrow::<PluginComm>(handle.end) }?.state.lock();
        let own = pending[handle.index].as_ref().ok_or_else(|| misuse("the request is done already"))?;
        let mut bytes = 0;
        // SAFETY: the request is this comm's, is pending, and has one part.
        if !unsafe { side.comm().test(own.request, Some(slice::from_mut(&mut bytes))) }? {
            return Ok(());
        }
        if let Some(data) = own.received {
            // SAFETY: that many bytes have just been received there.
            Process::<()>::flip(unsafe { slice::from_raw_parts_mut(data, bytes) });
        }
        (pending[handle.index], *done) = (None, 1);
        if let Some(size) = size {
            *size = bytes as c_int;
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn close_send(comm: Pointer) -> Status {
    // SAFETY: the comm is closed once.
    release("net.closeSend", || unsafe { close(comm) })
}

pub(crate) unsafe extern "C" fn close_recv(comm: Pointer) -> Status {
    // SAFETY: the comm is closed once.
    release("net.closeRecv", || unsafe { close(comm) })
}

unsafe fn close(comm: Pointer) -> Result<()> {
    // SAFETY: the comm came from `PluginComm::give`, and the caller does not use it again.
    match unsafe { take::<PluginComm>(comm) }?.state.into_inner().side {
        Side::Send(comm) => comm.close(),
        Side::Recv(comm) => comm.close(),
    }
}
