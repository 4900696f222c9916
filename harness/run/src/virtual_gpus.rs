//! Showing a program the real NVIDIA GPUs as any number of virtual devices.

use std::ffi::{CStr, c_int};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::environment::preload;

/// The preloaded library's variable: the number of virtual devices, and then the UUID of each real GPU.
const VARIABLE: &str = "RINGLAB_VIRTUAL_GPUS";
const NO_DEVICE: c_int = 100;

/// Why there can be no virtual devices.
#[derive(Debug, thiserror::Error)]
#[error(
    "--gpus needs an NVIDIA GPU, and {0}. Without one, leave the option out: `-n N` runs N ranks on host memory, and \
     `--machine mi300x-8` gives a HIP program fake GPUs"
)]
pub struct NoGpu(String);

/// The virtual devices of one run.
pub struct VirtualGpus {
    library: PathBuf,
    description: String,
}

impl VirtualGpus {
    /// Spreads `count` devices over the GPUs that this process sees. `root` is the folder of the unpacked libraries.
    pub fn new(count: usize, root: &Path) -> Result<Self, NoGpu> {
        // Inside another such run, the driver would name virtual devices.
        let gpus = outer_run()
            .map_or_else(|| real_gpus().map(|uuids| uuids.join(",")), |(_, gpus)| Ok(gpus))
            .map_err(NoGpu)?;
        Ok(Self { library: root.join("gpus/libringlab-gpus.so"), description: format!("{count},{gpus}") })
    }

    /// Has a command see the devices. Its mask has been spent on choosing the real GPUs.
    pub fn configure(&self, command: &mut Command) {
        preload(command, [self.library.clone()]);
        command.env(VARIABLE, &self.description).env_remove("CUDA_VISIBLE_DEVICES");
    }
}

/// The number of virtual devices and the list of real GPUs, if this process is inside a run with `--gpus`.
pub(crate) fn outer_run() -> Option<(usize, String)> {
    let text = std::env::var(VARIABLE).ok()?;
    text.split_once(',').and_then(|(count, gpus)| Some((count.parse().ok()?, gpus.to_owned())))
}

/// Asks the driver for the UUID of each GPU, in hexadecimal.
fn real_gpus() -> Result<Vec<String>, String> {
    // SAFETY: the name is a C string. The driver is never unloaded.
    let driver = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
    if driver.is_null() {
        return Err("NVIDIA's driver, libcuda.so.1, cannot be loaded".into());
    }
    let call = |name: &CStr, answer: *mut (), device: c_int| {
        type Function = unsafe extern "C" fn(*mut (), c_int) -> c_int;
        // SAFETY: each function below takes these arguments or the first alone, and `cuInit` reads null as no flags.
        let function =
            unsafe { std::mem::transmute::<*mut libc::c_void, Option<Function>>(libc::dlsym(driver, name.as_ptr())) };
        // SAFETY: as above, and each answer has the type that its function writes.
        match function.map(|function| unsafe { function(answer, device) }) {
            Some(0) => Ok(()),
            Some(NO_DEVICE) => Err("the driver has none, or CUDA_VISIBLE_DEVICES hides them all".to_owned()),
            Some(status) => Err(format!("{} failed with status {status}", name.to_string_lossy())),
            None => Err(format!("libcuda.so.1 lacks {}", name.to_string_lossy())),
        }
    };
    let mut count: c_int = 0;
    call(c"cuInit", std::ptr::null_mut(), 0)?;
    call(c"cuDeviceGetCount", (&raw mut count).cast(), 0)?;
    let uuid = |device| {
        let mut bytes = [0u8; 16];
        call(c"cuDeviceGetUuid", (&raw mut bytes).cast(), device)
            .map(|()| format!("{:032x}", u128::from_be_bytes(bytes)))
    };
    (0..count.max(1)).map(uuid).collect()
}
