//! Runs one check of the configuration, as a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ringlab_input::yaml::Spanned;

use super::config::{Check, Entry, Environment, Paths};
use super::variables::Variables;
use crate::binary::{Binary, Setup};
use crate::category::Category;
use crate::list::{self, StringOrList};
use crate::process::{self, RunOptions};
use crate::stop::{Result, Stop};
use crate::test::execute::Execution;
use crate::test::plan::{CategoryPolicy, Job, Plan, Selection};
use crate::test::summary::{Run, Tally};

/// A `binary` of this name is the running program.
const SELF: &str = "ringlab";

pub(super) struct Context {
    pub(super) root: PathBuf,
    pub(super) paths: Paths,
    pub(super) variables: Variables,
    /// The path of this program. It is found before any check runs, as a check may rebuild the program.
    pub(super) own_program: PathBuf,
}

pub(super) struct Attempt {
    /// Why the check failed, if it did.
    pub(super) failure: Option<String>,
    pub(super) output: String,
}

impl Context {
    /// Runs `check` with `extra` on top of its environment.
    pub(super) fn attempt(&self, check: &Check, extra: &Environment, log: &Path) -> Result<Attempt> {
        match self.try_attempt(check, extra, log) {
            // One check that cannot start must not hide what the others would find.
            Err(Stop::Failed(why)) => Ok(Attempt { failure: Some(why), output: String::new() }),
            Err(Stop::Unusable(why)) => Ok(Attempt { failure: Some(why.to_string()), output: String::new() }),
            other => other,
        }
    }

    fn try_attempt(&self, check: &Check, extra: &Environment, log: &Path) -> Result<Attempt> {
        let entry = &check.settings;
        let timeout = entry.timeout.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into()));
        let filter = entry.test_filter.as_deref();
        let mut setup = Setup {
            environment: self.environment(entry, extra),
            arguments: self.words(&entry.command_args)?,
            machine: None,
        };
        let mut words = self.launcher(entry)?;

        if entry.is_pytest == Some(true) {
            words.extend(["python3", "-m", "pytest"].map(str::to_owned));
            words.extend(entry.test_dir.iter().map(|folder| self.variables.expand(folder)));
            words.extend(filter.into_iter().flat_map(|filter| ["-k", filter]).map(str::to_owned));
        } else if entry.is_gtest == Some(false) {
            words.push(self.program(entry).display().to_string());
            words.extend(filter.map(|filter| self.variables.expand(filter)));
        } else {
            let filter = filter.unwrap_or("*");
            let job =
                self.google_test(entry, Category::of_filter(&check.name, filter, timeout).with_setup(setup.clone()))?;
            if words.is_empty() {
                let tally = Tally::of([&Run::of(&job, Execution::logged_in(log))?]);
                let output = tally.failures_text() + &tally.counts();
                return Ok(Attempt {
                    failure: (tally.failed > 0).then(|| tally.counts()).or(tally.only_skips()),
                    output,
                });
            }
            // The ranks' output is interleaved, so only the launcher's status can be judged.
            words.push(job.binary.path.display().to_string());
            setup.arguments.push(format!("--gtest_filter={filter}"));
        }

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.workdir());
        crate::cargo::forget_package(&mut command);
        setup.apply(&mut command);
        let (ending, output) = process::run_for_excerpt(
            command,
            RunOptions { log: Some(log), deadline: process::deadline(timeout), ..RunOptions::default() },
        )?;
        Ok(Attempt { failure: (!ending.success()).then(|| ending.to_string()), output })
    }

    fn google_test(&self, entry: &Entry, category: Category) -> Result<Job> {
        let binary = Binary { folder: Some(self.workdir()), ..Binary::prebuilt(&self.program(entry))? };
        let everything = Selection::default();
        let mut plan = Plan::new(&everything);
        plan.add(&[binary], &[category], None, CategoryPolicy::Filter)?;
        Ok(plan.into_jobs()?.remove(0))
    }

    fn workdir(&self) -> PathBuf {
        self.root.join(self.paths.workdir.as_deref().map(|folder| self.variables.expand(folder)).unwrap_or_default())
    }

    /// A binary is looked for in `test_binary_dir`; failing that, a path starts at `workdir` and a name is on `PATH`.
    fn program(&self, entry: &Entry) -> PathBuf {
        let name = self.variables.expand(entry.binary.as_deref().unwrap_or_default());
        let folders = entry.test_binary_dir.iter().chain(&self.paths.test_binary_dir);
        let found = folders
            .map(|folder| self.workdir().join(self.variables.expand(folder)).join(&name))
            .find(|path| path.is_file());
        found.unwrap_or_else(|| match name.as_str() {
            SELF => self.own_program.clone(),
            path if path.contains('/') => self.workdir().join(path),
            _ => name.into(),
        })
    }

    /// `mpirun` and its arguments, for more than one rank.
    fn launcher(&self, entry: &Entry) -> Result<Vec<String>> {
        let Some(ranks) = entry.num_ranks.filter(|&ranks| ranks > 1) else { return Ok(Vec::new()) };
        let installed = self
            .paths
            .mpi_path
            .as_deref()
            .map(|folder| self.workdir().join(self.variables.expand(folder)).join("bin/mpirun"));
        let mpirun =
            installed.filter(|path| path.is_file()).map_or("mpirun".to_owned(), |path| path.display().to_string());
        let mut words = vec![mpirun, "-np".to_owned(), ranks.to_string()];
        if let Some(nodes) = entry.num_nodes.filter(|&nodes| nodes > 1) {
            let per_node =
                entry.num_gpus.as_deref().and_then(|count| count.parse().ok()).unwrap_or(ranks.div_ceil(nodes));
            words.extend(["--map-by".to_owned(), format!("ppr:{per_node}:node")]);
        }
        words.extend(self.words(&entry.mpi_args)?);
        Ok(words)
    }

    /// Splits arguments before it expands variables, so that a variable's value stays one word.
    fn words(&self, given: &Option<Spanned<StringOrList>>) -> Result<Vec<String>> {
        Ok(list::arguments(given.as_ref())?.iter().map(|word| self.variables.expand(word)).collect())
    }

    /// The environment of a check. An empty value unsets its variable.
    fn environment(&self, entry: &Entry, extra: &Environment) -> Vec<(String, Option<String>)> {
        let ours = self.variables.0.iter().map(|(name, value)| (name.to_string(), Some(value.clone())));
        let expanded = |value: &Option<String>| {
            value.as_deref().map(|value| self.variables.expand(value)).filter(|value| !value.is_empty())
        };
        ours.chain(entry.env_variables.iter().chain(extra).map(|(name, value)| (name.clone(), expanded(value))))
            .collect()
    }
}
