//! Windows and growth, with the simulator as their driver and its checkers as the judge.

use ringlab_fake_cluster::{Campaign, Effect, Options, Outcome, Report, Scenario, Simulation};
use rstest::rstest;

fn scenario(text: &str) -> Scenario {
    Scenario::from_yaml(&format!("{{version: 1, {text}}}"), "case").unwrap()
}

#[track_caller]
fn run(text: &str, outcome: Outcome) -> Report {
    let report = Simulation::new(&scenario(text), 1).run().unwrap();
    assert_eq!(report.outcome, outcome, "{:?} {:?}", report.findings, report.errors);
    report
}

#[rstest]
fn every_access_is_right(
    #[values("put, bytes: 600K", "get, bytes: 300K, private: true", "put-signal, on_stream: true", "atomic, peer: 0")]
    step: &str,
    #[values("device: host, network: socket", "device: gpu")] place: &str,
    #[values(false, true)] late: bool,
) {
    run(&format!("gpus: 2, {place}, steps: [{{do: {step}, late: {late}}}]"), Outcome::Correct);
}

#[rstest]
#[case::a_crash("crash")]
#[case::a_hang("hang")]
#[case::an_abort("abort")]
fn a_rank_that_is_lost_during_a_transfer_is_named(#[case] ending: &str) {
    let steps = format!("{{do: {ending}, ranks: 1, after: 50ms}}, {{do: put-signal, late: true, repeat: 3}}");
    let report = run(&format!("gpus: 2, steps: [{steps}]"), Outcome::CleanError);
    let survivors = report.errors.iter().filter(|error| error.rank != 1);
    assert_eq!(survivors.filter(|error| error.message.contains("rank 1")).count(), 3, "{:?}", report.errors);
}

#[rstest]
fn a_communicator_grows(#[values(1, 3)] joiners: usize, #[values("host", "gpu")] device: &str) {
    let grow = format!("{{do: grow, joiners: {joiners}, steps: [{{do: all-reduce}}, {{do: put}}]}}");
    run(&format!("gpus: 2, device: {device}, steps: [{grow}]"), Outcome::Correct);
}

#[rstest]
#[case::on_two_hosts("gpus: 1, steps: [{do: put-signal}]")]
#[case::on_one_host("gpus: 2, nodes: 1, steps: [{do: get}]")]
#[case::growth("gpus: 3, nodes: 1, steps: [{do: grow}]")]
fn no_failed_call_does_harm(#[case] text: &str) {
    let summary = Campaign::new(scenario(text), Options::default()).sweep(Effect::Error(None)).run().unwrap();
    assert!(summary.is_ok() && summary.points > 50, "{:#?}", summary.failures.first());
}
