//! A program with no test framework. It is one test, and its exit status is the verdict.

use std::ops::ControlFlow;
use std::time::Instant;

use super::{Batch, BatchResult, Binary, Case, Verdict};
use crate::process::{self, Ending};
use crate::stop::Result;

pub(super) fn run(binary: &Binary, batch: &Batch, on_case: &dyn Fn(&Case) -> ControlFlow<()>) -> Result<BatchResult> {
    let start = Instant::now();
    let (ending, output) = process::run_for_excerpt(binary.command(batch.setup, &[""; 0]), batch.run_options)?;
    if ending == Ending::TimedOut {
        return Ok(BatchResult {
            ending,
            cases: Vec::new(),
            running: batch.tests.to_vec(),
            output,
            is_complete: false,
        });
    }
    let verdict = if ending.success() { Verdict::Passed } else { Verdict::Failed(ending.to_string()) };
    let case = Case::new(&binary.name, verdict, start.elapsed(), output);
    // The program has ended, so there is nothing left to cut short.
    let _ = on_case(&case);
    Ok(BatchResult { ending, cases: vec![case], running: Vec::new(), output: String::new(), is_complete: true })
}
