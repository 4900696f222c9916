//! The workspace as it was before a change, where the tests that the change altered show what they used to catch.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use cargo_metadata::Package;

use super::changed_tests::ChangedTests;
use super::snapshot::Snapshot;
use crate::change::Change;
use crate::mutants::campaign::Campaign;
use crate::mutants::equivalents::Equivalents;
use crate::mutants::journal::Journal;
use crate::mutants::mutant::{Key, Mutant};
use crate::private_build::hash;
use crate::stop::{Result, Stop};
use crate::workspace::{self, Unit, Workspace};

pub(super) struct Base {
    pub(super) workspace: Workspace,
    pub(super) snapshot: Snapshot,
    _lock: File,
}

impl Base {
    /// Undoes `change` in a copy of `snapshot`, which is of `workspace`.
    pub(super) fn restore(workspace: &Workspace, snapshot: &Snapshot, change: &Change) -> Result<Self> {
        let mut snapshot = snapshot.clone();
        for path in change.paths.iter().map(Path::new) {
            snapshot.revert(&workspace.root, path, change.before(path)?);
        }
        let (folder, _lock) = workspace::claim(&workspace.output("mutants-base"))?;
        let tree = folder.join("tree");
        snapshot.restore(&tree)?;
        let workspace = Workspace { target: workspace.target.clone(), ..Workspace::round(&tree).map_err(unreadable)? };
        Ok(Self { workspace, snapshot, _lock })
    }

    /// Today's `unit`, with its packages as they were.
    pub(super) fn unit<'a>(&'a self, unit: Unit<'a>) -> Result<Unit<'a>> {
        let earlier = |package: &Package| {
            let found = self.workspace.packages.iter().find(|earlier| earlier.name == package.name);
            found.ok_or_else(|| Stop::Failed(format!("there was no package {}", package.name)))
        };
        Ok(Unit { code: earlier(unit.code)?, tests: unit.tests.map(earlier).transpose()?, ..unit })
    }

    /// A campaign of the mutants that `today` has yet to compare, and that `unit` already had. Keys are the same in both.
    pub(super) fn campaign(&self, unit: Unit, tests: &ChangedTests, today: &Campaign) -> Result<Campaign> {
        let mutants = super::generated(&self.workspace, &self.snapshot, unit).map_err(unreadable)?;
        let numbers: HashMap<_, _> = mutants.iter().map(|mutant| &mutant.key).zip(0..).collect();
        // Lookalikes are told apart by counting, so a key may name another of them once their number has changed.
        let (before, now) = (lookalikes(&mutants), lookalikes(&today.mutants));
        let keys = today.comparison.untried.iter().map(|&number| &today.mutants[number].key);
        let keys = keys.filter(|key| before.get(&text_of(key)) == now.get(&text_of(key)));
        let selected = keys.filter_map(|key| numbers.get(key).copied()).collect();
        let sources = self.snapshot.fingerprint(&self.workspace.inputs(unit), Journal::ignores);
        let folder = today.folder.join("base");
        Ok(Campaign {
            name: format!("{} before the change", today.name),
            tests_name: today.tests_name.clone(),
            floor: None,
            mutants,
            selected,
            unreached: Default::default(),
            comparison: Default::default(),
            is_of_base: true,
            equivalents: Equivalents { path: today.equivalents.path.clone(), entries: Vec::new() },
            journal: Journal::read(folder.join("journal.jsonl"), hash((sources, unit.filter, tests))),
            folder,
        })
    }
}

/// A base that cargo cannot read is no fault of the change, which may well mend it.
fn unreadable(stop: Stop) -> Stop {
    match stop {
        Stop::Unusable(why) => Stop::Failed(why.to_string()),
        other => other,
    }
}

fn text_of(key: &Key) -> [&str; 3] {
    [&key.file, &key.mutant, &key.line]
}

/// How many mutants have each text.
fn lookalikes(mutants: &[Mutant]) -> HashMap<[&str; 3], usize> {
    let mut counts = HashMap::new();
    mutants.iter().for_each(|mutant| *counts.entry(text_of(&mutant.key)).or_default() += 1);
    counts
}
