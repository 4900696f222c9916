//! Keeps the logs, the journal and the progress bar of one unit.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use indicatif::ProgressBar;

use super::campaign::Campaign;
use super::journal::Journal;
use super::mutant::Mutant;
use super::trial::MutantResult;
use crate::stop::{AtPath, Result};
use crate::{console, workspace};

pub(super) struct Recorder<'a> {
    pub(super) mutants: &'a [Mutant],
    journal: Mutex<&'a mut Journal>,
    folder: &'a Path,
    bar: ProgressBar,
    /// Whether results go without a line of their own.
    is_quiet: bool,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(campaign: &'a mut Campaign) -> Self {
        let bar = console::progress(&campaign.name, campaign.pending().len());
        let Campaign { mutants, journal, folder, is_of_base, .. } = campaign;
        Self { mutants, journal: Mutex::new(journal), folder, bar, is_quiet: *is_of_base }
    }

    pub(super) fn has_recorded(&self) -> bool {
        self.bar.position() > 0
    }

    /// The test that caught a mutant last time.
    pub(super) fn suspect(&self, number: usize) -> Option<String> {
        self.journal().last_killer(&self.mutants[number].key)
    }

    fn journal(&self) -> MutexGuard<'_, &'a mut Journal> {
        self.journal.lock().expect("the journal cannot panic")
    }

    /// Records the result that `test` gives. `test` gets the path of the mutant's log, which starts with the diff.
    pub(super) fn record(&self, number: usize, test: impl FnOnce(&Path) -> Result<MutantResult>) -> Result<()> {
        let Mutant { name, key, diff, .. } = &self.mutants[number];
        self.bar.set_message(name.clone());
        let brief = name.strip_prefix(&format!("{}:", key.file)).unwrap_or(name);
        let log = self.folder.join(workspace::file_name(&format!("{number}-{brief}")) + ".log");
        fs::create_dir_all(self.folder).and_then(|()| fs::write(&log, diff)).at(&log)?;
        let result = test(&log)?;
        self.bar.inc(1);
        if !self.is_quiet && (self.bar.is_hidden() || result == MutantResult::Survived) {
            let (done, all) = (self.bar.position(), self.bar.length().unwrap_or_default());
            console::say(format!("[{done}/{all}] {} {name}", result.word()));
        }
        self.journal().add(key, result)
    }
}

/// Adds to a mutant's log why it is unviable.
pub(super) fn log_unviable(log: &Path, why: &str) -> Result<MutantResult> {
    let text = fs::read_to_string(log).at(log)?;
    fs::write(log, format!("{text}\n{why}\n")).at(log).map(|()| MutantResult::Unviable)
}
