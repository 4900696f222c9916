//! Whole clusters whose network computes.

use ringlab_fake_cluster::{BuiltIn, Campaign, Effect, Options, Outcome, Report, Scenario, Simulation, Source};
use rstest::rstest;

use crate::{expect, run};

const ON: &str = "environment: {NCCL_COLLNET_ENABLE: 1, NCCL_BUFFSIZE: 1024, RINGLAB_TIMEOUT: 10}";

fn shipped(name: &str) -> Scenario {
    Scenario::from_file(format!("{}/../../fakes/cluster/scenarios/{name}.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn uses(report: &Report, call: &str) -> u64 {
    report.calls.iter().filter_map(|calls| calls.get(call)).sum()
}

#[rstest]
#[case("coll-net", "goes by CollNetDirect")]
#[case("coll-net-chain", "goes by CollNetChain")]
#[case("coll-net-fallback", "falling back to NET")]
#[case("coll-net-gpu", "receive slots for GPU buffers lie in GPU memory, as a DMA-BUF from cuMem")]
#[case("coll-net-gdrcopy", "receive slots for GPU buffers lie in GPU memory, by address")]
#[case("coll-net-pinned", "receive slots for GPU buffers lie in pinned host memory")]
#[case("coll-net-registered", "a collective uses registered buffers in place")]
fn a_shipped_scenario_takes_its_path(#[case] name: &str, #[case] line: &str) {
    let scenario = shipped(name).variable("NCCL_DEBUG", "INFO").variable("NCCL_DEBUG_SUBSYS", "INIT,COLL,NET");
    for seed in 0..2 {
        let report = Simulation::new(&scenario, seed).run().unwrap();
        expect(&report, Outcome::Correct);
        assert!(report.log.matches(line).count() >= report.ranks, "{}", report.log);
    }
}

#[rstest]
#[case("coll-net-no-flush", Outcome::WrongData)]
#[case("coll-net-no-deregistration", Outcome::Leak)]
fn leaving_out_a_call_fails_the_simulation(#[case] name: &str, #[case] outcome: Outcome) {
    let mut scenario = shipped(name);
    expect(&Simulation::new(&scenario, 0).run().unwrap(), outcome);
    scenario.environment.remove("FAKE_NET_IGNORE");
    expect(&Simulation::new(&scenario, 0).run().unwrap(), Outcome::Correct);
}

#[test]
fn it_is_off_unless_asked_for() {
    let report = run("steps: [{do: all-reduce}]");
    assert!(report.calls.iter().flat_map(|calls| calls.keys()).all(|call| !call.starts_with("coll_net.")));
}

#[rstest]
fn any_call_of_the_plugin_may_fail_crash_or_freeze(#[values("error", "crash", "hang")] effect: &str) {
    let steps = "steps: [{do: all-reduce, bytes: 600}, {do: all-gather, count: 9}, {do: reduce-scatter, count: 9}]";
    let rehearsal = run(&format!("nodes: 3\n{ON}\n{steps}"));
    let calls = rehearsal.calls[3].iter().filter(|(call, _)| call.starts_with("coll_net."));
    for (call, last) in calls {
        let report = run(&format!("nodes: 3\n{ON}\nfaults: ['{call}@3#{last}={effect}']\n{steps}"));
        assert!(report.outcome.is_ok(), "{call}: {:?} {:#?}", report.findings, report.errors);
    }
}

#[rstest]
fn a_sweep_passes(#[values("host", "gpu-registered")] device: &str) {
    let steps = "steps: [{do: all-reduce, bytes: 300}, {do: all-reduce, bytes: 300, op: avg}]";
    let text = format!("version: 1\ngpus: 1\ndevice: {device}\n{ON}\n{steps}");
    let source = Source::from(Scenario::from_yaml(&text, "job.yaml").unwrap());
    let summary = Campaign::new(source, Options::default()).sweep(Effect::Error(None)).run().unwrap();
    assert!(summary.is_ok(), "{:#?}", summary.failures.first());
    assert!(uses(&summary.first.unwrap(), "coll_net.iallreduce") > 0);
}

#[test]
fn a_result_that_the_network_damages_is_wrong_data() {
    expect(
        &run(&format!("{ON}\nfaults: ['coll_net.iallreduce@2#1=corrupt']\nsteps: [{{do: all-reduce}}]")),
        Outcome::WrongData,
    );
}

#[test]
fn random_scenarios_draw_it() {
    let source = Source::from(BuiltIn::Random);
    let mut options = Options::default();
    options.bytes = Some(512);
    let draws = (0..40).map(|seed| (source.scenario(&options, seed).unwrap(), seed));
    let drawn = draws.filter(|(scenario, _)| scenario.environment.contains_key("NCCL_COLLNET_ENABLE"));
    let reports: Vec<_> = drawn.map(|(scenario, seed)| Simulation::new(&scenario, seed).run().unwrap()).collect();
    assert!(reports.iter().all(|report| report.outcome.is_ok()));
    assert!(reports.iter().any(|report| uses(report, "coll_net.iallreduce") > 0));
}
