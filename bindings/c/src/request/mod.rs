//! The one place where a caller's pointers and stream become operations.

mod buffers;

use std::ffi::c_void;

use ringlab_comm::{Block, Buffers, DataType, Operation, ReduceOp, Result, Spec};
use ringlab_monitor::{self as monitor, Call, Transfer};

use crate::comm::Comm;
use crate::gpu;

/// `cudaStream_t` or `hipStream_t`.
pub(crate) type Stream = *mut c_void;

/// What is to be done with a call's buffers.
pub(crate) enum Request {
    Collective(Spec),
    AllToAllV { datatype: DataType, send: Vec<Block>, recv: Vec<Block> },
    Send { peer: usize, datatype: DataType, count: usize },
    Recv { peer: usize, datatype: DataType, count: usize },
}

impl Request {
    /// Tells the monitor of the operation, and gives the place of its call.
    #[inline(always)]
    pub(crate) fn announce(&self, comm: &Comm, place: Place) -> monitor::Place {
        let transfer = match *self {
            Self::Send { peer, .. } => Some(Transfer { peer, is_send: true }),
            Self::Recv { peer, .. } => Some(Transfer { peer, is_send: false }),
            _ => None,
        };
        let (call, is_blocking) = (Call::current(), comm.options.blocking);
        let at = call.operation(&comm.watched, transfer, !is_blocking || comm.options.gpu.is_some());
        transfer.inspect(|&transfer| comm.watched.count_in_totals(at, transfer));
        call.keep(call.record(&comm.watched, || self.describe(is_blocking)));
        buffers::check(comm, at, place, self);
        at
    }

    /// The operation, for a trace or a recording.
    #[cold]
    pub(crate) fn describe(&self, is_blocking: bool) -> monitor::Operation {
        let (name, count, datatype, op, peer) = match *self {
            Self::Collective(Spec { collective, count, datatype, op, root, .. }) => {
                let op = ReduceOp::name_of_code(op.code()).filter(|_| collective.reduces());
                (collective.name(), count, datatype, op, collective.has_root().then_some(root))
            }
            Self::AllToAllV { datatype, ref send, .. } => {
                ("all-to-all-v", send.iter().map(|block| block.count).max().unwrap_or(0), datatype, None, None)
            }
            Self::Send { peer, datatype, count } => ("send", count, datatype, None, Some(peer)),
            Self::Recv { peer, datatype, count } => ("recv", count, datatype, None, Some(peer)),
        };
        monitor::Operation { name, count, datatype: datatype.name(), op, peer, is_blocking, is_tagged: false }
    }
}

/// Where a call's data is, and when it may be touched.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) input: *const c_void,
    pub(crate) output: *mut c_void,
    pub(crate) stream: Stream,
}

impl Place {
    /// # Safety
    /// As for [`Buffers::raw`].
    #[inline(always)]
    pub(crate) unsafe fn operation(self, request: Request) -> Operation<'static> {
        let (input, output) = (self.input.cast(), self.output.cast());
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            match request {
                Request::Collective(spec) => Operation::collective(spec, Buffers::raw(input, output)),
                Request::AllToAllV { datatype, send, recv } => {
                    Operation::all_to_all_v(datatype, send, recv, Buffers::raw(input, output))
                }
                Request::Send { peer, datatype, count } => Operation::send_raw(peer, datatype, input, count),
                Request::Recv { peer, datatype, count } => Operation::recv_raw(peer, datatype, output, count),
            }
        }
    }

    /// Refuses a stream where there is no GPU.
    #[inline]
    pub(crate) fn check_stream(self, comm: &Comm) -> Result<()> {
        if !self.stream.is_null() && comm.options.gpu.is_none() { Err(gpu::absence()) } else { Ok(()) }
    }
}
