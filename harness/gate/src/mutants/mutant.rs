//! The changes to try: cargo-mutants' own, and bugs that are kept as patches.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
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
    /// The edit of a generated mutant. It is `None` for a bug, which is a patch.
    pub(super) edit: Option<Edit>,
}

pub(super) struct Edit {
    pub(super) genre: Genre,
    pub(super) bytes: Range<usize>,
    lines: RangeInclusive<usize>,
    pub(super) replacement: String,
}

/// What an edit replaces, in cargo-mutants' words.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub(super) enum Genre {
    FnValue,
    BinaryOperator,
    UnaryOperator,
    MatchArm,
    MatchArmGuard,
    StructField,
    #[serde(other)]
    Other,
}

impl Edit {
    /// `text` with the replacement in the place of its `bytes`.
    pub(super) fn applied(&self, text: &str, bytes: Range<usize>) -> String {
        // The space keeps a new operator from joining the next one.
        [&text[..bytes.start], &self.replacement, " ", &text[bytes.end..]].concat()
    }
}

#[derive(Deserialize)]
struct Span {
    start: Place,
    end: Place,
}

/// A position in a source file. Line and column count from 1, and the column counts characters.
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
        genre: Genre,
        span: Span,
        replacement: String,
    }

    let mut list = cargo::command(&workspace.root);
    list.args(["mutants", "--list", "--json", "--no-config", "--no-shuffle", "--package", &unit.core.name]);
    let listed: Vec<Listed> = serde_json::from_str(&process::stdout_of(&mut list)?)?;
    let mut seen = HashMap::new();
    let mutants = listed.into_iter().map(|Listed { name, file, diff, genre, span, replacement }| {
        let source = snapshot.text(&file);
        if source.is_empty() {
            return Err(Stop::unusable(format!("{file} is not a file of this workspace")));
        }
        let (bytes, lines) = (span.start.offset(source)..span.end.offset(source), span.start.line..=span.end.line);
        let edit = Edit { genre, bytes, lines, replacement };
        let line = source.lines().nth(span.start.line - 1).unwrap_or_default().trim().to_owned();
        let mutant = name.split_once(": ").map_or(&*name, |(_, change)| change).to_owned();
        let count =
            seen.entry((file.clone(), mutant.clone(), line.clone())).and_modify(|count| *count += 1).or_insert(1);
        Ok(Mutant { name, key: Key { file, mutant, line, occurrence: *count }, diff, edit: Some(edit) })
    });
    mutants.collect()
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
        self.edit.as_ref().is_some_and(|edit| edit.lines.start() <= lines.end() && lines.start() <= edit.lines.end())
    }

    /// Applies a bug's patch to `tree`, a copy of the workspace, and says whether it fitted.
    pub(super) fn patch(&self, tree: &Path) -> Result<bool> {
        let mut git = Command::new("git");
        // Within a repository, git takes paths from its root and passes over those outside this folder.
        git.current_dir(tree).env("GIT_CEILING_DIRECTORIES", tree.parent().unwrap_or(tree)).env_remove("GIT_DIR");
        git.args(["apply", "--", &self.key.file]);
        Ok(process::run_for_excerpt(git, process::RunOptions::default())?.0.success())
    }
}
