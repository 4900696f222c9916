//! How slots change hands. This is all of the FIFO's synchronisation.
//!
//! The writer fills a slot and then rings its *doorbell*, one word that holds a flag and the message's wire size. The
//! reader, when it is done with the slot, advances the *head*. Each is a release store that the other side acquires.
//!
//! Every slot of every protocol has its own sequence of flags, which moves only when that slot is used. So a doorbell
//! can rightly hold just two flags, the last and the next, however long it lay idle and however often the 32 bits
//! have wrapped round.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::layout::{HEAD_OFFSET, slot_index};
use crate::wire::{join, split};
use crate::{Corrupt, Damage, Layout, Memory, Protocol, STEPS, Span};

/// Successive flags differ in many bits, so a flipped bit does not turn one into the other.
const FLAG_STRIDE: u32 = 0x9e37_79b9;

/// The state that the writer and the reader each keep.
#[derive(Debug)]
pub(crate) struct Ring<M> {
    pub(crate) memory: M,
    pub(crate) layout: Layout,
    /// How many doorbells this side has rung (the writer) or consumed (the reader).
    pub(crate) step: u64,
    last_flags: [[u32; STEPS]; 3],
}

impl<M: Memory> Ring<M> {
    fn new(memory: M, layout: Layout) -> Self {
        let (has, needs) = (memory.size_bytes(), layout.total_bytes());
        assert!(has >= needs, "the FIFO needs {needs} bytes, but its block has {has}");
        Self { memory, layout, step: 0, last_flags: Default::default() }
    }

    #[inline]
    fn last_flag(&self, protocol: Protocol) -> u32 {
        self.last_flags[protocol as usize][slot_index(self.step)]
    }

    /// The flag that the current step has if it uses `protocol`.
    #[inline]
    pub(crate) fn flag(&self, protocol: Protocol) -> u32 {
        self.last_flag(protocol).wrapping_add(FLAG_STRIDE)
    }

    #[inline]
    pub(crate) fn advance(&mut self, protocol: Protocol) {
        self.last_flags[protocol as usize][slot_index(self.step)] = self.flag(protocol);
        self.step += 1;
    }

    pub(crate) fn corrupt(&self, protocol: Protocol, damage: Damage) -> Corrupt {
        Corrupt { step: self.step, protocol, damage }
    }
}

/// The side that fills slots.
#[derive(Debug)]
pub(crate) struct Writer<M> {
    pub(crate) ring: Ring<M>,
    cached_head: u64,
}

impl<M: Memory> Writer<M> {
    pub(crate) fn new(memory: M, layout: Layout) -> Self {
        Self { ring: Ring::new(memory, layout), cached_head: 0 }
    }

    /// Whether fewer than `limit` messages before `step` are unreleased. It reads the head only if it has to.
    #[inline]
    pub(crate) fn is_within(&mut self, step: u64, limit: usize) -> bool {
        // A damaged head that is ahead of the writer wraps round to a huge distance, and grants nothing.
        let allows = |head| step.wrapping_sub(head) < limit as u64;
        allows(self.cached_head) || {
            self.cached_head = self.ring.memory.load(HEAD_OFFSET, Acquire);
            allows(self.cached_head)
        }
    }

    /// Hands the current step's slot to the reader.
    #[inline(always)]
    pub(crate) fn publish(&mut self, protocol: Protocol, wire_bytes: usize) {
        let ring = &mut self.ring;
        let doorbell = join(u32::try_from(wire_bytes).unwrap_or(u32::MAX), ring.flag(protocol));
        ring.memory.store(ring.layout.doorbell_offset(protocol, ring.step), doorbell, Release);
        ring.advance(protocol);
    }
}

/// The side that empties slots.
#[derive(Debug)]
pub(crate) struct Reader<M> {
    pub(crate) ring: Ring<M>,
    head: u64,
}

impl<M: Memory> Reader<M> {
    pub(crate) fn new(memory: M, layout: Layout) -> Self {
        Self { ring: Ring::new(memory, layout), head: 0 }
    }

    /// The current step's wire bytes, if it has been published with `protocol`. They hold at least a header.
    #[inline(always)]
    pub(crate) fn poll(&self, protocol: Protocol) -> Result<Option<Span>, Corrupt> {
        let ring = &self.ring;
        let (wire_bytes, flag) = split(ring.memory.load(ring.layout.doorbell_offset(protocol, ring.step), Acquire));
        if flag == ring.last_flag(protocol) {
            return Ok(None);
        }
        if flag != ring.flag(protocol) {
            return Err(ring.corrupt(protocol, Damage::Doorbell));
        }
        let wire_bytes = wire_bytes as usize;
        if !(protocol.wire_bytes(0)..=ring.layout.wire_bytes_max(protocol)).contains(&wire_bytes) {
            return Err(ring.corrupt(protocol, Damage::Size(wire_bytes)));
        }
        Ok(Some(ring.layout.wire(protocol, ring.step, wire_bytes)))
    }

    /// How many slots have been taken and not released.
    #[inline]
    pub(crate) fn held(&self) -> usize {
        (self.ring.step - self.head) as usize
    }

    /// Hands the oldest held slot back to the writer.
    #[inline]
    pub(crate) fn release(&mut self) {
        assert!(self.held() != 0, "there is no message to release");
        self.head += 1;
        self.ring.memory.store(HEAD_OFFSET, self.head, Release);
    }
}
