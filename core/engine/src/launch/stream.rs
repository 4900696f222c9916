//! Ordering work between streams, and between a stream and the host.

use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_gpu::{DeviceAddress, GpuRuntime, Residence, Stream};

use super::Launcher;
use crate::BoxFuture;

impl Launcher {
    /// Holds a stream's later work until `first` has run all that it holds now.
    ///
    /// # Safety
    /// Both are streams of the rank's GPU.
    pub(super) unsafe fn follow(&self, stream: usize, first: usize) -> Result<()> {
        let gpu = self.gpu()?;
        let (runtime, event) = (gpu.runtime(), gpu.create_event()?);
        // SAFETY: the caller vouches for the streams, and a wait outlives its event.
        unsafe {
            runtime.record(self.stream(first), event.handle())?;
            runtime.wait_event(self.stream(stream), event.handle())
        }
    }

    /// As [`Self::await_stream`], for a call on ordinary host memory, which no graph can make.
    ///
    /// # Safety
    /// As there.
    pub(super) async unsafe fn await_uncaptured(&self, stream: usize) -> Result<()> {
        // SAFETY: the contracts are the same.
        if unsafe { self.seams.gpu_runtime()?.is_capturing(self.stream(stream)) }? {
            let cause = "the stream is being captured, and a graph cannot use buffers in ordinary host memory";
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
        // SAFETY: as above.
        unsafe { self.await_stream(stream) }.await
    }

    /// Waits until a stream has run all its work, or the communicator is aborted.
    ///
    /// # Safety
    /// It is a stream of the rank's GPU.
    pub(super) async unsafe fn await_stream(&self, stream: usize) -> Result<()> {
        let runtime = self.seams.gpu_runtime()?;
        // SAFETY: the caller vouches for the stream.
        while !unsafe { runtime.is_idle(self.stream(stream)) }? {
            self.abort.check()?;
            task::pause().await;
        }
        Ok(())
    }
}

/// Copies between host memory and memory of any kind, once a stream has run all its work. `gpu` is the process's
/// runtime with that stream, if it has a GPU.
///
/// # Safety
/// The stream is one of the runtime's. Both ranges are valid, and they do not overlap.
pub unsafe fn copy_in_stream_order<'a>(
    gpu: Option<(&'a dyn GpuRuntime, Stream)>,
    to: *mut u8,
    from: *const u8,
    bytes: usize,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let ends = [DeviceAddress::of(to), DeviceAddress::of(from)];
        let is_host = |runtime: &dyn GpuRuntime, end| runtime.residence(end).ok() == Some(Residence::Host);
        let Some((runtime, stream)) = gpu.filter(|&(runtime, _)| !ends.iter().all(|&end| is_host(runtime, end))) else {
            // SAFETY: the caller vouches for the ranges, and both are the host's.
            unsafe { to.copy_from_nonoverlapping(from, bytes) };
            return Ok(());
        };
        // SAFETY: the caller vouches for the stream and the ranges.
        unsafe {
            let await_stream = async || {
                while !runtime.is_idle(stream)? {
                    task::pause().await;
                }
                Ok(())
            };
            if runtime.is_capturing(stream)? {
                let cause = "the stream is being captured, and a graph cannot replay a call with a bias or with a scalar in GPU memory";
                return Err(Error::new(ErrorKind::InvalidUsage, cause));
            }
            // A copy of ordinary host memory would wait inside the driver, where it may hold up other threads.
            await_stream().await?;
            runtime.copy(stream, ends[0], ends[1], bytes)?;
            await_stream().await
        }
    })
}
