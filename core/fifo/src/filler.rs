//! Finding out which [`Stores`] fill the slots of one FIFO faster.
//!
//! If the reader's core shares a cache with the writer's, cached stores are two or three times as fast. If the cores
//! share no cache, as across the dies or sockets of a server, each line must first be won back from the reader, and
//! they are as many times slower. Threads move, and a virtual machine hides where its cores are, so the only way to
//! know is to try.

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use crate::Stores;

/// Below this size, the fence that ends a streaming copy costs more than streaming can save.
const STREAMING_BYTES_MIN: usize = 2048;
/// How many fills lie between two trials that agree.
const TRIAL_INTERVAL: u32 = 64;
/// This many contrary trials in a row change the choice. A shorter run may be due to an interrupt or a page fault.
const CONTRARY_TRIALS_MAX: u32 = 3;

/// Copies payloads into the slots of one FIFO, and now and then times both ways of doing so.
#[derive(Clone, Debug, Default)]
pub struct SlotCopier {
    stores: Stores,
    fills_to_trial: u32,
    contrary_trials: u32,
}

impl SlotCopier {
    /// The stores that a payload of `bytes` gets, unless it serves for a trial.
    #[inline]
    pub fn stores(&self, bytes: usize) -> Stores {
        if bytes < STREAMING_BYTES_MIN { Stores::Cached } else { self.stores }
    }

    /// Copies `payload` to `slot`. Only a trial reads the clock, `now`.
    ///
    /// # Panics
    /// If `slot` and `payload` differ in length.
    #[inline(always)]
    pub fn fill(&mut self, slot: &mut [u8], payload: &[u8], now: impl FnMut() -> Duration) {
        if payload.len() >= STREAMING_BYTES_MIN {
            match self.fills_to_trial.checked_sub(1) {
                Some(fills) => self.fills_to_trial = fills,
                None => return self.run_trial(slot, payload, now),
            }
        }
        self.stores(payload.len()).copy(slot, payload);
    }

    /// Times the copy of one half of the payload with each kind of store.
    #[cold]
    fn run_trial(&mut self, slot: &mut [u8], payload: &[u8], mut now: impl FnMut() -> Duration) {
        let half = payload.len() / 2;
        let mut time = |stores: Stores, to: &mut [u8], from| {
            let start = now();
            stores.copy(to, from);
            // The fence makes the time include stores that still wait for their cache lines.
            fence(Ordering::SeqCst);
            now().saturating_sub(start)
        };
        let cached = time(Stores::Cached, &mut slot[..half], &payload[..half]);
        let streaming = time(Stores::Streaming, &mut slot[half..], &payload[half..]);
        // Streaming must win clearly, as it also makes the reader go to memory.
        let winner = if streaming * 3 < cached * 2 { Stores::Streaming } else { Stores::Cached };
        self.contrary_trials = if winner == self.stores { 0 } else { self.contrary_trials + 1 };
        if self.contrary_trials == CONTRARY_TRIALS_MAX {
            (self.stores, self.contrary_trials) = (winner, 0);
        }
        if self.contrary_trials == 0 {
            self.fills_to_trial = TRIAL_INTERVAL;
        }
    }
}
