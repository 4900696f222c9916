//! The changes to try: cargo-mutants' own, and bugs that are kept as patches.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringlab_input::read_text;
use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::stop::{AtPath, Result, Stop};
use crate::workspace::{self, Unit, Workspace};
use crate::{cargo, process};

/// Names a mutant without its line number, so the name outlives edits elsewhere in the file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Key {
    pub(super) file: String,
    pub(super) mutant: String,
    /// The source line where it starts, trimmed.
    pub(super) line: String,
    /// Counts, from 1, the mutants that agree in all of the above.
    pub(super) occurrence: usize,
}

pub(super) struct Mutant {
    pub(super) name: String,
    pub(super) key: Key,
    pub(super) diff: String,
    edit: Option<Edit>,
}

#[derive(Deserialize)]
struct Edit {
    span: Span,
    replacement: String,
}

#[derive(Deserialize)]
struct Span {
    start: Place,
    end: Place,
}

/// Both count from 1, and the column counts characters.
#[derive(Deserialize)]
struct Place {
    line: usize,
    column: usize,
}

impl Place {
    fn offset(&self, source: &str) -> usize {
        let line_start: usize = source.split_inclusive('\n').take(self.line - 1).map(str::len).sum();
        line_start + source[line_start..].chars().take(self.column - 1).map(char::len_utf8).sum::<usize>()
    }
}

/// Every mutant of the unit's core crate. No configuration file is read, so none can exclude anything.
pub(super) fn generated(workspace: &Workspace, unit: Unit, snapshot: &Snapshot) -> Result<Vec<Mutant>> {
    #[derive(Deserialize)]
    struct Listed {
        name: String,
        file: String,
        diff: String,
        #[serde(flatten)]
        edit: Edit,
    }

    let mut list = cargo::command(&workspace.root);
    list.args(["mutants", "--list", "--json", "--no-config", "--no-shuffle", "--package", &unit.core.name]);
    let listed: Vec<Listed> = serde_json::from_str(&process::stdout_of(&mut list)?)?;
    let mut seen = HashMap::new();
    let mutants = listed.into_iter().map(|Listed { name, file, diff, edit }| {
        let line = snapshot.text(&file).lines().nth(edit.span.start.line - 1).unwrap_or_default().trim().to_owned();
        let mutant = name.split_once(": ").map_or(&*name, |(_, change)| change).to_owned();
        let count =
            seen.entry((file.clone(), mutant.clone(), line.clone())).and_modify(|count| *count += 1).or_insert(1);
        Mutant { name, key: Key { file, mutant, line, occurrence: *count }, diff, edit: Some(edit) }
    });
    Ok(mutants.collect())
}

/// The patches in the `bugs` folder of the unit's microtests. Each puts back a bug that somebody once had.
pub(super) fn bugs(workspace: &Workspace, unit: Unit) -> Result<Vec<Mutant>> {
    let Some(microtests) = unit.microtests else { return Ok(Vec::new()) };
    let folder = workspace.relative(workspace::folder(microtests)).join("bugs");
    let files = workspace::files_under(&workspace.root, &folder).at(&folder)?;
    let bug = |path: &PathBuf| {
        let (name, diff) = (path.display().to_string(), read_text(workspace.root.join(path))?);
        // An edited patch is another mutant.
        let key = Key { file: name.clone(), mutant: diff.clone(), line: String::new(), occurrence: 1 };
        Ok(Mutant { name, key, diff, edit: None })
    };
    files.iter().filter(|path| is_patch(path)).map(bug).collect()
}

pub(super) fn is_patch(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind == "patch") && path.parent().is_some_and(|folder| folder.ends_with("bugs"))
}

impl Mutant {
    pub(super) fn is_bug(&self) -> bool {
        self.edit.is_none()
    }

    pub(super) fn overlaps(&self, lines: &RangeInclusive<usize>) -> bool {
        self.edit
            .as_ref()
            .is_some_and(|Edit { span, .. }| span.start.line <= *lines.end() && *lines.start() <= span.end.line)
    }

    /// Makes the change in `tree`, a copy of `snapshot`, and says whether it fitted.
    pub(super) fn apply(&self, snapshot: &Snapshot, tree: &Path) -> Result<bool> {
        let Some(Edit { span, replacement }) = &self.edit else {
            let mut git = Command::new("git");
            // Within a repository, git takes paths from its root and passes over those outside this folder.
            git.current_dir(tree).env("GIT_CEILING_DIRECTORIES", tree.parent().unwrap_or(tree)).env_remove("GIT_DIR");
            git.args(["apply", "--", &self.key.file]);
            return Ok(process::run_for_excerpt(git, process::Watch::default())?.0.success());
        };
        let source = snapshot.text(&self.key.file);
        if source.is_empty() {
            return Err(Stop::unusable(format!("{} is not a file of this workspace", self.key.file)));
        }
        // The space keeps a new operator from joining the next one.
        let mutated =
            [&source[..span.start.offset(source)], replacement, " ", &source[span.end.offset(source)..]].concat();
        let path = tree.join(&self.key.file);
        std::fs::write(&path, mutated).at(&path)?;
        Ok(true)
    }
}
