//! The pinned memory through which the host gets a call's data.

use ringlab_base::Result;

use crate::{DeviceAddress, Gpu, PinnedMemory};

/// Pinning memory is slow, so the first allocation is enough for the small calls that follow.
const BYTES_MIN: usize = 1_048_576;

/// Buffers of growing size. The last one is current, and earlier calls may still use the others.
#[derive(Default)]
pub(crate) struct Staging(Vec<PinnedMemory>);

impl Staging {
    /// The current buffer, if it has so many bytes.
    pub(crate) fn current(&self, bytes: usize) -> Option<DeviceAddress> {
        self.0.last().filter(|memory| memory.bytes().len() >= bytes).map(PinnedMemory::address)
    }

    pub(crate) fn grow(&mut self, gpu: &Gpu, bytes: usize) -> Result<DeviceAddress> {
        let memory = gpu.allocate_pinned(bytes.checked_next_power_of_two().unwrap_or(bytes).max(BYTES_MIN))?;
        Ok(self.0.push_mut(memory).address())
    }
}
