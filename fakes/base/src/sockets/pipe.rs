//! The bytes on their way to one end of a connection.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use crate::memory::Pages;

/// Bytes that arrive together. An attached memory segment is delivered with the first byte.
struct Packet {
    arrival: Duration,
    bytes: usize,
    segment: Option<Arc<Pages>>,
}

pub(super) struct Pipe {
    bytes: VecDeque<u8>,
    packets: VecDeque<Packet>,
    capacity: usize,
}

impl Pipe {
    pub(super) fn new(capacity: usize) -> Self {
        Self { bytes: VecDeque::new(), packets: VecDeque::new(), capacity }
    }

    pub(super) fn room(&self) -> usize {
        self.capacity - self.bytes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Delays an arrival time to that of the last packet, because packets never overtake each other.
    pub(super) fn after_last(&self, time: Duration) -> Duration {
        self.packets.back().map_or(time, |last| last.arrival.max(time))
    }

    pub(super) fn push(&mut self, bytes: &[u8], segment: Option<Arc<Pages>>, arrival: Duration) {
        self.bytes.extend(bytes);
        self.packets.push_back(Packet { arrival, bytes: bytes.len(), segment });
    }

    /// How many bytes one call can receive. As on Linux, a receive stops after the first packet that carries a segment.
    pub(super) fn readable(&self, now: Duration, wanted: usize) -> usize {
        let mut total = 0;
        for packet in self.packets.iter().take_while(|packet| packet.arrival <= now) {
            total += packet.bytes;
            if total >= wanted || packet.segment.is_some() {
                break;
            }
        }
        total.min(wanted)
    }

    /// Fills a buffer that is no longer than `readable` allows.
    pub(super) fn pop(&mut self, buffer: &mut [u8]) -> Option<Arc<Pages>> {
        self.bytes.read_exact(buffer).expect("the bytes have arrived");
        let (mut left, mut segment) = (buffer.len(), None);
        while let Some(packet) = self.packets.front_mut().filter(|_| left > 0) {
            let taken = left.min(packet.bytes);
            (left, packet.bytes, segment) = (left - taken, packet.bytes - taken, packet.segment.take());
            self.packets.pop_front_if(|packet| packet.bytes == 0);
        }
        segment
    }
}
