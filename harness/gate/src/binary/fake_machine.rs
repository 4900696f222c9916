//! Tests on a fake machine. Each runs alone under `ringlab run`, so that a leak or a misuse belongs to one test.

use std::path::Path;
use std::process::Command;

use super::{Case, Verdict};
use crate::process::{self, Ending, RunOptions};
use crate::stop::{Result, Stop};

/// How `ringlab run` starts the lines that fail a run under `--strict`.
const FINDINGS: [&str; 3] = ["leak: ", "misuse: ", "not modelled: "];

/// The command line that starts a program on the machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Machine(Vec<String>);

impl Machine {
    /// Refuses a machine on which `ringlab run` cannot start a program.
    pub(crate) fn new(name: &str) -> Result<Self> {
        // A binary may run in another folder.
        let name = if Path::new(name).is_file() { std::path::absolute(name)? } else { name.into() };
        let [own, name] = [std::env::current_exe()?, name].map(|path| path.display().to_string());
        let machine = Self([&own, "run", &format!("--machine={name}"), "--strict", "--"].map(str::to_owned).into());
        let (ending, output) = process::run_for_excerpt(machine.command(Path::new("true")), RunOptions::default())?;
        if ending.success() { Ok(machine) } else { Err(Stop::unusable(output.trim().trim_start_matches("error: "))) }
    }

    pub(super) fn words(&self) -> &[String] {
        &self.0
    }

    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).arg(program);
        command
    }

    /// Fails a test that its framework passed, and whose run failed. `output` is what followed the test.
    pub(crate) fn blame(case: &mut Case, ending: Ending, output: &str) {
        let mut own = output.lines().filter_map(|line| line.strip_prefix("ringlab: "));
        let finding = own.find(|line| FINDINGS.iter().any(|kind| line.starts_with(kind)));
        let why = finding.map_or_else(|| format!("the binary {ending} after this test"), str::to_owned);
        *case = Case::new(&case.name, Verdict::Failed(why), case.time, output.to_owned());
    }
}
