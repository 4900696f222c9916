//! What a report says of each kind of finding, and in which order.

use std::cell::Cell;
use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use ringlab_base::Reason;
use ringlab_comm::{Buffers, Collective, Error, Operation, Spec};
use ringlab_fake_cluster::{DataType, Kind, Outcome, Simulation, Step, Transfer, parse_fault};
use ringlab_testkit::allocations;
use rstest::rstest;

use crate::{blame, expect, failing, run, scenario};

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

const MISMATCH: &str = "{do: send, ranks: 0, peer: 1, count: 1}, {do: recv, ranks: 1, peer: 0, count: 2}";
const DEADLOCK: &str = "{do: recv, peer: previous}, {do: send, peer: next}";
const HARMLESS_FAULT: &str = "faults: ['poll@1#1=error:EINTR']";
const HARMLESS_CORRUPTION: &str = "faults: ['net.isend#1=corrupt']\nsteps: [{do: all-reduce, count: 1}]";

/// With a time-out of 10 s, `fault` strikes rank 1 so many `times`, and every rank fails with `error` at `seconds`.
fn struck(fault: &'static str, times: usize, seconds: u64, error: Error) -> Outcome {
    let scenario = scenario("environment: {RINGLAB_TIMEOUT: 10}");
    let simulation = Simulation::new(&scenario, 0).with_program(async move |member, process| {
        if member.rank() == 1 {
            let fault = parse_fault(fault).unwrap();
            process.lab().plan(fault);
            (0..times).for_each(|_| _ = process.enter(&fault.call));
            process.lab().cancel(0);
        }
        ringlab_fake_base::sleep(process, Duration::from_secs(seconds).saturating_sub(process.now())).await;
        Err(error.clone())
    });
    simulation.run().unwrap().outcome
}

#[rstest]
#[case("", Reason::Failed, "ranks 0-3: an error, although nothing was injected")]
#[case("", Reason::Frozen, "ranks 0-3: a wait timed out, although nothing was injected")]
#[case(HARMLESS_FAULT, Reason::Frozen, "ranks 0-3: a wait timed out, which nothing that was injected can cause")]
#[case(HARMLESS_FAULT, Reason::Failed, "ranks 0-3: the error blames rank 2, to which that was not done")]
#[case(
    "steps: [{do: idle, time: 1s}, {do: crash, ranks: 3}]",
    Reason::Died,
    "ranks 0-2: the error blames rank 2, to which that was not done"
)]
#[case(&format!("steps: [{MISMATCH}]"), Reason::Mismatch, "the error does not name both sides of a mismatch")]
fn a_finding_says_why_an_error_is_unexplained(#[case] text: &str, #[case] reason: Reason, #[case] finding: &str) {
    let findings = failing(text, blame(reason, 2)).findings;
    assert!(matches!(&findings[..], [only] if only.ends_with(finding)), "{findings:?}");
}

#[rstest]
#[case::as_long_as_the_time_out("read=delay:10s", 10, Outcome::CleanError)]
#[case::shorter("read=delay:9s", 11, Outcome::Error)]
#[case::before_the_time_out_has_passed("read=delay:10s", 9, Outcome::Error)]
fn a_delay_explains_only_what_follows_a_whole_time_out(
    #[case] fault: &'static str,
    #[case] seconds: u64,
    #[case] outcome: Outcome,
) {
    assert_eq!(struck(fault, 1, seconds, blame(Reason::Left, 1)), outcome);
}

#[rstest]
#[case(1, Outcome::Hang)]
#[case(2, Outcome::CleanError)]
#[case(3, Outcome::CleanError)]
fn only_several_failed_calls_excuse_a_rank_that_is_absent_from_init(#[case] times: usize, #[case] outcome: Outcome) {
    assert_eq!(struck("read=error", times, 1, blame(Reason::Absent, 1).during("init")), outcome);
}

#[rstest]
#[case("recv=error:EAGAIN", Reason::Stalled, 2, Outcome::CleanError)]
#[case("recv=error:ECONNRESET", Reason::Stalled, 2, Outcome::Hang)]
#[case("recv=error:EAGAIN", Reason::Deadlock, 1, Outcome::CleanError)]
#[case("recv=error:EAGAIN", Reason::Deadlock, 2, Outcome::Hang)]
fn being_told_to_try_again_explains_a_time_out_and_a_deadlock_of_that_rank(
    #[case] fault: &'static str,
    #[case] reason: Reason,
    #[case] blamed: usize,
    #[case] outcome: Outcome,
) {
    assert_eq!(struck(fault, 2, 1, blame(reason, blamed)), outcome);
}

#[test]
fn an_empty_time_out_is_the_default_one() {
    let text = "environment: {RINGLAB_TIMEOUT: ''}\nfaults: [socket=delay:1ms]";
    expect(&failing(text, blame(Reason::Left, 1)), Outcome::Error);
}

#[test]
fn a_corruption_explains_any_error() {
    expect(&failing(HARMLESS_CORRUPTION, blame(Reason::Died, 2)), Outcome::CleanError);
}

#[rstest]
#[case::nothing_hurt_its_members("", DEADLOCK, Outcome::Error)]
#[case::a_member_crashes("", "{do: crash, ranks: 2}", Outcome::CleanError)]
#[case::its_members_disagree("", MISMATCH, Outcome::CleanError)]
#[case::a_members_fault_explains_no_deadlock(HARMLESS_FAULT, DEADLOCK, Outcome::Hang)]
fn an_error_after_a_recovery_needs_a_cause_of_its_own(
    #[case] text: &str,
    #[case] steps: &str,
    #[case] outcome: Outcome,
) {
    let shrink = format!("{{do: shrink, ranks: 0-2, recover: true, steps: [{steps}]}}");
    let report =
        run(&format!("{text}\nsteps: [{{do: idle, time: 1s}}, {{do: crash, ranks: 3}}, {{do: barrier}}, {shrink}]"));
    expect(&report, outcome);
    let finding = "rank 0: an error after the shrink, which left out every rank that was hurt: ";
    assert_eq!(report.findings.first().is_some_and(|first| first.starts_with(finding)), outcome == Outcome::Error);
}

#[test]
fn first_errors_come_before_those_after_a_recovery() {
    let shrink = format!("{{do: shrink, ranks: 0-2, recover: true, steps: [{DEADLOCK}]}}");
    let findings = run(&format!("{HARMLESS_FAULT}\nsteps: [{DEADLOCK}, {shrink}]")).findings;
    assert!(findings[0].starts_with("ranks 0-3: ") && findings[1].starts_with("rank 0: "), "{findings:?}");
}

#[rstest]
#[case("must_log: [Init COMPLETE]\nenvironment: {NCCL_DEBUG: INFO}", Outcome::Correct)]
#[case("must_log: [nonsense]\noptional_faults: ['socket=delay:1ms']", Outcome::Correct)]
#[case(&format!("steps: [{{do: crash, ranks: 0, after: 1h}}, {MISMATCH}]"), Outcome::CleanError)]
#[case("steps: [{do: barrier}, {do: idle, time: 1s}, {do: crash}]", Outcome::CleanError)]
#[case("steps: [{do: all-reduce, bias: true}]", Outcome::Correct)]
#[case("steps: [{do: shrink, ranks: [0, 2-3], repeat: 2, steps: [{do: all-gather}]}]", Outcome::Correct)]
fn what_is_in_order_is_no_finding(#[case] text: &str, #[case] outcome: Outcome) {
    expect(&run(text), outcome);
}

#[test]
fn a_barrier_has_no_type_to_disagree_about() {
    let mut steps = [DataType::F32, DataType::I8].map(|datatype| Step::from(Transfer::new(Kind::Barrier).of(datatype)));
    let halves = scenario("steps: [{do: barrier, ranks: 0-1}, {do: barrier, ranks: 2-3}]");
    steps.iter_mut().zip(&halves.steps).for_each(|(step, half)| step.ranks = half.ranks.clone());
    let typed = steps.into_iter().fold(scenario(""), |scenario, step| scenario.step(step));
    expect(&Simulation::new(&typed, 0).run().unwrap(), Outcome::Correct);
}

#[test]
fn findings_come_worst_first() {
    let scenario = scenario("must_log: [nonsense]\nsteps: [{do: leak, ranks: 0}]");
    let simulation = Simulation::new(&scenario, 0).with_program(async |member, process| {
        (0..member.rank() / 3).for_each(|_| process.misuse("a breach"));
        Ok(())
    });
    let findings = simulation.run().unwrap().findings;
    assert_eq!(findings[..2], ["no rank logged \"nonsense\"", "rank 3: a breach"]);
    assert!(findings.len() == 3 && findings[2].contains("never released"), "{findings:?}");
}

#[test]
fn a_corruption_that_changes_nothing_is_named_only_if_nothing_else_is_wrong() {
    let report = run(&HARMLESS_CORRUPTION.replace("corrupt'", "corrupt', 'mmap#999=error'"));
    assert_eq!(report.findings, ["the fault mmap#999=error never fired"]);
}

#[test]
fn ranks_that_ended_come_before_mismatches_among_the_causes() {
    let causes = run(&format!("steps: [{MISMATCH}, {{do: idle, ranks: 3, time: 1s}}, {{do: abort, ranks: 3}}]")).causes;
    assert!(causes[0] == "rank 3 aborted" && causes[1].contains(", but "), "{causes:?}");
}

#[test]
fn cuts_come_before_ranks_that_ended_among_the_causes() {
    let causes = run("steps: [{do: idle, time: 1s}, {do: cut, ranks: 0, time: 1ms}, {do: abort, ranks: 3}]").causes;
    assert_eq!(causes, ["the link of node 0 was cut for 1ms", "rank 3 aborted"]);
}

/// The others join rank 0's broadcast unknown to the checker, which so takes their last barrier for its counterpart.
#[test]
fn a_mismatch_that_every_rank_has_left_is_still_a_finding() {
    let scenario = scenario("steps: [{do: broadcast, ranks: 0, count: 1, type: uint8}]");
    let simulation = Simulation::new(&scenario, 0).with_program(async |member, _| {
        if member.rank() != 0 {
            let broadcast = Spec::new(Collective::Broadcast, 1, DataType::U8);
            member.run(&[Operation::collective(broadcast, Buffers::in_place(&mut [0_u8]))]).await?;
        }
        Ok(())
    });
    let findings = simulation.run().unwrap().findings;
    assert_eq!(findings.last().unwrap(), "ranks 0-3: no error, although ranks disagreed about a call");
}

#[rstest]
#[case::a_peer_is_absent("steps: [{do: recv, ranks: 0, peer: 1}]", false)]
#[case::no_call("before_init: [{do: hang, ranks: 3}]", false)]
#[case::all_have_made_the_call("steps: [{do: all-reduce}]\nfaults: ['net.isend@3#1=delay:1h']", true)]
fn a_wait_is_matched_only_in_a_call_that_all_its_ranks_have_made(#[case] text: &str, #[case] is_matched: bool) {
    let report = run(text);
    assert_eq!((report.waits[0].rank, report.waits[0].is_matched), (0, is_matched), "{:?}", report.waits);
}

#[test]
fn the_log_of_a_rank_has_its_own_activities_with_the_calls_before_each() {
    let scenario = scenario("steps: [{do: split, colors: 1, ranks: 0-1}]");
    let report = Simulation::new(&scenario, 0).logging(2).run().unwrap();
    let (names, counts): (Vec<_>, Vec<_>) = report.activities.into_iter().unzip();
    assert!(matches!(names[..], ["init", "split", _, "destroy"]), "{names:?}");
    let sums: Vec<u64> = counts.iter().chain([&report.calls[2]]).map(|calls| calls.values().sum()).collect();
    assert!(sums.is_sorted() && sums[0] < sums[1], "{sums:?}");
}

#[test]
fn a_call_that_every_rank_has_left_takes_no_memory() {
    const BYTES: isize = 16 << 10;
    let [few, many] = [8, 24].map(|repeat| {
        let scenario = scenario(&format!("steps: [{{do: all-reduce, bytes: {BYTES}, repeat: {repeat}}}]"));
        let ((report_held, held), before) = (mpsc::channel(), allocations::held_bytes());
        let simulation = Simulation::new(&scenario, 0).with_program(async move |_, _| {
            report_held.send(allocations::held_bytes() - before).unwrap();
            Ok(())
        });
        expect(&simulation.run().unwrap(), Outcome::Correct);
        held.try_iter().last().unwrap()
    });
    assert!(many - few < 8 * BYTES, "{few} bytes grew to {many}");
}

#[test]
fn waits_name_the_calls_of_the_ranks_that_still_run() {
    let recv = "{do: recv, ranks: 0, peer: 1, count: 5, blocking: false}, {do: wait}";
    let report = run(&format!("steps: [{recv}, {{do: hang, ranks: 3, after: 1s}}, {{do: split, colors: 2}}]"));
    let waits: Vec<_> = report.waits.iter().map(|wait| (wait.rank, &*wait.activity)).collect();
    assert_eq!(waits, [(0, "recv of 5 int32 from rank 1"), (1, "split"), (2, "split")]);
}

#[test]
fn the_trace_of_a_run_that_stops_shows_where_each_rank_was() {
    let scenario = scenario("");
    let report = Simulation::new(&scenario, 0).with_trace().with_program(async |_, _| pending().await).run().unwrap();
    assert_eq!(report.trace.unwrap().matches("the caller's program").count(), 4);
}

#[test]
fn an_observer_is_told_how_many_calls_have_ended() {
    let (scenario, ended) = (scenario("steps: [{do: barrier, repeat: 100}]"), Cell::new(0));
    Simulation::new(&scenario, 0).observed_by(&|calls, _| ended.set(calls)).run().unwrap();
    assert!((100..=4 * 103).contains(&ended.get()), "{ended:?}");
}
