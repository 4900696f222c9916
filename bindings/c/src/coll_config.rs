//! `ncclCollConfig_t`: the settings of one call.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;

use ringlab_comm::{Result, Spec};
use ringlab_gpu::EventHandle;

use crate::arguments::{Preamble, invalid, misuse, versioned};
use crate::comm::Comm;
use crate::request::Stream;

/// `ncclCollConfig_t`. A caller's may be shorter or longer.
#[repr(C)]
pub struct CollConfig {
    preamble: Preamble,
    extensions: *const c_void,
    ctas_and_cluster_size: [c_int; 4],
    selection: *const c_char,
    forces_selection: c_int,
    cta_policy: c_int,
    profiler_tag: u64,
    launch_event: usize,
}

/// Applies a call's settings, if it has any.
///
/// # Safety
/// `config` is null, or valid with what it points to. The stream is null or one of the communicator's GPU.
pub(crate) unsafe fn apply(config: *const CollConfig, spec: Spec, comm: &Comm, stream: Stream) -> Result<Spec> {
    let Some(given) = NonNull::new(config.cast_mut()) else { return Ok(spec) };
    // SAFETY: zeros are a valid structure, and the caller vouches for the given one.
    let config = unsafe {
        versioned(given, CollConfig { forces_selection: 1, ..std::mem::zeroed() }, "NCCL_COLLCONFIG_INITIALIZER")
    }?;
    if ![0, 1].contains(&config.forces_selection) {
        return Err(invalid(format_args!("forceAlgSelection is {}, not 0 or 1", config.forces_selection)));
    }
    // SAFETY: the caller vouches for the text.
    let text = (!config.selection.is_null()).then(|| unsafe { CStr::from_ptr(config.selection) }.to_string_lossy());
    let spec = match text.filter(|text| !text.is_empty()) {
        None => spec,
        Some(text) if config.forces_selection == 1 => spec.with_selection(&text, comm.identity()?.1)?,
        Some(text) => spec.with_selection(&text, comm.identity()?.1).unwrap_or(spec),
    };
    if config.launch_event != 0 {
        let gpu =
            comm.options.gpu.as_ref().ok_or_else(|| misuse("the call has an event, but this process has no GPU"))?;
        let (device, raw) = (gpu.index(), stream.expose_provenance());
        // SAFETY: the caller vouches for the stream and the event. It is recorded before the launch, as in RCCL.
        unsafe {
            gpu.runtime().record(ringlab_gpu::Stream { device, raw }, EventHandle { device, raw: config.launch_event })
        }?;
    }
    Ok(spec)
}
