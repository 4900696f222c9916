//! Reads the small files of sysfs and procfs, which may be missing, unreadable or in any form.
//!
//! A reader gives `None` for a file that it cannot use, and a warning that names the file. It never cuts a number to
//! fit.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use ringlab_base::Context;
use ringlab_base::log::{Level, Subsystem};

/// No file that is read here comes near this.
const FILE_BYTES_MAX: usize = 65_536;
const SHOWN_CHARS_MAX: usize = 60;
/// The error with which a control group denies access. A file's mode gives another error.
const EPERM: i32 = 1;

/// One file or directory of the host.
#[derive(Clone)]
pub struct HostPath<'a> {
    context: &'a Context,
    path: PathBuf,
    optional: bool,
}

impl<'a> HostPath<'a> {
    /// A path that ought to exist.
    pub fn new(context: &'a Context, path: impl Into<PathBuf>) -> Self {
        Self { context, path: path.into(), optional: false }
    }

    /// A path below this one, which ought to exist.
    #[must_use]
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self::new(self.context, self.path.join(name))
    }

    /// Marks the path as one that healthy machines may lack or withhold, so that such a failure is logged only at INFO.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// The path itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether anything is there.
    pub fn exists(&self) -> bool {
        self.context.os().files.exists(&self.path)
    }

    /// Whether a device node is there and may be opened. A container hides GPUs in both ways.
    pub(crate) fn is_usable(&self) -> bool {
        let opened = self.context.os().files.probe(&self.path);
        let note = |error: &_| {
            let line = format_args!("{}: {error}; its GPU is left out", self.path.display());
            self.context.log().write(ringlab_base::log::Level::Attention, Subsystem::Graph, line);
        };
        opened.inspect_err(note).is_ok()
    }

    /// Logs a warning that names the path.
    pub fn warn(&self, complaint: impl Display) {
        self.context.log().warn(format_args!("{}: {complaint}", self.path.display()));
    }

    /// Where the path leads, with every link followed.
    pub fn resolve(&self) -> Option<PathBuf> {
        self.log_failure(self.context.os().files.resolve(&self.path)).ok()
    }

    /// The names in the directory, with numbers in their order: `card2` before `card10`.
    pub fn list(&self) -> io::Result<Vec<String>> {
        let mut names = self.log_failure(self.context.os().files.list(&self.path))?;
        names.sort_by_cached_key(|name| {
            (name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), name.len(), name.clone())
        });
        Ok(names)
    }

    /// The file's text, without a byte-order mark or space round it.
    pub fn text(&self) -> io::Result<String> {
        let bytes = self.log_failure(self.context.os().files.read(&self.path, FILE_BYTES_MAX))?;
        Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// What `parse` makes of the file's text. `expected` says what that should be, as in `a number`.
    pub fn parsed<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        self.parse_or_warn(&self.text().ok()?, expected, parse)
    }

    /// The decimal number that the file holds.
    pub fn number<T: TryFrom<u64>>(&self) -> Option<T> {
        self.parsed("a number in range", decimal)
    }

    /// The hex number that the file holds, with or without `0x`.
    pub fn hex<T: TryFrom<u64>>(&self) -> Option<T> {
        self.parsed("a hex number in range", |text| digits(text.to_ascii_lowercase().trim_start_matches("0x"), 16))
    }

    /// The file's lines of the form `key value`.
    pub fn properties(&self) -> Option<Properties<'a>> {
        Some(Properties { text: self.text().ok()?, file: self.clone() })
    }

    /// What `parse` makes of some text from this file.
    pub(crate) fn parse_or_warn<T>(
        &self,
        text: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        parse(text).or_else(|| {
            let shown: String = text.chars().take(SHOWN_CHARS_MAX).collect();
            self.warn(format_args!("expected {expected}, found {shown:?}"));
            None
        })
    }

    fn log_failure<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| {
            let is_usual = error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(EPERM);
            let level = if self.optional && is_usual { Level::Info } else { Level::Warn };
            let line = format_args!("{}: cannot be read: {error}", self.path.display());
            self.context.log().write(level, Subsystem::Graph, line);
        })
    }
}

/// A KFD `properties` file. A damaged line matters only to whoever asks for its key.
pub struct Properties<'a> {
    file: HostPath<'a>,
    text: String,
}

impl Properties<'_> {
    /// The decimal number of a key that ought to be there, once.
    pub fn number<T: TryFrom<u64>>(&self, key: &str) -> Option<T> {
        let found = self.values(key).collect::<Vec<_>>().join(" and ");
        self.file.parse_or_warn(&found, &format!("one number in range for {key}"), decimal)
    }

    /// As [`Self::number`], for a key that not every kernel has.
    pub fn optional_number<T: TryFrom<u64>>(&self, key: &str) -> Option<T> {
        self.values(key).next().and_then(|_| self.number(key))
    }

    /// The number of a key that not every kernel has, or else `absent`. Only a damaged one gives `None`.
    pub(crate) fn number_or<T: TryFrom<u64>>(&self, key: &str, absent: T) -> Option<T> {
        if self.values(key).next().is_some() { self.number(key) } else { Some(absent) }
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        let rests = self.text.lines().filter_map(move |line| line.trim_start().strip_prefix(key));
        rests.filter(|rest| rest.starts_with([' ', '\t'])).map(str::trim)
    }
}

pub(crate) fn decimal<T: TryFrom<u64>>(text: &str) -> Option<T> {
    digits(text, 10)
}

fn digits<T: TryFrom<u64>>(text: &str, radix: u32) -> Option<T> {
    u64::from_str_radix(text, radix).ok()?.try_into().ok()
}
