//! A copy of the workspace in which mutants are built. It lasts from run to run, so its build cache is reused.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cargo_metadata::Package;
use regex_lite::Regex;
use ringlab_input::shell_join;

use super::doctests::Doctests;
use super::schema::Schema;
use super::snapshot::Snapshot;
use super::switch;
use crate::cargo::{self, Built};
use crate::console;
use crate::mutants::mutant::Mutant;
use crate::mutants::patch;
use crate::mutants::trial::{BUILD_TIME_MAX, Build, MutantResult};
use crate::private_build::PrivateBuild;
use crate::process::{self, Ending, RunOptions};
use crate::stop::{Result, Stop};
use crate::test::baseline;
use crate::test::plan::Job;
use crate::workspace::{self, Unit, Workspace};

pub(super) struct WorkspaceCopy<'a> {
    snapshot: &'a Snapshot,
    workspace: &'a Workspace,
    unit: Unit<'a>,
    tests: &'a Package,
    /// The folder of the tests' copy.
    copy: PathBuf,
    tree: PathBuf,
    build: PrivateBuild,
    /// The compiler's flags that offer the switches.
    switch_flags: Vec<String>,
    _lock: File,
}

impl<'a> WorkspaceCopy<'a> {
    /// Takes the first copy that no other run is using.
    pub(super) fn open(workspace: &'a Workspace, snapshot: &'a Snapshot, unit: Unit<'a>) -> Result<Self> {
        let tests = unit.required_tests()?;
        let (folder, _lock) = workspace::claim(&workspace.output("mutants-build"))?;
        let switch_flags = switch::build(&workspace.root, &folder)?;
        // A mutant leaves much unused, which is no fault even where warnings are denied. Only a cap outranks a crate's
        // own `deny`. It is not the rule, as it also lets through mutants that overflow in plain sight of the compiler.
        let lints = if denies_warnings(workspace, snapshot) { "--cap-lints=allow" } else { "-Awarnings" };
        let script = format!(r#"exec "$@" {lints} -Cdebuginfo=0 {}"#, shell_join(&switch_flags));
        let build = PrivateBuild::new(workspace, folder.join("target"), &script)?;
        let tree = folder.join("tree");
        let copy = tree.join(workspace.relative(workspace::folder(tests)));
        Ok(Self { snapshot, workspace, unit, tests, copy, tree, build, switch_flags, _lock })
    }

    /// Builds `schema`, less the mutants that turn out not to fit in it, and gives the unit's tests.
    pub(super) fn build_schema(&self, schema: &mut Schema) -> Result<Vec<Job>> {
        let spinner = console::spinner();
        let built = loop {
            schema.write(self.snapshot).restore(&self.tree)?;
            if schema.is_empty() {
                break cargo::build_or_fail(self.command())?;
            }
            let built = cargo::build(self.command(), build_options(), |doing| console::show_step(&spinner, doing))?;
            if built.ending.success() {
                break built;
            }
            schema.repair(&built.rejections);
        };
        let binaries = built.tests_of(self.tests, &self.tree, &self.copy);
        baseline::plan(self.workspace, &binaries, &self.tree, self.unit.filter)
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

    /// Runs the documentation tests on what was last built, and gives a job for each program of theirs.
    pub(super) fn keep_doctests(&self) -> Result<Vec<Job>> {
        let Some(doctests) = self.doctests() else { return Ok(Vec::new()) };
        doctests.keep(&self.unit.tests_name(), &self.copy, &self.tree.with_file_name("doctests"))
    }

    /// Runs the documentation tests on a mutant that has been built by itself.
    pub(super) fn try_doctests(&self, log: &Path, timeout: Option<Duration>) -> Result<MutantResult> {
        self.doctests().map_or(Ok(MutantResult::Survived), |doctests| doctests.try_mutant(log, timeout))
    }

    fn doctests(&self) -> Option<Doctests> {
        let are_wanted = self.unit.holds_its_tests() && self.unit.filter.is_none();
        if !are_wanted || !self.tests.targets.iter().any(|target| target.doctest) {
            return None;
        }
        let mut command = cargo::command(&self.tree);
        command.args(["test", "--doc", "--color=never", &cargo::package_flag(self.tests)]);
        Some(Doctests::new(self.building_here(command), &self.switch_flags))
    }

    fn command(&self) -> Command {
        self.building_here(cargo::test_build(&self.tree, &[self.tests]))
    }

    fn building_here(&self, mut command: Command) -> Command {
        self.build.apply(&mut command);
        // CI turns incremental compilation off because it builds once, but here the same crates are built again and
        // again.
        command.env_remove("CARGO_INCREMENTAL").arg("--config=build.incremental=true");
        command
    }
}

/// Whether some crate of the workspace makes errors of the warnings about unused code.
fn denies_warnings(workspace: &Workspace, snapshot: &Snapshot) -> bool {
    const LINT: &str = r"\b(warnings|unused\w*|dead_code|unreachable_code)\b";
    let denial = format!(r#"(deny|forbid)\([^)]*{LINT}|{LINT}\s*=.*"(deny|forbid)""#);
    let denial = Regex::new(&denial).expect("the expression is valid");
    let roots = workspace.packages.iter().flat_map(|package| &package.targets).map(|target| &target.src_path);
    let manifests = workspace.packages.iter().map(|package| &package.manifest_path);
    let files = roots.chain(manifests).map(|path| workspace.relative(path.as_ref())).chain(["Cargo.toml".as_ref()]);
    let mut texts = files.map(|path| snapshot.text(&path.to_string_lossy()));
    texts.any(|text| (text.contains("deny") || text.contains("forbid")) && denial.is_match(text))
}

fn build_options() -> RunOptions<'static> {
    RunOptions { deadline: process::deadline(Some(BUILD_TIME_MAX)), ..RunOptions::default() }
}
