//! `ringlab precheckin`.

mod config;
pub(crate) mod rules;
mod step;
mod variables;

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;

use crate::change::Change;
use crate::stop::{Result, Stop};
use crate::workspace::{self, Workspace};
use crate::{Findings, console, filter};
use config::{Check, Environment};
use rules::{Decision, Rules};
use step::{Attempt, Context};
use variables::Variables;

pub(crate) const PATH: &str = "ci/precheckin.json";

/// The options of `ringlab precheckin`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Judge the change since this revision [default: where the work left main; with nothing new, the last commit]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// The checks, in the format of RCCL's test runner [default: ci/precheckin.json in the workspace]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run only the suites that this filter selects: patterns joined by `:`, with those after a `-` left out
    #[arg(long, value_name = "FILTER", default_value = "*", allow_hyphen_values = true)]
    suite_name: String,
    /// Run only the checks that this filter selects
    #[arg(long, value_name = "FILTER", default_value = "*", allow_hyphen_values = true)]
    test_name: String,
    /// Run a failed check once more with its rerun_env_variables; it still counts as failed
    #[arg(long)]
    rerun_failed: bool,
    /// Stop at the first check that fails
    #[arg(long)]
    fail_fast: bool,
    /// Print the selected checks and whether the change needs a GPU run, and run nothing
    #[arg(long)]
    list: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    gpu_needed: bool,
    base: Option<String>,
    changes: Vec<Decision>,
    checks: Vec<Checked>,
    seconds: f64,
    #[serde(skip)]
    listed: bool,
}

#[derive(Serialize)]
struct Checked {
    suite: String,
    name: String,
    status: Status,
    seconds: f64,
    /// Why the check failed, or else the last line of its output, which sums it up.
    message: String,
    log: Option<PathBuf>,
    #[serde(skip)]
    details: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Status {
    Pass,
    Fail,
    NotRun,
}

pub(crate) fn run(options: &Options) -> Result<Summary> {
    let start = Instant::now();
    // A configuration given with `--config` needs no cargo workspace.
    let workspace = if options.config.is_some() { Workspace::find().ok() } else { Some(Workspace::find()?) };
    let root = workspace.as_ref().map_or_else(std::env::current_dir, |workspace| Ok(workspace.root.clone()))?;
    if options.config.is_none() && !root.join(PATH).exists() {
        return Err(Stop::unusable(format!("{} has no {PATH}; `ringlab init` writes one", root.display())));
    }
    let (paths, mut checks) = config::read(&options.config.clone().unwrap_or_else(|| root.join(PATH)))?;
    checks.retain(|check| {
        filter::selects(&options.suite_name, &check.suite) && filter::selects(&options.test_name, &check.name)
    });

    let mut summary = Summary::of_change(&root, options.base.as_deref())?;
    summary.listed = options.list;
    summary.checks = checks.iter().map(Checked::pending).collect();
    if options.list {
        return Ok(summary);
    }

    let mut variables = Variables(vec![("PWD", root.display().to_string())]);
    variables.0.extend(summary.base.clone().map(|base| ("RINGLAB_BASE", base)));
    variables
        .0
        .extend(workspace.iter().map(|workspace| ("RINGLAB_TARGET_DIR", workspace.target.display().to_string())));
    let context = Context { root, paths, variables, own_program: std::env::current_exe()? };
    let logs = match &workspace {
        Some(workspace) => workspace::emptied(workspace.output("precheckin"))?,
        None => tempfile::Builder::new().prefix("ringlab-logs-").tempdir()?.keep(),
    };
    let bar = console::progress("precheckin", checks.len());
    for (index, (check, checked)) in bar.wrap_iter(checks.iter().zip(&mut summary.checks)).enumerate() {
        bar.set_message(check.name.clone());
        checked.run(
            &context,
            check,
            logs.join(workspace::file_name(&format!("{index}-{}", check.name)) + ".log"),
            options.rerun_failed,
        )?;
        console::say(format!("{} {} ({:.1} s)", checked.status.word(), check.name, checked.seconds));
        if options.fail_fast && checked.status == Status::Fail {
            break;
        }
    }
    Ok(Summary { seconds: start.elapsed().as_secs_f64(), ..summary })
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Pass => "ok  ",
            Self::Fail => "FAIL",
            Self::NotRun => "not run",
        }
    }
}

impl Checked {
    fn pending(check: &Check) -> Self {
        let (suite, name) = (check.suite.clone(), check.name.clone());
        Self {
            suite,
            name,
            status: Status::NotRun,
            seconds: 0.0,
            message: String::new(),
            log: None,
            details: String::new(),
        }
    }

    fn run(&mut self, context: &Context, check: &Check, log: PathBuf, rerun: bool) -> Result<()> {
        let start = Instant::now();
        let Attempt { failure, output } = context.attempt(check, &Environment::new(), &log)?;
        self.status = if failure.is_some() { Status::Fail } else { Status::Pass };
        self.message = failure
            .unwrap_or_else(|| output.lines().rfind(|line| !line.is_empty()).unwrap_or_default().trim().to_owned());
        if self.status == Status::Fail {
            self.details = format!("\nFAIL {}: {}\n{}", self.name, self.message, console::indented(&output));
            if rerun {
                let again = context.attempt(check, &check.settings.rerun_env_variables, &log)?;
                self.details += &format!(
                    "  rerun: {}\n{}",
                    again.failure.as_deref().unwrap_or("passed"),
                    console::indented(&again.output)
                );
            }
            self.details += &format!("  log: {}\n", log.display());
        }
        (self.seconds, self.log) = (start.elapsed().as_secs_f64(), Some(log));
        Ok(())
    }
}

impl Summary {
    fn of_change(root: &Path, base: Option<&str>) -> Result<Self> {
        let rules = Rules::read(root)?;
        let change = match Change::since(root, base) {
            Ok(change) => change,
            Err(Stop::Unusable(why)) if base.is_none() => {
                console::warn(format!("cannot tell what changed: {why}"));
                return Ok(Self { gpu_needed: true, ..Self::default() });
            }
            Err(other) => return Err(other),
        };
        let changes: Vec<_> = change.paths.iter().map(|path| rules.decide(path)).collect();
        Ok(Self {
            gpu_needed: changes.iter().any(|file| file.needs_gpu),
            base: Some(change.base),
            changes,
            ..Self::default()
        })
    }

    /// The verdict, with the first file that each deciding rule matched.
    fn gpu_text(&self) -> String {
        let Some(base) = &self.base else { return "GPU run needed: the change is unknown\n".to_owned() };
        let mut by_rule = indexmap::IndexMap::new();
        for file in self.changes.iter().filter(|file| file.needs_gpu == self.gpu_needed) {
            by_rule.entry(&file.rule).or_insert(file);
        }
        let reasons: String = by_rule.values().map(|file| format!("  {file}\n")).collect();
        let verdict = if self.gpu_needed { "GPU run needed" } else { "No GPU run needed" };
        format!("{verdict} ({} changed since {base:.10})\n{reasons}", console::counted(self.changes.len(), "file"))
    }
}

impl Findings for Summary {
    fn problems(&self) -> Vec<String> {
        let failed = self.checks.iter().filter(|check| check.status == Status::Fail);
        let failed = failed.map(|check| format!("{}: {}", check.name, check.message));
        failed.chain(self.checks.is_empty().then(|| "no check was selected".to_owned())).collect()
    }

    fn text(&self) -> String {
        if self.listed {
            return self
                .checks
                .iter()
                .map(|check| format!("{}: {}\n", check.suite, check.name))
                .chain([self.gpu_text()])
                .collect();
        }
        let details: String = self.checks.iter().map(|check| check.details.as_str()).collect();
        let row = |check: &Checked| {
            [
                check.name.clone(),
                check.status.word().trim().to_owned(),
                format!("{:.1} s", check.seconds),
                check.message.clone(),
            ]
        };
        let table = console::table(["check", "result", "time", ""], self.checks.iter().map(row));
        let passed = self.checks.iter().filter(|check| check.status == Status::Pass).count();
        format!(
            "{details}\n{table}\n{}{passed} of {} passed in {:.0} s\n",
            self.gpu_text(),
            console::counted(self.checks.len(), "check"),
            self.seconds
        )
    }
}
