//! The log.

use ringlab_base::log::{Level, Subsystem};
use ringlab_fake_base::FakeOs;
use rstest::rstest;

use crate::process_with;

const LEVELS: [Level; 6] = [Level::Error, Level::Version, Level::Warn, Level::Attention, Level::Info, Level::Trace];

#[rstest]
#[case("", &["ERROR"])]
#[case("NONE", &[])]
#[case("error", &["ERROR"])]
#[case("Version", &["ERROR", "VERSION"])]
#[case("WARN", &["ERROR", "VERSION", "WARN"])]
#[case("ATTN", &["ERROR", "VERSION", "WARN", "ATTN"])]
#[case("INFO", &["ERROR", "VERSION", "WARN", "ATTN", "INFO"])]
#[case("ABORT", &["ERROR", "VERSION", "WARN", "ATTN", "INFO"])]
#[case("TRACE", &["ERROR", "VERSION", "WARN", "ATTN", "INFO", "TRACE"])]
fn each_level_includes_those_before_it(#[case] setting: &str, #[case] written: &[&str]) {
    let os = process_with(&[("NCCL_DEBUG", setting)]);
    let context = os.context();
    LEVELS.iter().for_each(|&level| context.log().write(level, Subsystem::Init, "text"));
    let lines: String = written.iter().map(|level| format!("node0:1000 NCCL {level} text\n")).collect();
    assert_eq!(os.diagnostics(), lines);
}

#[rstest]
#[case("", [true, false, true, true, false])]
#[case("net", [false, true, false, false, false])]
#[case("INIT, ,DESTROY ", [true, false, false, false, true])]
#[case("^ENV,NET", [true, false, false, true, true])]
#[case("all", [true; 5])]
#[case("^ALL", [false; 5])]
fn subsystems_matter_from_info_on(#[case] setting: &str, #[case] expected: [bool; 5]) {
    let os = process_with(&[("NCCL_DEBUG", "TRACE"), ("NCCL_DEBUG_SUBSYS", setting)]);
    let context = os.context();
    let subsystems = [Subsystem::Init, Subsystem::Net, Subsystem::Env, Subsystem::Bootstrap, Subsystem::Destroy];
    let enabled = |level| subsystems.map(|subsystem| context.log().enabled(level, subsystem));
    assert_eq!([Level::Attention, Level::Info, Level::Trace].map(enabled), [[true; 5], expected, expected]);
    assert_eq!(os.diagnostics(), "");
}

#[test]
fn a_name_that_means_nothing_is_reported() {
    let level = process_with(&[("NCCL_DEBUG", "LOUD")]);
    level.context().log().warn("not written");
    let subsystem = process_with(&[("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "NETT,COLL")]);
    subsystem.context().log().info(Subsystem::Coll, "written");
    insta::assert_snapshot!(level.diagnostics() + &subsystem.diagnostics(), @r"
    node0:1000 NCCL ERROR NCCL_DEBUG=LOUD is no level; it takes NONE, ERROR (if unset), VERSION, WARN, ATTN, INFO or TRACE
    node0:1000 NCCL WARN NCCL_DEBUG_SUBSYS: NETT is no subsystem
    node0:1000 NCCL INFO written
    ");
}

#[test]
fn the_file_is_named_after_host_and_process_and_is_appended_to() {
    let os = process_with(&[("NCCL_DEBUG", "WARN"), ("NCCL_DEBUG_FILE", "/tmp/%h-%p-%%p-%x")]);
    os.set_host_name("box.example.org").set_file("/tmp/box-1000-%p-%x", "before\n").context().log().error("text");
    assert_eq!(os.file("/tmp/box-1000-%p-%x").unwrap(), "before\nbox:1000 NCCL ERROR text\n");
    assert_eq!(os.diagnostics(), "");
    os.process().lab().assert_clean();
}

#[test]
fn no_file_is_made_for_the_version_alone() {
    let os = process_with(&[("NCCL_DEBUG", "VERSION"), ("NCCL_DEBUG_FILE", "/tmp/log")]);
    os.context().log().error("text");
    assert_eq!((os.file("/tmp/log"), os.diagnostics().as_str()), (None, "node0:1000 NCCL ERROR text\n"));
}

#[test]
fn a_file_that_cannot_be_opened_leaves_standard_error() {
    let os = process_with(&[("NCCL_DEBUG", "WARN"), ("NCCL_DEBUG_FILE", "/missing/log")]);
    os.context().log().warn("text");
    insta::assert_snapshot!(os.diagnostics(), @r"
    node0:1000 NCCL WARN NCCL_DEBUG_FILE: cannot open /missing/log: No such file or directory (os error 2)
    node0:1000 NCCL WARN text
    ");
}

#[test]
fn a_line_that_a_full_disk_refuses_is_not_lost() {
    let os = FakeOs::new(&crate::lab(0, &["write#2=error"]).spawn(0));
    let context = os.set_file("/etc/rccl.conf", "NCCL_DEBUG=WARN\nNCCL_DEBUG_FILE=/tmp/log").context();
    ["one", "two", "three"].iter().for_each(|text| context.log().warn(text));
    assert_eq!(os.file("/tmp/log").unwrap(), "node0:1000 NCCL WARN one\nnode0:1000 NCCL WARN three\n");
    assert_eq!(os.take_diagnostics(), "node0:1000 NCCL WARN two\n");
    assert_eq!(os.diagnostics(), "");
}

#[test]
fn single_levels_are_logged_beside_those_of_nccl_debug() {
    let os = process_with(&[("NCCL_DEBUG", "NONE"), ("NCCL_DEBUG_LEVELS", "version,TRACE")]);
    let context = os.context();
    assert_eq!(
        LEVELS.map(|level| context.log().enabled(level, Subsystem::Init)),
        [false, true, false, false, false, true]
    );
}

#[rstest]
#[case(&[("NCCL_DEBUG_TIMESTAMP_FORMAT", "<%%3f_%3f>")], [true, false])]
#[case(&[("NCCL_DEBUG_TIMESTAMP_FORMAT", "<%%3f_%3f>"), ("NCCL_DEBUG_TIMESTAMP_LEVELS", "^WARN")], [false, true])]
fn lines_of_the_chosen_levels_start_with_the_time(#[case] variables: &[(&str, &str)], #[case] expected: [bool; 2]) {
    let os = process_with(&[&[("NCCL_DEBUG", "INFO")], variables].concat());
    let context = os.context();
    let is_stamped = |level| {
        context.log().write(level, Subsystem::Init, "text");
        os.take_diagnostics().contains("<%3f 000>node0")
    };
    assert_eq!([Level::Warn, Level::Info].map(is_stamped), expected);
}

#[test]
fn a_warning_can_turn_info_on_and_a_reset_reads_the_variables_again() {
    let os = process_with(&[("NCCL_DEBUG", "WARN"), ("NCCL_WARN_ENABLE_DEBUG_INFO", "true")]);
    let context = os.context();
    assert!(!context.log().enabled(Level::Info, Subsystem::Init));
    context.log().warn("text");
    assert!(context.log().enabled(Level::Info, Subsystem::Init));
    os.set_variable("NCCL_DEBUG", "NONE");
    context.reset_log();
    assert!(!context.log().enabled(Level::Error, Subsystem::Init));
}
