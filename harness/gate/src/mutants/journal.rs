//! The result of each mutant, added as it is found, so that a run can resume and shards can be put together.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mutant::Key;
use super::trial::MutantResult;
use super::{equivalents, patch};
use crate::floors;
use crate::stop::{AtPath, Result};

#[derive(Serialize, Deserialize)]
struct Line {
    fingerprint: u64,
    key: Key,
    #[serde(rename = "fate")]
    result: MutantResult,
}

pub(super) struct Journal {
    path: PathBuf,
    /// A hash of everything that the unit's tests are built from.
    fingerprint: u64,
    current: HashMap<Key, MutantResult>,
    /// The latest result of each mutant, whatever the sources were then.
    latest: HashMap<Key, MutantResult>,
}

impl Journal {
    /// Whether an edit of this file leaves the results of mutants standing. A patch is part of its own mutant's key.
    pub(super) fn ignores(path: &Path) -> bool {
        path.ends_with(equivalents::FILE_NAME) || path == floors::PATH || patch::is_patch(path)
    }

    /// Lines that do not parse, as after a full disk, are passed over: their mutants are tested again.
    pub(super) fn read(path: PathBuf, fingerprint: u64) -> Self {
        let text = fs::read(&path).unwrap_or_default();
        let mut journal = Self { path, fingerprint, current: HashMap::new(), latest: HashMap::new() };
        text.split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .for_each(|line| journal.learn(line));
        journal
    }

    fn learn(&mut self, Line { fingerprint, key, result }: Line) {
        if fingerprint == self.fingerprint {
            self.current.insert(key.clone(), result.clone());
        }
        self.latest.insert(key, result);
    }

    /// The result of a mutant with the sources as they are now.
    pub(super) fn result(&self, key: &Key) -> Option<&MutantResult> {
        self.current.get(key)
    }

    pub(super) fn last_survived(&self, key: &Key) -> bool {
        self.latest.get(key) == Some(&MutantResult::Survived)
    }

    /// The test that caught the mutant last time, whatever the sources were then.
    pub(super) fn last_killer(&self, key: &Key) -> Option<String> {
        match self.latest.get(key)? {
            MutantResult::Caught(test) => Some(test.clone()),
            _ => None,
        }
    }

    /// Makes `test` the first that the mutant meets in this run.
    pub(super) fn suggest_killer(&mut self, key: &Key, test: &str) {
        self.latest.insert(key.clone(), MutantResult::Caught(test.to_owned()));
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.current.remove(key);
    }

    pub(super) fn add(&mut self, key: &Key, result: MutantResult) -> Result<()> {
        let line = Line { fingerprint: self.fingerprint, key: key.clone(), result };
        // Starting with the line end keeps this entry apart from a torn one before it.
        let text = format!("\n{}", serde_json::to_string(&line)?);
        let file = File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).at(&self.path)?;
        self.learn(line);
        Ok(())
    }
}
