//! Records which faults and mismatches a run had, and decides which errors they explain. An error is judged by its
//! fields, never by its message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringlab_base::{Blame, ErrorKind, Reason, timeout};
use ringlab_fake_machine::{Effect, Fault, Lab, Status};
use ringlab_input::Span;

use super::checker::{MatchedCall, Observations, ObservedError, RankRecord, is_timeout};
use crate::{Action, Outcome, Ranks, Scenario, Step};

pub(super) struct Causes<'a> {
    lab: &'a Lab,
    /// Ranks that crashed, froze or were told to abort.
    pub(super) gone: BTreeSet<usize>,
    /// How many calls were made to fail on each rank that had any.
    failed_calls: BTreeMap<usize, u64>,
    /// The ranks that were delayed or cut off. The set is empty unless the delays add up to at least the time-out.
    late: BTreeSet<usize>,
    /// The ranks on which one fault returned "try again" more than once, so that they may never make progress.
    starved: BTreeSet<usize>,
    is_corrupted: bool,
    /// Whether ranks were given different settings and the run's first error rejects a setting.
    settings_clash: bool,
    ranks: &'a [RankRecord],
    /// Whether the scenario has a grow. Those who wait in its init for a rank that gave up cannot know why.
    has_grow: bool,
    /// Whether a socket was made to break. A rank whose goodbye is lost in that way looks exactly like one that has died.
    has_lost_messages: bool,
    /// Whether every `recv` of a rank fails from some point on. If it serves a root, no rank can report there that it gives up.
    has_deaf_rank: bool,
    mismatches: Vec<&'a MatchedCall>,
    cuts: &'a [(usize, Duration)],
    timeout: Duration,
}

impl<'a> Causes<'a> {
    pub(super) fn new(lab: &'a Lab, observations: &'a Observations, scenario: &Scenario) -> Self {
        let first =
            observations.ranks.iter().filter_map(|record| record.first_error.as_ref()).min_by_key(|first| first.time);
        let settings_differ = scenario.before_init.iter().any(|step| matches!(step.action, Action::Set(_)));
        let is_gone = |&rank: &usize| observations.ranks[rank].aborted || lab.process(rank).status() != Status::Running;
        let mut causes = Self {
            lab,
            gone: (0..observations.ranks.len()).filter(is_gone).collect(),
            failed_calls: BTreeMap::new(),
            late: BTreeSet::new(),
            starved: BTreeSet::new(),
            is_corrupted: false,
            settings_clash: settings_differ && first.is_some_and(|first| first.error.kind() == ErrorKind::InvalidUsage),
            ranks: &observations.ranks,
            has_grow: has_grow(&scenario.steps),
            has_lost_messages: false,
            has_deaf_rank: false,
            mismatches: observations.matched_calls.values().filter(|matched| matched.by_arguments.len() > 1).collect(),
            cuts: &observations.cuts,
            timeout: shortest_timeout(scenario),
        };
        let mut delays = Duration::ZERO;
        for &(node, span) in causes.cuts {
            delays = delays.saturating_add(span);
            causes.late.extend((0..observations.ranks.len()).filter(|&rank| lab.process(rank).node() == node));
        }
        for (fault, rank, times) in lab.fire_counts() {
            match fault.effect {
                Effect::Error(_) => {
                    *causes.failed_calls.entry(rank).or_default() += times;
                    let breaks = |call| fault.call.name() == call && !asks_to_try_again(&fault);
                    causes.has_lost_messages |= breaks("recv") || breaks("send");
                    causes.has_deaf_rank |= breaks("recv") && times > 1;
                    causes.starved.extend((times > 1 && asks_to_try_again(&fault)).then_some(rank));
                }
                Effect::Delay(delay) => {
                    delays = delays.saturating_add(delay.saturating_mul(times.try_into().unwrap_or(u32::MAX)));
                    causes.late.insert(rank);
                }
                effect => causes.is_corrupted |= effect == Effect::Corrupt,
            }
        }
        causes.late.retain(|_| delays >= causes.timeout);
        causes
    }

    pub(super) fn has_mismatch(&self) -> bool {
        !self.mismatches.is_empty()
    }

    /// Checks the error that a surviving rank got, and returns a finding if nothing in the run explains it.
    pub(super) fn check_error(&self, rank: usize, observed: &ObservedError) -> Option<(Outcome, String)> {
        if self.explains(rank, observed) {
            return None;
        }
        let is_undisturbed =
            self.lab.fired().is_empty() && self.gone.is_empty() && !self.has_mismatch() && self.cuts.is_empty();
        let (outcome, what) = if is_timeout(&observed.error) {
            (Outcome::Hang, "a wait timed out")
        } else {
            (Outcome::Error, "an error")
        };
        let text = match observed.error.blame() {
            _ if is_undisturbed => format!("{what}, although nothing was injected"),
            _ if outcome == Outcome::Hang => format!("{what}, which nothing that was injected can cause"),
            None => "the error names no rank, and nothing was injected on this one".to_owned(),
            Some(Blame { reason: Reason::Mismatch, .. }) => {
                "the error does not name both sides of a mismatch".to_owned()
            }
            Some(blame) => format!("the error blames {}, to which that was not done", Ranks::phrase(blamed(blame))),
        };
        Some((outcome, text))
    }

    /// Like [`Self::check_error`], for an error during or after a shrink to `members`. Faults on the excluded ranks do
    /// not explain such an error.
    pub(super) fn check_error_after_shrink(
        &self,
        rank: usize,
        observed: &ObservedError,
        members: &[usize],
    ) -> Option<(Outcome, String)> {
        let is_affected =
            |rank| self.gone.contains(rank) || self.failed_calls.contains_key(rank) || self.late.contains(rank);
        match members.iter().any(is_affected) || self.is_corrupted || self.has_mismatch() {
            true => self.check_error(rank, observed),
            false => {
                Some((Outcome::Error, "an error after the shrink, which left out every rank that was hurt".to_owned()))
            }
        }
    }

    fn explains(&self, rank: usize, ObservedError { error, time, is_of_init, .. }: &ObservedError) -> bool {
        let is_late = |rank: &usize| self.late.contains(rank) && *time >= self.timeout;
        if let Some(blame) = error.blame().filter(|blame| blame.reason == Reason::Deadlock) {
            return blame.ranks.iter().any(|rank| self.starved.contains(rank));
        }
        // Corrupted data can cause any error, and a rank that was delayed past its time-out cannot know the cause.
        if self.is_corrupted || is_late(&rank) || !self.starved.is_empty() && is_timeout(error) {
            return true;
        }
        let contradicts_itself =
            |rank: &usize| self.mismatches.iter().any(|it| it.by_arguments.iter().all(|group| group.1.contains(rank)));
        let has_own_fault = |rank: &usize| self.failed_calls.contains_key(rank) || contradicts_itself(rank);
        let Some(blame) = error.blame() else {
            return !is_timeout(error) && (has_own_fault(&rank) || self.settings_clash);
        };
        let named = blamed(blame);
        let all = |test: &dyn Fn(&usize) -> bool| !named.is_empty() && named.iter().all(test);
        let did_earlier = |rank: &usize, when: fn(&RankRecord) -> Option<Duration>| {
            self.ranks.get(*rank).and_then(when).is_some_and(|when| when < *time)
        };
        let has_failed = |rank: &usize| did_earlier(rank, |it| Some(it.first_error.as_ref()?.lab_time));
        let has_destroyed = |rank: &usize| did_earlier(rank, |it| it.first_destroy);
        let is_of_bootstrap = error.operation() == Some("init") || blame.includes_root;
        let gave_up = |rank: &usize| self.has_grow && is_of_bootstrap && has_failed(rank);
        // A rank leaves a communicator whose init fails some time before that call returns.
        let fails_in_init = |rank: &usize| {
            let first = self.ranks.get(*rank).and_then(|it| it.first_error.as_ref());
            is_of_bootstrap && first.is_some_and(|first| first.error.operation() == Some("init"))
        };
        let left_unheard =
            |rank: &usize| self.has_lost_messages && (has_failed(rank) || has_destroyed(rank) || fails_in_init(rank));
        let is_affected = |rank: &usize| {
            gave_up(rank) || self.gone.contains(rank) || has_own_fault(rank) || is_late(rank) || self.settings_clash
        };
        // A rank that ends before it reaches the bootstrap root can only be reported as absent. A single failed call is
        // no excuse, because the rank must still report that failure. Rank 0 needs no call to tell the job's first root.
        let never_joined = |rank: &usize| {
            let is_unheard = self.has_deaf_rank && has_failed(rank);
            let is_mute = (is_unheard || self.failed_calls.get(rank) > Some(&1)) && !(*is_of_init && *rank == 0);
            error.operation() == Some("init") && (self.gone.contains(rank) || is_mute)
        };
        let is_frozen = |rank: &usize| self.gone.contains(rank) && self.lab.process(*rank).status() == Status::Hung;
        match blame.reason {
            Reason::Died => {
                all(&|rank| self.gone.contains(rank) && !is_frozen(rank) || has_own_fault(rank) || left_unheard(rank))
            }
            Reason::Left | Reason::Failed => all(&is_affected),
            Reason::Disconnected => named.iter().any(is_affected),
            Reason::Mismatch => {
                let has_both = |matched: &&MatchedCall| {
                    matched.by_arguments.iter().filter(|group| !group.1.is_disjoint(&named)).count() > 1
                };
                self.mismatches.iter().any(has_both) || self.settings_clash || named.iter().any(has_own_fault)
            }
            Reason::Frozen | Reason::Absent => {
                all(&|rank| is_frozen(rank) || is_late(rank) || never_joined(rank) || gave_up(rank))
            }
            _ => all(&is_late),
        }
    }

    pub(super) fn descriptions(&self) -> Vec<String> {
        let mut causes: Vec<_> = self.lab.fired().iter().map(|fault| format!("the fault {fault} fired")).collect();
        causes.extend(
            self.cuts.iter().map(|&(node, span)| format!("the link of node {node} was cut for {}", Span(span))),
        );
        for (status, verb) in [(Status::Crashed, "crashed"), (Status::Hung, "froze"), (Status::Running, "aborted")] {
            let ranks: Vec<_> =
                self.gone.iter().copied().filter(|&rank| self.lab.process(rank).status() == status).collect();
            causes.extend((!ranks.is_empty()).then(|| format!("{} {verb}", Ranks::phrase(ranks))));
        }
        causes.extend(self.mismatches.iter().map(|matched| {
            let group = |(call, ranks): &(_, BTreeSet<usize>)| {
                format!("{} called {call}", Ranks::phrase(ranks.iter().copied()))
            };
            matched.by_arguments.iter().map(group).collect::<Vec<_>>().join(", but ")
        }));
        causes
    }
}

fn has_grow(steps: &[Step]) -> bool {
    steps.iter().any(|step| {
        matches!(step.action, Action::Grow(_)) || step.children(0).is_some_and(|(steps, ..)| has_grow(steps))
    })
}

/// The ranks that an error blames. The bootstrap root counts as rank 0, which makes the unique id.
fn blamed(blame: &Blame) -> BTreeSet<usize> {
    blame.ranks.iter().copied().chain(blame.includes_root.then_some(0)).collect()
}

/// The core retries only these calls until they succeed.
const RETRIED: [&str; 6] = ["accept", "connect", "poll", "recv", "send", "sendmsg"];

fn asks_to_try_again(fault: &Fault) -> bool {
    let Effect::Error(status) = fault.effect else { return false };
    let status = status.unwrap_or(fault.call.usual_status());
    RETRIED.contains(&fault.call.name())
        && fault.call.statuses().iter().any(|&(name, own)| own == status && ["EINTR", "EAGAIN"].contains(&name))
}

fn shortest_timeout(scenario: &Scenario) -> Duration {
    let texts = scenario.variables().filter(|(name, _)| *name == "RINGLAB_TIMEOUT");
    let timeouts = texts.filter_map(|(_, text)| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
    timeouts.min().unwrap_or(timeout::DEFAULT)
}
