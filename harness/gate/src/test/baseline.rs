//! A unit's tests on its real code, which must pass before its coverage or its mutants mean anything.

use std::path::Path;

use super::plan::{Job, Plan, Selection};
use super::summary::{Run, Tally};
use crate::binary::Binary;
use crate::console;
use crate::stop::{Result, Stop};
use crate::workspace::Workspace;

/// Every test of a unit's `binaries`, or those that `filter` selects. Any category files lie under `root`, which may be a
/// copy of the workspace.
///
/// There is no job only for a unit that has no test, in a workspace without categories.
pub(crate) fn plan(workspace: &Workspace, binaries: &[Binary], root: &Path, filter: Option<&str>) -> Result<Vec<Job>> {
    let selection = Selection::of_filter(filter);
    let mut plan = Plan::new(&selection);
    if workspace.uses_categories() {
        plan.add_from_folder(binaries, &root.join("categories"))?;
        return plan.into_jobs();
    }
    plan.add_uncategorised(binaries)?;
    Ok(plan.finish().jobs)
}

/// Demands that `runs` ran some test and failed none. `tests` names them, as in "the microtests of net".
pub(crate) fn judge(tests: &str, runs: &[Run]) -> Result<()> {
    let tally = Tally::of(runs);
    if tally.failed > 0 {
        console::say(tally.failures_text());
        return Err(Stop::Failed(format!("{tests} fail: {}", tally.counts())));
    }
    if tally.passed + tally.known_bugs == 0 {
        return Err(Stop::Failed(format!("{tests} run no test: {}", tally.counts())));
    }
    Ok(())
}
