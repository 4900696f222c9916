//! The virtual clock, and the moments at which processes want to run.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Scheduler {
    pub(crate) now: Duration,
    /// The moments at which an event reaches a process, each with that process's rank.
    wakes: BinaryHeap<Reverse<(Duration, usize)>>,
    /// At most one deadline for each process. A deadline is cancelled when its process runs, so a finished wait leaves
    /// none behind.
    alarms: BTreeSet<(Duration, usize)>,
    alarm_of: Vec<Option<Duration>>,
}

impl Scheduler {
    pub(crate) fn add_process(&mut self) {
        self.alarm_of.push(None);
    }

    pub(crate) fn wake(&mut self, rank: usize, time: Duration) {
        self.wakes.push(Reverse((time.max(self.now), rank)));
    }

    pub(crate) fn set_alarm(&mut self, rank: usize, time: Duration) {
        let time = time.max(self.now);
        if self.alarm_of[rank].is_none_or(|earlier| time < earlier) {
            self.clear_alarm(rank);
            self.alarm_of[rank] = Some(time);
            self.alarms.insert((time, rank));
        }
    }

    pub(crate) fn clear_alarm(&mut self, rank: usize) {
        if let Some(time) = self.alarm_of[rank].take() {
            self.alarms.remove(&(time, rank));
        }
    }

    pub(crate) fn peek(&self) -> Option<(Duration, usize)> {
        self.wakes.peek().map(|wake| wake.0).into_iter().chain(self.alarms.first().copied()).min()
    }

    /// Takes the earliest moment, with its duplicates.
    pub(crate) fn pop(&mut self) -> Option<(Duration, usize)> {
        let next = self.peek()?;
        while self.wakes.peek() == Some(&Reverse(next)) {
            self.wakes.pop();
        }
        self.clear_alarm(next.1);
        Some(next)
    }
}
