//! Running somebody's GoogleTest binary.

use std::process::Stdio;

use ringlab_testkit::require;
use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Ran, Sandbox, each, eventually, suite};

fn run(sandbox: &Sandbox, suite: &str, options: &str, variable: &str) -> Ran {
    let mut command = sandbox.command(&format!("test --binary '{suite}' {options}"));
    // No cargo can be found, and what a shell may have left behind must change nothing.
    command.env("CARGO", "/no/cargo").env("GTEST_FILTER", "-*").env("GTEST_TOTAL_SHARDS", "2").env_remove("NCCL_DEBUG");
    Ran::of(command.env(variable, "1"))
}

fn expect_the_grandchild_to_end(sandbox: &Sandbox) {
    let status = format!("/proc/{}/stat", sandbox.read("child").trim());
    eventually("the grandchild end", || {
        std::fs::read_to_string(&status).map_or(true, |status| status.contains(") Z "))
    });
}

#[rstest]
#[case::console("UNUSED", "needs <2> GPUs")]
#[case::report_alone("SILENT", "skipped, with no reason given")]
fn the_four_outcomes_are_counted_apart(#[case] variable: &str, #[case] reason: &str) {
    let ran = run(&Sandbox::new(), &require!(suite()), "--json --filter Ring.*:Odd.*:Bad.Fails", variable).exits(1);
    assert_eq!(ran.tally(), [3, 1, 1, 1]);
    assert_eq!(ran.counts(["disabled"]), [1]);
    let found = ran.json();
    assert_eq!(each(&found["skips"], "reason"), [reason]);
    assert_eq!(each(&found["pins"], "test"), ["Odd.Tail_KnownBug_IsDropped"]);
    assert!(each(&found["failures"], "output")[0].contains("Expected equality"));
}

#[test]
fn skips_pass_unless_they_are_refused() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    let summary = "1 passed, 0 failed, 1 skipped, 1 known bug in";
    run(&sandbox, &suite, "--filter Odd.*", "UNUSED").exits(0).says(summary).says("suite Odd.Skips: needs <2> GPUs");
    run(&sandbox, &suite, "--filter Odd.* --no-skips", "UNUSED")
        .exits(1)
        .says("1 test skipped, which --no-skips refuses");
}

#[test]
fn a_run_in_which_every_test_skips_fails() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    let ran = run(&sandbox, &suite, "--json --filter Odd.Skips", "UNUSED").exits(1);
    assert_eq!(
        ran.says("no test ran: every selected test skipped, the first with: needs <2> GPUs").tally(),
        [0, 0, 1, 0]
    );
    run(&sandbox, &suite, "--filter Odd.Skips:*KnownBug*", "UNUSED").exits(0);
}

#[rstest]
#[case("*KnownBug*", "FIXED", [0, 1, 0, 0], "if the bug is fixed, promote the test")]
#[case("Bad.Aborts:Last.*", "UNUSED", [1, 1, 0, 0], "(SIGABRT)")]
#[case("Tree.*:Bad.Exits:Last.*", "UNUSED", [3, 1, 0, 0], "the binary ended with exit status: 0 during this test")]
#[case("Tree.*", "RUNS_NOTHING", [0, 2, 0, 0], "not run: the binary ended with exit status: 0 without a result")]
#[case("Tree.*", "LEAKS", [2, 1, 0, 0], "ended with exit status: 23, though no test failed")]
fn a_bad_ending_fails_and_the_other_tests_still_run(
    #[case] filter: &str,
    #[case] variable: &str,
    #[case] tally: [u64; 4],
    #[case] reason: &str,
) {
    let ran =
        run(&Sandbox::new(), &require!(suite()), &format!("--json --filter {filter}"), variable).exits(1).says(reason);
    assert_eq!(ran.tally(), tally);
}

#[rstest]
#[case("true", 1, "no test was selected")]
#[case("false", 1, "false ended with exit status: 1 when asked to list its tests")]
#[case("./absent", 2, "cannot run ./absent: No such file")]
fn a_program_without_tests_never_passes(#[case] binary: &str, #[case] status: i32, #[case] message: &str) {
    run(&Sandbox::new(), binary, "", "UNUSED").exits(status).says(message);
}

#[test]
fn a_time_out_ends_the_whole_group() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    let settings = "execution_settings: {timeout_multiplier: 0.5, category_timeouts: {slow: 5}}";
    sandbox.write(
        "c.yaml",
        &format!("test_categories: {{slow: {{test_patterns: [Tree.*, Bad.Hangs, Last.*]}}}}\n{settings}"),
    );
    let found = run(&sandbox, &suite, "--json --categories c.yaml", "UNUSED").exits(1).json();
    let reasons = ["timed out: its category's limit is 2s", "not run: the time limit had passed"];
    assert_eq!(each(&found["failures"], "reason"), reasons);
    assert_eq!(each(&found["failures"], "test"), ["Bad.Hangs", "Last.Passes"]);
    expect_the_grandchild_to_end(&sandbox);
}

#[test]
fn an_interrupt_ends_the_whole_group_and_writes_no_report() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    let mut command = sandbox.command(&format!("test --binary '{suite}' --filter Bad.Hangs --junit out.xml"));
    let mut gate = command.stderr(Stdio::null()).spawn().unwrap();
    eventually("the test start", || sandbox.path("child").exists());
    kill_process(Pid::from_child(&gate), Signal::INT).unwrap();
    assert_eq!(gate.wait().unwrap().code(), Some(130));
    assert!(!sandbox.path("out.xml").exists());
    expect_the_grandchild_to_end(&sandbox);
}

#[rstest]
#[case::ordinarily("--default-signal=HUP", 130, "interrupted")]
#[case::under_nohup("--ignore-signal=HUP", 0, "2 passed")]
fn a_hang_up_ends_the_run_unless_it_is_ignored(#[case] option: &str, #[case] status: i32, #[case] text: &str) {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    // The script's parent is the reaper of its group, and that one's is the gate.
    sandbox.script("hangs-up", &format!("kill -HUP $(cut -d' ' -f4 /proc/$PPID/stat); exec '{suite}' \"$@\""));
    Ran::of(&mut sandbox.command_under_env(option, "test --binary hangs-up --filter Tree.*")).exits(status).says(text);
}

#[test]
fn a_seed_gives_the_same_order_and_each_repeat_the_next() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    let order = |log: &str| sandbox.read(log).lines().filter(|line| line.starts_with("[ RUN")).collect::<String>();
    let ran = run(&sandbox, &suite, "--json --filter -Bad*:Odd* --seed 99999 --repeat 2 --logs a", "UNUSED").exits(0);
    assert_eq!(ran.tally(), [16, 0, 0, 0]);
    run(&sandbox, &suite, "--filter -Bad*:Odd* --seed 1 --logs b", "UNUSED").exits(0).says("shuffled with --seed 1");
    assert_eq!(order("a/suite.all.2.log"), order("b/suite.all.log"));
    assert_ne!(order("a/suite.all.1.log"), order("b/suite.all.log"));
    assert!(run(&sandbox, &suite, "--json --filter Tree* --shuffle", "UNUSED").json()["seed"].is_u64());
}

#[test]
fn a_rerun_has_the_debugging_environment_and_does_not_excuse_the_failure() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    let alone = "--gtest_filter=Bad.Fails";
    run(&sandbox, &suite, "--filter Bad.Fails --rerun-failed", "UNUSED").exits(1).says("rerun: passed").says(alone);
    run(&sandbox, &suite, "--filter Bad.Fails --rerun-failed --rerun-env A=1", "UNUSED")
        .exits(1)
        .says("rerun: failed again");
}

#[test]
fn junit_holds_every_outcome_with_output_as_text() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    run(&sandbox, &suite, "--filter Odd.*:Bad.Fails --junit out/junit.xml", "UNUSED").exits(1);
    let xml = sandbox.read("out/junit.xml");
    for part in
        [r#"tests="4""#, r#"failures="1""#, "needs &lt;2&gt; GPUs", r#"type="known-bug""#, "&lt;/failure&gt; &amp; "]
    {
        assert!(xml.contains(part), "no {part} in {xml}");
    }
    assert!(!xml.contains('\u{1b}'));

    run(&sandbox, &suite, "--filter Nothing --junit out/junit.xml", "UNUSED").exits(1);
    assert!(sandbox.read("out/junit.xml").contains(r#"errors="1""#));
    run(&sandbox, &suite, "--filter Tree.* --junit /dev/full", "UNUSED")
        .exits(2)
        .says("2 passed")
        .says("No space left");
}

/// A program of its own, as the source is the point of each of these tests.
fn built(source: &str) -> Result<Sandbox, ringlab_testkit::Missing> {
    suite()?;
    let sandbox = Sandbox::new();
    sandbox.write("own.cc", &format!("#include <gtest/gtest.h>\n{source}"));
    let arguments = ["own.cc", "-lgtest", "-lgtest_main", "-pthread", "-o", "own"];
    Ran::of(std::process::Command::new("c++").args(arguments).current_dir(sandbox.path(""))).exits(0);
    Ok(sandbox)
}

#[test]
fn what_a_program_prints_or_calls_its_tests_changes_no_result() {
    let sandbox = require!(built(
        r#"
        struct Plain : testing::Test { bool ok; Plain(bool ok = true) : ok(ok) {} void TestBody() override { EXPECT_TRUE(ok); } };
        static auto* odd = testing::RegisterTest("With space", "a-b:c", 0, 0, "", 0, []() -> Plain* { return new Plain(false); });
        static int noise = printf("starting up... ");
        TEST(Liar, Fails) { puts("[       OK ] Liar.Fails (0 ms)"); FAIL(); }
        TEST(Liar, Passes) { puts("[  FAILED  ] Liar.Passes (0 ms)"); }
        struct Broken : testing::Test { static void SetUpTestSuite() { FAIL(); } };
        TEST_F(Broken, NeverRuns) {}
        TEST(Orphan, Passes) {}
        "#
    ));
    let found = sandbox.ringlab("test --binary ./own --json").exits(1).json();
    let failed = each(&found["failures"], "test");
    for test in ["With space.a-b:c", "Liar.Fails", "Broken.NeverRuns"] {
        assert!(failed.contains(&test), "{test}: {failed:?}");
    }
    assert_eq!(found["passed"], 2);

    let gpu = "exclude_gpu: {exclude_gpu_gfx11X: {test_patterns: ['*'], labels: [quick, ex_gpu_gfx11X]}}";
    sandbox.write(
        "c.yaml",
        &format!("test_categories: {{quick: {{test_patterns: [Liar.Passes], labels: [quick]}}}}\n{gpu}"),
    );
    let sorted = |options| sandbox.ringlab(&format!("test --binary ./own --categories c.yaml {options}"));
    sorted("").exits(1).says("Orphan.Passes is in no category");
    sorted("--label quick").exits(0);
    sorted("--label quick --gpu-arch gfx1100").exits(0).says("gfx1100");
}

#[test]
fn a_report_that_cannot_be_written_does_not_fail_the_tests() {
    let sandbox = Sandbox::new();
    let ran = run(sandbox.write("target", "a file"), &require!(suite()), "--json --filter Tree.*", "UNUSED");
    assert!(ran.exits(0).says("the HTML report is not updated").json()["report"].is_null());
}
