//! Cargo, and the tools that plug into it.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::diagnostic::{Diagnostic, DiagnosticLevel};
use cargo_metadata::{Artifact, Message, Package, Target};

use crate::binary::{Binary, Framework};
use crate::process::{self, Ending, Excerpt, RunOptions};
use crate::stop::{Result, Stop};
use crate::{console, workspace};

fn program() -> PathBuf {
    std::env::var_os("CARGO").map_or("cargo".into(), PathBuf::from)
}

pub(crate) fn command(folder: &Path) -> Command {
    let mut command = Command::new(program());
    command.current_dir(folder);
    forget_package(&mut command);
    command
}

/// `cargo run` describes its package in variables. Build scripts watch some of them, and would rerun on every switch.
pub(crate) fn forget_package(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
}

/// Checks that `cargo NAME` is installed.
pub(crate) fn require_plugin(name: &str) -> Result<()> {
    let mut probe = command(".".as_ref());
    let install = format!("cargo install --locked cargo-{name}");
    Ok(ringlab_testkit::need::working(&format!("cargo-{name}"), probe.args([name, "--version"]), &install)?)
}

/// The command that builds the tests of `packages`, or of the whole workspace if there are none.
pub(crate) fn test_build(root: &Path, packages: &[&Package]) -> Command {
    let mut build = command(root);
    build.args(["test", "--no-run", "--message-format=json", "--color=never"]);
    // Cargo picks features by the packages that are named. Naming all, where that builds no more, shares one build of
    // each dependency among the units and `cargo test`.
    let targets = || packages.iter().flat_map(|package| &package.targets);
    let plain = |target: &Target| match target.is_test() {
        true => target.test && target.required_features.is_empty(),
        false => !target.test && !target.is_example(),
    };
    if targets().all(plain) && packages.iter().all(|package| package.targets.iter().any(Target::is_test)) {
        build.arg("--workspace");
        build.args(targets().filter(|target| target.is_test()).map(|target| format!("--test={}", target.name)));
    } else {
        build.args(packages.iter().copied().map(package_flag));
    }
    build
}

pub(crate) fn package_flag(package: &Package) -> String {
    format!("--package={}@{}", package.name, package.version)
}

pub(crate) struct Built {
    pub(crate) ending: Ending,
    /// The compiler's errors in the source, as opposed to failures such as a full disk or a broken linker.
    pub(crate) rejections: Vec<Diagnostic>,
    pub(crate) errors: String,
    artifacts: Vec<Artifact>,
}

/// Runs a [`test_build`].
pub(crate) fn build(command: Command, run_options: RunOptions, on_crate: impl Fn(&str)) -> Result<Built> {
    let (mut artifacts, mut errors, mut rejections) = (Vec::new(), Excerpt::default(), Vec::new());
    let ending = process::run(command, run_options, |line| {
        match serde_json::from_str(line) {
            Ok(Message::CompilerArtifact(artifact)) => artifacts.push(artifact),
            Ok(Message::CompilerMessage(said)) if said.message.level == DiagnosticLevel::Error => {
                errors.push(said.message.rendered.as_ref().unwrap_or(&said.message.message));
                rejections.extend(Some(said.message).filter(|error| !error.spans.is_empty()));
            }
            Ok(_) => {}
            Err(_) => match line.trim_start().split_once(' ') {
                Some(("Compiling" | "Blocking", _)) => on_crate(line.trim_start()),
                _ => errors.push(line),
            },
        }
        ControlFlow::Continue(())
    })?;
    Ok(Built { ending, rejections, errors: errors.take(), artifacts })
}

/// Runs a [`test_build`] that must succeed, showing what it is doing.
pub(crate) fn build_or_fail(command: Command) -> Result<Built> {
    let spinner = console::spinner();
    let built = build(command, RunOptions::default(), |doing| console::show_step(&spinner, doing))?;
    if !built.ending.success() {
        console::say(&built.errors);
        return Err(Stop::Failed("the tests do not build".to_owned()));
    }
    Ok(built)
}

impl Built {
    fn artifacts_in(&self, folder: &Path) -> impl Iterator<Item = &Artifact> {
        self.artifacts.iter().filter(move |built| built.manifest_path.parent().is_some_and(|own| own == folder))
    }

    /// What the compiler names its files for the library in `package_folder`, less their extensions.
    pub(crate) fn library_stem(&self, package_folder: &Path) -> Option<PathBuf> {
        let libraries = self.artifacts_in(package_folder).filter(|built| !built.profile.test);
        let mut files = libraries.flat_map(|built| &built.filenames);
        let metadata = files.find(|file| file.extension() == Some("rmeta"))?;
        Some(metadata.with_file_name(metadata.file_stem()?.strip_prefix("lib")?).into())
    }

    /// The programs and test binaries that were built from the libraries and programs in `package_folder`.
    pub(crate) fn products_in(&self, package_folder: &Path) -> Vec<PathBuf> {
        let products = self.artifacts_in(package_folder).filter(|built| workspace::is_product(&built.target));
        products.filter_map(|built| Some(built.executable.clone()?.into())).collect()
    }

    /// The test binaries of the package named `package`, by name, set up as `cargo test` would run them under `root`.
    pub(crate) fn tests_of(&self, package: &Package, root: &Path, package_folder: &Path) -> Vec<Binary> {
        let own = || self.artifacts_in(package_folder).filter(|built| built.executable.is_some());
        let path = |built: &Artifact| built.executable.clone().expect("only executables are kept").into_std_path_buf();
        let mut environment = vec![
            ("CARGO".to_owned(), program().display().to_string()),
            ("CARGO_MANIFEST_DIR".to_owned(), package_folder.display().to_string()),
            ("CARGO_PKG_NAME".to_owned(), package.name.to_string()),
            ("CARGO_PKG_VERSION".to_owned(), package.version.to_string()),
            // This variable spares insta a run of `cargo metadata` in every binary.
            ("INSTA_WORKSPACE_ROOT".to_owned(), root.display().to_string()),
        ];
        let programs = own().filter(|built| built.target.is_bin() && !built.profile.test);
        environment.extend(
            programs.map(|bin| (format!("CARGO_BIN_EXE_{}", bin.target.name), path(bin).display().to_string())),
        );

        let mut tests: Vec<_> = own()
            .filter(|built| built.profile.test)
            .map(|built| Binary {
                name: built.target.name.clone(),
                framework: Framework::Libtest,
                folder: Some(package_folder.to_owned()),
                environment: environment.iter().cloned().chain([library_path(&path(built))]).collect(),
                path: path(built),
            })
            .collect();
        tests.sort_by(|a, b| a.path.cmp(&b.path));
        tests
    }
}

/// Cargo lets a test find the shared libraries that were built with it.
fn library_path(test: &Path) -> (String, String) {
    const NAME: &str = "LD_LIBRARY_PATH";
    let built = test.ancestors().skip(1).take(2).map(|folder| folder.display().to_string());
    let inherited = std::env::var(NAME).ok().filter(|paths| !paths.is_empty());
    (NAME.to_owned(), built.chain(inherited).collect::<Vec<_>>().join(":"))
}
