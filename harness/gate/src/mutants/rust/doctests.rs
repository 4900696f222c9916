//! A unit's documentation tests.
//!
//! rustdoc compiles them anew for each run, which takes far longer than they do. So the baseline's run keeps their
//! programs, and a mutant behind a switch meets those as it meets any other test.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::binary::{Binary, Framework, Setup};
use crate::mutants::trial::{KEPT, MutantResult};
use crate::process::{self, Ending, RunOptions};
use crate::stop::{AtPath, Result, Stop};
use crate::test::plan::Job;
use crate::{console, workspace};

pub(super) const NAME: &str = "a documentation test";
/// The limit on compiling and running all of a unit's documentation tests.
const TIME_MAX: Duration = Duration::from_secs(600);

/// What rustdoc runs each program with. A program that fails here, in a run that passes, is one that should panic.
///
/// From the 2024 edition on, one program holds many tests, and starts itself for each by the path in a variable.
const KEEP: &str = r#"#!/bin/sh
kept=$(mktemp -d "$(dirname "$0")/XXXXXX") && cp "$1" "$kept/program" || exit
RUSTDOC_DOCTEST_BIN_PATH=$1 "$@"
status=$?
if [ $status = 0 ]; then negation=; else negation=!; fi
printf '#!/bin/sh\nexport RUSTDOC_DOCTEST_BIN_PATH="${0%%/*}/program"\n%s "${0%%/*}/program"\n' "$negation" >"$kept/run"
chmod +x "$kept/run"
exit $status
"#;

/// `cargo test --doc`, ready to run.
pub(super) struct Doctests {
    command: Command,
    /// rustdoc's flags.
    flags: Vec<String>,
}

impl Doctests {
    /// rustdoc reads the unit's source itself, so it needs the `switch_flags` too, and must not mind the switches.
    pub(super) fn new(command: Command, switch_flags: &[String]) -> Self {
        let inherited = std::env::var("RUSTDOCFLAGS").unwrap_or_default();
        let mut flags: Vec<_> = inherited.split_whitespace().map(str::to_owned).collect();
        flags.extend((!inherited.contains("--cap-lints")).then(|| "--cap-lints=allow".to_owned()));
        flags.extend_from_slice(switch_flags);
        Self { command, flags }
    }

    /// Demands that the tests pass, and gives a job for each of their programs, which it keeps in `folder`.
    pub(super) fn keep(mut self, tests_name: &str, package: &Path, folder: &Path) -> Result<Vec<Job>> {
        let keep = workspace::emptied(folder.to_owned())?.join("keep");
        fs::write(&keep, KEEP)
            .and_then(|()| fs::set_permissions(&keep, fs::Permissions::from_mode(0o755)))
            .at(&keep)?;
        self.flags.push(format!("--test-runtool={}", keep.display()));
        let (ending, output) = self.run(None, None)?;
        if !ending.success() {
            console::say(console::indented(&output));
            return Err(Stop::Failed(format!("{tests_name} fail: `cargo test --doc` {ending}")));
        }
        let scripts = folder.read_dir().at(folder)?.flatten().map(|entry| entry.path().join("run"));
        let job = |path| Job {
            binary: Binary {
                name: NAME.to_owned(),
                path,
                framework: Framework::Program,
                folder: Some(package.to_owned()),
                environment: vec![("CARGO_MANIFEST_DIR".to_owned(), package.display().to_string())],
            },
            category: KEPT.to_owned(),
            setup: Setup::default(),
            timeout: None,
            tests: vec![NAME.to_owned()],
            disabled: Vec::new(),
            listing: [NAME.to_owned()].into(),
        };
        Ok(scripts.filter(|script| script.exists()).map(job).collect())
    }

    pub(super) fn try_mutant(self, log: &Path, timeout: Option<Duration>) -> Result<MutantResult> {
        Ok(match self.run(Some(log), timeout)?.0 {
            ending if ending.success() => MutantResult::Survived,
            Ending::TimedOut => MutantResult::TimedOut,
            _ => MutantResult::Caught(NAME.to_owned()),
        })
    }

    fn run(mut self, log: Option<&Path>, timeout: Option<Duration>) -> Result<(Ending, String)> {
        self.command.env("CARGO_ENCODED_RUSTDOCFLAGS", self.flags.join("\x1f")).env("RUST_BACKTRACE", "0");
        let deadline = process::deadline(timeout.or(Some(TIME_MAX)));
        process::run_for_excerpt(self.command, RunOptions { log, deadline, ..RunOptions::default() })
    }
}
