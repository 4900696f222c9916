//! The GPU memory and the streams of one call, as an application has them.
//!
//! The inputs reach the GPU on their operation's stream just before the call, and the outputs leave on it just after.
//! So a call that does not keep to its streams' order gives wrong data. The application's own use of the GPU is neither
//! counted nor failed.

use std::collections::BTreeMap;

use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::{FakeGpu, Kind, Refusal, StreamId, Work};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::DeviceAddress;

const ROOM_FOR_THE_CORE: usize = ringlab_gpu::WINDOW_COMMANDS as usize + 100;

pub(super) struct Application {
    gpu: FakeGpu,
    index: usize,
    /// By their numbers in the scenario.
    streams: BTreeMap<u8, u64>,
    mirrors: Vec<Mirror>,
}

/// A buffer's copy on the GPU, and the pinned memory and the stream through which it goes there and back.
#[derive(Clone, Copy)]
struct Mirror {
    device: DeviceAddress,
    pinned: DeviceAddress,
    bytes: usize,
    stream: StreamId,
}

fn failed(refusal: Refusal) -> Error {
    Error::new(ErrorKind::Device, format_args!("the application's own use of its GPU failed: {refusal:?}"))
}

impl Application {
    /// An application on this device of its process.
    pub(super) fn new(os: &FakeOs, device: usize) -> Result<Self> {
        let rocm = FakeRocm::new(os.process(), &*os.os().environment);
        let index = *rocm.visible_gpus().get(device).ok_or_else(|| failed(Refusal::InvalidValue))?;
        Ok(Self { gpu: rocm.gpu().clone(), index, streams: BTreeMap::new(), mirrors: Vec::new() })
    }

    /// The handle of a stream, which is made if it is new.
    pub(super) fn stream_handle(&mut self, number: u8) -> usize {
        FakeRocm::stream_handle(self.stream(number))
    }

    /// Has a stream copy a buffer to the GPU, and gives the copy's address.
    pub(super) fn upload(&mut self, stream: u8, data: &[u8]) -> Result<*mut u8> {
        let (bytes, stream) = (data.len(), StreamId::Created(self.stream(stream)));
        let device = self.gpu.allocate_to_fill(self.index, bytes, Kind::Device).map_err(failed)?;
        let pinned = self.gpu.allocate_to_fill(self.index, bytes, Kind::Pinned).map_err(failed)?;
        self.mirrors.push(Mirror { device, pinned, bytes, stream });
        self.gpu.poke(pinned, data);
        // A group may have more buffers than a stream has room for beside a window of the core's.
        if self.gpu.room_in(stream) < ROOM_FOR_THE_CORE {
            self.gpu.settle();
        }
        self.copy(stream, device, pinned, bytes).map(|()| device.as_ptr())
    }

    /// Has the streams copy every buffer back, and waits until they have.
    pub(super) async fn download(&self) -> Result<()> {
        for &Mirror { device, pinned, bytes, stream } in &self.mirrors {
            // The stream may be as full as the core leaves it, and this thread must not block.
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

    /// Fills the buffers, which come in the order of their upload, with what has been downloaded.
    pub(super) fn read_back<'a>(&self, buffers: impl Iterator<Item = &'a mut [u8]>) {
        for (buffer, mirror) in buffers.zip(&self.mirrors) {
            buffer.copy_from_slice(&self.gpu.peek(mirror.pinned, mirror.bytes));
        }
    }

    fn stream(&mut self, number: u8) -> u64 {
        *self.streams.entry(number).or_insert_with(|| self.gpu.create_stream(self.index, false))
    }

    fn copy(&self, stream: StreamId, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        self.gpu.enqueue(stream, Work::Copy { to, from, bytes, corrupt: false }).map_err(failed)
    }
}

/// Freeing waits for every stream, so a core that leaves one waiting is caught here, as a misuse.
impl Drop for Application {
    fn drop(&mut self) {
        for mirror in &self.mirrors {
            let _ = (self.gpu.free(mirror.device, &[Kind::Device]), self.gpu.free(mirror.pinned, &[Kind::Pinned]));
        }
        self.streams.values().for_each(|&stream| _ = self.gpu.destroy_stream(StreamId::Created(stream)));
    }
}
