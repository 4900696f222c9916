//! Mutants of C and C++ files. Each is built by the user's own command, in a copy of the project.

mod declarations;
mod edits;
mod inputs;
mod project_copy;
mod worker;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use indexmap::IndexMap;

use super::budget::Budget;
use super::campaign::Campaign;
use super::equivalents::{self, Equivalents};
use super::journal::Journal;
use super::mutant::Mutant;
use super::recorder::Recorder;
use super::summary::{Summary, UnitSummary};
use super::{Runner, patch};
use crate::c_source::{self, CSource};
use crate::change::Change;
use crate::coverage::lcov::{self, Trace};
use crate::floors::Floors;
use crate::project::{self, Project};
use crate::report::{Inputs, Part, ProjectReport};
use crate::stop::{AtPath, Result, Stop};
use crate::test::plan::Selection;
use crate::{console, parallel};
use worker::{Recipe, Worker};

/// Each worker needs a copy of the project and a first build, and the user's build may use several cores itself.
const DEFAULT_WORKERS_MAX: usize = 4;

/// The options of `ringlab mutants` for C and C++.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "C and C++")]
pub(super) struct Options {
    /// Mutate this C or C++ file, with no need of cargo; may be repeated
    #[arg(long = "source", value_name = "FILE", requires_all = ["build", "binaries"])]
    sources: Vec<PathBuf>,
    /// The shell command that builds the tests. It runs in a copy of the current folder
    #[arg(long, value_name = "COMMAND", requires = "sources")]
    build: Option<String>,
    /// A GoogleTest binary that the command builds, or a program whose exit status is the verdict; may be repeated
    #[arg(long = "binary", value_name = "BIN", requires = "sources")]
    binaries: Vec<PathBuf>,
    /// Do not build the mutants of lines that this lcov tracefile shows no test to reach
    #[arg(long, value_name = "FILE", requires = "sources")]
    lcov: Option<PathBuf>,
    /// A category file, or a folder with one file for each binary [default: run every test]
    #[arg(long, value_name = "PATH", requires = "sources")]
    categories: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

impl Options {
    /// Whether the run is of C or C++.
    pub(super) fn is_used(&self) -> Result<bool> {
        if self.sources.is_empty() && !self.selection.is_everything() {
            return Err(Stop::unusable("the options that select tests need --source: Rust's mutants meet every test"));
        }
        Ok(!self.sources.is_empty())
    }
}

struct Run<'a> {
    options: &'a super::Options,
    recipe: &'a Recipe<'a>,
    report: ProjectReport<'a>,
    inputs: Inputs,
    /// The workers, which all units share, or why their baseline failed. They start when a mutant needs them.
    workers: Option<std::result::Result<Vec<Worker<'a>>, String>>,
}

pub(super) fn run(options: &super::Options) -> Result<Summary> {
    let (project, native) = (Project::here()?, &options.native);
    let mut sources = IndexMap::new();
    for path in &native.sources {
        sources.insert(inside(&project, path, "--source")?.display().to_string(), CSource::read(path)?);
    }
    let recipe = Recipe {
        project: &project,
        sources,
        build: native.build.as_deref().unwrap_or_default(),
        binaries: native.binaries.iter().map(|path| inside(&project, path, "--binary")).collect::<Result<_>>()?,
        categories: native.categories.as_deref(),
        selection: &native.selection,
        timeout: options.timeout.map(|limit| limit.0),
    };
    native.categories.iter().try_for_each(|path| path.metadata().at(path).map(drop))?;
    let change = options.base.as_deref().map(|base| Change::since(&project.root, Some(base))).transpose()?;
    let (files, report) = (inputs::list(&recipe)?, ProjectReport::open(&project)?);
    let campaigns = campaigns(&recipe, native.lcov.as_deref(), inputs::fingerprint(&recipe, &files))?;
    let inputs = report.inputs(files.iter().filter(|file| c_source::is_source(file)));
    let run = Run { options, recipe: &recipe, report, inputs, workers: None };
    options.conduct(&project.root, campaigns, change.as_ref(), run)
}

/// `path` from the project's root. Only what lies there is copied, and so safe to change.
fn inside(project: &Project, path: &Path, option: &str) -> Result<PathBuf> {
    let relative = project.relative(path);
    if relative.is_absolute() {
        return Err(Stop::unusable(format!(
            "{option}: {} is outside the current folder; run from a folder that holds the sources and their build",
            relative.display()
        )));
    }
    Ok(relative)
}

/// A campaign for each source file.
fn campaigns(recipe: &Recipe, tracefile: Option<&Path>, fingerprint: u64) -> Result<Vec<Campaign>> {
    let Recipe { project, sources, .. } = recipe;
    let floors = Floors::of_project(project)?;
    let coverage = tracefile.map(|path| lcov::read(path, project).map(|traces| (path, traces))).transpose()?;
    let mut bugs = patch::read_all(&project.root, "".as_ref())?;
    let mut list = Equivalents::read(&project.root, equivalents::FILE_NAME.into())?;
    // What names a file that is gone falls to the first source, so that it is refused and not passed over for ever.
    let belongs = |named: &str, file: &str| named == file || !project.root.join(named).exists();

    let mut campaigns = Vec::new();
    for (file, source) in sources {
        let unparsed = source.unparsed_lines();
        if !unparsed.is_empty() {
            let lines = console::ranges(&unparsed);
            console::warn(format!("{file}: some code cannot be parsed, and may have no mutants: lines {lines}"));
        }
        let is_own = |bug: &mut Mutant| {
            patch::files(bug).next().is_none() || patch::files(bug).any(|named| belongs(named, file))
        };
        let mut mutants: Vec<_> = bugs.extract_if(.., is_own).collect();
        mutants.extend(edits::find(file, source));
        let entries = list.entries.extract_if(.., |entry| belongs(&entry.key.file, file)).collect();
        let folder = project.output.join("mutants").join(project::storage_name(file));
        campaigns.push(Campaign {
            name: file.clone(),
            tests_name: format!("the tests of {file}"),
            floor: floors.of_file(file.as_ref()).mutants(),
            unreached: coverage.as_ref().map(|given| unreached(given, file, &mutants)).transpose()?.unwrap_or_default(),
            mutants,
            selected: Vec::new(),
            comparison: Default::default(),
            is_of_base: false,
            equivalents: Equivalents { path: list.path.clone(), entries },
            journal: Journal::read(folder.join("journal.jsonl"), fingerprint),
            folder,
        });
    }
    bugs.iter().for_each(|bug| console::say(format!("{} is not tested: it edits no file of --source", bug.name)));
    Ok(campaigns)
}

fn unreached(coverage: &(&Path, BTreeMap<PathBuf, Trace>), file: &str, mutants: &[Mutant]) -> Result<HashSet<usize>> {
    let (tracefile, traces) = coverage;
    let absent = || Stop::unusable(format!("{} has no coverage of {file}", tracefile.display()));
    let trace = traces.get(Path::new(file)).ok_or_else(absent)?;
    lcov::warn_if_older(tracefile, file.as_ref());
    let is_unreached = |mutant: &Mutant| mutant.edit.as_ref().is_some_and(|edit| trace.misses(edit.lines.clone()));
    Ok((0..mutants.len()).filter(|&number| is_unreached(&mutants[number])).collect())
}

impl<'a> Run<'a> {
    fn workers(&mut self, pending: usize) -> Result<&[Worker<'a>]> {
        if self.workers.is_none() {
            let cores = parallel::workers(None).min(DEFAULT_WORKERS_MAX);
            let most = if self.recipe.sources.len() == 1 { pending } else { usize::MAX };
            let count = self.options.jobs.map_or(cores, usize::from).min(most);
            console::say("building and testing the real code in a copy of this folder");
            let recipe = self.recipe;
            self.workers = Some(match parallel::map(count, &vec![(); count], |()| Worker::start(recipe)) {
                Err(Stop::Failed(why)) => Err(why),
                other => Ok(other?),
            });
        }
        self.workers.as_ref().expect("they have started").as_deref().map_err(|why| Stop::Failed(why.clone()))
    }
}

impl Runner for Run<'_> {
    fn test(&mut self, campaign: &mut Campaign, budget: &mut Budget, share: Duration) -> Result<()> {
        let (pending, file) = (campaign.pending(), campaign.name.clone());
        let workers = self.workers(pending.len())?;
        workers[0].check_that_edits_arrive(&file)?;
        let (allowance, recorder) = (budget.begin(share), Recorder::new(campaign));
        let idle = Mutex::new(Vec::from_iter(workers));
        let idle = || idle.lock().expect("taking a worker cannot panic");
        let results = parallel::map(workers.len(), &pending, |&number| {
            if number != pending[0] && !allowance.lasts() {
                return Ok(());
            }
            let worker = idle().pop().expect("there is a worker for each thread");
            let (mutant, suspect) = (&recorder.mutants[number], recorder.suspect(number));
            let recorded = recorder.record(number, |log| worker.try_mutant(mutant, suspect.as_deref(), log));
            idle().push(worker);
            recorded
        });
        results.map(drop)
    }

    fn record(&self, unit: &str, known: &UnitSummary) -> Result<()> {
        self.report.record(unit, Part::Mutants, &self.inputs, known)
    }

    fn render(&self) -> Result<PathBuf> {
        self.report.render()
    }
}
