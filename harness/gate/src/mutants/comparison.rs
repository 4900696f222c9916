//! Whether a change has weakened a unit's tests.
//!
//! The tests that the change removed or altered meet the mutants of the unchanged lines, as both were before it. Each
//! mutant that they catch there must still be caught. So a mutant that has always survived fails nothing.

use std::collections::{HashMap, HashSet};

use super::campaign::Campaign;
use super::trial::MutantResult;

/// Mutants are given by their positions in the campaign.
#[derive(Default)]
pub(super) struct Comparison {
    /// Whether the change removed or altered any of the unit's tests.
    pub(super) is_needed: bool,
    /// The mutants that the changed tests have yet to meet as they were.
    pub(super) untried: Vec<usize>,
    /// The mutants that a changed test caught as it was, each with that test.
    pub(super) caught: HashMap<usize, String>,
    /// Why the tests could not be run as they were.
    pub(super) obstacle: Option<String>,
}

impl Campaign {
    /// Selects the mutants that were caught in `base`, ahead of any that are still pending.
    pub(super) fn select_caught_in(&mut self, base: &Campaign) {
        let left: HashSet<_> = base.pending().into_iter().map(|number| &base.mutants[number].key).collect();
        let compared: HashSet<_> = base.selection().map(|mutant| &mutant.key).collect();
        let mut selected = Vec::new();
        for number in std::mem::take(&mut self.comparison.untried) {
            let key = &self.mutants[number].key;
            match base.journal.result(key) {
                Some(MutantResult::Caught(test)) if compared.contains(key) => {
                    self.journal.suggest_killer(key, test);
                    self.comparison.caught.insert(number, test.clone());
                    selected.push(number);
                }
                _ => self.comparison.untried.extend(left.contains(key).then_some(number)),
            }
        }
        self.selected.splice(..0, selected);
    }
}
