//! `ringlab mutants`.
//!
//! [`rust`] and [`native`] each find their language's mutants, and build and test them. Selection, the journal, the
//! budget and the verdict are the same for both.

mod budget;
mod campaign;
mod comparison;
mod equivalents;
mod journal;
mod mutant;
mod native;
mod patch;
mod recorder;
mod rust;
mod summary;
mod trial;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlab_input::{Shard, Span};

use crate::change::Change;
use crate::stop::{Result, Stop};
use budget::Budget;
use campaign::Campaign;
use mutant::Kind;
use summary::{Summary, UnitSummary};

/// The options of `ringlab mutants`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The units to mutate [default: all that run without hardware]
    #[arg(value_name = "UNIT", conflicts_with = "sources")]
    units: Vec<String>,
    /// Test only part K of N, counting from 0
    #[arg(long, value_name = "K/N", default_value_t)]
    shard: Shard,
    /// Mutate only the lines that changed since this revision, and what the tests that changed used to catch
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Mutate only this file; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Make only these kinds of mutant, joined by commas [default: all]
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', ignore_case = true)]
    kinds: Vec<Kind>,
    /// Test only the bugs that are kept as patches in a bugs/ folder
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
    /// How many mutants are tested at once [default: one for each core; with --source at most 4]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print the selected mutants, one a line, and test nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    native: native::Options,
}

/// Builds and tests the mutants of one language, and keeps their report.
trait Runner {
    /// Tests the campaign's pending mutants, for as long as its `share` of the budget lasts.
    fn test(&mut self, campaign: &mut Campaign, budget: &mut Budget, share: Duration) -> Result<()>;

    /// Runs the changed tests as they were before the change, and selects the mutants that they catch.
    fn test_base(&mut self, _campaign: &mut Campaign, _budget: &mut Budget, _share: Duration) -> Result<()> {
        unreachable!("only a runner that can compare tests marks a comparison as needed")
    }

    /// Stores all that is known of a unit's mutants.
    fn record(&self, unit: &str, known: &UnitSummary) -> Result<()>;

    /// Writes the report, and gives its path.
    fn render(&self) -> Result<PathBuf>;
}

pub(crate) fn run(options: &Options) -> Result<Summary> {
    if options.native.is_used()? { native::run(options) } else { rust::run(options) }
}

/// Why the code under test is at fault, if it is. Any other stop ends the run.
fn failure_of(outcome: Result<()>) -> Result<Option<String>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(Stop::Failed(why)) => Ok(Some(why)),
        Err(other) => Err(other),
    }
}

impl Options {
    /// Selects among the mutants of `campaigns`, whose paths start at `root`, and lists or tests them.
    fn conduct(
        &self,
        root: &Path,
        mut campaigns: Vec<Campaign>,
        change: Option<&Change>,
        mut runner: impl Runner,
    ) -> Result<Summary> {
        self.select(root, &mut campaigns, change)?;
        let mut summary = Summary::default();
        if self.list {
            summary.mutants =
                Some(campaigns.iter().flat_map(Campaign::selection).map(|mutant| mutant.name.clone()).collect());
            return Ok(summary);
        }
        if self.budget.is_some() {
            let mut random = fastrand::Rng::with_seed(self.seed);
            random.shuffle(&mut campaigns);
            campaigns.iter_mut().for_each(|campaign| random.shuffle(&mut campaign.selected));
            campaigns.iter_mut().for_each(|campaign| random.shuffle(&mut campaign.comparison.untried));
        }
        let busy = campaigns.iter().filter(|campaign| !campaign.pending().is_empty()).count();
        let compared = campaigns.iter().filter(|campaign| !campaign.comparison.untried.is_empty()).count();
        let mut budget = Budget::new(self.budget.map(|budget| budget.0), busy + compared);
        let mut failures = Vec::new();
        for campaign in &mut campaigns {
            summary.resumed += campaign.resumed();
            let share = if campaign.pending().is_empty() { None } else { budget.next_share() };
            let failure = failure_of(share.map_or(Ok(()), |share| runner.test(campaign, &mut budget, share)))?;
            // The report holds all that is known of these sources, so shards and samples add up there.
            runner.record(&campaign.name, &campaign.judge_all(&failure))?;
            failures.push(failure);
        }
        for (mut campaign, mut failure) in campaigns.into_iter().zip(failures) {
            let share = if campaign.comparison.untried.is_empty() { None } else { budget.next_share() };
            if let Some(share) = share.filter(|_| failure.is_none()) {
                let resumed = campaign.resumed();
                campaign.comparison.obstacle = failure_of(runner.test_base(&mut campaign, &mut budget, share / 2))?;
                summary.resumed += campaign.resumed() - resumed;
                if campaign.pending().iter().any(|number| campaign.comparison.caught.contains_key(number)) {
                    failure = failure_of(runner.test(&mut campaign, &mut budget, share / 2))?;
                    runner.record(&campaign.name, &campaign.judge_all(&failure))?;
                }
            }
            summary.add(campaign.judge_selection(change.is_some(), &failure));
        }
        summary.report = Some(runner.render()?);
        Ok(summary)
    }

    fn select(&self, root: &Path, campaigns: &mut [Campaign], change: Option<&Change>) -> Result<()> {
        let files = self.files.iter().map(std::path::absolute).collect::<std::io::Result<Vec<_>>>()?;
        let mut changed_lines = HashMap::new();
        let mut positions = [0.., 0..];
        for Campaign { mutants, selected, comparison, journal, .. } in campaigns.iter_mut() {
            for (index, mutant) in mutants.iter().enumerate() {
                let file = &mutant.key.file;
                if let Some(change) = change.filter(|_| !changed_lines.contains_key(file)) {
                    changed_lines.insert(file.clone(), change.lines(file)?);
                }
                let changed =
                    changed_lines.get(file).is_none_or(|ranges| ranges.iter().any(|lines| mutant.overlaps(lines)));
                let is_of_kind = self.kinds.is_empty() || mutant.kind().is_some_and(|kind| self.kinds.contains(&kind));
                let is_compared = comparison.is_needed && !changed && !mutant.is_bug();
                let wanted = (mutant.is_bug() || ((changed || is_compared) && !self.bugs))
                    && is_of_kind
                    && (files.is_empty() || files.contains(&root.join(file)))
                    && (!self.survivors || journal.last_survived(&mutant.key));
                let position = &mut positions[usize::from(is_compared)];
                if wanted && position.next().is_some_and(|position| self.shard.holds(position)) {
                    if is_compared { &mut comparison.untried } else { &mut *selected }.push(index);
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
