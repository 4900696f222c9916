//! Windows, puts and signals, and the elastic calls.

use std::sync::LazyLock;

use rstest::rstest;

use super::{compile, run};

static ONE_SIDED: LazyLock<String> = LazyLock::new(|| compile("tests/programs/one_sided.c"));
static ELASTIC: LazyLock<String> = LazyLock::new(|| compile("tests/programs/elastic.c"));

#[rstest]
#[case("a_signal_brings_its_put", "0")]
#[case("a_signal_brings_its_put", "1")]
#[case("a_wait_uses_its_signals_up_and_does_not_block_a_non_blocking_caller", "0")]
#[case("a_group_holds_one_sided_calls_beside_collectives", "0")]
#[case("bad_one_sided_calls_are_refused_and_do_no_harm", "0")]
#[case("pointers_lead_into_the_peers_windows", "0")]
#[case("a_wait_ends_with_a_revoke_or_with_its_sender", "0")]
#[case("a_wait_ends_with_a_revoke_or_with_its_sender", "1")]
#[case("a_communicator_grows", "0")]
#[case("ranks_must_agree_on_a_grow", "0")]
#[case("one_thread_shrinks_in_a_group_or_without_blocking", "0")]
#[case("a_bias_is_added_in_a_group_or_without_blocking", "0")]
fn each_case_passes(#[case] name: &str, #[case] shm_disable: &str) {
    let run = run(1, &[&format!("NCCL_SHM_DISABLE={shm_disable}"), "NCCL_SOCKET_IFNAME=lo"], &[&ONE_SIDED, name]);
    assert!(run.status == 0, "{}{}", run.out, run.log);
}

/// `scripts/soak` runs more rounds.
#[test]
fn a_job_loses_a_rank_and_grows_back_again_and_again_with_no_leak() {
    let rounds = std::env::var("RINGLAB_ELASTIC_ROUNDS").unwrap_or_else(|_| "12".to_owned());
    let run = run(1, &["NCCL_SOCKET_IFNAME=lo"], &[&ELASTIC, &rounds]);
    assert!(run.status == 0 && run.out.contains(&format!("{rounds} rounds were right")), "{}{}", run.out, run.log);
}
