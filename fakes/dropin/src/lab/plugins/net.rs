//! The functions that only `ncclNet` has.

use std::any::Any;
use std::ffi::c_int;
use std::num::NonZeroUsize;

use ringlab_net::plugin::abi::{self, Pointer, Status};
use ringlab_net::seam::{
    Attributes, Buffer, Comm, Completion, DeviceHandle, ListenHandle, Load, Mr, Offload, Part, RecvComm, Request,
    SendComm,
};

use super::boundary::{Outcome, array, breach, required, serve, size};
use super::common::{Size, buffer, is_from_another_process};
use super::handles::Handle;
use super::requests::Work;
use crate::lab::OpenLab;

/// One end of a connection.
pub(super) enum Endpoint {
    Send(Box<dyn SendComm>),
    Recv(Box<dyn RecvComm>),
}

impl Endpoint {
    pub(super) fn comm(&mut self) -> &mut dyn Comm {
        match self {
            Self::Send(comm) => &mut **comm,
            Self::Recv(comm) => &mut **comm,
        }
    }

    fn sender(&mut self) -> Outcome<&mut dyn SendComm> {
        let Self::Send(comm) = self else { return Err(breach("the comm is a receive comm")) };
        Ok(&mut **comm)
    }

    fn receiver(&mut self) -> Outcome<&mut dyn RecvComm> {
        let Self::Recv(comm) = self else { return Err(breach("the comm is a send comm")) };
        Ok(&mut **comm)
    }
}

/// The sender's device handle, which comes last from v7, is left alone.
fn connect(
    given: Option<Handle>,
    device: c_int,
    handle: Option<&mut ListenHandle>,
    out: Option<&mut Handle>,
) -> Status {
    serve("net.connect", &[("dev", &device)], |lab| {
        let (device, handle, out) = (size(device, "dev")?, required(handle, "handle")?, required(out, "sendComm")?);
        *out = 0;
        if !is_from_another_process(handle) {
            lab.check_stamp(handle)?;
        }
        let contexts = &lab.plugins.net_contexts;
        let comm = contexts.with(contexts.or_newest(given)?, |context| Ok(context.connect(device, handle, None)?))?;
        *out = comm.map_or(0, |comm| lab.plugins.net_comms.give(Endpoint::Send(comm)));
        lab.polled(*out != 0, "the listener to call accept")
    })
}

pub(super) extern "C" fn connect_v6(
    device: c_int,
    handle: Option<&mut ListenHandle>,
    out: Option<&mut Handle>,
) -> Status {
    connect(None, device, handle, out)
}

pub(super) extern "C" fn connect_v10(
    device: c_int,
    _: *const abi::CommConfig,
    handle: Option<&mut ListenHandle>,
    out: Option<&mut Handle>,
) -> Status {
    connect(None, device, handle, out)
}

pub(super) extern "C" fn connect_v11(
    context: Handle,
    device: c_int,
    handle: Option<&mut ListenHandle>,
    out: Option<&mut Handle>,
) -> Status {
    connect(Some(context), device, handle, out)
}

pub(super) extern "C" fn accept_v6(listener: Handle, out: Option<&mut Handle>) -> Status {
    // SAFETY: a null device handle is valid.
    unsafe { accept_v7(listener, out, std::ptr::null()) }
}

pub(super) unsafe extern "C" fn accept_v7(
    listener: Handle,
    out: Option<&mut Handle>,
    device_handle: *const *mut abi::DeviceHandle,
) -> Status {
    serve("net.accept", &[], |lab| {
        let out = required(out, "recvComm")?;
        *out = 0;
        // Without offload, RCCL may pass something else in this argument.
        let has_offload = lab.lab().machine().network.net.unpack;
        // SAFETY: with offload, the argument and its target are each null or valid.
        let given = has_offload.then(|| unsafe { device_handle.as_ref()?.as_mut() }).flatten();
        let mut offload = given.as_ref().map(|given| DeviceHandle {
            offload: Offload { kind: given.net_device_type, version: given.net_device_version },
            record: buffer(given.handle, given.size),
            needs_proxy_progress: given.needs_proxy_progress != 0,
        });
        let comm = lab.plugins.net_listeners.with(listener, |listener| Ok(listener.accept(offload.as_mut())?))?;
        if let Some((given, DeviceHandle { offload, record, needs_proxy_progress })) = given.zip(offload) {
            (given.net_device_type, given.net_device_version) = (offload.kind, offload.version);
            (given.handle, given.size) = (record.pointer().cast(), record.bytes);
            given.needs_proxy_progress = needs_proxy_progress.into();
        }
        *out = comm.map_or(0, |comm| lab.plugins.net_comms.give(Endpoint::Recv(comm)));
        lab.polled(*out != 0, "the sender to call connect")
    })
}

/// Reads the marker that a request may be preset to, and clears the request.
fn take_marker(request: &mut Handle) -> Completion {
    if std::mem::take(request) == abi::OPTIONAL_COMPLETION.addr() { Completion::Optional } else { Completion::Required }
}

pub(super) unsafe extern "C" fn isend_v6<S: Size>(
    comm: Handle,
    data: Pointer,
    bytes: S,
    tag: c_int,
    mr: Handle,
    out: Option<&mut Handle>,
) -> Status {
    serve("net.isend", &[("data", &data), ("size", &bytes), ("tag", &tag)], |lab| {
        let out = required(out, "request")?;
        let (completion, buffer) = (take_marker(out), buffer(data, size(bytes, "size")?));
        let post = |endpoint: &mut Endpoint| {
            // SAFETY: the fake checks the registration, and the caller keeps the buffer readable.
            Ok(unsafe { endpoint.sender()?.isend(Part { buffer, tag, mr: Mr(mr) }, completion) }?)
        };
        let posted = lab.plugins.net_comms.with(comm, post)?;
        *out = posted.map_or(0, |request| lab.plugins.requests.add(comm, request, Work::Send));
        lab.polled(*out != 0, "a receive with the send's tag to be posted")
    })
}

pub(super) unsafe extern "C" fn isend_v10(
    comm: Handle,
    data: Pointer,
    bytes: usize,
    tag: c_int,
    mr: Handle,
    _profiler: Pointer,
    out: Option<&mut Handle>,
) -> Status {
    // SAFETY: the two functions have the same contract.
    unsafe { isend_v6(comm, data, bytes, tag, mr, out) }
}

/// The buffers of a receive or a flush.
///
/// # Safety
/// Each array is null, or has `count` elements.
unsafe fn parts<S: Size>(
    lab: &OpenLab,
    count: c_int,
    (data, sizes, tags, mrs): (*const Pointer, *const S, Option<*const c_int>, *const Handle),
) -> Outcome<Vec<Part>> {
    let allowed = 1..=c_int::from(lab.lab().machine().network.net.recvs_per_request);
    if !allowed.contains(&count) {
        return Err(breach(format_args!("{count} buffers are not 1 to maxRecvs")));
    }
    let count = count as usize;
    // SAFETY: the caller guarantees the arrays' lengths.
    let (data, sizes, tags, mrs) = unsafe {
        let tags = tags.map(|tags| array(tags, count, "tags")).transpose()?;
        (array(data, count, "data")?, array(sizes, count, "sizes")?, tags, array(mrs, count, "mhandles")?)
    };
    let part = |index: usize| {
        let buffer = buffer(data[index], size(sizes[index], "a size")?);
        Ok(Part { buffer, tag: tags.map_or(0, |tags| tags[index]), mr: Mr(mrs[index]) })
    };
    (0..count).map(part).collect()
}

/// Shows a call's first buffer in the trace.
fn show_first(lab: &OpenLab, call: &'static str, parts: &[Part]) {
    let (count, Part { buffer, tag, .. }) = (parts.len(), parts[0]);
    let data: Pointer = buffer.pointer().cast();
    let arguments: [(_, &dyn Any); _] = [("n", &count), ("data", &data), ("size", &buffer.bytes), ("tag", &tag)];
    lab.fakes.process.show_arguments(call, &arguments[..if call == "net.irecv" { 4 } else { 3 }]);
}

pub(super) unsafe extern "C" fn irecv_v6<S: Size>(
    comm: Handle,
    count: c_int,
    data: *const Pointer,
    sizes: *const S,
    tags: *const c_int,
    mrs: *const Handle,
    out: Option<&mut Handle>,
) -> Status {
    serve("net.irecv", &[("n", &count)], |lab| {
        let out = required(out, "request")?;
        // SAFETY: the caller's arrays have `count` elements.
        let (completion, parts) = (take_marker(out), unsafe { parts(lab, count, (data, sizes, Some(tags), mrs)) }?);
        show_first(lab, "net.irecv", &parts);
        // SAFETY: the fake checks the registrations, and the caller leaves the buffers to it.
        let post = |endpoint: &mut Endpoint| Ok(unsafe { endpoint.receiver()?.irecv(&parts, completion) }?);
        let work = Work::Receive(parts.iter().map(|part| part.buffer).collect());
        *out =
            lab.plugins.net_comms.with(comm, post)?.map_or(0, |request| lab.plugins.requests.add(comm, request, work));
        lab.polled(*out != 0, "the plugin to take the receive")
    })
}

pub(super) unsafe extern "C" fn irecv_v10(
    comm: Handle,
    count: c_int,
    data: *const Pointer,
    sizes: *const usize,
    tags: *const c_int,
    mrs: *const Handle,
    _profilers: Pointer,
    out: Option<&mut Handle>,
) -> Status {
    // SAFETY: the two functions have the same contract.
    unsafe { irecv_v6(comm, count, data, sizes, tags, mrs, out) }
}

pub(super) unsafe extern "C" fn iflush(
    comm: Handle,
    count: c_int,
    data: *const Pointer,
    sizes: *const c_int,
    mrs: *const Handle,
    out: Option<&mut Handle>,
) -> Status {
    serve("net.iflush", &[("n", &count)], |lab| {
        let out = required(out, "request")?;
        *out = 0;
        // SAFETY: the caller's arrays have `count` elements.
        let parts = unsafe { parts(lab, count, (data, sizes, None, mrs)) }?;
        show_first(lab, "net.iflush", &parts);
        // SAFETY: the fake checks the registrations.
        let request = lab.plugins.net_comms.with(comm, |it| Ok(unsafe { it.receiver()?.iflush(&parts) }?))?;
        let flushed = parts.iter().map(|part| part.buffer).find(|buffer: &Buffer| buffer.bytes != 0);
        *out = lab.flush_started(comm, request, flushed.unwrap_or_default());
        Ok(())
    })
}

pub(super) extern "C" fn irecv_consumed(comm: Handle, count: c_int, request: Handle) -> Status {
    serve("net.irecvConsumed", &[("n", &count)], |lab| {
        let (count, request) = (size(count, "n")?, Request(required(NonZeroUsize::new(request), "request")?));
        // SAFETY: the fake checks that the request was reported done.
        lab.plugins.net_comms.with(comm, |it| Ok(unsafe { it.receiver()?.irecv_consumed(count, request) }?))
    })
}

pub(super) extern "C" fn device_mr(comm: Handle, mr: Handle, out: Option<&mut Handle>) -> Status {
    serve("net.getDeviceMr", &[], |lab| {
        let out = required(out, "dptr_mhandle")?;
        // SAFETY: the fake checks that the registration is live.
        let found = lab.plugins.net_comms.with(comm, |it| Ok(unsafe { it.comm().device_mr(Mr(mr)) }?))?;
        found.map(|mr| *out = mr.0).ok_or_else(|| breach("the plugin has no offload"))
    })
}

pub(super) extern "C" fn set_attributes(context: Handle, given: Option<&abi::Attributes>) -> Status {
    let abi::Attributes { op, algo, proto, .. } = given.copied().unwrap_or(NO_ATTRIBUTES);
    serve("net.setNetAttr", &[("op", &op), ("algo", &algo), ("proto", &proto)], |lab| {
        let given = required(given, "netAttr")?;
        let load = |[max_concurrent_peers, min_concurrent_peers, max_flows_per_peer, min_flows_per_peer]: [i32; 4]| {
            Load { max_concurrent_peers, min_concurrent_peers, max_flows_per_peer, min_flows_per_peer }
        };
        let attributes = Attributes { send: load(given.send), recv: load(given.recv), op, algo, proto };
        lab.plugins.net_contexts.with(context, |context| Ok(context.set_attributes(&attributes)?))
    })
}

const NO_ATTRIBUTES: abi::Attributes = abi::Attributes { send: [0; 4], recv: [0; 4], op: 0, algo: 0, proto: 0 };

/// Closes a comm, if `check` finds it to be the right end.
fn close(call: &'static str, comm: Handle, check: fn(&mut Endpoint) -> Outcome) -> Status {
    serve(call, &[], |lab| {
        lab.plugins.net_comms.with(comm, check)?;
        lab.plugins.requests.forget_comm(comm);
        Ok(match lab.plugins.net_comms.take(comm)? {
            Endpoint::Send(comm) => comm.close(),
            Endpoint::Recv(comm) => comm.close(),
        }?)
    })
}

pub(super) extern "C" fn close_send(comm: Handle) -> Status {
    close("net.closeSend", comm, |endpoint| endpoint.sender().map(drop))
}

pub(super) extern "C" fn close_recv(comm: Handle) -> Status {
    close("net.closeRecv", comm, |endpoint| endpoint.receiver().map(drop))
}

pub(super) extern "C" fn close_listen(listener: Handle) -> Status {
    serve("net.closeListen", &[], |lab| Ok(lab.plugins.net_listeners.take(listener)?.close()?))
}
