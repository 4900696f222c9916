//! Tells the collective library of a real process what the process does on the GPUs, so that it can find races.

use std::sync::OnceLock;

use ringlab_findings::{GpuEvent, GpuStream, Use};
use ringlab_gpu::DeviceAddress;

use crate::{FakeGpu, StreamId, Work};

static OBSERVER: OnceLock<extern "C" fn(&GpuEvent)> = OnceLock::new();

/// Has `observer` called for each event of this process, on the thread that causes it and with no lock held.
pub fn observe(observer: extern "C" fn(&GpuEvent)) {
    OBSERVER.get_or_init(|| observer);
}

pub(crate) fn tell(event: GpuEvent) {
    OBSERVER.get().inspect(|observer| observer(&event));
}

impl FakeGpu {
    /// A stream as the observer knows it, unless the process has no such stream.
    pub fn describe(&self, stream: StreamId) -> Option<GpuStream> {
        match stream {
            StreamId::Default(gpu) => Some(GpuStream { gpu, number: 0, is_blocking: false }),
            StreamId::Created(serial) => self.state().queues.get(&stream).map(|queue| GpuStream {
                gpu: queue.gpu,
                number: serial + 1,
                is_blocking: queue.is_blocking,
            }),
        }
    }

    /// Tells the observer that a stream is to free the allocation at `address` when it gets there.
    pub fn tell_of_free(&self, stream: StreamId, address: DeviceAddress) {
        let allocation = self.allocation_at(address);
        allocation.inspect(|found| self.tell_of_access(stream, Use::Free, found.start, found.bytes));
    }

    pub(crate) fn tell_of(&self, stream: StreamId, event: impl FnOnce(GpuStream) -> GpuEvent) {
        OBSERVER.get().and_then(|_| self.describe(stream)).map(event).into_iter().for_each(tell);
    }

    pub(crate) fn tell_of_access(&self, stream: StreamId, how: Use, address: DeviceAddress, bytes: usize) {
        self.tell_of(stream, |stream| GpuEvent::Access(stream, how, address.0, bytes as u64));
    }

    pub(crate) fn tell_of_work(&self, stream: StreamId, work: Work) {
        match work {
            Work::Copy { to, from, bytes, .. } => {
                self.tell_of_access(stream, Use::CopyFrom, from, bytes);
                self.tell_of_access(stream, Use::CopyTo, to, bytes);
            }
            Work::Fill { to, bytes, .. } => self.tell_of_access(stream, Use::Fill, to, bytes),
            Work::WaitWord { .. } | Work::WaitBits { .. } => self.tell_of(stream, GpuEvent::WaitWord),
            Work::WriteWord { .. } => self.tell_of(stream, GpuEvent::StreamDone),
            Work::Reduce { .. } => {}
        }
    }
}
