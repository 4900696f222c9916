use std::process::Command;

use ringlab_testkit::{Missing, Note, need, require, skip};

use crate::{fails_with, in_child};

fn needs_a_missing_tool() {
    require!(need::program("no-such-tool", "get it"));
    panic!("the test went on");
}

fn needs_a_gpu() {
    skip!("no GPU\n in slot {}", 3);
}

#[test]
fn a_missing_tool_skips_with_the_command_that_installs_it() {
    in_child(&[], needs_a_missing_tool, |child| {
        assert!(child.passed);
        assert_eq!(child.notes, [Note::Skipped("`no-such-tool` is missing; install it with `get it`".to_owned())]);
        assert!(child.stderr.starts_with("SKIPPED skip::a_missing_tool_skips_with"), "{}", child.stderr);
    });
}

#[test]
fn a_test_that_returns_a_result_can_skip() {
    fn body() -> Result<(), String> {
        require!(need::device("/dev/no-such-device"));
        Err("the test went on".to_owned())
    }
    in_child(
        &[],
        || body().unwrap(),
        |child| {
            assert!(child.passed);
            assert!(
                matches!(&child.notes[..], [Note::Skipped(why)] if why.starts_with("cannot open /dev/no-such-device"))
            );
        },
    );
}

#[test]
fn requiring_tools_refuses_a_tools_skip() {
    fails_with(&[("RINGLAB_REQUIRE", "tools")], "refuses this skip: `no-such-tool` is missing", needs_a_missing_tool);
}

#[test]
fn requiring_tools_lets_hardware_skip_with_its_reason_on_one_line() {
    in_child(&[("RINGLAB_REQUIRE", "tools")], needs_a_gpu, |child| {
        assert!(child.passed);
        assert_eq!(child.notes, [Note::Skipped("no GPU in slot 3".to_owned())]);
    });
}

#[test]
fn requiring_hardware_refuses_its_skip() {
    fails_with(&[("RINGLAB_REQUIRE", "tools, Hardware")], "refuses this skip: no GPU", needs_a_gpu);
}

#[test]
fn a_misspelt_requirement_fails() {
    fails_with(&[("RINGLAB_REQUIRE", "tool")], "RINGLAB_REQUIRE holds `tool`", needs_a_gpu);
}

#[test]
fn a_skip_needs_a_reason() {
    fails_with(&[], "a skip needs a reason", || Missing::hardware("").skip());
}

#[test]
fn prerequisites_that_are_there_are_found() {
    assert!(need::program("sh", "").unwrap().ends_with("sh"));
    assert_eq!(need::device("/dev/null"), Ok(()));
    assert_eq!(need::working("truth", &mut Command::new("true"), ""), Ok(()));
}

#[test]
fn a_probe_that_fails_or_cannot_start_is_a_missing_tool() {
    for program in ["false", "no-such-tool"] {
        assert_eq!(need::working("truth", &mut Command::new(program), "get it"), Err(Missing::tool("truth", "get it")));
    }
}
