//! Polling a future to its end on a real thread.
//!
//! Shared memory and net plugins cannot wake a sleeper, so a wait polls: at first flat out, then letting others run
//! between polls, and at last with sleeps that stay a small part of the time already waited.
//!
//! Where ranks outnumber cores, polling flat out only keeps the core from the rank that is waited for. So a thread
//! whose waits often outlast that stage leaves it out, but for an occasional try.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use ringlab_base::Result;
use ringlab_base::task::Motion;

/// Polls without a system call between them: about as long as it takes to switch to another process and back.
const SPINS: u32 = 64;
const YIELD_TIME: Duration = Duration::from_millis(2);
const SLEEP_SHARE: u32 = 32;
const SLEEP_MAX: Duration = Duration::from_millis(2);
/// A thread that has given up spinning tries it in one wait of so many.
const RETRY_INTERVAL: u8 = 32;

/// How spinning has gone for a thread.
#[derive(Clone, Copy)]
struct Record {
    /// A bit for each of the last waits in which it spun, set if that was in vain.
    in_vain: u8,
    /// The waits in which it has not spun since.
    abstentions: u8,
}

thread_local! {
    static MOTION: Motion = Motion::default();
    static RECORD: Cell<Record> = const { Cell::new(Record { in_vain: 0, abstentions: 0 }) };
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    Backoff::default().block_on(future)
}

/// Polls several calls in rotation, and gives the first error once all have ended.
pub(super) fn block_on_all(calls: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    let (mut calls, mut result) = (calls.map(Box::pin).collect::<Vec<_>>(), Ok(()));
    block_on(std::future::poll_fn(|context| {
        calls.retain_mut(|call| {
            call.as_mut().poll(context).map(|ended| result = result.clone().and(ended)).is_pending()
        });
        if calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }));
    result
}

/// The stage that a wait has reached.
#[derive(Default)]
pub(super) enum Backoff {
    #[default]
    Moving,
    Spinning {
        left: u32,
    },
    Resting {
        since: Instant,
    },
}

impl Backoff {
    /// Polls a future to its end, carrying on with this wait.
    pub(super) fn block_on<T>(mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        let mut run = |motion: &Motion| loop {
            match motion.watch(|context| future.as_mut().poll(context)) {
                (Poll::Ready(value), _) => return value,
                (Poll::Pending, true) => self.end(),
                (Poll::Pending, false) => self.wait(),
            }
        };
        // Programs destroy communicators from exit handlers too, when the thread's own values are gone.
        MOTION.try_with(&mut run).unwrap_or_else(|_| run(&Motion::default()))
    }

    /// Ends the wait, as something has moved.
    #[inline]
    pub(super) fn end(&mut self) {
        if let Self::Spinning { .. } = std::mem::take(self) {
            Record::add(false);
        }
    }

    /// Whether the next poll is to follow at once.
    #[inline]
    pub(super) fn spin(&mut self) -> bool {
        match self {
            Self::Moving if Record::favours_spinning() => *self = Self::Spinning { left: SPINS },
            Self::Moving => *self = Self::Resting { since: Instant::now() },
            Self::Spinning { left: 0 } => {
                Record::add(true);
                *self = Self::Resting { since: Instant::now() };
            }
            Self::Spinning { left } => *left -= 1,
            Self::Resting { .. } => {}
        }
        matches!(self, Self::Spinning { .. })
    }

    fn wait(&mut self) {
        self.spin();
        let Self::Resting { since } = self else { return };
        match since.elapsed() {
            waited if waited < YIELD_TIME => std::thread::yield_now(),
            waited => std::thread::sleep((waited / SLEEP_SHARE).min(SLEEP_MAX)),
        }
    }
}

impl Record {
    #[inline]
    fn add(was_in_vain: bool) {
        RECORD
            .with(|cell| cell.set(Self { in_vain: (cell.get().in_vain << 1) + u8::from(was_in_vain), abstentions: 0 }));
    }

    #[inline]
    fn favours_spinning() -> bool {
        RECORD.with(|cell| {
            let Self { in_vain, abstentions } = cell.get();
            cell.set(Self { in_vain, abstentions: abstentions.saturating_add(1) });
            in_vain.count_ones() <= 1 || abstentions >= RETRY_INTERVAL
        })
    }
}
