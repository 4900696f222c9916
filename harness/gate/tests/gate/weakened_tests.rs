//! A change to tests must leave caught what they caught.

use ringlab_testkit::require;
use rstest::rstest;

use crate::sandbox::{CORE, MICROTESTS, Ran, Sandbox, cargo_plugin, each, git};

const ASSERTION: &str = "assert!(toy_ring::is_first(0) && !toy_ring::is_first(1));";

/// A committed workspace in which a mutant of `untested` has always survived, though `rank_0_is_first` reaches it.
fn workspace() -> Sandbox {
    let sandbox = Sandbox::workspace();
    sandbox.append(CORE, "\npub fn untested() -> bool {\n    true\n}\n");
    sandbox.replace(MICROTESTS, ASSERTION, &format!("toy_ring::untested();\n{ASSERTION}")).commit();
    sandbox
}

fn counts(ran: Ran) -> [u64; 3] {
    ran.counts(["caught", "missed", "left"])
}

#[test]
fn a_gutted_test_fails_for_what_it_caught_and_for_no_older_survivor() {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = workspace();
    let (original, mutants) = (sandbox.read(MICROTESTS), || sandbox.ringlab("mutants --base HEAD --json"));
    let edit = |old, new| sandbox.write(MICROTESTS, &original).replace(MICROTESTS, old, new);

    edit(" && !toy_ring::is_first(1)", "");
    let ran = mutants().exits(1).says("1 mutant of ring survived");
    assert_eq!(each(&ran.json()["units"][0]["survivors"], "caught_before_by"), ["order.rank_0_is_first"]);
    assert_eq!(counts(ran), [2, 1, 0]);
    let ran = sandbox.ringlab("mutants --base HEAD").exits(1).says("(3 from earlier runs)");
    ran.says("Before the change, order.rank_0_is_first caught it").says("used to catch 3 mutants of unchanged lines");

    edit("toy_ring::untested();", "toy_ring::untested();\nreturn;");
    assert_eq!(counts(mutants().exits(1)), [0, 3, 0]);
    edit("mod order {", "#[cfg(any())]\nmod order {");
    assert_eq!(counts(mutants().exits(1)), [0, 3, 0]);
    edit("rank_0_is_first", "only_rank_0_is_first");
    assert_eq!(counts(mutants().exits(0)), [3, 0, 0]);

    edit("mod loopback {", "// A comment.\nmod loopback {\n#[test] fn is_new() {}");
    assert!(mutants().exits(0).json()["units"][0]["changed_tests"].is_null());
}

#[test]
fn the_tests_are_compared_across_a_change_of_the_code_and_within_the_budget() {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = workspace();
    sandbox.replace(CORE, "fn idle", "fn is_idle").replace(MICROTESTS, "::idle", "::is_idle");
    sandbox.replace(MICROTESTS, ASSERTION, "").replace(CORE, "pub fn is_first", "// Moved down.\n\npub fn is_first");
    sandbox.ringlab("mutants --base HEAD --budget 0s -j1").says("of unchanged lines, with").says("left to try");
    assert_eq!(counts(sandbox.ringlab("mutants --base HEAD --json").exits(1)), [0, 3, 0]);
}

#[test]
fn mending_a_failing_test_passes_and_says_that_nothing_was_compared() {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = Sandbox::workspace();
    sandbox.replace(MICROTESTS, "is_first(0)", "is_first(7)").commit().replace(MICROTESTS, "(7)", "(0)");
    sandbox
        .ringlab("mutants --base HEAD")
        .exits(0)
        .says("NOT COMPARED: before the change, the microtests of ring fail");
}

#[rstest]
#[case::in_the_source("src/lib.rs", "assert!(super::is_first(0));", "", "tests.rank_0_is_first")]
#[case::in_a_module("src/checks.rs", "assert!(!crate::is_first(1));", "", "checks.rank_1_is_not_first")]
#[case::in_the_documentation("src/lib.rs", "assert!(ring::ready());", "ring::ready();", "a documentation test")]
#[case::with_its_own_harness("tests/own_harness.rs", "assert!(ring::target::is_set());", "", "own_harness")]
fn every_sort_of_test_is_compared(#[case] file: &str, #[case] old: &str, #[case] new: &str, #[case] test: &str) {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = Sandbox::of_files(include_str!("data/ordinary.txt"));
    sandbox.write(".gitignore", "work/target/\nCargo.lock\n").commit();
    sandbox.replace(&format!("work/crates/ring/{file}"), old, new);
    let ran = Ran::of(sandbox.command("mutants --base HEAD --json").current_dir(sandbox.path("work"))).exits(1);
    assert_eq!(each(&ran.json()["units"][0]["survivors"], "caught_before_by"), [test]);
}
