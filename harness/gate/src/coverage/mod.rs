//! `ringlab coverage`.

mod given;
pub(crate) mod lcov;
mod llvm;
mod own_code;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringlab_input::write_atomically;
use serde::Serialize;

use crate::cargo::Built;
use crate::change::Change;
use crate::console::{self, show_percent};
use crate::floors::{Floor, Floors};
use crate::stop::{AtPath, Result, Stop};
use crate::test::baseline;
use crate::test::execute::Execution;
use crate::test::summary::Run;
use crate::workspace::{self, Unit, Workspace};
use crate::{Findings, report};
use llvm::Llvm;
use own_code::OwnCode;

/// The options of `ringlab coverage`.
#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The units to measure; with --lcov, the files and folders to judge [default: all]
    #[arg(value_name = "UNIT")]
    units: Vec<String>,
    /// Measure only the units that the change since this revision can affect
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Judge each source file of this lcov tracefile, which any compiler may have made, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with = "base")]
    lcov: Option<PathBuf>,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    units: Vec<Measured>,
    lcov: Option<PathBuf>,
    report: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct Measured {
    name: String,
    #[serde(flatten)]
    counts: Counts,
    floor: Option<f64>,
    needs_hardware: Option<String>,
    /// Why nothing was measured.
    error: Option<String>,
    files: Vec<MeasuredFile>,
    html: Option<PathBuf>,
}

#[derive(Serialize)]
struct MeasuredFile {
    path: PathBuf,
    #[serde(flatten)]
    counts: Counts,
    /// The numbers of the lines that did not run, such as `3, 7-9`.
    uncovered_lines: String,
}

#[derive(Default, Serialize)]
struct Counts {
    lines: usize,
    lines_covered: usize,
    lines_percent: f64,
    branches: usize,
    branches_covered: usize,
    branches_percent: Option<f64>,
}

impl Counts {
    fn of<'a>(traces: impl Iterator<Item = &'a lcov::Trace> + Clone) -> Self {
        let lines = traces.clone().flat_map(|trace| trace.lines.values());
        let branches = traces.flat_map(|trace| trace.branches.values());
        let (lines_covered, branches_covered) =
            (lines.clone().filter(|&&count| count > 0).count(), branches.clone().filter(|&&count| count > 0).count());
        let (lines, branches) = (lines.count(), branches.count());
        // Where no line was measured, nothing is shown to be covered.
        let lines_percent = console::percent(lines_covered, lines).unwrap_or(0.0);
        let branches_percent = console::percent(branches_covered, branches);
        Self { lines, lines_covered, lines_percent, branches, branches_covered, branches_percent }
    }
}

pub(crate) fn run(options: &Options) -> Result<Summary> {
    if let Some(tracefile) = &options.lcov {
        return given::run(options, tracefile);
    }
    let workspace = Workspace::find()?;
    let floors = Floors::read(&workspace)?;
    let mut units = workspace.units_named(&options.units)?;
    if let Some(base) = &options.base {
        let change = Change::since(&workspace.root, Some(base))?;
        let floors_changed = change.paths.iter().any(|path| path == crate::floors::PATH);
        units.retain(|&unit| floors_changed || workspace.touches(&change, unit));
    }
    if units.is_empty() {
        return Ok(Summary::default());
    }
    let (llvm, report) = (Llvm::find(&workspace)?, report::Report::open(&workspace)?);
    let tested: Vec<_> = units.iter().filter_map(|unit| unit.tests).collect();
    let built = (!tested.is_empty()).then(|| llvm.build(&tested)).transpose()?;

    let bar = console::progress("coverage", units.len());
    let (mut summary, mut tracefiles) = (Summary::default(), String::new());
    for unit in bar.wrap_iter(units.into_iter()) {
        bar.set_message(unit.name.to_owned());
        let folder = workspace::emptied(workspace.output("coverage").join(unit.name))?;
        let measured = match trace(&workspace, &report, &llvm, built.as_ref(), unit, &folder) {
            Ok(traces) => {
                let tracefile = lcov::write(&traces);
                write_atomically(folder.join("lcov.info"), &tracefile)?;
                tracefiles += &tracefile;
                let traces = traces.into_iter().map(|(path, trace)| (workspace.relative(&path).to_owned(), trace));
                let html = Some(folder.join("html/index.html")).filter(|page| page.exists());
                Measured { html, ..Measured::of(unit.name, &traces.collect()) }
            }
            Err(Stop::Failed(error)) => {
                Measured { name: unit.name.to_owned(), error: Some(error), ..Measured::default() }
            }
            Err(other) => return Err(other),
        };
        let measured = measured.held_to(floors.of(unit.name));
        report.record(unit.name, report::Part::Coverage, &measured)?;
        summary.units.push(measured);
    }
    let lcov = workspace.output("coverage/lcov.info");
    write_atomically(&lcov, tracefiles)?;
    Ok(Summary { lcov: Some(lcov), report: Some(report.render()?), ..summary })
}

/// Runs all of the unit's own tests, loopback included, and gives what ran of its code.
fn trace(
    workspace: &Workspace,
    report: &report::Report,
    llvm: &Llvm,
    built: Option<&Built>,
    unit: Unit,
    folder: &Path,
) -> Result<BTreeMap<PathBuf, lcov::Trace>> {
    let (tests, built) = (unit.required_tests()?, built.expect("all tests were built"));
    let library = built.library_stem(workspace::folder(unit.code));
    if library.is_none() && !unit.holds_its_tests() {
        return Err(Stop::Failed(format!("{} do not depend on it", unit.tests_name())));
    }
    let scratch = tempfile::tempdir_in(folder).at(folder)?;
    let mut binaries = built.tests_of(tests, &workspace.root, workspace::folder(tests));
    for binary in &mut binaries {
        binary
            .environment
            .push(("LLVM_PROFILE_FILE".to_owned(), format!("{}/%p-%m.profraw", scratch.path().display())));
    }
    let (jobs, log) = (baseline::plan(workspace, &binaries, &workspace.root, None)?, folder.join("tests.log"));
    let own_code = OwnCode::read(workspace, unit)?;
    if jobs.is_empty() {
        console::say(format!("{} has no tests", unit.name));
        return Ok(own_code.traces(BTreeMap::new(), &[]));
    }
    let runs = jobs.iter().map(|job| Run::of(job, Execution::logged_in(&log))).collect::<Result<Vec<_>>>()?;
    baseline::judge(&unit.tests_name(), &runs)?;
    report.record_tests(&runs, &[])?;

    let mut products =
        if unit.holds_its_tests() { built.products_in(workspace::folder(unit.code)) } else { Vec::new() };
    products.extend(library.map(|stem| stem.with_extension("o")));
    let objects: Vec<_> = binaries.into_iter().map(|binary| binary.path).chain(products.iter().cloned()).collect();
    let traces = lcov::parse(&llvm.report(unit, &objects, scratch.path(), folder)?)?;
    Ok(own_code.traces(traces, &products))
}

impl Summary {
    /// The share of each unit's lines that ran, or why it is unknown.
    pub(crate) fn lines_percents(&self) -> impl Iterator<Item = (&str, std::result::Result<f64, &str>)> {
        self.units.iter().map(|unit| (&*unit.name, unit.error.as_deref().map_or(Ok(unit.counts.lines_percent), Err)))
    }
}

impl Measured {
    fn of(name: &str, traces: &BTreeMap<PathBuf, lcov::Trace>) -> Self {
        let files = traces.iter().map(|(path, trace)| MeasuredFile {
            path: path.clone(),
            counts: Counts::of([trace].into_iter()),
            uncovered_lines: console::ranges(
                &trace.lines.iter().filter(|&(_, &count)| count == 0).map(|(&line, _)| line).collect::<Vec<_>>(),
            ),
        });
        Self { name: name.to_owned(), counts: Counts::of(traces.values()), files: files.collect(), ..Self::default() }
    }

    fn held_to(self, floor: Floor) -> Self {
        match floor {
            Floor::Percent { lines, .. } => Self { floor: Some(lines), ..self },
            Floor::NeedsHardware(reason) => Self { needs_hardware: Some(reason.to_owned()), ..self },
        }
    }

    fn problem(&self) -> Option<String> {
        let floor = self.floor?;
        let Counts { lines_percent, .. } = self.counts;
        let low = || format!("{} covers {lines_percent:.2}% of its lines, below its floor of {floor}%", self.name);
        self.error.clone().or_else(|| (lines_percent < floor).then(low))
    }

    fn row(&self) -> [String; 7] {
        let Counts { lines, lines_covered, lines_percent, branches, branches_covered, branches_percent } = self.counts;
        let verdict = match (&self.needs_hardware, self.problem()) {
            (Some(reason), _) => format!("not judged: {reason}"),
            (None, Some(_)) => "FAIL".to_owned(),
            (None, None) => "ok".to_owned(),
        };
        [
            self.name.clone(),
            format!("{lines_covered}/{lines}"),
            show_percent(Some(lines_percent)),
            format!("{branches_covered}/{branches}"),
            show_percent(branches_percent),
            self.floor.map_or("-".to_owned(), |floor| format!("{floor}%")),
            verdict,
        ]
    }
}

impl Findings for Summary {
    fn problems(&self) -> Vec<String> {
        self.units.iter().filter_map(Measured::problem).collect()
    }

    fn text(&self) -> String {
        let (Some(lcov), Some(report)) = (&self.lcov, &self.report) else {
            return "the change affects no unit\n".to_owned();
        };
        // Uncovered lines are listed for a single requested unit, or else for the units that fail.
        let detailed = self.units.iter().filter(|unit| self.units.len() == 1 || unit.problem().is_some());
        let gaps = detailed.flat_map(|unit| &unit.files).filter(|file| !file.uncovered_lines.is_empty());
        let gaps: String =
            gaps.map(|file| format!("not covered: {}: {}\n", file.path.display(), file.uncovered_lines)).collect();
        let header = ["unit", "lines", "", "branches", "", "floor", ""];
        let table = console::table(header, self.units.iter().map(Measured::row));
        let sum = |count: fn(&Counts) -> usize| self.units.iter().map(|unit| count(&unit.counts)).sum();
        let total = show_percent(console::percent(sum(|counts| counts.lines_covered), sum(|counts| counts.lines)));
        let units = console::counted(self.units.len(), "unit");
        format!("{gaps}{table}lcov: {}\nreport: {}\n{total} of lines in {units}\n", lcov.display(), report.display())
    }
}
