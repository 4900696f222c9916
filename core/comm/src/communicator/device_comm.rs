//! What a program's own kernels communicate through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_engine::Operation;
use ringlab_gpu::library::{Descriptor, Needs, Window};

use super::Communicator;
use crate::wait::block_on;

const BARRIERS_MAX: usize = 1024;
const WINDOW_BYTES_MAX: usize = 1 << 40;

/// A window and barriers for kernels that link the device library. Dropping it aborts it, and releases their waits.
///
/// It has a communicator of its own. That one's thread polls while this lives, as it cannot know when a kernel runs.
pub struct DeviceComm {
    communicator: Communicator,
    is_closing: Arc<AtomicBool>,
    window: Window,
    window_bytes: usize,
}

impl Communicator {
    /// Makes a device communicator. Every rank calls it, with the same needs, and it waits for them all.
    pub fn device_comm(&self, needs: Needs) -> Result<DeviceComm> {
        if needs.local_barriers.max(needs.network_barriers) > BARRIERS_MAX || needs.window_bytes > WINDOW_BYTES_MAX {
            let limits = format_args!("{BARRIERS_MAX} barriers of each kind, and a window of {WINDOW_BYTES_MAX} bytes");
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("a device communicator has at most {limits}"),
            ));
        }
        let communicator = self.split(Some(0), 0)?.expect("a rank with a colour gets a communicator");
        let window = block_on(communicator.shared.lock()?.open_window(needs))?;
        let (signals, is_closing) = (window.signals().clone(), Arc::<AtomicBool>::default());
        let until = is_closing.clone();
        communicator.shared.queue_job(Box::new(move |shared| {
            block_on(shared.lock()?.carry_signals(&signals, &until)).inspect_err(|error| {
                // The error is there before anyone can see a kernel end.
                shared.fail_unreported(error);
                signals.release();
            })
        }));
        Ok(DeviceComm { communicator, is_closing, window, window_bytes: needs.window_bytes })
    }
}

impl DeviceComm {
    /// What kernels are given.
    pub fn descriptor(&self) -> Descriptor {
        self.window.descriptor()
    }

    /// The size of the window, as it was asked for.
    pub fn window_bytes(&self) -> usize {
        self.window_bytes
    }

    /// The error, if the device communicator has failed. From then on its barriers wait for nobody.
    pub fn status(&self) -> Result<()> {
        self.communicator.status().map(drop)
    }

    /// Makes the device communicator fail, without freeing anything.
    pub fn interrupt(&self) {
        self.communicator.shared.unreported.dismiss();
        self.communicator.abort_flag().raise();
    }

    /// Releases everything, once every rank has called this. This rank's kernels must have ended.
    pub fn destroy(self) -> Result<()> {
        self.is_closing.store(true, Ordering::Release);
        let met = self.communicator.run(&[Operation::barrier()]);
        met.and(self.communicator.destroy())
    }
}
