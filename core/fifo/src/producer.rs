//! The end that a rank sends through.

use std::ops::{Deref, DerefMut};

use crate::ring::Writer;
use crate::wire::{Staging, write_header};
use crate::{Layout, Memory, Protocol, Region, STEPS, Tag};

/// The writing end of a FIFO.
#[derive(Debug)]
pub struct Producer<M = Region> {
    writer: Writer<M>,
    staging: Staging,
}

impl<M: Memory> Producer<M> {
    /// Takes the writing end. The block is not touched.
    ///
    /// # Panics
    /// If the block is smaller than the layout, or memory runs out.
    pub fn new(memory: M, layout: Layout) -> Self {
        Self::try_new(memory, layout).expect("there is room for one message")
    }

    /// As [`Self::new`], where LL or LL128 messages may be large: the end keeps a copy of one.
    pub fn try_new(memory: M, layout: Layout) -> Result<Self, std::collections::TryReserveError> {
        Ok(Self { writer: Writer::new(memory, layout), staging: Staging::new(&layout)? })
    }

    /// The FIFO's shape.
    pub fn layout(&self) -> &Layout {
        &self.writer.ring.layout
    }

    /// Whether [`Self::reserve`] would give a slot.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.writer.is_within(self.writer.ring.step, STEPS)
    }

    /// Whether the other end has released every message.
    pub fn is_drained(&mut self) -> bool {
        self.writer.is_within(self.writer.ring.step, 1)
    }

    /// Room for a message of exactly `bytes`, or `None` while all slots are in use.
    ///
    /// # Panics
    /// If the protocol is absent, or `bytes` is above its capacity.
    #[inline(always)]
    pub fn reserve(&mut self, protocol: Protocol, bytes: usize) -> Option<Slot<'_, M>> {
        let capacity = self.layout().capacity_bytes(protocol);
        assert!(capacity != 0, "this FIFO has no {protocol} slots");
        assert!(bytes <= capacity, "{bytes} bytes do not fit a {capacity}-byte {protocol} slot");
        if !self.has_room() {
            return None;
        }
        self.staging.start(bytes);
        Some(Slot { producer: self, protocol, bytes })
    }

    /// Sends a copy of `payload`, and says whether there was room.
    ///
    /// # Panics
    /// As [`Self::reserve`].
    #[inline]
    #[must_use = "nothing is sent when there is no room"]
    pub fn send(&mut self, protocol: Protocol, tag: Tag, payload: &[u8]) -> bool {
        let Some(mut slot) = self.reserve(protocol, payload.len()) else { return false };
        slot.copy_from_slice(payload);
        slot.commit(tag);
        true
    }
}

/// The payload of the next message, holding stale bytes. Dropping it sends nothing.
///
/// For Simple it is the slot itself; for LL and LL128 it is private until the commit.
#[derive(Debug)]
#[must_use = "nothing is sent until the commit"]
pub struct Slot<'a, M = Region> {
    producer: &'a mut Producer<M>,
    protocol: Protocol,
    bytes: usize,
}

impl<M: Memory> Slot<'_, M> {
    /// Sends the message.
    #[inline(always)]
    pub fn commit(self, tag: Tag) {
        // Each protocol is named, so that the code for it is compiled with its constants.
        match self.protocol {
            Protocol::Ll => self.commit_by(Protocol::Ll, tag),
            Protocol::Ll128 => self.commit_by(Protocol::Ll128, tag),
            Protocol::Simple => self.commit_by(Protocol::Simple, tag),
        }
    }

    #[inline(always)]
    fn commit_by(self, protocol: Protocol, tag: Tag) {
        let Self { producer: Producer { writer, staging }, bytes, .. } = self;
        let ring = &mut writer.ring;
        let flag = ring.flag(protocol);
        let span = ring.layout.wire(protocol, ring.step, protocol.wire_bytes(bytes));
        let wire = ring.memory.bytes_mut(span);
        match protocol {
            Protocol::Simple => write_header(wire, bytes, tag),
            Protocol::Ll => staging.encode_ll(flag, tag, wire),
            Protocol::Ll128 => staging.encode_ll128(flag, tag, wire),
        }
        writer.publish(protocol, span.len);
    }
}

impl<M: Memory> Deref for Slot<'_, M> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let ring = &self.producer.writer.ring;
        match self.protocol {
            Protocol::Simple => ring.memory.bytes(ring.layout.simple_payload(ring.step, self.bytes)),
            Protocol::Ll | Protocol::Ll128 => self.producer.staging.payload(),
        }
    }
}

impl<M: Memory> DerefMut for Slot<'_, M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let ring = &mut self.producer.writer.ring;
        match self.protocol {
            Protocol::Simple => ring.memory.bytes_mut(ring.layout.simple_payload(ring.step, self.bytes)),
            Protocol::Ll | Protocol::Ll128 => self.producer.staging.payload_mut(),
        }
    }
}
