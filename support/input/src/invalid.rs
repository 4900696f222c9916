//! The one error for bad input.

use std::fmt;

/// Input that cannot be used: the cause and, where known, the file, line and column. Commands exit 2 on it.
///
/// It reads `FILE: line 3, column 7: CAUSE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    origin: Option<String>,
    line: Option<u64>,
    column: Option<u64>,
    cause: String,
}

impl Invalid {
    /// An error that has no place yet.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { origin: None, line: None, column: None, cause: cause.to_string() }
    }

    /// Names the file or option that the input came from, unless one is named already.
    #[must_use]
    pub fn in_file(mut self, origin: impl fmt::Display) -> Self {
        self.origin.get_or_insert_with(|| origin.to_string());
        self
    }

    /// Names the line, counted from 1.
    #[must_use]
    pub fn at_line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    /// Names the line and the column, both counted from 1.
    #[must_use]
    pub fn at(self, line: u64, column: u64) -> Self {
        Self { line: Some(line), column: Some(column), ..self }
    }

    /// What is wrong, without the place.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The line at fault, if known.
    pub fn line(&self) -> Option<u64> {
        self.line
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}: ")?;
        }
        match (self.line, self.column) {
            (Some(line), Some(column)) => write!(f, "line {line}, column {column}: ")?,
            (Some(line), None) => write!(f, "line {line}: ")?,
            (None, _) => {}
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Invalid {}
