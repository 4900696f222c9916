//! Turns what the referee and the ledger saw into an outcome.

use std::collections::BTreeSet;
use std::time::Duration;

use ringlab_base::ErrorKind;
use ringlab_fake_machine::{Effect, Status};

use super::Referee;
use super::referee::{Complaint, Meeting, Notes};
use crate::{Action, Outcome, RankError, Ranks, Report, Scenario};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);

/// Fills in the outcome, and all that explains it. `cut_short` says why the ranks did not all finish, if they did not.
pub(crate) fn judge(referee: &Referee, scenario: &Scenario, cut_short: Option<(Outcome, String)>, report: &mut Report) {
    let (lab, notes) = (&referee.lab, &*referee.notes.borrow());
    let case = Case::new(referee, notes, scenario);
    let each = |outcome, texts: Vec<String>| texts.into_iter().map(move |text| (outcome, text));
    let mut findings: Vec<_> = each(Outcome::WrongData, notes.wrong_data.clone()).collect();
    report.waits = if cut_short.is_some() { referee.waits() } else { notes.waits.clone() };
    match cut_short {
        Some(finding) => findings.push(finding),
        None => {
            findings.extend(case.findings());
            findings.extend(each(Outcome::Leak, lab.leaks().iter().map(ToString::to_string).collect()));
            let unfired = lab.unfired().into_iter().filter(|fault| scenario.faults.contains(fault));
            findings.extend(unfired.map(|fault| (Outcome::UnfiredFault, format!("the fault {fault} never fired"))));
            if findings.is_empty() && case.complaints.is_empty() {
                let idle = scenario.faults.iter().filter(|fault| fault.effect == Effect::Corrupt);
                let text = |fault| format!("the fault {fault} changed no byte that counts, such as a header's padding");
                findings.extend(idle.map(|fault| (Outcome::UnfiredFault, text(fault))));
            }
            // A fault may rightly send the core another way.
            let is_undisturbed = scenario.faults.is_empty() && scenario.optional_faults.is_empty();
            let unlogged = scenario.must_log.iter().filter(|&text| is_undisturbed && !report.log.contains(text));
            findings.extend(unlogged.map(|text| (Outcome::Error, format!("no rank logged {text:?}"))));
        }
    }
    findings.extend(each(Outcome::Error, lab.misuses().iter().map(ToString::to_string).collect()));
    findings.sort_by_key(|&(outcome, _)| std::cmp::Reverse(outcome));

    let error = |&(rank, Complaint { error, time, .. }): &(usize, &Complaint)| RankError {
        rank,
        kind: error.kind(),
        message: error.to_string(),
        time: *time,
    };
    report.errors = case.complaints.iter().map(error).collect();
    let all_done = report.errors.is_empty() && case.gone.len() < notes.ranks.len();
    let clean = if all_done { Outcome::Correct } else { Outcome::CleanError };
    report.outcome = findings.first().map_or(clean, |&(outcome, _)| outcome);
    report.findings = findings.into_iter().map(|(_, text)| text).collect();
    report.causes = case.causes();
    (report.calls_checked, report.bytes_checked) = (notes.calls_checked, notes.bytes_checked);
}

/// What was done to a run, and what its survivors said.
struct Case<'a> {
    referee: &'a Referee,
    notes: &'a Notes,
    complaints: Vec<(usize, &'a Complaint)>,
    /// Ranks that crashed, froze or were told to abort.
    gone: BTreeSet<usize>,
    mismatches: Vec<&'a Meeting>,
    /// Whether something was injected after which any clean error will do.
    excused: bool,
}

impl<'a> Case<'a> {
    fn new(referee: &'a Referee, notes: &'a Notes, scenario: &Scenario) -> Self {
        let runs = |rank: usize| referee.lab.process(rank).status() == Status::Running;
        let records = || notes.ranks.iter().enumerate();
        let complaints: Vec<_> = records()
            .filter_map(|(rank, record)| Some((rank, record.complaint.as_ref().filter(|_| runs(rank))?)))
            .collect();
        let first = complaints.iter().map(|(_, complaint)| *complaint).min_by_key(|complaint| complaint.time);
        // A delay explains an error only once there has been time for a wait to run out.
        let is_late = first.is_some_and(|first| first.time >= timeout(scenario));
        let by_fault = referee.lab.fired().iter().any(|fault| match fault.effect {
            Effect::Crash | Effect::Hang => false,
            Effect::Delay(_) => is_late,
            _ => true,
        });
        let settings_differ = scenario.before_init.iter().any(|step| matches!(step.action, Action::Set(_)));
        let by_settings = settings_differ && first.is_some_and(|first| first.error.kind() == ErrorKind::InvalidUsage);
        Self {
            referee,
            notes,
            complaints,
            gone: records().filter(|(rank, record)| record.aborted || !runs(*rank)).map(|(rank, _)| rank).collect(),
            mismatches: notes.meetings.values().filter(|meeting| meeting.sides.len() > 1).collect(),
            excused: by_fault || by_settings,
        }
    }

    fn findings(&self) -> Vec<(Outcome, String)> {
        let survivors = || self.notes.ranks.iter().enumerate().filter(|(rank, _)| !self.gone.contains(rank));
        let mut findings = Vec::new();
        let mut blame = |outcome, ranks: Vec<usize>, what: &str| {
            findings.extend((!ranks.is_empty()).then(|| (outcome, format!("{}: {what}", Ranks::phrase(ranks)))));
        };
        if !self.mismatches.is_empty() {
            let unaware = survivors().filter(|(_, record)| record.complaint.is_none()).map(|(rank, _)| rank);
            blame(Outcome::Error, unaware.collect(), "no error, although ranks disagreed about a call");
        }
        let whose = |test: &dyn Fn(&Complaint) -> bool| {
            let failing = survivors().filter(|(_, record)| record.complaint.as_ref().is_some_and(test));
            failing.map(|(rank, _)| rank).filter(|_| !self.excused).collect()
        };
        if self.gone.is_empty() && self.mismatches.is_empty() {
            let timed_out = |complaint: &Complaint| complaint.error.kind() == ErrorKind::Timeout;
            blame(Outcome::Hang, whose(&timed_out), "a wait timed out, although nothing was injected");
            blame(Outcome::Error, whose(&|complaint| !timed_out(complaint)), "an error, although nothing was injected");
        } else {
            let culprit = if self.gone.is_empty() { "both sides of the mismatch" } else { "the rank that is gone" };
            blame(Outcome::Error, whose(&|one| !self.explains(one)), &format!("the error does not name {culprit}"));
        }
        findings
    }

    /// Whether an error names a rank that is gone, or two ranks that disagreed.
    fn explains(&self, complaint: &Complaint) -> bool {
        // The number is the rank's in the whole cluster, or in the communicator that failed.
        let meanings =
            |rank| [Some(rank).filter(|&rank| rank < self.notes.ranks.len()), complaint.members.get(rank).copied()];
        let named: BTreeSet<usize> = named_ranks(complaint.error.cause()).flat_map(meanings).flatten().collect();
        let names_two_sides =
            |meeting: &&Meeting| meeting.sides.iter().filter(|(_, ranks)| !ranks.is_disjoint(&named)).count() > 1;
        // A rank that fails on one communicator aborts its others, and that is all that those can know.
        let failed_elsewhere =
            |&rank: &usize| self.notes.ranks[rank].complaint.as_ref().is_some_and(|own| own.team != complaint.team);
        !self.gone.is_disjoint(&named)
            || self.mismatches.iter().any(names_two_sides)
            || named.iter().any(failed_elsewhere)
    }

    fn causes(&self) -> Vec<String> {
        let lab = &self.referee.lab;
        let mut causes: Vec<_> = lab.fired().iter().map(|fault| format!("the fault {fault} fired")).collect();
        for (status, verb) in [(Status::Crashed, "crashed"), (Status::Hung, "froze"), (Status::Running, "aborted")] {
            let ranks: Vec<_> =
                self.gone.iter().copied().filter(|&rank| lab.process(rank).status() == status).collect();
            causes.extend((!ranks.is_empty()).then(|| format!("{} {verb}", Ranks::phrase(ranks))));
        }
        causes.extend(self.mismatches.iter().map(|meeting| {
            let side = |(call, ranks): &(_, BTreeSet<usize>)| {
                format!("{} called {call}", Ranks::phrase(ranks.iter().copied()))
            };
            meeting.sides.iter().map(side).collect::<Vec<_>>().join(", but ")
        }));
        causes
    }
}

/// The shortest timeout of any rank.
fn timeout(scenario: &Scenario) -> Duration {
    let sets = scenario.before_init.iter().filter_map(|step| match &step.action {
        Action::Set(variables) => Some(variables),
        _ => None,
    });
    let texts = sets.chain([&scenario.environment]).filter_map(|variables| variables.get("RINGLAB_TIMEOUT"));
    let timeouts = texts.filter_map(|text| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
    timeouts.min().unwrap_or(TIMEOUT_DEFAULT)
}

/// Every `N` that stands in a text as `rank N`. Of `rank 1 (rank 9 before the split)`, it is the 9.
fn named_ranks(text: &str) -> impl Iterator<Item = usize> {
    let after_rank = text.match_indices("rank ").map(|(start, word)| &text[start + word.len()..]);
    after_rank.filter_map(|rest| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        rest[..rest.len() - after.len()].parse().ok().filter(|_| !after.starts_with(" (rank "))
    })
}
