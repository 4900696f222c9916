//! Runs a scenario many times on all cores: over a range of seeds, optionally with a fault sweep for each seed.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use ringlab_fake_machine::{Effect, Fault, Uses};
use ringlab_input::{Invalid, Shard};

use crate::check::Key;
use crate::{Options, Outcome, Report, Scenario, Simulation, Source, calls};

/// The most seeds in one campaign.
pub const SEEDS_MAX: u64 = 100_000_000;
/// A campaign that may stop early looks at the time and its failures after this many seeds for each thread.
const BATCH_SEEDS: u64 = 16;
/// Failures beyond this many are counted and not kept, unless their symptom is new.
const FAILURES_MAX: usize = 1000;

/// A run that failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The fault that a sweep injected, if the run was part of a sweep.
    pub fault: Option<Fault>,
    /// The report of the failed run.
    pub report: Report,
}

/// The results of a campaign. Unless it stops early, they do not depend on the number of cores.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// How many runs had each outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// How many of the runs were sweep points, that is, runs with one fault injected by the sweep.
    pub points: u64,
    /// The first thousand failures, by seed and then by point.
    pub failures: Vec<Failure>,
    /// How many runs failed with each [`Report::symptom`].
    pub symptoms: BTreeMap<String, u64>,
    /// How many runs took each of the [`paths`](crate::paths) that any took.
    pub paths: BTreeMap<String, u64>,
    /// The report of the first seed's run without a sweep fault.
    pub first: Option<Report>,
    /// The trace hashes of all runs, combined. For a single run, this is that run's hash.
    pub trace_hash: u64,
}

impl Summary {
    /// How many runs there were.
    pub fn runs(&self) -> u64 {
        self.outcomes.values().sum()
    }

    /// Whether there was at least one run and every run passed.
    pub fn is_ok(&self) -> bool {
        self.outcomes.last_key_value().is_some_and(|(worst, _)| worst.is_ok())
    }

    /// The summary of one run.
    pub fn of(report: Report) -> Self {
        Self { first: Some(report.clone()), ..Self::of_run(report, None) }
    }

    fn of_run(mut report: Report, fault: Option<Fault>) -> Self {
        let (outcomes, trace_hash) = (BTreeMap::from([(report.outcome, 1)]), report.trace_hash);
        (report.calls, report.log) = Default::default();
        let paths = std::mem::take(&mut report.paths).into_iter().map(|path| (path, 1)).collect();
        let symptoms = (!report.outcome.is_ok()).then(|| (report.symptom(), 1)).into_iter().collect();
        let failures = (!report.outcome.is_ok()).then_some(Failure { fault, report }).into_iter().collect();
        Self { outcomes, points: fault.is_some().into(), failures, symptoms, paths, first: None, trace_hash }
    }

    fn and(mut self, later: Self) -> Self {
        fn add<K: Ord>(counts: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
            more.into_iter().for_each(|(key, runs)| *counts.entry(key).or_default() += runs);
        }
        let is_new = |failure: &Failure| !self.symptoms.contains_key(&failure.report.symptom());
        let room = FAILURES_MAX.saturating_sub(self.failures.len());
        let kept = later.failures.into_iter().enumerate().filter(|(index, failure)| *index < room || is_new(failure));
        self.failures.extend(kept.map(|(_, failure)| failure));
        add(&mut self.outcomes, later.outcomes);
        add(&mut self.symptoms, later.symptoms);
        add(&mut self.paths, later.paths);
        self.points += later.points;
        self.first = self.first.or(later.first);
        self.trace_hash = self.trace_hash.wrapping_add(later.trace_hash);
        self
    }
}

/// Runs a scenario under many seeds, or with each of its seam calls failing in turn.
pub struct Campaign<'a> {
    source: Source,
    options: Options,
    first_seed: u64,
    seeds: u64,
    shard: Shard,
    sweep: Option<Effect>,
    duration: Option<Duration>,
    fails_fast: bool,
    observer: Option<&'a (dyn Fn(u64, u64) + Sync)>,
    done: AtomicU64,
    total: AtomicU64,
}

impl<'a> Campaign<'a> {
    /// Creates a campaign of one run, with seed 0.
    pub fn new(source: impl Into<Source>, options: Options) -> Self {
        let (shard, done, total) = Default::default();
        Self {
            source: source.into(),
            options,
            first_seed: 0,
            seeds: 1,
            shard,
            sweep: None,
            duration: None,
            fails_fast: false,
            observer: None,
            done,
            total,
        }
    }

    /// Runs `count` seeds, from `first` on.
    #[must_use]
    pub fn seeds(self, first: u64, count: u64) -> Self {
        Self { first_seed: first, seeds: count, ..self }
    }

    /// Starts no more seeds once this time has passed.
    #[must_use]
    pub fn for_at_most(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// Starts no more seeds soon after a failure.
    #[must_use]
    pub fn failing_fast(self) -> Self {
        Self { fails_fast: true, ..self }
    }

    /// Runs only a share of the seeds or, in a sweep, of each seed's points.
    #[must_use]
    pub fn shard(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// After each seed's run, repeats the run with `effect` injected into the first, second or last use of each seam
    /// call, on each of two ranks.
    #[must_use]
    pub fn sweep(self, effect: Effect) -> Self {
        Self { sweep: Some(effect), ..self }
    }

    /// Calls `observer` after each run, with the number of finished runs and the total that is known so far.
    #[must_use]
    pub fn observed_by(self, observer: &'a (dyn Fn(u64, u64) + Sync)) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Runs the campaign on as many cores as the memory limits allow.
    pub fn run(mut self) -> Result<Summary, Invalid> {
        if self.seeds > SEEDS_MAX {
            return Err(Invalid::new(format_args!("{} seeds are too many: the limit is {SEEDS_MAX}", self.seeds)));
        }
        let shard = if self.sweep.is_some() { Shard::default() } else { self.shard };
        let count = self.seeds.saturating_sub(shard.index()).div_ceil(shard.count());
        *self.total.get_mut() = count;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads()?).build();
        let pool = pool.map_err(|error| Invalid::new(format_args!("cannot start threads: {error}")))?;
        let seed = |index: u64| self.first_seed.wrapping_add(shard.index() + index * shard.count());
        let may_stop = self.duration.is_some() || self.fails_fast;
        let batch = if may_stop { BATCH_SEEDS * pool.current_num_threads() as u64 } else { count.max(1) };
        let (start, mut summary) = (Instant::now(), Summary::default());
        let is_in_time = |&index: &usize| index == 0 || self.duration.is_none_or(|duration| start.elapsed() < duration);
        for first in (0..count as usize).step_by(batch as usize).take_while(is_in_time) {
            let indices = (first..count.min(first as u64 + batch) as usize).into_par_iter().with_max_len(1);
            let runs = indices.filter(is_in_time).map(|index| self.run_seed(seed(index as u64)));
            summary = summary
                .and(pool.install(|| runs.try_reduce(Summary::default, |earlier, later| Ok(earlier.and(later))))?);
            if self.fails_fast && !summary.failures.is_empty() {
                break;
            }
        }
        Ok(summary)
    }

    fn threads(&self) -> Result<usize, Invalid> {
        let first = self.source.scenario(&self.options, self.first_seed)?;
        let room = self.options.memory_bytes_max.unwrap_or(u64::MAX) / first.memory_bytes()?;
        let room = room.min(self.options.address_bytes_max.unwrap_or(u64::MAX) / first.address_bytes()?);
        Ok(std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(room.try_into().unwrap_or(usize::MAX)))
    }

    fn run_seed(&self, seed: u64) -> Result<Summary, Invalid> {
        let scenario = self.source.scenario(&self.options, seed)?;
        let report = self.run_once(&scenario, seed)?;
        let points = self.sweep.filter(|_| report.outcome.is_ok()).map(|effect| points(&report, effect));
        let points: Vec<_> = self.shard.select(points.unwrap_or_default()).collect();
        if points.is_empty() && self.sweep.is_some() && report.outcome.is_ok() {
            return Ok(Summary::default());
        }
        self.total.fetch_add(points.len() as u64, Ordering::Relaxed);
        let run_point = |fault: Fault| {
            let mut scenario = scenario.clone();
            // The sweep's fault may end the run before the scenario's own faults fire, or one of those may end the run
            // first. So when the scenario has faults, all faults become optional.
            scenario.optional_faults.append(&mut scenario.faults);
            let is_alone = scenario.optional_faults.is_empty();
            if is_alone { &mut scenario.faults } else { &mut scenario.optional_faults }.push(fault);
            Ok(Summary::of_run(self.run_once(&scenario, seed)?, Some(fault)))
        };
        let swept = points.into_par_iter().with_max_len(1).map(run_point);
        Ok(Summary::of(report).and(swept.try_reduce(Summary::default, |earlier, later| Ok(earlier.and(later)))?))
    }

    fn run_once(&self, scenario: &Scenario, seed: u64) -> Result<Report, Invalid> {
        let report = Simulation::new(scenario, seed).run()?;
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        self.observer.inspect(|observer| observer(done, self.total.load(Ordering::Relaxed)));
        Ok(report)
    }
}

/// Lists the faults of a sweep. They cover two ranks: rank 0, which serves the bootstrap, and the other rank that makes
/// the most kinds of call.
///
/// A single rank is never crashed or hung, because no rank would be left to check.
fn points(report: &Report, effect: Effect) -> Vec<Fault> {
    if report.ranks == 1 && matches!(effect, Effect::Crash | Effect::Hang) {
        return Vec::new();
    }
    let tie_breaker = Key::default().with(report.seed as usize);
    let other = (1..report.ranks).max_by_key(|&rank| (report.calls[rank].len(), tie_breaker.word(rank)));
    let mut points = Vec::new();
    for rank in [0].into_iter().chain(other) {
        for call in calls() {
            let last = report.calls[rank].get(call.name()).copied().unwrap_or_default();
            let uses: BTreeSet<_> = [1, 2, last].into_iter().filter(|nth| (1..=last).contains(nth)).collect();
            points.extend(uses.into_iter().map(|nth| Fault::new(*call, effect).on_rank(rank).at(Uses::Only(nth))));
        }
    }
    points
}
