//! RCCL's all-reduce with a bias.

use ringlab_base::Result;
use ringlab_base::bytes::zeros;
use ringlab_gpu::DeviceAddress;
use ringlab_reduce::{Local, Reducer};

use super::{Driver, Launcher, Part, copy_in_stream_order, launch};
use crate::BoxFuture;
use crate::errors::invalid;
use crate::operation::{Buffers, Operation, Spec};

/// A bias that the host reduces into the result of an all-reduce, with neither scaling nor averaging.
pub struct Bias {
    spec: Spec,
    output: DeviceAddress,
    stream: usize,
    addend: Vec<u8>,
}

impl Bias {
    /// Reads the bias once the stream has run its work. That is before the all-reduce, as the bias may be the output.
    ///
    /// # Safety
    /// The all-reduce has been checked, and may be launched on the stream. `bias` is null or as long as the output.
    pub unsafe fn read(
        launcher: &Launcher,
        spec: Spec,
        output: *mut u8,
        bias: *const u8,
        stream: usize,
    ) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let bytes = spec.count * spec.datatype.size_bytes();
            if bias.is_null() && bytes > 0 {
                return Err(invalid("the bias is a null pointer"));
            }
            let mut addend = zeros(bytes, "a bias")?;
            // SAFETY: the caller vouches for the bias and the stream.
            unsafe { copy(launcher, stream, addend.as_mut_ptr(), bias, bytes) }.await?;
            Ok(Self { spec, output: DeviceAddress::of(output), stream, addend })
        })
    }

    /// Waits for the stream, and reduces the bias into the output.
    ///
    /// # Safety
    /// The all-reduce has been launched, and its output and its stream are still valid.
    pub unsafe fn add(self, launcher: &Launcher) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let Self { spec, output, stream, addend } = self;
            let bytes = addend.len();
            let mut result = zeros(bytes, "a bias")?;
            // SAFETY: the caller vouches for the output and the stream.
            unsafe {
                copy(launcher, stream, result.as_mut_ptr(), output.as_ptr(), bytes).await?;
                Reducer::new(spec.datatype, spec.op, 1).combine(&mut result, &addend, Local::PartialInPlace);
                copy(launcher, stream, output.as_ptr(), result.as_ptr(), bytes).await
            }
        })
    }
}

/// Runs an all-reduce, and then adds a [`Bias`].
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
        let report = |error| launcher.report(&operations, error);
        // SAFETY: the caller vouches for the buffers and the stream.
        unsafe {
            let bias = Bias::read(launcher, spec, output, bias, stream).await.map_err(report)?;
            launch(&[Part { driver, operations: &operations, streams: &streams }]).await?;
            bias.add(launcher).await.map_err(report)?;
        }
        driver.check().map_err(report)
    })
}

/// # Safety
/// As for [`copy_in_stream_order`], unless there are no bytes.
async unsafe fn copy(launcher: &Launcher, stream: usize, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
    let runtime = launcher.seams.device.and_then(|_| launcher.seams.gpu_runtime().ok());
    let gpu = runtime.as_deref().map(|runtime| (runtime, launcher.stream(stream)));
    // SAFETY: the contracts are the same.
    if bytes == 0 { Ok(()) } else { unsafe { copy_in_stream_order(gpu, to, from, bytes) }.await }
}
