//! Watches every rank at once: who has entered which call with which arguments, and how each rank fared.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind};
use ringlab_fake_machine::{Lab, Status};

use super::buffer::{Difference, first_difference};
use super::reduction::Expected;
use super::{Call, Stream, Team};
use crate::{Kind, Wait};

/// The calls of several ranks that belong together.
pub(super) struct Meeting {
    /// The ranks that must come, in the world.
    parties: Rc<[usize]>,
    /// Those that have come, by what they asked for. More than one side is a mismatch.
    pub(super) sides: Vec<(Call, BTreeSet<usize>)>,
    left: usize,
    inexact: Option<bool>,
    /// The result of an all-reduce on the first rank that passed.
    result: Option<(Call, Vec<u8>)>,
}

impl Meeting {
    fn absent(&self) -> impl Iterator<Item = usize> {
        self.parties.iter().copied().filter(|rank| self.sides.iter().all(|(_, ranks)| !ranks.contains(rank)))
    }
}

/// An error that the core gave to a rank.
pub(super) struct Complaint {
    pub(super) error: Error,
    pub(super) time: Duration,
}

/// Whether it took a time-out to get the error.
pub(super) fn is_timeout(error: &Error) -> bool {
    error.kind() == ErrorKind::Timeout || error.blame().is_some_and(|blame| blame.reason.is_timeout())
}

/// Something that a rank did for a while.
pub(crate) struct Span {
    pub(crate) rank: usize,
    pub(crate) name: String,
    pub(crate) start: Duration,
    pub(crate) end: Duration,
}

#[derive(Default)]
pub(super) struct Record {
    /// What it is in the middle of, and since when.
    activity: Option<(&'static str, Duration)>,
    calls: Vec<(Stream, Call)>,
    pub(super) complaint: Option<Complaint>,
    /// The ranks with which this one went on after its error, and its first error since.
    pub(super) recovery: Option<(Rc<[usize]>, Option<Complaint>)>,
    pub(super) aborted: bool,
    /// When it was to abort, crash or freeze, if it finished before that.
    pub(super) missed_end: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) ranks: Vec<Record>,
    pub(super) meetings: BTreeMap<Stream, Meeting>,
    pub(super) wrong_data: Vec<String>,
    /// Who waited on whom when the first wait timed out.
    pub(super) waits: Vec<Wait>,
    pub(super) calls_checked: u64,
    pub(super) bytes_checked: u64,
    spans: Option<Vec<Span>>,
}

pub(crate) struct Referee {
    pub(super) lab: Lab,
    pub(super) notes: RefCell<Notes>,
    /// How many activities have ended, which a run that only spins never changes.
    progress: Cell<u64>,
}

impl Referee {
    pub(crate) fn new(lab: &Lab, ranks: usize, keep_spans: bool) -> Self {
        let ranks = (0..ranks).map(|_| Record::default()).collect();
        let notes = Notes { ranks, spans: keep_spans.then(Vec::new), ..Notes::default() };
        Self { lab: lab.clone(), notes: RefCell::new(notes), progress: Cell::new(0) }
    }

    pub(crate) fn progress(&self) -> u64 {
        self.progress.get()
    }

    /// A rank starts on something. The calls that it has entered since it last ended something are part of that.
    pub(crate) fn begin(&self, rank: usize, activity: &'static str) {
        self.notes.borrow_mut().ranks[rank].activity = Some((activity, self.lab.process(rank).now()));
    }

    pub(crate) fn end(&self, rank: usize) {
        let Notes { ranks, spans, .. } = &mut *self.notes.borrow_mut();
        if let (Some(spans), Some((_, start))) = (spans, ranks[rank].activity) {
            spans.push(Span { rank, name: ranks[rank].describe(), start, end: self.lab.process(rank).now() });
        }
        ranks[rank].activity = None;
        ranks[rank].calls.clear();
        self.progress.set(self.progress.get() + 1);
    }

    /// A rank is about to make a call. This gives the name of its meeting.
    pub(crate) fn enter(&self, team: &mut Team, call: Call) -> Stream {
        let (name, rank, notes) = (team.next_meeting(&call), team.world_rank(), &mut *self.notes.borrow_mut());
        let meeting = notes.meetings.entry(name).or_insert_with(|| {
            let parties = call.peer.map_or_else(|| team.members.clone(), |peer| Rc::from([rank, team.members[peer]]));
            Meeting { left: parties.len(), parties, sides: Vec::new(), inexact: None, result: None }
        });
        match meeting.sides.iter_mut().find(|(terms, _)| *terms == call.terms()) {
            Some((_, ranks)) => drop(ranks.insert(rank)),
            None => meeting.sides.push((call.terms(), BTreeSet::from([rank]))),
        }
        notes.ranks[rank].calls.push((name, call));
        name
    }

    /// The choice of data is the checker's own, so the first rank to come makes it for all.
    pub(super) fn agree_on_rounding(&self, meeting: Stream, inexact: bool) -> bool {
        let meetings = &mut self.notes.borrow_mut().meetings;
        meetings.get_mut(&meeting).is_some_and(|meeting| *meeting.inexact.get_or_insert(inexact))
    }

    /// Checks the result of an all-reduce, in which every rank must have the same bits.
    pub(super) fn compare_shared(
        &self,
        meeting: Stream,
        call: Call,
        found: &[u8],
        expected: impl FnOnce() -> Expected,
    ) -> Option<Difference> {
        let (size, mut notes) = (call.datatype.size_bytes(), self.notes.borrow_mut());
        let result = &mut notes.meetings.get_mut(&meeting).expect("a meeting lasts until all have left").result;
        if let Some((_, bits)) = result.as_ref().filter(|(terms, _)| *terms == call) {
            return first_difference(found, bits, size);
        }
        let difference = expected().first_difference(found, size);
        *result = difference.is_none().then(|| (call, found.to_vec()));
        difference
    }

    /// A rank is about to wait for calls that it entered earlier.
    pub(crate) fn resume(&self, rank: usize, calls: impl Iterator<Item = (Stream, Call)>) {
        self.notes.borrow_mut().ranks[rank].calls.extend(calls);
    }

    /// A call has succeeded.
    pub(crate) fn leave(&self, rank: usize, name: Stream, call: Call) {
        let mut notes = self.notes.borrow_mut();
        notes.calls_checked += 1;
        let meeting = notes.meetings.get_mut(&name).expect("a meeting lasts until all have left");
        let agreeing = meeting.sides.iter().find(|(terms, _)| *terms == call).map(|(_, ranks)| ranks.len());
        let left_early = call.kind == Kind::Barrier && agreeing != Some(meeting.parties.len());
        meeting.left -= 1;
        if meeting.left == 0 && meeting.sides.len() == 1 {
            notes.meetings.remove(&name);
        }
        drop(notes);
        if left_early {
            self.wrong_data(rank, format_args!("{call}: it returned before every rank had made that call"));
        }
    }

    pub(crate) fn wrong_data(&self, rank: usize, flaw: impl std::fmt::Display) {
        self.notes.borrow_mut().wrong_data.push(format!("rank {rank}: {flaw}"));
    }

    /// Keeps a rank's first error. Call it before the activity ends.
    pub(crate) fn complain(&self, rank: usize, error: Error) {
        if is_timeout(&error) && self.notes.borrow().waits.is_empty() {
            let waits = self.waits();
            self.notes.borrow_mut().waits = waits;
        }
        let complaint = Complaint { error, time: self.lab.process(rank).now() };
        let record = &mut self.notes.borrow_mut().ranks[rank];
        record.recovery.as_mut().map_or(&mut record.complaint, |(_, later)| later).get_or_insert(complaint);
    }

    /// A rank that has had an error goes on, with a communicator of these ranks of the world.
    pub(crate) fn recovers(&self, rank: usize, members: Rc<[usize]>) {
        self.notes.borrow_mut().ranks[rank].recovery.get_or_insert((members, None));
    }

    /// The scenario has made this rank abort.
    pub(crate) fn aborted(&self, rank: usize) {
        self.notes.borrow_mut().ranks[rank].aborted = true;
    }

    /// A rank has finished, perhaps with its planned end still to come.
    pub(crate) fn finished(&self, rank: usize, missed_end: Option<Duration>) {
        self.notes.borrow_mut().ranks[rank].missed_end = missed_end;
    }

    /// What every running rank is in the middle of.
    pub(super) fn waits(&self) -> Vec<Wait> {
        let notes = self.notes.borrow();
        let wait = |(rank, record): (usize, &Record)| {
            record.activity.filter(|_| self.lab.process(rank).status() == Status::Running)?;
            let meetings = record.calls.iter().filter_map(|(name, _)| notes.meetings.get(name));
            let absent: BTreeSet<_> = meetings.flat_map(Meeting::absent).collect();
            Some(Wait { rank, activity: record.describe(), absent: absent.into_iter().collect() })
        };
        notes.ranks.iter().enumerate().filter_map(wait).collect()
    }

    /// Every activity, with those that never ended cut off now.
    pub(crate) fn take_spans(&self) -> Vec<Span> {
        let ranks = self.notes.borrow().ranks.len();
        (0..ranks).for_each(|rank| self.end(rank));
        self.notes.borrow_mut().spans.take().unwrap_or_default()
    }
}

impl Record {
    fn describe(&self) -> String {
        match self.calls.as_slice() {
            [] => self.activity.map_or("", |(name, _)| name).to_owned(),
            [(_, call)] => call.to_string(),
            calls => format!("a group of {} operations", calls.len()),
        }
    }
}
