//! One self-contained HTML page with the latest results of every command, unit by unit.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use minijinja::value::Serde;
use ringlab_input::write_atomically;
use serde::Serialize;
use serde_json::{Value, json};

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

fn path(workspace: &Workspace, name: &str, part: Part) -> PathBuf {
    let part = match part {
        Part::Tests => "tests",
        Part::Coverage => "coverage",
        Part::Mutants => "mutants",
    };
    workspace.output("results").join(format!("{}.{part}.json", workspace::file_name(name)))
}

pub(crate) fn record(workspace: &Workspace, name: &str, part: Part, result: &impl Serialize) -> Result<()> {
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let time = chrono::DateTime::from_timestamp_secs(seconds.try_into()?).map(|time| time.to_string());
    Ok(write_atomically(
        path(workspace, name, part),
        json!({ "version": VERSION, "time": time, "result": result }).to_string(),
    )?)
}

/// Files the runs under their unit if they are its microtests, and otherwise under their binary.
pub(crate) fn record_tests(workspace: &Workspace, runs: &[Run]) -> Result<()> {
    let units = workspace.units();
    let mut by_owner: BTreeMap<&str, Vec<&Run>> = BTreeMap::new();
    for run in runs {
        let binary = &run.job.binary;
        let unit = units.iter().find(|unit| unit.microtests.map(workspace::folder) == binary.folder.as_deref());
        by_owner.entry(unit.map_or(&binary.name, |unit| unit.name)).or_default().push(run);
    }
    by_owner.into_iter().try_for_each(|(owner, runs)| {
        let categories: indexmap::IndexSet<_> = runs.iter().map(|run| &run.job.category).collect();
        let repeats = runs.iter().map(|run| run.round + 1).max();
        let result = json!({ "categories": categories, "repeats": repeats, "tally": Tally::of(runs) });
        record(workspace, owner, Part::Tests, &result)
    })
}

/// Writes the page, and gives its path.
pub(crate) fn render(workspace: &Workspace) -> Result<PathBuf> {
    let units: Vec<&str> = workspace.units().iter().map(|unit| unit.name).collect();
    let targets = workspace.packages.iter().flat_map(|package| &package.targets).map(|target| target.name.as_str());
    let others: std::collections::BTreeSet<&str> = targets.filter(|name| !units.contains(name)).collect();

    let section = |name: &&str| {
        let [tests, coverage, mutants] = [Part::Tests, Part::Coverage, Part::Mutants].map(|part| {
            let bytes = std::fs::read(path(workspace, name, part)).ok()?;
            serde_json::from_slice::<Value>(&bytes).ok().filter(|recorded| recorded["version"] == VERSION)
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
