//! Faults, the closing report and sweeps.

use std::time::{Duration, Instant};

use rstest::rstest;
use serde_json::json;

use crate::hip::PROGRAM;
use crate::{RINGLAB, Ran, on, ringlab};

fn run(options: &str, case: &str) -> Ran {
    Ran::of(on(&format!("mi300a-4 {options}"), &*PROGRAM).arg(case))
}

#[rstest]
#[case("hipMalloc#2=error", 1, "hipMalloc gave hipErrorOutOfMemory")]
#[case("HIPMALLOC=error:hipErrorIllegalAddress", 1, "hipMalloc gave hipErrorIllegalAddress")]
#[case("hipMemcpy#1=corrupt", 1, "the data came back damaged")]
#[case(
    "hipMemcpy#2=crash",
    137,
    "leak: rank 0 never released a device allocation (from hipMalloc#1), nor 1 more like it"
)]
#[case("hipMemcpy=hang --timeout 2s", 124, "ran past --timeout")]
#[case("hipMalloc#3=error", 1, "ringlab: the fault hipMalloc#3=error never fired")]
#[case("hipMalloc@1=error", 1, "ringlab: the fault hipMalloc@1=error never fired")]
#[case("hipGraphLaunch=error", 1, "ringlab: the fault hipGraphLaunch=error never fired")]
fn a_fault_has_its_effect(#[case] fault: &str, #[case] code: i32, #[case] text: &str) {
    let ran = run(&format!("--fault {fault}"), "careful");
    assert!(ran.code == Some(code) && ran.err.contains(text), "{ran:?}");
}

#[test]
fn a_delay_takes_real_time() {
    let start = Instant::now();
    run("--strict --fault hipFree=delay:400ms", "careful").succeeded();
    assert!(start.elapsed() >= Duration::from_millis(800));
}

#[test]
fn uses_are_counted_for_each_rank_over_all_its_processes() {
    let mut command = on("mi300a-4 -n 2 --fault hipMalloc@1#3=error", "sh");
    let ran = Ran::of(
        command.args(["-c", r#"for turn in 1 2 3; do "$0" careful || echo failed $turn; done"#]).arg(&*PROGRAM),
    );
    let failures: Vec<_> = ran.out.lines().filter(|line| line.contains("failed")).collect();
    assert_eq!((ran.code, failures), (Some(0), vec!["[rank 1] failed 2"]));
}

#[test]
fn the_report_lists_what_went_wrong_and_fails_only_a_strict_run() {
    let ran = run("--fault hipGraphCreate#1=error:hipErrorOutOfMemory", "sloppy");
    let expected = [
        "leak: rank 0 never released a device allocation (from hipMalloc#2), nor 1 more like it",
        "leak: rank 0 never released a stream (from hipStreamCreate#1)",
        "misuse: rank 0 used an event that it does not have",
        "not modelled: hipGraphCreate",
        "not modelled: hipDeviceGetAttribute with attribute 39",
    ];
    assert_eq!((ran.code, ran.report()), (Some(0), expected.into()));
    let strict = run("--fault hipGraphCreate#1=error:hipErrorOutOfMemory --strict --json", "sloppy");
    let report = strict.json();
    assert_eq!((strict.code, &report["ok"], &report["calls"]["hipMalloc"]), (Some(1), &json!(false), &json!(3)));
    assert_eq!(
        report["leaks"][1],
        json!({"rank": 0, "kind": "stream", "call": "hipStreamCreate", "first_use": 1, "count": 1})
    );
    assert_eq!(report["unmodelled"][0], "hipGraphCreate");
    assert!(strict.err.contains("done\n"), "the program's output makes way for the report");
}

#[rstest]
#[case("--machine mi300x-8 --fault hipMaloc=error", "hipMalloc")]
#[case("--fault gdrcopy.read=error", "only `ringlab sim` can fail")]
#[case("--machine mi300x-8 --fault hipFree=corrupt", "moves no buffer")]
#[case("--machine mi300x-8 -n 2 --fault hipFree@2=error", "no rank 2 among 2")]
#[case("--machine mi300x-8 --amd-smi 24", "26")]
#[case("--machine mi300x-9", "mi300x-8")]
#[case("--fault hipFree=error", "--machine")]
#[case("--sweep --sweep-effect crash", "-n with 2 or more")]
fn bad_usage_is_refused_before_the_program_starts(#[case] options: &str, #[case] text: &str) {
    let ran = Ran::of(ringlab().arg("run").args(options.split(' ')).args(["--", "echo", "started"]));
    assert!(ran.code == Some(2) && ran.out.is_empty() && ran.err.contains(text), "{ran:?}");
}

#[test]
fn a_sweep_tells_the_outcomes_apart_and_its_commands_repeat_them() {
    let ran = run("--sweep --timeout 4s --json", "brittle");
    let sweep = &ran.json()["sweep"];
    let cases = sweep["cases"].as_array().unwrap();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let outcomes: Vec<_> =
        cases.iter().map(|case| format!("{} {}", text(&case["fault"]), text(&case["outcome"]))).collect();
    let expected = [
        "hipRuntimeGetVersion#1=error coped",
        "hipGetDeviceCount#1=error error",
        "hipHostMalloc#1=error crashed",
        "hipDeviceSynchronize#1=error hung",
        "hipHostFree#1=error coped",
    ];
    assert_eq!(outcomes, expected);
    assert_eq!((ran.code, sweep["failures"].as_array().unwrap().len()), (Some(1), 2));
    assert_eq!(ran.report().last(), Some(&"swept 5 of 5 calls: 2 coped, 1 error, 1 crashed, 1 hung, 0 unreached"));
    assert!(text(&cases[1]["stderr"]).contains("hipGetDeviceCount gave"));
    for (case, code) in cases.iter().zip([0, 1, 139]) {
        let command = text(&case["command"]);
        assert!(ran.err.contains(&command));
        let script = format!("ringlab() {{ \"$0\" \"$@\"; }}; {command}");
        let mut again = std::process::Command::new("sh");
        again.args(["-c", &script, RINGLAB]).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        assert_eq!(Ran::of(&mut again).code, Some(code), "{command}");
    }
}

#[test]
fn a_sweep_of_ranks_strikes_one_and_passes_on_clean_errors() {
    let ran = run("-n 2 --sweep", "careful");
    assert_eq!(ran.report().last(), Some(&"swept 3 of 3 calls: 0 coped, 3 error, 0 crashed, 0 hung, 0 unreached"));
    assert!(ran.code == Some(0) && ran.err.contains("-n 2 --fault hipMemcpy@0#1=error"), "{ran:?}");
}

#[rstest]
#[case("true", "there is nothing to sweep")]
#[case("false", "there is no sweep, as this fails by itself")]
fn a_sweep_needs_a_clean_run_that_makes_calls(#[case] program: &str, #[case] text: &str) {
    let ran = Ran::of(&mut on("radeon --sweep", program));
    assert!(ran.code == Some(1) && ran.err.contains(text), "{ran:?}");
}
