//! Category files, judged by what they select from a real GoogleTest binary.

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use ringlab_testkit::require;
use rstest::rstest;

use crate::sandbox::{Ran, Sandbox, suite};

fn list(suite: &str, file: &str, options: &str) -> Ran {
    Sandbox::new()
        .write("c.yaml", file)
        .ringlab(&format!("test --list --binary '{suite}' --categories c.yaml {options}"))
}

fn quick(entries: &str) -> String {
    format!("test_categories:\n  quick:\n    labels: [quick]\n    {entries}\n")
}

#[test]
fn selection_agrees_with_google_tests_own_filter() {
    let suite = require!(suite());
    let pattern = "(Ring|Tree|Few/|Typed|Small|Large|ring|[*?./01aRS]|\\*|\\*){1,3}";
    let patterns = |count| prop::collection::vec(pattern, count);
    let config = Config { cases: 60, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() };
    let agree = |(include, exclude): (Vec<String>, Vec<String>)| {
        let filter = format!("--gtest_filter={}-{}", include.join(":"), exclude.join(":"));
        let theirs = Ran::of(Command::new(&suite).args(["--gtest_list_tests", &filter]));
        let (mut expected, mut prefix) = (Vec::new(), "");
        for line in theirs.stdout.lines().skip(1) {
            let word = line.split_whitespace().next().unwrap();
            if line.starts_with(' ') { expected.push(format!("{prefix}{word}")) } else { prefix = word }
        }
        let ours = list(&suite, &quick(&format!("test_patterns: {include:?}\n    exclude: {exclude:?}")), "");
        let mut selected = ours.lines();
        selected.sort();
        expected.sort();
        prop_assert_eq!(selected, expected);
        Ok(())
    };
    TestRunner::new(config).run(&(patterns(1..5), patterns(0..3)), agree).unwrap();
}

#[rstest]
#[case::minus_ends_with_its_item("test_patterns: ['Ring.*:-Ring.*e', 'Tree.*:-Tree.Small']", "Ring.Small Tree.Large")]
#[case::only_negatives("test_patterns: ['-*.*a*:*s:*/*']", "Ring.DISABLED_Huge")]
#[case::only_linux("test_patterns: [Tree.*]\n    exclude_linux: ['*Small']\n    exclude_windows: ['*']", "Tree.Large")]
#[case::null_and_lone_string("test_patterns: ' Tree.Small '\n    exclude:\n    env_variables:", "Tree.Small")]
#[case::last_key_wins("test_patterns: [Ring.*]\n    test_patterns: [Tree.L*]", "Tree.Large")]
#[case::parameters("test_patterns: ['*/1', 'Typed/?.*']", "Typed/0.Adds Few/Sized.Fits/1")]
fn patterns_select(#[case] entries: &str, #[case] expected: &str) {
    let ran = list(&require!(suite()), &quick(entries), "--label quick");
    assert_eq!(ran.lines().join(" "), expected);
}

const TIERS: &str = "\
_slow: &slow ['*.Large']
test_categories:
  quick: &quick
    description: \"two
      lines\"
    test_patterns: [Tree.*]
    exclude: *slow
    exclude_linux: [Ring.Small]
    labels: [quick, smoke]
  standard:
    <<: *quick
    test_patterns: [Ring.Small, Ring.Large]
    exclude_linux:
    labels: [standard, smoke, full, full_exclude]
  full:
    test_patterns: [Tree.*, Few/*]
    labels: [full]
exclude_gpu:
  exclude_gpu_gfx11X: {test_patterns: [[Tree.Large]], labels: [full, ex_gpu_gfx11X]}
  exclude_gpu_gfx1151_linux: {test_patterns: ['*/0'], labels: [full, ex_gpu_gfx1151]}
  exclude_gpu_gfx1151_windows: {test_patterns: ['*'], labels: [full, ex_gpu_gfx1151]}
exclude_SRIOV: {test_patterns: ['Few/*'], labels: [full, ex_sriov]}
";

#[rstest]
#[case::one_label_many_categories("--label smoke", "Tree.Small Ring.Small")]
#[case::merged_labels_are_replaced("--label QUICK", "Tree.Small")]
#[case::an_alias_leaks_no_os_exclusion("--label standard", "Ring.Small")]
#[case::by_name("--category standard", "Ring.Small")]
#[case::each_test_once("", "Tree.Small Ring.Small Tree.Large Few/Sized.Fits/0 Few/Sized.Fits/1")]
#[case::tier_exclude("--label full --filter -Few*", "Tree.Small Tree.Large")]
#[case::blocks_unite("--label full --gpu-arch gfx1151", "Tree.Small Few/Sized.Fits/1")]
#[case::family("--label full --gpu-arch GFX1100:xnack-", "Tree.Small Few/Sized.Fits/0 Few/Sized.Fits/1")]
#[case::other_gpu("--label full --gpu-arch gfx942 --filter Tree.*", "Tree.Small Tree.Large")]
#[case::a_category_without_a_variant_still_runs("--label quick --gpu-arch gfx1151", "Tree.Small")]
#[case::virtual_function("--label full --sriov", "Tree.Small Tree.Large")]
fn options_select(#[case] options: &str, #[case] expected: &str) {
    let suite = require!(suite());
    let as_windows_saves_it = format!("\u{feff}{}", TIERS.replace('\n', "  \r\n"));
    for file in [TIERS, &as_windows_saves_it] {
        let ran = list(&suite, file, options).exits(0);
        assert_eq!((ran.lines().join(" ").as_str(), ran.stderr.as_str()), (expected, ""));
    }
}

#[rstest]
#[case("test_patterns:\n    - Tree.*\n    - tree.*", "c.yaml: line 6: the pattern `tree.*` matches no test")]
#[case(
    "test_patterns: [Tree.*]\n    exlude: [x]\n    owner: me",
    "c.yaml: line 5, column 5: the key `exlude` is ignored; did you mean `exclude`?"
)]
#[case("test_patterns: [Tree.*]\n    env_variables: [A]", "c.yaml: line 5: `A` is ignored: write NAME=VALUE")]
#[case("test_patterns: [Tree.*]\nexecution_settings: {category_timeouts: {qiuck: 1}}", "did you mean `quick`?")]
#[case("test_patterns: [Tree.*]\nexclude_gpu: {gfx942: {}}", "line 5: `gfx942` is ignored: write a block's name as")]
#[case("test_patterns: [Tree.*]\nexclude_gpu: {exclude_gpu_gfx94X: {}}", "line 5: this block is for your GPU, but no")]
fn a_doubtful_line_is_one_warning(#[case] entries: &str, #[case] warning: &str) {
    let ran = list(&require!(suite()), &quick(entries), "--gpu-arch gfx942").exits(0).says(warning);
    assert_eq!((ran.stderr.lines().count(), ran.lines().len()), (1, 2), "{}", ran.stderr);
}

#[rstest]
#[case("test_patterns: [Nothing.*]", "", "the category `quick` selects no test")]
#[case("test_patterns: []", "", "line 2, column 3: the category `quick` has no `test_patterns`")]
#[case("test_patterns: ['*DISABLED*']", "", "no test was selected")]
#[case("test_patterns: ['*']", "--label quik", "unknown label `quik`; did you mean `quick`?")]
fn an_empty_selection_fails(#[case] entries: &str, #[case] options: &str, #[case] message: &str) {
    list(&require!(suite()), &quick(entries), options).exits(1).says(message).says("FAILED: no test was selected");
}

#[rstest]
#[case("test_categories: {a: [}", "c.yaml: line 1, column")]
#[case("", "c.yaml: ")]
#[case("test_categories:", "c.yaml: there is nothing under `test_categories`")]
#[case("test_categories:\n  a: {labels: {b: c}}", "c.yaml: line 2, column 15: ")]
#[case("test_categories:\n  a: {extra_args: \"'\"}", "c.yaml: line 2, column 19: a quote is never closed")]
#[case(
    "test_categories: {a: }\nexecution_settings: {default_timeout: -1}",
    "line 2, column 39: a time limit or its multiplier cannot be -1"
)]
fn a_bad_file_is_refused_with_its_place(#[case] file: &str, #[case] message: &str) {
    list("true", file, "").exits(2).says(message);
}

#[test]
fn each_category_runs_under_its_own_environment_and_arguments() {
    let suite = require!(suite());
    let sandbox = Sandbox::new();
    let file = "\
test_categories:
  plain: {test_patterns: [Odd.Reports]}
  same_again: {test_patterns: [Odd.Reports]}
  own: {test_patterns: [Odd.Reports], env_variables: [B=x=y], extra_args: \"first 'two words'\"}
execution_settings:
  environment: {A: 010, B: yes}
";
    let ran = sandbox
        .write("all/suite.yaml", file)
        .ringlab(&format!("test --json --binary '{suite}' --categories all --filter Odd.*"));
    assert_eq!(ran.exits(0).tally(), [2, 0, 0, 0]);
    assert_eq!(sandbox.read("seen"), "010 yes \n010 x=y two words\n");
}

const CTEST: &str = "\
test_categories:
  quick: ['Tree\\.(Small|Tiny)']
  standard: {test_patterns: ['Ring[.][L-S].*'], exclude: [Ring.Small]}
  nightly: {test_labels: [quick]}
general_exclude:
  exclude_gpu_gfx950: {test_patterns: [Tree.Small], labels: [gfx950_exclude]}
";

#[rstest]
#[case("--label quick", "Tree.Small")]
#[case("--label standard", "Tree.Small Ring.Large")]
#[case("--label full --gpu-arch gfx942", "Tree.Small Ring.Large")]
#[case("--label full --gpu-arch gfx950", "Ring.Large")]
#[case("--label nightly", "Tree.Small")]
fn ctests_dialect_has_tiers_expressions_and_general_exclusions(#[case] options: &str, #[case] expected: &str) {
    assert_eq!(list(&require!(suite()), CTEST, options).exits(0).lines().join(" "), expected);
}

#[test]
fn a_general_exclusion_that_leaves_nothing_out_is_a_warning() {
    let file = format!("{CTEST}  flaky: {{test_patterns: [Tree.Small], labels: [unstable]}}\n");
    list(&require!(suite()), &file, "--label quick").says("`flaky` leaves nothing out");
}

#[test]
fn a_list_under_exclude_gpu_holds_an_anchor() {
    let blocks = "exclude_gpu:\n  common: &common ['*.Large']\n  exclude_gpu_gfx11X:\n    test_patterns: [*common]\n    labels: [quick, ex_gpu_gfx11X]\n";
    let ran = list(&require!(suite()), &(quick("test_patterns: [Tree.*]") + blocks), "--gpu-arch gfx1100");
    assert_eq!(ran.exits(0).lines(), ["Tree.Small"]);
}

#[test]
fn test_yaml_goes_to_the_binary_and_selects_all_that_it_then_has() {
    let sandbox = Sandbox::new();
    sandbox.script("suite", &format!("echo \"$@\" >>arguments; exec '{}' \"$@\"", require!(suite())));
    sandbox.write("c.yaml", &quick("test_yaml: smoke.yaml"));
    assert_eq!(
        sandbox.ringlab("test --binary ./suite --categories c.yaml --filter Tree.* --json").exits(0).tally()[0],
        2
    );
    assert!(sandbox.read("arguments").lines().last().unwrap().contains("--yaml smoke.yaml"));
}
