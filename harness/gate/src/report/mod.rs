//! One self-contained HTML page with the latest results of every command, unit by unit.

mod sources;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use minijinja::value::Serde;
use ringlab_input::write_atomically;
use serde::Serialize;
use serde_json::{Value, json};

use self::sources::Sources;
use crate::binary::Binary;
use crate::stop::Result;
use crate::test::summary::{Run, Tally};
use crate::workspace::{self, Workspace};

/// What one command knows about a unit.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Tests,
    Coverage,
    Mutants,
}

/// Results from a ringlab that wrote another version are left out of the page.
const VERSION: u64 = 1;

/// The stored results of a workspace. A command opens it before it builds anything, so that what it records is filed
/// under the sources that it ran on.
pub(crate) struct Report<'a> {
    workspace: &'a Workspace,
    sources: Sources<'a>,
}

impl<'a> Report<'a> {
    pub(crate) fn open(workspace: &'a Workspace) -> Result<Self> {
        Ok(Self { workspace, sources: Sources::read(workspace)? })
    }

    pub(crate) fn record(&self, name: &str, part: Part, result: &impl Serialize) -> Result<()> {
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let time = chrono::DateTime::from_timestamp_secs(seconds.try_into()?).map(|time| time.to_string());
        let sources = self.sources.fingerprint(name);
        let recorded = json!({ "version": VERSION, "time": time, "sources": sources, "result": result });
        Ok(write_atomically(self.path(name, part), recorded.to_string())?)
    }

    /// Files the runs under their unit if they are its microtests, and otherwise under their binary. `partial` are the
    /// binaries of which some tests, or all, were left out.
    pub(crate) fn record_tests(&self, runs: &[Run], partial: &[Binary]) -> Result<()> {
        let units = self.workspace.units();
        let owner_of = |binary: &Binary| {
            let unit = units.iter().find(|unit| unit.microtests.map(workspace::folder) == binary.folder.as_deref());
            unit.map_or(binary.name.as_str(), |unit| unit.name).to_owned()
        };
        let mut by_owner: BTreeMap<String, Vec<&Run>> = BTreeMap::new();
        runs.iter().for_each(|run| by_owner.entry(owner_of(&run.job.binary)).or_default().push(run));
        by_owner.into_iter().try_for_each(|(owner, runs)| {
            let categories: indexmap::IndexSet<_> = runs.iter().map(|run| &run.job.category).collect();
            let repeats = runs.iter().map(|run| run.round + 1).max();
            let filtered = partial.iter().any(|binary| owner_of(binary) == owner);
            let result =
                json!({ "categories": categories, "repeats": repeats, "filtered": filtered, "tally": Tally::of(runs) });
            self.record(&owner, Part::Tests, &result)
        })
    }

    /// Writes the page, and gives its path.
    pub(crate) fn render(&self) -> Result<PathBuf> {
        let (workspace, now) = (self.workspace, Sources::read(self.workspace)?);
        let units: Vec<&str> = workspace.units().iter().map(|unit| unit.name).collect();
        let targets = workspace.packages.iter().flat_map(|package| &package.targets).map(|target| target.name.as_str());
        let others: std::collections::BTreeSet<&str> = targets.filter(|name| !units.contains(name)).collect();

        let section = |name: &&str| {
            let [tests, coverage, mutants] = [Part::Tests, Part::Coverage, Part::Mutants].map(|part| {
                let bytes = std::fs::read(self.path(name, part)).ok()?;
                let mut recorded =
                    serde_json::from_slice::<Value>(&bytes).ok().filter(|it| it["version"] == VERSION)?;
                recorded["stale"] = (recorded["sources"] != now.fingerprint(name)).into();
                Some(recorded)
            });
            json!({ "name": name, "tests": tests, "coverage": coverage, "mutants": mutants })
        };
        let others: Vec<_> = others.iter().map(section).filter(|section| !section["tests"].is_null()).collect();
        let context = json!({ "units": units.iter().map(section).collect::<Vec<_>>(), "others": others });

        // The template's name turns on the escaping of every value.
        let page =
            minijinja::Environment::new().render_named_str("page.html", include_str!("page.html"), Serde(context))?;
        let path = workspace.output("report.html");
        write_atomically(&path, page)?;
        Ok(path)
    }

    fn path(&self, name: &str, part: Part) -> PathBuf {
        let part = match part {
            Part::Tests => "tests",
            Part::Coverage => "coverage",
            Part::Mutants => "mutants",
        };
        self.workspace.output("results").join(format!("{}.{part}.json", workspace::file_name(name)))
    }
}
