//! A sweep: a test repeats some code, first with no fault and then with each of its calls failed in turn.

use std::collections::{BTreeMap, VecDeque};

use ringlab_fake_machine::{Effect, Fault, Uses};

use super::record::Mark;
use super::{OpenLab, calls};

/// Only the first so many uses of a call are failed, since a loop may poll without limit.
const USES_MAX: u64 = 100;

pub(super) struct Sweep {
    /// The round that is running. It is `None` once the last round has ended.
    round: Option<Round>,
    faults_left: VecDeque<Fault>,
    findings: Vec<String>,
}

struct Round {
    start: Mark,
    counts_before: BTreeMap<&'static str, u64>,
    /// The round's fault and its position in the plan. The first round has none.
    fault: Option<(Fault, usize)>,
}

impl OpenLab {
    /// Ends the running round, if any, and starts the next. Gives that round's fault, which is empty for the first, or
    /// `None` if no round is left.
    pub(super) fn next_round(&self) -> Option<String> {
        let mut sweep = self.sweep.lock();
        let fault = match &mut *sweep {
            Some(sweep) => {
                self.end_round(sweep);
                Some(sweep.faults_left.pop_front()?)
            }
            None => None,
        };
        // With the same choices, the network asks for the same number of polls in every round.
        self.lab().restart_choices(self.seed);
        let planned = fault.map(|fault| (fault, self.plan(fault, None)));
        let round = Round { start: self.record.mark(), counts_before: self.record.counts(), fault: planned };
        sweep.get_or_insert(Sweep { round: None, faults_left: VecDeque::new(), findings: Vec::new() }).round =
            Some(round);
        Some(fault.map(|fault| fault.to_string()).unwrap_or_default())
    }

    /// Ends the sweep, if there is one, and gives the findings of all its rounds.
    pub(super) fn end_sweep(&self) -> Vec<String> {
        let Some(mut sweep) = self.sweep.lock().take() else { return Vec::new() };
        self.end_round(&mut sweep);
        sweep.findings
    }

    fn end_round(&self, sweep: &mut Sweep) {
        let Some(Round { start, counts_before, fault }) = sweep.round.take() else { return };
        let findings = self.take_findings(start);
        let Some((fault, position)) = fault else {
            // What is wrong with no fault would be found again in every round.
            if findings.is_empty() {
                sweep.faults_left = self.faults_since(&counts_before);
                let nothing = "unfired: the sweep's first round made no call that can fail";
                sweep.findings.extend(sweep.faults_left.is_empty().then(|| nothing.to_owned()));
            }
            return sweep.findings.extend(findings);
        };
        self.lab().cancel(position);
        sweep.findings.extend(findings.into_iter().map(|finding| format!("{finding} (with {fault})")));
        // A later use may be a poll that this round did not need.
        if fault.uses == Uses::Only(1) && !self.record.has_fired(position) {
            sweep.findings.push(format!("unfired: {fault} never fired, as only the sweep's first round made the call"));
        }
    }

    /// An error for each use of each call since the counts were as given.
    fn faults_since(&self, before: &BTreeMap<&'static str, u64>) -> VecDeque<Fault> {
        let now = self.record.counts();
        let made = calls().iter().filter_map(|call| Some((*call, now.get(call.name())?)));
        let faults = made.flat_map(|(call, count)| {
            let uses = (count - before.get(call.name()).unwrap_or(&0)).min(USES_MAX);
            (1..=uses).map(move |nth| Fault::new(call, Effect::Error(None)).at(Uses::Only(nth)))
        });
        faults.collect()
    }
}
