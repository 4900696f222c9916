//! The configuration of checks, and the change rules.

use ringlab_testkit::require;
use rstest::rstest;
use serde_json::{Value, json};

use crate::sandbox::{CORE, Ran, Sandbox, each, git, suite};

const RULES: &str = "\
version: 1
rules:
  - name: documentation
    needs_gpu: false
    reason: Nothing runs it.
    patterns: ['*.md']
    examples: [docs/a.md]
    look_alikes: [a.mdx]
";

fn one_suite(configuration: Value) -> String {
    json!({ "test_configurations": { "c": configuration }, "test_suites": [{ "name": "s", "config": "c" }] })
        .to_string()
}

fn run(sandbox: &Sandbox, config: &str, options: &str) -> Ran {
    sandbox.write("config.json", config).ringlab(&format!("precheckin --config config.json {options}"))
}

#[test]
fn settings_resolve_from_test_to_suite_to_configuration() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/show", r#"echo "$A $B $C ${D-unset} $#: $*""#);
    let config = json!({
        "paths": { "workdir": "${UNSET_HERE:-${PWD}/bin}", "test_binary_dir": "." },
        "env_variables": { "A": "global", "B": "global", "C": "global", "D": "global" },
        "test_configurations": {
            "first": { "is_gtest": false, "binary": "show", "tests": [{ "name": "inherited", "test_filter": "plain" }] },
            "second": { "binary": "absent", "env_variables": { "A": "parent", "B": "parent" } },
            "child": {
                "extends": ["first", "second"],
                "env_variables": { "B": "child", "C": "child" },
                "tests": [
                    { "name": "own", "command_args": "$SPACED '${UNSET_HERE} $' ${SPACED:-x}", "env_variables": { "C": "test", "D": "" } },
                    { "name": "inherited", "command_args": ["a b"] },
                ],
            },
        },
        "test_suites": [
            { "name": "on", "config": "child", "env_variables": { "C": "suite" } },
            { "name": "off", "config": "second", "enabled": false },
        ],
    });
    let mut command =
        sandbox.write("config.json", &config.to_string()).command("precheckin --json --config config.json");
    let found = Ran::of(command.env("SPACED", "$A; b")).exits(0).json();
    let said = ["parent child suite global 2: plain a b", "parent child test unset 3: $A; b ${UNSET_HERE} $ $A; b"];
    assert_eq!(each(&found["checks"], "message"), said);
    assert_eq!(found["gpu_needed"], true, "outside git the change is unknown");
}

#[test]
fn every_check_runs_and_the_failures_are_gathered() {
    let sandbox = Sandbox::new();
    let config = one_suite(json!({
        "is_gtest": false, "binary": "sh", "rerun_env_variables": { "LEVEL": "debug" },
        "tests": [
            { "name": "fails", "command_args": "-c 'echo level $LEVEL; exit 3'" },
            { "name": "hangs", "command_args": "-c 'sleep 60'", "timeout": 1 },
            { "name": "absent", "binary": "no-such-tool" },
            { "name": "passes", "command_args": "-c true", "timout": 5 },
        ],
    }));
    let ran = run(&sandbox, &config, "--json").exits(1).says("did you mean `timeout`?").says("cannot run no-such-tool");
    assert_eq!(each(&ran.says("hangs: timed out").json()["checks"], "status"), ["fail", "fail", "fail", "pass"]);
    run(&sandbox, &config, "--test-name f* --rerun-failed")
        .exits(1)
        .says("rerun: ended with exit status: 3\n    level debug");
    assert_eq!(
        each(&run(&sandbox, &config, "--json --fail-fast --test-name -hangs:absent").json()["checks"], "status"),
        ["fail", "not-run"]
    );
    run(&sandbox, &config, "--suite-name other").exits(1).says("no check was selected");
}

#[test]
fn google_test_entries_must_select_something_and_ranks_go_through_mpirun() {
    let (sandbox, suite) = (Sandbox::new(), require!(suite()));
    sandbox.script("mpi/bin/mpirun", "echo \"$@\"");
    let tests = json!([
        { "name": "some", "test_filter": "Tree.*:Odd.Skips" },
        { "name": "none", "test_filter": "AllToAll.*" },
        { "name": "bad", "test_filter": "Bad.Exits" },
        { "name": "ranks", "test_filter": "Tree.*", "num_ranks": 4, "num_nodes": 2, "num_gpus": 2, "mpi_args": "-q" },
        { "name": "skips", "test_filter": "Odd.Skips" },
    ]);
    let mut config: Value = one_suite(json!({ "binary": suite, "num_gpus": "auto", "tests": tests })).parse().unwrap();
    config["paths"] = json!({ "mpi_path": "mpi" });
    let found = run(&sandbox, &config.to_string(), "--json").exits(1).json();
    assert_eq!(each(&found["checks"], "status"), ["pass", "fail", "fail", "pass", "fail"]);
    let launch = format!("-np 4 --map-by ppr:2:node -q {suite} --gtest_filter=Tree.*");
    let counts = ["2 passed, 0 failed, 1 skipped, 0 known bugs", "0 passed, 1 failed, 0 skipped, 0 known bugs"];
    let skips = "no test ran: every selected test skipped, the first with: needs <2> GPUs";
    assert_eq!(each(&found["checks"], "message"), [counts[0], "no test was selected", counts[1], &launch, skips]);
}

#[rstest]
#[case(json!({ "extends": "c" }), "`c` extends itself")]
#[case(json!({ "extends": ["cc"] }), "config.json: line 1: unknown configuration `cc`")]
#[case(json!({ "binary": "true" }), "the configuration `c` has no `tests`")]
#[case(json!({ "tests": [{ "name": "a" }] }), "this test has no `binary`")]
#[case(json!({ "tests": [{ "binary": "true" }] }), "this entry has no `name`")]
#[case(json!({ "timeout": "soon" }), "config.json: line 1, column 40: ")]
fn a_bad_configuration_is_refused(#[case] configuration: Value, #[case] message: &str) {
    run(&Sandbox::new(), &one_suite(configuration), "").exits(2).says(message);
}

fn repository() -> Sandbox {
    let sandbox = Sandbox::workspace();
    let tests = json!([{ "name": "quick", "binary": "ringlab", "command_args": "test --label quick" }]);
    sandbox.write("ci/precheckin.json", &one_suite(json!({ "is_gtest": false, "tests": tests })));
    sandbox.write("ci/change_rules.yaml", RULES).commit();
    sandbox
}

#[test]
fn the_gate_refuses_a_change_that_fails_a_test() {
    require!(git());
    let sandbox = repository();
    sandbox
        .write("a.md", "")
        .ringlab("precheckin")
        .exits(0)
        .says("a.md, by the rule `documentation`: Nothing runs it.");
    let ran = sandbox.replace(CORE, "rank == 0", "rank == 1").ringlab("precheckin").exits(1);
    ran.says("FAIL ring order.rank_0_is_first")
        .says("GPU run needed (2 files")
        .says("core/ring/src/lib.rs: no rule in");
}

#[test]
fn the_change_is_everything_since_the_work_left_its_base() {
    require!(git());
    let sandbox = repository();
    let changed = |options: &str| {
        let found = sandbox.ringlab(&format!("precheckin --list --json {options}")).exits(0).json();
        (each(&found["changes"], "file").join(" "), found["gpu_needed"].as_bool().unwrap())
    };
    assert!(changed("").0.contains("Cargo.toml"), "a first commit is all new");
    assert_eq!(changed("--base HEAD"), (String::new(), false));

    sandbox.git("branch work").write("later.rs", "").commit();
    assert_eq!(changed(""), ("later.rs".to_owned(), true));
    sandbox.git("checkout -q work").write("é b.md", "").commit().write("new.md", "");
    assert_eq!(changed(""), ("new.md é b.md".to_owned(), false));
    sandbox.git("mv categories/ring.yaml moved.md");
    assert_eq!(changed("--base main"), ("categories/ring.yaml moved.md new.md é b.md".to_owned(), true));
    sandbox.ringlab("precheckin --base=--help").exits(2).says("git knows no revision `--help`");
}

#[rstest]
#[case(
    "docs/a.md]",
    "docs/a.rs]",
    "line 7, column 16: the rule `documentation` does not decide its example `docs/a.rs`"
)]
#[case("a.mdx", "b.md", "wrongly decides its look-alike `b.md`")]
#[case("[a.mdx]", "[]", "a rule needs `examples` and `look_alikes`")]
#[case("'*.md'", "'*.md', '*.rst'", "has no example of `*.rst`")]
fn a_rule_is_held_to_its_own_examples(#[case] old: &str, #[case] new: &str, #[case] message: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("ci/change_rules.yaml", &RULES.replace(old, new));
    run(&sandbox, &one_suite(json!({ "binary": "true", "tests": [{ "name": "a" }] })), "--list").exits(2).says(message);
}

#[test]
fn our_own_configuration_and_rules_load_without_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("ci/change_rules.yaml", include_str!("../../../../ci/change_rules.yaml"));
    let ran = run(&sandbox, include_str!("../../../../ci/precheckin.json"), "--list").exits(0).says(": mutants\n");
    assert!(!ran.stderr.contains("is ignored"), "{}", ran.stderr);
}
