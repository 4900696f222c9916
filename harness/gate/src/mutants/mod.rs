//! `ringlab mutants`.
//!
//! cargo-mutants finds the mutants. They are built and tested here, because its own runner builds once for each. Here a
//! unit is built once with all its mutants in it ([`schema`]), and each mutant is run only against the tests that reach
//! it ([`trial`]).

mod equivalents;
mod journal;
mod mutant;
mod run;
mod schema;
mod sites;
mod snapshot;
mod summary;
mod switch;
mod trial;
mod workspace_copy;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ringlab_input::{Shard, Span};

use crate::change::Change;
use crate::floors::{Floor, Floors};
use crate::stop::{Result, Stop};
use crate::workspace::{Unit, Workspace};
use crate::{cargo, console, report};
use equivalents::Equivalent;
use journal::Journal;
use mutant::Mutant;
use run::Run;
use snapshot::Snapshot;
use summary::{Summary, UnitSummary};

/// The options of `ringlab mutants`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The units to mutate [default: all that run without hardware]
    #[arg(value_name = "UNIT")]
    units: Vec<String>,
    /// Test only part K of N, counting from 0
    #[arg(long, value_name = "K/N", default_value_t)]
    shard: Shard,
    /// Mutate only the lines that changed since this revision
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Mutate only this file; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Test only the bugs that are kept as patches in microtests/UNIT/bugs
    #[arg(long)]
    bugs: bool,
    /// Test only the mutants that survived last time, as after adding tests
    #[arg(long)]
    survivors: bool,
    /// Test a random sample, starting no mutant after this long, such as 2min. The first baseline is not counted
    #[arg(long, value_name = "DURATION")]
    budget: Option<Span>,
    /// The seed of the sample
    #[arg(long, default_value_t = 0, requires = "budget")]
    seed: u64,
    /// Test again what an earlier run of the same sources has settled
    #[arg(long)]
    fresh: bool,
    /// Build each mutant by itself and run every test on it. It is slow, and checks the quick way's verdicts
    #[arg(long)]
    one_by_one: bool,
    /// The time limit of a mutant's tests [default: five times the baseline, plus 1s of processor time or 15s in all]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// How many mutants are tested at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print the selected mutants, one a line, and test nothing
    #[arg(long)]
    list: bool,
}

/// One unit's share of a run.
struct Campaign<'a> {
    unit: Unit<'a>,
    mutants: Vec<Mutant>,
    /// The positions in `mutants` of the selected mutants.
    selected: Vec<usize>,
    equivalents: Vec<Equivalent>,
    journal: Journal,
    folder: PathBuf,
}

pub(crate) fn run(options: &Options) -> Result<Summary> {
    let workspace = Workspace::find()?;
    let floors = Floors::read(&workspace)?;
    let change = options.base.as_deref().map(|base| Change::since(&workspace.root, Some(base))).transpose()?;
    let units = options.units(&workspace, &floors, change.as_ref())?;
    if units.is_empty() && change.is_some() {
        return Ok(Summary::default());
    }
    cargo::require_plugin("mutants")?;
    let (report, snapshot) = (report::Report::open(&workspace)?, Snapshot::take(&workspace.root)?);
    let mut campaigns =
        units.into_iter().map(|unit| Campaign::new(&workspace, &snapshot, unit)).collect::<Result<Vec<_>>>()?;
    options.select(&workspace, &mut campaigns, change.as_ref())?;

    let mut summary = Summary::default();
    if options.list {
        summary.mutants =
            Some(campaigns.iter().flat_map(Campaign::selection).map(|mutant| mutant.name.clone()).collect());
        return Ok(summary);
    }
    if options.budget.is_some() {
        let mut random = fastrand::Rng::with_seed(options.seed);
        random.shuffle(&mut campaigns);
        campaigns.iter_mut().for_each(|campaign| random.shuffle(&mut campaign.selected));
    }
    let busy = campaigns.iter().filter(|campaign| campaign.pending().next().is_some()).count();
    let mut run = Run::new(options, &workspace, &snapshot, busy);
    for mut campaign in campaigns {
        summary.resumed += campaign.selection().filter(|mutant| campaign.journal.result(&mutant.key).is_some()).count();
        let failure = match run.test(&mut campaign) {
            Ok(()) => None,
            Err(Stop::Failed(why)) => Some(why),
            Err(other) => return Err(other),
        };
        let floor = match floors.of(campaign.unit.name) {
            Floor::Percent { mutants, .. } => Some(mutants),
            Floor::NeedsHardware(_) => None,
        };
        // The report holds all that is known of these sources, so shards and samples add up there.
        let known = campaign.judge(campaign.mutants.iter(), floor, &failure);
        report.record(campaign.unit.name, report::Part::Mutants, &known)?;
        let complete = change.is_none() && campaign.selected.len() == campaign.mutants.len();
        summary.add(campaign.judge(campaign.selection(), floor.filter(|_| complete), &failure));
    }
    summary.report = Some(report.render()?);
    Ok(summary)
}

impl Options {
    fn units<'a>(&self, workspace: &'a Workspace, floors: &Floors, change: Option<&Change>) -> Result<Vec<Unit<'a>>> {
        let mut units = workspace.units_named(&self.units)?;
        units.retain(|unit| {
            let own = |path: &String| {
                ["core", "microtests"].iter().any(|top| Path::new(path).starts_with(Path::new(top).join(unit.name)))
            };
            change.is_none_or(|change| change.paths.iter().any(own))
        });
        units.retain(|unit| match floors.of(unit.name) {
            Floor::NeedsHardware(reason) if self.units.is_empty() => {
                console::say(format!("{} is not mutated: {reason}", unit.name));
                false
            }
            _ => true,
        });
        Ok(units)
    }

    fn select(&self, workspace: &Workspace, campaigns: &mut [Campaign], change: Option<&Change>) -> Result<()> {
        let files = self.files.iter().map(std::path::absolute).collect::<std::io::Result<Vec<_>>>()?;
        let mut changed_lines = HashMap::new();
        let mut position = 0..;
        for Campaign { mutants, selected, journal, .. } in campaigns.iter_mut() {
            for (index, mutant) in mutants.iter().enumerate() {
                let file = &mutant.key.file;
                if let Some(change) = change.filter(|_| !changed_lines.contains_key(file)) {
                    changed_lines.insert(file.clone(), change.lines(file)?);
                }
                let changed =
                    changed_lines.get(file).is_none_or(|ranges| ranges.iter().any(|lines| mutant.overlaps(lines)));
                let wanted = (mutant.is_bug() || (changed && !self.bugs))
                    && (files.is_empty() || files.contains(&workspace.root.join(file)))
                    && (!self.survivors || journal.last_survived(&mutant.key));
                if wanted && position.next().is_some_and(|position| self.shard.holds(position)) {
                    selected.push(index);
                    if self.fresh {
                        journal.forget(&mutant.key);
                    }
                }
            }
        }
        // A change may well hold nothing to mutate; any other empty selection is a mistake.
        if change.is_none() && campaigns.iter().all(|campaign| campaign.selected.is_empty()) {
            return Err(Stop::Failed("no mutant was selected".to_owned()));
        }
        Ok(())
    }
}

impl<'a> Campaign<'a> {
    fn new(workspace: &Workspace, snapshot: &Snapshot, unit: Unit<'a>) -> Result<Self> {
        let mut mutants = mutant::bugs(workspace, unit)?;
        mutants.extend(mutant::generated(workspace, unit, snapshot)?);
        let folder = workspace.output("mutants").join(unit.name);
        // The list of equivalent mutants and the bug patches do not affect the results of other mutants.
        let ignored = |path: &Path| path.ends_with(equivalents::FILE_NAME) || mutant::is_patch(path);
        let fingerprint = snapshot.fingerprint(&workspace.inputs(unit), ignored);
        let journal = Journal::read(folder.join("journal.jsonl"), fingerprint);
        let equivalents = equivalents::read(&workspace.root, unit.name)?;
        Ok(Self { unit, mutants, selected: Vec::new(), equivalents, journal, folder })
    }

    fn selection(&self) -> impl Iterator<Item = &Mutant> {
        self.selected.iter().map(|&index| &self.mutants[index])
    }

    /// The selected mutants that have no result in the journal.
    fn pending(&self) -> impl Iterator<Item = usize> {
        self.selected.iter().copied().filter(|&index| self.journal.result(&self.mutants[index].key).is_none())
    }

    fn judge<'m>(
        &self,
        mutants: impl Iterator<Item = &'m Mutant>,
        floor: Option<f64>,
        failure: &Option<String>,
    ) -> UnitSummary {
        let mut summary = UnitSummary::new(self.unit.name);
        summary.problems.extend(failure.clone());
        let stale = self.equivalents.iter().filter(|entry| self.mutants.iter().all(|mutant| mutant.key != entry.key));
        summary.problems.extend(stale.map(|entry| format!("{}: this entry matches no mutant any more", entry.place)));
        for mutant in mutants {
            summary.count(
                mutant,
                self.journal.result(&mutant.key),
                self.equivalents.iter().find(|entry| entry.key == mutant.key),
            );
        }
        summary.conclude(floor, self.mutants.iter().filter(|mutant| !mutant.is_bug()).count())
    }
}
