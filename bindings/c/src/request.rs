//! The one place where a caller's pointers and stream become operations.

use std::ffi::c_void;

use ringlab_comm::{Block, Buffers, DataType, Operation, Result, Spec};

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
    pub(crate) unsafe fn operation(self, comm: &Comm, request: Request) -> Result<Operation<'static>> {
        self.check_stream(comm)?;
        let (input, output) = (self.input.cast(), self.output.cast());
        // SAFETY: the caller vouches for the buffers.
        Ok(unsafe {
            match request {
                Request::Collective(spec) => Operation::collective(spec, Buffers::raw(input, output)),
                Request::AllToAllV { datatype, send, recv } => {
                    Operation::all_to_all_v(datatype, send, recv, Buffers::raw(input, output))
                }
                Request::Send { peer, datatype, count } => Operation::send_raw(peer, datatype, input, count),
                Request::Recv { peer, datatype, count } => Operation::recv_raw(peer, datatype, output, count),
            }
        })
    }

    /// Refuses a stream where there is no GPU.
    #[inline]
    pub(crate) fn check_stream(self, comm: &Comm) -> Result<()> {
        if !self.stream.is_null() && comm.options.gpu.is_none() { Err(gpu::absence()) } else { Ok(()) }
    }
}
