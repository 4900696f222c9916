//! GoogleTest.
//!
//! Its console output shows progress and survives a crash; its JSON report cannot be confused by what a test prints,
//! and is there even if the binary has replaced the console's format. Both are read, and the report has the last word.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

use super::{Batch, Binary, Case, Remains, Verdict};
use crate::process::{self, Excerpt};
use crate::stop::Result;

pub(super) const LIST: &[&str] = &["--gtest_list_tests", "--gtest_filter=*", "--gtest_color=no"];
pub(super) const MEDDLING_VARIABLES: &[&str] = &[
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

pub(super) fn is_disabled(test: &str) -> bool {
    test.split(['.', '/']).any(|part| part.starts_with("DISABLED_"))
}

/// Reads `Suite.` lines, each followed by its `  Case` lines, among whatever else the binary prints.
pub(super) fn parse_list(listing: &str) -> Vec<String> {
    let mut tests = IndexSet::new();
    let mut suite = None;
    for line in listing.lines() {
        let name = line.split_once("  # ").map_or(line, |(name, _)| name);
        let one_word = |text: &&str| !text.is_empty() && !text.contains(char::is_whitespace);
        match (name.strip_prefix("  ").filter(one_word), suite) {
            (Some(case), Some(suite)) => drop(tests.insert(format!("{suite}{case}"))),
            _ => suite = Some(name).filter(one_word).filter(|name| name.ends_with('.')),
        }
    }
    tests.into_iter().collect()
}

pub(super) fn run(binary: &Binary, batch: &Batch, on_case: &dyn Fn(&Case) -> ControlFlow<()>) -> Result<Remains> {
    let scratch = tempfile::tempdir()?;
    let report = scratch.path().join("report.json");
    let mut flags = vec![
        format!("--gtest_filter={}", batch.tests.join(":")),
        format!("--gtest_output=json:{}", report.display()),
        "--gtest_color=no".to_owned(),
        "--gtest_repeat=1".to_owned(),
    ];
    flags.extend(
        batch
            .shuffle_seed
            .iter()
            .flat_map(|seed| ["--gtest_shuffle".to_owned(), format!("--gtest_random_seed={seed}")]),
    );

    let mut console = Console { awaited: batch.tests.iter().map(String::as_str).collect(), ..Console::default() };
    let ending = process::run(binary.command(batch.setup, &flags), batch.watch, |line| {
        console.read(line).map_or(ControlFlow::Continue(()), on_case)
    })?;

    let report = std::fs::read(&report)
        .ok()
        .and_then(|bytes| serde_json::from_str::<Report>(&String::from_utf8_lossy(&bytes)).ok());
    for reported in report.into_iter().flat_map(Report::cases) {
        console.amend(reported);
    }
    let running = console.running.map(|(name, _)| name).filter(|name| !console.cases.contains_key(name));
    Ok(Remains {
        ending,
        cases: console.cases.into_values().collect(),
        running: running.into_iter().collect(),
        output: console.output.take(),
    })
}

fn passed(test: &str) -> Verdict {
    if test.contains("KnownBug_") { Verdict::KnownBug("pinned by its name".to_owned()) } else { Verdict::Passed }
}

fn failed(test: &str) -> Verdict {
    let pin = "no longer gives the result that it pins; if the bug is fixed, promote the test";
    Verdict::Failed(if test.contains("KnownBug_") { pin } else { "failed" }.to_owned())
}

/// The text after `FILE:LINE: Skipped`, up to the first blank line.
fn skipped(output: &str) -> Verdict {
    let lines = output.lines().skip_while(|line| !line.ends_with(": Skipped")).skip(1);
    let reason = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    Verdict::Skipped(if reason.is_empty() { NO_REASON.to_owned() } else { reason })
}

#[derive(Default)]
struct Console<'a> {
    awaited: HashSet<&'a str>,
    running: Option<(String, Instant)>,
    output: Excerpt,
    /// What was printed just before the running test, where a whole suite's reason to skip appears.
    preamble: String,
    cases: IndexMap<String, Case>,
}

impl Console<'_> {
    fn read(&mut self, line: &str) -> Option<&Case> {
        // A test may leave its last line open, so a mark can stand anywhere.
        let marked = |mark: &str| {
            line.rsplit_once(mark).and_then(|(before, rest)| Some((before, rest.split([' ', ',']).next()?)))
        };
        let Some((test, start)) = &self.running else {
            match marked("[ RUN      ] ").filter(|(_, test)| self.awaited.contains(test)) {
                Some((_, test)) => {
                    self.running = Some((test.to_owned(), Instant::now()));
                    let between = self.output.take();
                    if !between.is_empty() {
                        self.preamble = between;
                    }
                }
                None => self.output.push(line),
            }
            return None;
        };
        let marks = ["[       OK ] ", "[  SKIPPED ] ", "[  FAILED  ] "];
        let ended = |mark| marked(mark).filter(|(_, name)| name == test).map(|(before, _)| (mark, before));
        let Some((mark, before)) = marks.into_iter().find_map(ended) else {
            self.output.push(line);
            return None;
        };
        self.output.push(before);
        let output = self.output.take();
        let verdict = match mark {
            "[       OK ] " => passed(test),
            "[  FAILED  ] " => failed(test),
            _ => match skipped(&output) {
                Verdict::Skipped(reason) if reason == NO_REASON => skipped(&self.preamble),
                verdict => verdict,
            },
        };
        let case = Case::new(test, verdict, start.elapsed(), output);
        self.running = None;
        let (index, _) = self.cases.insert_full(case.name.clone(), case);
        Some(&self.cases[index])
    }

    /// The console's account is the fuller one, and is kept wherever it agrees with the report.
    fn amend(&mut self, reported: Case) {
        let agrees = |seen: &Case| std::mem::discriminant(&seen.verdict) == std::mem::discriminant(&reported.verdict);
        if self.awaited.contains(reported.name.as_str()) && !self.cases.get(&reported.name).is_some_and(agrees) {
            self.cases.insert(reported.name.clone(), reported);
        }
    }
}

#[derive(Deserialize)]
struct Report {
    testsuites: Vec<Suite>,
}

#[derive(Deserialize)]
struct Suite {
    name: String,
    testsuite: Vec<Reported>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reported {
    name: String,
    status: String,
    result: String,
    time: String,
    failures: Vec<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    failure: String,
}

impl Report {
    fn cases(self) -> impl Iterator<Item = Case> {
        self.testsuites.into_iter().flat_map(|suite| {
            suite.testsuite.into_iter().filter(|test| test.status == "RUN").map(move |test| {
                let name = format!("{}.{}", suite.name, test.name);
                let verdict = match test.result.as_str() {
                    _ if !test.failures.is_empty() => failed(&name),
                    "SKIPPED" => skipped(""),
                    _ => passed(&name),
                };
                let seconds = test.time.trim_end_matches('s').parse().unwrap_or_default();
                let output = test.failures.into_iter().map(|said| said.failure + "\n").collect();
                Case::new(&name, verdict, Duration::try_from_secs_f64(seconds).unwrap_or_default(), output)
            })
        })
    }
}
