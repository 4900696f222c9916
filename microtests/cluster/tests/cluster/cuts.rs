//! Links that are cut.

use std::time::Duration;

use ringlab_fake_cluster::{Outcome, Report, Scenario, Simulation};
use rstest::rstest;

fn run(network: &str, time: &str) -> Report {
    let steps = format!("[{{do: barrier}}, {{do: cut, ranks: 2, time: {time}}}, {{do: all-reduce}}]");
    let text = format!("version: 1\ngpus: 1\nnodes: 3\nnetwork: {network}\nsteps: {steps}");
    Simulation::new(&Scenario::from_yaml(&text, "job.yaml").unwrap(), 0).run().unwrap()
}

#[rstest]
fn a_short_cut_only_holds_the_ranks_up(#[values("plugin", "socket")] network: &str) {
    let report = run(network, "5s");
    assert!(report.outcome == Outcome::Correct && report.time > Duration::from_secs(5), "{report:?}");
    assert_eq!(report.causes, ["the link of node 2 was cut for 5s"]);
}

#[rstest]
fn after_a_lasting_cut_the_others_name_the_rank_beyond_it(#[values("plugin", "socket")] network: &str) {
    let report = run(network, "1h");
    assert_eq!((report.outcome, report.errors.len()), (Outcome::CleanError, 3));
    assert!(report.errors[..2].iter().all(|error| error.message.contains("rank 2 is frozen or cut off")), "{report:?}");
    assert!(report.paths.contains("frozen in call") && report.paths.contains("connect"));
}
