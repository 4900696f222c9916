//! Cutting a failing scenario down.

use std::time::Duration;

use ringlab_fake_cluster::{Minimized, Outcome, Scenario, Simulation};
use rstest::rstest;

/// Twelve ranks and twelve steps that pass, with some that do not in their middle.
fn minimized(keys: &str, failing: &str) -> Minimized {
    let usual =
        "{do: all-reduce, bytes: 1K}, {do: broadcast, root: 9}, {do: split, colors: 2, steps: [{do: barrier}]},";
    let text = format!("version: 1\ngpus: 4\nnodes: 3\n{keys}\nsteps: [{usual} {usual} {failing} {usual}]");
    let scenario = Scenario::from_yaml(&text, "job.yaml").unwrap();
    let report = Simulation::new(&scenario, 3).run().unwrap();
    let minimized = Minimized::of(&scenario, &report, Duration::from_secs(600));
    let again = Scenario::from_yaml(&minimized.scenario.to_yaml("mi300x-8"), "small.yaml").unwrap();
    assert_eq!(Simulation::new(&again, minimized.report.seed).run().unwrap().symptom(), report.symptom());
    minimized
}

#[rstest]
#[case::a_leak("{do: leak, ranks: 7},", Outcome::Leak, 1, 1)]
#[case::a_leak_in_a_child(
    "{do: split, colors: 3, steps: [{do: all-gather}, {do: leak, ranks: 2}]},",
    Outcome::Leak,
    1,
    1
)]
#[case::a_receive_with_no_send("{do: recv, ranks: 10, peer: self-5, type: float16, repeat: 3},", Outcome::Hang, 2, 1)]
fn only_what_the_failure_needs_is_left(
    #[case] failing: &str,
    #[case] outcome: Outcome,
    #[case] ranks: usize,
    #[case] steps: usize,
) {
    let minimized = minimized("environment: {NCCL_ALGO: Ring}\nfaults: ['mmap@5#1=delay:1ms']", failing);
    assert_eq!((minimized.report.outcome, minimized.report.ranks, minimized.steps()), (outcome, ranks, steps));
    assert!(minimized.scenario.environment.is_empty() && minimized.scenario.faults.is_empty());
}

#[test]
fn a_fault_that_is_needed_follows_its_rank() {
    let minimized = minimized("faults: ['net.isend@7#2+=corrupt']", "");
    let Minimized { scenario, report, .. } = &minimized;
    assert_eq!((scenario.faults.len(), scenario.nodes, report.ranks), (1, 2, 2), "{}", scenario.to_yaml(""));
    assert!(minimized.steps() <= 2);
}

#[test]
fn with_no_time_the_scenario_stays_as_it_is() {
    let scenario = Scenario::from_yaml("version: 1\ngpus: 1\nsteps: [{do: barrier}, {do: leak}]", "job.yaml").unwrap();
    let minimized = Minimized::of(&scenario, &Simulation::new(&scenario, 0).run().unwrap(), Duration::ZERO);
    assert_eq!((minimized.report.ranks, minimized.steps()), (2, 2));
}
