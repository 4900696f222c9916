//! A change to try: an edit of one place in a source file, or a bug that is kept as a patch.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::rust::Site;

/// The lines that a diff shows on each side of an edit.
const CONTEXT_LINES: usize = 3;
const EXCERPT_CHARS_MAX: usize = 48;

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
    pub(super) kind: Kind,
    pub(super) genre: Genre,
    pub(super) bytes: Range<usize>,
    pub(super) lines: RangeInclusive<usize>,
    pub(super) replacement: String,
    /// Where the switch goes, for an edit of Rust whose genre does not say.
    pub(super) site: Option<Site>,
}

/// What an edit does, in any language.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Kind {
    /// Replace a function's body with a value
    Value,
    /// Replace or delete an operator; in Rust also a match arm, its guard or a field
    Operator,
    /// Delete a statement
    Statement,
    /// Swallow an error
    Error,
    /// Drop an early return, break or continue
    Return,
    /// Swap two neighbouring effects
    Order,
    /// Swap two arguments of one type
    Arguments,
    /// Move a bound by one
    Bound,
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

impl Mutant {
    pub(super) fn is_bug(&self) -> bool {
        self.edit.is_none()
    }

    pub(super) fn kind(&self) -> Option<Kind> {
        self.edit.as_ref().map(|edit| edit.kind)
    }

    pub(super) fn overlaps(&self, lines: &RangeInclusive<usize>) -> bool {
        self.edit.as_ref().is_some_and(|edit| edit.lines.start() <= lines.end() && lines.start() <= edit.lines.end())
    }
}

/// Hands out keys, and counts those that agree.
#[derive(Default)]
pub(super) struct Keys(HashMap<[String; 3], usize>);

impl Keys {
    pub(super) fn next(&mut self, file: &str, mutant: &str, line: &str) -> Key {
        let parts = [file, mutant, line.trim()].map(str::to_owned);
        let occurrence = *self.0.entry(parts.clone()).and_modify(|count| *count += 1).or_insert(1);
        let [file, mutant, line] = parts;
        Key { file, mutant, line, occurrence }
    }
}

/// Turns edits of one source file into mutants, each with its name, key and diff.
pub(super) struct Maker<'a> {
    file: &'a str,
    source: &'a str,
    /// Where each line starts, and then where the last one ends.
    line_starts: Vec<usize>,
    keys: Keys,
}

impl<'a> Maker<'a> {
    pub(super) fn new(file: &'a str, source: &'a str) -> Self {
        let ends = source.split_inclusive('\n').scan(0, |end, line| {
            *end += line.len();
            Some(*end)
        });
        Self { file, source, line_starts: [0].into_iter().chain(ends).collect(), keys: Keys::default() }
    }

    /// The mutant that puts `replacement` in the place of `bytes`, which are not empty.
    pub(super) fn make(&mut self, kind: Kind, description: &str, bytes: Range<usize>, replacement: String) -> Mutant {
        let line_of = |offset| self.line_starts.partition_point(|&start| start <= offset);
        let (first, last) = (line_of(bytes.start), line_of(bytes.end - 1));
        let column = self.source[self.line_starts[first - 1]..bytes.start].chars().count() + 1;
        let name = format!("{}:{first}:{column}: {description}", self.file);
        let key = self.keys.next(self.file, description, self.lines(first - 1..first));
        let edit = Edit { kind, genre: Genre::Other, bytes, lines: first..=last, replacement, site: None };
        Mutant { name, key, diff: self.diff(description, &edit), edit: Some(edit) }
    }

    /// The text of some lines, counted from 0.
    fn lines(&self, lines: Range<usize>) -> &'a str {
        &self.source[self.line_starts[lines.start]..self.line_starts[lines.end]]
    }

    fn diff(&self, description: &str, edit: &Edit) -> String {
        let (start, end) = (edit.lines.start() - 1, *edit.lines.end());
        let (from, to) = (start.saturating_sub(CONTEXT_LINES), (end + CONTEXT_LINES).min(self.line_starts.len() - 1));
        let head = &self.source[self.line_starts[start]..edit.bytes.start];
        let new = [head, &edit.replacement, &self.source[edit.bytes.end..self.line_starts[end]]].concat();
        let new = if new.trim().is_empty() { "" } else { &new };
        let parts =
            [(' ', self.lines(from..start)), ('-', self.lines(start..end)), ('+', new), (' ', self.lines(end..to))];
        let lines = parts.iter().flat_map(|(mark, text)| text.lines().map(move |line| format!("{mark}{line}\n")));
        let (first, old_count) = (from + 1, to - from);
        let new_count = old_count - (end - start) + new.lines().count();
        let hunk = format!("@@ -{first},{old_count} +{first},{new_count} @@");
        format!("--- {}\n+++ {description}\n{hunk}\n{}", self.file, lines.collect::<String>())
    }
}

/// The start of some code, on one line and between backticks, for a mutant's name.
pub(super) fn excerpt(code: &str) -> String {
    let line = code.trim_end_matches(';').split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(EXCERPT_CHARS_MAX) {
        Some((cut, _)) => format!("`{}...`", &line[..cut]),
        None => format!("`{line}`"),
    }
}

/// The text of `source` from the start of `first` to the end of `second`, with the two in each other's places.
pub(super) fn swapped(source: &str, first: &Range<usize>, second: &Range<usize>) -> String {
    [&source[second.clone()], &source[first.end..second.start], &source[first.clone()]].concat()
}
