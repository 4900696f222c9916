//! Tracks all ranks at once: which calls each rank has entered, with which arguments, and with what result.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind};
use ringlab_fake_machine::{Lab, Process, Status};

use super::buffer::{Difference, first_difference};
use super::reduction::Expected;
use super::{Call, CommModel, Key};
use crate::report::Activity;
use crate::{Kind, Wait, paths};

/// The matching calls of several ranks: one collective, or a send with its receive.
pub(super) struct MatchedCall {
    /// The world ranks that must make the call.
    participants: Rc<[usize]>,
    /// The ranks that have made the call, grouped by their arguments. More than one group is a mismatch.
    pub(super) by_arguments: Vec<(Call, BTreeSet<usize>)>,
    remaining: usize,
    inexact: Option<bool>,
    /// For an all-reduce, the result of the first rank that passed the check.
    result: Option<(Call, Vec<u8>)>,
}

impl MatchedCall {
    fn absent(&self) -> impl Iterator<Item = usize> {
        self.participants
            .iter()
            .copied()
            .filter(|rank| self.by_arguments.iter().all(|(_, ranks)| !ranks.contains(rank)))
    }
}

/// An error that the core returned to a rank, with the time at which it did.
pub(super) struct ObservedError {
    pub(super) error: Error,
    pub(super) time: Duration,
    /// The same on the lab's clock. A delayed process's is ahead of that, but its listeners close at once.
    pub(super) lab_time: Duration,
    /// Whether it came from the job's first init.
    pub(super) is_of_init: bool,
}

/// Whether the error was caused by a time-out.
pub(super) fn is_timeout(error: &Error) -> bool {
    error.kind() == ErrorKind::Timeout || error.blame().is_some_and(|blame| blame.reason.is_timeout())
}

/// One activity of a rank, with its start and end times.
pub(crate) struct Span {
    pub(crate) rank: usize,
    pub(crate) name: String,
    pub(crate) start: Duration,
    pub(crate) end: Duration,
}

#[derive(Default)]
pub(super) struct RankRecord {
    /// The rank's current activity, and when it began.
    activity: Option<(&'static str, Duration)>,
    calls: Vec<(Key, Call)>,
    pub(super) first_error: Option<ObservedError>,
    /// The members of the communicator with which the rank recovered from its error, and its first error since then.
    pub(super) recovery: Option<(Rc<[usize]>, Option<ObservedError>)>,
    pub(super) aborted: bool,
    /// When the rank first began to destroy a communicator.
    pub(super) first_destroy: Option<Duration>,
    /// The time at which the rank was to abort, crash or freeze, if it finished earlier.
    pub(super) missed_end: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Observations {
    pub(super) ranks: Vec<RankRecord>,
    pub(super) matched_calls: BTreeMap<Key, MatchedCall>,
    /// For each word that atomics add to, the values that they have fetched, each with its addend.
    pub(super) fetches: BTreeMap<Key, BTreeSet<(u64, u64)>>,
    pub(super) wrong_data: Vec<String>,
    /// What each rank was waiting for when the first wait timed out.
    pub(super) waits: Vec<Wait>,
    pub(super) paths: BTreeSet<String>,
    /// Each node whose link was cut, and for how long.
    pub(super) cuts: Vec<(usize, Duration)>,
    /// The rank whose activities are logged, and the log.
    pub(super) activities: Option<(usize, Vec<Activity>)>,
    pub(super) calls_checked: u64,
    pub(super) bytes_checked: u64,
    spans: Option<Vec<Span>>,
}

pub(crate) struct Checker {
    pub(super) lab: Lab,
    pub(super) observations: RefCell<Observations>,
    /// How many activities have ended. The count stops growing when a run only spins.
    progress: Cell<u64>,
}

impl Checker {
    pub(crate) fn new(lab: &Lab, ranks: usize, keep_spans: bool) -> Self {
        let ranks = (0..ranks).map(|_| RankRecord::default()).collect();
        let observations = Observations { ranks, spans: keep_spans.then(Vec::new), ..Observations::default() };
        Self { lab: lab.clone(), observations: RefCell::new(observations), progress: Cell::new(0) }
    }

    pub(crate) fn progress(&self) -> u64 {
        self.progress.get()
    }

    /// Records that a rank begins an activity. The calls that the rank has entered since its last activity ended belong
    /// to the new activity.
    pub(crate) fn begin(&self, rank: usize, activity: &'static str) {
        let observations = &mut *self.observations.borrow_mut();
        let (record, now) = (&mut observations.ranks[rank], self.lab.process(rank).now());
        record.activity = Some((activity, now));
        record.first_destroy = record.first_destroy.or((activity == "destroy").then_some(now));
        if let Some((_, log)) = observations.activities.as_mut().filter(|(logged, _)| *logged == rank) {
            log.push((activity, self.lab.calls(rank)));
        }
    }

    /// Has [`Report::activities`](crate::Report) log the activities of a rank.
    pub(crate) fn log_activities(&self, rank: usize) {
        self.observations.borrow_mut().activities = Some((rank, Vec::new()));
    }

    /// Cuts the link of a process's node, and records that.
    pub(crate) fn cut_link(&self, process: &Process, span: Duration) {
        process.cut_link(span);
        self.observations.borrow_mut().cuts.push((process.node(), span));
    }

    pub(crate) fn end(&self, rank: usize) {
        let Observations { ranks, spans, .. } = &mut *self.observations.borrow_mut();
        if let (Some(spans), Some((_, start))) = (spans, ranks[rank].activity) {
            spans.push(Span { rank, name: ranks[rank].describe(), start, end: self.lab.process(rank).now() });
        }
        ranks[rank].activity = None;
        ranks[rank].calls.clear();
        self.progress.set(self.progress.get() + 1);
    }

    /// Records that a rank is about to make a call, and returns the id of the matched call.
    pub(crate) fn enter(&self, model: &mut CommModel, call: Call) -> Key {
        let (match_id, rank, observations) =
            (model.next_match_id(&call), model.world_rank(), &mut *self.observations.borrow_mut());
        let matched = observations.matched_calls.entry(match_id).or_insert_with(|| {
            let participants =
                call.peer.map_or_else(|| model.members.clone(), |peer| Rc::from([rank, model.members[peer]]));
            MatchedCall {
                remaining: participants.len(),
                participants,
                by_arguments: Vec::new(),
                inexact: None,
                result: None,
            }
        });
        match matched.by_arguments.iter_mut().find(|(signature, _)| *signature == call.signature()) {
            Some((_, ranks)) => drop(ranks.insert(rank)),
            None => matched.by_arguments.push((call.signature(), BTreeSet::from([rank]))),
        }
        observations.ranks[rank].calls.push((match_id, call));
        match_id
    }

    /// Returns whether a matched call uses inexact data. That choice is no argument of the call, so the first rank to
    /// arrive decides for all ranks.
    pub(super) fn agree_on_rounding(&self, match_id: Key, inexact: bool) -> bool {
        let matched_calls = &mut self.observations.borrow_mut().matched_calls;
        matched_calls.get_mut(&match_id).is_some_and(|matched| *matched.inexact.get_or_insert(inexact))
    }

    /// Checks the result of an all-reduce, in which every rank must have the same bits.
    pub(super) fn compare_shared(
        &self,
        match_id: Key,
        call: Call,
        found: &[u8],
        expected: impl FnOnce() -> Expected,
    ) -> Option<Difference> {
        let (size, mut observations) = (call.datatype.size_bytes(), self.observations.borrow_mut());
        let result = &mut observations
            .matched_calls
            .get_mut(&match_id)
            .expect("a matched call is kept until all its ranks have left")
            .result;
        if let Some((_, bits)) = result.as_ref().filter(|(signature, _)| *signature == call) {
            return first_difference(found, bits, size);
        }
        let difference = expected().first_difference(found, size);
        *result = difference.is_none().then(|| (call, found.to_vec()));
        difference
    }

    /// Records that a rank is about to wait for calls that it entered earlier.
    pub(crate) fn resume(&self, rank: usize, calls: impl Iterator<Item = (Key, Call)>) {
        self.observations.borrow_mut().ranks[rank].calls.extend(calls);
    }

    /// Records that a call has succeeded on a rank.
    pub(crate) fn leave(&self, rank: usize, match_id: Key, call: Call) {
        let mut observations = self.observations.borrow_mut();
        observations.calls_checked += 1;
        let matched = observations
            .matched_calls
            .get_mut(&match_id)
            .expect("a matched call is kept until all its ranks have left");
        let agreeing =
            matched.by_arguments.iter().find(|(signature, _)| *signature == call).map(|(_, ranks)| ranks.len());
        let left_early = call.kind == Kind::Barrier && agreeing != Some(matched.participants.len());
        matched.remaining -= 1;
        if matched.remaining == 0 && matched.by_arguments.len() == 1 {
            observations.matched_calls.remove(&match_id);
        }
        drop(observations);
        if left_early {
            self.wrong_data(rank, format_args!("{call}: it returned before every rank had made that call"));
        }
    }

    pub(crate) fn wrong_data(&self, rank: usize, problem: impl std::fmt::Display) {
        self.observations.borrow_mut().wrong_data.push(format!("rank {rank}: {problem}"));
    }

    /// Records a rank's error, if it is the first. Call this before the activity ends.
    pub(crate) fn record_error(&self, rank: usize, error: Error) {
        if is_timeout(&error) && self.observations.borrow().waits.is_empty() {
            let waits = self.waits();
            self.observations.borrow_mut().waits = waits;
        }
        let Observations { ranks, paths, .. } = &mut *self.observations.borrow_mut();
        let record = &mut ranks[rank];
        let activity = record.activity.map_or("", |(name, _)| name);
        paths.extend(paths::of_error(&error, activity));
        let (time, lab_time) = (self.lab.process(rank).now(), self.lab.now());
        let observed = ObservedError { error, time, lab_time, is_of_init: activity == "init" };
        record.recovery.as_mut().map_or(&mut record.first_error, |(_, later)| later).get_or_insert(observed);
    }

    /// Records that a rank continues after an error, on a communicator of these world ranks.
    pub(crate) fn record_recovery(&self, rank: usize, members: Rc<[usize]>) {
        self.observations.borrow_mut().ranks[rank].recovery.get_or_insert((members, None));
    }

    /// Records that the scenario has made this rank abort.
    pub(crate) fn aborted(&self, rank: usize) {
        self.observations.borrow_mut().ranks[rank].aborted = true;
    }

    /// Records that a rank has finished. `missed_end` is the time of a planned abort, crash or hang that it never
    /// reached.
    pub(crate) fn finished(&self, rank: usize, missed_end: Option<Duration>) {
        self.observations.borrow_mut().ranks[rank].missed_end = missed_end;
    }

    /// Describes the current activity of every running rank.
    pub(super) fn waits(&self) -> Vec<Wait> {
        let observations = self.observations.borrow();
        let wait = |(rank, record): (usize, &RankRecord)| {
            record.activity.filter(|_| self.lab.process(rank).status() == Status::Running)?;
            let matched_calls =
                record.calls.iter().filter_map(|(match_id, _)| observations.matched_calls.get(match_id));
            let absent: BTreeSet<_> = matched_calls.flat_map(MatchedCall::absent).collect();
            let is_matched = absent.is_empty() && !record.calls.is_empty();
            Some(Wait { rank, activity: record.describe(), absent: absent.into_iter().collect(), is_matched })
        };
        observations.ranks.iter().enumerate().filter_map(wait).collect()
    }

    /// Returns the spans of all activities. Unfinished activities end at the current time.
    pub(crate) fn take_spans(&self) -> Vec<Span> {
        let ranks = self.observations.borrow().ranks.len();
        (0..ranks).for_each(|rank| self.end(rank));
        self.observations.borrow_mut().spans.take().unwrap_or_default()
    }
}

impl RankRecord {
    fn describe(&self) -> String {
        match self.calls.as_slice() {
            [] => self.activity.map_or("", |(name, _)| name).to_owned(),
            [(_, call)] => call.to_string(),
            calls => format!("a group of {} operations", calls.len()),
        }
    }
}
