//! A fault excuses only what it can cause, and a run that checks nothing does not pass.

use std::time::Duration;

use ringlab_base::{Blame, Reason};
use ringlab_comm::{Error, ErrorKind};
use ringlab_fake_cluster::{Outcome, Report, Simulation};
use rstest::rstest;

use crate::{blame, expect, failing, run, scenario};

const DEADLOCK: &str = "steps: [{do: recv, peer: previous}, {do: send, peer: next}]\n";
const GROW: &str = "{do: grow, steps: []}";

/// Every rank that is left after the steps fails with this blame, in words that name other ranks.
fn blaming(text: &str, reason: Reason, ranks: &'static [usize]) -> Report {
    let error = move || {
        Error::new(ErrorKind::Remote, "rank 0, rank 1, rank 2, rank 3").with_blame(Blame::new(reason, ranks.to_vec()))
    };
    Simulation::new(&scenario(text), 0).with_program(async move |_, _| Err(error())).run().unwrap()
}

#[rstest]
#[case::nothing_injected("", Outcome::Error)]
#[case::a_short_delay_explains_nothing("faults: [socket=delay:1ms]", Outcome::Error)]
#[case::an_error_does("faults: ['open=error']", Outcome::CleanError)]
#[case::but_only_on_its_own_rank("faults: ['open@1=error']", Outcome::Error)]
fn a_rank_s_own_error_is_clean_only_with_a_cause(#[case] text: &str, #[case] outcome: Outcome) {
    let scenario = scenario(text);
    let failing = Simulation::new(&scenario, 0).with_program(async |_, _| Err(Error::new(ErrorKind::System, "no")));
    expect(&failing.run().unwrap(), outcome);
}

/// After `steps`, the ranks fail one after another. `fault` strikes rank 0 so many `times`, and all blame that rank
/// but rank 2, which has `error`.
fn in_turn(steps: &str, fault: &str, times: usize, error: Error) -> Report {
    let (scenario, fault) = (scenario(&format!("steps: [{steps}]")), ringlab_fake_cluster::parse_fault(fault).unwrap());
    let simulation = Simulation::new(&scenario, 0).with_program(async move |_, process| {
        ringlab_fake_base::sleep(process, Duration::from_secs(1 + process.rank() as u64)).await;
        if process.rank() == 0 {
            process.lab().plan(fault);
            (0..times).for_each(|_| _ = process.enter(&fault.call).unwrap_err());
            process.lab().cancel(0);
        }
        Err(if process.rank() == 2 { error.clone() } else { blame(Reason::Failed, 0) })
    });
    simulation.run().unwrap()
}

#[rstest]
#[case::its_goodbye_may_be_lost("", "recv@0=error", 1, Outcome::CleanError)]
#[case::a_failed_send_ends_the_socket_too("", "send@0=error", 1, Outcome::CleanError)]
#[case::it_has_not_left_yet("", "recv@0=error", 3, Outcome::Error)]
#[case::it_leaves_only_with_this_error("", "recv@0=error", 2, Outcome::Error)]
#[case::it_has_left_a_child("{do: split, colors: 1, steps: [{do: barrier}]}", "recv@0=error", 3, Outcome::CleanError)]
#[case::nothing_was_lost("", "recv@0=error:EINTR", 1, Outcome::Error)]
#[case::another_call_failed("", "open@0=error", 1, Outcome::Error)]
fn only_a_broken_socket_lets_a_rank_that_has_left_pass_for_dead(
    #[case] steps: &str,
    #[case] fault: &str,
    #[case] blamed: usize,
    #[case] outcome: Outcome,
) {
    expect(&in_turn(steps, fault, 1, blame(Reason::Died, blamed)), outcome);
}

#[rstest]
#[case::it_gave_up(GROW, "init", 1, Outcome::CleanError)]
#[case::in_a_child(&format!("{{do: split, colors: 1, steps: [{GROW}]}}"), "init", 1, Outcome::CleanError)]
#[case::it_has_not_failed_yet(GROW, "init", 3, Outcome::Hang)]
#[case::another_call(GROW, "barrier", 1, Outcome::Hang)]
#[case::no_grow("{do: split, colors: 1, steps: [{do: barrier}]}", "init", 1, Outcome::Hang)]
fn only_the_init_of_a_grow_may_wait_in_vain_for_a_rank_that_has_failed(
    #[case] steps: &str,
    #[case] operation: &str,
    #[case] blamed: usize,
    #[case] outcome: Outcome,
) {
    expect(&in_turn(steps, "open@0=error", 1, blame(Reason::Absent, blamed).during(operation)), outcome);
}

/// Rank 1 blames rank 2 for dying, a second before that rank's own call fails.
#[rstest]
#[case("init", "init", Outcome::CleanError)]
#[case("init", "barrier", Outcome::Error)]
#[case("barrier", "init", Outcome::Error)]
fn a_rank_may_leave_an_init_before_that_returns(
    #[case] own: &'static str,
    #[case] its: &'static str,
    #[case] outcome: Outcome,
) {
    let (scenario, fault) = (scenario(""), ringlab_fake_cluster::parse_fault("recv@0=error").unwrap());
    let simulation = Simulation::new(&scenario, 0).with_program(async move |_, process| {
        ringlab_fake_base::sleep(process, Duration::from_secs(1 + process.rank() as u64)).await;
        if process.rank() == 0 {
            process.lab().plan(fault);
            process.enter(&fault.call).unwrap_err();
            process.lab().cancel(0);
        }
        Err(if process.rank() == 1 { blame(Reason::Died, 2).during(own) } else { blame(Reason::Failed, 0).during(its) })
    });
    expect(&simulation.run().unwrap(), outcome);
}

#[rstest]
#[case::the_root_has_given_up(GROW, true, Outcome::CleanError)]
#[case::no_root_is_blamed(GROW, false, Outcome::Hang)]
fn any_call_may_hear_that_the_root_of_a_grow_has_gone(
    #[case] steps: &str,
    #[case] has_root: bool,
    #[case] outcome: Outcome,
) {
    let mut blame = Blame::new(Reason::Absent, [1]);
    blame.includes_root = has_root;
    let error = Error::new(ErrorKind::Timeout, "gone").with_blame(blame).during("broadcast");
    expect(&in_turn(steps, "open@0=error", 1, error), outcome);
}

#[rstest]
#[case::its_report_is_not_heard("recv@0=error", 2, 1, Outcome::CleanError)]
#[case::one_message_was_lost("recv@0=error", 1, 1, Outcome::Hang)]
#[case::it_has_not_failed_yet("recv@0=error", 2, 3, Outcome::Hang)]
#[case::another_call_failed("open@0=error", 2, 1, Outcome::Hang)]
#[case::rank_0_needs_calls_to_reach_a_later_root("open@0=error", 2, 0, Outcome::CleanError)]
fn a_rank_that_has_failed_passes_for_absent_only_if_it_cannot_say_so(
    #[case] fault: &str,
    #[case] times: usize,
    #[case] blamed: usize,
    #[case] outcome: Outcome,
) {
    expect(&in_turn("", fault, times, blame(Reason::Absent, blamed).during("init")), outcome);
}

#[test]
fn a_rank_that_cannot_reach_the_first_root_is_rightly_absent() {
    let report = run("faults: ['connect@1#1+=error']");
    expect(&report, Outcome::CleanError);
    assert!(report.errors[0].message.contains("did not join"), "{:?}", report.errors);
}

#[rstest]
#[case::the_first_node(1, "10s", 0, Outcome::CleanError)]
#[case::the_last_node(2, "10s", 3, Outcome::CleanError)]
#[case::another_node(2, "10s", 1, Outcome::Hang)]
#[case::shorter_than_the_time_out(2, "9s", 3, Outcome::Hang)]
fn a_cut_as_long_as_the_time_out_explains_the_silence_of_its_node(
    #[case] cutter: usize,
    #[case] time: &str,
    #[case] blamed: usize,
    #[case] outcome: Outcome,
) {
    let steps =
        format!("steps: [{{do: idle, time: 1s}}, {{do: cut, ranks: {cutter}, time: {time}}}, {{do: idle, time: 20s}}]");
    let report = failing(&format!("environment: {{RINGLAB_TIMEOUT: 10}}\n{steps}"), blame(Reason::Frozen, blamed));
    expect(&report, outcome);
}

#[test]
fn a_delay_past_the_timeout_is_a_cause() {
    expect(&run("faults: ['socket@1#1=delay:20s']\nenvironment: {RINGLAB_TIMEOUT: 10}"), Outcome::CleanError);
}

#[rstest]
#[case("crash", Reason::Died, &[3], Outcome::CleanError)]
#[case("crash", Reason::Died, &[1], Outcome::Error)]
#[case("crash", Reason::Died, &[1, 3], Outcome::Error)]
#[case("crash", Reason::Died, &[], Outcome::Error)]
#[case("crash", Reason::Disconnected, &[1, 3], Outcome::CleanError)]
#[case("crash", Reason::Disconnected, &[1, 2], Outcome::Error)]
#[case("crash", Reason::Frozen, &[3], Outcome::Hang)]
#[case("abort", Reason::Left, &[3], Outcome::CleanError)]
#[case("abort", Reason::Absent, &[3], Outcome::Hang)]
#[case("hang", Reason::Frozen, &[3], Outcome::CleanError)]
#[case("hang", Reason::Frozen, &[2], Outcome::Hang)]
#[case("hang", Reason::Died, &[3], Outcome::Error)]
#[case("hang", Reason::Stalled, &[3], Outcome::Hang)]
#[case("hang", Reason::Deadlock, &[3], Outcome::Hang)]
fn a_survivor_must_blame_the_rank_that_is_gone_for_what_it_did(
    #[case] ending: &str,
    #[case] reason: Reason,
    #[case] ranks: &'static [usize],
    #[case] outcome: Outcome,
) {
    expect(&blaming(&format!("steps: [{{do: idle, time: 1s}}, {{do: {ending}, ranks: 3}}]"), reason, ranks), outcome);
}

#[rstest]
#[case(Reason::Failed, &[1], Outcome::CleanError)]
#[case(Reason::Failed, &[2], Outcome::Error)]
#[case(Reason::Frozen, &[1], Outcome::Hang)]
#[case(Reason::Absent, &[1], Outcome::Hang)]
fn after_an_error_survivors_name_the_struck_rank_without_a_time_out(
    #[case] reason: Reason,
    #[case] ranks: &'static [usize],
    #[case] outcome: Outcome,
) {
    expect(&blaming("faults: ['poll@1#1=error:EINTR']", reason, ranks), outcome);
}

/// The sender and the ranks that stand by get their errors from the program, and the receiver from the core.
#[rstest]
#[case(&[1, 0], Outcome::CleanError)]
#[case(&[1, 2], Outcome::Error)]
fn a_mismatch_must_be_told_by_both_sides(#[case] ranks: &'static [usize], #[case] outcome: Outcome) {
    let steps = "steps: [{do: send, ranks: 0, peer: 1, count: 1}, {do: recv, ranks: 1, peer: 0, count: 2}]";
    let report = blaming(steps, Reason::Mismatch, ranks);
    expect(&report, outcome);
    let mut sides: Vec<_> = report.causes.iter().flat_map(|cause| cause.split(", but ")).collect();
    sides.sort_unstable();
    assert_eq!(sides, ["rank 0 called send of 1 int32", "rank 1 called send of 2 int32"]);
}

#[rstest]
fn no_fault_excuses_a_deadlock(
    #[values("poll@0#1=error:EINTR", "stat@0#1+=error:EINTR", "open=error", "socket@1#1=delay:1ms")] fault: &str,
) {
    expect(&run(&format!("{DEADLOCK}faults: ['{fault}']")), Outcome::Hang);
}

#[rstest]
fn a_frozen_rank_is_found_through_nested_splits(#[values("net.test@0#21", "net.isend@4#13", "mmap@2#2")] place: &str) {
    let steps = "steps: [{do: all-reduce, bytes: 8K}, {do: split, colors: 2, steps: [{do: split, colors: 2, steps: [{do: barrier}]}]}]";
    let scenario = scenario(&format!("nodes: 3\n{steps}\noptional_faults: ['{place}=hang']"));
    for seed in 0..12 {
        expect(&Simulation::new(&scenario, seed).run().unwrap(), Outcome::CleanError);
    }
}

#[rstest]
#[case("steps: [{do: barrier, ranks: 4-}]", "no rank takes the step on line 3 that is for ranks 4-")]
#[case("before_init: [{do: leak, ranks: 9-}]", "no rank takes")]
#[case("steps: [{do: group, ranks: 0, steps: [{do: send, ranks: 1, peer: 0}]}]", "no rank takes")]
#[case("steps: [{do: split, colors: 2, steps: [{do: crash, ranks: 2-}]}]", "no rank takes")]
#[case("environment: {NCCL_ALG0: Tree}", "did you mean `NCCL_ALGO`?")]
#[case("environment: {nccl_algo: Tree}", "did you mean `NCCL_ALGO`?")]
#[case("environment: {RINGLAB_PATIENCE: 5}", "nothing reads the variable `RINGLAB_PATIENCE`")]
#[case("before_init: [{do: set, environment: {HIP_VISIBLE_DEVICE: 0}}]", "did you mean `HIP_VISIBLE_DEVICES`?")]
#[case("before_init: [{do: crash}]", "every rank was gone before any call was checked")]
fn a_run_that_tries_less_than_it_says_is_unchecked(#[case] text: &str, #[case] finding: &str) {
    let report = run(text);
    expect(&report, Outcome::Unchecked);
    assert!(report.findings[0].contains(finding), "{:?}", report.findings);
}

#[test]
fn a_real_variable_with_no_effect_here_is_no_misspelling() {
    expect(&run("environment: {NCCL_MIN_NCHANNELS: 4, NCCL_IB_TC: 106, HOME: /}"), Outcome::Correct);
}

/// A refused dial, a failure after the peer has left, and a freeze when the neighbours are ready.
#[rstest]
fn a_sweep_of_one_kind_of_call_ends_cleanly_at_every_use(
    #[values("connect=error", "net.irecv=error", "net.closeListen=hang")] fault: &str,
    #[values("host", "gpu")] device: &str,
) {
    let (call, effect) = fault.split_once('=').unwrap();
    let text = format!("device: {device}\nsteps: [{{do: all-to-all}}]\n");
    let counted = run(&text);
    for (rank, calls) in counted.calls.iter().enumerate() {
        for nth in 1..=calls.get(call).copied().unwrap_or(0) {
            let report = run(&format!("{text}faults: ['{call}@{rank}#{nth}={effect}']"));
            assert!(report.outcome.is_ok(), "{call}@{rank}#{nth}: {:?} {:?}", report.findings, report.errors);
        }
    }
    assert!(counted.calls.iter().any(|calls| calls.contains_key(call)));
}

#[rstest]
#[case(
    "environment: {NCCL_ALGO: Rnig}\nbefore_init: [{do: set, ranks: 0, environment: {NCCL_DEBUG: WARN}}]",
    Outcome::Error
)]
#[case("environment: {NCCL_ALGO: Rnig}\nfaults: ['open#1=error']", Outcome::Error)]
#[case("before_init: [{do: set, ranks: 1, environment: {NCCL_ALGO: Tree}}]", Outcome::CleanError)]
#[case("steps: [{do: crash, ranks: 0, after: 1h}]", Outcome::UnfiredFault)]
#[case("must_log: [nonsense]\noptional_faults: ['mmap#999=error']", Outcome::Error)]
#[case(
    "steps: [{do: group, ranks: 0, steps: [{do: send, peer: 0, count: 1}, {do: recv, peer: 0, count: 2}]}]",
    Outcome::CleanError
)]
fn only_what_has_happened_and_bears_on_it_changes_the_verdict(#[case] text: &str, #[case] outcome: Outcome) {
    expect(&run(text), outcome);
}
