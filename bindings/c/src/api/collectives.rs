//! Collectives, send and receive.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use ringlab_comm::{Block, Collective, Progress, Result, Spec};
use ringlab_monitor::Call;

use crate::arguments::{array, natural, non_null};
use crate::bias::GroupedBias;
use crate::boundary::export;
use crate::comm::Comm;
use crate::handle::Handle;
use crate::reduction::reduction;
use crate::request::{Place, Request, Stream};
use crate::{call_log, group};

pub(super) type Input = *const c_void;
pub(super) type Output = *mut c_void;

/// Stands for the reduction or the root of a collective that has none.
pub(super) const UNUSED: c_int = 0;

export! {
    /// Reduces all ranks' inputs into every rank's output.
    fn ncclAllReduce(input: Input, output: Output, count: usize, code: c_int, op: c_int, comm: Handle, stream: Stream) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::AllReduce, count, code, op, UNUSED)) }
    }

    /// Reduces all ranks' inputs into the root's output.
    fn ncclReduce(
        input: Input, output: Output, count: usize, code: c_int, op: c_int, root: c_int, comm: Handle, stream: Stream,
    ) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::Reduce, count, code, op, root)) }
    }

    /// Reduces all ranks' inputs, and gives each rank one block of the result.
    fn ncclReduceScatter(
        input: Input, output: Output, count: usize, code: c_int, op: c_int, comm: Handle, stream: Stream,
    ) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::ReduceScatter, count, code, op, UNUSED)) }
    }

    /// Copies the root's input to every rank's output.
    fn ncclBroadcast(
        input: Input, output: Output, count: usize, code: c_int, root: c_int, comm: Handle, stream: Stream,
    ) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::Broadcast, count, code, UNUSED, root)) }
    }

    /// A broadcast in place.
    fn ncclBcast(buffer: Output, count: usize, code: c_int, root: c_int, comm: Handle, stream: Stream) {
        let place = Place { input: buffer, output: buffer, stream };
        // SAFETY: the caller vouches for the buffer.
        unsafe { issue(comm, place, spec(Collective::Broadcast, count, code, UNUSED, root)) }
    }

    /// Gives every rank all ranks' inputs, in rank order.
    fn ncclAllGather(input: Input, output: Output, count: usize, code: c_int, comm: Handle, stream: Stream) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::AllGather, count, code, UNUSED, UNUSED)) }
    }

    /// Sends one block to each rank, and receives one from each.
    fn ncclAlltoAll(input: Input, output: Output, count: usize, code: c_int, comm: Handle, stream: Stream) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::AllToAll, count, code, UNUSED, UNUSED)) }
    }

    /// RCCL's older spelling of [`ncclAlltoAll()`].
    fn ncclAllToAll(input: Input, output: Output, count: usize, code: c_int, comm: Handle, stream: Stream) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::AllToAll, count, code, UNUSED, UNUSED)) }
    }

    /// Gives the root all ranks' inputs, in rank order.
    fn ncclGather(input: Input, output: Output, count: usize, code: c_int, root: c_int, comm: Handle, stream: Stream) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::Gather, count, code, UNUSED, root)) }
    }

    /// Gives each rank one block of the root's input.
    fn ncclScatter(input: Input, output: Output, count: usize, code: c_int, root: c_int, comm: Handle, stream: Stream) {
        // SAFETY: the caller vouches for the buffers.
        unsafe { issue(comm, Place { input, output, stream }, spec(Collective::Scatter, count, code, UNUSED, root)) }
    }

    /// An all-to-all whose blocks have their own counts and offsets.
    fn ncclAlltoAllv(
        input: Input, input_counts: *const usize, input_offsets: *const usize,
        output: Output, output_counts: *const usize, output_offsets: *const usize,
        code: c_int, comm: Handle, stream: Stream,
    ) {
        let arrays = [(input_counts, input_offsets), (output_counts, output_offsets)];
        // SAFETY: the caller vouches for the buffers and the arrays.
        unsafe { issue(comm, Place { input, output, stream }, |comm, _| all_to_all_v(comm, arrays, code)) }
    }

    /// RCCL's older spelling of [`ncclAlltoAllv()`].
    fn ncclAllToAllv(
        input: Input, input_counts: *const usize, input_offsets: *const usize,
        output: Output, output_counts: *const usize, output_offsets: *const usize,
        code: c_int, comm: Handle, stream: Stream,
    ) {
        let arrays = [(input_counts, input_offsets), (output_counts, output_offsets)];
        // SAFETY: the caller vouches for the buffers and the arrays.
        unsafe { issue(comm, Place { input, output, stream }, |comm, _| all_to_all_v(comm, arrays, code)) }
    }

    /// An all-reduce with which each rank then reduces a `bias` of its own.
    fn ncclAllReduceWithBias(
        input: Input, output: Output, count: usize, code: c_int, op: c_int, comm: Handle, stream: Stream, bias: Input,
    ) {
        group::member(|| {
            let (handle, comm) = (comm, comm.comm()?);
            comm.check_open()?;
            let spec = Spec::new(Collective::AllReduce, count, comm.datatype(code)?);
            // SAFETY: the caller vouches for the stream and the buffers.
            unsafe {
                let spec = spec.with_op(reduction(&comm, op, spec.datatype, stream)?);
                let place = Place { input, output, stream };
                call_log::operation(handle, &comm, place, &Request::Collective(spec));
                place.check_stream(&comm)?;
                let label = Request::Collective(spec).announce(&comm, place).label();
                // The call waits for its stream, so it cannot race with later work.
                Call::current().forget_buffers(&comm.watched);
                let stream = stream.expose_provenance();
                if comm.options.blocking && !group::is_open() {
                    return comm.core.all_reduce_with_bias(spec, input.cast(), output.cast(), bias.cast(), stream).map(|()| Progress::Idle);
                }
                let mut operation = place.operation(Request::Collective(spec)).labelled(label);
                place.check_stream(&comm).and_then(|()| comm.check(&mut operation))?;
                (count > 0).then(|| non_null("the bias", bias)).transpose()?;
                let mut pushed = Ok(());
                let progress = group::add(|group| {
                    pushed = group.operations.push(handle.0, comm.options.blocking, operation, stream);
                    group.biases.extend(pushed.is_ok().then_some(GroupedBias { comm: handle, spec, place, bias: bias.cast() }));
                });
                pushed.and(progress)
            }
        })
    }

    /// Sends to a peer's next receive from this rank.
    fn ncclSend(input: Input, count: usize, code: c_int, peer: c_int, comm: Handle, stream: Stream) {
        let request = |comm: &Comm, _| Ok(Request::Send { peer: natural("the peer", peer)?, datatype: comm.datatype(code)?, count });
        // SAFETY: the caller vouches for the buffer.
        unsafe { issue(comm, Place { input, output: null_mut(), stream }, request) }
    }

    /// Receives a peer's next send to this rank.
    fn ncclRecv(output: Output, count: usize, code: c_int, peer: c_int, comm: Handle, stream: Stream) {
        let request = |comm: &Comm, _| Ok(Request::Recv { peer: natural("the peer", peer)?, datatype: comm.datatype(code)?, count });
        // SAFETY: the caller vouches for the buffer.
        unsafe { issue(comm, Place { input: null(), output, stream }, request) }
    }
}

/// Runs an operation, starts it in the background, or adds it to the open group.
///
/// # Safety
/// As for [`Place::operation`].
#[inline]
pub(super) unsafe fn issue(
    handle: Handle,
    place: Place,
    request: impl FnOnce(&Comm, Stream) -> Result<Request>,
) -> Result<Progress> {
    group::member(|| {
        let comm = handle.comm()?;
        comm.check_open()?;
        let request = request(&comm, place.stream)?;
        call_log::operation(handle, &comm, place, &request);
        let label = request.announce(&comm, place).label();
        place.check_stream(&comm)?;
        // SAFETY: the caller vouches for the buffers.
        let mut operation = unsafe { place.operation(request) }.labelled(label);
        let stream = place.stream.expose_provenance();
        if comm.options.blocking && !group::is_open() {
            // SAFETY: the caller vouches for the stream too.
            let launch = || unsafe { comm.core.launch(std::slice::from_ref(&operation), stream) };
            comm.usage.launching(&comm.watched, launch)?;
            comm.check_launch(false);
            return Ok(Progress::Idle);
        }
        comm.check(&mut operation)?;
        if group::is_open() {
            let push =
                |group: &mut group::Group| group.operations.push(handle.0, comm.options.blocking, operation, stream);
            return group::with_open(push).transpose().map(|_| Progress::Idle);
        }
        // SAFETY: as above.
        unsafe { comm.core.start_launch(vec![operation], stream) }?;
        // A call that does not block needs no group to drive several ranks.
        comm.check_launch(true);
        Ok(comm.usage.give(Progress::InProgress))
    })
}

/// # Safety
/// The result is called only with a stream that is null or one of the communicator's GPU.
#[inline]
pub(super) unsafe fn spec(
    collective: Collective,
    count: usize,
    code: c_int,
    op: c_int,
    root: c_int,
) -> impl Fn(&Comm, Stream) -> Result<Request> {
    #[inline(always)]
    move |comm, stream| {
        let spec = Spec::new(collective, count, comm.datatype(code)?).with_root(natural("the root", root)?);
        // SAFETY: the caller vouches for the stream.
        Ok(Request::Collective(spec.with_op(unsafe { reduction(comm, op, spec.datatype, stream) }?)))
    }
}

/// `arrays` are the counts and the offsets, of the input and of the output.
///
/// # Safety
/// Each is null or has an element for every rank.
pub(super) unsafe fn all_to_all_v(
    comm: &Comm,
    arrays: [(*const usize, *const usize); 2],
    code: c_int,
) -> Result<Request> {
    let (_, ranks) = comm.identity()?;
    let [send, recv] = arrays.map(|(counts, offsets)| -> Result<Vec<Block>> {
        // SAFETY: the caller vouches for them.
        let (counts, offsets) =
            unsafe { (array("a list of counts", counts, ranks)?, array("a list of offsets", offsets, ranks)?) };
        Ok(counts.iter().zip(offsets).map(|(&count, &offset)| Block { offset, count }).collect())
    });
    Ok(Request::AllToAllV { datatype: comm.datatype(code)?, send: send?, recv: recv? })
}
