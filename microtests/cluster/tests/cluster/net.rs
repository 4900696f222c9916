//! The shipped scenarios of the NET transport.

use std::collections::BTreeSet;

use ringlab_fake_cluster::{Campaign, Effect, Options, Outcome, Scenario, Simulation};
use ringlab_net::Path;
use rstest::rstest;

use crate::{expect, run, scenario};

const PROOFS: [&str; 12] = [
    "dmabuf-cumem",
    "dmabuf-hsa",
    "flush-flag",
    "gdr",
    "gdrcopy",
    "graph-buffer",
    "hdp-flush",
    "offload",
    "pinned",
    "pool",
    "pxn",
    "user-buffer",
];

fn shipped(name: &str) -> Scenario {
    Scenario::from_file(format!("{}/../../fakes/cluster/scenarios/net/{name}.yaml", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[test]
fn every_path_is_reached_from_a_communicator() {
    let mut proven = BTreeSet::new();
    for name in PROOFS {
        println!("{name}");
        let scenario = shipped(name);
        (0..3).for_each(|seed| expect(&Simulation::new(&scenario, seed).run().unwrap(), Outcome::Correct));
        proven.extend(scenario.must_log);
    }
    assert_eq!(proven, Path::ALL.map(|(name, _)| format!("NET path taken: {name}")).into());
}

#[rstest]
#[case("no-flush", Outcome::WrongData)]
#[case("no-deregistration", Outcome::Leak)]
fn leaving_out_a_call_fails_the_simulation(#[case] name: &str, #[case] outcome: Outcome) {
    let mut scenario = shipped(name);
    expect(&Simulation::new(&scenario, 0).run().unwrap(), outcome);
    scenario.environment.remove("FAKE_NET_IGNORE");
    expect(&Simulation::new(&scenario, 0).run().unwrap(), Outcome::Correct);
}

#[test]
fn a_path_that_is_not_taken_is_an_error_unless_a_fault_is_planned() {
    let text = "environment: {NCCL_DEBUG: INFO}\nmust_log: [Init COMPLETE, 'NET path taken: gdr']\n";
    let report = run(text);
    expect(&report, Outcome::Error);
    assert_eq!(report.findings, ["no rank logged \"NET path taken: gdr\""]);
    for key in ["faults", "optional_faults"] {
        expect(&run(&format!("{text}{key}: ['mmap@0#1=delay:1ms']")), Outcome::Correct);
    }
    let written = scenario(text).to_yaml("mi300x-8");
    assert_eq!(Scenario::from_yaml(&written, "job.yaml").unwrap().must_log, scenario(text).must_log);
}

#[rstest]
fn a_sweep_with_gpu_buffers_finds_nothing(#[values("flush-flag", "graph-buffer")] name: &str) {
    let summary = Campaign::new(shipped(name), Options::default()).sweep(Effect::Error(None)).run().unwrap();
    let failures: Vec<_> =
        summary.failures.iter().map(|one| (one.fault.map(|f| f.to_string()), &one.report.findings)).collect();
    assert!(summary.is_ok() && summary.points >= 100, "{} points: {failures:#?}", summary.points);
}

#[test]
fn a_connection_that_fails_while_the_stream_waits_frees_nothing_too_early() {
    let text = "version: 1\nmachine: mi300a-4\ndevice: gpu\nfaults: ['net.regMr@0#2=error']\nsteps: [{do: all-reduce}]";
    for seed in 0..4 {
        let scenario = Scenario::from_yaml(text, "job.yaml").unwrap();
        expect(&Simulation::new(&scenario, seed).run().unwrap(), Outcome::CleanError);
    }
}

#[test]
fn random_scenarios_draw_offload_and_can_be_saved_with_it() {
    let (source, mut options) =
        (ringlab_fake_cluster::Source::from(ringlab_fake_cluster::BuiltIn::Random), Options::default());
    options.bytes = Some(512);
    let draws = (0..300).map(|seed| (source.scenario(&options, seed).unwrap(), seed));
    let mut with_offload = draws.filter(|(scenario, _)| scenario.machine.network.net.unpack);
    assert!(with_offload.any(|(drawn, seed)| {
        let saved = Scenario::from_yaml(&drawn.to_yaml(&drawn.machine.name), "job.yaml").unwrap();
        let report = Simulation::new(&saved, seed).run().unwrap();
        report.outcome.is_ok() && report.calls.iter().any(|calls| calls.contains_key("net.getDeviceMr"))
    }));
}
