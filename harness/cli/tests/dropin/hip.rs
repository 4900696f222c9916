//! The fake HIP under a C program, which checks its own results.

use std::path::PathBuf;
use std::sync::LazyLock;

use rstest::rstest;

use crate::{LIBS, Ran, compile, on};

pub(crate) static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compile("hip", "-lamdhip64"));

#[rstest]
fn it_works_and_leaves_nothing_behind(
    #[values(
        "properties",
        "errors",
        "whole_card",
        "copies",
        "host_memory",
        "words",
        "events_and_callbacks",
        "virtual_memory",
        "reset",
        "processes",
        "fork_while_busy",
        "threads"
    )]
    case: &str,
) {
    let ran = Ran::of(on("mi300x-8 --strict", &*PROGRAM).arg(case));
    assert_eq!(ran.report(), [""; 0]);
    assert_eq!(ran.succeeded(), "done\n");
}

#[test]
fn memory_is_shared_without_a_namespace_too() {
    for case in ["whole_card", "virtual_memory", "processes"] {
        assert_eq!(Ran::of(on("mi300x-8 --strict --files preload", &*PROGRAM).arg(case)).succeeded(), "done\n");
    }
}

#[test]
fn a_killed_process_gives_its_memory_back_and_its_ledger_survives() {
    let ran = Ran::of(on("mi300x-8", &*PROGRAM).arg("killed"));
    assert_eq!(ran.report(), ["leak: rank 0 never released a device allocation (from hipMalloc#1)"]);
    assert_eq!(ran.succeeded(), "done\n");
}

#[test]
fn the_host_cannot_touch_device_memory() {
    assert_eq!(Ran::of(on("mi300x-8", &*PROGRAM).arg("touch")).code, Some(128 + 11));
}

#[test]
fn outside_a_run_there_is_no_device() {
    let ran = Ran::of(std::process::Command::new(&*PROGRAM).arg("careful").env("LD_LIBRARY_PATH", &*LIBS));
    assert!(ran.code == Some(1) && ran.err.contains("hipErrorNoDevice"), "{ran:?}");
}
