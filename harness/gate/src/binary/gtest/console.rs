//! What GoogleTest prints while it runs. The program prints there too, so the console never overrules the report.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use indexmap::IndexMap;
use ringlab_testkit::Note;

use super::{NO_REASON, failed, passed};
use crate::binary::{Case, Verdict};
use crate::process::Excerpt;

const STARTED: &str = "[ RUN      ] ";
const PASSED: &str = "[       OK ] ";
const SKIPPED: &str = "[  SKIPPED ] ";
const FAILED: &str = "[  FAILED  ] ";

pub(super) struct Console<'a> {
    awaited: &'a HashSet<&'a str>,
    /// The last test to start. Its last mark counts, as a test that runs itself in a child prints the child's too.
    current: Option<(String, Instant)>,
    has_ended: bool,
    /// What was printed between tests, where a whole suite's failure or reason to skip appears.
    preamble: String,
    output: Excerpt,
    seen: ConsoleResults,
}

/// What the console showed of one process.
#[derive(Default)]
pub(super) struct ConsoleResults {
    pub(super) cases: IndexMap<String, Case>,
    /// The test that had started and not ended.
    pub(super) running: Option<String>,
    /// Suites whose set-up or tear-down failed, each with what was printed before its tests.
    pub(super) failed_suites: HashMap<String, String>,
    /// What was printed after the last test had ended.
    pub(super) output: String,
    preambles: HashMap<String, String>,
}

impl<'a> Console<'a> {
    pub(super) fn new(awaited: &'a HashSet<&'a str>) -> Self {
        let (preamble, output, seen) = Default::default();
        Self { awaited, current: None, has_ended: true, preamble, output, seen }
    }

    /// Takes a line, and gives the test whose end it shows for the first time.
    pub(super) fn read(&mut self, line: &str) -> Option<&Case> {
        // A test may leave its last line open, so a mark can stand anywhere.
        let after = |mark: &str| line.rsplit_once(mark);
        if let Some((_, test)) = after(STARTED).filter(|(_, test)| self.has_ended && self.awaited.contains(test)) {
            self.start(test);
            return None;
        }
        if let Some(suite) =
            after(FAILED).and_then(|(_, rest)| rest.strip_suffix(": SetUpTestSuite or TearDownTestSuite"))
        {
            let before = self.seen.preambles.get(suite).cloned().unwrap_or_default();
            self.seen.failed_suites.insert(suite.to_owned(), before);
        }
        let (test, start) = self.current.clone().unzip();
        let test = test.unwrap_or_default();
        // The list of failures at the very end has no times, and so is not taken for a test's end.
        let ends_it = |rest: &str| {
            rest.strip_prefix(&test).is_some_and(|rest| {
                (rest.is_empty() && !self.has_ended)
                    || (rest.starts_with([' ', ',']) && (!self.has_ended || rest.ends_with(" ms)")))
            })
        };
        let ended = |mark| after(mark).filter(|(_, rest)| ends_it(rest)).map(|(before, _)| (mark, before));
        let Some(((mark, before), start)) = [PASSED, SKIPPED, FAILED].into_iter().find_map(ended).zip(start) else {
            self.output.push(line);
            return None;
        };
        self.output.push(before);
        let output = self.output.take();
        let verdict = match mark {
            PASSED => pin(&output).unwrap_or_else(|| passed(&test)),
            FAILED => failed(&test),
            _ => Verdict::Skipped(
                reason_to_skip(&output).or_else(|| reason_to_skip(&self.preamble)).unwrap_or(NO_REASON.into()),
            ),
        };
        self.has_ended = true;
        let (index, earlier) =
            self.seen.cases.insert_full(test.clone(), Case::new(&test, verdict, start.elapsed(), output));
        earlier.is_none().then(|| &self.seen.cases[index])
    }

    pub(super) fn finish(mut self) -> ConsoleResults {
        let running = self.current.filter(|_| !self.has_ended).map(|(test, _)| test);
        running.iter().for_each(|test| drop(self.seen.cases.shift_remove(test)));
        ConsoleResults { running, output: self.output.take(), ..self.seen }
    }

    fn start(&mut self, test: &str) {
        (self.current, self.has_ended) = (Some((test.to_owned(), Instant::now())), false);
        let between = self.output.take();
        if !between.is_empty() {
            let suite = test.split('.').next().unwrap_or_default();
            self.seen.preambles.entry(suite.to_owned()).or_insert_with(|| between.clone());
            self.preamble = between;
        }
    }
}

impl ConsoleResults {
    /// Replaces a result from the JSON report with the console's more detailed one, if their verdicts agree.
    pub(super) fn explain(&self, reported: &mut Case) {
        let agrees = |seen: &&Case| std::mem::discriminant(&seen.verdict) == std::mem::discriminant(&reported.verdict);
        match (self.cases.get(&reported.name).filter(agrees), &mut reported.verdict) {
            (Some(seen), _) => *reported = seen.clone(),
            // A GoogleTest environment that skips every test prints its reason outside any test.
            (None, Verdict::Skipped(reason)) => reason_to_skip(&self.output).into_iter().for_each(|why| *reason = why),
            (None, _) => {}
        }
    }
}

/// The ticket and both results, as `RINGLAB_KNOWN_BUG` prints them.
fn pin(output: &str) -> Option<Verdict> {
    let pins: Vec<_> =
        Note::find(output).filter_map(|note| if let Note::KnownBug(pin) = note { Some(pin) } else { None }).collect();
    (!pins.is_empty()).then(|| Verdict::KnownBug(pins.join("; ")))
}

/// The text after `FILE:LINE: Skipped`, up to the first blank line or mark.
fn reason_to_skip(output: &str) -> Option<String> {
    let lines = output.lines().skip_while(|line| !line.ends_with(": Skipped")).skip(1);
    let reason = lines.take_while(|line| !line.is_empty() && !line.starts_with("[---")).collect::<Vec<_>>().join(" ");
    (!reason.is_empty()).then_some(reason)
}
