//! Device memory as a NIC sees it.
//!
//! A NIC's write is *posted*: it can complete while the data is still on the bus, where no kernel sees it. On a fake
//! GPU with `needs_flush`, posted data always stays invisible until a flush. So a missing flush gives wrong data every
//! time.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use ringlab_fake_machine::Process;
use ringlab_gpu::DeviceAddress;

use crate::block::{Block, Span};
use crate::memory::is_device_address;
use crate::{FakeGpu, PAGE_BYTES};

/// The posted writes that have not reached one block yet. Sequence numbers order all writes in the lab.
#[derive(Default)]
pub(crate) struct PostedWrites {
    /// The sequence number, offset and data of each write.
    writes: Vec<(u64, usize, Vec<u8>)>,
    /// The sequence number, offset and value of each flag that no stream has waited for yet.
    flags: Vec<(u64, usize, u64)>,
}

/// A NIC's access to the GPU memory of one process.
#[derive(Clone)]
pub struct Dma(FakeGpu);

/// Registered device memory. Freeing the memory while this lives is a misuse.
pub struct Pin {
    gpu: FakeGpu,
    start: DeviceAddress,
    span: Span,
    _hold: Arc<()>,
}

impl Dma {
    /// Gives access to the GPU memory of `process`.
    pub fn new(process: &Process) -> Self {
        Self(FakeGpu::new(process))
    }

    /// Whether an address is in device memory, or in memory that has been freed, and so cannot be registered as host memory.
    pub fn is_device(&self, address: DeviceAddress) -> bool {
        self.0.allocation_at(address).map_or_else(|| is_device_address(address), |found| found.kind.is_on_device())
    }

    /// Registers device memory through the kernel's peer-memory interface.
    pub fn pin(&self, address: DeviceAddress, bytes: usize) -> Result<Pin, String> {
        if !self.0.process.machine().software.peer_memory {
            return Err("the kernel has no peer-memory interface".into());
        }
        self.hold(address, bytes)
    }

    /// Registers device memory that lies at `offset` of an open DMA-BUF. The descriptor may be closed afterwards.
    pub fn pin_dmabuf(
        &self,
        descriptor: i32,
        offset: u64,
        address: DeviceAddress,
        bytes: usize,
    ) -> Result<Pin, String> {
        let extent = self.0.state().descriptors.get(&descriptor).map(|open| (open.start.0, open.bytes));
        let (start, size) = extent.ok_or_else(|| format!("descriptor {descriptor} is no open DMA-BUF"))?;
        // Verbs providers round the offset and the address down to a page, so only the pages must agree.
        let page = |address: u64| address / PAGE_BYTES as u64;
        if start.checked_add(offset).map(page) != Some(page(address.0)) {
            return Err(format!("offset {offset} of the DMA-BUF is not at {address}"));
        }
        if (address.0 - start).saturating_add(bytes as u64) > size.next_multiple_of(PAGE_BYTES) as u64 {
            return Err(format!("{bytes} bytes at offset {offset} pass the end of a DMA-BUF of {size}"));
        }
        self.hold(address, bytes)
    }

    fn hold(&self, start: DeviceAddress, bytes: usize) -> Result<Pin, String> {
        let state = self.0.state();
        let view = state.view_at(start).filter(|view| view.allocation.kind.is_on_device());
        let view = view.ok_or_else(|| format!("{start} is no live device memory"))?;
        // Registrations are whole pages, so one may reach past the last byte that was asked for.
        let offset = (start.0 - view.allocation.start.0) as usize;
        let fits_pages = bytes <= view.allocation.bytes.next_multiple_of(PAGE_BYTES) - offset;
        let bytes = if fits_pages { bytes.min(view.allocation.bytes - offset) } else { bytes };
        Ok(Pin { gpu: self.0.clone(), start, span: state.span(start, bytes)?, _hold: view.pins.clone() })
    }
}

/// Every method panics if the range is not inside the registration: the NIC checks that first.
impl Pin {
    /// Reads what the GPU has written.
    pub fn read(&self, address: DeviceAddress, into: &mut [u8]) {
        self.part(address, into.len()).read(into);
    }

    /// Reads what the memory will hold once the posted writes have landed.
    pub fn read_as_flushed(&self, address: DeviceAddress, into: &mut [u8]) {
        let part = self.part(address, into.len());
        let posted = part.block.posted.lock();
        part.read(into);
        for (_, offset, data) in &posted.writes {
            let (start, end) = (part.offset.max(*offset), (part.offset + part.bytes).min(offset + data.len()));
            if start < end {
                into[start - part.offset..end - part.offset].copy_from_slice(&data[start - offset..end - offset]);
            }
        }
    }

    /// Posts a write.
    pub fn write(&self, address: DeviceAddress, data: &[u8]) {
        let part = self.part(address, data.len());
        if self.gpu.process.machine().gpus[self.owner()].needs_flush {
            part.block.posted.lock().writes.push((self.next_number(), part.offset, data.to_vec()));
        } else {
            part.write(data);
        }
    }

    /// Writes a flag that is ordered after the writes posted so far. Those writes become visible when a stream's wait
    /// for `value` ends.
    pub fn write_flag(&self, address: DeviceAddress, value: u64) {
        let part = self.part(address, size_of::<u64>());
        part.block.posted.lock().flags.push((self.next_number(), part.offset, value));
        part.word().store(value, Release);
        self.gpu.process.wake_at(self.gpu.process.now());
    }

    /// Makes all posted writes to this GPU visible, as a NIC's read of the GPU's memory does.
    pub fn flush(&self) {
        self.gpu.apply_posted_writes(self.owner(), u64::MAX);
    }

    fn owner(&self) -> usize {
        self.span.block.gpu.unwrap_or_default()
    }

    fn next_number(&self) -> u64 {
        self.gpu.shared.write_count.fetch_add(1, Relaxed)
    }

    #[track_caller]
    fn part(&self, address: DeviceAddress, bytes: usize) -> Span {
        let offset = address.0.wrapping_sub(self.start.0) as usize;
        assert!(offset <= self.span.bytes && bytes <= self.span.bytes - offset, "the range is not registered");
        Span { block: self.span.block.clone(), offset: self.span.offset + offset, bytes }
    }
}

impl FakeGpu {
    /// Models the host's read of mapped device memory, which makes all posted writes to that GPU visible.
    pub fn flush_by_read(&self, address: DeviceAddress) -> Result<(), crate::Refusal> {
        let found = self.allocation_at(address).filter(|found| found.kind == crate::Kind::CpuMapped);
        let found = found.filter(|_| !is_device_address(address));
        let found =
            found.ok_or_else(|| self.misuse(crate::Refusal::InvalidValue, "read device memory that is not mapped"))?;
        self.apply_posted_writes(found.gpu, u64::MAX);
        Ok(())
    }

    /// Handles a stream seeing `word` reach `value`. If a NIC wrote that flag, its earlier posted writes become
    /// visible.
    pub(crate) fn saw_flag(&self, word: &Span, value: u64) {
        let Some(gpu) = word.block.gpu else { return };
        let mut posted = word.block.posted.lock();
        let flag = posted.flags.iter().find(|&&(_, offset, written)| offset == word.offset && written >= value);
        let Some(&(number, ..)) = flag.filter(|_| value != 0) else { return };
        posted.flags.retain(|&(later, offset, _)| offset != word.offset || later >= number);
        drop(posted);
        self.apply_posted_writes(gpu, number);
    }

    fn apply_posted_writes(&self, gpu: usize, before: u64) {
        let land = |block: Arc<Block>| {
            for (_, offset, data) in block.posted.lock().writes.extract_if(.., |write| write.0 < before) {
                Span { block: block.clone(), offset, bytes: data.len() }.write(&data);
            }
        };
        self.blocks_on(gpu).into_iter().for_each(land);
    }
}
