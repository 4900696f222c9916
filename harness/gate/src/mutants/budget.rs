//! The time that a sample may take, shared out among the units.

use std::time::{Duration, Instant};

pub(super) struct Budget {
    total: Duration,
    /// When the first baseline passed. The budget runs from then, as a cold build could use all of it.
    start: Option<Instant>,
    units_left: usize,
}

/// One unit's time, once it has begun to run.
pub(super) struct Allowance {
    start: Instant,
    share: Duration,
}

impl Budget {
    /// A budget for this many `units` with mutants pending. A comparison with the base counts as one more. With no `total`, it never runs out.
    pub(super) fn new(total: Option<Duration>, units: usize) -> Self {
        Self { total: total.unwrap_or(Duration::MAX), start: None, units_left: units }
    }

    /// The next unit's part of what is left, unless nothing is.
    pub(super) fn next_share(&mut self) -> Option<Duration> {
        let remaining = self.total.saturating_sub(self.start.map_or(Duration::ZERO, |start| start.elapsed()));
        let share = remaining / self.units_left as u32;
        self.units_left -= 1;
        (!remaining.is_zero() || self.start.is_none()).then_some(share)
    }

    /// Starts a unit's `share`. A unit that has been built gets all of it, however long the build took.
    pub(super) fn begin(&mut self, share: Duration) -> Allowance {
        self.start.get_or_insert_with(Instant::now);
        Allowance { start: Instant::now(), share }
    }
}

impl Allowance {
    pub(super) fn lasts(&self) -> bool {
        self.start.elapsed() < self.share
    }
}
