//! Groups, stream order, bias and failed shrinks, with the simulator as their driver and its checkers as the judge.

use ringlab_fake_cluster::{Outcome, Scenario, Simulation};
use rstest::rstest;

const TWO_COMMUNICATORS: &str = "{do: split, name: half, colors: 2}, {do: split, name: copy, colors: 1, reverse: true}";

#[rstest]
#[case::a_collective_reads_what_a_receive_brings("{do: all-reduce, receive_input: true}")]
#[case::a_send_takes_what_a_collective_gives("{do: all-gather, in_place: true, send_output: true}")]
#[case::both("{do: reduce-scatter, receive_input: true, send_output: true}")]
#[case::only_the_root_depends(
    "{do: broadcast, bytes: 512K, in_place: true, receive_input: true, send_output: true},
     {do: gather, bytes: 2M, root: 1, receive_input: true, send_output: true}"
)]
#[case::across_communicators(
    "{do: all-reduce, comm: half, receive_input: true, via_world: true, blocking: false},
     {do: all-reduce, comm: copy, send_output: true, via_world: true}"
)]
#[case::several_streams(
    "{do: group, steps: [{do: all-reduce, stream: 1}, {do: all-gather}, {do: broadcast, stream: 2}]}"
)]
#[case::several_communicators_on_one_stream(
    "{do: group, steps: [{do: all-reduce, comm: half}, {do: all-reduce, comm: copy}, {do: all-gather, stream: 1}]}"
)]
#[case::in_the_background(
    "{do: all-reduce, comm: half, blocking: false, repeat: 2}, {do: all-to-all-v, blocking: false}, {do: all-gather, comm: copy},
     {do: wait}"
)]
#[case::a_bias(
    "{do: all-reduce, bias: true}, {do: all-reduce, bias: true, in_place: true}, {do: all-reduce, bias: true, count: 0}"
)]
fn the_results_are_right(#[case] steps: &str, #[values("host", "gpu", "gpu-registered")] device: &str) {
    let text = format!("{{version: 1, gpus: 2, device: {device}, steps: [{TWO_COMMUNICATORS}, {steps}]}}");
    let report = Simulation::new(&Scenario::from_yaml(&text, "case").unwrap(), 1).run().unwrap();
    assert_eq!(report.outcome, Outcome::Correct, "{:?} {:?}", report.findings, report.errors);
}

/// The checkers fail a run in which a healthy rank is blamed, or in which a death is only found by a time-out.
#[rstest]
#[case::the_first_to_stay_dies("steps: [{do: barrier}, {do: crash, ranks: 1}, {do: shrink, ranks: 1-}]")]
#[case::another_dies("steps: [{do: barrier}, {do: crash, ranks: 3}, {do: shrink, ranks: 1-}]")]
#[case::another_aborts("steps: [{do: barrier}, {do: abort, ranks: 2}, {do: shrink, ranks: 1-}]")]
#[case::a_frozen_rank_holds_another_up(
    "steps: [{do: split, name: half, colors: 2}, {do: barrier}, {do: hang, ranks: 0},
             {do: barrier, comm: half}, {do: shrink, ranks: 1-}]"
)]
#[case::the_root_cannot_listen("faults: ['bind@1#3=error'], steps: [{do: shrink, ranks: 1-}]")]
#[case::ranks_leave_over_a_mismatch(
    "steps: [{do: scatter, ranks: '0-1,3', root: 1}, {do: scatter, ranks: 2, root: 2}, {do: shrink, ranks: 1-}]"
)]
fn a_failed_shrink_names_its_cause_on_every_rank(#[case] text: &str) {
    let scenario = Scenario::from_yaml(&format!("{{version: 1, gpus: 2, {text}}}"), "case").unwrap();
    for seed in 0..5 {
        let report = Simulation::new(&scenario, seed).run().unwrap();
        assert_eq!(report.outcome, Outcome::CleanError, "seed {seed}: {:?} {:?}", report.findings, report.errors);
    }
}
