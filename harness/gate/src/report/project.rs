//! The stored results about source files and prebuilt test binaries.
//!
//! No manifest lists these, so each result names its subject and the files that would put it out of date.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Part, Report, read_record, test_results, write_page, write_record};
use crate::binary::Binary;
use crate::private_build::hash;
use crate::project::{self, Project};
use crate::stop::Result;
use crate::test::summary::Run;

const FOLDER: &str = "results/files";

pub(crate) struct ProjectReport<'a>(&'a Project);

/// Some files, with their sizes and times at one moment.
#[derive(Serialize)]
pub(crate) struct Inputs {
    files: Vec<String>,
    stamp: String,
}

impl Inputs {
    fn now(files: Vec<String>) -> Self {
        let stamp = |file: &String| std::fs::metadata(file).ok().map(|found| (found.len(), found.modified().ok()));
        Self { stamp: format!("{:016x}", hash(files.iter().map(stamp).collect::<Vec<_>>())), files }
    }
}

impl<'a> ProjectReport<'a> {
    pub(crate) fn open(project: &'a Project) -> Result<Self> {
        project.create_output().map(|()| Self(project))
    }

    /// Notes the present state of `files`, for a result that rests on them.
    pub(crate) fn inputs<'p>(&self, files: impl IntoIterator<Item = &'p PathBuf>) -> Inputs {
        Inputs::now(files.into_iter().map(|file| self.0.root.join(file).display().to_string()).collect())
    }

    pub(crate) fn record(&self, name: &str, part: Part, inputs: &Inputs, result: &impl Serialize) -> Result<()> {
        let path = self.0.output.join(FOLDER).join(format!("{}.{}.json", project::storage_name(name), part.key()));
        write_record(&path, json!({ "name": name, "part": part.key(), "inputs": inputs, "result": result }))
    }

    /// Files the runs under their binaries. `partial` are the binaries of which some tests were left out.
    pub(crate) fn record_tests(&self, runs: &[Run], partial: &[Binary]) -> Result<()> {
        let path_of = |binary: &Binary| self.0.relative(&binary.path).display().to_string();
        test_results(runs, partial, path_of)
            .try_for_each(|(path, result)| self.record(&path, Part::Tests, &self.inputs([&(&path).into()]), &result))
    }

    /// Writes the page, and gives its path.
    pub(crate) fn render(&self) -> Result<PathBuf> {
        match &self.0.workspace {
            Some(workspace) => Report::open(workspace)?.render(),
            None => write_page(&self.0.output, Vec::new(), Vec::new()),
        }
    }
}

/// A section of the page for each file or binary that has a result in `output`.
pub(super) fn sections(output: &Path) -> Vec<Value> {
    let mut sections = BTreeMap::new();
    let entries = output.join(FOLDER).read_dir().into_iter().flatten().flatten();
    for mut recorded in entries.filter_map(|entry| read_record(&entry.path())) {
        let [name, part] = ["name", "part"].map(|key| recorded[key].as_str().unwrap_or_default().to_owned());
        let files = serde_json::from_value(recorded["inputs"]["files"].take()).unwrap_or_default();
        recorded["stale"] = (recorded["inputs"]["stamp"] != Inputs::now(files).stamp).into();
        sections.entry(name.clone()).or_insert_with(|| json!({ "name": name, "is_file": true }))[part] = recorded;
    }
    sections.into_values().collect()
}
