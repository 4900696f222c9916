//! `ringlab init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use crate::change::Change;
use crate::stop::{AtPath, Result, Stop};
use crate::workspace::Workspace;
use crate::{Findings, console, coverage, floors, precheckin};

/// The options of `ringlab init`.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Build and run nothing, and leave every floor at 95% [default: start each unit's floor at its coverage]
    #[arg(long)]
    no_measure: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    written: Vec<&'static str>,
    /// The files that were there already.
    kept: Vec<&'static str>,
}

pub(crate) fn run(options: &Options) -> Result<Summary> {
    let (workspace, mut summary) = (Workspace::find()?, Summary::default());
    let files: [(_, &dyn Fn() -> Result<String>); 3] = [
        (floors::PATH, &|| floors_file(options)),
        (precheckin::PATH, &|| checks_file(&workspace)),
        (precheckin::rules::PATH, &|| Ok(include_str!("change_rules.yaml").to_owned())),
    ];
    for (name, text) in files {
        let path = workspace.root.join(name);
        if path.symlink_metadata().is_ok() {
            summary.kept.push(name);
        } else {
            create(&path, &text()?)?;
            summary.written.push(name);
        }
    }
    Ok(summary)
}

fn create(path: &Path, text: &str) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose().at(path)?;
    let mut file = File::create_new(path).at(path)?;
    // Half a file would be kept by the next run, so it is removed.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path))).at(path)
}

/// Floors that the workspace meets today, so that coverage can only rise.
fn floors_file(options: &Options) -> Result<String> {
    let head = "# The least that each unit's own tests must reach, in percent: of its lines, and of its viable mutants.\n\
        version: 1\ndefault: {lines: 95, mutants: 95}\n";
    if options.no_measure {
        return Ok(head.to_owned());
    }
    console::say("measuring coverage, to start each unit's floor at what it reaches");
    let measured = match coverage::run(&coverage::Options::default()) {
        Ok(measured) => measured,
        Err(Stop::Failed(why)) => return Ok(unmeasured(head, &why)),
        Err(Stop::Unusable(why)) => return Ok(unmeasured(head, &why.to_string())),
        Err(Stop::Interrupted) => return Err(Stop::Interrupted),
    };
    let mut entries = String::new();
    for (unit, percent) in measured.lines_percents() {
        match percent {
            // JSON's strings are YAML's too.
            Ok(percent) => entries += &format!("  {}: {{lines: {}}}\n", Value::from(unit), percent.floor()),
            Err(why) => console::warn(format!("the floor of {unit} stays at 95%: {why}")),
        }
    }
    Ok(format!("{head}{}{entries}", if entries.is_empty() { "" } else { "units:\n" }))
}

fn unmeasured(head: &str, why: &str) -> String {
    console::warn(format!("every floor stays at 95%, as coverage cannot be measured: {why}"));
    head.to_owned()
}

fn checks_file(workspace: &Workspace) -> Result<String> {
    let check = |name, binary, arguments: &str| json!({ "name": name, "binary": binary, "command_args": arguments });
    // Outside git there is no change to judge, so everything is.
    let base = if Change::since(&workspace.root, None).is_ok() { " --base ${RINGLAB_BASE}" } else { "" };
    let statics = vec![
        check("format", "cargo", "fmt --all --check"),
        check("lints", "cargo", "clippy --quiet --workspace --all-targets -- -D warnings"),
    ];
    let mut tests = vec![check("tests", "ringlab", "test")];
    if workspace.packages.iter().flat_map(|package| &package.targets).any(|target| target.doctest) {
        tests.push(check("doctests", "cargo", "test --quiet --workspace --doc"));
    }
    let strength = vec![
        check("coverage", "ringlab", &format!("coverage{base}")),
        check("mutants", "ringlab", &format!("mutants{base} --budget ${{RINGLAB_MUTANTS_BUDGET:-90s}}")),
    ];

    let mut configurations = json!({ "command": { "is_gtest": false, "timeout": 3600 } });
    let mut suites = Vec::new();
    for (name, tests) in [("static", statics), ("tests", tests), ("strength", strength)] {
        configurations[name] = json!({ "extends": "command", "tests": tests });
        suites.push(json!({ "name": name, "config": name }));
    }
    Ok(format!("{:#}\n", json!({ "test_configurations": configurations, "test_suites": suites })))
}

impl Findings for Summary {
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    fn text(&self) -> String {
        let written = self.written.iter().map(|name| format!("wrote {name}\n"));
        let kept = self.kept.iter().map(|name| format!("kept {name}, which was there already\n"));
        written.chain(kept).collect::<String>() + "run the checks with: ringlab precheckin\n"
    }
}
