//! Tests each unit's pending mutants, within the time budget.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::journal::Journal;
use super::mutant::Mutant;
use super::schema::Schema;
use super::snapshot::Snapshot;
use super::trial::{Baseline, MutantResult};
use super::workspace_copy::{SingleBuild, WorkspaceCopy};
use super::{Campaign, Options};
use crate::stop::{AtPath, Result, Stop};
use crate::workspace::{self, Workspace};
use crate::{console, parallel};

pub(super) struct Run<'a> {
    options: &'a Options,
    workspace: &'a Workspace,
    snapshot: &'a Snapshot,
    /// When the first baseline passed. The budget runs from then, as a cold build could use all of it.
    start: OnceLock<Instant>,
    units_left: usize,
}

impl<'a> Run<'a> {
    /// A run of this many `units` with mutants pending.
    pub(super) fn new(options: &'a Options, workspace: &'a Workspace, snapshot: &'a Snapshot, units: usize) -> Self {
        Self { options, workspace, snapshot, start: OnceLock::new(), units_left: units }
    }

    fn spent(&self) -> Duration {
        self.start.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    /// Tests the campaign's pending mutants, for as long as this unit's part of the budget lasts.
    pub(super) fn test(&mut self, campaign: &mut Campaign<'a>) -> Result<()> {
        let pending: Vec<_> = campaign.pending().collect();
        if pending.is_empty() {
            return Ok(());
        }
        let Options { budget, jobs, timeout, one_by_one, .. } = *self.options;
        let remaining = budget.map_or(Duration::MAX, |budget| budget.0.saturating_sub(self.spent()));
        let share = remaining / self.units_left as u32;
        self.units_left -= 1;
        if remaining.is_zero() && self.start.get().is_some() {
            return Ok(());
        }

        let Campaign { unit, mutants, journal, folder, .. } = campaign;
        let (workspace_copy, workers) =
            (WorkspaceCopy::open(self.workspace, self.snapshot, *unit)?, parallel::workers(jobs));
        let (together, alone) = if one_by_one { (&[][..], &pending[..]) } else { (&pending[..], &[][..]) };
        let mut schema = Schema::new(self.snapshot, together.iter().map(|&number| (number, &mutants[number])));
        schema.separate.extend(alone);
        let (timeout, logs) = (timeout.map(|limit| limit.0), workspace_copy.baseline_folder(unit.name));
        let measure = |schema: &mut Schema| {
            Baseline::measure(unit.name, workspace_copy.build_schema(schema)?, mutants.len(), workers, timeout, &logs)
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
        self.start.get_or_init(Instant::now);
        // A unit that has been built gets its share, however long the build took.
        let allowed = self.spent().saturating_add(share);

        console::say(format!("{}: {schema}", unit.name));
        let bar = console::progress(unit.name, pending.len());
        let recorder = Recorder { mutants, journal: Mutex::new(journal), folder, bar };
        for (&number, why) in &schema.unviable {
            recorder.record(number, |log| log_unviable(log, why))?;
        }
        let in_time = || recorder.bar.position() == 0 || self.spent() < allowed;
        let try_mutant = |number: usize, switch, log: &Path| {
            let suspect = recorder.journal().last_killer(&mutants[number].key);
            baseline.try_mutant(switch, suspect.as_deref(), log)
        };
        let switched: Vec<_> = pending.iter().copied().filter(|&number| schema.holds(number)).collect();
        parallel::map(workers, &switched, |&number| {
            if in_time() { recorder.record(number, |log| try_mutant(number, Some(number), log)) } else { Ok(()) }
        })?;
        let mut separate: Vec<_> = pending.into_iter().filter(|number| schema.separate.contains(number)).collect();
        separate.sort_by_key(|&number| mutants[number].is_bug());
        for number in separate.into_iter().take_while(|_| in_time()) {
            recorder.record(number, |log| match workspace_copy.build_alone(&mutants[number], &mut schema)? {
                SingleBuild::Built => try_mutant(number, None, log),
                SingleBuild::Unviable(why) => log_unviable(log, &why),
                SingleBuild::TimedOut => Ok(MutantResult::TimedOut),
            })?;
        }
        Ok(())
    }
}

fn log_unviable(log: &Path, why: &str) -> Result<MutantResult> {
    let text = fs::read_to_string(log).at(log)?;
    fs::write(log, format!("{text}\n{why}\n")).at(log).map(|()| MutantResult::Unviable)
}

/// Keeps the logs, the journal and the progress bar of one unit.
struct Recorder<'a> {
    mutants: &'a [Mutant],
    journal: Mutex<&'a mut Journal>,
    folder: &'a Path,
    bar: ProgressBar,
}

impl<'a> Recorder<'a> {
    fn journal(&self) -> MutexGuard<'_, &'a mut Journal> {
        self.journal.lock().expect("the journal cannot panic")
    }

    /// Records the result that `test` gives. `test` gets the path of the mutant's log, which starts with the diff.
    fn record(&self, number: usize, test: impl FnOnce(&Path) -> Result<MutantResult>) -> Result<()> {
        let Mutant { name, key, diff, .. } = &self.mutants[number];
        self.bar.set_message(name.clone());
        let brief = name.rsplit_once(".rs:").map_or(&**name, |(_, rest)| rest);
        let log = self.folder.join(workspace::file_name(&format!("{number}-{brief}")) + ".log");
        fs::create_dir_all(self.folder).and_then(|()| fs::write(&log, diff)).at(&log)?;
        let result = test(&log)?;
        self.bar.inc(1);
        if self.bar.is_hidden() || result == MutantResult::Survived {
            let (done, all) = (self.bar.position(), self.bar.length().unwrap_or_default());
            console::say(format!("[{done}/{all}] {} {name}", result.word()));
        }
        self.journal().add(key, result)
    }
}
