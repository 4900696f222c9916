//! The mutants that cargo-mutants lists.

use indexmap::IndexSet;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::snapshot::Snapshot;
use crate::mutants::mutant::{Edit, Genre, Keys, Kind, Mutant};
use crate::stop::{Result, Stop};
use crate::workspace::{Unit, Workspace};
use crate::{cargo, process};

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

/// Every mutant of the unit's crate. No configuration file is read, so none can exclude anything.
pub(super) fn list(workspace: &Workspace, unit: Unit, snapshot: &Snapshot) -> Result<Vec<Mutant>> {
    #[derive(Deserialize)]
    struct Listed {
        name: String,
        file: String,
        diff: String,
        genre: Genre,
        span: Span,
        replacement: String,
    }

    let listed: Vec<Listed> = ask(workspace, unit, "--list")?;
    let mut keys = Keys::default();
    let mutants = listed.into_iter().map(|Listed { name, file, diff, genre, span, replacement }| {
        let source = snapshot.text(&file);
        if source.is_empty() {
            return Err(Stop::unusable(format!("{file} is not a file of this workspace")));
        }
        let (bytes, lines) = (span.start.offset(source)..span.end.offset(source), span.start.line..=span.end.line);
        let kind = if genre == Genre::FnValue { Kind::Value } else { Kind::Operator };
        let edit = Edit { kind, genre, bytes, lines, replacement, site: None };
        let line = source.lines().nth(span.start.line - 1).unwrap_or_default();
        let key = keys.next(&file, name.split_once(": ").map_or(&*name, |(_, change)| change), line);
        Ok(Mutant { name, key, diff, edit: Some(edit) })
    });
    mutants.collect()
}

/// The files of the unit's libraries and programs, found by following their modules.
pub(super) fn files(workspace: &Workspace, unit: Unit) -> Result<IndexSet<String>> {
    #[derive(Deserialize)]
    struct Listed {
        path: String,
    }

    Ok(ask::<Listed>(workspace, unit, "--list-files")?.into_iter().map(|file| file.path).collect())
}

fn ask<T: DeserializeOwned>(workspace: &Workspace, unit: Unit, question: &str) -> Result<Vec<T>> {
    let mut list = cargo::command(&workspace.root);
    list.args(["mutants", question, "--json", "--no-config", "--no-shuffle", "--package", &unit.code.name]);
    list.args(unit.source.map(|source| format!("--file={}{{,/**}}", source.display())));
    Ok(serde_json::from_str(&process::stdout_of(&mut list)?)?)
}
