//! A copy of the workspace in which mutants are built and tested. It lasts from run to run, so its build stays warm.

use std::fs::{self, File, TryLockError};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cargo_metadata::Package;
use serde::{Deserialize, Serialize};

use super::mutant::Mutant;
use super::snapshot::Snapshot;
use crate::binary::Case;
use crate::process::{self, Ending, Watch};
use crate::stop::{AtPath, Result, Stop};
use crate::test::execute::Execution;
use crate::test::plan::Job;
use crate::workspace::{self, Unit, Workspace};
use crate::{cargo, test};

/// A mutant that allocates without end must fail its tests, not the machine. The baseline has the same limit.
const MEMORY_BYTES_MAX: u64 = 6 << 30;
const BUILD_TIME_MAX: Duration = Duration::from_secs(1800);

/// What the tests made of a mutant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Fate {
    /// By the test of this name.
    Caught(String),
    Survived,
    TimedOut,
    /// It does not compile or, for a patch, does not apply.
    Unviable,
}

impl Fate {
    pub(super) fn word(&self) -> &'static str {
        match self {
            Self::Caught(_) => "caught",
            Self::Survived => "survived",
            Self::TimedOut => "timed out",
            Self::Unviable => "unviable",
        }
    }
}

pub(super) struct Lab<'a> {
    snapshot: &'a Snapshot,
    microtests: &'a Package,
    folder: PathBuf,
    tree: PathBuf,
    jobs: Vec<Job>,
    _lock: File,
}

impl<'a> Lab<'a> {
    /// Takes the first copy that no other worker or run is using, and runs the unit's baseline in it.
    ///
    /// Unless `timeout` says otherwise, a mutant's tests may take ten seconds more than four times the baseline.
    pub(super) fn open(
        workspace: &Workspace,
        snapshot: &'a Snapshot,
        unit: Unit<'a>,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let microtests = unit.required_microtests()?;
        let (folder, _lock) = claim(&workspace.output("mutants-build"))?;
        let tree = folder.join("tree");
        let mut lab = Self { snapshot, microtests, folder, tree, jobs: Vec::new(), _lock };
        snapshot.restore(&lab.tree)?;

        let built = cargo::build_or_fail(lab.build_command())?;
        let copy = lab.tree.join(workspace.relative(workspace::folder(microtests)));
        let mut binaries = built.tests_of(microtests, &lab.tree, &copy);
        // One failure settles a mutant, so nothing need be spent on explaining it.
        let terse = [("RUST_BACKTRACE", "0"), ("INSTA_UPDATE", "no"), ("PROPTEST_MAX_SHRINK_ITERS", "0")];
        binaries
            .iter_mut()
            .for_each(|binary| binary.environment.extend(terse.map(|(name, value)| (name.into(), value.into()))));

        let jobs = test::plan_all(&binaries, &lab.tree)?;
        let log = lab.folder.join("baseline.log");
        fs::write(&log, "").at(&log)?;
        let runs = test::run_baseline(
            unit.name,
            &jobs,
            Execution { memory_bytes_max: Some(MEMORY_BYTES_MAX), ..Execution::logged_in(&log) },
        )?;
        let limit = |baseline: Duration| timeout.unwrap_or(baseline * 4 + Duration::from_secs(10));
        lab.jobs = runs.iter().map(|run| Job { timeout: Some(limit(run.time)), ..run.job.clone() }).collect();
        Ok(lab)
    }

    fn build_command(&self) -> Command {
        let mut build = cargo::test_build(&self.tree, &[self.microtests]);
        // Flags, because a compiler cache takes every `CARGO_` variable as part of its key.
        build.arg("--target-dir").arg(self.folder.join("target")).arg("--config=profile.dev.debug=false");
        // CI turns this off because it builds once, but here the same crates are built again and again.
        build.env_remove("CARGO_INCREMENTAL").arg("--config=build.incremental=true");
        build
    }

    pub(super) fn test(&self, mutant: &Mutant, log: &Path) -> Result<Fate> {
        self.snapshot.restore(&self.tree)?;
        log.parent().map(fs::create_dir_all).transpose().and_then(|_| fs::write(log, &mutant.diff)).at(log)?;
        if !mutant.apply(self.snapshot, &self.tree)? {
            return Ok(Fate::Unviable);
        }
        let watch = Watch { deadline: process::deadline(Some(BUILD_TIME_MAX)), ..Watch::default() };
        let built = cargo::build(self.build_command(), watch, |_| {})?;
        match built.ending {
            ending if ending.success() => self.run_tests(log),
            Ending::TimedOut => Ok(Fate::TimedOut),
            _ if built.rejected => {
                fs::write(log, format!("{}\n{}", mutant.diff, built.errors)).at(log).map(|()| Fate::Unviable)
            }
            ending => {
                Err(Stop::unusable(format!("cargo {ending} through no fault of {}:\n{}", mutant.name, built.errors)))
            }
        }
    }

    fn run_tests(&self, log: &Path) -> Result<Fate> {
        let on_case = |case: &Case| if case.failed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let execution =
            Execution { memory_bytes_max: Some(MEMORY_BYTES_MAX), on_case: &on_case, ..Execution::logged_in(log) };
        for job in &self.jobs {
            let outcome = execution.run(job)?;
            if outcome.timed_out {
                return Ok(Fate::TimedOut);
            }
            if let Some(killer) = outcome.cases.iter().find(|case| case.failed()) {
                return Ok(Fate::Caught(job.binary.dotted(&killer.name)));
            }
        }
        Ok(Fate::Survived)
    }
}

fn claim(parent: &Path) -> Result<(PathBuf, File)> {
    let mut index = 0;
    loop {
        let folder = parent.join(index.to_string());
        let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock"))).at(&folder)?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::WouldBlock) => index += 1,
            Err(TryLockError::Error(error)) => return Err(error).at(&folder),
        }
    }
}
