//! Mutants of a cargo workspace's units.
//!
//! cargo-mutants finds the mutants of values and operators, and [`edits`] the others. All are built and tested here,
//! because that tool builds once for each. Here a unit is built once with all its mutants in it ([`schema`]), and each
//! mutant is run only against the tests that reach it.

mod base;
mod cargo_mutants;
mod changed_tests;
mod doctests;
mod edits;
mod effects;
mod schema;
mod signatures;
mod sites;
mod snapshot;
pub(super) mod switch;
mod tester;
mod workspace_copy;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::budget::Budget;
use super::campaign::Campaign;
use super::equivalents::{self, Equivalents};
use super::journal::Journal;
use super::mutant::Mutant;
use super::summary::{Summary, UnitSummary};
use super::{Options, Runner, patch};
use crate::change::Change;
use crate::floors::{Floor, Floors};
use crate::private_build::hash;
use crate::report::{Part, Report};
use crate::stop::Result;
use crate::workspace::{self, Unit, Workspace};
use crate::{cargo, console};
use base::Base;
use changed_tests::ChangedTests;
pub(super) use sites::Site;
use snapshot::Snapshot;
use tester::Tester;

struct Run<'a> {
    options: &'a Options,
    workspace: &'a Workspace,
    units: Vec<Unit<'a>>,
    change: Option<&'a Change>,
    /// By the name of the unit, for each that has any.
    changed_tests: HashMap<&'a str, ChangedTests>,
    snapshot: Snapshot,
    report: Report<'a>,
}

pub(super) fn run(options: &Options) -> Result<Summary> {
    let workspace = Workspace::find()?;
    let floors = Floors::read(&workspace)?;
    let change = options.base.as_deref().map(|base| Change::since(&workspace.root, Some(base))).transpose()?;
    let named = workspace.pick([workspace.units(), floors.parts(&workspace)?].concat(), &options.units)?;
    let mut changed_tests = HashMap::new();
    for (&unit, change) in named.iter().filter_map(|unit| Some((unit, change.as_ref()?))) {
        changed_tests.extend(ChangedTests::find(&workspace, unit, change)?.map(|tests| (unit.name, tests)));
    }
    let is_changed = |unit: &Unit| {
        changed_tests.contains_key(unit.name)
            || change.as_ref().is_none_or(|change| is_edited(change, &workspace, *unit))
    };
    let units = runnable(named.into_iter().filter(is_changed).collect(), options, &floors);
    if units.is_empty() && change.is_some() {
        return Ok(Summary::default());
    }
    cargo::require_plugin("mutants")?;
    let (report, snapshot) = (Report::open(&workspace)?, Snapshot::take(&workspace.root)?);
    let campaigns = units.iter().map(|&unit| campaign(&workspace, &snapshot, unit, &floors));
    let mut campaigns = campaigns.collect::<Result<Vec<_>>>()?;
    campaigns.iter_mut().for_each(|it| it.comparison.is_needed = changed_tests.contains_key(&*it.name));
    let run = Run { options, workspace: &workspace, units, change: change.as_ref(), changed_tests, snapshot, report };
    options.conduct(&workspace.root, campaigns, change.as_ref(), run)
}

/// Whether `change` edits a file of the unit, or of the package that tests it.
fn is_edited(change: &Change, workspace: &Workspace, unit: Unit) -> bool {
    let mut owners =
        change.paths.iter().filter(|path| unit.includes(path)).filter_map(|path| workspace.owner_of(path.as_ref()));
    owners.any(|owner| [Some(unit.code), unit.tests].into_iter().flatten().any(|package| package.id == owner.id))
}

/// Leaves out the units that need hardware, unless they were named.
fn runnable<'a>(mut units: Vec<Unit<'a>>, options: &Options, floors: &Floors) -> Vec<Unit<'a>> {
    units.retain(|unit| match floors.of(unit.name) {
        Floor::NeedsHardware(reason) if options.units.is_empty() => {
            console::say(format!("{} is not mutated: {reason}", unit.name));
            false
        }
        _ => true,
    });
    units
}

/// All the unit's mutants but its kept bugs.
fn generated(workspace: &Workspace, snapshot: &Snapshot, unit: Unit) -> Result<Vec<Mutant>> {
    let mut mutants = cargo_mutants::list(workspace, unit, snapshot)?;
    let files = cargo_mutants::files(workspace, unit)?;
    mutants.extend(edits::find(files.iter().map(|file| (file.as_str(), snapshot.text(file))))?);
    mutants.retain(|mutant| unit.includes(&mutant.key.file));
    Ok(mutants)
}

fn campaign(workspace: &Workspace, snapshot: &Snapshot, unit: Unit, floors: &Floors) -> Result<Campaign> {
    let tests_folder = match unit.tests {
        Some(tests) => workspace.relative(workspace::folder(tests)).to_owned(),
        None => Path::new("microtests").join(unit.name),
    };
    let mut mutants = patch::read_all(&workspace.root, &tests_folder)?;
    mutants.retain(|bug| unit.source.is_none() || patch::files(bug).any(|file| unit.includes(file)));
    mutants.extend(generated(workspace, snapshot, unit)?);
    let mut equivalents = Equivalents::read(&workspace.root, tests_folder.join(equivalents::FILE_NAME))?;
    equivalents.entries.retain(|entry| unit.includes(&entry.key.file));
    let folder = workspace.output("mutants").join(unit.name);
    let sources = snapshot.fingerprint(&workspace.inputs(unit), Journal::ignores);
    let fingerprint = unit.filter.map_or(sources, |filter| hash((sources, filter)));
    Ok(Campaign {
        name: unit.name.to_owned(),
        tests_name: unit.tests_name(),
        floor: floors.of_mutants(unit.name),
        mutants,
        selected: Vec::new(),
        unreached: Default::default(),
        comparison: Default::default(),
        is_of_base: false,
        equivalents,
        journal: Journal::read(folder.join("journal.jsonl"), fingerprint),
        folder,
    })
}

impl<'a> Run<'a> {
    fn unit_of(&self, campaign: &Campaign) -> Unit<'a> {
        *self.units.iter().find(|unit| unit.name == campaign.name).expect("each campaign is a unit's")
    }
}

impl Runner for Run<'_> {
    fn test(&mut self, campaign: &mut Campaign, budget: &mut Budget, share: Duration) -> Result<()> {
        let Self { options, workspace, ref snapshot, .. } = *self;
        Tester { options, workspace, snapshot, unit: self.unit_of(campaign), only: None }.test(campaign, budget, share)
    }

    fn test_base(&mut self, campaign: &mut Campaign, budget: &mut Budget, share: Duration) -> Result<()> {
        let base = Base::restore(self.workspace, &self.snapshot, self.change.expect("only a change is compared"))?;
        let (unit, tests) = (base.unit(self.unit_of(campaign))?, &self.changed_tests[&*campaign.name]);
        let mut earlier = base.campaign(unit, tests, campaign)?;
        if self.options.fresh {
            earlier.selected.iter().for_each(|&number| earlier.journal.forget(&earlier.mutants[number].key));
        }
        if !earlier.pending().is_empty() {
            let Base { workspace, snapshot, .. } = &base;
            Tester { options: self.options, workspace, snapshot, unit, only: Some(tests) }.test(
                &mut earlier,
                budget,
                share,
            )?;
        }
        campaign.select_caught_in(&earlier);
        Ok(())
    }

    fn record(&self, unit: &str, known: &UnitSummary) -> Result<()> {
        self.report.record(unit, Part::Mutants, known)
    }

    fn render(&self) -> Result<PathBuf> {
        self.report.render()
    }
}
