//! Results as JUnit XML.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::summary::Run;
use crate::binary::{Case, Verdict};
use crate::stop::Result;

/// One suite for each run of a job. JUnit has no known bugs, so they are skips of the type `known-bug`, never passes.
pub(super) fn render(runs: &[Run], problems: &[String]) -> Result<String> {
    let mut report = Report::new("ringlab");
    for run in runs {
        let repeat = if run.round > 0 { format!(" (repeat {})", run.round + 1) } else { String::new() };
        let mut suite = TestSuite::new(text(&format!("{}.{}{repeat}", run.job.binary.name, run.job.category)));
        suite.set_time(run.time).add_test_cases(run.cases.iter().map(|case| test_case(run, case)));
        if let Some(seed) = run.shuffle_seed {
            suite.add_property(("shuffle_seed", seed.to_string().as_str()));
        }
        report.add_test_suite(suite);
    }
    // Whoever reads only this file must not see success where the command failed.
    if !problems.is_empty() {
        let mut suite = TestSuite::new("selection");
        suite.add_test_cases(
            problems
                .iter()
                .map(|problem| TestCase::new(text(problem), TestCaseStatus::non_success(NonSuccessKind::Error))),
        );
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}

fn test_case(run: &Run, case: &Case) -> TestCase {
    let mut status = match case.verdict {
        Verdict::Passed => TestCaseStatus::success(),
        Verdict::Failed(_) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Skipped(_) | Verdict::KnownBug(_) => TestCaseStatus::skipped(),
    };
    match &case.verdict {
        Verdict::Passed => &mut status,
        Verdict::Failed(reason) => status.set_message(text(reason)).set_description(text(&case.output)),
        Verdict::Skipped(reason) => status.set_message(text(reason)),
        Verdict::KnownBug(pin) => status.set_type("known-bug").set_message(text(&format!("known bug: {pin}"))),
    };
    if let Some(again) = run.rerun_of(case).filter(|again| again.failed()) {
        let mut rerun = TestRerun::new(NonSuccessKind::Failure);
        rerun.set_description(text(&again.output));
        status.add_rerun(rerun);
    }
    let mut test = TestCase::new(text(&run.job.binary.dotted(&case.name)), status);
    test.set_classname(text(&run.job.binary.name)).set_time(case.time);
    test
}

/// Replaces two characters that XML forbids. The JUnit library escapes markup and drops control characters, but misses
/// these.
fn text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
