//! `ringlab coverage --lcov`: holds each source file of a given tracefile to its floor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::lcov::{self, Trace};
use super::{Measured, Options, Summary};
use crate::c_source::{self, CSource};
use crate::floors::Floors;
use crate::project::Project;
use crate::report::{Part, ProjectReport};
use crate::stop::{AtPath, Result, Stop};
use crate::{console, workspace};

/// Where the headers of compilers and installed libraries lie.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr", "/opt"];

pub(super) fn run(options: &Options, tracefile: &Path) -> Result<Summary> {
    let project = Project::here()?;
    let (floors, mut traces) = (Floors::of_project(&project)?, lcov::read(tracefile, &project)?);
    let named: Vec<_> = options.units.iter().map(|name| project.relative(name.as_ref())).collect();
    for path in if named.is_empty() { floors.paths() } else { &named } {
        add_unrun_files(&project, path, &mut traces)?;
    }
    select(&mut traces, &named, tracefile)?;

    let (report, mut summary) = (ProjectReport::open(&project)?, Summary::default());
    for (path, trace) in traces {
        lcov::warn_if_older(tracefile, &path);
        let (name, inputs, floor) = (path.display().to_string(), report.inputs([&path]), floors.of_file(&path));
        let measured = Measured::of(&name, &BTreeMap::from([(path, trace)])).held_to(floor);
        report.record(&name, Part::Coverage, &inputs, &measured)?;
        summary.units.push(measured);
    }
    Ok(Summary { lcov: Some(tracefile.to_owned()), report: Some(report.render()?), ..summary })
}

/// Keeps the files under `named` or, if nothing is named, all but the system's.
fn select(traces: &mut BTreeMap<PathBuf, Trace>, named: &[PathBuf], tracefile: &Path) -> Result<()> {
    if let Some(absent) = named.iter().find(|path| !traces.keys().any(|file| file.starts_with(path))) {
        return Err(Stop::unusable(format!("{} has no file in {}", tracefile.display(), absent.display())));
    }
    let all = traces.len();
    traces.retain(|file, _| match named {
        [] => !SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder)),
        _ => named.iter().any(|path| file.starts_with(path)),
    });
    if named.is_empty() && traces.len() < all {
        let (count, folders) = (console::counted(all - traces.len(), "file"), SYSTEM_FOLDERS.join(" or "));
        console::say(format!("not judged: {count} under {folders}"));
    }
    if traces.is_empty() { Err(Stop::Failed("no file was selected".to_owned())) } else { Ok(()) }
}

/// Adds the C and C++ files under `path` that the tracefile lacks, as it does those that no test program contains.
fn add_unrun_files(project: &Project, path: &Path, traces: &mut BTreeMap<PathBuf, Trace>) -> Result<()> {
    for file in workspace::files_under(&project.root, path).at(path)? {
        let file = project.relative(&file);
        if c_source::is_compiled_alone(&file) && file.is_file() && !traces.contains_key(&file) {
            let trace = Trace::unrun(CSource::read(&file)?.statement_lines());
            traces.extend((!trace.lines.is_empty()).then_some((file, trace)));
        }
    }
    Ok(())
}
