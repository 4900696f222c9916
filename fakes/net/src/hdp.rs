//! What a NIC sees of memory on a GPU whose host data path (HDP) is not coherent: what it held at the last flush.

use std::sync::Arc;

use ringlab_fake_gpu::{FakeGpu, Pin};
use ringlab_fake_machine::{HdpRegister, Process};
use ringlab_net::seam::Buffer;

use crate::registrations::on_gpu;

/// The GPUs for which RCCL flushes nothing before a send.
const COHERENT: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1250"];

/// The flushed contents of one registration.
pub(crate) struct Flushed {
    register: Arc<HdpRegister>,
    flushes_seen: u64,
    buffer: Buffer,
    /// It is empty until the first flush.
    contents: Vec<u8>,
}

impl Flushed {
    /// `None` if the NIC always sees what the GPU has written to `buffer`.
    pub(crate) fn of(process: &Process, buffer: Buffer) -> Option<Self> {
        let allocation = FakeGpu::new(process).allocation_at(on_gpu(buffer))?;
        let gpu = &process.machine().gpus[allocation.gpu];
        // A registration is whole pages, so it may reach past its allocation.
        let bytes = buffer.bytes.min(allocation.start.0 as usize + allocation.bytes - buffer.address);
        (gpu.needs_flush && !COHERENT.contains(&&*gpu.architecture)).then(|| Self {
            register: HdpRegister::of(process, allocation.gpu),
            flushes_seen: 0,
            buffer: Buffer { bytes, ..buffer },
            contents: Vec::new(),
        })
    }

    /// Takes in any flush since the last call.
    pub(crate) fn refresh(&mut self, pin: &Pin) {
        let flushes = self.register.flushes();
        if std::mem::replace(&mut self.flushes_seen, flushes) != flushes {
            self.contents.resize(self.buffer.bytes, 0);
            pin.read(on_gpu(self.buffer), &mut self.contents);
        }
    }

    /// Whether `data`, which `buffer` holds now, is not what a NIC would read there.
    pub(crate) fn is_stale(&self, buffer: Buffer, data: &[u8]) -> bool {
        self.buffer.contains(buffer)
            && self.contents.get(buffer.address - self.buffer.address..).is_none_or(|rest| !rest.starts_with(data))
    }
}
