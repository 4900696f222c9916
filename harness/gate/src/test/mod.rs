//! `ringlab test`.

pub(crate) mod baseline;
mod breakdown;
pub(crate) mod execute;
mod junit;
pub(crate) mod plan;
pub(crate) mod summary;

use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use cargo_metadata::Package;
use indicatif::ProgressBar;
use ringlab_input::{Invalid, Span, pick, quoted, write_atomically};

use crate::binary::{Binary, Case, Name, WHOLE_BINARY};
use crate::project::Project;
use crate::report::{ProjectReport, Report};
use crate::stop::{AtPath, Result, Stop};
use crate::workspace::{self, Workspace};
use crate::{Findings, cargo, console, parallel};
use execute::Execution;
use plan::{CategoryPolicy, Job, Plan, Planned, Selection};
use summary::{Run, Summary, Tally};

/// GoogleTest takes no larger seed.
const SEED_MAX: u32 = 99_999;
const REPEAT_MAX: i64 = 10_000;

/// The options of `ringlab test`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Build and run only these units or test binaries [default: all]
    #[arg(value_name = "UNIT", conflicts_with = "binaries")]
    units: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// A category file, or a folder with one file for each binary [default: categories/ in the workspace]
    #[arg(long, value_name = "PATH")]
    categories: Option<PathBuf>,
    /// Run this GoogleTest or Rust test binary, with no need of cargo; may be repeated
    #[arg(long = "binary", value_name = "BIN")]
    binaries: Vec<PathBuf>,
    /// Run each test in a process of its own on this fake machine, and fail it on a leak or a misuse
    #[arg(long, value_name = "M")]
    machine: Option<String>,
    /// Print the selected tests, one a line, and run nothing
    #[arg(long)]
    list: bool,
    /// Run each binary's tests in a random order, and print the seed
    #[arg(long)]
    shuffle: bool,
    /// Shuffle with this seed
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(SEED_MAX)))]
    seed: Option<u32>,
    /// Run everything N times; each shuffled repeat takes the next seed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=REPEAT_MAX))]
    repeat: u32,
    /// Fail if any test is skipped
    #[arg(long)]
    no_skips: bool,
    /// Run failed tests once more with --rerun-env set; they still count as failed
    #[arg(long)]
    rerun_failed: bool,
    /// A variable for --rerun-failed; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable, default_values = ["NCCL_DEBUG=INFO", "RUST_BACKTRACE=1"])]
    rerun_env: Vec<(String, String)>,
    /// The time limit of every category, such as 90s, in place of the files'
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// How many binaries run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Keep the logs in this folder [default: target/ringlab/logs; with --binary a temporary one, kept after a failure]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

fn variable(text: &str) -> std::result::Result<(String, String), Invalid> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| Invalid::new(format!("{} is not NAME=VALUE", quoted(text))))?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(crate) fn run(options: &Options) -> Result<Summary> {
    let workspace = options.binaries.is_empty().then(Workspace::find).transpose()?;
    let report = workspace.as_ref().map(Report::open).transpose()?;
    let mut plan = Plan::new(&options.selection);
    plan.machine = options.machine.as_deref().map(crate::binary::Machine::new).transpose()?;
    plan.is_listing = options.list;
    let partial = match &workspace {
        Some(workspace) => options.plan_workspace(&mut plan, workspace)?,
        None => options.plan_prebuilt(&mut plan)?,
    };
    let Planned { mut jobs, breakdown, problems: plan_problems } = plan.finish();
    let disabled = jobs.iter().map(|job| job.disabled.len()).sum();
    let mut summary =
        Summary { disabled, breakdown, plan_problems, refuses_skips: options.no_skips, ..Summary::default() };
    if options.list {
        return Ok(Summary { tests: Some(listed(&jobs)), ..summary });
    }
    jobs.retain(|job| !job.tests.is_empty());
    jobs.iter_mut().for_each(|job| job.timeout = options.timeout.map(|limit| limit.0).or(job.timeout));

    let mut temporary = tempfile::Builder::new().prefix("ringlab-logs-").tempdir()?;
    let logs = options.logs.clone().or(workspace.as_ref().map(|workspace| workspace.output("logs")));
    summary.seed = options.seed.or_else(|| options.shuffle.then(|| fastrand::u32(1..=SEED_MAX)));
    let start = Instant::now();
    let runs = options.execute(&jobs, summary.seed, logs.as_deref().unwrap_or(temporary.path()))?;
    summary.seconds = start.elapsed().as_secs_f64();
    summary.tally = Tally::of(&runs);
    temporary.disable_cleanup(logs.is_none() && summary.tally.failed > 0);

    let saved = options.write_junit(&runs, &summary).and_then(|()| match report {
        Some(report) => report.record_tests(&runs, &partial).and_then(|()| report.render()).map(Some),
        None => report_prebuilt(&runs, &partial),
    });
    // The tests' results are worth seeing even if a report cannot be written.
    saved.inspect_err(|_| console::say(summary.text())).map(|report| Summary { report, ..summary })
}

/// Updates the report in the current folder. Installed tests run from read-only folders, so a failure is a warning.
fn report_prebuilt(runs: &[Run], partial: &[Binary]) -> Result<Option<PathBuf>> {
    if runs.is_empty() {
        return Ok(None);
    }
    let written = Project::here().and_then(|project| {
        let report = ProjectReport::open(&project)?;
        report.record_tests(runs, partial).and_then(|()| report.render())
    });
    match written {
        Err(Stop::Unusable(why)) => {
            console::warn(format!("the HTML report is not updated: {why}"));
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Options {
    /// Plans the tests of the named binaries, and gives those of which some tests will not run.
    fn plan_prebuilt(&self, plan: &mut Plan) -> Result<Vec<Binary>> {
        let binaries = self.binaries.iter().map(|path| Binary::prebuilt(path)).collect::<Result<Vec<_>>>()?;
        plan.add_prebuilt(&binaries, self.categories.as_deref())?;
        Ok(binaries.into_iter().filter(|binary| plan.leaves_out(binary)).collect())
    }

    /// Plans the workspace's tests, and gives the binaries that were built but of which some tests will not run.
    fn plan_workspace(&self, plan: &mut Plan, workspace: &Workspace) -> Result<Vec<Binary>> {
        let categories = self.categories.clone().unwrap_or_else(|| workspace.root.join("categories"));
        if self.categories.is_some() {
            categories.metadata().at(&categories)?;
        }
        let by_binary = || {
            workspace
                .packages
                .iter()
                .flat_map(|p| p.targets.iter().filter(|t| t.test).map(move |t| (t.name.as_str(), p)))
        };
        let units = workspace.units();
        let by_unit = || {
            let own = units.iter().filter(|unit| unit.holds_its_tests()).map(|unit| (unit.name, unit.code));
            workspace.packages_under("microtests").chain(own)
        };
        let choices: indexmap::IndexMap<&str, &Package> = by_binary().chain(by_unit()).collect();

        // A lone file is for the binary that it is named after, or failing that for all of them.
        let lone_file = self.categories.is_some() && !categories.is_dir();
        let named_binary = categories
            .file_stem()
            .and_then(|stem| stem.to_str())
            .filter(|&stem| lone_file && choices.contains_key(stem));
        let names = self.units.iter().map(String::as_str).chain(named_binary.filter(|_| self.units.is_empty()));
        let picked =
            names.map(|name| Ok(pick("unit", name, choices.iter().map(|(&name, &package)| (name, (name, package))))?));
        let picked = picked.collect::<Result<Vec<_>>>()?;

        let packages: Vec<_> = picked.iter().map(|&(_, package)| package).collect();
        let built = cargo::build_or_fail(cargo::test_build(&workspace.root, &packages))?;
        let (mut binaries, mut others) = (Vec::new(), Vec::new());
        for package in &workspace.packages {
            let own = built.tests_of(package, &workspace.root, workspace::folder(package));
            let asked: Vec<_> =
                picked.iter().filter(|(_, owner)| owner.id == package.id).map(|&(name, _)| name).collect();
            // The name of a package or its folder stands for all of its binaries, even if one of them has that name too.
            let is_unit = |name: &&str| {
                !self.units.is_empty() && (workspace::folder(package).ends_with(name) || package.name == *name)
            };
            let whole = picked.is_empty() || asked.iter().any(is_unit);
            for binary in own {
                if whole || asked.contains(&binary.name.as_str()) { &mut binaries } else { &mut others }.push(binary);
            }
        }
        if lone_file {
            plan.add_from_file(&binaries, &categories, CategoryPolicy::Partial)?;
        } else if self.categories.is_none() && !workspace.uses_categories() {
            plan.add_uncategorised(&binaries)?;
        } else {
            if picked.is_empty() && categories.is_dir() {
                plan.problems.extend(orphans(&categories, &binaries)?);
            }
            plan.add_from_folder(&binaries, &categories)?;
        }
        others.extend(binaries.into_iter().filter(|binary| plan.leaves_out(binary)));
        Ok(others)
    }

    /// Binaries run side by side. One binary's categories run in turn, as they may want the same GPUs or ports.
    fn execute<'a>(&self, jobs: &'a [Job], seed: Option<u32>, logs: &Path) -> Result<Vec<Run<'a>>> {
        if let Some(seed) = seed {
            console::say(format!("shuffling with --seed {seed}"));
        }
        let bar =
            console::progress("tests", jobs.iter().map(|job| job.tests.len()).sum::<usize>() * self.repeat as usize);
        let named: Vec<_> = jobs.iter().zip(log_names(jobs)).collect();
        let binaries: Vec<_> = named.chunk_by(|(a, _), (b, _)| a.binary.path == b.binary.path).collect();
        let mut runs = Vec::new();
        for round in 0..self.repeat {
            let shuffle_seed = seed.map(|seed| (seed - 1 + round) % SEED_MAX + 1);
            let suffix = if self.repeat > 1 { format!(".{}.log", round + 1) } else { ".log".to_owned() };
            let run = |&(job, ref name): &(&'a Job, String)| {
                self.run_job(job, round, shuffle_seed, logs.join(format!("{name}{suffix}")), &bar)
            };
            let by_binary = parallel::map(parallel::workers(self.jobs), &binaries, |jobs| {
                jobs.iter().map(run).collect::<Result<Vec<_>>>()
            })?;
            runs.extend(by_binary.into_iter().flatten());
        }
        Ok(runs)
    }

    fn run_job<'a>(
        &self,
        job: &'a Job,
        round: u32,
        shuffle_seed: Option<u32>,
        log: PathBuf,
        bar: &ProgressBar,
    ) -> Result<Run<'a>> {
        write_atomically(&log, "")?;
        let on_case = |case: &Case| {
            bar.set_message(format!("{} {}", job.binary.name, case.name));
            bar.inc(1);
            ControlFlow::Continue(())
        };
        let mut run =
            Run { round, ..Run::of(job, Execution { shuffle_seed, on_case: &on_case, ..Execution::logged_in(&log) })? };
        if self.rerun_failed {
            let mut again = job.clone();
            again.tests = run
                .cases
                .iter()
                .filter(|case| case.failed() && case.name != WHOLE_BINARY)
                .map(|case| case.name.clone())
                .collect();
            again
                .setup
                .environment
                .extend(self.rerun_env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
            run.reruns = Execution::logged_in(&log).run(&again)?.cases;
        }
        let tally = Tally::of([&run]);
        let word = if tally.failed > 0 { "FAIL" } else { "ok  " };
        console::say(format!(
            "{word} {} {}: {} in {}",
            job.binary.name,
            job.category,
            tally.counts(),
            console::seconds(run.time)
        ));
        Ok(run)
    }

    fn write_junit(&self, runs: &[Run], summary: &Summary) -> Result<()> {
        let Some(path) = &self.junit else { return Ok(()) };
        Ok(write_atomically(path, junit::render(runs, &summary.plan_problems)?)?)
    }
}

/// Category files whose binary was not built: its tests would otherwise vanish unnoticed.
fn orphans(folder: &Path, binaries: &[Binary]) -> Result<Vec<String>> {
    let files = folder
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<BTreeSet<_>>>());
    let orphaned = |path: &PathBuf| {
        path.extension().is_some_and(|kind| kind == "yaml")
            && binaries.iter().all(|binary| plan::file_for(&binary.name, folder) != *path)
    };
    Ok(files
        .at(folder)?
        .into_iter()
        .filter(orphaned)
        .map(|path| format!("{} is for no test binary", path.display()))
        .collect())
}

fn listed(jobs: &[Job]) -> Vec<Name> {
    let mut seen = HashSet::new();
    let tests = jobs.iter().flat_map(|job| job.tests.iter().chain(&job.disabled).map(move |test| (&job.binary, test)));
    let once = tests.filter(|&(binary, test)| seen.insert((&binary.path, test)));
    once.map(|(binary, test)| binary.named(test)).collect()
}

fn log_names(jobs: &[Job]) -> Vec<String> {
    let mut taken = HashSet::new();
    let names = jobs.iter().enumerate().map(|(index, job)| {
        let name = workspace::file_name(&format!("{}.{}", job.binary.name, job.category));
        if taken.insert(name.clone()) { name } else { format!("{name}-{index}") }
    });
    names.collect()
}
