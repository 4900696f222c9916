//! The functions that only `ncclCollNet` has.

use std::any::Any;
use std::ffi::c_int;

use ringlab_base::Result;
use ringlab_coll_net::seam::{CollComm, Connect, ListenComm, ListenHandle, Mr, Reduction, Region, Request, Window};
use ringlab_net::plugin::abi::{Pointer, Status};
use ringlab_reduce::{DataType, ReduceOp};

use super::boundary::{Outcome, array, breach, required, serve, size};
use super::common::{Size, buffer};
use super::handles::Handle;
use super::requests::Work;
use crate::lab::OpenLab;

/// The most members of a group, and the most parts of a buffer.
const COUNT_MAX: c_int = 1 << 16;

/// A listen comm. `connect` hands the fake's listener to a job, which then closes it.
pub(super) struct Listener {
    listening: Option<Box<dyn ListenComm>>,
    job: Option<Box<dyn Connect>>,
}

impl Listener {
    pub(super) fn new(listener: Box<dyn ListenComm>) -> Self {
        Self { listening: Some(listener), job: None }
    }
}

pub(super) struct Member {
    pub(super) comm: Box<dyn CollComm>,
    rank: usize,
}

/// `ncclNetSGE_vN_t`, whose size is a `uint32_t` in v8.
#[repr(C)]
pub(super) struct Part<S> {
    mr: Handle,
    address: Pointer,
    bytes: S,
}

impl Size for u32 {}

fn count(number: c_int, name: &str) -> Outcome<usize> {
    let wrong = || breach(format_args!("{name} is {number}, and not from 1 to {COUNT_MAX}"));
    (1..=COUNT_MAX).contains(&number).then_some(number as usize).ok_or_else(wrong)
}

fn reduction(datatype: u32, op: u32) -> Outcome<Reduction> {
    let known = DataType::from_code(datatype).zip(ReduceOp::from_code(op));
    let unknown = || breach(format_args!("type {datatype} with operation {op} is no reduction of NCCL's"));
    known.map(|(datatype, op)| Reduction { datatype, op }).ok_or_else(unknown)
}

fn window([bytes_per_rank, offset, bytes]: [usize; 3]) -> Outcome<Window> {
    let bytes_per_rank = size(bytes_per_rank, "bytesPerRank")?;
    Ok(Window { bytes_per_rank, offset: size(offset, "windowOffset")?, bytes: size(bytes, "windowBytes")? })
}

fn region(data: Pointer, bytes: usize, mr: Handle) -> Region {
    Region { buffer: buffer(data, bytes), mr: Mr(mr) }
}

/// # Safety
/// `parts` is null, or has `part_count` elements.
unsafe fn regions<S: Size>(part_count: c_int, parts: *const Part<S>) -> Outcome<Vec<Region>> {
    // SAFETY: the caller guarantees the array's length.
    let parts = unsafe { array(parts, count(part_count, "the number of parts")?, "the array of parts") }?;
    parts.iter().map(|part| Ok(region(part.address, size(part.bytes, "a part's size")?, part.mr))).collect()
}

pub(super) unsafe extern "C" fn connect(
    handles: *const *const ListenHandle,
    ranks: c_int,
    rank: c_int,
    listener: Handle,
    out: Option<&mut Handle>,
) -> Status {
    serve("coll_net.connect", &[("nranks", &ranks), ("rank", &rank)], |lab| {
        let (out, rank) = (required(out, "collComm")?, size(rank, "rank")?);
        *out = 0;
        let read = |&handle: &*const ListenHandle| {
            // SAFETY: each of the caller's handles is null or has its 128 bytes.
            let handle = required(unsafe { handle.as_ref() }, "a handle")?;
            lab.check_stamp(handle).map(|()| *handle)
        };
        // SAFETY: the caller's array has a handle for each rank.
        let handles = unsafe { array(handles, count(ranks, "nranks")?, "handles") }?;
        let handles = handles.iter().map(read).collect::<Outcome<Vec<_>>>()?;
        let comm = lab.plugins.coll_listeners.with(listener, |Listener { listening, job }| {
            let listening = listening.take().ok_or_else(|| breach("connect has been called on this listen comm"))?;
            Ok(job.insert(listening.connect(&handles, rank)).advance()?)
        })?;
        *out = lab.plugins.coll_comms.give(Member { comm: comm.expect("a C caller gets its comm at once"), rank });
        lab.polled(true, "")
    })
}

pub(super) extern "C" fn reduce_support(datatype: u32, op: u32, out: Option<&mut c_int>) -> Status {
    serve("coll_net.reduceSupport", &[("dataType", &datatype), ("redOp", &op)], |lab| {
        let (out, Reduction { datatype, op }) = (required(out, "supported")?, reduction(datatype, op)?);
        let contexts = &lab.plugins.coll_contexts;
        contexts
            .with(contexts.or_newest(None)?, |context| Ok(context.supports(datatype, op)?))
            .map(|it| *out = it.into())
    })
}

/// Starts a collective. `post` gives the request, and the regions that get the result.
fn start(
    (call, arguments): (&'static str, &[(&'static str, &dyn Any)]),
    comm: Handle,
    out: Option<&mut Handle>,
    post: impl FnOnce(&mut Member) -> Outcome<(Result<Option<Request>>, Vec<Region>)>,
) -> Status {
    serve(call, arguments, |lab: &OpenLab| {
        let out = required(out, "request")?;
        *out = 0;
        let (request, results) = lab.plugins.coll_comms.with(comm, post)?;
        let work = Work::Collective(results.iter().map(|region| region.buffer).collect());
        *out = request?.map_or(0, |request| lab.plugins.requests.add(comm, request, work));
        lab.polled(*out != 0, "the plugin to take the collective")
    })
}

pub(super) unsafe extern "C" fn iallreduce<S: Size>(
    comm: Handle,
    send: Pointer,
    recv: Pointer,
    count: S,
    datatype: u32,
    op: u32,
    send_mr: Handle,
    recv_mr: Handle,
    out: Option<&mut Handle>,
) -> Status {
    let arguments: [(_, &dyn Any); _] =
        [("sendData", &send), ("recvData", &recv), ("count", &count), ("dataType", &datatype), ("redOp", &op)];
    start(("coll_net.iallreduce", &arguments), comm, out, |member| {
        let reduction = reduction(datatype, op)?;
        let bytes = size(count, "count")? * reduction.datatype.size_bytes();
        let (send, recv) = (region(send, bytes, send_mr), region(recv, bytes, recv_mr));
        // SAFETY: the fake checks the registrations, and the caller leaves the buffers to it.
        Ok((unsafe { member.comm.iallreduce(send, recv, reduction) }, vec![recv]))
    })
}

pub(super) unsafe extern "C" fn iallgather<S: Size>(
    comm: Handle,
    send: Pointer,
    part_count: c_int,
    parts: *const Part<S>,
    bytes_per_rank: usize,
    offset: usize,
    bytes: usize,
    send_mr: Handle,
    out: Option<&mut Handle>,
) -> Status {
    let arguments: [(_, &dyn Any); _] =
        [("bytesPerRank", &bytes_per_rank), ("windowOffset", &offset), ("windowBytes", &bytes)];
    start(("coll_net.iallgather", &arguments), comm, out, |member| {
        let window = window([bytes_per_rank, offset, bytes])?;
        let send = region(send, window.piece(member.rank).len(), send_mr);
        // SAFETY: the caller's array has that many parts. The fake checks the registrations, and the caller leaves the
        // buffers to it.
        unsafe { regions(part_count, parts).map(|recv| (member.comm.iallgather(send, &recv, window), recv)) }
    })
}

pub(super) unsafe extern "C" fn ireducescatter<S: Size>(
    comm: Handle,
    part_count: c_int,
    parts: *const Part<S>,
    recv: Pointer,
    bytes_per_rank: usize,
    offset: usize,
    bytes: usize,
    datatype: u32,
    op: u32,
    recv_mr: Handle,
    out: Option<&mut Handle>,
) -> Status {
    let arguments: [(_, &dyn Any); _] = [
        ("bytesPerRank", &bytes_per_rank),
        ("windowOffset", &offset),
        ("windowBytes", &bytes),
        ("dataType", &datatype),
        ("redOp", &op),
    ];
    start(("coll_net.ireducescatter", &arguments), comm, out, |member| {
        let (window, reduction) = (window([bytes_per_rank, offset, bytes])?, reduction(datatype, op)?);
        let recv = region(recv, window.piece(member.rank).len(), recv_mr);
        // SAFETY: as in `iallgather`.
        let request = unsafe { member.comm.ireducescatter(&regions(part_count, parts)?, recv, window, reduction) };
        Ok((request, vec![recv]))
    })
}

pub(super) extern "C" fn iflush(
    comm: Handle,
    data: Pointer,
    bytes: c_int,
    mr: Handle,
    out: Option<&mut Handle>,
) -> Status {
    serve("coll_net.iflush", &[("data", &data), ("size", &bytes)], |lab| {
        let (out, region) = (required(out, "request")?, region(data, size(bytes, "size")?, mr));
        *out = 0;
        // SAFETY: the fake checks the registration.
        let request = lab.plugins.coll_comms.with(comm, |member| Ok(unsafe { member.comm.iflush(region) }?))?;
        *out = lab.flush_started(comm, request, region.buffer);
        Ok(())
    })
}

pub(super) extern "C" fn close_coll(comm: Handle) -> Status {
    serve("coll_net.closeColl", &[], |lab| {
        let member = lab.plugins.coll_comms.take(comm)?;
        lab.plugins.requests.forget_comm(comm);
        Ok(member.comm.close()?)
    })
}

pub(super) extern "C" fn close_listen(listener: Handle) -> Status {
    serve("coll_net.closeListen", &[], |lab| {
        let Listener { listening, job } = lab.plugins.coll_listeners.take(listener)?;
        listening.map(|listener| listener.close()).transpose()?;
        Ok(job.map_or(Ok(()), |job| job.close())?)
    })
}
