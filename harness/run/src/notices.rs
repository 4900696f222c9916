//! Puts the notices of all ranks together into findings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ringlab_findings::{Call, Comm, Finding, Kind, Notice, Step, Totals, Waiter, name_ranks};

use crate::{Report, order, totals};

/// How long the other ranks have to report the same mismatch or stall.
const GATHER_TIME: Duration = Duration::from_millis(400);
/// Findings, operations of a recording, and steps for the check of order beyond these many are dropped.
const FINDINGS_MAX: usize = 1000;
const CALLS_MAX: usize = 1_000_000;
const STEPS_MAX: usize = 1_000_000;

/// The operations that a job has made.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Recording {
    /// The communicators, in the order of their making.
    pub comms: Vec<Comm>,
    /// The operations, in the order of their beginning on each rank.
    pub calls: Vec<Recorded>,
    /// How many more operations there were.
    pub left_out: u64,
}

/// One operation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recorded {
    /// The arguments.
    pub call: Call,
    /// When the operation ended, in the nanoseconds of [`Call::time`].
    pub end: Option<u64>,
    /// Whether it failed.
    pub has_failed: bool,
    /// Whether its end is a wait of the program's, apart from the call.
    pub was_awaited: bool,
}

/// What several ranks report of one event.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Mismatch(String),
    Stall(u64),
}

struct Gathering {
    due: Instant,
    waiters: Vec<Waiter>,
    /// The ranks that are blamed or awaited.
    others: BTreeSet<usize>,
}

#[derive(Default)]
pub(crate) struct Notices {
    findings: Vec<Finding>,
    /// How many of the findings have been shown.
    shown: usize,
    gathering: BTreeMap<Event, Gathering>,
    /// The operations of each thread, by the launcher's rank, the thread, and the rank that it acted as.
    rows: BTreeMap<(usize, u32, usize), Vec<Step>>,
    steps: usize,
    /// By communicator and rank.
    totals: BTreeMap<u64, BTreeMap<usize, Totals>>,
    fired: BTreeSet<String>,
    uses: Vec<(usize, String, u64)>,
    recording: Recording,
    /// The position in the recording of each operation that has not ended.
    open: BTreeMap<u64, usize>,
    keeps_going: bool,
    /// Whether a wait has passed its time-out.
    pub(crate) has_timed_out: bool,
}

impl Notices {
    /// Takes in a notice from the processes of a rank.
    pub(crate) fn add(&mut self, rank: usize, notice: Notice) {
        match notice {
            Notice::Finding(finding) => self.find(finding),
            Notice::KeepsGoing => self.keeps_going = true,
            Notice::Mismatch { cause, blamed, waiter } => {
                // Both neighbours of a rank that is at fault see it, and each says so in its own words.
                let same = self.gathering.iter().find_map(|(event, known)| match event {
                    Event::Mismatch(cause) if blamed.iter().any(|rank| known.others.contains(rank)) => Some(cause),
                    _ => None,
                });
                self.gather(Event::Mismatch(same.cloned().unwrap_or(cause)), waiter, blamed);
            }
            Notice::Stall { comm, waiter, awaited } => self.gather(Event::Stall(comm), waiter, awaited),
            Notice::TimedOut => self.has_timed_out = true,
            Notice::Fired(fault) => _ = self.fired.insert(fault),
            Notice::Used(call, count) => match self.uses.iter_mut().find(|used| used.0 == rank && used.1 == call) {
                Some(used) => used.2 = used.2.max(count),
                None => self.uses.push((rank, call, count)),
            },
            Notice::Order(thread, steps) if self.steps < STEPS_MAX => {
                self.steps += steps.len();
                steps
                    .into_iter()
                    .for_each(|step| self.rows.entry((rank, thread, step.waiter.rank)).or_default().push(step));
            }
            Notice::Totals(totals) => _ = self.totals.entry(totals.comm).or_default().insert(totals.rank, totals),
            Notice::Comm(comm) if self.recording.comms.iter().all(|known| known.number != comm.number) => {
                self.recording.comms.push(comm);
            }
            Notice::Begun(_) if self.recording.calls.len() == CALLS_MAX => self.recording.left_out += 1,
            Notice::Begun(call) => {
                self.open.insert(call.id, self.recording.calls.len());
                self.recording.calls.push(Recorded { call, end: None, has_failed: false, was_awaited: false });
            }
            Notice::Ended { id, time, has_failed, is_wait } => {
                if let Some(call) = self.open.remove(&id).map(|position| &mut self.recording.calls[position]) {
                    (call.end, call.has_failed, call.was_awaited) = (Some(time), has_failed, is_wait);
                }
            }
            _ => {}
        }
    }

    fn find(&mut self, finding: Finding) {
        let finding = Finding::new(finding.kind, finding.ranks, finding.message);
        if self.findings.len() < FINDINGS_MAX && !self.findings.contains(&finding) || !self.has(finding.kind) {
            self.findings.push(finding);
        }
    }

    /// Finds the operations that were never matched, once all ranks have succeeded.
    pub(crate) fn compare_totals(&mut self) {
        std::mem::take(&mut self.totals).values().flat_map(totals::unmatched).for_each(|finding| self.find(finding));
    }

    fn has(&self, kind: Kind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }

    fn gather(&mut self, event: Event, waiter: Waiter, others: Vec<usize>) {
        let new = || Gathering { due: Instant::now() + GATHER_TIME, waiters: Vec::new(), others: BTreeSet::new() };
        let gathering = self.gathering.entry(event).or_insert_with(new);
        gathering.waiters.push(waiter);
        gathering.others.extend(others);
    }

    /// Whether a deadlock has been found that the program does not deal with itself.
    pub(crate) fn must_end_job(&self) -> bool {
        !self.keeps_going && self.has(Kind::Deadlock)
    }

    /// When [`Self::take_new`] next has something to give.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.gathering.values().map(|gathering| gathering.due).min()
    }

    /// The findings that have not been shown. At the job's end, nothing more is waited for.
    pub(crate) fn take_new(&mut self, has_ended: bool) -> &[Finding] {
        let due: Vec<_> = self.gathering.extract_if(.., |_, it| has_ended || it.due <= Instant::now()).collect();
        due.into_iter().for_each(|(event, gathering)| self.conclude(event, gathering));
        // A deadlock says more than the order that led to it.
        if has_ended && !self.has(Kind::Deadlock) {
            order::disagreement(self.rows.values().map(Vec::as_slice))
                .into_iter()
                .for_each(|finding| self.find(finding));
        }
        &self.findings[std::mem::replace(&mut self.shown, self.findings.len())..]
    }

    fn conclude(&mut self, event: Event, Gathering { mut waiters, others, .. }: Gathering) {
        waiters.sort_by_key(|waiter| waiter.rank);
        let mut places = Vec::<(&str, BTreeSet<usize>)>::new();
        for Waiter { rank, place } in &waiters {
            match places.iter_mut().find(|known| known.0 == place) {
                Some((_, ranks)) => _ = ranks.insert(*rank),
                None => places.push((place, [*rank].into())),
            }
        }
        let describe = |(place, ranks): &(&str, BTreeSet<_>)| format!("{} {place}", name_ranks(ranks.iter().copied()));
        let (places, waiting) =
            (places.iter().map(describe).collect::<Vec<_>>().join(", and "), waiters.iter().map(|it| it.rank));
        let finding = match event {
            Event::Mismatch(cause) if self.findings.iter().any(|known| known.message.starts_with(&cause)) => return,
            Event::Mismatch(cause) => {
                Finding::new(Kind::Mismatch, others, format_args!("{cause}. The error reached {places}"))
            }
            Event::Stall(0) => {
                let hint = "A thread that makes several ranks must do so between ncclGroupStart and ncclGroupEnd";
                Finding::new(
                    Kind::Stall,
                    waiting,
                    format_args!("for seconds, not every rank has come to join {places}. {hint}"),
                )
            }
            Event::Stall(_) => {
                let absent: Vec<_> =
                    others.iter().copied().filter(|&other| waiting.clone().all(|rank| rank != other)).collect();
                let awaited =
                    if absent.is_empty() { "one another".to_owned() } else { name_ranks(absent.iter().copied()) };
                let verb = if waiters.len() == 1 { "has" } else { "have" };
                Finding::new(
                    Kind::Stall,
                    waiting.chain(absent),
                    format_args!("{places} {verb} waited some seconds for {awaited}"),
                )
            }
        };
        self.find(finding);
    }

    /// Moves all that has been learnt into a report.
    pub(crate) fn fill(self, report: &mut Report) {
        (report.findings, report.fired, report.uses, report.recording) =
            (self.findings, self.fired, self.uses, self.recording);
    }
}
