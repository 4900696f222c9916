//! The GPU memory and streams that an application would own for one call.
//!
//! Inputs are copied to the GPU on their operation's stream just before the call, and outputs are copied back on the
//! same stream just after it. So a call that ignores stream order gives wrong data. These copies are not counted as
//! seam calls, and no fault hits them.

use std::collections::BTreeMap;

use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::{FakeGpu, Kind, Refusal, StreamId, Work};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::DeviceAddress;

const CORE_COMMANDS_RESERVED: usize = ringlab_gpu::WINDOW_COMMANDS as usize + 100;

pub(super) struct GpuResources {
    gpu: FakeGpu,
    index: usize,
    /// The fake GPU's streams, by their numbers in the scenario.
    streams: BTreeMap<u8, u64>,
    device_buffers: Vec<DeviceBuffer>,
    /// How many of the buffers have had their upload enqueued.
    uploads: usize,
}

/// A buffer's copy on the GPU, with the pinned memory and the stream that are used to upload and download it.
#[derive(Clone, Copy)]
struct DeviceBuffer {
    device: DeviceAddress,
    pinned: DeviceAddress,
    bytes: usize,
    stream: StreamId,
}

fn failed(refusal: Refusal) -> Error {
    Error::new(ErrorKind::Device, format_args!("the application's own use of its GPU failed: {refusal:?}"))
}

impl GpuResources {
    /// Creates an empty set of resources on `device`, which is an index into the process's visible GPUs.
    pub(super) fn new(os: &FakeOs, device: usize) -> Result<Self> {
        let rocm = FakeRocm::new(os.process(), &*os.os().environment);
        let index = *rocm.visible_gpus().get(device).ok_or_else(|| failed(Refusal::InvalidValue))?;
        Ok(Self { gpu: rocm.gpu().clone(), index, streams: BTreeMap::new(), device_buffers: Vec::new(), uploads: 0 })
    }

    /// Returns the handle of a stream, and creates the stream on first use.
    pub(super) fn stream_handle(&mut self, number: u8) -> usize {
        FakeRocm::stream_handle(self.stream(number))
    }

    /// Enqueues a copy of a buffer to the GPU, and returns the device address.
    pub(super) fn upload(&mut self, stream: u8, data: &[u8]) -> Result<*mut u8> {
        let (bytes, stream) = (data.len(), StreamId::Created(self.stream(stream)));
        let device = self.gpu.allocate_to_fill(self.index, bytes, Kind::Device).map_err(failed)?;
        let pinned = self.gpu.allocate_to_fill(self.index, bytes, Kind::Pinned).map_err(failed)?;
        self.device_buffers.push(DeviceBuffer { device, pinned, bytes, stream });
        self.gpu.poke(pinned, data);
        // A large group's uploads could fill the stream, which must keep room for one window of the core's commands.
        if self.gpu.room_in(stream) < CORE_COMMANDS_RESERVED {
            self.gpu.settle();
        }
        self.copy(stream, device, pinned, bytes)?;
        self.uploads += 1;
        Ok(device.as_ptr())
    }

    /// Captures what `work` puts on a stream, launches it, and destroys the graph at once.
    pub(super) async fn capture_and_launch(
        &mut self,
        stream: u8,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let stream = StreamId::Created(self.stream(stream));
        self.gpu.begin_capture(stream).map_err(failed)?;
        let (worked, captured) = (work.await, self.gpu.end_capture(stream).map_err(failed));
        let launched = worked.and_then(|()| self.gpu.launch_graph(captured.clone()?, stream).map_err(failed));
        launched.and(captured.and_then(|graph| self.gpu.destroy_graph(graph).map_err(failed)))
    }

    /// Copies every buffer back from the GPU, and waits for the copies to finish.
    pub(super) async fn download(&self) -> Result<()> {
        for &DeviceBuffer { device, pinned, bytes, stream } in &self.device_buffers {
            // The core may have filled the stream, and enqueuing on a full stream would block the simulator's thread.
            while self.gpu.room_in(stream) == 0 {
                task::pause().await;
            }
            self.copy(stream, pinned, device, bytes)?;
        }
        for &stream in self.streams.values() {
            while !self.gpu.is_idle(StreamId::Created(stream)).map_err(failed)? {
                task::pause().await;
            }
        }
        Ok(())
    }

    /// Copies the downloaded data into `buffers`, which must be in the order of their upload.
    pub(super) fn read_back<'a>(&self, buffers: impl Iterator<Item = &'a mut [u8]>) {
        for (buffer, device_buffer) in buffers.zip(&self.device_buffers) {
            buffer.copy_from_slice(&self.gpu.peek(device_buffer.pinned, device_buffer.bytes));
        }
    }

    /// After a failed call, copies what the GPU holds into `buffers`, which must be in the order of their upload. A buffer
    /// whose upload may not have run stays as it is.
    pub(super) fn read_in_place<'a>(&self, buffers: impl Iterator<Item = &'a mut [u8]>) {
        for (buffer, device_buffer) in buffers.zip(&self.device_buffers).take(self.uploads) {
            if self.gpu.is_idle(device_buffer.stream).unwrap_or(false) {
                buffer.copy_from_slice(&self.gpu.peek(device_buffer.device, device_buffer.bytes));
            }
        }
    }

    fn stream(&mut self, number: u8) -> u64 {
        *self.streams.entry(number).or_insert_with(|| self.gpu.create_stream(self.index, false))
    }

    fn copy(&self, stream: StreamId, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        self.gpu.enqueue(stream, Work::Copy { to, from, bytes, corrupt: false }).map_err(failed)
    }
}

/// Freeing waits for every stream, so a stream that the core left blocked is reported here as a misuse.
impl Drop for GpuResources {
    fn drop(&mut self) {
        for device_buffer in &self.device_buffers {
            let _ = (
                self.gpu.free(device_buffer.device, &[Kind::Device]),
                self.gpu.free(device_buffer.pinned, &[Kind::Pinned]),
            );
        }
        self.streams.values().for_each(|&stream| _ = self.gpu.destroy_stream(StreamId::Created(stream)));
    }
}
