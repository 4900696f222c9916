//! The end that a rank receives through.

use crate::ring::Reader;
use crate::wire::{Staging, read_length, read_tag};
use crate::{Corrupt, Damage, Layout, Memory, Protocol, Region, Span, Tag};

/// The oldest message that has not been released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The protocol that it came by.
    pub protocol: Protocol,
    /// The tag that it was committed with.
    pub tag: Tag,
    /// For Simple, the slot itself; for LL and LL128, a private copy.
    pub payload: &'a [u8],
}

/// A message that has passed its checks. The length is read once, so later damage cannot widen the payload.
#[derive(Clone, Copy, Debug)]
struct Header {
    protocol: Protocol,
    tag: Tag,
    payload_bytes: usize,
}

/// The reading end of a FIFO.
#[derive(Debug)]
pub struct Consumer<M = Region> {
    reader: Reader<M>,
    staging: Staging,
    current: Option<Header>,
}

impl<M: Memory> Consumer<M> {
    /// Takes the reading end. The block is not touched.
    ///
    /// # Panics
    /// If the block is smaller than the layout.
    pub fn new(memory: M, layout: Layout) -> Self {
        Self { reader: Reader::new(memory, layout), staging: Staging::new(&layout), current: None }
    }

    /// The FIFO's shape.
    pub fn layout(&self) -> &Layout {
        &self.reader.ring.layout
    }

    /// The next message, if it has arrived. It is the same one until [`Self::release`], and is decoded only once.
    ///
    /// # Errors
    /// If its doorbell, length or flags are damaged. Tag and payload are not checked.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<Message<'_>>, Corrupt> {
        if self.current.is_none() {
            self.current = self.receive()?;
        }
        let ring = &self.reader.ring;
        Ok(self.current.map(|Header { protocol, tag, payload_bytes }| {
            let payload = match protocol {
                Protocol::Simple => ring.memory.bytes(ring.layout.simple_payload(ring.step, payload_bytes)),
                Protocol::Ll | Protocol::Ll128 => self.staging.payload(),
            };
            Message { protocol, tag, payload }
        }))
    }

    /// Gives the slot of the message that [`Self::peek`] returned back to the other end.
    ///
    /// # Panics
    /// If `peek` has returned no message since the last release.
    #[inline]
    pub fn release(&mut self) {
        let header = self.current.take().expect("there is no message to release");
        self.reader.ring.advance(header.protocol);
        self.reader.release();
    }

    #[inline]
    fn receive(&mut self) -> Result<Option<Header>, Corrupt> {
        for protocol in Protocol::ALL {
            if self.layout().capacity_bytes(protocol) != 0
                && let Some(span) = self.reader.poll(protocol)?
            {
                let header = self.decode(protocol, span);
                return header.map(Some).map_err(|damage| self.reader.ring.corrupt(protocol, damage));
            }
        }
        Ok(None)
    }

    #[inline]
    fn decode(&mut self, protocol: Protocol, span: Span) -> Result<Header, Damage> {
        let ring = &self.reader.ring;
        let wire = ring.memory.bytes(span);
        let payload_bytes = read_length(wire);
        if payload_bytes > ring.layout.capacity_bytes(protocol) || protocol.wire_bytes(payload_bytes) != wire.len() {
            return Err(Damage::Length(payload_bytes));
        }
        let tag = match protocol {
            Protocol::Simple => read_tag(wire),
            Protocol::Ll | Protocol::Ll128 => {
                self.staging.start(payload_bytes);
                self.staging.decode(protocol, ring.flag(protocol), wire)?
            }
        };
        Ok(Header { protocol, tag, payload_bytes })
    }
}
