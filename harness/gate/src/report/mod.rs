//! One self-contained HTML page with the latest results of every command, unit by unit.

mod project;
mod sources;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use minijinja::value::Serde;
use ringlab_input::write_atomically;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::project::{Inputs, ProjectReport};
use self::sources::Sources;
use crate::binary::Binary;
use crate::floors::Floors;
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

impl Part {
    fn key(self) -> &'static str {
        match self {
            Self::Tests => "tests",
            Self::Coverage => "coverage",
            Self::Mutants => "mutants",
        }
    }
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
        write_record(&self.path(name, part), json!({ "sources": self.sources.fingerprint(name), "result": result }))
    }

    /// Files the runs under their unit if they are its own tests, and otherwise under their binary. `partial` are the
    /// binaries of which some tests, or all, were left out.
    pub(crate) fn record_tests(&self, runs: &[Run], partial: &[Binary]) -> Result<()> {
        let units = self.workspace.units();
        let owner_of = |binary: &Binary| {
            let unit = units.iter().find(|unit| unit.tests.map(workspace::folder) == binary.folder.as_deref());
            unit.map_or(binary.name.as_str(), |unit| unit.name).to_owned()
        };
        test_results(runs, partial, owner_of).try_for_each(|(owner, result)| self.record(&owner, Part::Tests, &result))
    }

    /// Writes the page, and gives its path.
    pub(crate) fn render(&self) -> Result<PathBuf> {
        let (workspace, now) = (self.workspace, Sources::read(self.workspace)?);
        // Only the commands that apply the floors refuse a damaged file.
        let floors = Floors::read(workspace).unwrap_or_default();
        let parts = floors.parts(workspace).unwrap_or_default();
        let units: Vec<&str> = workspace.units().iter().chain(&parts).map(|unit| unit.name).collect();
        let targets = workspace.packages.iter().flat_map(|package| &package.targets).map(|target| target.name.as_str());
        let others: std::collections::BTreeSet<&str> = targets.filter(|name| !units.contains(name)).collect();

        let section = |name: &&str| {
            let [tests, coverage, mutants] = [Part::Tests, Part::Coverage, Part::Mutants].map(|part| {
                let mut recorded = read_record(&self.path(name, part))?;
                recorded["stale"] = (recorded["sources"] != now.fingerprint(name)).into();
                Some(recorded)
            });
            json!({ "name": name, "tests": tests, "coverage": coverage, "mutants": mutants })
        };
        let others = others.iter().map(section).filter(|section| !section["tests"].is_null()).collect();
        write_page(&workspace.output(""), units.iter().map(section).collect(), others)
    }

    fn path(&self, name: &str, part: Part) -> PathBuf {
        self.workspace.output("results").join(format!("{}.{}.json", workspace::file_name(name), part.key()))
    }
}

/// What is recorded of each owner's runs.
fn test_results(
    runs: &[Run],
    partial: &[Binary],
    owner_of: impl Fn(&Binary) -> String,
) -> impl Iterator<Item = (String, Value)> {
    let mut by_owner: BTreeMap<String, Vec<&Run>> = BTreeMap::new();
    runs.iter().for_each(|run| by_owner.entry(owner_of(&run.job.binary)).or_default().push(run));
    by_owner.into_iter().map(move |(owner, runs)| {
        let categories: indexmap::IndexSet<_> = runs.iter().map(|run| &run.job.category).collect();
        let repeats = runs.iter().map(|run| run.round + 1).max();
        let filtered = partial.iter().any(|binary| owner_of(binary) == owner);
        (owner, json!({ "categories": categories, "repeats": repeats, "filtered": filtered, "tally": Tally::of(runs) }))
    })
}

/// Stores `recorded`, with the version and the time.
fn write_record(path: &Path, mut recorded: Value) -> Result<()> {
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    recorded["time"] = chrono::DateTime::from_timestamp_secs(seconds.try_into()?).map(|time| time.to_string()).into();
    recorded["version"] = VERSION.into();
    Ok(write_atomically(path, recorded.to_string())?)
}

fn read_record(path: &Path) -> Option<Value> {
    serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok().filter(|recorded| recorded["version"] == VERSION)
}

/// Writes the page in `output`: these sections of a workspace, and those of source files and prebuilt binaries.
fn write_page(output: &Path, mut units: Vec<Value>, mut others: Vec<Value>) -> Result<PathBuf> {
    for section in project::sections(output) {
        if section["tests"].is_null() { &mut units } else { &mut others }.push(section);
    }
    let context = Serde(json!({ "units": units, "others": others }));
    // The template's name turns on the escaping of every value.
    let page = minijinja::Environment::new().render_named_str("page.html", include_str!("page.html"), context)?;
    let path = output.join("report.html");
    write_atomically(&path, page)?;
    Ok(path)
}
