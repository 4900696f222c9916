//! What `ringlab run` finds in a C program that has one bug, and that it finds nothing once the bug is mended.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;
use serde_json::Value;

use crate::{Ran, compile_as, ringlab};

const SOURCE: &str = include_str!("programs/findings.c");

static ON_HOST: LazyLock<PathBuf> = LazyLock::new(|| compile_as("findings-host", "findings", "-g -lnccl"));
static ON_GPU: LazyLock<PathBuf> =
    LazyLock::new(|| compile_as("findings-gpu", "findings", "-g -lnccl -Wl,--no-as-needed -lamdhip64"));

/// `ringlab run OPTIONS -- findings ARGUMENTS`. With a machine, the buffers lie on its GPUs.
pub(crate) fn command(options: &str, arguments: &str) -> Command {
    let mut command = ringlab();
    command.args(["run", "--shared-id"]).args(options.split(' '));
    command.args(["--timeout", "60s"].iter().filter(|_| !options.contains("--timeout")));
    command.arg("--").arg(if options.contains("--machine") { &*ON_GPU } else { &*ON_HOST }).args(arguments.split(' '));
    command
}

/// The status and the findings, but for leaks: the program frees nothing.
fn run(options: &str, arguments: &str) -> (u64, Vec<Value>) {
    let report = Ran::of(&mut command(&format!("{options} --json"), arguments)).json();
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] != "leak");
    (report["status"].as_u64().unwrap(), findings.cloned().collect())
}

/// The lines that are marked for a case, as a finding gives them.
fn marked_lines(name: &str) -> Vec<String> {
    let is_marked = |line: &str| {
        line.split_once("/* ").is_some_and(|(_, marks)| marks.split(' ').any(|it| it == format!("{name}:")))
    };
    let lines = (1..).zip(SOURCE.lines()).filter(|(_, line)| is_marked(line));
    let lines: Vec<_> = lines.map(|(number, _)| format!("findings.c:{number} ")).collect();
    assert!(!lines.is_empty());
    lines
}

#[rstest]
#[case("opposite", "-n 2", "deadlock", "on communicator \"tp\" waits for rank 1, which is at")]
#[case("opposite", "-n 2 --nodes 2", "deadlock", "on communicator \"dp\" and waits for rank 0")]
#[case("opposite", "-n 2 --machine mi300x-8", "deadlock", "in ncclAllReduce on communicator \"dp\"")]
#[case("ring", "-n 3", "deadlock", "waits for rank 2, which is at")]
#[case("triangle", "-n 3", "deadlock", "\"ab\" and waits for rank 0")]
#[case("one_thread", "-n 1", "deadlock", "between ncclGroupStart and ncclGroupEnd")]
#[case("counts", "-n 3", "mismatch", "disagree about the count")]
#[case("unclosed", "-n 2", "unfinished", "never closed it")]
#[case("lost_send", "-n 2", "unfinished", "rank 1 received only 1 of the 2 sends of rank 0")]
#[case("lonely", "-n 2", "unfinished", "rank 0")]
#[case("lone_root", "-n 2 --machine mi300x-8", "unfinished", "rank 1 destroyed its communicator, and never matched")]
#[case("buried", "-n 2 --machine mi300x-8", "race", "a fill at")]
#[case("own_block", "-n 2 --machine mi300x-8", "race", "reads memory that ncclAllGather at")]
#[case("other_stream_of", "-n 2 --machine mi300x-8", "misuse", "the stream belongs to another GPU")]
#[case("read", "-n 2 --machine mi300x-8", "race", "a copy to the host at")]
#[case("fill", "-n 2 --machine mi300x-8", "race", "writes memory that ncclReduce at")]
#[case("upload", "-n 2 --machine mi300x-8", "race", "reads memory that a copy at")]
#[case("order", "-n 2", "order", "can deadlock on NCCL")]
#[case("unready", "-n 2", "misuse", "until ncclCommGetAsyncError has given ncclSuccess")]
#[case("in_place", "-n 2", "misuse", "no all-to-all in place")]
#[case("registered", "-n 2", "misuse", "still registered")]
#[case("pageable", "-n 2 --machine mi300x-8", "misuse", "ordinary host memory")]
#[case("same_gpu", "-n 2 --machine mi300x-8", "misuse", "is on the same GPU")]
fn a_bug_is_found_with_its_lines(#[case] name: &str, #[case] options: &str, #[case] kind: &str, #[case] text: &str) {
    let (status, mut findings) = run(options, name);
    // A busy machine can hold up any wait.
    findings.retain(|finding| finding["kind"] != "stall");
    assert_eq!(status == 0, matches!(kind, "order" | "misuse"), "{findings:?}");
    assert!(!findings.is_empty());
    for finding in &findings {
        let message = finding["message"].as_str().unwrap();
        assert!(finding["kind"] == kind && message.contains(text), "{findings:?}");
        assert!(marked_lines(name).iter().all(|line| message.contains(line)), "{message}");
    }
    assert_eq!(run(options, &format!("{name} mended")), (0, Vec::new()));
}

#[rstest]
fn warnings_fail_a_strict_run(#[values("order", "in_place")] name: &str) {
    assert_eq!(run("-n 2 --strict", name).0, 1);
    assert_eq!(run("-n 2 --strict", &format!("{name} mended")).0, 0);
}

#[test]
fn a_cycle_that_another_thread_ends_is_only_a_stall() {
    let (status, findings) = run("-n 2 --strict", "late");
    assert!(status == 0 && findings.iter().all(|finding| finding["kind"] == "stall"), "{findings:?}");
}

#[test]
fn a_mismatch_that_the_program_handles_is_listed_and_does_not_fail_the_run() {
    let (status, findings) = run("-n 2", "handled");
    assert_eq!((status, findings.len(), &findings[0]["kind"]), (0, 1, &"mismatch".into()));
    assert_eq!(findings[0]["ranks"], serde_json::json!([0, 1]));
}

#[test]
fn without_the_launcher_the_waiting_call_gives_the_deadlock_as_its_error() {
    let mut command = ringlab();
    command.args([
        "run",
        "-n",
        "2",
        "--shared-id",
        "--timeout",
        "60s",
        "--",
        "env",
        "-u",
        "RINGLAB_BYSTANDER",
        "-u",
        "RINGLAB_RUN",
    ]);
    let ran = Ran::of(command.arg(&*ON_HOST).arg("opposite"));
    assert!(ran.code == Some(3) && !ran.err.contains("ringlab: deadlock"), "{ran:?}");
    assert_eq!(ran.out.matches("on communicator \"dp\" and waits for rank 0").count(), 2, "{ran:?}");
}

#[rstest]
#[case("-n 2 --timeout 3s", "60", 124)]
#[case("-n 2 --grace 1s", "1", 3)]
fn a_time_out_says_where_every_rank_is(#[case] options: &str, #[case] seconds: &str, #[case] status: i32) {
    let ran = Ran::of(command(options, "stuck").env("RINGLAB_TIMEOUT", seconds));
    let line =
        |start: &str| *ran.report().iter().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{ran:?}"));
    assert_eq!(ran.code, Some(status));
    assert!(
        line("rank 0 is at ").contains(&marked_lines("stuck")[0]) && line("rank 0 is at ").contains("ncclAllReduce #2")
    );
    assert!(line("rank 1 is in no call").contains("Its last calls: ncclAllReduce #1 on"));
}

#[test]
fn with_the_checks_off_no_race_is_looked_for() {
    let ran = Ran::of(command("-n 2 --machine mi300x-8", "read").env("RINGLAB_CHECKS", "off"));
    assert!(ran.code == Some(0) && !ran.err.contains("race"), "{ran:?}");
}
