//! Decides the outcome of a run from the checker's observations and the lab's ledger.

use std::collections::BTreeMap;

use ringlab_fake_machine::{Effect, Status};

use super::Checker;
use super::causes::Causes;
use super::checker::ObservedError;
use crate::{Outcome, RankError, Ranks, Report, Scenario};

/// Fills in the report's outcome and the findings behind it. `cut_short` is the reason why some ranks did not finish,
/// if there is one.
pub(crate) fn judge(checker: &Checker, scenario: &Scenario, cut_short: Option<(Outcome, String)>, report: &mut Report) {
    let (lab, observations) = (&checker.lab, &*checker.observations.borrow());
    let causes = Causes::new(lab, observations, scenario);
    let running =
        observations.ranks.iter().enumerate().filter(|(rank, _)| lab.process(*rank).status() == Status::Running);
    let errors: Vec<_> = running.filter_map(|(rank, record)| Some((rank, record.first_error.as_ref()?))).collect();
    let nobody_is_left = causes.gone.len() == observations.ranks.len();
    let each = |outcome, texts: Vec<String>| texts.into_iter().map(move |text| (outcome, text));
    let mut findings: Vec<_> = each(Outcome::WrongData, observations.wrong_data.clone()).collect();
    report.waits = if cut_short.is_some() { checker.waits() } else { observations.waits.clone() };
    match cut_short {
        Some(finding) => findings.push(finding),
        None => {
            findings.extend(error_findings(&causes, &errors, observations.ranks.len()));
            for (rank, record) in observations.ranks.iter().enumerate().filter(|(rank, _)| !causes.gone.contains(rank))
            {
                let Some((members, Some(observed))) = &record.recovery else { continue };
                let problem = causes.check_error_after_shrink(rank, observed, members);
                findings.extend(
                    problem.map(|(outcome, what)| (outcome, format!("rank {rank}: {what}: {}", observed.error))),
                );
            }
            findings.extend(each(Outcome::Leak, lab.leaks().iter().map(ToString::to_string).collect()));
            let unfired = lab.unfired().into_iter().filter(|fault| scenario.faults.contains(fault));
            findings.extend(unfired.map(|fault| (Outcome::UnfiredFault, format!("the fault {fault} never fired"))));
            if findings.is_empty() && errors.is_empty() {
                let ineffective = scenario.faults.iter().filter(|fault| fault.effect == Effect::Corrupt);
                let text = |fault| format!("the fault {fault} changed no byte that counts, such as a header's padding");
                findings.extend(ineffective.map(|fault| (Outcome::UnfiredFault, text(fault))));
            }
            // A fault may rightly make the core take another path, so `must_log` applies only to runs without faults.
            let is_undisturbed = scenario.faults.is_empty() && lab.fired().is_empty();
            let unlogged = scenario.must_log.iter().filter(|&text| is_undisturbed && !report.log.contains(text));
            findings.extend(unlogged.map(|text| (Outcome::Error, format!("no rank logged {text:?}"))));
            if errors.is_empty() && causes.gone.is_empty() {
                let text = |(rank, time)| format!("rank {rank} had finished before its end was due, at {time:?}");
                let missed =
                    observations.ranks.iter().enumerate().filter_map(|(rank, record)| Some((rank, record.missed_end?)));
                findings.extend(each(Outcome::UnfiredFault, missed.map(text).collect()));
            }
            if nobody_is_left && observations.calls_checked == 0 && errors.is_empty() {
                findings.push((Outcome::Unchecked, "every rank was gone before any call was checked".to_owned()));
            }
        }
    }
    findings.extend(each(Outcome::Error, lab.misuses().iter().map(ToString::to_string).collect()));
    findings.extend(each(Outcome::Unchecked, scenario.unused_parts()));
    findings.sort_by_key(|&(outcome, _)| std::cmp::Reverse(outcome));

    let error = |&(rank, ObservedError { error, time, .. }): &(usize, &ObservedError)| RankError {
        rank,
        kind: error.kind(),
        message: error.to_string(),
        time: *time,
    };
    let of_recovery = |&(rank, _): &(usize, _)| Some((rank, observations.ranks[rank].recovery.as_ref()?.1.as_ref()?));
    report.errors = errors.iter().copied().chain(errors.iter().filter_map(of_recovery)).map(|it| error(&it)).collect();
    let all_done = report.errors.is_empty() && !nobody_is_left;
    let clean = if all_done { Outcome::Correct } else { Outcome::CleanError };
    report.outcome = findings.first().map_or(clean, |&(outcome, _)| outcome);
    report.findings = findings.into_iter().map(|(_, text)| text).collect();
    report.activities = observations.activities.clone().map(|(_, log)| log).unwrap_or_default();
    report.paths = observations.paths.clone();
    report.causes = causes.descriptions();
    (report.calls_checked, report.bytes_checked) = (observations.calls_checked, observations.bytes_checked);
}

/// Lists the surviving ranks whose error is unexplained, or that lack an error which they should have. Ranks with the
/// same problem share a line.
fn error_findings(causes: &Causes<'_>, errors: &[(usize, &ObservedError)], ranks: usize) -> Vec<(Outcome, String)> {
    let mut ranks_by_problem = BTreeMap::<_, Vec<usize>>::new();
    let errors: BTreeMap<_, _> = errors.iter().copied().collect();
    for rank in (0..ranks).filter(|rank| !causes.gone.contains(rank)) {
        let problem = match errors.get(&rank) {
            Some(observed) => causes.check_error(rank, observed),
            None => causes
                .has_mismatch()
                .then(|| (Outcome::Error, "no error, although ranks disagreed about a call".into())),
        };
        problem.into_iter().for_each(|problem| ranks_by_problem.entry(problem).or_default().push(rank));
    }
    ranks_by_problem
        .into_iter()
        .map(|((outcome, what), ranks)| (outcome, format!("{}: {what}", Ranks::phrase(ranks))))
        .collect()
}
