//! Finding out which [`Stores`] fill the slots of one FIFO faster.
//!
//! If the reader's core shares a cache with the writer's, cached stores are two or three times as fast. If it does not,
//! as across the dies or sockets of a server, each line must first be won back from the reader, and they are as many
//! times slower. Threads move, and a virtual machine hides where its cores are, so the only way to know is to try.

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use crate::Stores;

/// Below this, the fence that ends a streaming copy costs more than streaming can save.
const STREAMING_BYTES_MIN: usize = 2048;
/// How many fills lie between two trials that agree.
const TRIAL_INTERVAL: u32 = 64;
/// So many trials in a row change the choice. Fewer may have met an interrupt or a page fault.
const DISSENTS_MAX: u32 = 3;

/// Copies payloads into the slots of one FIFO, and now and then times both ways of doing so.
#[derive(Clone, Debug, Default)]
pub struct Filler {
    stores: Stores,
    fills_to_trial: u32,
    dissents: u32,
}

impl Filler {
    /// The stores that a payload of `bytes` gets, unless it serves for a trial.
    #[inline]
    pub fn stores(&self, bytes: usize) -> Stores {
        if bytes < STREAMING_BYTES_MIN { Stores::Cached } else { self.stores }
    }

    /// Copies `payload` to `slot`. Only a trial reads the clock, `now`.
    ///
    /// # Panics
    /// If they differ in length.
    #[inline(always)]
    pub fn fill(&mut self, slot: &mut [u8], payload: &[u8], now: impl FnMut() -> Duration) {
        if payload.len() >= STREAMING_BYTES_MIN {
            match self.fills_to_trial.checked_sub(1) {
                Some(fills) => self.fills_to_trial = fills,
                None => return self.hold_trial(slot, payload, now),
            }
        }
        self.stores(payload.len()).copy(slot, payload);
    }

    /// Copies one half each way.
    #[cold]
    fn hold_trial(&mut self, slot: &mut [u8], payload: &[u8], mut now: impl FnMut() -> Duration) {
        let half = payload.len() / 2;
        let mut time = |stores: Stores, to: &mut [u8], from| {
            let start = now();
            stores.copy(to, from);
            // Stores that still wait for their lines must count.
            fence(Ordering::SeqCst);
            now().saturating_sub(start)
        };
        let cached = time(Stores::Cached, &mut slot[..half], &payload[..half]);
        let streaming = time(Stores::Streaming, &mut slot[half..], &payload[half..]);
        // Streaming must win clearly, as it also makes the reader go to memory.
        let winner = if streaming * 3 < cached * 2 { Stores::Streaming } else { Stores::Cached };
        self.dissents = if winner == self.stores { 0 } else { self.dissents + 1 };
        if self.dissents == DISSENTS_MAX {
            (self.stores, self.dissents) = (winner, 0);
        }
        if self.dissents == 0 {
            self.fills_to_trial = TRIAL_INTERVAL;
        }
    }
}
