//! The one place where a caller's pointers and stream become operations.

use std::ffi::{c_int, c_void};

use ringlab_comm::{Block, Buffers, DataType, Operation, ReduceOp, Result, Scalar, Spec};
use ringlab_reduce::{Local, Reducer};

use crate::arguments::{array, invalid, misuse};
use crate::comm::Comm;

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
    #[inline]
    pub(crate) unsafe fn operation(self, request: Request) -> Result<Operation<'static>> {
        if !self.stream.is_null() {
            return Err(misuse("streams are not supported: pass host buffers and a null stream"));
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

    /// Runs an all-reduce, and then reduces the bias into the result, with neither scaling nor averaging.
    ///
    /// # Safety
    /// As for [`Self::operation`], and `bias` is null or as long as the output.
    pub(crate) unsafe fn run_with_bias(self, comm: &Comm, spec: Spec, bias: *const c_void) -> Result<()> {
        // SAFETY: the caller vouches for the buffers.
        let operation = unsafe { self.operation(Request::Collective(spec))? };
        comm.check(&operation)?;
        let bytes = spec.count * spec.datatype.size_bytes();
        // SAFETY: the caller vouches for it. It is copied because it may be the output.
        let bias = unsafe { array("the bias", bias.cast::<u8>(), bytes)? }.to_vec();
        comm.core.run(&[operation])?;
        if bytes > 0 {
            // SAFETY: the operation has just written it.
            let output = unsafe { std::slice::from_raw_parts_mut(self.output.cast(), bytes) };
            Reducer::new(spec.datatype, spec.op, 1).combine(output, &bias, Local::PartialInPlace);
        }
        Ok(())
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
/// `address` is that of one element.
pub(crate) unsafe fn read_scalar(address: usize, datatype: DataType) -> Scalar {
    let start = std::ptr::with_exposed_provenance(address);
    // SAFETY: the caller vouches for it.
    Scalar::from_bytes(unsafe { std::slice::from_raw_parts(start, datatype.size_bytes()) })
}

/// The reduction that a `ncclRedOp_t` stands for on this communicator.
#[inline]
pub(crate) fn reduction(comm: &Comm, code: c_int, datatype: DataType) -> Result<ReduceOp> {
    if let Some(op) = ReduceOp::from_code(code.cast_unsigned()) {
        return Ok(op);
    }
    let found = comm.operators.lock().get(&code).copied();
    let operator = found.ok_or_else(|| invalid(format_args!("{code} is no reduction of this communicator")))?;
    if operator.datatype != datatype {
        return Err(invalid(format_args!("the reduction was created for {}, not {datatype}", operator.datatype)));
    }
    Ok(ReduceOp::PreMulSum(match operator.factor {
        Factor::Value(scalar) => scalar,
        // SAFETY: whoever created the operator keeps its scalar alive while it is used.
        Factor::At(address) => unsafe { read_scalar(address, datatype) },
    }))
}
