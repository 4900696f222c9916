//! PyTorch's own NCCL backend, on ringlab's library. The scripts know nothing of ringlab.

use ringlab_gpu_tests::{Job, Logs, TestMachine, python_with};
use ringlab_testkit::{Missing, require};
use rstest::rstest;

const RANKS: usize = 4;

fn run(script: &'static str, argument: &str) -> Result<Logs, Missing> {
    TestMachine::real()?;
    let (python, _) = python_with("torch", "pip install torch")?;
    // The job's own limit is far shorter than this, so no job that ends by itself has ended by a timeout.
    let job = Job::new(RANKS).set("RINGLAB_TIMEOUT", 3600).set("NCCL_DEBUG", "INFO");
    job.with_file("script.py", script).run_unpinned(&[&python, "script.py", argument])
}

#[rstest]
fn training_matches_a_single_process(#[values("ddp", "fsdp", "fully_shard")] wrapper: &str) {
    let logs = require!(run(include_str!("../../programs/train.py"), wrapper));
    logs.assert_all_say("matches the single process");
    logs.assert_all_say("calls run ");
}

#[test]
fn every_operation_of_the_backend_works() {
    require!(run(include_str!("../../programs/operations.py"), "all")).assert_all_say("every operation is right");
}

#[rstest]
#[case::killed("kill", &[0, 1, 3], &["rank 2", "died"])]
#[case::mismatched("mismatch", &[0, 1, 2, 3], &["int32", "float32"])]
fn a_fault_ends_the_job_and_is_named(#[case] fault: &str, #[case] witnesses: &[usize], #[case] cause: &[&str]) {
    let logs = require!(run(include_str!("../../programs/fault.py"), fault));
    assert!(!logs.succeeded && !logs.launcher.contains("SIGTERM") && !logs.launcher.contains("status 124"), "{logs}");
    for &rank in witnesses {
        let names_it = |line: &str| cause.iter().all(|word| line.contains(word));
        assert!(logs.ranks[rank].lines().any(names_it) && !logs.ranks[rank].contains("came to its end"), "{logs}");
    }
}
