//! The checked-in list of a unit's mutants that no test can tell from the real code.

use std::path::{Path, PathBuf};

use ringlab_input::yaml::{self, Spanned};
use serde::Deserialize;

use super::mutant::Key;
use crate::keys::{self, Version1};
use crate::stop::Result;

pub(super) const FILE_NAME: &str = "equivalent_mutants.yaml";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Version1,
    equivalent: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    file: String,
    mutant: Spanned<String>,
    line: String,
    occurrence: Option<usize>,
    /// The one architecture on which the entry holds, as Rust names it.
    only_on: Option<String>,
    reason: Option<String>,
}

pub(super) struct Equivalent {
    pub(super) key: Key,
    pub(super) reason: String,
    /// The file and line of the entry.
    pub(super) place: String,
}

pub(super) struct Equivalents {
    /// The list's path, from the root.
    pub(super) path: PathBuf,
    pub(super) entries: Vec<Equivalent>,
}

impl Equivalents {
    pub(super) fn read(root: &Path, path: PathBuf) -> Result<Self> {
        let file: File = keys::read_if_present(&root.join(&path))?;
        let here = |entry: &Entry| entry.only_on.as_deref().is_none_or(|name| name.trim() == std::env::consts::ARCH);
        let written = file.equivalent.into_iter().flatten().filter(here);
        let entries = written.map(|Entry { file, mutant, line, occurrence, reason, .. }| {
            let reason = reason.as_deref().unwrap_or_default().trim().to_owned();
            if reason.is_empty() {
                return Err(yaml::invalid_at(&mutant, "this entry needs a `reason`").in_file(path.display()).into());
            }
            let place = format!("{}: line {}", path.display(), mutant.line);
            let [file, mutant, line] = [file, mutant.value, line].map(|text| text.trim().to_owned());
            Ok(Equivalent { key: Key { file, mutant, line, occurrence: occurrence.unwrap_or(1) }, reason, place })
        });
        Ok(Self { entries: entries.collect::<Result<_>>()?, path })
    }
}

/// The entry that would list `key`, with its reason left for the author.
pub(super) fn entry_for(key: &Key) -> String {
    // JSON's strings are YAML's too.
    let [file, mutant, line] = [&key.file, &key.mutant, &key.line].map(|text| serde_json::Value::from(text.as_str()));
    let occurrence = if key.occurrence > 1 { format!("  occurrence: {}\n", key.occurrence) } else { String::new() };
    format!("- file: {file}\n  mutant: {mutant}\n  line: {line}\n{occurrence}  reason:\n")
}
