//! The two C functions through which the collective library follows the fake GPU.

use std::ffi::c_int;

use ringlab_findings::{GpuEvent, GpuStream};

use crate::current;

/// See [`ringlab_fake_gpu::observe`].
#[unsafe(no_mangle)]
extern "C" fn ringlab_fakes_observe(observer: extern "C" fn(&GpuEvent)) {
    ringlab_fake_gpu::observe(observer);
}

/// Describes the stream that has this handle on this device, and says whether there is one.
#[unsafe(no_mangle)]
extern "C" fn ringlab_fakes_stream(handle: usize, device: c_int, stream: &mut GpuStream) -> bool {
    let found = current::rocm().and_then(|rocm| rocm.gpu().describe(rocm.stream_on(device as usize, handle)?));
    found.map(|found| *stream = found).is_some()
}
