//! From binaries and their categories to the tests that will run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlab_input::{Invalid, quoted};

use crate::binary::{Binary, Setup};
use crate::category::{self, Category, Hardware};
use crate::stop::{Result, Stop};
use crate::{console, filter};

/// Which categories, and which of their tests, to run.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Selection {
    /// Run the categories that have this label, such as quick; may be repeated [default: all]
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// Run the category of this name; may be repeated
    #[arg(long = "category", value_name = "NAME")]
    names: Vec<String>,
    /// Of the selected tests, run only those that this GoogleTest filter selects
    #[arg(long, allow_hyphen_values = true)]
    filter: Option<String>,
    #[command(flatten)]
    hardware: Hardware,
}

impl Selection {
    fn wants(&self, category: &Category) -> bool {
        (self.labels.is_empty() || self.labels.iter().any(|label| category.has_label(label)))
            && (self.names.is_empty() || self.names.iter().any(|name| name.trim().eq_ignore_ascii_case(&category.name)))
    }
}

/// The tests of one binary in one category.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) binary: Binary,
    pub(crate) category: String,
    pub(crate) setup: Setup,
    pub(crate) timeout: Option<Duration>,
    pub(crate) tests: Vec<String>,
    /// Selected, but turned off in their source.
    pub(crate) disabled: Vec<String>,
}

/// Whether every test of a binary must be in some category, as ours must.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Complete,
    Partial,
}

pub(crate) struct Plan<'a> {
    selection: &'a Selection,
    pub(crate) jobs: Vec<Job>,
    pub(crate) problems: Vec<String>,
    labels: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(selection: &'a Selection) -> Self {
        Self { selection, jobs: Vec::new(), problems: Vec::new(), labels: BTreeSet::new(), names: BTreeSet::new() }
    }

    /// Adds binaries of ours, each under the file of its name in `folder`.
    pub(crate) fn add_from_folder(&mut self, binaries: &[Binary], folder: &Path) -> Result<()> {
        for name in binaries.iter().map(|binary| &binary.name).collect::<BTreeSet<_>>() {
            let namesakes: Vec<_> = binaries.iter().filter(|binary| binary.name == *name).cloned().collect();
            let path = file_for(name, folder);
            if path.exists() {
                self.add_from_file(&namesakes, &path, Reach::Complete)?;
                continue;
            }
            for binary in &namesakes {
                let count = binary.list(&Setup::default())?.len();
                if count > 0 {
                    let tests = console::counted(count, "test");
                    self.problems.push(format!("{name} has {tests} in no category: there is no {}", path.display()));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn add_from_file(&mut self, binaries: &[Binary], path: &Path, reach: Reach) -> Result<()> {
        self.add(binaries, &category::read(path, &self.selection.hardware)?, Some(path), reach)
    }

    pub(crate) fn add(
        &mut self,
        binaries: &[Binary],
        categories: &[Category],
        path: Option<&Path>,
        reach: Reach,
    ) -> Result<()> {
        self.labels.extend(categories.iter().flat_map(|category| category.labels.iter().cloned()));
        self.names.extend(categories.iter().map(|category| category.name.clone()));
        let wanted: Vec<_> = categories.iter().filter(|category| self.selection.wants(category)).collect();
        let mut seen = BTreeSet::new();
        for binary in binaries {
            let listed = self.add_binary(binary, &wanted)?;
            if reach == Reach::Complete {
                let strays = listed.iter().filter(|test| !categories.iter().any(|category| category.claims(test)));
                self.problems.extend(strays.map(|test| format!("{} {test} is in no category", binary.name)));
            }
            seen.extend(listed);
        }
        if let Some(path) = path {
            if seen.is_empty() {
                self.problems
                    .extend(binaries.iter().map(|binary| format!("{} reports no tests", binary.path.display())));
            }
            warn_of_idle_patterns(&wanted, &seen, path);
        }
        Ok(())
    }

    /// Adds a job for each category, and gives the dotted names of all the binary's tests.
    fn add_binary(&mut self, binary: &Binary, categories: &[&Category]) -> Result<BTreeSet<String>> {
        let plain = Setup::default();
        let mut listings: HashMap<&Setup, Vec<String>> = HashMap::new();
        for setup in categories.iter().map(|category| &category.setup).chain(categories.is_empty().then_some(&plain)) {
            if !listings.contains_key(setup) {
                listings.insert(setup, binary.list(setup)?);
            }
        }
        // Tiers overlap. A test runs again only under another environment or other arguments.
        let mut planned = HashSet::new();
        for category in categories {
            let filter = self.selection.filter.as_deref().unwrap_or("*");
            let (disabled, tests) = listings[&category.setup]
                .iter()
                .filter(|test| category.holds(&binary.dotted(test)) && filter::selects(filter, &binary.dotted(test)))
                .filter(|&test| planned.insert((&category.setup, test)))
                .cloned()
                .partition(|test| binary.disables(test));
            let (setup, timeout) = (category.setup.clone(), category.timeout);
            self.jobs.push(Job {
                binary: binary.clone(),
                category: category.name.clone(),
                setup,
                timeout,
                tests,
                disabled,
            });
        }
        Ok(listings.values().flatten().map(|test| binary.dotted(test)).collect())
    }

    /// The jobs that have something to do, and everything that is wrong with the plan.
    pub(crate) fn finish(mut self) -> (Vec<Job>, Vec<String>) {
        for (kind, asked, known) in
            [("label", &self.selection.labels, &self.labels), ("category", &self.selection.names, &self.names)]
        {
            let strange =
                asked.iter().filter(|name| !known.iter().any(|known| known.eq_ignore_ascii_case(name.trim())));
            self.problems.extend(
                strange.map(|name| ringlab_input::unknown(kind, name, known.iter().map(String::as_str)).to_string()),
            );
        }
        if self.jobs.iter().all(|job| job.tests.is_empty()) {
            self.problems.push("no test was selected".to_owned());
        }
        self.jobs.retain(|job| job.tests.len() + job.disabled.len() > 0);
        (self.jobs, self.problems)
    }

    /// As [`Self::finish`], for a caller that has no use for a plan with problems. There is at least one job.
    pub(crate) fn into_jobs(self) -> Result<Vec<Job>> {
        match self.finish() {
            (jobs, problems) if problems.is_empty() => Ok(jobs),
            (_, problems) => Err(Stop::Failed(problems.join("; "))),
        }
    }
}

pub(crate) fn file_for(binary: &str, folder: &Path) -> PathBuf {
    folder.join(format!("{binary}.yaml"))
}

fn warn_of_idle_patterns(categories: &[&Category], tests: &BTreeSet<String>, path: &Path) {
    let mut checked = HashSet::new();
    for category in categories {
        for pattern in category.patterns().filter(|&pattern| checked.insert(pattern)) {
            if !tests.iter().any(|test| filter::matches(&pattern.text, test)) {
                let cause = format!("the pattern {} matches no test", quoted(&pattern.text));
                console::warn(Invalid::new(cause).at_line(pattern.line).in_file(path.display()));
            }
        }
        if !tests.iter().any(|test| category.holds(test)) {
            console::warn(format!("{}: the category {} selects no test", path.display(), quoted(&category.name)));
        }
    }
}
