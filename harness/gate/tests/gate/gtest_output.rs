//! Reading GoogleTest's console and report, from a script that replays them.

use ringlab_testkit::require;
use rstest::rstest;
use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox, suite};

const REPLAY: &str = r#"for word; do case $word in --gtest_output=json:*) out=${word#*:};; esac; done
case $* in *--gtest_list_tests*) exec cp list.json "$out";; esac
printf '%s\n' "$@" >arguments
cat console
[ ! -f report.json ] || cp report.json "$out""#;
const MARKS: [(&str, &str); 4] =
    [("RUN ", "[ RUN      ] "), ("OK ", "[       OK ] "), ("SKIP ", "[  SKIPPED ] "), ("FAIL ", "[  FAILED  ] ")];
const NO_REPORT: &str = "failed (the binary): ended with exit status: 0 outside the tests, before it wrote its report";
const SUITE_FAILED: &str = "its suite's SetUpTestSuite or TearDownTestSuite failed";

/// GoogleTest's JSON for words such as `Suite.Test=fail`. A word with no test's name is the suite's own entry.
fn report(words: &str) -> String {
    let mut suites: Vec<Value> = Vec::new();
    for word in words.split(' ') {
        let (name, result) = word.split_once('=').unwrap_or((word, "ok"));
        let (suite, test) = name.split_once('.').unwrap();
        if suites.last().is_none_or(|last| last["name"] != suite) {
            suites.push(json!({"name": suite, "testsuite": []}));
        }
        suites.last_mut().unwrap()["testsuite"].as_array_mut().unwrap().push(json!({
            "name": test,
            "status": if result == "unrun" { "NOTRUN" } else { "RUN" },
            "result": if result == "skip" { "SKIPPED" } else { "COMPLETED" },
            "timestamp": if result == "unstarted" { "1970-01-01T00:00:00Z" } else { "2026-01-01T00:00:00Z" },
            "time": "1.5s",
            "failures": Vec::from_iter((result == "fail").then(|| json!({"failure": "reported"}))),
        }));
    }
    json!({ "testsuites": suites }).to_string()
}

/// A program that lists `tests`, prints `console`, whose lines are separated by `|`, and reports `results` if any.
fn program(tests: &str, console: &str, results: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let console = MARKS.iter().fold(console.replace('|', "\n"), |text, (short, mark)| text.replace(short, mark));
    sandbox.script("program", REPLAY).write("list.json", &report(tests)).write("console", &(console + "\n"));
    if !results.is_empty() {
        sandbox.write("report.json", &report(results));
    }
    sandbox
}

/// A line for each test that did not pass, with the lines of a failure's output after a `|` each, and the rest's count.
fn verdicts(ran: &Ran) -> Vec<String> {
    let found = ran.json();
    let of = |key: &'static str, word: &'static str| {
        found[key].as_array().unwrap().iter().map(move |item| {
            let [test, reason, output] = ["test", "reason", "output"].map(|key| item[key].as_str().unwrap_or(""));
            let lines = output.lines().filter(|line| !line.is_empty());
            lines.fold(format!("{word} {test}: {reason}"), |text, line| format!("{text}|{line}"))
        })
    };
    let passed = Some(format!("{} passed", found["passed"])).filter(|_| found["passed"] != 0);
    of("failures", "failed").chain(of("skips", "skipped")).chain(of("pins", "pinned")).chain(passed).collect()
}

#[track_caller]
fn check(tests: &str, console: &str, results: &str, expected: &[&str]) {
    assert_eq!(verdicts(&program(tests, console, results).ringlab("test --binary ./program --json")), expected);
}

#[rstest]
#[case::a_mark_after_an_open_line("RUN A.x|why|openFAIL A.x (1 ms)", &["failed A.x: failed|why|open", NO_REPORT])]
#[case::the_last_mark_counts("RUN A.x|RUN A.x|OK A.x (0 ms)|then|FAIL A.x (1 ms)", &["failed A.x: failed|then", NO_REPORT])]
#[case::no_times("RUN A.x|OK A.x", &[NO_REPORT, "1 passed"])]
#[case::a_parameter("RUN A.x|FAIL A.x, where GetParam() = 1", &["failed A.x: failed", NO_REPORT])]
#[case::a_longer_name("RUN A.x|OK A.xy (0 ms)|FAIL A.x", &["failed A.x: failed|[       OK ] A.xy (0 ms)", NO_REPORT])]
#[case::a_test_that_was_not_asked_for("RUN B.x|RUN A.x|OK A.x", &[NO_REPORT, "1 passed"])]
#[case::what_came_before("before|RUN A.x|FAIL A.x", &["failed A.x: failed", NO_REPORT])]
#[case::a_second_start(
    "RUN A.x|OK A.x|RUN A.x|last",
    &["failed A.x: the binary ended with exit status: 0 during this test|last"]
)]
#[case::a_reason("RUN A.x|a.cc:1: Skipped|no|GPU||other|SKIP A.x", &[NO_REPORT, "skipped A.x: no GPU"])]
#[case::a_suites_reason(
    "a.cc:1: Skipped|no NIC|[----------] 1 test|RUN A.x|SKIP A.x",
    &[NO_REPORT, "skipped A.x: no NIC"]
)]
#[case::no_reason("RUN A.x|SKIP A.x", &[NO_REPORT, "skipped A.x: skipped, with no reason given"])]
#[case::pins(
    "RUN A.x|[ringlab: known bug] one|[ringlab: skipped] no|[ringlab: known bug] two|OK A.x",
    &[NO_REPORT, "pinned A.x: one; two"]
)]
fn with_no_report_the_console_tells_how_far_a_process_got(#[case] console: &str, #[case] expected: &[&str]) {
    check("A.x", console, "", expected);
}

#[rstest]
fn the_list_of_failures_at_the_end_is_no_tests_end(#[values("A.x", "A.x, where GetParam() = 1")] line: &str) {
    let binary = format!("{NO_REPORT}|[  FAILED  ] {line}");
    check("A.x", &format!("RUN A.x|OK A.x|FAIL {line}"), "", &[&binary, "1 passed"]);
}

#[rstest]
#[case::the_console_explains("RUN A.x|why|FAIL A.x|RUN A.y|OK A.y", "A.x=fail A.y", &["failed A.x: failed|why", "1 passed"])]
#[case::the_report_decides("RUN A.x|OK A.x|RUN A.y|FAIL A.y", "A.x=fail A.y", &["failed A.x: failed|reported", "1 passed"])]
#[case::a_start_within_a_test(
    "RUN A.x|RUN A.y|FAIL A.x",
    "A.x=fail A.y",
    &["failed A.x: failed|[ RUN      ] A.y", "1 passed"]
)]
#[case::a_suites_reason_holds_for_all_its_tests(
    "a.cc:1: Skipped|no NIC|RUN A.x|SKIP A.x|RUN A.y|SKIP A.y",
    "A.x=skip A.y=skip",
    &["skipped A.x: no NIC", "skipped A.y: no NIC"]
)]
#[case::an_environment_skips(
    "a.cc:1: Skipped|no GPU",
    "A.x=unstarted A.y=skip",
    &["skipped A.x: no GPU", "skipped A.y: no GPU"]
)]
#[case::others_count_only_if_they_fail("", "A.x A.y B.x B.y=fail B.z=unrun", &["failed B.y: failed|reported", "2 passed"])]
#[case::one_name_twice("", "A.x=fail A.x A.y A.y=fail", &["failed A.x: failed|reported", "failed A.y: failed|reported"])]
#[case::a_suites_entry_with_no_failure("", "A.x A.y A.", &["2 passed"])]
#[case::a_tear_down(
    "",
    "A.x A.y=skip A.=fail",
    &[
        "failed (the binary): a set-up or tear-down failed outside the tests, in A|reported",
        "skipped A.y: skipped, with no reason given",
        "1 passed",
    ]
)]
#[case::an_environment_fails(
    "",
    "A.x A.y Environment.=fail",
    &["failed (the binary): a set-up or tear-down failed outside the tests, in Environment|reported", "2 passed"]
)]
fn the_report_gives_the_verdicts(#[case] console: &str, #[case] results: &str, #[case] expected: &[&str]) {
    check("A.x A.y", console, results, expected);
}

#[test]
fn a_suite_whose_set_up_fails_fails_its_tests_in_old_and_new_releases() {
    check("A.x", "", "A.x=skip A.=fail", &[&format!("failed A.x: {SUITE_FAILED}|reported")]);
    check("A.x", "RUN A.x|FAIL A.x", "A.x=skip A.=fail", &[&format!("failed A.x: {SUITE_FAILED}|reported")]);
    let console = "cause|RUN A.x|SKIP A.x|later|RUN A.y|SKIP A.y|FAIL A: SetUpTestSuite or TearDownTestSuite";
    let expected = ["A.x", "A.y"].map(|test| format!("failed {test}: {SUITE_FAILED}|cause"));
    check("A.x A.y", console, "A.x=skip A.y=skip", &[&expected[0], &expected[1]]);
}

#[test]
fn a_test_that_is_reported_as_not_run_has_not_passed() {
    let expected = "failed A.x: not run: the binary ended with exit status: 0 without a result";
    check("A.x", "", "A.x=unrun", &[expected]);
}

#[test]
fn a_pin_is_known_by_its_name_and_must_be_promoted_when_it_fails() {
    let promote = "failed A.KnownBug_2: no longer gives the result that it pins; if the bug is fixed, promote the test";
    let expected = [&format!("{promote}|reported"), "pinned A.KnownBug_1: pinned by its name"];
    check("A.KnownBug_1 A.KnownBug_2", "", "A.KnownBug_1 A.KnownBug_2=fail", &expected);
}

#[rstest]
#[case::cut_short("]}]}", "")]
#[case::a_number_for_a_name(r#""name":"A""#, r#""name":7"#)]
fn a_damaged_report_is_no_report(#[case] old: &str, #[case] new: &str) {
    let sandbox = program("A.x", "RUN A.x|OK A.x", "A.x");
    sandbox.replace("report.json", old, new);
    assert_eq!(verdicts(&sandbox.ringlab("test --binary ./program --json")), [NO_REPORT, "1 passed"]);
}

#[test]
fn a_name_whose_bytes_are_escaped_one_by_one_is_put_together() {
    let escaped = if std::ffi::c_char::MIN == 0 { "A.é" } else { "A.\u{c3}\u{a9}" };
    let expected = ["failed A.é: failed|reported", "failed A.日: failed|reported"];
    check(&format!("{escaped} A.日"), "", &format!("{escaped}=fail A.日=fail"), &expected);
}

#[test]
fn a_tests_time_is_the_reports_where_the_console_has_none() {
    let sandbox = program("A.x", "", "A.x");
    sandbox.ringlab("test --binary ./program --junit out.xml").exits(0);
    assert!(sandbox.read("out.xml").contains(r#"name="A.x" classname="program" time="1.500""#));
}

#[rstest]
#[case("", 3)]
#[case("extra_args: --gtest_also_run_disabled_tests", 0)]
#[case("extra_args: --gtest_also_run_disabled_tests=1 --gtest_also_run_disabled_tests=false", 3)]
#[case("env_variables: [GTEST_ALSO_RUN_DISABLED_TESTS=1, OTHER=0]", 0)]
#[case("env_variables: [GTEST_ALSO_RUN_DISABLED_TESTS=0, OTHER=1]", 3)]
#[case("env_variables: [GTEST_ALSO_RUN_DISABLED_TESTS=1], extra_args: --gtest_also_run_disabled_tests=0", 3)]
fn disabled_tests_run_only_on_request(#[case] setting: &str, #[case] disabled: u64) {
    let tests = "A.x A.DISABLED_y DISABLED_B.x Few/DISABLED_C.x/0";
    let sandbox = program(tests, "", tests);
    sandbox.write("c.yaml", &format!("test_categories: {{all: {{test_patterns: ['*'], {setting}}}}}"));
    let ran = sandbox.ringlab("test --binary ./program --categories c.yaml --json").exits(0);
    assert_eq!(ran.counts(["disabled", "passed"]), [disabled, 4 - disabled]);
}

#[rstest]
#[case("A.x A.y", "A.x", "A.x")]
#[case("A.a-b A.a_b A.c", "A.a?b-A.a_b", "A.a?b-A.a_b")]
#[case("A.a-b1 A.a:b1 A.a_b1", "A.a?b1-A.a_b1", "A.a?b1:A.a?b1-A.a_b1")]
fn a_filter_selects_its_tests_and_names_the_others_that_it_would_let_in(
    #[case] tests: &str,
    #[case] filter: &str,
    #[case] passed_on: &str,
) {
    let sandbox = program(tests, "", tests);
    sandbox.ringlab(&format!("test --binary ./program --filter {filter} --seed 7")).exits(0);
    let arguments = sandbox.read("arguments");
    assert!(arguments.starts_with(&format!("--gtest_filter={passed_on}\n")), "{arguments}");
    assert!(arguments.ends_with("--gtest_shuffle\n--gtest_random_seed=7\n"), "{arguments}");
}

/// Neither program is built from the source, which is only found out once its tests have run and passed.
#[rstest]
fn a_program_is_asked_for_its_tests_only_if_it_holds_google_test(#[values(true, false)] holds_it: bool) {
    let (binary, filter) = if holds_it { (require!(suite()), "--filter Tree.*") } else { ("/bin/true".into(), "") };
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "int one(void) { return 1; }\n");
    let line = format!("mutants -j1 --source a.c --build 'cp \"{binary}\" tests' --binary tests {filter}");
    sandbox.ringlab(&line).exits(1).says("an edit of a.c does not reach the tests");
}

#[test]
fn a_filter_never_leaves_out_its_own_test_to_keep_another_out() {
    let found = program("A.a-b A.a:b", "", "A.a-b=fail A.a:b").ringlab("test --binary ./program --json").json();
    assert!(found["failures"][0]["replay"].as_str().unwrap().ends_with("'--gtest_filter=A.a?b'"), "{found}");
}

#[test]
fn a_program_that_fails_while_it_lists_its_tests_is_not_run() {
    let sandbox = program("A.x", "", "A.x");
    sandbox.replace("program", r#"exec cp list.json "$out""#, r#"cp list.json "$out"; exit 3"#);
    sandbox.ringlab("test --binary ./program").exits(1).says("exit status: 3 when asked to list its tests");
}
