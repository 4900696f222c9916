//! A workspace with no microtests and no category files.

use ringlab_testkit::require;
use rstest::rstest;

use crate::sandbox::{Ran, Sandbox, cargo_plugin, each};

const RING: &str = "work/crates/ring/src/lib.rs";

fn workspace() -> Sandbox {
    Sandbox::of_files(include_str!("data/ordinary.txt"))
}

fn ringlab(sandbox: &Sandbox, line: &str) -> Ran {
    Ran::of(sandbox.command(line).current_dir(sandbox.path("work")))
}

#[test]
fn every_test_runs_until_the_first_category_file_asks_for_more() {
    let sandbox = workspace();
    assert_eq!(ringlab(&sandbox, "test --json").exits(0).tally(), [4, 0, 0, 0]);
    assert_eq!(ringlab(&sandbox, "test --json tool").exits(0).tally(), [1, 0, 0, 0]);
    ringlab(&sandbox, "test --label quick").exits(1).says("no test was selected");
    sandbox.replace("work/crates/ring/src/target/mod.rs", "true", "false");
    assert_eq!(ringlab(&sandbox, "test --json ring").exits(1).says("1 test failed").tally(), [2, 1, 0, 0]);

    sandbox.write("work/categories/other.yaml", "test_categories: {quick: {test_patterns: ['*']}}");
    ringlab(&sandbox, "test tool").exits(1).says("runs has 1 test in no category");
}

#[test]
fn coverage_counts_a_crates_own_code_and_not_its_tests() {
    require!(cargo_plugin("llvm-cov"));
    let sandbox = workspace();
    sandbox.write("work/crates/idle/Cargo.toml", "[package]\nname = 'idle'\nversion = '0.1.0'\nedition = '2021'");
    sandbox.write("work/crates/idle/src/lib.rs", "pub fn idle() {}\n");
    let ran = ringlab(&sandbox, "coverage --json").exits(1).says("ring covers 54.54% of its lines");
    let units = &ran.says("idle has no tests").says("idle covers 0.00%").json()["units"];
    assert_eq!(each(&units[1]["files"], "path"), ["crates/ring/src/lib.rs", "crates/ring/src/target/mod.rs"]);
    assert_eq!(each(&units[1]["files"], "uncovered_lines"), ["13-15, 20-21", ""]);
    assert_eq!((each(&units[2]["files"], "path"), &units[2]["lines_percent"]), (vec!["src/main.rs"], &100.0.into()));
}

#[rstest]
#[case::a_program_for_each_example("2021", "")]
#[case::one_program_for_all("2024", "")]
#[case::built_alone("2024", "--one-by-one --file crates/ring/src/lib.rs")]
fn mutants_meet_every_sort_of_test(#[case] edition: &str, #[case] options: &str) {
    require!(cargo_plugin("mutants"));
    let sandbox = workspace();
    sandbox.replace("work/crates/ring/Cargo.toml", "2021", edition);
    sandbox.append(RING, "\npub fn untested() -> bool {\n    true\n}\n");
    let ran = ringlab(&sandbox, &format!("mutants {options}")).exits(1).says("1 mutant of ring survived");
    let ran = ran.says("say why in crates/ring/equivalent_mutants.yaml");
    if options.is_empty() {
        ran.says("ring: 7 mutants share one build").says("tool: 1 mutants share").says("7 caught, 1 missed");
    } else {
        ran.says("5 caught, 1 missed");
    }
}

#[test]
fn init_writes_checks_that_pass_today_and_overwrites_nothing() {
    require!(cargo_plugin("llvm-cov"));
    require!(cargo_plugin("mutants"));
    let sandbox = workspace();
    ringlab(&sandbox, "precheckin").exits(2).says("has no ci/precheckin.json; `ringlab init` writes one");
    ringlab(&sandbox, "init").exits(0).says("wrote ci/precheckin.json");
    assert!(sandbox.read("work/ci/floors.yaml").ends_with("  \"ring\": {lines: 54}\n  \"tool\": {lines: 100}\n"));
    let passed = ringlab(&sandbox, "precheckin --json").exits(0).json();
    assert_eq!(each(&passed["checks"], "name"), ["format", "lints", "tests", "doctests", "coverage", "mutants"]);

    sandbox.write("work/ci/precheckin.json", "the user's own");
    assert_eq!(ringlab(&sandbox, "init --json").exits(0).json()["written"], serde_json::json!([]));
    assert_eq!(sandbox.read("work/ci/precheckin.json"), "the user's own");
}

#[test]
fn init_in_a_repository_judges_the_change() {
    require!(crate::sandbox::git());
    let sandbox = workspace();
    sandbox.commit();
    ringlab(&sandbox, "init --no-measure").exits(0);
    assert!(sandbox.read("work/ci/precheckin.json").contains("mutants --base ${RINGLAB_BASE} --budget"));
    assert!(sandbox.read("work/ci/floors.yaml").ends_with("default: {lines: 95, mutants: 95}\n"));
    ringlab(&sandbox, "precheckin --list").exits(0).says("GPU run needed");
}
