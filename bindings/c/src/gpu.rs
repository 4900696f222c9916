//! What the C API itself asks of the GPU runtime.

use ringlab_comm::{Error, Result};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, Residence, Stream};

use crate::PLATFORM;
use crate::arguments::{invalid, misuse};

/// How many GPUs this process sees.
pub(crate) fn count() -> usize {
    PLATFORM.gpu_runtime().and_then(|runtime| runtime.device_count()).unwrap_or(0)
}

/// The calling thread's GPU, unless the process sees none.
pub(crate) fn current() -> Result<Option<Gpu>> {
    (count() > 0).then(|| open(PLATFORM.gpu_runtime()?.current_device()?.0)).transpose()
}

pub(crate) fn open(device: usize) -> Result<Gpu> {
    match count() {
        count if device < count => Gpu::new(PLATFORM.context(), PLATFORM.gpu_runtime()?, DeviceIndex(device)),
        count => Err(invalid(format_args!("there is no device {device}: this process sees {count}"))),
    }
}

/// Why a stream is refused where there is no GPU. Its buffers would most likely crash the host.
#[cold]
pub(crate) fn absence() -> Error {
    let why = PLATFORM.gpu_runtime().map_or_else(|error| error.cause().to_owned(), |_| "none is visible".to_owned());
    misuse(format_args!("the call has a stream, but this process has no GPU: {why}"))
}

/// A caller's stream, and the memory that is used in its order.
#[derive(Clone, Copy)]
pub(crate) struct Queue<'a> {
    pub(crate) gpu: Option<&'a Gpu>,
    pub(crate) stream: usize,
}

impl Queue<'_> {
    /// Copies between host memory and memory of any kind, once the stream has run all its work.
    ///
    /// # Safety
    /// The stream is the GPU's. Both ranges are valid, and they do not overlap.
    pub(crate) unsafe fn copy_now(self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        let ends = [DeviceAddress::of(to), DeviceAddress::of(from)];
        let is_known = |gpu: &&Gpu| ends.iter().any(|&end| gpu.runtime().residence(end).ok() != Some(Residence::Host));
        let Some(gpu) = self.gpu.filter(is_known) else {
            // SAFETY: the caller vouches for the ranges, and both are the host's.
            unsafe { to.copy_from_nonoverlapping(from, bytes) };
            return Ok(());
        };
        let (runtime, stream) = (gpu.runtime(), Stream { device: gpu.index(), raw: self.stream });
        // SAFETY: the caller vouches for the stream and the ranges.
        unsafe {
            if runtime.is_capturing(stream)? {
                return Err(misuse("the stream is being captured, and a call cannot be replayed from a graph"));
            }
            // A copy of ordinary host memory would wait inside the driver, where it may hold up other threads.
            runtime.synchronize(stream)?;
            runtime.copy(stream, ends[0], ends[1], bytes)?;
            runtime.synchronize(stream)
        }
    }
}
