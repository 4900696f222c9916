//! RCCL's all-reduce with a bias.

use ringlab_base::Result;
use ringlab_base::bytes::zeros;
use ringlab_reduce::{Local, Reducer};

use super::{Driver, Part, copy_in_stream_order, launch};
use crate::BoxFuture;
use crate::errors::invalid;
use crate::operation::{Buffers, Operation, Spec};

/// Runs an all-reduce, and then the host reduces `bias` into the result, with neither scaling nor averaging.
///
/// # Safety
/// As for [`launch`] with [`Buffers::raw`], and `bias` is null or as long as the output.
pub unsafe fn all_reduce_with_bias(
    driver: &dyn Driver,
    spec: Spec,
    input: *const u8,
    output: *mut u8,
    bias: *const u8,
    stream: usize,
) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let Some(launcher) = driver.launcher() else { return driver.try_lock().map(drop) };
        // SAFETY: the caller vouches for the buffers.
        let operation = Operation::collective(spec, unsafe { Buffers::raw(input, output) });
        let (operations, streams) = ([operation.checked(launcher.rank, launcher.ranks)?], [stream]);
        let (part, bytes) =
            ([Part { driver, operations: &operations, streams: &streams }], spec.count * spec.datatype.size_bytes());
        let report = |error| launcher.report(&operations, error);
        if bias.is_null() && bytes > 0 {
            return Err(report(invalid("the bias is a null pointer")));
        }
        let runtime = launcher.seams.device.and_then(|_| launcher.seams.gpu_runtime().ok());
        let gpu = runtime.as_deref().map(|runtime| (runtime, launcher.stream(stream)));
        let (mut addend, mut result) = (zeros(bytes, "a bias")?, zeros(bytes, "a bias")?);
        // SAFETY: the caller vouches for the buffers and the stream.
        unsafe {
            if bytes == 0 {
                return launch(&part).await;
            }
            // The bias is read first, as it may be the output.
            copy_in_stream_order(gpu, addend.as_mut_ptr(), bias, bytes).await.map_err(report)?;
            launch(&part).await?;
            copy_in_stream_order(gpu, result.as_mut_ptr(), output, bytes).await.map_err(report)?;
            Reducer::new(spec.datatype, spec.op, 1).combine(&mut result, &addend, Local::PartialInPlace);
            copy_in_stream_order(gpu, output, result.as_ptr(), bytes).await.map_err(report)?;
        }
        driver.check().map_err(report)
    })
}
