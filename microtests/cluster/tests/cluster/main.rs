//! Microtests of the simulator.

mod buffers;
mod campaign;
mod causes;
mod checkers;
mod coll_net;
mod cuts;
mod files;
mod found;
mod minimize;
mod net;
mod scenarios;
mod verdicts;

use ringlab_base::{Blame, Error, ErrorKind, Reason};
use ringlab_fake_cluster::{Outcome, Report, Scenario, Simulation};

/// A scenario on two nodes of two ranks. The text is the rest of its file.
fn scenario(text: &str) -> Scenario {
    Scenario::from_yaml(&format!("version: 1\ngpus: 2\n{text}"), "job.yaml").unwrap()
}

fn run(text: &str) -> Report {
    Simulation::new(&scenario(text), 0).run().unwrap()
}

fn blame(reason: Reason, rank: usize) -> Error {
    Error::new(ErrorKind::Remote, "no").with_blame(Blame::new(reason, [rank]))
}

/// Every rank that is left after the steps fails with `error`.
fn failing(text: &str, error: Error) -> Report {
    Simulation::new(&scenario(text), 0).with_program(async move |_, _| Err(error.clone())).run().unwrap()
}

#[track_caller]
fn expect(report: &Report, outcome: Outcome) {
    let Report { seed, causes, findings, errors, .. } = report;
    assert_eq!(report.outcome, outcome, "seed {seed}: {causes:#?} {findings:#?} {errors:#?}");
}
