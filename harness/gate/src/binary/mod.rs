//! Test binaries: listing their tests, and turning their output into results.

mod fake_machine;
mod gtest;
mod libtest;
mod program;

use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub(crate) use self::fake_machine::Machine;
use crate::console;
use crate::process::{self, Ending, RunOptions};
use crate::stop::{Result, Stop};

const LIST_TIME_MAX: Duration = Duration::from_secs(120);
const LIST_BYTES_MAX: usize = 256 << 20;
/// Stands for the binary itself, when it fails outside its tests.
pub(crate) const WHOLE_BINARY: &str = "(the binary)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framework {
    GoogleTest,
    Libtest,
    /// No framework: the program is one test, which passes if it exits with status 0.
    Program,
}

#[derive(Clone, Debug)]
pub(crate) struct Binary {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) framework: Framework,
    /// The binary's working directory. The default is the current one.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) environment: Vec<(String, String)>,
}

/// What a category adds to a binary's command. A variable without a value is unset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Setup {
    pub(crate) environment: Vec<(String, Option<String>)>,
    pub(crate) arguments: Vec<String>,
    pub(crate) machine: Option<Machine>,
}

impl Setup {
    pub(crate) fn apply(&self, command: &mut Command) {
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.args(&self.arguments);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Passed,
    Failed(String),
    Skipped(String),
    KnownBug(String),
}

/// A test that a binary has.
pub(crate) struct Listed {
    /// The test's name as the binary spells it.
    pub(crate) name: String,
    /// Whether the framework lists the test but does not run it.
    pub(crate) is_disabled: bool,
}

/// A test, and the binary that has it.
#[derive(serde::Serialize)]
pub(crate) struct Name {
    binary: String,
    pub(crate) name: String,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.binary, self.name)
    }
}

/// The result of one test.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    /// The test's name as the binary spells it.
    pub(crate) name: String,
    pub(crate) verdict: Verdict,
    pub(crate) time: Duration,
    /// The test's output, which is kept only for a failure.
    pub(crate) output: String,
}

impl Case {
    pub(crate) fn new(name: &str, verdict: Verdict, time: Duration, output: String) -> Self {
        let output = if matches!(verdict, Verdict::Failed(_)) { output } else { String::new() };
        Self { name: name.to_owned(), verdict, time, output }
    }

    pub(crate) fn failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }
}

/// How to run some of a binary's tests in one process.
pub(crate) struct Batch<'a> {
    pub(crate) tests: &'a [String],
    /// Every test that the binary could run.
    pub(crate) listing: &'a [String],
    pub(crate) setup: &'a Setup,
    pub(crate) shuffle_seed: Option<u32>,
    pub(crate) one_at_a_time: bool,
    pub(crate) run_options: RunOptions<'a>,
}

/// The results of one process that ran a [`Batch`].
pub(crate) struct BatchResult {
    pub(crate) ending: Ending,
    pub(crate) cases: Vec<Case>,
    /// The tests that had started and not finished.
    pub(crate) running: Vec<String>,
    /// The last output that belongs to no finished test.
    pub(crate) output: String,
    /// Whether the framework got to its own end. If not, no exit status makes the run a success.
    pub(crate) is_complete: bool,
}

impl Binary {
    /// A prebuilt GoogleTest or Rust test binary. A bare name is a file in this folder, or else a program on `PATH`.
    pub(crate) fn prebuilt(path: &Path) -> Result<Self> {
        let path = if path.exists() { std::path::absolute(path)? } else { path.to_owned() };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let framework = if libtest::is_in(&path) { Framework::Libtest } else { Framework::GoogleTest };
        Ok(Self { name, path, framework, folder: None, environment: Vec::new() })
    }

    /// The binary, as one test if it does not contain its framework.
    pub(crate) fn or_plain_program(self) -> Self {
        let has_framework = match self.framework {
            Framework::GoogleTest => gtest::is_in(&self.path),
            Framework::Libtest => libtest::is_in(&self.path),
            Framework::Program => false,
        };
        if has_framework { self } else { Self { framework: Framework::Program, ..self } }
    }

    /// A test's name as patterns see it.
    pub(crate) fn dotted(&self, test: &str) -> String {
        match self.framework {
            Framework::GoogleTest | Framework::Program => test.to_owned(),
            Framework::Libtest => test.replace("::", "."),
        }
    }

    /// A test's name as reports give it.
    pub(crate) fn named(&self, test: &str) -> Name {
        Name { binary: self.name.clone(), name: self.dotted(test) }
    }

    /// Every test, in order. Parameters may come from the environment, so this depends on `setup`.
    pub(crate) fn list(&self, setup: &Setup) -> Result<Vec<Listed>> {
        match self.framework {
            Framework::GoogleTest => gtest::list(self, setup),
            Framework::Libtest => libtest::list(self, setup),
            Framework::Program => Ok(vec![Listed { name: self.name.clone(), is_disabled: false }]),
        }
    }

    /// What the binary prints under the flags that make it list its tests.
    fn run_for_listing(&self, setup: &Setup, flags: &[impl AsRef<std::ffi::OsStr>]) -> Result<String> {
        let mut listing = String::new();
        let run_options = RunOptions { deadline: process::deadline(Some(LIST_TIME_MAX)), ..RunOptions::default() };
        let ending = process::run(self.command(setup, flags), run_options, |line| {
            listing.extend([line, "\n"]);
            if listing.len() > LIST_BYTES_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if !ending.success() {
            let mut excerpt = process::Excerpt::default();
            excerpt.push(&listing);
            console::say(console::indented(&excerpt.take()));
            return Err(Stop::Failed(format!("{} {ending} when asked to list its tests", self.path.display())));
        }
        Ok(listing)
    }

    /// Runs one batch, telling `on_case` of each result as it arrives.
    pub(crate) fn run(&self, batch: &Batch, on_case: &dyn Fn(&Case) -> ControlFlow<()>) -> Result<BatchResult> {
        match self.framework {
            Framework::GoogleTest => gtest::run(self, batch, on_case),
            Framework::Libtest => libtest::run(self, batch, on_case),
            Framework::Program => program::run(self, batch, on_case),
        }
    }

    /// The command that a person would type to run `test` alone.
    pub(crate) fn replay(&self, setup: &Setup, test: &str, listing: &[String]) -> String {
        let flags = match self.framework {
            Framework::GoogleTest => vec![gtest::filter_flag(&[test.to_owned()], listing)],
            Framework::Libtest => vec!["--exact".to_owned(), test.to_owned()],
            Framework::Program => Vec::new(),
        };
        let mut words = vec!["env".to_owned()];
        words.extend(self.folder.iter().flat_map(|folder| ["-C".to_owned(), folder.display().to_string()]));
        let (set, unset): (Vec<_>, Vec<_>) = setup.environment.iter().partition(|(_, value)| value.is_some());
        words.extend(unset.iter().map(|(name, _)| format!("--unset={name}")));
        words.extend(set.iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?))));
        if words.len() == 1 {
            words.clear();
        }
        words.extend(setup.machine.iter().flat_map(Machine::words).cloned());
        words.push(self.path.display().to_string());
        ringlab_input::shell_join(words.iter().chain(&setup.arguments).chain(&flags))
    }

    fn command(&self, setup: &Setup, flags: &[impl AsRef<std::ffi::OsStr>]) -> Command {
        let mut command = setup.machine.as_ref().map_or_else(|| Command::new(&self.path), |on| on.command(&self.path));
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        // If inherited from the shell, these variables would drop tests or hide their results.
        for name in gtest::INTERFERING_VARIABLES.iter().chain(libtest::INTERFERING_VARIABLES) {
            command.env_remove(name);
        }
        command.envs(self.environment.iter().cloned());
        setup.apply(&mut command);
        command.args(flags);
        command
    }
}

/// Whether a file is a compiled program that holds one of `marks`. Names and constants lie near a file's start.
fn holds_any(path: &Path, marks: &[&str]) -> bool {
    const SEARCHED_BYTES: u64 = 64 << 20;
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SEARCHED_BYTES).read_to_end(&mut start));
    let holds = |mark: &&str| memchr::memmem::find(&start, mark.as_bytes()).is_some();
    read.is_ok() && start.starts_with(b"\x7fELF") && marks.iter().any(holds)
}
