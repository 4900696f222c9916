//! Turns what the referee and the ledger saw into an outcome.

use std::collections::BTreeMap;

use ringlab_fake_machine::{Effect, Status};

use super::Referee;
use super::causes::Causes;
use super::referee::Complaint;
use crate::{Outcome, RankError, Ranks, Report, Scenario};

/// Fills in the outcome, and all that explains it. `cut_short` says why the ranks did not all finish, if they did not.
pub(crate) fn judge(referee: &Referee, scenario: &Scenario, cut_short: Option<(Outcome, String)>, report: &mut Report) {
    let (lab, notes) = (&referee.lab, &*referee.notes.borrow());
    let causes = Causes::new(lab, notes, scenario);
    let running = notes.ranks.iter().enumerate().filter(|(rank, _)| lab.process(*rank).status() == Status::Running);
    let complaints: Vec<_> = running.filter_map(|(rank, record)| Some((rank, record.complaint.as_ref()?))).collect();
    let nobody_is_left = causes.gone.len() == notes.ranks.len();
    let each = |outcome, texts: Vec<String>| texts.into_iter().map(move |text| (outcome, text));
    let mut findings: Vec<_> = each(Outcome::WrongData, notes.wrong_data.clone()).collect();
    report.waits = if cut_short.is_some() { referee.waits() } else { notes.waits.clone() };
    match cut_short {
        Some(finding) => findings.push(finding),
        None => {
            findings.extend(flaws(&causes, &complaints, notes.ranks.len()));
            for (rank, record) in notes.ranks.iter().enumerate().filter(|(rank, _)| !causes.gone.contains(rank)) {
                let Some((members, Some(complaint))) = &record.recovery else { continue };
                let flaw = causes.flaw_after_shrink(rank, complaint, members);
                findings
                    .extend(flaw.map(|(outcome, what)| (outcome, format!("rank {rank}: {what}: {}", complaint.error))));
            }
            findings.extend(each(Outcome::Leak, lab.leaks().iter().map(ToString::to_string).collect()));
            let unfired = lab.unfired().into_iter().filter(|fault| scenario.faults.contains(fault));
            findings.extend(unfired.map(|fault| (Outcome::UnfiredFault, format!("the fault {fault} never fired"))));
            if findings.is_empty() && complaints.is_empty() {
                let idle = scenario.faults.iter().filter(|fault| fault.effect == Effect::Corrupt);
                let text = |fault| format!("the fault {fault} changed no byte that counts, such as a header's padding");
                findings.extend(idle.map(|fault| (Outcome::UnfiredFault, text(fault))));
            }
            // A fault may rightly send the core another way.
            let is_undisturbed = scenario.faults.is_empty() && lab.fired().is_empty();
            let unlogged = scenario.must_log.iter().filter(|&text| is_undisturbed && !report.log.contains(text));
            findings.extend(unlogged.map(|text| (Outcome::Error, format!("no rank logged {text:?}"))));
            if complaints.is_empty() && causes.gone.is_empty() {
                let text = |(rank, time)| format!("rank {rank} had finished before its end was due, at {time:?}");
                let missed =
                    notes.ranks.iter().enumerate().filter_map(|(rank, record)| Some((rank, record.missed_end?)));
                findings.extend(each(Outcome::UnfiredFault, missed.map(text).collect()));
            }
            if nobody_is_left && notes.calls_checked == 0 && complaints.is_empty() {
                findings.push((Outcome::Unchecked, "every rank was gone before any call was checked".to_owned()));
            }
        }
    }
    findings.extend(each(Outcome::Error, lab.misuses().iter().map(ToString::to_string).collect()));
    findings.extend(each(Outcome::Unchecked, scenario.idle_parts()));
    findings.sort_by_key(|&(outcome, _)| std::cmp::Reverse(outcome));

    let error = |&(rank, Complaint { error, time, .. }): &(usize, &Complaint)| RankError {
        rank,
        kind: error.kind(),
        message: error.to_string(),
        time: *time,
    };
    report.errors = complaints.iter().map(error).collect();
    let all_done = report.errors.is_empty() && !nobody_is_left;
    let clean = if all_done { Outcome::Correct } else { Outcome::CleanError };
    report.outcome = findings.first().map_or(clean, |&(outcome, _)| outcome);
    report.findings = findings.into_iter().map(|(_, text)| text).collect();
    report.causes = causes.in_words();
    (report.calls_checked, report.bytes_checked) = (notes.calls_checked, notes.bytes_checked);
}

/// What is wrong with the survivors' errors, or with their having none. Ranks with the same flaw share a line.
fn flaws(causes: &Causes<'_>, complaints: &[(usize, &Complaint)], ranks: usize) -> Vec<(Outcome, String)> {
    let mut flaws = BTreeMap::<_, Vec<usize>>::new();
    let complaints: BTreeMap<_, _> = complaints.iter().copied().collect();
    for rank in (0..ranks).filter(|rank| !causes.gone.contains(rank)) {
        let flaw = match complaints.get(&rank) {
            Some(complaint) => causes.flaw(rank, complaint),
            None => causes
                .has_mismatch()
                .then(|| (Outcome::Error, "no error, although ranks disagreed about a call".into())),
        };
        flaw.into_iter().for_each(|flaw| flaws.entry(flaw).or_default().push(rank));
    }
    flaws.into_iter().map(|((outcome, what), ranks)| (outcome, format!("{}: {what}", Ranks::phrase(ranks)))).collect()
}
