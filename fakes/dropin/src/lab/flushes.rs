//! What a NIC has delivered to GPU memory and nobody has flushed yet.
//!
//! The fake GPU only leaves the old bytes in place. This list lets the lab also name the call that reads them.

use ringlab_fake_gpu::Allocation;
use ringlab_net::seam::Buffer;

/// Older deliveries are forgotten, for a program that never flushes because it never reads.
const DELIVERIES_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Unflushed(Vec<Delivery>);

pub(super) struct Delivery {
    pub(super) buffer: Buffer,
    pub(super) allocation: Allocation,
    /// The call that asked for the data, such as `net.irecv#2`.
    pub(super) origin: String,
    /// The call that would make the data visible.
    pub(super) flush: &'static str,
}

impl Unflushed {
    pub(super) fn add(&mut self, delivery: Delivery) {
        if self.0.len() == DELIVERIES_MAX {
            self.0.drain(..DELIVERIES_MAX / 2);
        }
        self.0.push(delivery);
    }

    /// One flush makes all earlier deliveries to a GPU visible.
    pub(super) fn flush(&mut self, gpu: usize) {
        self.0.retain(|delivery| delivery.allocation.gpu != gpu);
    }

    pub(super) fn free(&mut self, address: usize) {
        self.0.retain(|delivery| delivery.allocation.start.0 != address as u64);
    }

    /// Describes the breach, if a read of `source` would miss a delivery.
    pub(super) fn missed_by(&self, source: Buffer) -> Option<String> {
        let end = |buffer: Buffer| buffer.address.saturating_add(buffer.bytes);
        let overlaps = |own: Buffer| own.address.max(source.address) < end(own).min(end(source));
        let Delivery { origin, flush, .. } = self.0.iter().rfind(|delivery| overlaps(delivery.buffer))?;
        Some(format!("read GPU memory that {origin} filled, before any {flush} had made the data visible"))
    }
}
