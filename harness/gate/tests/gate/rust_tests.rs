//! Running a workspace's own tests.

use crate::sandbox::{CORE, MICROTESTS, Sandbox, each};

const ODD_TESTS: &str = r#"
#[test]
fn known_bug_only_one_rank_is_first() {
    ringlab_testkit::KnownBug { ticket: "LAB-1", today: false, right: true }.pin(toy_ring::is_first(7));
}

#[test]
fn needs_a_gpu() {
    ringlab_testkit::skip!("no <b>GPU</b>");
}

#[test]
#[cfg_attr(all(), ignore = "too slow")]
fn is_ignored() {}
"#;

#[test]
fn skips_and_pins_are_counted_apart_until_the_bug_is_fixed() {
    let sandbox = Sandbox::workspace();
    let ran = sandbox.append(MICROTESTS, ODD_TESTS).ringlab("test --json --shuffle").exits(0);
    let ran = ran.says("Compiling toy-ring");
    assert_eq!(ran.tally(), [2, 0, 2, 1]);
    let found = ran.json();
    let mut reasons = each(&found["skips"], "reason");
    reasons.sort();
    assert_eq!(reasons, ["no <b>GPU</b>", "too slow"]);
    assert_eq!(each(&found["pins"], "reason"), ["LAB-1: gives false, should give true"]);

    let page = sandbox.read("target/ringlab/report.html");
    assert!(page.contains("LAB-1: gives false") && page.contains("no &lt;b&gt;GPU") && !page.contains("<b>"));

    sandbox.replace(CORE, "rank == 0", "rank != 1");
    assert_eq!(sandbox.ringlab("test --json RING").exits(1).says("LAB-1 is fixed").tally(), [2, 1, 2, 0]);
}

#[test]
fn failures_crashes_and_empty_pins_are_refused_and_the_rest_still_run() {
    let sandbox = Sandbox::workspace();
    let bad = "#[test] fn aborts() { std::process::abort() }
        #[test] fn fails() { assert_eq!(1 + 1, 3) }
        #[test] fn known_bug_without_a_pin() {}";
    let ran = sandbox.append(MICROTESTS, bad).ringlab("test --json --label quick").exits(1);
    assert_eq!(ran.says("during this test").says("never calls `KnownBug::pin`").tally(), [1, 3, 0, 0]);
    sandbox
        .ringlab("test --filter fails")
        .exits(1)
        .says("FAIL ring fails (quick)")
        .says("right: 3")
        .says("--exact fails");

    sandbox.append(CORE, "fn broken(");
    let ran = sandbox.ringlab("test --json").exits(1).says("unclosed delimiter").says("the tests do not build");
    assert_eq!(ran.tally(), [0; 4]);
}

#[test]
fn every_test_has_a_category_and_every_category_file_a_binary() {
    let sandbox = Sandbox::workspace();
    assert_eq!(sandbox.ringlab("test --list").exits(0).lines(), ["order.rank_0_is_first", "loopback.busy_is_not_idle"]);
    assert_eq!(
        sandbox.ringlab("test --list --label quick --categories categories/ring.yaml").exits(0).lines(),
        ["order.rank_0_is_first"]
    );
    sandbox.ringlab("test rign").exits(2).says("unknown unit `rign`; did you mean `ring`?");

    sandbox.replace("categories/ring.yaml", r#"test_patterns: ["loopback.*"]"#, "test_patterns: [order.*]");
    sandbox.ringlab("test --label quick").exits(1).says("ring loopback.busy_is_not_idle is in no category");

    std::fs::rename(sandbox.path("categories/ring.yaml"), sandbox.path("categories/gone.yaml")).unwrap();
    sandbox.ringlab("test").exits(1).says("ring has 2 tests in no category").says("gone.yaml is for no test binary");

    sandbox.write("microtests/ring/tests/gone.rs", "");
    sandbox.ringlab("test gone").exits(1).says("reports no tests");
}

#[test]
fn commands_that_need_a_workspace_say_so() {
    for command in ["test", "coverage", "mutants", "precheckin", "init"] {
        Sandbox::new().ringlab(command).exits(2).says("this command needs a cargo workspace");
    }
}

#[test]
fn a_prebuilt_rust_binary_runs_with_no_workspace() {
    let sandbox = Sandbox::new();
    let tests =
        "mod a { #[test] fn passes() {} #[test] #[ignore = \"why\"] fn skips() {} } #[test] fn fails() { panic!() }";
    sandbox.write("built.rs", tests).write("built.yaml", "test_categories: {a: {test_patterns: [a.*], labels: [gpu]}}");
    let mut rustc = std::process::Command::new("rustc");
    assert!(rustc.args(["--test", "built.rs"]).current_dir(sandbox.path("")).status().unwrap().success());
    assert_eq!(sandbox.ringlab("test --json --binary built").exits(1).tally(), [1, 1, 1, 0]);
    let selected = sandbox.ringlab("test --json --binary built --categories built.yaml --label gpu");
    assert_eq!(selected.exits(0).tally(), [1, 0, 1, 0]);
}
