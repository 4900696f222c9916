//! The collective library on the fake GPUs, under a C program that checks its own results.

use std::path::PathBuf;
use std::sync::LazyLock;

use rstest::rstest;

use crate::{Ran, compile, on};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compile("collectives", "-lnccl -lamdhip64"));

fn run(machine: &str, mode: &str, arguments: &str) -> Ran {
    let mut command = on(&format!("{machine} -n 2 --shared-id"), &*PROGRAM);
    Ran::of(command.args(arguments.split(' ')).env("RINGLAB_GPU_MODE", mode).env("RINGLAB_GPU_HOST_BYTES", "256"))
}

/// 0x78 is 128 in FNUZ and 256 in OCP, so the sum of two is each format's largest number.
#[rstest]
fn float8_is_in_the_format_of_the_gpu(
    #[values(("mi300x-8", "0x7f"), ("mi250x-8", "0x7e"))] case: (&str, &str),
    #[values("stream", "staged")] mode: &str,
) {
    assert_eq!(run(case.0, mode, "float8").succeeded().matches(case.1).count(), 2);
}

#[rstest]
fn calls_in_a_group_may_depend_on_each_other(#[values("stream", "staged")] mode: &str) {
    assert_eq!(run("mi300x-8 --strict", mode, "dependent").succeeded().matches("sum 4").count(), 2);
}

#[rstest]
fn a_group_may_receive_into_what_it_sends(#[values("stream", "staged")] mode: &str) {
    let mut command = on("mi300x-8 --strict -n 2 --shared-id", &*PROGRAM);
    command.arg("swap").envs([
        ("RINGLAB_GPU_MODE", mode),
        ("RINGLAB_GPU_HOST_BYTES", "0"),
        ("RINGLAB_GPU_SLOT_BYTES", "1024"),
    ]);
    assert_eq!(Ran::of(&mut command).succeeded().matches("sum 4").count(), 2);
}

#[test]
fn suspending_frees_gpu_memory_and_calls_work_again_after_it() {
    assert_eq!(run("mi300x-8 --strict", "stream", "suspend").succeeded().matches("sum 4").count(), 2);
}

#[test]
fn a_failure_on_a_stream_fails_the_run_unless_the_program_has_asked_for_it() {
    let unseen = run("mi300x-8 --json", "stream", "deserted").json();
    assert_eq!((&unseen["status"], &unseen["findings"][0]["kind"]), (&1.into(), &"unfinished".into()));
    assert!(unseen["findings"][0]["message"].as_str().unwrap().contains("rank 1 "), "{unseen}");
    assert_eq!(run("mi300x-8", "stream", "deserted abort").code, Some(1));
    assert!(run("mi300x-8", "stream", "deserted ask").succeeded().contains("state 6"));
}

#[test]
fn a_dma_buf_is_a_descriptor_that_the_program_may_close() {
    assert_eq!(run("mi300x-8 --strict", "stream", "dmabuf").succeeded().matches("closed").count(), 2);
}
