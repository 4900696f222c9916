//! One unit's share of a run: its mutants, and what is known of them.

use std::collections::HashSet;
use std::path::PathBuf;

use super::comparison::Comparison;
use super::equivalents::Equivalents;
use super::journal::Journal;
use super::mutant::Mutant;
use super::summary::UnitSummary;
use super::trial::MutantResult;

pub(super) struct Campaign {
    pub(super) name: String,
    /// What messages call the unit's tests.
    pub(super) tests_name: String,
    pub(super) floor: Option<f64>,
    pub(super) mutants: Vec<Mutant>,
    /// The positions in `mutants` of the selected mutants.
    pub(super) selected: Vec<usize>,
    /// The positions of the mutants on lines that no test reaches, going by the given coverage.
    pub(super) unreached: HashSet<usize>,
    pub(super) comparison: Comparison,
    /// Whether the campaign is of the unit before a change, where a survivor is no finding.
    pub(super) is_of_base: bool,
    pub(super) equivalents: Equivalents,
    pub(super) journal: Journal,
    /// The folder of the journal and the logs.
    pub(super) folder: PathBuf,
}

impl Campaign {
    pub(super) fn selection(&self) -> impl Iterator<Item = &Mutant> {
        self.selected.iter().map(|&index| &self.mutants[index])
    }

    /// How many of the selected mutants have a result in the journal.
    pub(super) fn resumed(&self) -> usize {
        self.selected.iter().filter(|&&index| self.result(index).is_some()).count()
    }

    /// The selected mutants that are still to be tested.
    pub(super) fn pending(&self) -> Vec<usize> {
        let is_pending = |index: &usize| self.result(*index).is_none() && !self.unreached.contains(index);
        self.selected.iter().copied().filter(is_pending).collect()
    }

    pub(super) fn judge_all(&self, failure: &Option<String>) -> UnitSummary {
        self.judge(0..self.mutants.len(), self.floor, failure)
    }

    /// The verdict on the selected mutants. The floor applies only if they are all the unit's, and not a change's.
    pub(super) fn judge_selection(&self, is_of_change: bool, failure: &Option<String>) -> UnitSummary {
        let is_complete = !is_of_change && self.selected.len() == self.mutants.len();
        let mut summary = self.judge(self.selected.iter().copied(), self.floor.filter(|_| is_complete), failure);
        if is_of_change {
            summary.refuse_unreached();
            summary.add_comparison(&self.comparison, &self.mutants);
        }
        summary
    }

    fn result(&self, index: usize) -> Option<&MutantResult> {
        self.journal.result(&self.mutants[index].key)
    }

    fn judge(&self, indices: impl Iterator<Item = usize>, floor: Option<f64>, failure: &Option<String>) -> UnitSummary {
        let Equivalents { path, entries } = &self.equivalents;
        let mut summary = UnitSummary::new(&self.name, path.clone());
        summary.problems.extend(failure.clone());
        let stale = entries.iter().filter(|entry| self.mutants.iter().all(|mutant| mutant.key != entry.key));
        summary.problems.extend(stale.map(|entry| format!("{}: this entry matches no mutant any more", entry.place)));
        for index in indices {
            let mutant = &self.mutants[index];
            match (self.result(index), entries.iter().find(|entry| entry.key == mutant.key)) {
                (None, None) if self.unreached.contains(&index) => summary.count_unreached(mutant),
                (None, listed) if self.unreached.contains(&index) => {
                    summary.count(mutant, Some(&MutantResult::Survived), listed);
                }
                (result, listed) => summary.count(mutant, result, listed),
            }
        }
        summary.conclude(&self.tests_name, floor, self.mutants.iter().filter(|mutant| !mutant.is_bug()).count())
    }
}
