//! A copy of the workspace in which mutants are built. It lasts from run to run, so its build cache is reused.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use cargo_metadata::Package;

use super::schema::Schema;
use super::snapshot::Snapshot;
use super::switch;
use crate::cargo::{self, Built};
use crate::console;
use crate::mutants::mutant::Mutant;
use crate::mutants::patch;
use crate::mutants::trial::{BUILD_TIME_MAX, Build};
use crate::private_build::PrivateBuild;
use crate::process::{self, Ending, RunOptions};
use crate::stop::{Result, Stop};
use crate::test::baseline;
use crate::test::plan::Job;
use crate::workspace::{self, Unit, Workspace};

pub(super) struct WorkspaceCopy<'a> {
    snapshot: &'a Snapshot,
    microtests: &'a Package,
    /// The folder of the microtests' copy.
    copy: PathBuf,
    tree: PathBuf,
    build: PrivateBuild,
    _lock: File,
}

impl<'a> WorkspaceCopy<'a> {
    /// Takes the first copy that no other run is using.
    pub(super) fn open(workspace: &Workspace, snapshot: &'a Snapshot, unit: Unit<'a>) -> Result<Self> {
        let microtests = unit.required_microtests()?;
        let (folder, _lock) = workspace::claim(&workspace.output("mutants-build"))?;
        // A mutant leaves much unused, which is no fault even where warnings are denied.
        let script = format!(r#"exec "$@" -Awarnings -Cdebuginfo=0 {}"#, switch::build(&workspace.root, &folder)?);
        let build = PrivateBuild::new(workspace, folder.join("target"), &script)?;
        let tree = folder.join("tree");
        let copy = tree.join(workspace.relative(workspace::folder(microtests)));
        Ok(Self { snapshot, microtests, copy, tree, build, _lock })
    }

    /// Builds `schema`, less the mutants that turn out not to fit in it, and gives the unit's tests.
    pub(super) fn build_schema(&self, schema: &mut Schema) -> Result<Vec<Job>> {
        let spinner = console::spinner();
        let built = loop {
            schema.write(self.snapshot).restore(&self.tree)?;
            if schema.is_empty() {
                break cargo::build_or_fail(self.command())?;
            }
            let built = cargo::build(self.command(), build_options(), |doing| spinner.set_message(doing.to_owned()))?;
            if built.ending.success() {
                break built;
            }
            schema.repair(&built.rejections);
        };
        baseline::plan(&built.tests_of(self.microtests, &self.tree, &self.copy), &self.tree)
    }

    /// Builds the tests again, in the same place, with `mutant` compiled in unconditionally.
    ///
    /// Where possible the mutant is applied on top of the `schema` that was built, which needs the least recompilation.
    pub(super) fn build_alone(&self, mutant: &Mutant, schema: &mut Schema) -> Result<Build> {
        let file = &mutant.key.file;
        if let Some(edit) = &mutant.edit {
            let written = schema.write(self.snapshot);
            let (mut files, bytes) = match schema.position(file, &edit.bytes) {
                Some(bytes) => (written, bytes),
                None => (self.snapshot.clone(), edit.bytes.clone()),
            };
            files.replace(file, edit.applied(files.text(file), bytes));
            files.restore(&self.tree)?;
        } else {
            self.snapshot.restore(&self.tree)?;
            if !patch::apply(mutant, &self.tree)? {
                return Ok(Build::Unviable("the patch does not apply".to_owned()));
            }
        }
        let Built { ending, rejections, errors, .. } = cargo::build(self.command(), build_options(), |_| {})?;
        match ending {
            ending if ending.success() => Ok(Build::Done),
            Ending::TimedOut => Ok(Build::TimedOut),
            _ if !rejections.is_empty() => Ok(Build::Unviable(errors)),
            ending => Err(Stop::unusable(format!("cargo {ending} through no fault of {}:\n{errors}", mutant.name))),
        }
    }

    /// A place for the logs of a baseline, which no run beside this one uses.
    pub(super) fn baseline_folder(&self, unit: &str) -> PathBuf {
        self.tree.with_file_name("baselines").join(unit)
    }

    fn command(&self) -> Command {
        let mut build = cargo::test_build(&self.tree, &[self.microtests]);
        self.build.apply(&mut build);
        // CI turns incremental compilation off because it builds once, but here the same crates are built again and
        // again.
        build.env_remove("CARGO_INCREMENTAL").arg("--config=build.incremental=true");
        build
    }
}

fn build_options() -> RunOptions<'static> {
    RunOptions { deadline: process::deadline(Some(BUILD_TIME_MAX)), ..RunOptions::default() }
}
