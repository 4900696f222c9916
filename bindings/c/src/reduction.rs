//! `ncclRedOp_t`: the built-in reductions, and those that a program has created.

use std::ffi::c_int;

use ringlab_comm::{DataType, ReduceOp, Result, Scalar};

use crate::arguments::{invalid, misuse};
use crate::comm::{Comm, Factor};
use crate::group;
use crate::request::Stream;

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
            if group::with_open(|group| group.operations.writes(&(address..address + datatype.size_bytes())))
                == Some(true)
            {
                return Err(misuse(
                    "an earlier call of the group writes the reduction's scalar; end the group between them",
                ));
            }
            if !comm.options.blocking {
                comm.core.wait()?;
            }
            let element = &mut [0; 8][..datatype.size_bytes()];
            let (stream, address) = (stream.expose_provenance(), std::ptr::with_exposed_provenance(address));
            // SAFETY: whoever created the operator keeps its scalar alive while it is used.
            unsafe { comm.options.platform().read_after(stream, address, element) }?;
            Scalar::from_bytes(element)
        }
    }))
}
