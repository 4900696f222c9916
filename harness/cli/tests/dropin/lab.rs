//! A lab inside a C program: `ringlab/lab.h`, the fake network's tables, and the GoogleTest fixture.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ringlab_testkit::{Missing, need, require};
use rstest::rstest;

use crate::{Ran, on, ringlab};

/// Builds one of `programs/` as the pkg-config file says to.
fn build(compiler: &str, source: &str, options: &str) -> Result<PathBuf, Missing> {
    let mut query = Command::new(need::program("pkg-config", "apt-get install pkg-config")?);
    query.env("PKG_CONFIG_PATH", Ran::of(ringlab().args(["libs", "--pkg-config"])).succeeded().trim_end());
    let flags = Ran::of(query.args(["--cflags", "--libs", "ringlab-lab"])).succeeded();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (program, draft) = (folder.join(format!("{source}{options}").replace(' ', "")), tempfile::tempdir_in(folder));
    let draft = draft.unwrap();
    let mut command = Command::new(compiler);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dropin/programs").join(source));
    command.args(["-Wall", "-Werror", "-pthread"]).args(options.split_whitespace()).args(flags.split_whitespace());
    Ran::of(command.arg("-o").arg(draft.path().join("program"))).succeeded();
    // Another process may be running the same tests.
    std::fs::rename(draft.path().join("program"), &program).unwrap();
    Ok(program)
}

static PROGRAM: LazyLock<Result<PathBuf, Missing>> = LazyLock::new(|| build("cc", "lab.c", ""));
static FIXTURE: LazyLock<Result<PathBuf, Missing>> = LazyLock::new(|| {
    let mut probe = Command::new("g++");
    probe.args(["-E", "-include", "gtest/gtest.h", "-xc++", "/dev/null"]);
    need::working("GoogleTest", &mut probe, "apt-get install g++ libgtest-dev")?;
    build("g++", "lab_fixture.cc", "-std=c++17 -lgtest_main -lgtest")
});

/// Runs a program with no launcher and no variables, in an empty folder.
fn alone(program: &Path, arguments: &[&str]) -> Ran {
    let scratch = tempfile::tempdir().unwrap();
    Ran::of(Command::new(program).args(arguments).env_clear().current_dir(&scratch))
}

#[rstest]
fn from_c(
    #[values(
        "each_lab_starts_afresh",
        "faults_count_from_when_they_are_planned",
        "closing_lists_the_findings",
        "the_trace_has_calls_and_arguments",
        "bad_arguments_are_errors",
        "a_machine_is_text_or_a_file_as_it_is_now",
        "variables_last_for_one_lab",
        "the_clock_moves_only_when_told",
        "sensors_and_gpus_fail_in_mid_test",
        "files_are_presented_until_the_lab_closes",
        "all_threads_use_the_lab",
        "a_hang_ends_with_a_finding",
        "a_forked_child_has_its_own_copy",
        "a_sweep_fails_each_use_and_names_what_leaks",
        "a_sweep_that_reaches_nothing_is_a_finding",
        "exports_are_real_descriptors",
        "physical_memory_is_counted_as_rccl_expects",
        "the_cpu_uses_host_memory_once_it_has_access",
        "nothing_from_an_earlier_lab_is_valid",
        "large_allocations_do_not_use_up_the_addresses",
        "rccl_finds_its_modes_and_attributes"
    )]
    test: &str,
) {
    let ran = alone(&require!(PROGRAM.clone()), &[test]);
    assert_eq!((ran.code, &*ran.out, &*ran.err), (Some(0), "", ""));
}

#[test]
fn outside_a_lab_each_library_says_once_why_it_has_no_gpu() {
    let ran = alone(&require!(PROGRAM.clone()), &["no_lab"]);
    assert_eq!(ran.out, "0 32 -1\n0 32 -1\n");
    assert_eq!(ran.report().len(), 3, "{ran:?}");
    for library in ["fake HIP", "fake amd_smi", "fake ROCTx"] {
        assert!(ran.report().iter().any(|line| line.contains(library) && line.contains("ringlab_lab_open")), "{ran:?}");
    }
}

#[test]
fn the_default_machine_is_that_of_the_run() {
    let program = require!(PROGRAM.clone());
    assert_eq!(alone(&program, &["default_machine"]).succeeded(), "8 in the lab");
    let in_run = Ran::of(on("radeon --strict", &program).arg("default_machine")).succeeded();
    assert_eq!(in_run.trim_end(), "2 in the lab, 2 after it");
}

#[test]
fn a_lab_refuses_to_open_beside_a_real_rocm() {
    let (program, scratch) = (require!(PROGRAM.clone()), tempfile::tempdir().unwrap());
    let real = scratch.path().join("libamd_smi.so.25");
    Ran::of(Command::new("cc").args(["-shared", "-xc", "/dev/null", "-o"]).arg(&real)).succeeded();
    let ran = Ran::of(Command::new(program).arg("default_machine").env("LD_PRELOAD", &real));
    assert!(ran.code == Some(1) && ran.out.contains("libamd_smi.so.25 is loaded, and is not ringlab's"), "{ran:?}");
}

#[rstest]
fn the_tables_serve_one_thread(#[values(6, 7, 8, 9, 10, 11, 12)] abi: u32) {
    let ran = alone(&require!(build("cc", "lab_net.c", &format!("-DABI={abi}"))), &[]);
    assert_eq!((ran.code, &*ran.out), (Some(0), ""));
    assert_eq!(ran.report(), ["this process has called ringlab's fake network, but no lab is open"]);
}

#[test]
fn the_tables_keep_every_rule_of_plugin_check() {
    let plugin = require!(build("cc", "lab_plugin.c", "-shared -fPIC"));
    let report = Ran::of(ringlab().args(["plugin-check", "--json", "--timeout", "60s"]).arg(plugin)).json();
    let with = |status: &str| {
        let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == status);
        checks.map(|check| check["rule"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(with("fail"), [""; 0], "{report:#}");
    assert_eq!(with("skip"), ["global-registration", "coll-null-size"]);
    assert!(with("pass").contains(&"handle-travels") && with("pass").contains(&"coll-reduce-scatter"));
}

#[test]
fn the_fixture_passes_what_is_clean() {
    let out = alone(&require!(FIXTURE.clone()), &["--gtest_filter=Good.*:WithMember.*", "--gtest_shuffle"]).succeeded();
    assert!(out.contains("[  PASSED  ] 4 tests.") && out.contains("[  SKIPPED ] 1 test,"), "{out}");
    assert!(out.contains("\n[ringlab: known bug] LAB-12: gives 2, should give 3\n"), "{out}");
}

#[rstest]
#[case("Bad.Leak", "ringlab: leak: device allocation from hipMalloc#1 was never released")]
#[case("Bad.Misuse", "ringlab: misuse: hipFree#1: released 0x")]
#[case("Bad.Unfired", "ringlab: unfired: hipFree=error never fired")]
#[case("Bad.UnknownCall", "hipMalloc")]
#[case("BadMachine.BodyDoesNotRun", "mi300x-9")]
#[case("Bad.LeakOnAnErrorPath", "was never released (with hipMalloc#2=error)")]
#[case("Bad.IgnoredError", ": with hipFree#1=error")]
#[case("Bad.SweepLeftEarly", "the sweep was left before its round with hipFree#1=error")]
#[case("Bad.NestedSweep", "a sweep cannot run inside another")]
#[case("Bad.KnownBug_Fixed", "LAB-1 is fixed: the result is now 3. Promote this pin")]
#[case("Bad.KnownBug_Changed", "LAB-1 has changed: got 4, but today's result is 2 and the right one 3")]
#[case("Bad.KnownBug_NoTicket", "a pin needs a ticket")]
#[case("Bad.KnownBug_Nothing", "LAB-1 pins nothing")]
#[case("Bad.PinWithoutTheName", "its name must contain KnownBug_")]
fn the_fixture_fails_only_the_test_at_fault(#[case] test: &str, #[case] message: &str) {
    let ran = alone(&require!(FIXTURE.clone()), &[&format!("--gtest_filter={test}:Good.ExpectedFindings")]);
    assert_eq!(ran.code, Some(1), "{ran:?}");
    for part in [message, "[  PASSED  ] 1 test.", &format!("[  FAILED  ] 1 test, listed below:\n[  FAILED  ] {test}\n")]
    {
        assert!(ran.out.contains(part), "{part} is not in {}", ran.out);
    }
}

fn ringlab_test(program: &Path, options: &str) -> Ran {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = ringlab();
    command.args(["test", "--logs", "logs", "--binary"]).arg(program).args(options.split(' '));
    Ran::of(command.current_dir(&scratch))
}

#[test]
fn ringlab_test_gives_a_pins_ticket_and_names_disabled_tests() {
    let out = ringlab_test(&require!(FIXTURE.clone()), "--filter *TailIs*").succeeded();
    let line = |start: &str| out.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{out}"));
    assert!(line("KNOWN BUG").ends_with(" Good.KnownBug_TailIsDropped: LAB-12: gives 2, should give 3"), "{out}");
    assert!(line("DISABLED").ends_with(" Good.DISABLED_TailIsKept"), "{out}");
}

#[test]
fn ringlab_test_on_a_machine_fails_only_the_test_that_leaked() {
    let program = require!(FIXTURE.clone());
    let ran = ringlab_test(&program, "--machine radeon --json --filter Plain.*:WithMember.*");
    let report = ran.json();
    assert_eq!((ran.code, &report["passed"], &report["failed"]), (Some(1), &2.into(), &1.into()), "{ran:?}");
    let [test, reason, replay] = ["test", "reason", "replay"].map(|key| report["failures"][0][key].as_str().unwrap());
    assert_eq!(test, "Plain.Leaks");
    assert!(reason.starts_with("leak: ") && reason.contains("hipMalloc#1"), "{reason}");
    let again = Ran::of(Command::new("sh").args(["-c", replay]).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")));
    assert_eq!((again.code, again.report()), (Some(1), vec![reason]));

    let refused = ringlab_test(&program, "--machine radeo");
    assert!(refused.code == Some(2) && refused.err.contains("`radeon`"), "{refused:?}");
}
