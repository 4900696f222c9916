//! The gate: runs categories of tests, measures coverage, tests mutants, and decides whether a change may land.
//!
//! It judges a project from outside, through its build and its test binaries, and depends on no core crate. It never
//! counts a test that did not run as a pass, and never edits the project's sources.

mod binary;
mod c_source;
mod cargo;
mod category;
mod change;
mod console;
mod coverage;
mod filter;
mod floors;
mod init;
mod keys;
mod list;
mod mutants;
mod parallel;
mod precheckin;
mod private_build;
mod process;
mod project;
mod report;
mod stop;
mod test;
mod test_code;
mod usage;
mod workspace;

use std::error::Error;
use std::process::ExitCode;

use serde::Serialize;

use stop::Stop;
pub use usage::{parse, refuse};

/// The gate's commands.
#[derive(Debug, clap::Subcommand)]
#[non_exhaustive]
pub enum Command {
    /// Run categories of tests: this workspace's, or any GoogleTest binary's
    #[command(after_help = "Examples:\n  ringlab test --label quick --shuffle\n  ringlab test net\n  \
        ringlab test --binary build/rccl-UnitTests --categories test_categories.yaml --label quick --gpu-arch gfx942")]
    Test(test::Options),
    /// Run every check that a change must pass, and say whether it needs a GPU run
    #[command(
        after_help = "Examples:\n  ringlab precheckin\n  ringlab precheckin --base main --test-name 'format:lints'"
    )]
    Precheckin(precheckin::Options),
    /// Measure the lines and branches of each unit that its own tests reach, or judge an lcov file
    #[command(after_help = "Examples:\n  ringlab coverage\n  ringlab coverage net\n  \
        ringlab coverage --lcov coverage.info src")]
    Coverage(coverage::Options),
    /// Break Rust, C or C++ code in small ways, and check that its tests notice
    #[command(after_help = "Examples:\n  ringlab mutants roctx\n  ringlab mutants net --shard 0/4\n  \
        ringlab mutants --base main --budget 2min\n  \
        ringlab mutants --source src/ring.cc --build 'make -C build' --binary build/tests")]
    Mutants(mutants::Options),
    /// Write a starting configuration for precheckin into a cargo workspace. No file is overwritten
    #[command(after_help = "Examples:\n  ringlab init\n  ringlab init --no-measure")]
    Init(init::Options),
}

/// Runs `command` and prints its result, as one JSON object if `json` is set.
///
/// The status is 0 for success, 1 if a check failed or nothing was selected, and 130 after an interrupt.
///
/// # Errors
/// Bad usage or input, or a missing tool. The caller passes it to [`refuse`].
pub fn run(command: Command, json: bool) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Test(options) => conclude(test::run(&options), json),
        Command::Precheckin(options) => conclude(precheckin::run(&options), json),
        Command::Coverage(options) => conclude(coverage::run(&options), json),
        Command::Mutants(options) => conclude(mutants::run(&options), json),
        Command::Init(options) => conclude(init::run(&options), json),
    }
}

/// What a command found. Its fields are the keys of the JSON object, beside `ok` and `problems`.
trait Findings: Default + Serialize {
    /// Each reason why the command fails, in a line.
    fn problems(&self) -> Vec<String>;

    /// The findings for people, without the problems.
    fn text(&self) -> String;
}

fn conclude<F: Findings>(result: stop::Result<F>, json: bool) -> Result<ExitCode, Box<dyn Error>> {
    #[derive(Serialize)]
    struct Object<F> {
        ok: bool,
        #[serde(flatten)]
        findings: F,
        problems: Vec<String>,
    }

    let (text, problems, findings) = match result {
        Ok(findings) => (findings.text(), findings.problems(), findings),
        Err(Stop::Failed(problem)) => (String::new(), vec![problem], F::default()),
        Err(Stop::Unusable(error)) => return Err(error),
        Err(Stop::Interrupted) => {
            console::say("interrupted");
            return Ok(ExitCode::from(130));
        }
    };
    let object = Object { ok: problems.is_empty(), findings, problems };
    console::print(&if json { serde_json::to_string_pretty(&object)? + "\n" } else { text })?;
    object.problems.iter().for_each(|problem| console::say(format!("FAILED: {problem}")));
    Ok(if object.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
