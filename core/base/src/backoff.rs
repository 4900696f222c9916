//! How a real thread passes the time between polls that find nothing. This module only decides: the driver does the
//! waiting.
//!
//! Shared memory and net plugins cannot wake a sleeper, so a wait polls: at first flat out, then letting others run
//! between polls, and at last with sleeps that stay a small part of the time already waited.
//!
//! Where ranks outnumber cores, polling flat out only keeps the core from the rank that is waited for. So a thread
//! whose waits often outlast that stage skips the stage, except for an occasional retry.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Polls without a system call between them: about as long as it takes to switch to another process and back.
const SPINS: u32 = 64;
const YIELD_TIME: Duration = Duration::from_millis(2);
const SLEEP_SHARE: u32 = 32;
const SLEEP_MAX: Duration = Duration::from_millis(2);
/// A thread that has given up spinning tries it again after this many waits.
const RETRY_INTERVAL: u8 = 32;

/// What to do before the next poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rest {
    /// Nothing.
    None,
    /// Let other threads run.
    Yield,
    /// Sleep for this long.
    Sleep(Duration),
}

/// The stage that a wait has reached.
#[derive(Default)]
pub struct Backoff(Stage);

#[derive(Default)]
enum Stage {
    #[default]
    Moving,
    Spinning {
        left: u32,
    },
    Resting {
        since: Option<Instant>,
    },
}

impl Backoff {
    /// Ends the wait, as something has moved.
    #[inline]
    pub fn end(&mut self) {
        if let Stage::Spinning { .. } = std::mem::take(&mut self.0) {
            SpinHistory::add(false);
        }
    }

    /// Whether the next poll is to follow at once.
    #[inline]
    pub fn spin(&mut self) -> bool {
        match &mut self.0 {
            Stage::Moving if SpinHistory::favours_spinning() => self.0 = Stage::Spinning { left: SPINS },
            Stage::Moving => self.0 = Stage::Resting { since: None },
            Stage::Spinning { left: 0 } => {
                SpinHistory::add(true);
                self.0 = Stage::Resting { since: None };
            }
            Stage::Spinning { left } => *left -= 1,
            Stage::Resting { .. } => {}
        }
        matches!(self.0, Stage::Spinning { .. })
    }

    /// What follows a poll that found nothing. `now` is asked only once spinning is over.
    pub fn rest(&mut self, now: impl FnOnce() -> Instant) -> Rest {
        self.spin();
        let Stage::Resting { since } = &mut self.0 else { return Rest::None };
        let now = now();
        let waited = now.duration_since(*since.get_or_insert(now));
        if waited < YIELD_TIME { Rest::Yield } else { Rest::Sleep((waited / SLEEP_SHARE).min(SLEEP_MAX)) }
    }
}

/// Whether spinning has paid off in a thread's recent waits.
#[derive(Clone, Copy)]
struct SpinHistory {
    /// A bit for each of the last waits in which the thread spun, set if the wait outlasted the spinning.
    failed_spins: u8,
    /// How many waits have passed since the thread last spun.
    waits_since_spin: u8,
}

thread_local! {
    static SPIN_HISTORY: Cell<SpinHistory> = const { Cell::new(SpinHistory { failed_spins: 0, waits_since_spin: 0 }) };
}

impl SpinHistory {
    #[inline]
    fn add(has_failed: bool) {
        SPIN_HISTORY.with(|cell| {
            cell.set(Self { failed_spins: (cell.get().failed_spins << 1) + u8::from(has_failed), waits_since_spin: 0 })
        });
    }

    #[inline]
    fn favours_spinning() -> bool {
        SPIN_HISTORY.with(|cell| {
            let Self { failed_spins, waits_since_spin } = cell.get();
            cell.set(Self { failed_spins, waits_since_spin: waits_since_spin.saturating_add(1) });
            failed_spins.count_ones() <= 1 || waits_since_spin >= RETRY_INTERVAL
        })
    }
}
