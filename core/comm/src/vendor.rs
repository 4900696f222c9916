//! Choosing between HIP and CUDA.

use std::sync::Arc;

use ringlab_base::params::Param;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_cudawrap::Cuda;
use ringlab_gpu::GpuRuntime;
use ringlab_rocmwrap::Rocm;

pub(crate) const PARAMETERS: &[Param] = &[RUNTIME];

const RUNTIME: Param = Param::text("RINGLAB_GPU_RUNTIME", "hip, cuda or none; otherwise the first that has a GPU");

/// Loads the runtime that `RINGLAB_GPU_RUNTIME` names. Otherwise it is HIP, unless only CUDA loads or has a GPU.
pub fn load(context: &Context) -> Result<Arc<dyn GpuRuntime>> {
    let hip = || Rocm::load(context).map(|runtime| Arc::new(runtime) as Arc<dyn GpuRuntime>);
    let cuda = || Cuda::load(context).map(|runtime| Arc::new(runtime) as Arc<dyn GpuRuntime>);
    let has_gpu = |runtime: &Arc<dyn GpuRuntime>| runtime.device_count().is_ok_and(|count| count > 0);
    let name = RUNTIME.name();
    match context.text(&RUNTIME).map(|text| text.trim().to_ascii_lowercase()).as_deref() {
        Some("hip") => hip(),
        Some("cuda") => cuda(),
        Some("none") => Err(Error::new(ErrorKind::System, format_args!("{name} is none"))),
        Some(other) => {
            let error =
                Error::new(ErrorKind::InvalidUsage, format_args!("{name}={other}: it must be hip, cuda or none"));
            context.log().warn(&error);
            Err(error)
        }
        None => match hip() {
            Ok(hip) if has_gpu(&hip) => Ok(hip),
            Ok(hip) => Ok(cuda().ok().filter(has_gpu).unwrap_or(hip)),
            Err(first) => {
                cuda().map_err(|second| Error::new(first.kind(), format_args!("{}; {}", first.cause(), second.cause())))
            }
        },
    }
}
