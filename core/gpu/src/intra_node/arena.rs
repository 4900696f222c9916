//! Where each message lies in the slots. Both ends compute the same offsets from the message lengths alone.
//!
//! Messages are packed into a slot until one does not fit. As a result many small messages can be in flight at once,
//! and so can any two consecutive messages.

use crate::settings::SLOT_ALIGN;

/// The slots of one connection take about this much, within the bounds below.
const TOTAL_BYTES: usize = 8_388_608;
const SLOTS_MIN: usize = 2;
const SLOTS_MAX: usize = 8;

pub(super) struct Arena {
    pub(super) slot_bytes: usize,
    /// For each slot, how many messages had been placed when the arena last moved on from that slot.
    left_at: Vec<u64>,
    slot: usize,
    used_bytes: usize,
    placed: u64,
}

impl Arena {
    pub(super) fn new(slot_bytes: usize) -> Self {
        let slots = (TOTAL_BYTES / slot_bytes).clamp(SLOTS_MIN, SLOTS_MAX);
        Self { slot_bytes, left_at: vec![0; slots], slot: 0, used_bytes: 0, placed: 0 }
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.left_at.len() * self.slot_bytes
    }

    /// The next message's offset, and how many messages must have been taken out before it is put there.
    pub(super) fn place(&mut self, bytes: usize) -> (usize, u64) {
        assert!(bytes <= self.slot_bytes, "{bytes} bytes do not fit a slot of {}", self.slot_bytes);
        if self.used_bytes + bytes > self.slot_bytes {
            self.left_at[self.slot] = self.placed;
            (self.slot, self.used_bytes) = ((self.slot + 1) % self.left_at.len(), 0);
        }
        let offset = self.slot * self.slot_bytes + self.used_bytes;
        self.used_bytes += bytes.next_multiple_of(SLOT_ALIGN);
        self.placed += 1;
        (offset, self.left_at[self.slot])
    }
}
