//! The one place where a caller's pointers and stream become operations.

use std::ffi::{c_int, c_void};

use ringlab_base::bytes::zeros;
use ringlab_comm::{Block, Buffers, DataType, Operation, ReduceOp, Result, Scalar, Spec};
use ringlab_reduce::{Local, Reducer};

use crate::arguments::{invalid, misuse, non_null};
use crate::comm::Comm;
use crate::{gpu, group};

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
        if !self.stream.is_null() && comm.options.gpu.is_none() {
            return Err(gpu::absence());
        }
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

    /// Runs an all-reduce, and then the host reduces the bias into the result, with neither scaling nor averaging.
    ///
    /// # Safety
    /// As for [`Self::operation`], and `bias` is null or as long as the output.
    pub(crate) unsafe fn run_with_bias(self, comm: &Comm, spec: Spec, bias: *const c_void) -> Result<()> {
        // SAFETY: the caller vouches for the buffers.
        let operation = unsafe { self.operation(comm, Request::Collective(spec))? };
        comm.check(&operation)?;
        let (queue, bytes) = (comm.queue(self.stream), spec.count * spec.datatype.size_bytes());
        let (mut addend, mut result) = (zeros(bytes, "a bias")?, zeros(bytes, "a bias")?);
        // SAFETY: the caller vouches for the buffers and the stream. The bias is read first, as it may be the output.
        unsafe {
            if bytes == 0 {
                return comm.run(&[operation], queue.stream);
            }
            queue.copy_now(addend.as_mut_ptr(), non_null("the bias", bias)?.as_ptr().cast(), bytes)?;
            comm.run(&[operation], queue.stream)?;
            queue.copy_now(result.as_mut_ptr(), self.output.cast(), bytes)?;
            Reducer::new(spec.datatype, spec.op, 1).combine(&mut result, &addend, Local::PartialInPlace);
            queue.copy_now(self.output.cast(), result.as_ptr(), bytes)?;
        }
        comm.core.status().map(drop)
    }
}

/// A pre-multiplied sum that a program has created.
#[derive(Clone, Copy)]
pub(crate) struct Operator {
    pub(crate) datatype: DataType,
    pub(crate) factor: Factor,
}

#[derive(Clone, Copy)]
pub(crate) enum Factor {
    Value(Scalar),
    /// The address from which each collective reads it.
    At(usize),
}

/// # Safety
/// `address` is that of one element, and the stream is the GPU's.
pub(crate) unsafe fn read_scalar(queue: gpu::Queue<'_>, address: usize, datatype: DataType) -> Result<Scalar> {
    let (mut element, bytes) = ([0; 8], datatype.size_bytes());
    // SAFETY: the caller vouches for it, and no element is larger.
    unsafe { queue.copy_now(element.as_mut_ptr(), std::ptr::with_exposed_provenance(address), bytes) }?;
    Ok(Scalar::from_bytes(&element[..bytes]))
}

/// The reduction that a `ncclRedOp_t` stands for on this communicator.
///
/// # Safety
/// The stream is null or one of the communicator's GPU.
#[inline]
pub(crate) unsafe fn reduction(comm: &Comm, code: c_int, datatype: DataType, stream: Stream) -> Result<ReduceOp> {
    // SAFETY: the caller vouches for the stream.
    ReduceOp::from_code(code.cast_unsigned()).map_or_else(|| unsafe { created(comm, code, datatype, stream) }, Ok)
}

/// # Safety
/// As for [`reduction`].
#[inline(never)]
unsafe fn created(comm: &Comm, code: c_int, datatype: DataType, stream: Stream) -> Result<ReduceOp> {
    let found = comm.operators.lock().get(&code).copied();
    let operator = found.ok_or_else(|| invalid(format_args!("{code} is no reduction of this communicator")))?;
    if operator.datatype != datatype {
        return Err(invalid(format_args!("the reduction was created for {}, not {datatype}", operator.datatype)));
    }
    Ok(ReduceOp::PreMulSum(match operator.factor {
        Factor::Value(scalar) => scalar,
        Factor::At(address) => {
            if group::with_open(|group| group.writes(&(address..address + datatype.size_bytes()))) == Some(true) {
                return Err(misuse(
                    "an earlier call of the group writes the reduction's scalar; end the group between them",
                ));
            }
            if !comm.options.blocking {
                comm.core.wait()?;
            }
            // SAFETY: whoever created the operator keeps its scalar alive while it is used.
            unsafe { read_scalar(comm.queue(stream), address, datatype) }?
        }
    }))
}
