//! Runs one job to the end, so that every test in it has a result whatever the binary does.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use ringlab_input::Span;

use super::plan::Job;
use crate::binary::{Batch, BatchResult, Case, Machine, Verdict, WHOLE_BINARY};
use crate::process::{self, Ending, Meter, RunOptions};
use crate::stop::Result;

/// Linux takes 128 KiB in one argument, and a filter may name as many tests again to leave them out. More names than
/// fit in this go to another process.
const NAMES_BYTES_MAX: usize = 60 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Execution<'a> {
    pub(crate) log: &'a Path,
    pub(crate) shuffle_seed: Option<u32>,
    pub(crate) meter: Option<&'a Meter>,
    /// A callback for each result as it arrives. It may end the job early.
    pub(crate) on_case: &'a dyn Fn(&Case) -> ControlFlow<()>,
}

pub(crate) struct Outcome {
    pub(crate) cases: Vec<Case>,
    pub(crate) timed_out: bool,
}

impl<'a> Execution<'a> {
    pub(crate) fn logged_in(log: &'a Path) -> Self {
        Self { log, shuffle_seed: None, meter: None, on_case: &|_| ControlFlow::Continue(()) }
    }

    /// A test that takes its process down fails, and the rest go on in a new one, within the same time limit.
    pub(crate) fn run(&self, job: &Job) -> Result<Outcome> {
        let run_options =
            RunOptions { log: Some(self.log), deadline: process::deadline(job.timeout), meter: self.meter };
        let mut cases = Vec::new();
        let mut pending = job.tests.clone();
        // A crash among several running tests, until running them one at a time shows whose it was.
        let mut unclaimed_crash = None;
        let mut one_at_a_time = false;
        while !pending.is_empty() {
            let tests = if job.setup.machine.is_some() { &pending[..1] } else { fitting(&pending) };
            let (listing, setup, shuffle_seed) = (&job.listing, &job.setup, self.shuffle_seed);
            let batch = Batch { tests, listing, setup, shuffle_seed, one_at_a_time, run_options };
            let BatchResult { ending, cases: mut found, running, output, is_complete } =
                job.binary.run(&batch, self.on_case)?;
            let failure =
                |test: &str, why: String| Case::new(test, Verdict::Failed(why), Duration::ZERO, output.clone());

            let reported = found.len();
            match (ending, &running[..]) {
                (Ending::CutShort, _) => {}
                (Ending::TimedOut, _) => {
                    let why = format!("timed out: its category's limit is {}", Span(job.timeout.unwrap_or_default()));
                    let blamed = if running.is_empty() { &[WHOLE_BINARY.to_owned()][..] } else { &running };
                    found.extend(blamed.iter().map(|test| failure(test, why.clone())));
                }
                (_, [_, _, ..]) if !one_at_a_time => {
                    one_at_a_time = true;
                    unclaimed_crash =
                        Some(failure(WHOLE_BINARY, format!("{ending} while running {}", running.join(", "))));
                }
                (_, [_, ..]) => {
                    unclaimed_crash = None;
                    found.extend(
                        running.iter().map(|test| failure(test, format!("the binary {ending} during this test"))),
                    );
                }
                (_, []) if !found.iter().any(|case| tests.contains(&case.name)) => {
                    found.extend(
                        tests
                            .iter()
                            .map(|test| failure(test, format!("not run: the binary {ending} without a result"))),
                    );
                }
                (_, []) if !is_complete => {
                    found
                        .push(failure(WHOLE_BINARY, format!("{ending} outside the tests, before it wrote its report")));
                }
                (_, []) if !ending.success() && !found.iter().any(Case::failed) => match job.setup.machine {
                    Some(_) => Machine::blame(&mut found[0], ending, &output),
                    None => found.push(failure(WHOLE_BINARY, format!("{ending}, though no test failed"))),
                },
                (_, []) => {}
            }

            let enough =
                ending == Ending::CutShort || found[reported..].iter().any(|case| (self.on_case)(case).is_break());
            let settled: HashSet<&str> = found.iter().map(|case| case.name.as_str()).collect();
            pending.retain(|test| !settled.contains(test.as_str()));
            cases.append(&mut found);
            if ending == Ending::TimedOut {
                let not_run = Verdict::Failed("not run: the time limit had passed".to_owned());
                cases
                    .extend(pending.iter().map(|test| Case::new(test, not_run.clone(), Duration::ZERO, String::new())));
                return Ok(Outcome { cases, timed_out: true });
            }
            if enough {
                break;
            }
        }
        cases.extend(unclaimed_crash);
        Ok(Outcome { cases, timed_out: false })
    }
}

/// As many of the first `tests` as one command line holds.
fn fitting(tests: &[String]) -> &[String] {
    let mut bytes = 0;
    let fits = |test: &&String| {
        bytes += test.len() + 1;
        bytes <= NAMES_BYTES_MAX
    };
    &tests[..tests.iter().take_while(fits).count().max(1)]
}
