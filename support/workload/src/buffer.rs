//! A GPU buffer that the host fills and reads.

use ringlab_comm::Result;
use ringlab_gpu::{DeviceAddress, DeviceMemory, Gpu, OwnedStream, PinnedMemory, Placement};

/// Device memory, with pinned memory of the same size to reach it through.
pub struct GpuBuffer {
    gpu: Gpu,
    device: DeviceMemory,
    pinned: PinnedMemory,
}

impl GpuBuffer {
    /// Allocates a buffer, whose contents are unspecified.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let (device, pinned) = (gpu.allocate(bytes.max(1), Placement::Ordinary)?, gpu.allocate_pinned(bytes.max(1))?);
        Ok(Self { gpu: gpu.clone(), device, pinned })
    }

    /// The buffer's address on the GPU.
    pub fn address(&self) -> DeviceAddress {
        self.device.address()
    }

    /// Writes the start of the buffer after the stream's earlier work, and waits for the copy.
    ///
    /// # Panics
    /// If `bytes` does not fit in the buffer.
    pub fn write(&mut self, stream: &OwnedStream, bytes: &[u8]) -> Result<()> {
        // SAFETY: every copy of the pinned memory has been waited for.
        (unsafe { self.pinned.bytes().as_mut() })[..bytes.len()].copy_from_slice(bytes);
        self.copy(stream, self.address(), self.pinned.address(), bytes.len())
    }

    /// Reads the start of the buffer, after the stream's earlier work.
    ///
    /// # Panics
    /// If the buffer is smaller than `bytes`.
    pub fn read(&mut self, stream: &OwnedStream, bytes: usize) -> Result<&[u8]> {
        assert!(bytes <= self.device.size_bytes(), "the buffer has fewer than {bytes} bytes");
        self.copy(stream, self.pinned.address(), self.address(), bytes)?;
        // SAFETY: the copy has been waited for, and the next one needs `self` back.
        Ok(unsafe { &self.pinned.bytes().as_ref()[..bytes] })
    }

    fn copy(&self, stream: &OwnedStream, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        if bytes > 0 {
            // SAFETY: both ranges are this buffer's, and the copy is waited for.
            unsafe { self.gpu.runtime().copy(stream.stream(), to, from, bytes) }?;
        }
        stream.synchronize()
    }
}
