//! NCCL's puts and signals.

use std::ffi::{c_int, c_uint, c_void};

use ringlab_comm::rma::{self, Completion, Op, Queue, Target};
use ringlab_comm::{Progress, Result};
use ringlab_gpu::DeviceAddress;
use ringlab_monitor::Call;

use crate::arguments::{array, invalid, natural, non_null};
use crate::boundary::export;
use crate::comm::Comm;
use crate::handle::Handle;
use crate::request::Stream;
use crate::{gpu, group, window};

/// `ncclWaitSignalDesc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WaitSignal {
    count: c_int,
    peer: c_int,
    signal: c_int,
    context: c_int,
}

export! {
    /// Writes to a peer's part of a window, and then signals the peer.
    fn ncclPutSignal(
        input: *const c_void, count: usize, code: c_int, peer: c_int, window: Handle, offset: usize,
        signal: c_int, context: c_int, flags: c_uint, comm: Handle, stream: Stream,
    ) {
        group::member(|| {
            let (handle, comm) = (comm, comm.comm()?);
            let (peer, index) = signal_of(&comm, peer, signal, context, flags)?;
            let bytes = count.checked_mul(comm.datatype(code)?.size_bytes());
            let bytes = bytes.ok_or_else(|| invalid(format_args!("{count} elements are too many")))?;
            let (window, from) = check_source(&comm, window, input, bytes)?;
            let put = Op::Put { to: Target { rank: peer, window, offset }, from, bytes, completion: Completion::Local };
            // SAFETY: the source lies in a window, and the caller vouches for the stream.
            unsafe { issue(handle, &comm, &[put, Op::Signal { peer, index }], stream) }
        })
    }

    /// Signals a peer, after all earlier puts to it.
    fn ncclSignal(peer: c_int, signal: c_int, context: c_int, flags: c_uint, comm: Handle, stream: Stream) {
        group::member(|| {
            let (handle, comm) = (comm, comm.comm()?);
            let (peer, index) = signal_of(&comm, peer, signal, context, flags)?;
            // SAFETY: the caller vouches for the stream.
            unsafe { issue(handle, &comm, &[Op::Signal { peer, index }], stream) }
        })
    }

    /// Waits for more signals of some peers than earlier such calls have.
    fn ncclWaitSignal(count: c_int, signals: *mut WaitSignal, comm: Handle, stream: Stream) {
        group::member(|| {
            let (handle, comm) = (comm, comm.comm()?);
            let wait = |&WaitSignal { count, peer, signal, context }| {
                let (peer, index) = signal_of(&comm, peer, signal, context, 0)?;
                let count = u64::try_from(count).ok().filter(|&count| count > 0).ok_or_else(|| invalid(format_args!("opCnt is {count}, and must be at least 1")))?;
                Ok(Op::WaitSignal { peer, index, count })
            };
            // SAFETY: the caller vouches for the descriptors and the stream.
            unsafe {
                match array("the list of descriptors", signals, natural("the number of descriptors", count)?)? {
                    [] => Err(invalid("there is no descriptor")),
                    [only] => issue(handle, &comm, &[wait(only)?], stream),
                    all => issue(handle, &comm, &all.iter().map(wait).collect::<Result<Vec<_>>>()?, stream),
                }
            }
        })
    }
}

/// The peer, and the signal's number among those of all contexts.
#[inline]
fn signal_of(comm: &Comm, peer: c_int, signal: c_int, context: c_int, flags: c_uint) -> Result<(usize, usize)> {
    let below = |name: &str, value: c_int, limit: usize, limit_name: &str| {
        let value = natural(name, value)?;
        if value < limit {
            Ok(value)
        } else {
            Err(invalid(format_args!("{name} is {value}, and {limit_name} is {limit}")))
        }
    };
    if flags != 0 {
        return Err(invalid(format_args!("the flags are {flags:#x}, and must be 0")));
    }
    let (contexts, signals) = (comm.options.rma_contexts, comm.options.rma_signals);
    let index = below("the context", context, contexts, "numRmaCtx")? * signals
        + below("the signal", signal, signals, "numRmaSig")?;
    Ok((below("the peer", peer, comm.identity()?.1, "the number of ranks")?, index))
}

/// The peer's window, and the source if that lies in a symmetric window.
#[inline]
fn check_source(
    comm: &Comm,
    window: Handle,
    input: *const c_void,
    bytes: usize,
) -> Result<(rma::WindowId, DeviceAddress)> {
    let (windows, start) = (comm.windows.lock(), non_null("the source", input)?.as_ptr());
    let id = windows.get(&window).ok_or_else(|| window::unknown(window))?.id;
    let mut around = windows.values().filter(|it| it.is_symmetric && it.addresses.contains(&start.addr())).peekable();
    if around.peek().is_none() {
        return Err(invalid("the source lies in no window that has NCCL_WIN_COLL_SYMMETRIC"));
    }
    match around.any(|it| bytes <= it.addresses.end - start.addr()) {
        true => Ok((id, DeviceAddress::of(start))),
        false => Err(invalid(format_args!("the source of {bytes} bytes passes the end of its window"))),
    }
}

/// Runs a call, starts it in the background, or adds it to the open group.
///
/// # Safety
/// The local buffers are valid, and the stream is null or one of the communicator's GPU.
#[inline]
unsafe fn issue(handle: Handle, comm: &Comm, mut ops: &[Op], stream: Stream) -> Result<Progress> {
    comm.check_open()?;
    let is_on_host = |comm: &Comm| {
        let windows = comm.windows.lock();
        !windows.is_empty() && windows.values().all(|window| window.is_on_host)
    };
    let queue = match (&comm.options.gpu, stream.is_null()) {
        (None, false) => return Err(gpu::absence()),
        (Some(_), is_null) if !is_null || !is_on_host(comm) => Queue::Stream(stream.expose_provenance()),
        _ => Queue::Host,
    };
    if queue == Queue::Host && !group::is_open() {
        // SAFETY: the contracts are the same.
        ops = &ops[unsafe { comm.core.run_one_sided_now(ops) }.0..];
    }
    match ops.first() {
        None => return Ok(Progress::Idle),
        // A call in a group is refused now, so that none of the group runs.
        Some(&Op::Put { to, bytes, .. }) => drop(comm.core.window_view(to, bytes)?),
        Some(_) => {}
    }
    let call = rma::Call { ops: ops.to_vec(), queue, label: Call::current().place().label(), has_other_sync: true };
    group::add(|group| group.one_sided.push((handle, call)))
}
