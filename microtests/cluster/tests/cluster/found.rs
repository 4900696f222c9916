//! The smallest cases of the faults that campaigns have found in the core.

use ringlab_fake_cluster::{Outcome, Report, Scenario, Simulation};
use rstest::rstest;

fn runs(text: &str, seeds: u64) -> impl Iterator<Item = Report> + use<> {
    let scenario = Scenario::from_yaml(&format!("version: 1\n{text}"), "job.yaml").unwrap();
    (0..seeds).map(move |seed| Simulation::new(&scenario, seed).run().unwrap())
}

#[rstest]
#[case::host_of_a_shrink("{do: gather, root: 2}, {do: shrink, ranks: 0-1, steps: []}")]
#[case::coordinator_of_a_grow("{do: grow, joiners: 2, steps: []}")]
#[case::guest_of_an_earlier_shrink("{do: shrink, ranks: 1-2, name: other, steps: []}, {do: grow, steps: []}")]
#[case::host_of_an_earlier_shrink(
    "{do: shrink, ranks: [0, 2], name: other, steps: []}, {do: shrink, ranks: 0-1, steps: []}"
)]
#[case::host_of_an_earlier_shrink_of_a_failed_communicator(
    "{do: broadcast, root: 2, blocking: false}, {do: shrink, ranks: [0, 2], name: other, steps: []}, {do: shrink, ranks: 0-1, steps: []}"
)]
fn a_rank_that_a_frozen_one_holds_up_is_not_blamed(#[case] steps: &str) {
    for report in runs(&format!("gpus: 1\nnodes: 3\nsteps: [{{do: hang, ranks: 2}}, {steps}]"), 5) {
        crate::expect(&report, Outcome::CleanError);
    }
}

#[test]
fn the_root_of_a_grow_passes_on_a_timeout_of_another_communicator() {
    let steps = "[{do: hang, ranks: 3}, {do: grow, joiners: 3, steps: []}]";
    let reports: Vec<_> = runs(&format!("gpus: 1\nnodes: 4\nsteps: {steps}"), 5).collect();
    reports.iter().for_each(|report| crate::expect(report, Outcome::CleanError));
    assert!(reports.iter().flat_map(|report| &report.errors).any(|error| error.message.contains("rank 3 is frozen")));
}

#[rstest]
#[case::one_of_two_control_sockets("gpus: 2\nnodes: 1", 0)]
#[case::the_cookie_of_a_data_socket("gpus: 1\nnodes: 2\nnetwork: socket", 1)]
fn no_socket_that_breaks_in_init_goes_unnoticed(#[case] cluster: &str, #[case] rank: usize) {
    for nth in 10..30 {
        for report in runs(&format!("{cluster}\noptional_faults: ['recv@{rank}#{nth}=error']"), 12) {
            assert!(report.outcome.is_ok(), "recv #{nth}: {report:?}");
        }
    }
}

#[test]
fn the_host_of_a_shrink_that_cannot_even_join_ends_its_root() {
    for nth in 4..12 {
        let shrink = "{do: shrink, ranks: 1-2, steps: []}";
        for report in
            runs(&format!("gpus: 1\nnodes: 3\noptional_faults: ['getrandom@1#{nth}+=error']\nsteps: [{shrink}]"), 2)
        {
            assert!(report.outcome.is_ok() && report.time.as_secs() < 10, "getrandom #{nth}: {report:?}");
        }
    }
}

#[test]
fn a_rank_whose_last_words_are_lost_may_pass_for_dead() {
    let fail_from = |nth| runs(&format!("gpus: 1\nnetwork: socket\noptional_faults: ['recv@1#{nth}+=error']"), 30);
    let reports: Vec<_> = (24..34).flat_map(fail_from).collect();
    assert!(reports.iter().all(|report| report.outcome.is_ok()));
    assert!(reports.iter().flat_map(|report| &report.errors).any(|error| error.message.contains("rank 0 died")));
}

#[rstest]
#[case::a_failure_that_the_program_learns_of_late(
    "gpus: 1\nnodes: 3\nfaults: ['net.regMr@0#3+=error']",
    "{do: scatter, blocking: false, root: 1}, {do: shrink, ranks: 1-2, steps: []}"
)]
#[case::a_stream_that_is_still_to_be_served(
    "gpus: 3\nnodes: 1\ndevice: gpu",
    "{do: barrier}, {do: shrink, name: other, steps: [{do: scatter, blocking: false}]}, \
     {do: broadcast, ranks: 2, root: 1}, {do: broadcast, ranks: 0-1}"
)]
#[case::a_host_to_which_no_socket_led(
    "gpus: 1\nnodes: 4",
    "{do: reduce-scatter, ranks: 1}, {do: shrink, ranks: 1-3, name: other, steps: []}"
)]
fn a_rank_that_leaves_because_of_a_failure_is_not_blamed(#[case] cluster: &str, #[case] steps: &str) {
    for report in runs(&format!("{cluster}\nsteps: [{steps}]"), 60) {
        crate::expect(&report, Outcome::CleanError);
    }
}

#[test]
fn a_group_that_does_not_block_may_have_two_communicators_on_one_stream() {
    let calls = "{do: all-to-all-v, comm: other, bytes: 64}, {do: all-to-all-v, bytes: 64}";
    let steps = format!("{{do: shrink, name: other, steps: []}}, {{do: group, blocking: false, steps: [{calls}]}}");
    for report in runs(&format!("gpus: 1\nnodes: 5\ndevice: gpu\nsteps: [{steps}]"), 20) {
        crate::expect(&report, Outcome::Correct);
    }
}

#[test]
fn a_recovery_that_fails_shows_its_own_error_too() {
    let steps = "{do: crash, ranks: 2}, {do: barrier}, {do: shrink, recover: true, steps: []}";
    let report = runs(&format!("gpus: 1\nnodes: 3\nsteps: [{steps}]"), 1).next().unwrap();
    assert_eq!(Vec::from_iter(report.errors.iter().map(|error| error.rank)), [0, 1, 0, 1]);
}

#[test]
fn a_rank_that_fails_to_take_a_last_one_sided_message_does_not_blame_its_sender_alone() {
    let steps = "{do: put-signal, peer: previous}, {do: atomic, peer: last}";
    for nth in 1..16 {
        for report in runs(&format!("gpus: 2\noptional_faults: ['net.accept@3#{nth}=error']\nsteps: [{steps}]"), 2) {
            assert!(report.outcome.is_ok(), "accept #{nth}: {report:?}");
        }
    }
}

#[test]
fn a_closed_connection_does_not_show_across_a_cut() {
    for report in
        runs("gpus: 2\nsteps: [{do: put, bytes: 31671, peer: next, on_stream: true}, {do: cut, time: 1h}]", 12)
    {
        crate::expect(&report, Outcome::CleanError);
    }
}

#[test]
fn two_stalled_communicators_do_not_keep_waking_each_other() {
    let steps = "{do: shrink, name: other, steps: []}, {do: cut, ranks: 1, time: 1h}, \
                 {do: barrier, comm: other, blocking: false}, {do: idle, time: 300us}, {do: barrier}";
    for report in runs(&format!("gpus: 1\nsteps: [{steps}]"), 5) {
        crate::expect(&report, Outcome::CleanError);
        assert!(report.polls < 10_000, "{} polls", report.polls);
    }
}

#[test]
fn two_communicators_do_not_overfill_one_stream() {
    let settings = "device: gpu\nenvironment: {RINGLAB_GPU_HOST_BYTES: 0, RINGLAB_GPU_SLOT_BYTES: 1024}";
    let exchange =
        |size| format!("{{do: send-recv, comm: other, bytes: {size}, receive_input: true, via_world: true}}");
    let steps = format!("{{do: split, name: other, colors: 1, steps: []}}, {}, {}", exchange("1K"), exchange("256K"));
    for report in runs(&format!("gpus: 1\nnodes: 2\n{settings}\nsteps: [{steps}]"), 2) {
        crate::expect(&report, Outcome::Correct);
    }
}

#[test]
fn a_rank_whose_sockets_break_at_the_root_keeps_trying_to_say_so() {
    for (first, gap) in (6..14).flat_map(|first| (2..8).map(move |gap| (first, gap))) {
        let faults = format!("['recv@0#{first}=error', 'recv@0#{}=error']", first + gap);
        for report in runs(&format!("gpus: 2\nnodes: 1\noptional_faults: {faults}"), 3) {
            assert!(report.outcome.is_ok() && report.time.as_secs() < 10, "{faults}: {report:?}");
        }
    }
}

#[test]
fn the_first_root_hears_of_a_failure_in_its_own_process_without_a_socket() {
    for report in runs("gpus: 2\nnodes: 1\nfaults: ['connect@0#1+=error']", 3) {
        crate::expect(&report, Outcome::CleanError);
        assert!(report.errors.iter().all(|error| error.time.as_secs() < 10), "{report:?}");
    }
}

#[test]
fn a_rank_that_a_deaf_root_cannot_hear_may_pass_for_absent() {
    let reports: Vec<_> =
        (14..22).flat_map(|nth| runs(&format!("gpus: 3\nnodes: 1\nfaults: ['recv@0#{nth}+=error']"), 12)).collect();
    reports.iter().for_each(|report| crate::expect(report, Outcome::CleanError));
    assert!(reports.iter().flat_map(|report| &report.errors).any(|error| error.message.contains("did not join")));
}

#[test]
fn the_root_of_a_shrink_blames_its_own_rank() {
    let text = "gpus: 1\nnodes: 3\nfaults: ['accept@1#6+=error']\nsteps: [{do: shrink, ranks: 1-2, steps: []}]";
    let reports: Vec<_> = runs(text, 12).collect();
    assert!(reports.iter().all(|report| report.outcome.is_ok()), "{reports:?}");
    let cause = "rank 0 (rank 1 of the job), which serves the root, failed";
    assert!(reports.iter().flat_map(|report| &report.errors).any(|error| error.message.contains(cause)));
}

#[test]
fn a_rank_that_news_of_an_abort_cannot_reach_does_not_blame_a_healthy_one_alone() {
    let steps = "{do: barrier}, {do: hang, ranks: 1}, {do: abort, ranks: 3}, {do: recv, ranks: 0, peer: 3}, \
                 {do: idle, ranks: 2, time: 5s}, {do: recv, ranks: 2, peer: 0}";
    for report in runs(&format!("gpus: 1\nnodes: 4\nenvironment: {{NCCL_ALGO: Ring}}\nsteps: [{steps}]"), 3) {
        crate::expect(&report, Outcome::CleanError);
        let error = &report.errors.iter().find(|error| error.rank == 2).unwrap().message;
        assert!(
            error.contains("rank 0 died") && error.ends_with("rank 3 has gone too, and may have gone first"),
            "{error}"
        );
    }
}

#[test]
fn a_goodbye_on_one_socket_does_not_hide_that_another_has_lost_a_message() {
    let reports: Vec<_> = runs("gpus: 2\noptional_faults: ['recv@1#32=error']", 100).collect();
    assert!(reports.iter().all(|report| report.outcome.is_ok()));
    assert!(reports.iter().flat_map(|report| &report.errors).any(|error| error.message.contains("a message was lost")));
}

#[test]
fn those_who_join_a_grow_hear_why_its_ranks_have_failed() {
    let text = "gpus: 1\nnodes: 3\nfaults: ['getrandom@1#7=hang']\nsteps: [{do: grow, steps: []}]";
    let report = runs(text, 1).next().unwrap();
    crate::expect(&report, Outcome::CleanError);
    let joiner = report.errors.iter().find(|error| error.rank == 2).unwrap();
    assert!(joiner.message.starts_with("rank 2: init: rank 1 is frozen"), "{report:?}");
}

#[test]
fn a_launch_that_fails_in_the_background_fails_the_other_ranks_too() {
    let steps =
        "{do: scatter, blocking: false, root: 1}, {do: reduce, blocking: false}, {do: shrink, name: other, steps: []}";
    for report in
        runs(&format!("gpus: 1\ndevice: gpu\nfaults: ['hipStreamIsCapturing@1#2=error']\nsteps: [{steps}]"), 20)
    {
        crate::expect(&report, Outcome::CleanError);
    }
}

fn run_with_seed(text: &str, seed: u64) -> Report {
    Simulation::new(&Scenario::from_yaml(&format!("version: 1\n{text}"), "job.yaml").unwrap(), seed).run().unwrap()
}

#[rstest]
#[case::a_call_that_begins_in_the_background_just_before_an_abort(
    "gpus: 1\nnodes: 3\nnetwork: socket\ndevice: gpu",
    "{do: split, name: other, colors: 1, steps: []}, {do: group, blocking: false, steps: [\
     {do: all-reduce, comm: other, bytes: 2}, {do: send-recv, bytes: 64}]}, {do: abort}",
    4_009_136
)]
#[case::a_delayed_rank_whose_root_has_gone(
    "gpus: 1\nnodes: 3\nnetwork: socket\nenvironment: {NCCL_COLLNET_ENABLE: 1}\noptional_faults: ['poll@0=delay:206us']",
    "{do: abort, ranks: 2}, {do: grow, joiners: 2, steps: []}",
    7_012_867
)]
#[case::a_reset_of_the_connection_with_a_last_one_sided_message(
    "gpus: 2\nnodes: 1\nnetwork: socket\nenvironment: {NCCL_BUFFSIZE: 512, NCCL_SHM_DISABLE: 1}\nfaults: ['recv@0#141=error']",
    "{do: put-signal, bytes: 4, peer: self+3, late: true, on_stream: true}",
    7_041_827
)]
fn a_rare_order_of_events_blames_no_healthy_rank(#[case] cluster: &str, #[case] steps: &str, #[case] seed: u64) {
    crate::expect(&run_with_seed(&format!("{cluster}\nsteps: [{steps}]"), seed), Outcome::CleanError);
}

#[test]
fn a_rank_that_comes_as_the_root_of_a_failed_shrink_ends_hears_the_cause() {
    let steps = "{do: scatter, blocking: false, bytes: 64, root: 2}, {do: crash, ranks: 2}, {do: shrink, steps: []}";
    let report = run_with_seed(&format!("gpus: 1\nnodes: 3\nnetwork: socket\nsteps: [{steps}]"), 9403);
    crate::expect(&report, Outcome::CleanError);
    assert!(report.errors.iter().all(|error| error.message.contains("rank 2 died")), "{report:?}");
}

#[rstest]
fn a_call_does_not_pass_on_what_a_failed_one_of_another_communicator_has_left(
    #[values("gpu", "gpu-graph")] device: &str,
) {
    let exchange = "{do: send-recv, comm: other, bytes: 64, receive_input: true, via_world: true}";
    let steps =
        format!("{{do: split, name: other, colors: 1, steps: []}}, {exchange}, {{do: hang, ranks: 3}}, {exchange}");
    for report in runs(&format!("gpus: 2\ndevice: {device}\nsteps: [{steps}]"), 12) {
        crate::expect(&report, Outcome::CleanError);
    }
}
