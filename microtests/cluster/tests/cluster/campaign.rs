//! Many seeds, and sweeps.

use std::collections::BTreeSet;
use std::sync::Mutex;

use ringlab_fake_cluster::{BuiltIn, Campaign, Effect, Options, Outcome, Simulation, Source};
use ringlab_input::Shard;
use rstest::rstest;

use crate::scenario;

const WORK: &str = "steps: [{do: all-reduce, bytes: 1K}]";

fn campaign<'a>(text: &str) -> Campaign<'a> {
    Campaign::new(scenario(text), Options::default())
}

#[rstest]
fn a_sweep_finds_nothing(#[values(Effect::Error(None), Effect::Crash, Effect::Hang)] effect: Effect) {
    let summary = campaign(WORK).sweep(effect).run().unwrap();
    assert!(summary.is_ok(), "{:#?}", summary.failures.first());
    assert!(summary.points >= 100 && summary.runs() == summary.points + 1);
    assert!(summary.outcomes[&Outcome::CleanError] >= 50);
}

#[test]
fn a_sweep_has_the_first_second_and_last_use_of_each_call() {
    let summary = Campaign::new(scenario("nodes: 1"), Options::default()).sweep(Effect::Error(None)).run().unwrap();
    let uses = summary.first.unwrap().calls.into_iter().flat_map(|calls| calls.into_values());
    assert_eq!(summary.points, uses.map(|count| count.min(3)).sum::<u64>());
}

#[test]
fn a_run_that_fails_is_not_swept() {
    let summary = campaign("steps: [{do: leak}]").sweep(Effect::Crash).run().unwrap();
    assert_eq!((summary.is_ok(), summary.points, summary.failures[0].fault), (false, 0, None));
}

#[test]
fn a_point_that_fails_is_reported_with_its_fault() {
    // Nothing goes over the network, until shared memory cannot be had.
    let text = "nodes: 1\noptional_faults: [net.isend=corrupt]\nsteps: [{do: all-reduce}]";
    let summary = campaign(text).sweep(Effect::Error(None)).run().unwrap();
    assert!(!summary.is_ok() && summary.first.unwrap().outcome.is_ok());
    assert!(summary.failures.iter().any(|failure| failure.fault.unwrap().to_string() == "memfd_create@0#1=error"));
}

#[test]
fn shards_deal_out_the_seeds() {
    let failing =
        |shard: &str| campaign("steps: [{do: leak}]").seeds(10, 5).shard(shard.parse().unwrap()).run().unwrap();
    let [whole, even, odd, none] = ["0/1", "0/2", "1/2", "5/6"].map(failing);
    let seeds = [&whole, &even, &odd].map(|part| part.failures.iter().map(|one| one.report.seed).collect::<Vec<_>>());
    assert_eq!(seeds, [vec![10, 11, 12, 13, 14], vec![10, 12, 14], vec![11, 13]]);
    assert_eq!(even.trace_hash.wrapping_add(odd.trace_hash), whole.trace_hash);
    assert_eq!((none.runs(), none.is_ok()), (0, false));
}

#[test]
fn shards_of_a_sweep_deal_out_the_points_and_progress_is_told() {
    let seen = Mutex::new(BTreeSet::new());
    let observer = |done, total| _ = seen.lock().unwrap().insert((done, total));
    let part =
        campaign("").sweep(Effect::Crash).shard(Shard::new(1, 40).unwrap()).observed_by(&observer).run().unwrap();
    assert!((2..10).contains(&part.points));
    assert_eq!(seen.lock().unwrap().last(), Some(&(part.runs(), part.runs())));
}

#[test]
fn random_seeds_find_nothing() {
    let summary = Campaign::new(BuiltIn::Random, Options::default()).seeds(0, 100).run().unwrap();
    assert!(summary.is_ok(), "{:#?}", summary.failures.first());
    assert!(summary.outcomes[&Outcome::Correct] >= 10 && summary.outcomes[&Outcome::CleanError] >= 10);
}

#[test]
fn a_random_case_can_be_kept_as_a_file() {
    let mut options = Options::default();
    (options.nodes, options.bytes) = (Some(1), Some(500));
    for seed in 0..30 {
        let drawn = Source::from(BuiltIn::Random).scenario(&options, seed).unwrap();
        let text = drawn.to_yaml(&drawn.machine.name);
        let kept = ringlab_fake_cluster::Scenario::from_yaml(&text, "kept.yaml").unwrap();
        let [before, after] = [&drawn, &kept].map(|scenario| Simulation::new(scenario, seed).run().unwrap());
        assert_eq!(before, after, "{text}");
        assert!(drawn.optional_faults.len() != 1 || before.causes[0].ends_with("fired"), "{text}");
    }
}
