//! The instrumented build, and cargo-llvm-cov, which turns one unit's profiles into lcov and HTML.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::Package;
use ringlab_input::shell_join;
use ringlab_testkit::{Missing, need};

use crate::cargo::{self, Built};
use crate::private_build::PrivateBuild;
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

    /// Builds the tests. Each unit also leaves an object file, which holds every function, including those that the
    /// linker drops from the tests as uncalled.
    pub(super) fn build(&self, tested: &[&Package]) -> Result<Built> {
        // Counting branches is an unstable feature of the compiler.
        let script = r#"case $CARGO_MANIFEST_DIR/$CARGO_CRATE_NAME in
*/build_script_build) exec "$@" ;;
CORE/*) set -- "$@" --emit=obj -Ccodegen-units=1 ;;
esac
RUSTC_BOOTSTRAP=1 exec "$@" -Cinstrument-coverage -Zcoverage-options=branch -Cdebuginfo=0 -Copt-level=0"#;
        let script = script.replace("CORE", &shell_join([self.workspace.units_folder()]));
        let mut build = cargo::test_build(&self.workspace.root, tested);
        PrivateBuild::new(self.workspace, self.workspace.output("coverage-build"), &script)?.apply(&mut build);
        // Macros run instrumented too, and their profiles are of no interest.
        build.env("LLVM_PROFILE_FILE", "/dev/null");
        cargo::build_or_fail(build)
    }

    /// Writes `folder/html` and gives the lcov tracefile, from the profiles in `scratch` and just these `objects`.
    pub(super) fn report(&self, unit: Unit, objects: &[PathBuf], scratch: &Path, folder: &Path) -> Result<String> {
        // The tool reads every program in its target folder. Other units' may be stale, and would add phantom lines.
        let programs = workspace::emptied(scratch.join("debug/deps"))?;
        for object in objects {
            let copy = programs.join(object.file_stem().unwrap_or_default());
            fs::copy(object, &copy)
                .and_then(|_| fs::set_permissions(&copy, Permissions::from_mode(0o755)))
                .at(object)?;
        }
        let others = self.workspace.packages.iter().filter(|package| package.id != unit.code.id);
        let others = others.map(workspace::folder).filter(|other| !workspace::folder(unit.code).starts_with(other));
        let ignored: Vec<_> = others.map(|other| format!("^{}/", escape_regex(&other.to_string_lossy()))).collect();
        let report = || {
            let mut command = cargo::command(&self.workspace.root);
            let folders = ["CARGO_TARGET_DIR", "CARGO_LLVM_COV_TARGET_DIR", "CARGO_LLVM_COV_BUILD_DIR"];
            command.envs(self.tools.iter().cloned()).envs(folders.map(|name| (name, scratch)));
            // Without the names, the tool reports on the root package alone, where there is one.
            command
                .args(["llvm-cov", "report"])
                .args(unit.tests.into_iter().chain([unit.code]).map(|it| format!("--package={}", it.name)));
            command.args((!ignored.is_empty()).then(|| format!("--ignore-filename-regex={}", ignored.join("|"))));
            command
        };
        process::stdout_of(report().args(["--html", "--output-dir"]).arg(folder))?;
        process::stdout_of(report().args(["--lcov", "--skip-functions"]))
    }
}

fn escape_regex(text: &str) -> String {
    text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
