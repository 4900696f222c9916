//! A benchmark's buffers, on the host or on a GPU.

use ringlab_comm::{Buffers, Communicator, Error, ErrorKind, Operation, Platform, Result, Spec};
use ringlab_gpu::{DeviceIndex, Gpu, OwnedStream};
use ringlab_workload::{GpuBuffer, POISON};

/// A rank's input and output.
pub(super) struct Memory {
    input: Vec<u8>,
    output: Vec<u8>,
    on_gpu: Option<(OwnedStream, [GpuBuffer; 2])>,
}

/// The GPU of a rank. More ranks than GPUs share them.
pub(super) fn gpu_of(platform: &Platform, rank: usize) -> Result<Gpu> {
    let runtime = platform.gpu_runtime()?;
    let absent = || Error::new(ErrorKind::Device, format_args!("{} sees no GPU", runtime.name()));
    let device = rank.checked_rem(runtime.device_count()?).ok_or_else(absent)?;
    Gpu::new(platform.context(), runtime, DeviceIndex(device))
}

impl Memory {
    pub(super) fn new(gpu: Option<&Gpu>, input: Vec<u8>, output_bytes: usize) -> Result<Self> {
        let on_gpu = gpu.map(|gpu| -> Result<_> {
            let (stream, mut first) = (gpu.create_stream()?, GpuBuffer::new(gpu, input.len())?);
            first.write(&stream, &input)?;
            Ok((stream, [first, GpuBuffer::new(gpu, output_bytes)?]))
        });
        Ok(Self { on_gpu: on_gpu.transpose()?, input, output: vec![0; output_bytes] })
    }

    pub(super) fn largest_bytes(&self) -> usize {
        self.input.len().max(self.output.len())
    }

    /// Fills the output with poison.
    pub(super) fn poison(&mut self) -> Result<()> {
        self.output.fill(POISON);
        self.on_gpu.as_mut().map_or(Ok(()), |(stream, [_, output])| output.write(stream, &self.output))
    }

    pub(super) fn output(&mut self) -> Result<&[u8]> {
        match &mut self.on_gpu {
            Some((stream, [_, output])) => output.read(stream, self.output.len()),
            None => Ok(&self.output),
        }
    }

    /// Makes the call `calls` times, and returns once the last has run.
    pub(super) fn repeat(&mut self, communicator: &Communicator, spec: Spec, calls: usize) -> Result<()> {
        let Some((stream, [input, output])) = &self.on_gpu else {
            let operations = [Operation::collective(spec, Buffers::separate(&self.input, &mut self.output))];
            return (0..calls).try_for_each(|_| communicator.run(&operations));
        };
        // SAFETY: the buffers were made for this spec, and nothing else uses them until the stream has been waited for.
        let launched = unsafe {
            let buffers = Buffers::raw(input.address().as_ptr(), output.address().as_ptr());
            let operations = [Operation::collective(spec, buffers)];
            (0..calls).try_for_each(|_| communicator.launch(&operations, stream.stream().raw))
        };
        launched.and(stream.synchronize()).and_then(|()| communicator.status().map(drop))
    }
}
