//! What a run of tests found.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::breakdown::Breakdown;
use super::execute::Execution;
use super::plan::Job;
use crate::binary::{Case, Name, Verdict, WHOLE_BINARY};
use crate::stop::Result;
use crate::{Findings, console};

/// Past this many, failures are only counted on the terminal. JSON and JUnit hold them all.
const FAILURES_SHOWN_MAX: usize = 30;

/// One job, run once.
pub(crate) struct Run<'a> {
    pub(crate) job: &'a Job,
    pub(crate) round: u32,
    pub(crate) shuffle_seed: Option<u32>,
    pub(crate) log: PathBuf,
    pub(crate) time: Duration,
    pub(crate) cases: Vec<Case>,
    /// The results of running the failed tests again, under the debugging environment.
    pub(crate) reruns: Vec<Case>,
}

impl<'a> Run<'a> {
    pub(crate) fn of(job: &'a Job, execution: Execution) -> Result<Self> {
        let start = Instant::now();
        let cases = execution.run(job)?.cases;
        let Execution { log, shuffle_seed, .. } = execution;
        Ok(Self { job, round: 0, shuffle_seed, log: log.to_owned(), time: start.elapsed(), cases, reruns: Vec::new() })
    }

    pub(crate) fn rerun_of(&self, case: &Case) -> Option<&Case> {
        self.reruns.iter().find(|rerun| rerun.name == case.name)
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Tally {
    pub(crate) passed: usize,
    pub(crate) failed: usize,
    pub(crate) skipped: usize,
    pub(crate) known_bugs: usize,
    pub(crate) failures: Vec<Failure>,
    pub(crate) skips: Vec<TestReason>,
    pub(crate) pins: Vec<TestReason>,
}

/// A test that did not pass, and why.
#[derive(PartialEq, Serialize)]
pub(crate) struct TestReason {
    binary: String,
    test: String,
    reason: String,
}

#[derive(Serialize)]
pub(crate) struct Failure {
    #[serde(flatten)]
    test_reason: TestReason,
    category: String,
    shuffle_seed: Option<u32>,
    output: String,
    log: PathBuf,
    replay: Option<String>,
    rerun: Option<Rerun>,
}

#[derive(Serialize)]
struct Rerun {
    passed: bool,
    output: String,
}

impl Tally {
    pub(crate) fn of<'a>(runs: impl IntoIterator<Item = &'a Run<'a>>) -> Self {
        let mut tally = Self::default();
        for run in runs {
            run.cases.iter().for_each(|case| tally.count(run, case));
        }
        tally
    }

    fn count(&mut self, run: &Run, case: &Case) {
        let Job { binary, category, setup, listing, .. } = run.job;
        let test_reason = |reason: &String| TestReason {
            binary: binary.name.clone(),
            test: binary.dotted(&case.name),
            reason: reason.clone(),
        };
        let (count, reasons, reason) = match &case.verdict {
            Verdict::Passed => return self.passed += 1,
            Verdict::Skipped(reason) => (&mut self.skipped, &mut self.skips, reason),
            Verdict::KnownBug(pin) => (&mut self.known_bugs, &mut self.pins, pin),
            Verdict::Failed(reason) => {
                self.failed += 1;
                return self.failures.push(Failure {
                    test_reason: test_reason(reason),
                    category: category.clone(),
                    shuffle_seed: run.shuffle_seed,
                    output: case.output.clone(),
                    log: run.log.clone(),
                    replay: (case.name != WHOLE_BINARY).then(|| binary.replay(setup, &case.name, listing)),
                    rerun: run
                        .rerun_of(case)
                        .map(|rerun| Rerun { passed: !rerun.failed(), output: rerun.output.clone() }),
                });
            }
        };
        *count += 1;
        // A later round adds a reason only if it is new.
        if run.round == 0 || !reasons.contains(&test_reason(reason)) {
            reasons.push(test_reason(reason));
        }
    }

    pub(crate) fn counts(&self) -> String {
        let Self { passed, failed, skipped, known_bugs, .. } = *self;
        format!("{passed} passed, {failed} failed, {skipped} skipped, {}", console::counted(known_bugs, "known bug"))
    }

    /// The problem with a run in which every test skipped: it has shown nothing.
    pub(crate) fn only_skips(&self) -> Option<String> {
        let Self { passed, failed, skipped, known_bugs, .. } = *self;
        (skipped > 0 && passed + failed + known_bugs == 0)
            .then(|| format!("no test ran: every selected test skipped, the first with: {}", self.skips[0].reason))
    }

    pub(crate) fn failures_text(&self) -> String {
        let mut text: String = self.failures.iter().take(FAILURES_SHOWN_MAX).map(Failure::text).collect();
        if self.failures.len() > FAILURES_SHOWN_MAX {
            text += &format!("\n... and {} more failures\n", self.failures.len() - FAILURES_SHOWN_MAX);
        }
        text
    }

    /// Skips, gathered by reason, and known bugs.
    fn reasons_text(&self) -> String {
        let mut by_reason: BTreeMap<&str, Vec<&TestReason>> = BTreeMap::new();
        self.skips.iter().for_each(|skip| by_reason.entry(&skip.reason).or_default().push(skip));
        let skips = by_reason.into_iter().map(|(reason, skips)| {
            let others = if skips.len() > 1 { format!(" and {} more", skips.len() - 1) } else { String::new() };
            format!("SKIPPED    {} {}{others}: {reason}\n", skips[0].binary, skips[0].test)
        });
        skips
            .chain(self.pins.iter().map(|pin| format!("KNOWN BUG  {} {}: {}\n", pin.binary, pin.test, pin.reason)))
            .collect()
    }
}

impl Failure {
    fn text(&self) -> String {
        let TestReason { binary, test, reason } = &self.test_reason;
        let seed = self.shuffle_seed.map(|seed| format!(", seed {seed}")).unwrap_or_default();
        let mut text = format!("\nFAIL {binary} {test} ({}{seed}): {reason}\n", self.category);
        text += &console::indented(&self.output);
        match &self.rerun {
            Some(Rerun { passed: true, .. }) => text += "  rerun: passed, so the test is flaky or depends on another\n",
            Some(Rerun { output, .. }) => text += &format!("  rerun: failed again\n{}", console::indented(output)),
            None => {}
        }
        text += &format!("  log: {}\n", self.log.display());
        text + &self.replay.as_ref().map(|replay| format!("  alone: {replay}\n")).unwrap_or_default()
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    #[serde(flatten)]
    pub(crate) tally: Tally,
    /// GoogleTest's `DISABLED_` tests among those selected.
    pub(crate) disabled: usize,
    #[serde(flatten)]
    pub(crate) breakdown: Breakdown,
    pub(crate) seed: Option<u32>,
    pub(crate) seconds: f64,
    pub(crate) report: Option<PathBuf>,
    /// The selection, if it was only listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tests: Option<Vec<Name>>,
    #[serde(skip)]
    pub(crate) plan_problems: Vec<String>,
    #[serde(skip)]
    pub(crate) refuses_skips: bool,
}

impl Findings for Summary {
    fn problems(&self) -> Vec<String> {
        let Tally { failed, skipped, .. } = self.tally;
        let failures = (failed > 0).then(|| format!("{} failed", console::counted(failed, "test")));
        let skips = (self.refuses_skips && skipped > 0)
            .then(|| format!("{} skipped, which --no-skips refuses", console::counted(skipped, "test")));
        self.plan_problems.iter().cloned().chain(failures).chain(skips.or(self.tally.only_skips())).collect()
    }

    fn text(&self) -> String {
        if let Some(tests) = &self.tests {
            return tests.iter().map(|test| format!("{}\n", test.name)).collect();
        }
        let disabled = if self.disabled > 0 { format!(" ({} disabled)", self.disabled) } else { String::new() };
        let seed = self.seed.map(|seed| format!(", shuffled with --seed {seed}")).unwrap_or_default();
        let (reasons, failures, counts) = (self.tally.reasons_text(), self.tally.failures_text(), self.tally.counts());
        let (omissions, sum) = (self.breakdown.omissions(), self.breakdown.sum());
        let report = self.report.as_ref().map(|path| format!("report: {}\n", path.display())).unwrap_or_default();
        format!("{reasons}{omissions}{failures}\n{report}{sum}{counts}{disabled} in {:.1} s{seed}\n", self.seconds)
    }
}
