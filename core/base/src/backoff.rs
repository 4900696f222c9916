//! How a real thread passes the time between polls that find nothing. This module only decides: the driver does the
//! waiting.
//!
//! Shared memory and net plugins cannot wake a sleeper, so a wait polls: at first flat out, then letting others run
//! between polls, and at last with sleeps that stay a small part of the time already waited.
//!
//! Where ranks outnumber cores, polling flat out only keeps the core from the rank that is waited for. So a thread
//! whose waits often outlast that stage skips the stage, except for an occasional retry.
//!
//! A program that waits for its GPU spins and never yields. A thread that yields to it loses the core for a whole time
//! slice, whereas one that sleeps gets the core back as it wakes. So a thread that [works for such a
//! program](Backoff::beside_spinners) takes short sleeps for a while, once its yields have been slow.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Polls without a system call between them: about as long as it takes to switch to another process and back.
const SPINS: u32 = 64;
const YIELD_TIME: Duration = Duration::from_millis(2);
const SLEEP_SHARE: u32 = 32;
const SLEEP_MAX: Duration = Duration::from_millis(2);
/// A thread that has given up spinning tries it again after this many waits.
const RETRY_INTERVAL: u8 = 32;
/// A yield that takes this long has given a time slice away.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// The system makes such a sleep some 50 µs longer.
const SHORT_SLEEP: Duration = Duration::from_micros(1);
/// How long short sleeps take the place of yields.
const SHORT_SLEEPS_TIME: Duration = Duration::from_millis(100);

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
pub struct Backoff {
    stage: Stage,
    is_beside_spinners: bool,
}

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
    /// For a thread that may share its core with one that spins without yielding.
    pub fn beside_spinners() -> Self {
        Self { is_beside_spinners: true, ..Self::default() }
    }

    /// Ends the wait, as something has moved.
    #[inline]
    pub fn end(&mut self) {
        if let Stage::Spinning { .. } = std::mem::take(&mut self.stage) {
            SpinHistory::add(false);
        }
    }

    /// Whether the next poll is to follow at once.
    #[inline]
    pub fn spin(&mut self) -> bool {
        match &mut self.stage {
            Stage::Moving if SpinHistory::favours_spinning() => self.stage = Stage::Spinning { left: SPINS },
            Stage::Moving => self.stage = Stage::Resting { since: None },
            Stage::Spinning { left: 0 } => {
                SpinHistory::add(true);
                self.stage = Stage::Resting { since: None };
            }
            Stage::Spinning { left } => *left -= 1,
            Stage::Resting { .. } => {}
        }
        matches!(self.stage, Stage::Spinning { .. })
    }

    /// What follows a poll that found nothing. `now` is asked only once spinning is over.
    pub fn rest(&mut self, now: impl FnOnce() -> Instant) -> Rest {
        self.spin();
        let Stage::Resting { since } = &mut self.stage else { return Rest::None };
        let now = now();
        let waited = now.duration_since(*since.get_or_insert(now));
        if waited >= YIELD_TIME {
            Rest::Sleep((waited / SLEEP_SHARE).min(SLEEP_MAX))
        } else if self.is_beside_spinners && !YieldHistory::begin_yield(now) {
            Rest::Sleep(SHORT_SLEEP)
        } else {
            Rest::Yield
        }
    }

    /// Notes that a [`Rest::Yield`] is over. `now` is asked only [beside spinners](Self::beside_spinners).
    #[inline]
    pub fn end_yield(&self, now: impl FnOnce() -> Instant) {
        if self.is_beside_spinners {
            YieldHistory::end_yield(now());
        }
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

/// Whether yielding has cost a thread its core of late.
#[derive(Clone, Copy)]
struct YieldHistory {
    /// A bit for each of the last yields, set if the yield was slow.
    slow_yields: u8,
    /// When the last yield began.
    began: Option<Instant>,
    /// When the thread may yield again.
    barred_until: Option<Instant>,
}

thread_local! {
    static YIELD_HISTORY: Cell<YieldHistory> =
        const { Cell::new(YieldHistory { slow_yields: 0, began: None, barred_until: None }) };
}

impl YieldHistory {
    /// Says whether the thread is to yield.
    fn begin_yield(now: Instant) -> bool {
        let history = YIELD_HISTORY.get();
        YIELD_HISTORY.set(Self { began: Some(now), ..history });
        history.barred_until.is_none_or(|until| now >= until)
    }

    /// One slow yield may be chance, so it takes two.
    fn end_yield(now: Instant) {
        let Self { slow_yields, began, .. } = YIELD_HISTORY.get();
        let was_slow = began.is_some_and(|began| now.duration_since(began) >= SLOW_YIELD);
        let barred_until = (was_slow && slow_yields != 0).then(|| now + SHORT_SLEEPS_TIME);
        YIELD_HISTORY.set(Self { slow_yields: (slow_yields << 1) + u8::from(was_slow), began, barred_until });
    }
}
