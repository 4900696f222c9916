//! GoogleTest.
//!
//! The list of tests and their results come from its JSON [`report`], which nothing that the program prints can
//! confuse. The [`console`] shows progress, gives each failure its output, and tells how far a process got if it died
//! before it wrote the report.

mod console;
mod report;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;

use self::console::Console;
use self::report::Report;
use super::{Batch, BatchResult, Binary, Case, Listed, Setup, Verdict, WHOLE_BINARY};
use crate::stop::Result;
use crate::{filter, process};

pub(super) const INTERFERING_VARIABLES: &[&str] = &[
    "GTEST_ALSO_RUN_DISABLED_TESTS",
    "GTEST_BRIEF",
    "GTEST_FAIL_FAST",
    "GTEST_FLAGFILE",
    "GTEST_OUTPUT",
    "GTEST_SHARD_INDEX",
    "GTEST_SHUFFLE",
    "GTEST_TOTAL_SHARDS",
    "XML_OUTPUT_FILE",
];
const NO_REASON: &str = "skipped, with no reason given";
const SUITE_FAILED: &str = "its suite's SetUpTestSuite or TearDownTestSuite failed";

/// Whether a file holds GoogleTest, or is linked against it.
pub(super) fn is_in(path: &Path) -> bool {
    super::holds_any(path, &["GTEST_SHARD_INDEX", "libgtest", "libgmock"])
}

/// Every test of the binary. A program that writes no list has none.
pub(super) fn list(binary: &Binary, setup: &Setup) -> Result<Vec<Listed>> {
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("list.json");
    let flags = ["--gtest_list_tests".to_owned(), "--gtest_filter=*".to_owned(), output_flag(&path)];
    binary.run_for_listing(setup, &flags)?;
    Ok(Report::read(&path).map(|report| report.listing(runs_disabled(setup))).unwrap_or_default())
}

pub(super) fn run(binary: &Binary, batch: &Batch, on_case: &dyn Fn(&Case) -> ControlFlow<()>) -> Result<BatchResult> {
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("report.json");
    let mut flags = vec![
        filter_flag(batch.tests, batch.listing),
        output_flag(&path),
        "--gtest_color=no".to_owned(),
        "--gtest_repeat=1".to_owned(),
    ];
    if let Some(seed) = batch.shuffle_seed {
        flags.extend(["--gtest_shuffle".to_owned(), format!("--gtest_random_seed={seed}")]);
    }

    let awaited: HashSet<&str> = batch.tests.iter().map(String::as_str).collect();
    let mut console = Console::new(&awaited);
    let ending = process::run(binary.command(batch.setup, &flags), batch.run_options, |line| {
        console.read(line).map_or(ControlFlow::Continue(()), on_case)
    })?;
    let seen = console.finish();

    let Some(report) = Report::read(&path) else {
        let cases = seen.cases.into_values().collect();
        let running = seen.running.into_iter().collect();
        return Ok(BatchResult { ending, cases, running, output: seen.output, is_complete: false });
    };
    let mut cases: IndexMap<String, Case> = IndexMap::new();
    for mut suite in report.suites() {
        for case in &mut suite.cases {
            seen.explain(case);
        }
        // Before 1.15 the report leaves a suite's own failure out, and shows only that its tests were skipped.
        if let Some(output) = suite.failure.or_else(|| seen.failed_suites.get(&suite.name).cloned()) {
            let failure =
                |name: &str| Case::new(name, Verdict::Failed(SUITE_FAILED.into()), Duration::ZERO, output.clone());
            if !suite.cases.is_empty() && suite.cases.iter().all(|case| matches!(case.verdict, Verdict::Skipped(_))) {
                suite.cases = suite.cases.iter().map(|case| failure(&case.name)).collect();
            } else {
                let why = Verdict::Failed(format!("a set-up or tear-down failed outside the tests, in {}", suite.name));
                suite.cases.push(Case::new(WHOLE_BINARY, why, Duration::ZERO, output));
            }
        }
        // A program may run more than it was asked to, or register one name twice. No failure gets lost.
        for case in suite.cases.into_iter().filter(|case| case.failed() || awaited.contains(case.name.as_str())) {
            if !cases.get(&case.name).is_some_and(Case::failed) {
                cases.insert(case.name.clone(), case);
            }
        }
    }
    let cases = cases.into_values().collect();
    Ok(BatchResult { ending, cases, running: Vec::new(), output: seen.output, is_complete: true })
}

/// The flag that selects `tests`, out of `listing`.
///
/// A filter has no way to quote, so a wildcard stands for each character that it would misread. Other tests that the
/// wildcard lets in are named after the `-`.
pub(super) fn filter_flag(tests: &[String], listing: &[String]) -> String {
    let pattern = |test: &String| test.replace(['-', ':', '*'], "?").replace(char::REPLACEMENT_CHARACTER, "*");
    let positive: Vec<_> = tests.iter().map(pattern).collect();
    let loose: Vec<_> = positive.iter().filter(|pattern| pattern.contains(['?', '*'])).collect();
    let wanted: HashSet<_> = tests.iter().collect();
    let others = listing.iter().filter(|test| !wanted.contains(test));
    let let_in = others.filter(|test| loose.iter().any(|pattern| filter::matches(pattern, test)));
    let negative: Vec<_> =
        let_in.map(pattern).filter(|pattern| !tests.iter().any(|test| filter::matches(pattern, test))).collect();
    let minus = if negative.is_empty() { "" } else { "-" };
    format!("--gtest_filter={}{minus}{}", positive.join(":"), negative.join(":"))
}

fn output_flag(path: &Path) -> String {
    format!("--gtest_output=json:{}", path.display())
}

fn runs_disabled(setup: &Setup) -> bool {
    let is_on = |value: &str| !value.starts_with(['0', 'f', 'F']);
    let mut flags = setup.arguments.iter().filter_map(|word| word.strip_prefix("--gtest_also_run_disabled_tests"));
    let variable = setup.environment.iter().rfind(|(name, _)| name == "GTEST_ALSO_RUN_DISABLED_TESTS");
    let by_variable = variable.and_then(|(_, value)| value.as_deref()).is_some_and(|value| value != "0");
    flags.next_back().map_or(by_variable, |rest| is_on(rest.trim_start_matches('=')))
}

fn passed(test: &str) -> Verdict {
    if test.contains("KnownBug_") { Verdict::KnownBug("pinned by its name".to_owned()) } else { Verdict::Passed }
}

fn failed(test: &str) -> Verdict {
    let pin = "no longer gives the result that it pins; if the bug is fixed, promote the test";
    Verdict::Failed(if test.contains("KnownBug_") { pin } else { "failed" }.to_owned())
}
