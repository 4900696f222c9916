//! Mutants of a cargo workspace's units.
//!
//! cargo-mutants finds the mutants of values and operators, and [`edits`] the others. All are built and tested here,
//! because that tool builds once for each. Here a unit is built once with all its mutants in it ([`schema`]), and each
//! mutant is run only against the tests that reach it.

mod cargo_mutants;
mod doctests;
mod edits;
mod effects;
mod schema;
mod signatures;
mod sites;
mod snapshot;
pub(super) mod switch;
mod workspace_copy;

use std::path::{Path, PathBuf};

use cargo_metadata::Target;

use super::budget::Budget;
use super::campaign::Campaign;
use super::equivalents::{self, Equivalents};
use super::journal::Journal;
use super::recorder::{Recorder, log_unviable};
use super::summary::{Summary, UnitSummary};
use super::trial::{Baseline, Build, MutantResult};
use super::{Options, Runner, patch};
use crate::change::Change;
use crate::floors::{Floor, Floors};
use crate::private_build::hash;
use crate::report::{Part, Report};
use crate::stop::{Result, Stop};
use crate::workspace::{self, Unit, Workspace};
use crate::{cargo, console, parallel};
use schema::Schema;
pub(super) use sites::Site;
use snapshot::Snapshot;
use workspace_copy::WorkspaceCopy;

struct Run<'a> {
    options: &'a Options,
    workspace: &'a Workspace,
    units: Vec<Unit<'a>>,
    snapshot: Snapshot,
    report: Report<'a>,
}

pub(super) fn run(options: &Options) -> Result<Summary> {
    let workspace = Workspace::find()?;
    let floors = Floors::read(&workspace)?;
    let change = options.base.as_deref().map(|base| Change::since(&workspace.root, Some(base))).transpose()?;
    let units = units(options, &workspace, &floors, change.as_ref())?;
    if units.is_empty() && change.is_some() {
        return Ok(Summary::default());
    }
    cargo::require_plugin("mutants")?;
    let (report, snapshot) = (Report::open(&workspace)?, Snapshot::take(&workspace.root)?);
    let campaigns = units.iter().map(|&unit| campaign(&workspace, &snapshot, unit, &floors)).collect::<Result<_>>()?;
    let run = Run { options, workspace: &workspace, units, snapshot, report };
    options.conduct(&workspace.root, campaigns, change.as_ref(), run)
}

fn units<'a>(
    options: &Options,
    workspace: &'a Workspace,
    floors: &'a Floors,
    change: Option<&Change>,
) -> Result<Vec<Unit<'a>>> {
    let mut units = workspace.pick([workspace.units(), floors.parts(workspace)?].concat(), &options.units)?;
    units.retain(|unit| {
        let own = |path: &String| {
            let owner = workspace.owner_of(path.as_ref()).filter(|_| unit.includes(path));
            owner.is_some_and(|owner| [Some(unit.code), unit.tests].into_iter().flatten().any(|it| it.id == owner.id))
        };
        change.is_none_or(|change| change.paths.iter().any(own))
    });
    units.retain(|unit| match floors.of(unit.name) {
        Floor::NeedsHardware(reason) if options.units.is_empty() => {
            console::say(format!("{} is not mutated: {reason}", unit.name));
            false
        }
        _ => true,
    });
    Ok(units)
}

fn campaign(workspace: &Workspace, snapshot: &Snapshot, unit: Unit, floors: &Floors) -> Result<Campaign> {
    let tests_folder = match unit.tests {
        Some(tests) => workspace.relative(workspace::folder(tests)).to_owned(),
        None => Path::new("microtests").join(unit.name),
    };
    let mut mutants = patch::read_all(&workspace.root, &tests_folder)?;
    mutants.extend(cargo_mutants::list(workspace, unit, snapshot)?);
    let files = cargo_mutants::files(workspace, unit)?;
    mutants.extend(edits::find(files.iter().map(|file| (file.as_str(), snapshot.text(file))))?);
    mutants.retain(|mutant| match mutant.is_bug() {
        true => unit.source.is_none() || patch::files(mutant).any(|file| unit.includes(file)),
        false => unit.includes(&mutant.key.file),
    });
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
        equivalents,
        journal: Journal::read(folder.join("journal.jsonl"), fingerprint),
        folder,
    })
}

impl Runner for Run<'_> {
    fn test(&mut self, campaign: &mut Campaign, budget: &mut Budget) -> Result<()> {
        let Some(share) = budget.next_share() else { return Ok(()) };
        let Options { jobs, timeout, one_by_one, .. } = *self.options;
        let unit = *self.units.iter().find(|unit| unit.name == campaign.name).expect("each campaign is a unit's");
        let (pending, recorder) = (campaign.pending(), Recorder::new(campaign));
        let (mutants, workers) = (recorder.mutants, parallel::workers(jobs));
        let workspace_copy = WorkspaceCopy::open(self.workspace, &self.snapshot, unit)?;
        // A procedural macro runs in the compiler, where no test could turn its switches on.
        let is_macro = unit.code.targets.iter().any(Target::is_proc_macro);
        let (together, alone) = if one_by_one || is_macro { (&[][..], &pending[..]) } else { (&pending[..], &[][..]) };
        let mut schema = Schema::new(&self.snapshot, together.iter().map(|&number| (number, &mutants[number])));
        schema.separate.extend(alone);
        let (timeout, logs) = (timeout.map(|limit| limit.0), workspace_copy.baseline_folder(unit.name));
        let measure = |schema: &mut Schema| {
            let mut jobs = workspace_copy.build_schema(schema)?;
            jobs.extend(workspace_copy.keep_doctests()?);
            Baseline::measure(&unit.tests_name(), jobs, mutants.len(), workers, timeout, &logs)
        };
        let baseline = match measure(&mut schema) {
            Err(Stop::Failed(_)) if !schema.is_empty() => {
                schema.separate_all();
                let baseline = measure(&mut schema)?;
                console::warn(format!(
                    "{} passes only without switches in it, so each mutant needs a build",
                    unit.name
                ));
                baseline
            }
            other => other?,
        };
        let allowance = budget.begin(share);

        console::say(format!("{}: {schema}", unit.name));
        for (&number, why) in &schema.unviable {
            recorder.record(number, |log| log_unviable(log, why))?;
        }
        let in_time = || !recorder.has_recorded() || allowance.lasts();
        let try_mutant =
            |number: usize, switch, log: &Path| baseline.try_mutant(switch, recorder.suspect(number).as_deref(), log);
        let switched: Vec<_> = pending.iter().copied().filter(|&number| schema.holds(number)).collect();
        parallel::map(workers, &switched, |&number| {
            if in_time() { recorder.record(number, |log| try_mutant(number, Some(number), log)) } else { Ok(()) }
        })?;
        let mut separate: Vec<_> = pending.into_iter().filter(|number| schema.separate.contains(number)).collect();
        separate.sort_by_key(|&number| mutants[number].is_bug());
        for number in separate.into_iter().take_while(|_| in_time()) {
            recorder.record(number, |log| match workspace_copy.build_alone(&mutants[number], &mut schema)? {
                Build::Done => match try_mutant(number, None, log)? {
                    MutantResult::Survived => workspace_copy.try_doctests(log, timeout),
                    result => Ok(result),
                },
                Build::Unviable(why) => log_unviable(log, &why),
                Build::TimedOut => Ok(MutantResult::TimedOut),
            })?;
        }
        Ok(())
    }

    fn record(&self, unit: &str, known: &UnitSummary) -> Result<()> {
        self.report.record(unit, Part::Mutants, known)
    }

    fn render(&self) -> Result<PathBuf> {
        self.report.render()
    }
}
