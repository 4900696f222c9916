//! Device communicators, as `ringlab_device.h` declares them.

use std::ffi::c_int;

use ringlab_comm::{Progress, Result};
use ringlab_gpu::library::{Descriptor, Needs};

use crate::arguments::{Out, invalid, misuse, natural, non_null};
use crate::boundary::export;
use crate::group;
use crate::handle::Handle;

/// NCCL's own structure starts with a pointer or a size, and this is neither.
const MAGIC: u64 = u64::from_le_bytes(*b"ringlab\xff");
const VERSION: u64 = 1;

/// `ncclDevCommRequirements`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Requirements {
    magic: u64,
    version: u64,
    window_bytes: usize,
    local_barriers: c_int,
    network_barriers: c_int,
}

export! {
    /// Makes a window and barriers for kernels. Every rank calls it, and it waits for them all.
    fn ncclDevCommCreate(comm: Handle, requirements: *const Requirements, made: *mut Descriptor) {
        group::member(|| {
            let comm = comm.comm()?;
            comm.check_open()?;
            // SAFETY: the caller vouches for the pointers.
            let (needs, out) = unsafe { (needs(requirements)?, Out::new("the place for the device communicator", made)?) };
            if comm.options.gpu.is_none() || group::is_open() {
                return Err(misuse("a device communicator needs a GPU, and cannot be made in a group"));
            }
            let device_comm = comm.core.device_comm(needs)?;
            out.set(device_comm.descriptor());
            comm.device_comms.lock().push(device_comm);
            Ok(Progress::Idle)
        })
    }

    /// Releases them. Every rank calls it once its kernels have ended, and it waits for them all.
    fn ncclDevCommDestroy(comm: Handle, device_comm: *const Descriptor) {
        // SAFETY: the caller vouches for the pointer.
        let (comm, given) = (comm.comm()?, unsafe { non_null("the device communicator", device_comm)?.read() });
        let found = comm.device_comms.lock().extract_if(.., |it| it.descriptor() == given).next();
        found.ok_or_else(|| invalid("that is no device communicator of this communicator"))?.destroy()
    }
}

/// # Safety
/// The pointer is null, or that of ringlab's structure or of NCCL's.
unsafe fn needs(requirements: *const Requirements) -> Result<Needs> {
    let requirements = non_null("the list of requirements", requirements)?;
    // SAFETY: either structure has two words.
    if unsafe { requirements.cast::<[u64; 2]>().read() } != [MAGIC, VERSION] {
        return Err(misuse("NCCL's own device API is not supported: compile against ringlab_device.h"));
    }
    // SAFETY: it is ringlab's.
    let (given, mut needs) = (unsafe { requirements.read() }, Needs::default());
    needs.window_bytes = given.window_bytes;
    needs.local_barriers = natural("the number of LSA barriers", given.local_barriers)?;
    needs.network_barriers = natural("the number of GIN barriers", given.network_barriers)?;
    Ok(needs)
}
