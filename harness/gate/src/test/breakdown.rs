//! Counts the listed tests by whether they run and, if not, why.

use indexmap::IndexMap;
use serde::Serialize;

use super::plan::Job;
use crate::binary::Name;
use crate::console;

/// Past this many, disabled tests and those in no category are only counted on the terminal. JSON holds them all.
const NAMES_SHOWN_MAX: usize = 100;

/// The listed tests by kind. `listed` is the total, and each test is counted under the first other field that applies.
#[derive(Default, Serialize)]
pub(crate) struct Breakdown {
    pub(crate) listed: usize,
    pub(crate) selected: usize,
    /// GoogleTest's `DISABLED_` tests. The summary has its own key for those among the selection.
    #[serde(rename = "listed_disabled")]
    pub(crate) disabled: usize,
    /// The `DISABLED_` tests among the selection.
    disabled_tests: Vec<Name>,
    /// For each category, how many tests it leaves out on this hardware.
    pub(crate) left_out: IndexMap<String, usize>,
    /// The number of tests that are in some category but were not selected.
    pub(crate) unselected: usize,
    /// The number of tests that are in no category because an `exclude` names them.
    pub(crate) excluded: usize,
    /// The tests that no category mentions.
    pub(crate) uncategorised: Vec<Name>,
    /// Binaries that were named on the command line, and of which no test is selected.
    #[serde(skip)]
    pub(crate) idle_binaries: Vec<String>,
    #[serde(skip)]
    pub(crate) hardware: String,
}

impl Breakdown {
    pub(crate) fn leave_out(&mut self, category: &str) {
        *self.left_out.entry(category.to_owned()).or_default() += 1;
    }

    pub(crate) fn name_disabled(&mut self, jobs: &[Job]) {
        let all = jobs.iter().flat_map(|job| job.disabled.iter().map(move |test| ((&job.binary.path, test), job)));
        let once: IndexMap<_, _> = all.collect();
        self.disabled_tests = once.into_iter().map(|((_, test), job)| job.binary.named(test)).collect();
    }

    /// A line for each thing that does not run and that the user may have expected to.
    pub(crate) fn omissions(&self) -> String {
        let left_out = self.left_out.iter().map(|(category, &count)| {
            let tests = console::counted(count, "test");
            format!("LEFT OUT   {tests} of the category {category}, which the file excludes on {}\n", self.hardware)
        });
        let idle = self.idle_binaries.iter().filter(|_| self.selected > 0);
        let idle = idle.map(|binary| format!("NOT RUN    {binary}: none of its tests is selected\n"));
        let uncategorised =
            self.uncategorised.iter().take(NAMES_SHOWN_MAX).map(|test| format!("NOT RUN    {test}: in no category\n"));
        let more = self.uncategorised.len().saturating_sub(NAMES_SHOWN_MAX);
        let more = (more > 0).then(|| format!("NOT RUN    {more} more in no category, which --json lists\n"));
        let disabled = self.disabled_tests.iter().take(NAMES_SHOWN_MAX).map(|test| format!("DISABLED   {test}\n"));
        disabled.chain(left_out).chain(idle).chain(uncategorised).chain(more).collect()
    }

    /// One line that adds up to all that was listed, unless every test was selected.
    pub(crate) fn sum(&self) -> String {
        let parts = [
            (self.disabled, "disabled"),
            (self.left_out.values().sum(), "left out on this hardware"),
            (self.unselected, "not asked for"),
            (self.excluded, "excluded"),
            (self.uncategorised.len(), "in no category"),
        ];
        let parts: String =
            parts.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!(", {count} {why}")).collect();
        if parts.is_empty() { parts } else { format!("of {} listed: {} selected{parts}\n", self.listed, self.selected) }
    }
}
