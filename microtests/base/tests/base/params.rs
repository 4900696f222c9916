//! Parameters: their precedence, their files and their numbers.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ringlab_base::params::{Origin, PARAMETERS, Param};
use rstest::rstest;

use crate::process_with;

const TEXT: Param = Param::text("NCCL_TEXT", "Some text");
const NUMBER: Param = Param::integer("RCCL_NUMBER", -7, "Some number").or_alias("NCCL_NUMBER");

/// The value of `NCCL_TEXT` and the warnings, given the system's file.
fn read(file: impl AsRef<[u8]>) -> (Option<String>, Vec<String>) {
    let context = process_with(&[]).set_file("/etc/rccl.conf", file).context();
    (context.text(&TEXT), context.sources().warnings().to_vec())
}

#[rstest]
#[case::environment_first(&[("HOME", "/home"), ("NCCL_TEXT", " own ")], Some("own"))]
#[case::then_the_users_file(&[("HOME", "/home")], Some("user"))]
#[case::or_the_file_that_is_named(&[("HOME", "/home"), ("NCCL_CONF_FILE", "/named")], Some("named"))]
#[case::never_both(&[("HOME", "/home"), ("NCCL_CONF_FILE", "/empty")], Some("system"))]
#[case::an_empty_name_is_none(&[("HOME", "/home"), ("NCCL_CONF_FILE", "")], Some("user"))]
#[case::then_the_systems(&[("HOME", "/tmp")], Some("system"))]
#[case::no_home_no_file(&[], Some("system"))]
#[case::an_empty_home_is_none(&[("HOME", "")], Some("system"))]
#[case::an_empty_variable_hides_the_files(&[("HOME", "/home"), ("NCCL_TEXT", "")], None)]
fn sources_have_upstreams_precedence(#[case] variables: &[(&str, &str)], #[case] expected: Option<&str>) {
    let os = process_with(variables);
    os.set_file("/etc/rccl.conf", "NCCL_TEXT=system").set_file("/home/.rccl.conf", "NCCL_TEXT=user");
    os.set_file("/named", "NCCL_TEXT=named").set_file("/empty", "").set_file("/.rccl.conf", "NCCL_TEXT=stray");
    let context = os.context();
    assert_eq!(context.text(&TEXT).as_deref(), expected);
    assert_eq!(context.sources().warnings(), [""; 0]);
}

#[test]
fn a_setting_knows_its_name_and_line() {
    let os = process_with(&[("NCCL_TEXT", "own")]);
    let context = os.set_file("/etc/rccl.conf", "# note\n\nNCCL_NUMBER=1\nNCCL_NUMBER=2\nOTHER=x").context();
    let setting = context.sources().find(&NUMBER).unwrap();
    assert_eq!((setting.name, setting.value.as_str()), ("NCCL_NUMBER", "1"));
    assert_eq!(context.sources().find(&TEXT).unwrap().origin, Origin::Environment);
    let names: Vec<_> = context.sources().names_in_files().map(|(name, origin)| format!("{name} {origin}")).collect();
    assert_eq!(names, ["NCCL_NUMBER /etc/rccl.conf:3", "OTHER /etc/rccl.conf:5"]);
}

#[rstest]
#[case::clean(b"A=1\nNCCL_TEXT=a=b#c\n".to_vec())]
#[case::crlf(b"A=1\r\nNCCL_TEXT=a=b#c\r\n".to_vec())]
#[case::cr(b"A=1\rNCCL_TEXT=a=b#c\r".to_vec())]
#[case::trailing_space(b" \n  # note\nNCCL_TEXT=a=b#c \t\n".to_vec())]
#[case::utf8_mark("\u{feff}NCCL_TEXT=a=b#c".into())]
#[case::utf16_little("\u{feff}NCCL_TEXT=a=b#c".encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::utf16_big("\u{feff}NCCL_TEXT=a=b#c".encode_utf16().flat_map(u16::to_be_bytes).collect())]
#[case::latin1_comment(b"# caf\xe9\nNCCL_TEXT=a=b#c".to_vec())]
fn a_file_as_people_save_it_reads_like_a_clean_one(#[case] file: Vec<u8>) {
    assert_eq!(read(file), (Some("a=b#c".to_owned()), vec![]));
}

#[rstest]
#[case("NCCL_TEXT = a b", "a b", "spaces")]
#[case("  NCCL_TEXT=a", "a", "spaces")]
#[case("NCCL_TEXT= a", "a", "spaces")]
#[case("export  NCCL_TEXT=a", "a", "`export`")]
#[case("NCCL_TEXT=\"a # b\"", "a # b", "quotes")]
#[case("NCCL_TEXT='a' # note", "a", "quotes")]
#[case("NCCL_TEXT=a  # one\t# two", "a", "a comment after the value")]
#[case("NCCL_TEXT=a\t# one # two", "a", "a comment after the value")]
#[case("export NCCL_TEXT = 'a'", "a", "`export` and spaces and quotes")]
fn a_line_that_rccl_misreads_means_what_was_meant(#[case] line: &str, #[case] value: &str, #[case] traps: &str) {
    let warning = format!("/etc/rccl.conf:2: RCCL itself would misread NCCL_TEXT, because of {traps}");
    assert_eq!(read(format!("A=1\r\n{line}")), (Some(value.to_owned()), vec![warning]));
}

#[rstest]
#[case("NCCL_TEXT=\"a\"b", Some("\"a\"b"))]
#[case("NCCL_TEXT='a", Some("'a"))]
#[case("exportNCCL_TEXT=a", None)]
#[case("#NCCL_TEXT=a", None)]
fn what_only_resembles_a_trap_is_taken_as_written(#[case] line: &str, #[case] value: Option<&str>) {
    assert_eq!(read(line), (value.map(str::to_owned), vec![]));
}

#[test]
fn a_line_with_no_assignment_is_skipped_and_logged() {
    let os = process_with(&[("NCCL_DEBUG", "WARN")]);
    os.set_file("/etc/rccl.conf", "NCCL_TEXT\n=1\n").context();
    insta::assert_snapshot!(os.diagnostics(), @r"
    node0:1000 NCCL WARN /etc/rccl.conf:1: skipped, as it is not of the form NAME=value
    node0:1000 NCCL WARN /etc/rccl.conf:2: skipped, as it is not of the form NAME=value
    ");
}

#[test]
fn a_file_that_was_named_or_cannot_be_read_is_missed() {
    let os = process_with(&[("NCCL_CONF_FILE", "/missing")]);
    let context = os.set_file("/etc/rccl.conf", "").make_unreadable("/etc/rccl.conf").context();
    insta::assert_snapshot!(context.sources().warnings().join("\n"), @r"
    /missing: not read: No such file or directory (os error 2)
    /etc/rccl.conf: not read: Permission denied (os error 13)
    ");
}

#[test]
fn a_file_is_read_up_to_one_mebibyte() {
    let file = |bytes: usize| format!("NCCL_TEXT=a\n{}", "#".repeat(bytes - 12));
    assert_eq!(read(file(1 << 20)), (Some("a".to_owned()), vec![]));
    assert_eq!(read(file((1 << 20) + 1)), (None, vec!["/etc/rccl.conf: not read: longer than 1048576 bytes".into()]));
}

#[rstest]
#[case("42", 42, "")]
#[case("+42", 42, "")]
#[case("-3", -3, "")]
#[case("0", 0, "")]
#[case("0x1f", 31, "")]
#[case("-0X10", -16, "")]
#[case("010", 8, "")]
#[case("-9223372036854775808", i64::MIN, "")]
#[case("9223372036854775807", i64::MAX, "")]
#[case("9223372036854775808", -7, "does not fit 64 bits; using the default, -7")]
#[case("12abc", 12, "has \"abc\" after the number; using 12")]
#[case("08", 0, "has \"8\" after the number; using 0")]
#[case("0xg", 0, "has \"xg\" after the number; using 0")]
#[case("abc", -7, "is not a number; using the default, -7")]
#[case("--1", -7, "is not a number; using the default, -7")]
fn integers_are_read_as_strtoll_reads_them(#[case] text: &str, #[case] value: i64, #[case] trouble: &str) {
    let os = process_with(&[("NCCL_DEBUG", "INFO"), ("RCCL_NUMBER", text)]);
    assert_eq!(os.context().integer(&NUMBER), value);
    let line = match trouble {
        "" => format!("INFO RCCL_NUMBER set by environment to {value}"),
        _ => format!("ATTN environment: RCCL_NUMBER={text} {trouble}"),
    };
    assert_eq!(os.diagnostics(), format!("node0:1000 NCCL {line}\n"));
}

#[rstest]
#[case::unset(&[], -7)]
#[case::the_name_first(&[("RCCL_NUMBER", "1"), ("NCCL_NUMBER", "2")], 1)]
#[case::an_empty_name_gives_way(&[("RCCL_NUMBER", ""), ("NCCL_NUMBER", "2")], 2)]
#[case::a_bad_name_does_not(&[("RCCL_NUMBER", "x"), ("NCCL_NUMBER", "2")], -7)]
#[case::zero(&[("NCCL_NUMBER", "0")], 0)]
fn an_alias_stands_in_for_the_name(#[case] variables: &[(&str, &str)], #[case] value: i64) {
    let context = process_with(variables).context();
    assert_eq!((context.integer(&NUMBER), context.enabled(&NUMBER)), (value, value != 0));
}

#[rstest]
#[case("", 1)]
#[case("RCCL_NUM,RCCL_NUMBERS", 1)]
#[case("OTHER, RCCL_NUMBER ", 2)]
#[case("NCCL_NUMBER", 2)]
#[case("ALL", 2)]
fn an_integer_keeps_its_first_value_unless_it_is_uncached(#[case] no_cache: &str, #[case] second: i64) {
    let os = process_with(&[("NCCL_NO_CACHE", no_cache), ("RCCL_NUMBER", "1")]);
    let context = os.context();
    assert_eq!(context.integer(&NUMBER), 1);
    os.set_variable("RCCL_NUMBER", "2");
    assert_eq!(context.clone().integer(&NUMBER), second);
}

#[test]
fn a_parameter_describes_itself() {
    let number = Param::integer("A", 5, "help").or_alias("B").secret();
    assert_eq!(
        (number.name(), number.help(), number.default_integer(), number.is_secret()),
        ("A", "help", Some(5), true)
    );
    assert_eq!(number.names().collect::<Vec<_>>(), ["A", "B"]);
    assert_eq!((TEXT.default_integer(), TEXT.is_secret(), TEXT.names().count()), (None, false, 1));
    assert!(
        PARAMETERS
            .iter()
            .all(|param| ringlab_base::params::has_library_prefix(param.name()) && !param.help().is_empty())
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_file_leaves_an_earlier_line_alone(junk in "(export|NCCL_TEXT|[ =#'\"\\t\\r\\n]|0x|\\PC){0,30}") {
        prop_assert_eq!(read(format!("NCCL_TEXT=first\n{junk}")).0, Some("first".to_owned()));
    }

    #[test]
    fn any_integer_reads_back_in_any_base(value: i64) {
        let (sign, size) = (if value < 0 { "-" } else { "" }, value.unsigned_abs());
        for text in [value.to_string(), format!("{sign}{size:#x}"), format!("{sign}0{size:o}")] {
            prop_assert_eq!(process_with(&[("RCCL_NUMBER", &text)]).context().integer(&NUMBER), value);
        }
    }
}

#[test]
fn a_file_earns_twenty_warnings_at_most_and_only_its_size_is_past_a_limit() {
    let load = |lines: usize| {
        let os = ringlab_fake_base::FakeOs::new(
            &ringlab_fake_machine::Lab::new(ringlab_fake_machine::Machine::default(), 0).spawn(0),
        );
        let context =
            os.set_variable("NCCL_CONF_FILE", "/missing").set_file("/etc/rccl.conf", "x\n".repeat(lines)).context();
        let sources = context.sources();
        (sources.warnings().len(), sources.warnings().last().unwrap().clone(), sources.is_past_limit())
    };
    assert_eq!(load(20), (21, "/etc/rccl.conf:20: skipped, as it is not of the form NAME=value".into(), false));
    assert_eq!(load(23), (22, "/etc/rccl.conf: and 3 more such warnings".into(), false));
    assert!(load(1 << 20).2);
}

#[test]
fn nccl_s_files_are_read_after_rccl_s_and_given_to_plugins() {
    let os = process_with(&[("HOME", "/home/me")]);
    os.set_file("/home/me/.rccl.conf", "NCCL_A=1")
        .set_file("/home/me/.nccl.conf", "NCCL_A=2\nNCCL_B=2\nRINGLAB_SECRET=x");
    let context = os.set_file("/etc/nccl.conf", "NCCL_B=3\nNCCL_C=3").context();
    assert_eq!(["NCCL_A", "NCCL_B", "NCCL_C"].map(|name| context.sources().raw(name).unwrap()), ["1", "2", "3"]);
    context.sources().export();
    let exported = ["NCCL_C", "RINGLAB_SECRET"].map(|name| context.os().environment.variable(name));
    assert_eq!(exported, [Some("3".to_owned()), None]);
}

#[test]
fn a_real_variable_that_has_no_effect_has_a_reason() {
    use ringlab_base::params::{has_library_prefix, why_no_effect};
    assert_eq!(why_no_effect("NCCL_MAX_NCHANNELS"), Some("ringlab has no channels"));
    assert!(why_no_effect("NCCL_IB_TC").is_some_and(|reason| reason.contains("verbs")));
    assert_eq!(["NCCL_MAX_NCHANNEL", "NCCL_MAX_NCHANNELS_2", ""].map(why_no_effect), [None; 3]);
    assert_eq!(["RCCL_X", "XNCCL_"].map(has_library_prefix), [true, false]);
}

#[rstest]
#[case("", Some(600_000))]
#[case("0.25", Some(250))]
#[case("1e30", Some(1_000_000_000_000))]
#[case("0", None)]
#[case("5s", None)]
fn the_time_out_is_a_number_of_seconds(#[case] text: &str, #[case] milliseconds: Option<u128>) {
    let timeout = ringlab_base::timeout::read(&process_with(&[("RINGLAB_TIMEOUT", text)]).context());
    assert_eq!(timeout.ok().map(|timeout| timeout.as_millis()), milliseconds);
}

#[test]
fn a_switch_is_a_digit_a_letter_or_a_word() {
    const SWITCH: ringlab_base::params::Param = ringlab_base::params::Param::text("NCCL_SWITCH", "A test's");
    let read = |text| process_with(&[("NCCL_SWITCH", text)]).context().sources().find(&SWITCH).unwrap().boolean();
    assert_eq!(["t", "False", "0", "2"].map(read), [Some(true), Some(false), Some(false), None]);
    assert_eq!(
        ringlab_base::timeout::exceeded(std::time::Duration::from_millis(1500)).to_string(),
        "after RINGLAB_TIMEOUT=1.5 s"
    );
}
