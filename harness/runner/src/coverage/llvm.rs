//! cargo-llvm-cov: it instruments the build, and turns one unit's profiles into lcov and HTML.

use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::Package;
use ringlab_testkit::{Missing, need};

use crate::binary::Binary;
use crate::cargo::{self, Built};
use crate::process;
use crate::stop::{AtPath, Result};
use crate::workspace::{self, Unit, Workspace};

pub(super) struct Llvm<'a> {
    workspace: &'a Workspace,
    tools: Vec<(&'static str, PathBuf)>,
}

impl<'a> Llvm<'a> {
    pub(super) fn find(workspace: &'a Workspace) -> Result<Self> {
        cargo::require_plugin("llvm-cov")?;
        let rustc = |flag| process::stdout_of(Command::new("rustc").current_dir(&workspace.root).arg(flag));
        let version = rustc("-vV")?;
        let major =
            version.split_once("LLVM version: ").and_then(|(_, rest)| rest.split('.').next()).unwrap_or_default();
        let own_tools = Path::new(rustc("--print=target-libdir")?.trim()).with_file_name("bin");
        // Profiles are readable only by the LLVM that rustc was built with.
        let find = |variable, name: &str| {
            let install = format!("rustup component add llvm-tools` or `apt-get install llvm-{major}");
            let given = std::env::var_os(variable)
                .map(PathBuf::from)
                .or(Some(own_tools.join(name)).filter(|path| path.exists()));
            Ok::<_, Missing>((variable, given.map_or_else(|| need::program(&format!("{name}-{major}"), &install), Ok)?))
        };
        Ok(Self { workspace, tools: vec![find("LLVM_COV", "llvm-cov")?, find("LLVM_PROFDATA", "llvm-profdata")?] })
    }

    fn command(&self, target: &Path) -> Command {
        let mut command = cargo::command(&self.workspace.root);
        command.arg("llvm-cov").envs(self.tools.iter().cloned());
        command
            .env("CARGO_TARGET_DIR", target)
            .env("CARGO_LLVM_COV_TARGET_DIR", target)
            .env("CARGO_LLVM_COV_BUILD_DIR", target);
        command
    }

    /// Builds the microtests and, as a test binary, each core crate by itself. That binary never runs: it is there to
    /// hold every function, including those that the linker drops from the microtests as uncalled.
    pub(super) fn build(&self, units: &[Unit]) -> Result<Built> {
        let target = self.workspace.output("coverage-build");
        let flags = ["show-env", "--branch", "--no-cfg-coverage", "--no-cfg-coverage-nightly"];
        // Counting branches is an unstable feature of the compiler.
        let settings = process::stdout_of(self.command(&target).args(flags).env("RUSTC_BOOTSTRAP", "1"))?;
        let settings = shlex::split(&settings).unwrap_or_default();

        let packages: Vec<&Package> =
            units.iter().flat_map(|unit| [Some(unit.core), unit.microtests]).flatten().collect();
        let mut build = cargo::test_build(&self.workspace.root, &packages);
        build.args(["--lib", "--tests", "--target-dir"]).arg(&target).env("RUSTC_BOOTSTRAP", "1");
        // The folders matter only to reports, and would spoil the keys of a compiler cache.
        build.envs(
            settings.iter().filter_map(|setting| setting.split_once('=')).filter(|(name, _)| !name.ends_with("_DIR")),
        );
        // Build scripts are instrumented too, and their profiles are of no interest.
        build.env("LLVM_PROFILE_FILE", "/dev/null");
        cargo::build_or_fail(build)
    }

    /// Writes `folder/html` and gives the lcov tracefile, from the profiles in `scratch` and just these `binaries`.
    pub(super) fn report(&self, unit: Unit, binaries: &[Binary], scratch: &Path, folder: &Path) -> Result<String> {
        // The tool reads every binary in its target folder. Other units' may be stale, and would add phantom lines.
        let objects = workspace::emptied(scratch.join("debug/deps"))?;
        for binary in binaries {
            let link = objects.join(binary.path.file_name().unwrap_or_default());
            std::fs::hard_link(&binary.path, &link)
                .or_else(|_| std::fs::copy(&binary.path, &link).map(drop))
                .at(&link)?;
        }
        let others = self.workspace.packages.iter().filter(|package| package.id != unit.core.id);
        let others = others.map(workspace::folder).filter(|other| !workspace::folder(unit.core).starts_with(other));
        let ignored: Vec<_> = others.map(|other| format!("^{}/", escape_regex(&other.to_string_lossy()))).collect();
        let report = || {
            let mut command = self.command(scratch);
            command.args(["report", "--ignore-filename-regex", &ignored.join("|")]);
            command
        };
        process::stdout_of(report().args(["--html", "--output-dir"]).arg(folder))?;
        process::stdout_of(report().args(["--lcov", "--skip-functions"]))
    }
}

fn escape_regex(text: &str) -> String {
    text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
