//! Coverage of a unit by its own microtests.

use ringlab_testkit::require;
use serde_json::json;

use crate::sandbox::{CORE, MICROTESTS, Ran, Sandbox, cargo_plugin, each};

#[test]
fn a_fall_in_coverage_is_refused_wherever_the_untested_code_lies() {
    require!(cargo_plugin("llvm-cov"));
    let sandbox = Sandbox::workspace();
    let unit = &sandbox.ringlab("coverage --json").exits(0).json()["units"][0];
    assert_eq!(
        [&unit["name"], &unit["lines"], &unit["lines_percent"], &unit["branches_percent"]],
        [&json!("ring"), &json!(8), &json!(100.0), &json!(100.0)]
    );
    assert!(sandbox.read("target/ringlab/coverage/lcov.info").contains("core/ring/src/lib.rs\n"));
    assert!(sandbox.read("target/ringlab/coverage/ring/html/index.html").contains("lib.rs"));

    // One branch, one module that nothing calls, and one file that is not even compiled.
    sandbox.replace(MICROTESTS, r#"[true, false].map(toy_ring::idle), ["no", "yes"]"#, r#"toy_ring::idle(true), "no""#);
    sandbox.append(CORE, "pub mod uncalled;\n");
    sandbox.write("core/ring/src/uncalled.rs", "pub fn same<T>(value: T) -> T {\n    value\n}\n");
    sandbox.write("core/ring/src/unloaded.rs", "// A comment.\nuse std::fs;\n\n#[inline]\nfn nothing() {}\n");
    let ran = sandbox
        .ringlab("coverage --json ring")
        .exits(1)
        .says("ring covers 58.33% of its lines, below its floor of 95%");
    let unit = &ran.json()["units"][0];
    assert_eq!(each(&unit["files"], "uncovered_lines"), ["9", "1-3", "5"]);
    assert_eq!(unit["branches_percent"], 50.0);
    assert!(sandbox.read("target/ringlab/report.html").contains("58.33%"));

    sandbox.write("ci/floors.yaml", "version: 1\ndefault: {lines: 99}\nunits: {ring: {lines: 58.33}}");
    sandbox.ringlab("coverage").exits(0).says("not covered: core/ring/src/uncalled.rs: 1-3");

    sandbox.append(MICROTESTS, "#[test] fn fails() { panic!() }");
    sandbox.ringlab("coverage").exits(1).says("the microtests of ring fail");
}

#[test]
fn bad_floors_are_refused_with_their_place() {
    let sandbox = Sandbox::workspace();
    for (file, message) in [
        (
            "version: 1\nunits: {rung: {}}",
            "ci/floors.yaml: line 2, column 9: unknown unit `rung`; did you mean `ring`?",
        ),
        ("version: 1\ndefault: {line: 5}", "line 2, column 11: unknown key `line`; did you mean `lines`?"),
        ("version: 1\ndefault: {lines: 101}", "a floor is 0 to 100, not 101"),
        ("version: 2", "reads version 1 of this file, not 2"),
    ] {
        sandbox.write("ci/floors.yaml", file).ringlab("coverage").exits(2).says(message);
    }
}

#[test]
fn a_missing_tool_is_reported_with_the_command_that_installs_it() {
    let sandbox = Sandbox::workspace();
    let cargo = std::env::var("CARGO").unwrap_or("cargo".to_owned());
    sandbox.script("bare-cargo", &format!("test $1 = metadata && exec '{cargo}' \"$@\""));
    for (command, tool) in [("coverage", "cargo-llvm-cov"), ("mutants", "cargo-mutants")] {
        let ran = Ran::of(sandbox.command(command).env("CARGO", sandbox.path("bare-cargo")));
        ran.exits(2).says(&format!("{tool} is missing; install it with `cargo install --locked {tool}`"));
    }
}
