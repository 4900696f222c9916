//! `ringlab coverage`.

mod given;
pub(crate) mod lcov;
mod llvm;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ringlab_input::{read_text, write_atomically};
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

/// The options of `ringlab coverage`.
#[derive(Debug, clap::Args)]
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
            (lines.clone().filter(|&&ran| ran).count(), branches.clone().filter(|&&ran| ran).count());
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
    let microtests: Vec<_> = units.iter().filter_map(|unit| unit.microtests).collect();
    let built = (!microtests.is_empty()).then(|| llvm.build(&microtests)).transpose()?;

    let bar = console::progress("coverage", units.len());
    let (mut summary, mut tracefiles) = (Summary::default(), String::new());
    for unit in bar.wrap_iter(units.into_iter()) {
        bar.set_message(unit.name.to_owned());
        let folder = workspace::emptied(workspace.output("coverage").join(unit.name))?;
        let measured = match trace(&workspace, &report, &llvm, built.as_ref(), unit, &folder) {
            Ok(tracefile) => {
                tracefiles += &tracefile;
                let traces = lcov::parse(&tracefile)?.into_iter();
                let own = traces.filter(|(path, _)| path.starts_with(workspace::folder(unit.core)));
                let own = own.map(|(path, trace)| (workspace.relative(&path).to_owned(), trace)).collect();
                Measured { html: Some(folder.join("html/index.html")), ..Measured::of(unit.name, &own) }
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

/// Runs every category of the unit's own microtests, loopback included, and gives the tracefile.
fn trace(
    workspace: &Workspace,
    report: &report::Report,
    llvm: &Llvm,
    built: Option<&Built>,
    unit: Unit,
    folder: &Path,
) -> Result<String> {
    let (microtests, built) = (unit.required_microtests()?, built.expect("all microtests were built"));
    let unused = || Stop::Failed(format!("the microtests of {} do not depend on it", unit.name));
    let library = built.library_stem(workspace::folder(unit.core)).ok_or_else(unused)?;
    let scratch = tempfile::tempdir_in(folder).at(folder)?;
    let mut binaries = built.tests_of(microtests, &workspace.root, workspace::folder(microtests));
    for binary in &mut binaries {
        binary
            .environment
            .push(("LLVM_PROFILE_FILE".to_owned(), format!("{}/%p-%m.profraw", scratch.path().display())));
    }
    let (jobs, log) = (baseline::plan(&binaries, &workspace.root)?, folder.join("tests.log"));
    let runs = jobs.iter().map(|job| Run::of(job, Execution::logged_in(&log))).collect::<Result<Vec<_>>>()?;
    baseline::judge(&unit.tests_name(), &runs)?;
    report.record_tests(&runs, &[])?;

    let objects: Vec<_> = binaries.into_iter().map(|binary| binary.path).chain([library.with_extension("o")]).collect();
    let mut tracefile = llvm.report(unit, &objects, scratch.path(), folder)?;
    for path in uncompiled(workspace, unit, &read_text(library.with_extension("d"))?)? {
        tracefile += &lcov::unrun_section(&path, &read_text(&path)?);
    }
    write_atomically(folder.join("lcov.info"), &tracefile)?;
    Ok(tracefile)
}

/// The unit's source files that the compiler never read, going by the `rules` of its dependency file.
fn uncompiled(workspace: &Workspace, unit: Unit, rules: &str) -> Result<Vec<PathBuf>> {
    let sources = rules.lines().filter_map(|rule| rule.strip_suffix(':'));
    let read: BTreeSet<_> =
        sources.filter_map(|source| workspace.root.join(source.replace("\\ ", " ")).canonicalize().ok()).collect();
    let core = workspace::folder(unit.core);
    let files = workspace::files_under(core, "src".as_ref()).at(core)?.into_iter().map(|path| core.join(path));
    let rust = files.filter(|path| path.extension().is_some_and(|kind| kind == "rs"));
    Ok(rust.filter(|path| path.canonicalize().is_ok_and(|path| !read.contains(&path))).collect())
}

impl Measured {
    fn of(name: &str, traces: &BTreeMap<PathBuf, lcov::Trace>) -> Self {
        let files = traces.iter().map(|(path, trace)| MeasuredFile {
            path: path.clone(),
            counts: Counts::of([trace].into_iter()),
            uncovered_lines: console::ranges(
                &trace.lines.iter().filter(|&(_, ran)| !ran).map(|(&line, _)| line).collect::<Vec<_>>(),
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
