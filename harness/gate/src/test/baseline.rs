//! A unit's microtests on its real code, which must pass before its coverage or its mutants mean anything.

use std::path::Path;

use super::plan::{Job, Plan, Selection};
use super::summary::{Run, Tally};
use crate::binary::Binary;
use crate::console;
use crate::stop::{Result, Stop};

/// Every category of a unit's `binaries`, whose files lie under `root`.
pub(crate) fn plan(binaries: &[Binary], root: &Path) -> Result<Vec<Job>> {
    let everything = Selection::default();
    let mut plan = Plan::new(&everything);
    plan.add_from_folder(binaries, &root.join("categories"))?;
    plan.into_jobs()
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
