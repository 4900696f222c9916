//! From binaries and their categories to the tests that will run.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use ringlab_input::{Invalid, quoted};

use super::breakdown::Breakdown;
use crate::binary::{Binary, Listed, Machine, Setup};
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
    pub(super) fn of_filter(filter: Option<&str>) -> Self {
        Self { filter: filter.map(str::to_owned), ..Self::default() }
    }

    /// Whether no option is given.
    pub(crate) fn is_everything(&self) -> bool {
        !self.is_narrow() && self.hardware.to_string().is_empty()
    }

    /// Whether an option asks for less than everything that the categories hold.
    fn is_narrow(&self) -> bool {
        !self.labels.is_empty() || !self.names.is_empty() || self.filter.is_some()
    }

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
    /// The tests that are selected but disabled in their source.
    pub(crate) disabled: Vec<String>,
    /// Every test that the binary could run under this setup.
    pub(crate) listing: Arc<[String]>,
}

/// How completely a category file must cover the tests of its binary.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CategoryPolicy {
    /// Every test must be in some category, whatever is selected. This applies to the workspace's own binaries.
    Complete,
    /// A test may be excluded from every category. A test that the file does not mention fails only a run of
    /// everything.
    Partial,
    /// There is no file, and a filter picks the tests.
    Filter,
}

/// A plan that is ready to run.
pub(crate) struct Planned {
    /// The jobs that have at least one test.
    pub(crate) jobs: Vec<Job>,
    pub(crate) breakdown: Breakdown,
    pub(crate) problems: Vec<String>,
}

pub(crate) struct Plan<'a> {
    selection: &'a Selection,
    jobs: Vec<Job>,
    breakdown: Breakdown,
    pub(crate) problems: Vec<String>,
    /// Whether the tests are only to be listed, so that leaving some out hides no failure.
    pub(crate) is_listing: bool,
    /// The fake machine on which tests are listed and run.
    pub(crate) machine: Option<Machine>,
    partial: HashSet<PathBuf>,
    labels: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(selection: &'a Selection) -> Self {
        let (jobs, breakdown, problems, partial, labels, names) = Default::default();
        Self { selection, jobs, breakdown, problems, is_listing: false, machine: None, partial, labels, names }
    }

    /// Adds binaries of the workspace, each under the file of its name in `folder`.
    pub(crate) fn add_from_folder(&mut self, binaries: &[Binary], folder: &Path) -> Result<()> {
        for name in binaries.iter().map(|binary| &binary.name).collect::<BTreeSet<_>>() {
            let same_name: Vec<_> = binaries.iter().filter(|binary| binary.name == *name).cloned().collect();
            let path = file_for(name, folder);
            if path.exists() {
                self.add_from_file(&same_name, &path, CategoryPolicy::Complete)?;
                continue;
            }
            for binary in &same_name {
                let listing = binary.list(&self.on_machine(&Setup::default()))?;
                if !listing.is_empty() {
                    let tests = console::counted(listing.len(), "test");
                    self.problems.push(format!("{name} has {tests} in no category: there is no {}", path.display()));
                }
                self.partial.extend(listing.first().map(|_| binary.path.clone()));
                self.breakdown.listed += listing.len();
                self.breakdown.uncategorised.extend(listing.iter().map(|test| binary.named(&test.name)));
            }
        }
        Ok(())
    }

    /// Adds binaries of a workspace that has no category files. One with a harness of its own counts as one test.
    pub(crate) fn add_uncategorised(&mut self, binaries: &[Binary]) -> Result<()> {
        let all = [Category::of_filter("all", "*", None)];
        self.names.insert(all[0].name.clone());
        let wanted: Vec<_> = all.iter().filter(|category| self.selection.wants(category)).collect();
        for binary in binaries.iter().cloned().map(Binary::or_plain_program) {
            let first_job = self.jobs.len();
            let listed = self.add_binary(&binary, &wanted)?;
            self.classify_unplanned(&binary, &listed, first_job, &all, CategoryPolicy::Filter);
        }
        Ok(())
    }

    /// Adds binaries that the user named. `categories` is one file for all, or a folder with a file for each.
    pub(crate) fn add_prebuilt(&mut self, binaries: &[Binary], categories: Option<&Path>) -> Result<()> {
        match categories {
            Some(folder) if folder.is_dir() => binaries.chunks(1).try_for_each(|binary| {
                self.add_from_file(binary, &file_for(&binary[0].name, folder), CategoryPolicy::Partial)
            }),
            Some(file) => self.add_from_file(binaries, file, CategoryPolicy::Partial),
            None => self.add(binaries, &[Category::of_filter("all", "*", None)], None, CategoryPolicy::Filter),
        }
    }

    pub(crate) fn add_from_file(&mut self, binaries: &[Binary], path: &Path, policy: CategoryPolicy) -> Result<()> {
        self.add(binaries, &category::read(path, &self.selection.hardware)?, Some(path), policy)
    }

    pub(crate) fn add(
        &mut self,
        binaries: &[Binary],
        categories: &[Category],
        path: Option<&Path>,
        policy: CategoryPolicy,
    ) -> Result<()> {
        self.labels.extend(categories.iter().flat_map(|category| category.labels.iter().cloned()));
        self.names.extend(categories.iter().map(|category| category.name.clone()));
        let wanted: Vec<_> = categories.iter().filter(|category| self.selection.wants(category)).collect();
        let mut seen = BTreeSet::new();
        for binary in binaries {
            let first_job = self.jobs.len();
            let listed = self.add_binary(binary, &wanted)?;
            // A package of the workspace may have an empty library and an integration test under one name.
            if listed.is_empty() && (binary.folder.is_none() || path.is_none()) {
                self.problems.push(format!("{} reports no tests", binary.path.display()));
            }
            self.classify_unplanned(binary, &listed, first_job, categories, policy);
            seen.extend(listed.keys().map(|test| binary.dotted(test)));
        }
        if let Some(path) = path {
            let ours = binaries.iter().filter(|binary| seen.is_empty() && binary.folder.is_some());
            self.problems.extend(ours.map(|binary| format!("{} reports no tests", binary.path.display())));
            warn_of_idle_patterns(&wanted, &seen, path);
        }
        Ok(())
    }

    /// Adds a job for each category, and gives all the binary's tests, each with whether it is disabled.
    fn add_binary(&mut self, binary: &Binary, categories: &[&Category]) -> Result<IndexMap<String, bool>> {
        let plain = Setup::default();
        let mut listings: IndexMap<&Setup, Vec<Listed>> = IndexMap::new();
        for setup in categories.iter().map(|category| &category.setup).chain(categories.is_empty().then_some(&plain)) {
            if !listings.contains_key(setup) {
                listings.insert(setup, binary.list(&self.on_machine(setup))?);
            }
        }
        // Tiers overlap. A test runs again only under another environment or other arguments.
        let mut planned = HashSet::new();
        for category in categories {
            let listing = &listings[&category.setup];
            let (disabled, tests): (Vec<_>, Vec<_>) = listing
                .iter()
                .filter(|test| category.holds(&binary.dotted(&test.name)) && self.passes_filter(binary, &test.name))
                .filter(|&test| planned.insert((&category.setup, &test.name)))
                .partition(|test| test.is_disabled);
            let names = |tests: Vec<&Listed>| tests.into_iter().map(|test| test.name.clone()).collect();
            self.jobs.push(Job {
                binary: binary.clone(),
                category: category.name.clone(),
                setup: self.on_machine(&category.setup),
                timeout: category.timeout,
                tests: names(tests),
                disabled: names(disabled),
                listing: listing.iter().filter(|test| !test.is_disabled).map(|test| test.name.clone()).collect(),
            });
        }
        Ok(listings.into_values().flatten().map(|test| (test.name, test.is_disabled)).collect())
    }

    fn on_machine(&self, setup: &Setup) -> Setup {
        Setup { machine: self.machine.clone(), ..setup.clone() }
    }

    fn passes_filter(&self, binary: &Binary, test: &str) -> bool {
        self.selection.filter.as_ref().is_none_or(|filter| filter::selects(filter, &binary.dotted(test)))
    }

    /// Says why each of a binary's tests that is in none of its jobs, which start at `first_job`, does not run.
    fn classify_unplanned(
        &mut self,
        binary: &Binary,
        listed: &IndexMap<String, bool>,
        first_job: usize,
        categories: &[Category],
        policy: CategoryPolicy,
    ) {
        let planned: HashSet<_> = self.jobs[first_job..].iter().flat_map(|job| &job.tests).cloned().collect();
        let mut uncategorised = Vec::new();
        for (test, &is_disabled) in listed.iter().filter(|(test, _)| !planned.contains(*test)) {
            let dotted = binary.dotted(test);
            let claimants = || categories.iter().filter(|category| category.claims(&dotted));
            let asked = claimants().find(|category| self.selection.wants(category) && self.passes_filter(binary, test));
            let is_excluded =
                policy == CategoryPolicy::Partial && categories.iter().any(|category| category.excludes(&dotted));
            match asked {
                _ if is_disabled => self.breakdown.disabled += 1,
                Some(category) if !category.holds(&dotted) => self.breakdown.leave_out(&category.name),
                _ if claimants().next().is_some() || policy == CategoryPolicy::Filter => self.breakdown.unselected += 1,
                _ if is_excluded => self.breakdown.excluded += 1,
                _ => uncategorised.push(binary.named(test)),
            }
        }
        self.breakdown.listed += listed.len();
        self.breakdown.selected += planned.len();
        let runnable = listed.values().filter(|&&is_disabled| !is_disabled).count();
        self.partial.extend((planned.len() < runnable).then(|| binary.path.clone()));
        let is_forgotten = !uncategorised.is_empty() && uncategorised.len() == runnable;
        if is_forgotten && policy == CategoryPolicy::Partial {
            self.problems.push(format!("{} ran nothing: no category names any of its tests", binary.name));
        } else if planned.is_empty() && !listed.is_empty() && binary.folder.is_none() {
            self.breakdown.idle_binaries.push(binary.name.clone());
        }
        if policy == CategoryPolicy::Complete || !(self.selection.is_narrow() || self.is_listing) {
            self.problems.extend(uncategorised.iter().map(|test| format!("{test} is in no category")));
        }
        self.breakdown.uncategorised.append(&mut uncategorised);
    }

    /// Whether some test of a binary is neither planned nor disabled.
    pub(crate) fn leaves_out(&self, binary: &Binary) -> bool {
        self.partial.contains(&binary.path)
    }

    /// The jobs, what becomes of every other test, and everything that is wrong with the plan.
    pub(crate) fn finish(mut self) -> Planned {
        for (kind, asked, known) in
            [("label", &self.selection.labels, &self.labels), ("category", &self.selection.names, &self.names)]
        {
            let unmatched =
                asked.iter().filter(|name| !known.iter().any(|known| known.eq_ignore_ascii_case(name.trim())));
            self.problems.extend(
                unmatched.map(|name| ringlab_input::unknown(kind, name, known.iter().map(String::as_str)).to_string()),
            );
        }
        // An empty selection is no error if the file excludes the tests on this hardware.
        if self.breakdown.selected == 0 && self.breakdown.left_out.is_empty() {
            self.problems.push("no test was selected".to_owned());
        }
        self.jobs.retain(|job| job.tests.len() + job.disabled.len() > 0);
        self.breakdown.name_disabled(&self.jobs);
        self.breakdown.hardware = self.selection.hardware.to_string();
        Planned { jobs: self.jobs, breakdown: self.breakdown, problems: self.problems }
    }

    /// As [`Self::finish`], for a caller that has no use for a plan with problems. There is at least one job.
    pub(crate) fn into_jobs(self) -> Result<Vec<Job>> {
        match self.finish() {
            Planned { jobs, problems, .. } if problems.is_empty() => Ok(jobs),
            Planned { problems, .. } => Err(Stop::Failed(problems.join("; "))),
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
            if !tests.iter().any(|test| category.matches(pattern, test)) {
                let cause = format!("the pattern {} matches no test", quoted(&pattern.text));
                console::warn(Invalid::new(cause).at_line(pattern.line).in_file(path.display()));
            }
        }
        if !tests.iter().any(|test| category.claims(test)) {
            console::warn(format!("{}: the category {} selects no test", path.display(), quoted(&category.name)));
        }
    }
}
