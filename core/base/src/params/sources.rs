//! Where settings come from: the environment, then the user's files, then the system's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use super::integer::{Unreadable, leading_integer};
use super::{CONF_FILE, Param, file};
use crate::os::{Environment, Os};

/// One build stands in for both RCCL and NCCL, so it reads the files of both. RCCL's come first.
const FILE_NAMES: [&str; 2] = ["rccl.conf", "nccl.conf"];
const FILE_BYTES_MAX: usize = 1_048_576;
/// A file that is no configuration at all would otherwise earn a warning for each line.
const WARNINGS_MAX: usize = 20;

/// Where a value was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The process's environment.
    Environment,
    /// A configuration file.
    File {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
    },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("environment"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
        }
    }
}

/// A value that somebody gave to a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The name or alias under which the value was found.
    pub name: &'static str,
    /// The text, without space at either end. It is never empty.
    pub value: String,
    /// Where the value was found.
    pub origin: Origin,
}

impl Setting {
    /// The value as NCCL reads a switch: `1`, `T` or `TRUE`, and `0`, `F` or `FALSE`, in any letter case.
    pub fn boolean(&self) -> Option<bool> {
        match self.value.to_ascii_uppercase().as_str() {
            "1" | "T" | "TRUE" => Some(true),
            "0" | "F" | "FALSE" => Some(false),
            _ => None,
        }
    }

    /// The value as an integer, or else `default`, with a complaint unless the whole text was a number.
    pub fn integer(&self, default: i64) -> (i64, Option<String>) {
        let (value, trouble) = match leading_integer(&self.value) {
            Ok((value, "")) => return (value, None),
            Ok((value, rest)) => (value, format!("has {rest:?} after the number; using {value}")),
            Err(Unreadable::NoDigits) => (default, format!("is not a number; using the default, {default}")),
            Err(Unreadable::OutOfRange) => (default, format!("does not fit 64 bits; using the default, {default}")),
        };
        (value, Some(format!("{}: {}={} {trouble}", self.origin, self.name, self.value)))
    }
}

/// The environment, with the configuration files behind it. The first definition of a name wins.
pub struct Sources {
    environment: Arc<dyn Environment>,
    from_files: BTreeMap<String, (String, Origin)>,
    warnings: Vec<String>,
    is_past_limit: bool,
}

impl Sources {
    pub(crate) fn load(os: &Os) -> Self {
        let mut sources = Self {
            environment: os.environment.clone(),
            from_files: BTreeMap::new(),
            warnings: Vec::new(),
            is_past_limit: false,
        };
        let home = os.environment.variable("HOME").filter(|home| !home.is_empty());
        match (sources.find(&CONF_FILE), home) {
            (Some(named), _) => sources.read(os, Path::new(&named.value), true),
            (None, Some(home)) => {
                FILE_NAMES.iter().for_each(|name| sources.read(os, &Path::new(&home).join(format!(".{name}")), false));
            }
            (None, None) => {}
        }
        FILE_NAMES.iter().for_each(|name| sources.read(os, &Path::new("/etc").join(name), false));
        sources
    }

    /// What a parameter is set to. An empty variable hides the files, and counts as unset.
    pub fn find(&self, param: &Param) -> Option<Setting> {
        param.names().find_map(|name| {
            let from_environment = self.environment.variable(name).map(|value| (value, Origin::Environment));
            let (value, origin) = from_environment.or_else(|| self.from_files.get(name).cloned())?;
            let value = value.trim();
            (!value.is_empty()).then(|| Setting { name, value: value.to_owned(), origin })
        })
    }

    /// What a name is set to, even if that is empty or has space round it.
    pub fn raw(&self, name: &str) -> Option<String> {
        self.environment.variable(name).or_else(|| self.from_files.get(name).map(|(value, _)| value.clone()))
    }

    /// Puts what the files define in the environment, where a plugin looks for it. ringlab's own names stay out.
    pub fn export(&self) {
        let others = self.from_files.iter().filter(|(name, _)| !name.starts_with("RINGLAB_"));
        others.for_each(|(name, (value, _))| self.environment.export(name, value));
    }

    /// Every name that the files define, with the line that counts.
    pub fn names_in_files(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.from_files.iter().map(|(name, (_, origin))| (name.as_str(), origin))
    }

    /// What was wrong with the files. Each warning names its file and line.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether a file was left unread for its size. A warning names it.
    pub fn is_past_limit(&self) -> bool {
        self.is_past_limit
    }

    fn read(&mut self, os: &Os, path: &Path, asked_for: bool) {
        match os.files.read(path, FILE_BYTES_MAX) {
            Ok(bytes) => {
                let end = self.warnings.len() + WARNINGS_MAX;
                file::lines(&ringlab_text::decode(&bytes).0).for_each(|line| self.add(path, line));
                if let more @ 1.. = self.warnings.len().saturating_sub(end) {
                    self.warnings.truncate(end);
                    self.warnings.push(format!("{}: and {more} more such warnings", path.display()));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !asked_for => {}
            Err(error) => {
                self.is_past_limit |= error.kind() == io::ErrorKind::FileTooLarge;
                self.warnings.push(format!("{}: not read: {error}", path.display()));
            }
        }
    }

    fn add(&mut self, path: &Path, line: file::Line<'_>) {
        let origin = Origin::File { path: path.to_owned(), line: line.number };
        let Some((name, value)) = line.assignment else {
            return self.warnings.push(format!("{origin}: skipped, as it is not of the form NAME=value"));
        };
        if !line.traps.is_empty() {
            let traps = line.traps.join(" and ");
            self.warnings.push(format!("{origin}: RCCL itself would misread {name}, because of {traps}"));
        }
        self.from_files.entry(name.to_owned()).or_insert_with(|| (value.to_owned(), origin));
    }
}
