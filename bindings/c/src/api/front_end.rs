//! What ringlab's Python package needs beside NCCL's API. These functions are private to one release, and in no header.
//!
//! A [`Site`] comes from [`ringlab_site`]. Every pointer is valid for what its function's description says.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::time::Duration;

use ringlab_comm::{Collective, DataType, Operation, Result};
use ringlab_findings::{Finding, Function, Kind};
use ringlab_monitor::{self as monitor, Call, Contents, DescribeThread, Site, Ticket, Transfer};

use super::collectives::{Input, Output, all_to_all_v, spec};
use super::init::NEXT_NAME;
use crate::arguments::{array, invalid, natural, text};
use crate::boundary::{Status, remember, without_panic};
use crate::comm::Comm;
use crate::handle::Handle;
use crate::request::Place;
use crate::{PLATFORM, call_log};

/// What [`ringlab_collective`] can run, each with the function under which it counts.
const COLLECTIVES: [(Function, Option<Collective>); 9] = [
    (BARRIER, None),
    (Function::named("ncclAllReduce"), Some(Collective::AllReduce)),
    (Function::named("ncclReduce"), Some(Collective::Reduce)),
    (Function::named("ncclBroadcast"), Some(Collective::Broadcast)),
    (Function::named("ncclAllGather"), Some(Collective::AllGather)),
    (Function::named("ncclReduceScatter"), Some(Collective::ReduceScatter)),
    (Function::named("ncclGather"), Some(Collective::Gather)),
    (Function::named("ncclScatter"), Some(Collective::Scatter)),
    (Function::named("ncclAlltoAll"), None),
];
const BARRIER: Function = Function::named("barrier");
/// Thirty years, which keeps sums of deadlines from overflowing.
const SECONDS_MAX: f64 = 1e9;

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(SECONDS_MAX)).unwrap_or_default()
}

/// Gives the status of a call on a communicator. An error is put in the user's terms.
#[inline]
fn conclude(call: Call, comm: &Comm, result: Result<Status>) -> Status {
    let status = result.unwrap_or_else(|error| {
        call.failed(Some(&comm.watched), &error);
        remember(comm.watched.explain(call.place(), &error))
    });
    call.end(status != Status::SUCCESS);
    status
}

/// Runs the body of a call that the program has made, and that counts as one of `function`.
#[inline]
pub(super) fn program_call(
    handle: Handle,
    function: Function,
    site: Site,
    body: impl FnOnce(Call, &std::sync::Arc<Comm>) -> Result<()>,
) -> Status {
    handle.comm().map_or_else(remember, |comm| {
        let call = Call::begin(function, site);
        conclude(call, &comm, without_panic(|| call.apply_faults().and_then(|()| body(call, &comm))).map(Status::from))
    })
}

/// Makes a site that reads as `line`, for a call named `name`, which may be null. It is never freed.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_site(line: *const c_char, name: *const c_char) -> Site {
    // SAFETY: both are null or C strings.
    unsafe { Site::text(text(line).unwrap_or_default(), text(name)) }
}

/// Sets or removes the function that describes Python's threads.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_set_hook(hook: Option<DescribeThread>) {
    // SAFETY: the package keeps the function alive.
    unsafe { monitor::set_python_hook(hook) }
}

/// Says whether the checks that cost time are on.
#[unsafe(no_mangle)]
extern "C" fn ringlab_checks() -> bool {
    std::sync::LazyLock::force(&PLATFORM);
    monitor::checks()
}

/// See [`Call::set_quiet`].
#[unsafe(no_mangle)]
extern "C" fn ringlab_set_quiet(is_quiet: bool) -> bool {
    Call::current().set_quiet(is_quiet)
}

/// Names the next communicator that this thread makes. `name` may be null.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_name_next(noun: *const c_char, name: *const c_char) {
    // SAFETY: both are null or C strings.
    NEXT_NAME.set(unsafe { text(noun).map(|noun| (noun, text(name))) });
}

/// Changes how long a communicator's collectives may stall.
#[unsafe(no_mangle)]
extern "C" fn ringlab_set_timeout(comm: Handle, limit: f64) {
    comm.comm().iter().for_each(|comm| comm.watched.set_timeout(seconds(limit)));
}

/// Reports a finding of a rank. The kinds are a race, something unfinished and a misuse, counted from 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_report(kind: usize, rank: usize, message: *const c_char) {
    // SAFETY: it is null or a C string.
    let finding = [Kind::Race, Kind::Unfinished, Kind::Misuse].get(kind).zip(unsafe { text(message) });
    finding.into_iter().for_each(|(&kind, message)| monitor::report(Finding::new(kind, [rank], message)));
}

/// Gives this process's findings since the last call, one a line. The text lasts until this thread calls again.
#[unsafe(no_mangle)]
extern "C" fn ringlab_take_findings() -> *const c_char {
    thread_local!(static TEXT: RefCell<CString> = RefCell::default());
    let lines: String = monitor::take_findings().iter().map(|finding| format!("{finding}\n")).collect();
    TEXT.with_borrow_mut(|text| {
        *text = CString::new(lines).unwrap_or_default();
        text.as_ptr()
    })
}

/// See [`monitor::keep_going`].
#[unsafe(no_mangle)]
extern "C" fn ringlab_keep_going() {
    monitor::keep_going();
}

/// Runs one of [`COLLECTIVES`] on host memory. With a place for a `ticket` it runs in the background, after earlier such calls.
///
/// For an all-to-all, `count` is the address of four arrays with an element for each rank: the counts and the offsets of the
/// input, and those of the output. `shape` is 0, or a site that reads as the shape that all ranks should have.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_collective(
    handle: Handle,
    kind: usize,
    input: Input,
    output: Output,
    count: usize,
    code: c_int,
    op: c_int,
    root: c_int,
    site: Site,
    shape: Site,
    ticket: Option<&mut Ticket>,
) -> Status {
    let Some(&(function, collective)) = COLLECTIVES.get(kind) else {
        return remember(invalid("there is no such collective"));
    };
    program_call(handle, function, site, |call, comm| {
        let place = Place { input, output, stream: std::ptr::null_mut() };
        // SAFETY: the caller vouches for the arrays, and there is no stream.
        let request = unsafe {
            match collective {
                _ if function == BARRIER => None,
                Some(collective) => Some(spec(collective, count, code, op, root)(comm, place.stream)?),
                None => {
                    let (arrays, (_, ranks)) = (std::ptr::with_exposed_provenance::<usize>(count), comm.identity()?);
                    Some(all_to_all_v(
                        comm,
                        [0, 2].map(|first| (arrays.add(first * ranks), arrays.add((first + 1) * ranks))),
                        code,
                    )?)
                }
            }
        };
        request.iter().for_each(|request| call_log::operation(handle, comm, place, request));
        let (at, is_blocking) = (call.operation(&comm.watched, None, ticket.is_some()), ticket.is_none());
        if shape != Site::default() {
            comm.watched.note_shape(at, shape);
        }
        let barrier = || monitor::Operation {
            name: "barrier",
            count: 0,
            datatype: "",
            op: None,
            peer: None,
            is_blocking,
            is_tagged: false,
        };
        let record =
            call.record(&comm.watched, || request.as_ref().map_or_else(barrier, |it| it.describe(is_blocking)));
        request.iter().try_for_each(|_| place.check_stream(comm))?;
        // SAFETY: the caller keeps the buffers until the call or its request has ended.
        let operation = request.map_or_else(Operation::barrier, |request| unsafe { place.operation(request) });
        let operations = [operation.labelled(at.label())];
        let Some(place_for_ticket) = ticket else {
            call.keep(record);
            return comm.core.run(&operations);
        };
        let (ticket, own) = (comm.watched.open_request(at, record), comm.clone());
        *place_for_ticket = ticket;
        comm.background.push(move || own.watched.finish_request(ticket, without_panic(|| own.core.run(&operations))))
    })
}

/// Starts a tagged send of `data`, or with no data a receive. A receive takes a negative peer for any.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_transfer(
    handle: Handle,
    is_send: bool,
    data: *const u8,
    bytes: usize,
    datatype: *const c_char,
    peer: c_int,
    tag: i64,
    turn: Option<std::num::NonZeroU64>,
    site: Site,
    ticket: &mut Ticket,
) -> Status {
    let function = if is_send { const { Function::named("ncclSend") } } else { const { Function::named("ncclRecv") } };
    program_call(handle, function, site, |call, comm| {
        let ((rank, ranks), watched) = (comm.identity()?, &comm.watched);
        let peer = (is_send || peer >= 0).then(|| natural("the peer", peer)).transpose()?;
        if let Some(peer) = peer.filter(|&peer| peer >= ranks) {
            return Err(invalid(format_args!("rank {peer} does not exist among {ranks} ranks")));
        }
        let at = call.operation(watched, Some(Transfer { peer: peer.unwrap_or(rank), is_send }), true);
        let name = if is_send { "send" } else { "recv" };
        let describe = || monitor::Operation {
            name,
            count: bytes,
            datatype: DataType::U8.name(),
            op: None,
            peer,
            is_blocking: false,
            is_tagged: true,
        };
        // SAFETY: it is a C string.
        let (record, datatype) = (call.record(watched, describe), unsafe { text(datatype) }.unwrap_or_default());
        let contents = Contents { bytes, datatype, turn };
        *ticket = match peer.filter(|_| is_send) {
            // SAFETY: the caller vouches for the data.
            Some(peer) => watched.send(at, peer, tag, contents, unsafe { array("the data", data, bytes) }?, record),
            None => watched.recv(at, peer, tag, contents, record),
        };
        Ok(())
    })
}

/// Waits for a request for at most `time` seconds, and gives `ncclInProgress` if it has not ended. Unless the program
/// `has_limit` of its own, the caller will wait on. With a `time_out` above 0, not to have ended is that time-out.
#[unsafe(no_mangle)]
extern "C" fn ringlab_wait(handle: Handle, ticket: Ticket, time: f64, has_limit: bool, time_out: f64) -> Status {
    handle.comm().map_or_else(remember, |comm| {
        let waited = without_panic(|| match comm.watched.wait(ticket, seconds(time), has_limit)? {
            true => Ok(Status::SUCCESS),
            false if time_out > 0.0 => Err(comm.watched.time_out(ticket, seconds(time_out))),
            false => Ok(Status::IN_PROGRESS),
        });
        match waited {
            // A limit that the program gave this one wait is the program's business.
            Err(error) if has_limit && time_out > 0.0 => {
                remember(comm.watched.explain(Call::current().place(), &error))
            }
            waited => conclude(Call::current(), &comm, waited),
        }
    })
}

/// Forgets a request. If it is a receive that has ended, copies its data to `output` and gives its sender.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_close(handle: Handle, ticket: Ticket, output: *mut u8) -> usize {
    let (sender, data) = handle.comm().ok().and_then(|comm| comm.watched.close_request(ticket)).unwrap_or_default();
    if !output.is_null() {
        // SAFETY: the output has as many bytes as the receive said, and the receive took no other number.
        unsafe { output.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
    }
    sender
}
