//! The end that a rank receives through.

use crate::ring::Reader;
use crate::wire::{Staging, read_length, read_tag};
use crate::{Corrupt, Damage, Layout, Memory, Protocol, Region, Span, Tag};

const LINE_BYTES: usize = 64;
/// The most bytes that are prefetched. Beyond this, the processor's own prefetcher has seen the pattern.
const ANTICIPATED_BYTES_MAX: usize = 512;

/// The oldest message that has not been released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The protocol that the message came by.
    pub protocol: Protocol,
    /// The tag that the message was committed with.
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
    /// If the block is smaller than the layout, or memory runs out.
    pub fn new(memory: M, layout: Layout) -> Self {
        Self::try_new(memory, layout).expect("there is room for one message")
    }

    /// As [`Self::new`], where LL or LL128 messages may be large: the end keeps a copy of one.
    pub fn try_new(memory: M, layout: Layout) -> Result<Self, std::collections::TryReserveError> {
        Ok(Self { reader: Reader::new(memory, layout), staging: Staging::new(&layout)?, current: None })
    }

    /// The FIFO's shape.
    pub fn layout(&self) -> &Layout {
        &self.reader.ring.layout
    }

    /// Starts to fetch the first lines of the next message, should it come by Simple with `bytes` of payload.
    ///
    /// A call before each [`Self::peek`] makes those lines cross between the cores together with the doorbell, not
    /// after it.
    #[inline]
    pub fn prefetch(&self, bytes: usize) {
        let ring = &self.reader.ring;
        let wire_bytes = Protocol::Simple.wire_bytes(bytes).min(ANTICIPATED_BYTES_MAX);
        let start = ring.layout.wire(Protocol::Simple, ring.step, wire_bytes).offset;
        (0..wire_bytes.div_ceil(LINE_BYTES)).for_each(|line| ring.memory.prefetch(start + line * LINE_BYTES));
    }

    /// The next message, if it has arrived. The same message is returned until [`Self::release`], and is decoded only
    /// once.
    ///
    /// # Errors
    /// If the message's doorbell, length or flags are damaged. Tag and payload are not checked.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Message<'_>>, Corrupt> {
        self.poll()?;
        Ok(self.current())
    }

    /// The first half of [`Self::peek`]: whether the next message has arrived. The halves compile to less code when
    /// they are called separately.
    ///
    /// # Errors
    /// As `peek`.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<bool, Corrupt> {
        if self.current.is_some() { Ok(true) } else { self.receive() }
    }

    /// The second half of [`Self::peek`]: the message that has been found and not released.
    #[inline(always)]
    pub fn current(&self) -> Option<Message<'_>> {
        let (Header { protocol, tag, payload_bytes }, ring) = (self.current?, &self.reader.ring);
        let payload = match protocol {
            Protocol::Simple => ring.memory.bytes(ring.layout.simple_payload(ring.step, payload_bytes)),
            Protocol::Ll | Protocol::Ll128 => self.staging.payload(),
        };
        Some(Message { protocol, tag, payload })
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

    /// Each protocol is named, so that the code for it is compiled with its constants.
    fn receive(&mut self) -> Result<bool, Corrupt> {
        Ok(self.receive_by(Protocol::Ll)? || self.receive_by(Protocol::Ll128)? || self.receive_by(Protocol::Simple)?)
    }

    #[inline(always)]
    fn receive_by(&mut self, protocol: Protocol) -> Result<bool, Corrupt> {
        if self.layout().capacity_bytes(protocol) == 0 {
            return Ok(false);
        }
        let Some(span) = self.reader.poll(protocol)? else { return Ok(false) };
        let header = self.decode(protocol, span).map_err(|damage| self.reader.ring.corrupt(protocol, damage))?;
        self.current = Some(header);
        Ok(true)
    }

    #[inline(always)]
    fn decode(&mut self, protocol: Protocol, span: Span) -> Result<Header, Damage> {
        let ring = &self.reader.ring;
        let wire = ring.memory.bytes(span);
        let payload_bytes = read_length(wire);
        if payload_bytes > ring.layout.capacity_bytes(protocol) || protocol.wire_bytes(payload_bytes) != wire.len() {
            return Err(Damage::Length(payload_bytes));
        }
        self.staging.start(payload_bytes);
        let tag = match protocol {
            Protocol::Simple => read_tag(wire),
            Protocol::Ll => self.staging.decode_ll(ring.flag(protocol), wire)?,
            Protocol::Ll128 => self.staging.decode_ll128(ring.flag(protocol), wire)?,
        };
        Ok(Header { protocol, tag, payload_bytes })
    }
}
