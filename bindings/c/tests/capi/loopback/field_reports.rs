//! Faults that users of NCCL and RCCL have reported, each with the others of its kind.

use rstest::rstest;

use super::{FAULTS, run};

const SHM: &str = "NCCL_SHM_DISABLE=0";
const SOCKETS: &str = "NCCL_SHM_DISABLE=1";
const INVALID_USAGE: i32 = 5;
const REMOTE_ERROR: i32 = 6;

/// Each survivor also aborts its communicator and exits while the lost rank stays as it is.
fn lose(settings: &[&str], how: &str, when: &str, victim: &str) {
    let (run, name) = (run(4, settings, &[&FAULTS, "lose", how, when, victim]), format!("rank {victim}"));
    run.expect(3, REMOTE_ERROR, &[&name]);
    assert!(run.log.lines().any(|line| line.contains("NCCL ERROR") && line.contains(&name)), "{}", run.log);
}

#[rstest]
fn f1_f3_a_rank_that_goes_is_named_without_any_timeout(
    #[values("abort", "kill", "exit", "exec", "destroy", "comm-abort", "leave-a-fork")] how: &str,
    #[values(SHM, SOCKETS)] transport: &str,
) {
    lose(&[transport], how, "between-calls", "1");
}

#[rstest]
fn f1_a_death_within_a_call_reaches_blocking_and_polling_ranks(
    #[values("0", "3")] victim: &str,
    #[values(SHM, SOCKETS)] transport: &str,
    #[values("NCCL_COMM_BLOCKING=0", "NCCL_COMM_BLOCKING=1")] mode: &str,
) {
    lose(&[transport, mode], "kill", "within-a-call", victim);
}

#[rstest]
#[case::frozen("freeze", "between-calls", SHM)]
#[case::frozen_within_a_call("freeze", "within-a-call", SOCKETS)]
#[case::absent("idle", "between-calls", SHM)]
#[case::dead_before_init("kill", "before-init", SHM)]
fn f1_f3_a_rank_that_falls_silent_is_named_at_the_timeout(#[case] how: &str, #[case] when: &str, #[case] net: &str) {
    lose(&[net, "RINGLAB_TIMEOUT=2"], how, when, "2");
}

#[rstest]
#[case::after_the_error("kill", "NCCL_COMM_BLOCKING=1")]
#[case::while_a_call_waits("freeze", "NCCL_COMM_BLOCKING=0")]
fn f1_the_survivors_can_shrink_and_go_on(#[case] how: &str, #[case] mode: &str, #[values("0", "2")] lost: &str) {
    run(4, &[mode], &[&FAULTS, "shrink", how, lost]).expect(3, 0, &[]);
}

#[test]
fn f1_the_job_s_status_is_the_culprit_s_although_others_exit_sooner() {
    assert_eq!(run(3, &[], &[&FAULTS, "late_culprit"]).status, 3);
}

#[test]
fn f1_the_death_of_the_id_s_maker_ends_init() {
    lose(&[], "kill", "before-init", "0");
}

#[rstest]
#[case::a_little_less("409598", &["409600", "409598", "rank 0"])]
#[case::far_more("32768000", &["409600", "32768000", "rank 0"])]
#[case::datatype("type", &["int32", "float32", "rank 0"])]
#[case::reduction("reduction", &["max", "sum", "rank 0"])]
#[case::root("root", &["root 0", "root 1"])]
#[case::collective("collective", &["all-gather", "all-reduce", "rank 0"])]
#[case::split("split", &["split", "all-reduce", "rank 0"])]
#[case::setting("setting", &["NCCL_BUFFSIZE=65536", "rank 0"])]
#[case::number_of_ranks("size", &["says 8", "says 9"])]
#[case::own_rank("rank", &["claim to be rank 1"])]
fn f2_ranks_that_disagree_all_learn_both_sides(#[case] what: &str, #[case] texts: &[&str]) {
    let transports: &[&str] = if what.parse::<u32>().is_ok() { &[SHM, SOCKETS] } else { &[SHM] };
    for transport in transports {
        run(8, &[transport], &[&FAULTS, "disagree", what]).expect(8, INVALID_USAGE, texts);
    }
}

#[rstest]
fn f4_every_spelling_of_a_setting_works(
    #[values(
        "NCCL_SOCKET_IFNAME=l",
        "NCCL_SOCKET_IFNAME==lo",
        "NCCL_SOCKET_IFNAME==absent0,lo",
        "NCCL_SOCKET_IFNAME= lo ",
        "NCCL_SOCKET_FAMILY=af_inet",
        "NCCL_COMM_ID={id}",
        "NCCL_ALGO=^ring",
        "NCCL_PROTO=ll128,LL",
        "NCCL_BUFFSIZE=0x10000",
        "RINGLAB_TIMEOUT=90.5"
    )]
    setting: &str,
) {
    run(2, &[setting], &[&FAULTS, "plain"]).expect(2, 0, &[]);
}

#[rstest]
fn f4_a_setting_that_makes_no_sense_is_named(
    #[values(
        "NCCL_SOCKET_IFNAME==l",
        "NCCL_SOCKET_FAMILY=AF_UNIX",
        "NCCL_COMM_ID=127.0.0.1",
        "NCCL_COMM_ID=127.0.0.1:65536",
        "NCCL_ALGO=Rign",
        "RINGLAB_TIMEOUT=soon"
    )]
    setting: &str,
) {
    run(1, &[setting], &[&FAULTS, "plain"]).expect(1, INVALID_USAGE, &[setting]);
}

#[rstest]
fn f5_strangers_at_any_listener_change_nothing(#[values(SHM, SOCKETS, "NCCL_COMM_ID={id}")] setting: &str) {
    run(3, &[setting], &[&FAULTS, "strangers"]).expect(3, 0, &[]);
}

#[test]
fn f6_shared_memory_that_cannot_be_had_is_a_logged_fall_back() {
    for (transport, falls_back) in [(SHM, true), (SOCKETS, false)] {
        let run = run(4, &[transport, "NCCL_DEBUG=WARN"], &[&FAULTS, "no_room_for_shared_memory"]);
        run.expect(4, 0, &[]);
        assert_eq!(run.log.contains("bytes of shared memory: File too large"), falls_back, "{}", run.log);
    }
}

#[test]
fn f7_counts_and_offsets_above_2_to_the_31_land_in_place() {
    run(2, &[], &[&FAULTS, "large"]).expect(2, 0, &[]);
}
