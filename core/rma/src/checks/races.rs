//! Finding accesses to this rank's windows that conflict, and that nothing orders.
//!
//! Plain loads are not seen, so a rank is taken to know whatever has landed in its memory. That can hide a race, and
//! keeps a flag that the program polls from causing a false alarm.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Clock, Trace};
use crate::WindowId;

/// Beyond this many accesses between two barriers, the oldest are forgotten.
const RECORDS_MAX: usize = 4096;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
}

impl Use {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }

    pub(crate) fn verb(self) -> &'static str {
        ["reads", "writes", "atomically reads", "atomically changes"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) initiator: usize,
    pub(crate) window: WindowId,
    pub(crate) range: Range<usize>,
    pub(crate) how: Use,
    /// Whether a fence orders it, as it does puts and atomics. It orders neither gets nor a call's local buffer.
    pub(crate) obeys_fences: bool,
    pub(crate) trace: Trace,
}

impl Access {
    fn event(&self) -> u64 {
        self.trace.clock.of(self.initiator)
    }

    fn touches(&self, window: WindowId, range: &Range<usize>) -> bool {
        self.window == window && self.range.start < range.end && range.start < self.range.end
    }

    fn conflicts(&self, other: &Self) -> bool {
        let exclude_each_other = self.how.is_atomic() && other.how.is_atomic() && self.range == other.range;
        self.touches(other.window, &other.range) && (self.how.writes() || other.how.writes()) && !exclude_each_other
    }

    fn is_fenced_before(&self, later: &Self) -> bool {
        self.initiator == later.initiator
            && self.obeys_fences
            && later.obeys_fences
            && self.trace.fences < later.trace.fences
    }
}

struct Record {
    access: Access,
    /// The initiator's event by which the access was complete.
    completed: Option<u64>,
    /// Whether that event was a barrier of all ranks, in which the initiator could tell nobody by other means.
    is_by_barrier: bool,
    /// This rank's event by which it could know that the access had landed.
    delivered: Option<u64>,
    /// This rank's event at which the access landed by itself. A polled flag may then be written again.
    landed: Option<u64>,
}

impl Record {
    fn races_with(&self, later: &Access, rank: usize) -> bool {
        let (earlier, clock) = (&self.access, &later.trace.clock);
        let seen = self.delivered.into_iter().chain(self.landed.filter(|_| later.how.writes())).min();
        let is_ordered = self.completed.is_some_and(|event| event <= clock.of(earlier.initiator))
            || seen.is_some_and(|event| event <= clock.of(rank))
            || earlier.is_fenced_before(later);
        // No other means can have ordered two accesses that were both under way at one moment.
        let was_under_way = seen.is_none() && (self.completed.is_none() || self.is_by_barrier);
        let was_overtaken = later.event() <= earlier.trace.clock.of(later.initiator);
        let may_be_ordered =
            (earlier.trace.has_other_sync || later.trace.has_other_sync) && !was_under_way && !was_overtaken;
        earlier.conflicts(later) && !is_ordered && !may_be_ordered
    }
}

pub(crate) struct Races {
    rank: usize,
    pub(crate) clock: Clock,
    records: VecDeque<Record>,
}

impl Races {
    pub(crate) fn new(rank: usize, ranks: usize) -> Self {
        Self { rank, clock: Clock::new(ranks), records: VecDeque::new() }
    }

    /// Makes an event, and gives the clock for another rank to join.
    pub(crate) fn export(&mut self) -> Clock {
        self.clock.tick(self.rank);
        self.clock.clone()
    }

    /// Notes an access as it takes effect, and gives the earlier ones that it races with.
    pub(crate) fn add(&mut self, access: &Access) -> Vec<Access> {
        let racing = self.records.iter().filter(|record| record.races_with(access, self.rank));
        let racing = racing.map(|record| record.access.clone()).collect();
        let mut landed = None;
        if access.how.writes() && access.obeys_fences {
            self.clock.join(&access.trace.clock);
            self.deliver(|earlier| earlier.is_fenced_before(access));
            landed = access.trace.is_overdue.then(|| self.clock.of(self.rank));
        }
        // A rank that polls would otherwise push everything else out.
        let is_repeat = |it: &Record| {
            let earlier = &it.access;
            (earlier.initiator, earlier.window, &earlier.range, earlier.how)
                == (access.initiator, access.window, &access.range, access.how)
        };
        self.records.retain(|record| !is_repeat(record));
        if self.records.len() == RECORDS_MAX {
            self.records.pop_front();
        }
        let completed = access.trace.is_blocking.then(|| access.event() + 1);
        self.records.push_back(Record {
            access: access.clone(),
            completed,
            is_by_barrier: false,
            delivered: None,
            landed,
        });
        racing
    }

    /// Notes that a quiet of the initiator has completed all its accesses.
    pub(crate) fn complete(&mut self, initiator: usize, event: u64, is_barrier: bool) {
        for record in self.records.iter_mut().filter(|it| it.access.initiator == initiator && it.completed.is_none()) {
            (record.completed, record.is_by_barrier) = (Some(event), is_barrier);
        }
    }

    /// Notes that a wait of this rank has seen a word.
    pub(crate) fn observe(&mut self, window: WindowId, word: &Range<usize>) {
        self.deliver(|access| access.how.writes() && access.touches(window, word));
    }

    /// Forgets the accesses that every rank knows to be complete, after a barrier of them all.
    pub(crate) fn end_barrier(&mut self) {
        self.records.retain(|it| it.completed.is_none_or(|event| event > self.clock.of(it.access.initiator)));
    }

    fn deliver(&mut self, is_meant: impl Fn(&Access) -> bool) {
        let event = self.clock.tick(self.rank);
        self.records.iter_mut().filter(|it| is_meant(&it.access)).for_each(|it| _ = it.delivered.get_or_insert(event));
    }
}
