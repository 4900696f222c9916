//! Runs a unit's tests: each alone on the real code, to learn what it reaches and costs, and then on mutants.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rust::switch;
use crate::binary::Case;
use crate::process::Meter;
use crate::stop::{AtPath, Result};
use crate::test::baseline;
use crate::test::execute::Execution;
use crate::test::plan::Job;
use crate::test::summary::Run;
use crate::{parallel, workspace};

/// The category of programs that were kept from the baseline's build. They hold the switches, and no later mutant.
pub(super) const KEPT: &str = "(kept programs)";
pub(super) const BUILD_TIME_MAX: Duration = Duration::from_secs(1800);
/// A mutant that allocates without end must fail its tests, not the machine. The baseline has the same limit.
const MEMORY_BYTES_MAX: u64 = 4 << 30;
/// Tests time out at this many times their baseline, plus a margin.
const SLOWDOWN_MAX: u32 = 5;
const PROCESSOR_MARGIN: Duration = Duration::from_secs(1);
/// The margin in wall-clock time. Only a test that sleeps for ever reaches it, so it can allow for a very busy machine.
const CLOCK_MARGIN: Duration = Duration::from_secs(15);
/// The system counts processor time in ticks, so this stands for the cost of a test that took none.
const COST_MIN: Duration = Duration::from_millis(2);
/// Tests up to this cost are ordered by category. The first category usually runs on fakes, where a hang fails at once.
const CHEAP: Duration = Duration::from_millis(100);

/// The result of building one mutant by itself.
pub(super) enum Build {
    Done,
    Unviable(String),
    TimedOut,
}

/// The result of testing a mutant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum MutantResult {
    /// The test of this name failed on the mutant.
    Caught(String),
    Survived,
    TimedOut,
    /// The mutant does not compile or, if it is a patch, does not apply.
    Unviable,
}

impl MutantResult {
    pub(super) fn word(&self) -> &'static str {
        match self {
            Self::Caught(_) => "caught",
            Self::Survived => "survived",
            Self::TimedOut => "timed out",
            Self::Unviable => "unviable",
        }
    }
}

/// A unit's tests, which have passed.
pub(super) struct Baseline {
    jobs: Vec<Job>,
    /// The tests, cheapest first.
    tests: Vec<Measured>,
    timeout: Option<Duration>,
}

struct Measured {
    /// A position in `jobs`.
    job: usize,
    name: String,
    processor_time: Duration,
    time: Duration,
    /// For each mutant, whether the test reached its switch.
    reached: Vec<u8>,
}

impl Baseline {
    /// Runs `jobs`, which were built with switches numbered below `mutants`, keeping their logs in `folder`.
    pub(super) fn measure(
        tests_name: &str,
        jobs: Vec<Job>,
        mutants: usize,
        workers: usize,
        timeout: Option<Duration>,
        folder: &Path,
    ) -> Result<Self> {
        let folder = workspace::emptied(folder.to_owned())?;
        let all = jobs.iter().enumerate().flat_map(|(index, job)| job.tests.iter().map(move |test| (index, test)));
        let alone = all.enumerate().map(|(position, (job, test))| {
            let reached = folder.join(format!("{position}.reached"));
            (job, part(&jobs[job], vec![test.clone()], switch::REACHED, reached.display().to_string()), reached)
        });
        let alone: Vec<_> = alone.collect();
        let results = parallel::map(workers, &alone, |(job, alone, reached)| {
            fs::write(reached, vec![0; mutants]).at(reached)?;
            let (log, meter) = (reached.with_extension("log"), meter(None));
            let run = Run::of(alone, execution(&log, &meter))?;
            let (name, reached) = (alone.tests[0].clone(), fs::read(reached).at(reached)?);
            let test = Measured { job: *job, name, processor_time: meter.used.get(), time: run.time, reached };
            Ok((run, test))
        })?;
        let (runs, mut tests): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        baseline::judge(tests_name, &runs)?;
        tests.sort_by_key(|test| (test.processor_time.max(CHEAP), test.job, test.processor_time, test.time));
        Ok(Self { jobs, tests, timeout })
    }

    /// Tests the mutant behind switch `number`, or with none, the one that has been built by itself.
    ///
    /// It stops at the first failure. `suspect` goes first, and then the cheapest tests, in batches of growing cost.
    pub(super) fn try_mutant(&self, number: Option<usize>, suspect: Option<&str>, log: &Path) -> Result<MutantResult> {
        let tests = self.tests.iter().filter(|test| match number {
            Some(number) => test.reached[number] != 0,
            None => self.jobs[test.job].category != KEPT,
        });
        let (first, rest): (Vec<_>, Vec<_>) =
            tests.partition(|test| suspect == Some(&self.jobs[test.job].binary.dotted(&test.name)));
        let mut batches: Vec<_> = first.chunks(1).collect();
        let (mut rest, mut spent) = (&rest[..], 4 * COST_MIN);
        while let Some(head) = rest.first() {
            let mut cost = Duration::ZERO;
            let fits = |test: &&&Measured| {
                cost += test.processor_time.max(COST_MIN);
                test.job == head.job && cost <= spent
            };
            let (batch, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            spent += batch.iter().map(|test| test.processor_time.max(COST_MIN)).sum::<Duration>();
            batches.push(batch);
            rest = later;
        }
        for batch in batches {
            match self.try_batch(batch, number, log)? {
                MutantResult::Survived => {}
                result => return Ok(result),
            }
        }
        Ok(MutantResult::Survived)
    }

    fn try_batch(&self, batch: &[&Measured], number: Option<usize>, log: &Path) -> Result<MutantResult> {
        let limit = |cost: fn(&Measured) -> Duration, margin| {
            self.timeout.or_else(|| Some(batch.iter().copied().map(cost).sum::<Duration>() * SLOWDOWN_MAX + margin))
        };
        let names = batch.iter().map(|test| test.name.clone()).collect();
        let mut job = part(&self.jobs[batch[0].job], names, switch::ACTIVE, number.unwrap_or(usize::MAX).to_string());
        job.timeout = limit(|test| test.time, CLOCK_MARGIN);
        let meter = meter(limit(|test| test.processor_time, PROCESSOR_MARGIN));
        let on_case = |case: &Case| if case.failed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let outcome = Execution { on_case: &on_case, ..execution(log, &meter) }.run(&job)?;
        Ok(match outcome.cases.iter().find(|case| case.failed()) {
            _ if outcome.timed_out => MutantResult::TimedOut,
            Some(killer) => MutantResult::Caught(job.binary.dotted(&killer.name)),
            None => MutantResult::Survived,
        })
    }
}

fn meter(limit: Option<Duration>) -> Meter {
    Meter { limit, memory_bytes_max: Some(MEMORY_BYTES_MAX), ..Meter::default() }
}

fn execution<'a>(log: &'a Path, meter: &'a Meter) -> Execution<'a> {
    Execution { meter: Some(meter), ..Execution::logged_in(log) }
}

/// The job that runs just `tests` of `job`, with one more variable.
fn part(job: &Job, tests: Vec<String>, variable: &str, value: String) -> Job {
    // One failure decides a mutant's result, so backtraces and shrinking are off. One thread is enough, as other
    // mutants use the other cores.
    let terse = [
        ("RUST_BACKTRACE", "0"),
        ("INSTA_UPDATE", "no"),
        ("PROPTEST_MAX_SHRINK_ITERS", "0"),
        ("RUST_TEST_THREADS", "1"),
    ];
    // A case that broke one mutant must not be replayed on the next.
    let no_replay = [("PROPTEST_DISABLE_FAILURE_PERSISTENCE", "1"), (variable, &value)];
    let mut binary = job.binary.clone();
    binary.environment.extend(terse.into_iter().chain(no_replay).map(|(name, value)| (name.into(), value.into())));
    let (category, setup) = (job.category.clone(), job.setup.clone());
    Job { binary, category, setup, timeout: job.timeout, tests, disabled: Vec::new(), listing: job.listing.clone() }
}
