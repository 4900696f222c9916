//! The ends that a proxy holds. They say which bytes to move.
//!
//! A connection is two FIFOs with equal layouts: `Producer` to [`Outbound`] on one host, [`Inbound`] to `Consumer` on
//! the other. A receive is posted before its message is known, so the layout has exactly one protocol.

use crate::ring::{Reader, Writer};
use crate::{Corrupt, Layout, Memory, Protocol, Region, STEPS, Span, wire};

/// The reading end of a FIFO whose messages a transport sends on.
#[derive(Debug)]
pub struct Outbound<M = Region> {
    reader: Reader<M>,
    protocol: Protocol,
    has_ready_span: bool,
}

impl<M: Memory> Outbound<M> {
    /// Takes the reading end. The block is not touched.
    ///
    /// # Panics
    /// If the block is smaller than the layout, or the layout has not exactly one protocol.
    pub fn new(memory: M, layout: Layout) -> Self {
        Self { reader: Reader::new(memory, layout), protocol: only_protocol(&layout), has_ready_span: false }
    }

    /// The wire bytes of the next message to send, if it is ready. The same span is returned until [`Self::advance`].
    ///
    /// # Errors
    /// If the message's doorbell is damaged.
    #[inline]
    pub fn next_ready(&mut self) -> Result<Option<Span>, Corrupt> {
        let span = self.reader.poll(self.protocol)?;
        self.has_ready_span = span.is_some();
        Ok(span)
    }

    /// Records that the transport has taken the span from [`Self::next_ready`].
    ///
    /// # Panics
    /// If `next_ready` has returned no span since the last advance.
    #[inline]
    pub fn advance(&mut self) {
        assert!(std::mem::take(&mut self.has_ready_span), "no message is ready");
        self.reader.ring.advance(self.protocol);
    }

    /// How many spans the transport holds: at most [`STEPS`].
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.reader.held()
    }

    /// Gives the oldest span that the transport holds back to the producer.
    ///
    /// # Panics
    /// If the transport holds no span.
    #[inline]
    pub fn release(&mut self) {
        self.reader.release();
    }
}

/// The writing end of a FIFO that a transport receives into.
#[derive(Debug)]
pub struct Inbound<M = Region> {
    writer: Writer<M>,
    protocol: Protocol,
    posted: u64,
}

impl<M: Memory> Inbound<M> {
    /// Takes the writing end. The block is not touched.
    ///
    /// # Panics
    /// If the block is smaller than the layout, or the layout has not exactly one protocol.
    pub fn new(memory: M, layout: Layout) -> Self {
        Self { writer: Writer::new(memory, layout), protocol: only_protocol(&layout), posted: 0 }
    }

    /// Room for the largest message, if a slot is free. The same span is returned until [`Self::advance`].
    #[inline]
    pub fn next_free(&mut self) -> Option<Span> {
        let is_free = self.writer.is_within(self.posted, STEPS);
        let layout = &self.writer.ring.layout;
        is_free.then(|| layout.wire(self.protocol, self.posted, layout.wire_bytes_max(self.protocol)))
    }

    /// Records that the transport has taken the span from [`Self::next_free`].
    ///
    /// # Panics
    /// If no slot is free.
    #[inline]
    pub fn advance(&mut self) {
        assert!(self.writer.is_within(self.posted, STEPS), "no slot is free");
        self.posted += 1;
    }

    /// How many spans the transport holds: at most [`STEPS`].
    #[inline]
    pub fn in_flight(&self) -> usize {
        (self.posted - self.writer.ring.step) as usize
    }

    /// Shows the consumer the oldest span that the transport holds. The consumer checks the size, whatever it is.
    ///
    /// # Panics
    /// If the transport holds no span.
    #[inline]
    pub fn publish(&mut self, received_bytes: usize) {
        assert!(self.in_flight() != 0, "no receive is posted");
        self.writer.publish(self.protocol, received_bytes);
    }

    /// The size of the oldest span that the transport holds, by its own header, for a transport that reports no size.
    /// The transport must have finished with the span.
    pub fn stated_bytes(&self) -> usize {
        let ring = &self.writer.ring;
        let header = ring.memory.bytes(ring.layout.wire(self.protocol, ring.step, wire::HEADER_BYTES));
        self.protocol.wire_bytes(wire::read_length(header))
    }
}

fn only_protocol(layout: &Layout) -> Protocol {
    let mut protocols = layout.protocols();
    match (protocols.next(), protocols.next()) {
        (Some(protocol), None) => protocol,
        _ => panic!("a proxy's FIFO must have exactly one protocol"),
    }
}
