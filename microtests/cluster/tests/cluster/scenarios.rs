//! The core passes the built-in and the shipped scenarios.

use std::sync::Arc;

use ringlab_fake_cluster::{
    BuiltIn, Collective, DataType, Machine, Network, Op, Options, Outcome, Report, Scenario, Simulation, Source,
    Transfer,
};
use rstest::rstest;

use crate::{expect, run, scenario};

fn built_in(which: BuiltIn, seed: u64, change: impl FnOnce(&mut Options)) -> Report {
    let mut options = Options::default();
    (options.machine, options.bytes) = (Some(Arc::new(Machine::default().with_gpus(3))), Some(6000));
    change(&mut options);
    Simulation::new(&Source::from(which).scenario(&options, seed).unwrap(), seed).run().unwrap()
}

#[rstest]
#[case(BuiltIn::Collectives, Outcome::Correct, 0)]
#[case(BuiltIn::Split, Outcome::Correct, 0)]
#[case(BuiltIn::Abort, Outcome::CleanError, 5)]
#[case(BuiltIn::Mismatch, Outcome::CleanError, 6)]
fn a_built_in_passes_on_either_network(#[case] which: BuiltIn, #[case] outcome: Outcome, #[case] errors_min: usize) {
    for (seed, network) in (0..4).zip([Network::Plugin, Network::Socket].into_iter().cycle()) {
        let report = built_in(which, seed, |options| options.network = Some(network));
        expect(&report, outcome);
        assert!(report.errors.len() >= errors_min);
        assert_eq!(report.calls[0].contains_key("net.isend"), network == Network::Plugin);
    }
}

#[test]
fn every_preset_with_a_gpu_passes() {
    for machine in Machine::preset_names().map(|name| Machine::load(name).unwrap()).filter(|one| one.gpu_count() > 0) {
        let report =
            built_in(BuiltIn::Collectives, 0, |options| options.machine = Some(Arc::new(machine.with_gpus(9))));
        expect(&report, Outcome::Correct);
        assert_eq!(report.ranks, 2 * machine.gpu_count().min(9));
    }
}

#[rstest]
#[case(Collective::AllReduce, 6000, 6 * 6000)]
#[case(Collective::AllReduce, 7, 6 * 7)]
#[case(Collective::AllReduce, 0, 0)]
#[case(Collective::AllGather, 6020, 6 * 6000)]
#[case(Collective::ReduceScatter, 6000, 6000)]
#[case(Collective::Gather, 4, 6 * 4)]
fn bytes_are_those_of_the_largest_buffer(#[case] collective: Collective, #[case] bytes: u64, #[case] checked: u64) {
    let report = built_in(BuiltIn::Collectives, 0, |options| {
        (options.collective, options.bytes) = (Some(collective), Some(bytes))
    });
    expect(&report, Outcome::Correct);
    assert_eq!((report.calls_checked, report.bytes_checked), (12, checked));
}

/// With 19 ranks, only some of them add to each element of a narrow float.
#[rstest]
fn the_checker_and_the_core_agree_on_every_reduction(#[values(1, 3, 19)] nodes: usize) {
    let mut scenario = Scenario::new(Machine::default().with_gpus(1), nodes);
    for (datatype, op) in DataType::WITH_FNUZ.into_iter().flat_map(|datatype| Op::ALL.map(|op| (datatype, op))) {
        let transfer = Transfer::collective(Collective::AllReduce).count(50).of(datatype).op(op);
        scenario = scenario.step(transfer).step(transfer.inexact().in_place());
    }
    expect(&Simulation::new(&scenario, 0).run().unwrap(), Outcome::Correct);
}

#[rstest]
fn every_survivor_names_a_rank_that_ends(
    #[values("crash", "hang", "abort")] ending: &str,
    #[values("before_init", "steps")] when: &str,
    #[values(0, 3)] rank: usize,
) {
    let report = run(&format!("{when}: [{{do: {ending}, ranks: {rank}}}]"));
    expect(&report, Outcome::CleanError);
    let survivors = report.errors.iter().filter(|error| error.rank != rank);
    assert_eq!(survivors.filter(|error| error.message.contains(&format!("rank {rank}"))).count(), 3);
}

#[test]
fn a_rank_that_freezes_after_a_split_is_named_in_the_other_half_too() {
    let report = run("nodes: 3\nsteps: [{do: split, colors: 2, steps: [{do: hang, ranks: 2}]}]");
    expect(&report, Outcome::CleanError);
    assert_eq!(report.causes, ["ranks 4-5 froze"]);
    let report = run("steps: [{do: hang, ranks: 2, after: 1s}, {do: split, colors: 2, steps: [{do: idle, time: 2s}]}]");
    expect(&report, Outcome::CleanError);
    assert_eq!(report.errors.iter().filter(|error| error.message.contains("rank 2")).count(), 3);
}

#[test]
fn ranks_with_different_settings_are_refused_cleanly() {
    let report = run("before_init: [{do: set, ranks: 1, environment: {NCCL_BUFFSIZE: 1024}}]");
    expect(&report, Outcome::CleanError);
    assert!(report.errors.len() == 4 && report.errors[0].message.contains("NCCL_BUFFSIZE=1024"));
}

#[rstest]
#[case("leak", Outcome::Leak)]
#[case("deadlock", Outcome::Hang)]
#[case("training-step", Outcome::Correct)]
#[case("one-sided", Outcome::Correct)]
#[case("grow", Outcome::Correct)]
fn a_shipped_scenario_does_what_it_says(#[case] name: &str, #[case] outcome: Outcome) {
    let path = format!("{}/../../fakes/cluster/scenarios/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    expect(&Simulation::new(&Scenario::from_file(path).unwrap(), 0).run().unwrap(), outcome);
}

#[test]
fn one_seed_gives_one_run_and_another_gives_another() {
    let [first, again, other] = [1, 1, 2].map(|seed| built_in(BuiltIn::Split, seed, |_| ()));
    assert_eq!(first, again);
    assert_ne!(first.trace_hash, other.trace_hash);
}

#[test]
fn the_log_has_every_ranks_lines_with_their_times() {
    let log = run("environment: {NCCL_DEBUG: INFO}").log;
    assert_eq!(log.lines().filter(|line| line.starts_with("[0.0") && line.ends_with("Init COMPLETE")).count(), 4);
}

#[test]
fn the_trace_has_a_track_for_each_rank_and_marks_faults() {
    let scenario = scenario("faults: ['mmap@3#1=delay:1ms']\nsteps: [{do: broadcast, count: 8, root: last}]");
    let report = Simulation::new(&scenario, 0).with_trace().run().unwrap();
    assert_eq!(report.trace_hash, Simulation::new(&scenario, 0).run().unwrap().trace_hash);
    let trace: serde_json::Value = serde_json::from_str(&report.trace.unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let track = &events.iter().find(|event| event["args"]["name"] == "rank 3").unwrap()["tid"];
    let names = |category: &str| -> Vec<_> {
        let own = events.iter().filter(|event| event["tid"] == *track && event["cat"] == category);
        own.map(|event| event["name"].as_str().unwrap()).collect()
    };
    assert_eq!(names("rank"), ["init", "broadcast of 8 int32 with root 3", "barrier", "destroy"]);
    assert_eq!(names("fault"), ["mmap=delay"]);
    assert_eq!(names("seam").len() as u64 + 1, report.calls[3].values().sum::<u64>());
}

#[rstest]
#[case::f8_one_rank_on_each_partition_of_a_gpu("mi300x-8-cpx", 4)]
#[case::f10_one_rank_under_wsl2("wsl2", 1)]
fn a_communicator_works_on_a_machine_of_a_field_report(#[case] preset: &str, #[case] ranks: usize) {
    let text =
        format!("version: 1\nmachine: {preset}\ngpus: {ranks}\nnodes: 1\ndevice: gpu\nsteps: [{{do: all-reduce}}]");
    let report = Simulation::new(&Scenario::from_yaml(&text, "job.yaml").unwrap(), 0).run().unwrap();
    expect(&report, Outcome::Correct);
    assert_eq!(report.ranks, ranks);
}
