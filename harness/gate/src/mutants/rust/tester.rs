//! Builds one unit's pending mutants, and runs its tests on them.

use std::path::Path;
use std::time::Duration;

use cargo_metadata::Target;

use super::changed_tests::ChangedTests;
use super::schema::Schema;
use super::snapshot::Snapshot;
use super::workspace_copy::WorkspaceCopy;
use crate::mutants::Options;
use crate::mutants::budget::Budget;
use crate::mutants::campaign::Campaign;
use crate::mutants::recorder::{Recorder, log_unviable};
use crate::mutants::trial::{Baseline, Build, MutantResult};
use crate::stop::{Result, Stop};
use crate::workspace::{Unit, Workspace};
use crate::{console, parallel};

pub(super) struct Tester<'a> {
    pub(super) options: &'a Options,
    pub(super) workspace: &'a Workspace,
    pub(super) snapshot: &'a Snapshot,
    pub(super) unit: Unit<'a>,
    /// The tests to run, if not all the unit's.
    pub(super) only: Option<&'a ChangedTests>,
}

impl Tester<'_> {
    pub(super) fn test(self, campaign: &mut Campaign, budget: &mut Budget, share: Duration) -> Result<()> {
        let Self { options, workspace, snapshot, unit, only } = self;
        let Options { jobs, timeout, one_by_one, .. } = *options;
        let (name, pending, recorder) = (campaign.name.clone(), campaign.pending(), Recorder::new(campaign));
        let (mutants, workers) = (recorder.mutants, parallel::workers(jobs));
        let workspace_copy = WorkspaceCopy::open(workspace, snapshot, unit)?;
        // A procedural macro runs in the compiler, where no test could turn its switches on.
        let is_macro = unit.code.targets.iter().any(Target::is_proc_macro);
        let (together, alone) = if one_by_one || is_macro { (&[][..], &pending[..]) } else { (&pending[..], &[][..]) };
        let mut schema = Schema::new(snapshot, together.iter().map(|&number| (number, &mutants[number])));
        schema.separate.extend(alone);
        let (timeout, logs) = (timeout.map(|limit| limit.0), workspace_copy.baseline_folder(unit.name));
        let measure = |schema: &mut Schema| {
            let mut jobs = workspace_copy.build_schema(schema)?;
            jobs.extend(workspace_copy.keep_doctests()?);
            if let Some(only) = only {
                jobs.iter_mut().for_each(|job| job.tests.retain(|test| only.holds(&job.binary.dotted(test))));
            }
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

        console::say(format!("{name}: {schema}"));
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
}
