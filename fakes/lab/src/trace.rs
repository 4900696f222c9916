//! The record of a run: always a hash of every seam call, and on request the calls themselves.

use std::time::Duration;

use crate::{Call, Effect};

/// One seam call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When the call was made.
    pub time: Duration,
    /// The rank that made the call.
    pub rank: usize,
    /// The call's name.
    pub call: &'static str,
    /// The number of this use of the call on this rank, from 1.
    pub nth: u64,
    /// The effect of the fault that applied to the call, if any did.
    pub effect: Option<Effect>,
}

/// The hash is FNV-1a over words. The standard hashers promise no stability between releases.
pub(crate) struct Trace {
    pub(crate) hash: u64,
    pub(crate) events: Option<Vec<Event>>,
}

impl Trace {
    pub(crate) fn new() -> Self {
        Self { hash: 0xcbf2_9ce4_8422_2325, events: None }
    }

    pub(crate) fn mix(&mut self, word: u64) {
        self.hash = (self.hash ^ word).wrapping_mul(0x0000_0100_0000_01b3).rotate_left(29);
    }

    pub(crate) fn record(&mut self, event: Event, call: &Call) {
        self.mix(event.time.as_nanos() as u64);
        self.mix(event.rank as u64);
        self.mix(event.nth.rotate_left(Call::DIGEST_ROTATION * event.call.len() as u32) ^ call.digest());
        self.mix(event.effect.map_or(0, |effect| effect.name().len() as u64));
        if let Some(events) = &mut self.events {
            events.push(event);
        }
    }
}
