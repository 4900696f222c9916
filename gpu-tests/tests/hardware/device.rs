//! The device library, called from kernels.

use std::path::PathBuf;
use std::sync::LazyLock;

use ringlab_gpu_tests::{Job, Logs, TestMachine, Toolchain};
use ringlab_testkit::{Missing, require};
use rstest::rstest;

const PASSED: &str = "the case has passed";

/// A missing tool makes every test here skip, and a failed build makes every one fail.
static PROGRAM: LazyLock<Result<Result<PathBuf, String>, Missing>> = LazyLock::new(|| {
    let test_machine = TestMachine::real()?;
    let toolchain = Toolchain::find(&test_machine.runtime, &test_machine.architecture)?;
    let source = include_str!("../../programs/device_test.cu");
    Ok(toolchain.build(&test_machine.out().join("device-library"), source, &test_machine.installation()))
});

fn run(job: Job, case: &str) -> Result<Logs, Missing> {
    let program = PROGRAM.clone()?.unwrap_or_else(|log| panic!("{log}"));
    job.run_program(vec![program.into(), case.into()])
}

#[rstest]
fn in_one_kernel(#[values("peer_pointers", "thread", "warp", "lanes", "warp_span", "block")] case: &str) {
    require!(run(Job::new(1), case)).assert_all_say(PASSED);
}

#[rstest]
#[case::local("lsa", 2, 2)]
#[case::local_in_halves("lsa_in_halves", 2, 2)]
#[case::over_the_network("gin", 2, 1)]
#[case::composed_on_one_host("both", 2, 2)]
#[case::composed_on_two_hosts("both", 2, 1)]
#[case::composed_on_two_hosts_of_two("both", 4, 2)]
fn a_barrier_holds_every_rank_until_the_last_has_come(#[case] case: &str, #[case] ranks: usize, #[case] local: usize) {
    let logs = require!(run(Job::new(ranks).on_hosts_of(local), case));
    logs.assert_all_say(&format!("local ranks: {local}\n{PASSED}"));
}

#[rstest]
fn an_abort_releases_a_waiting_kernel(#[values(1, 2)] local: usize) {
    require!(run(Job::new(2).on_hosts_of(local), "abort")).assert_all_say(PASSED);
}

#[rstest]
fn a_dead_rank_is_named_and_the_kernel_that_waits_for_it_ends(#[values(1, 2)] local: usize) {
    let logs = require!(run(Job::new(2).on_hosts_of(local).under_mpirun(false), "death"));
    assert!(logs.ranks[0].contains(PASSED) && !logs.succeeded, "{logs}");
}
