//! What the C API itself asks of the GPU runtime.

use ringlab_comm::{Error, Result};
use ringlab_gpu::{DeviceIndex, Gpu};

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
