use std::collections::BTreeMap;
use std::time::Duration;

use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Size, Span};
use rstest::rstest;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Link {
    buffer: Size,
    latency: Option<Span>,
    kind: Option<Kind>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Xgmi,
}

#[rstest]
#[case("buffer: 4K\nlatency: 2us\n")]
#[case("\u{feff}buffer: 4096  \r\n\r\nlatency: '2 US'\r\n")]
#[case("{\n\t\"buffer\": \"4kib\",\n\t\"latency\": \"2000ns\"\n}")]
#[case("buffer:\u{a0}4K\nlatency:\n\u{a0}\u{a0}'2us'")]
#[case("<<: &base {buffer: 0x1000, latency: 1s}\nlatency: 2us")]
fn every_spelling_reads_the_same(#[case] text: &str) {
    let link = Link { buffer: Size(4096), latency: Some(Span(Duration::from_micros(2))), kind: None };
    assert_eq!(yaml::from_str(text, "f"), Ok(link));
}

#[rstest]
#[case("buffer: 1\nlatncy: 2s", "f: line 2, column 1: unknown key `latncy`; did you mean `latency`? (valid: buffer,")]
#[case("buffer: 1\nkind: xmgi", "f: line 2, column 7: unknown value `xmgi`; did you mean `xgmi`?")]
#[case("buffer: 1\nlatency: 20", "f: line 2, column 10: `20` is not a valid duration: write a number with a unit")]
#[case("\nbuffer: -4", "f: line 2, column 9: `-4` is not a valid size")]
#[case("buffer: 1\nbuffer: 2", "f: line 2, column 1: the key `buffer` is given twice")]
#[case("kind: xgmi", "f: line 1, column 1: the key `buffer` is missing")]
#[case("buffer:\n\tkind: xgmi", "f: line 2, column 2: indented with a tab, which YAML forbids; use spaces")]
#[case("```yaml\nbuffer: 1\n```", "f: line 1: this is a Markdown fence; leave it out")]
#[case("// why\nbuffer: 1", "f: line 1: a comment starts with `#`")]
#[case("buffer: 1\nkind: 'xgmi", "f: line 2, column 7: ")]
fn an_error_names_the_file_the_place_and_the_cause(#[case] text: &str, #[case] start: &str) {
    let message = yaml::from_str::<Link>(text, "f").unwrap_err().to_string();
    assert!(message.starts_with(start), "{message}");
}

#[rstest]
#[case("[256, 1, 1, 1, true, []]", "expected a whole number from 0 to 255, not `256`")]
#[case("[1, -1, 1, 1, true, []]", "expected a whole number from 0, not `-1`")]
#[case("[1, 1, 1.5, 1, true, []]", "expected a whole number that fits an i32, not `1.5`")]
#[case("[1, 1, 1, x, true, []]", "expected a number, not `x`")]
#[case("[1, 1, 1, 1, maybe, []]", "expected true or false, not `maybe`")]
#[case("[1, '2', 1, 1, true, []]", "expected a whole number from 0, not `'2'`, which its quotes make text; write `2`")]
#[case("[1, 'x', 1, 1, true, []]", "expected a whole number from 0, not `'x'`")]
#[case("[1, 010, 1, 1, true, []]", "expected a whole number from 0, not `010`; leave out the leading zeros")]
#[case(
    "[1, 1, 1, 1, \"true\", []]",
    "expected true or false, not `\"true\"`, which its quotes make text; write `true`"
)]
#[case("[[1], 1, 1, 1, true, []]", "expected one value, not a list or keys")]
#[case("[1, 1, 1, 1, true, x]", "expected a list, as in `[a, b]`")]
#[case("[1, 1, 1, 1, true, [x]]", "expected keys with values, as in `key: value`")]
#[case("", "the file is empty, or ends too early")]
fn a_value_of_the_wrong_kind_says_what_was_expected(#[case] text: &str, #[case] cause: &str) {
    assert_eq!(yaml::from_str::<(u8, u64, i32, f64, bool, Vec<Link>)>(text, "f").unwrap_err().cause(), cause);
}

#[test]
fn a_missing_text_is_named() {
    let error = yaml::from_str::<BTreeMap<String, String>>("a:\n", "f").unwrap_err();
    assert_eq!(error.cause(), "the value is missing; write '' for an empty one");
}

#[test]
fn the_last_key_can_win() {
    assert_eq!(yaml::from_str_last_key_wins::<Link>("buffer: 1\nbuffer: 2", "f").unwrap().buffer, Size(2));
}

#[test]
fn a_later_check_can_name_the_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a: 1\nb: 2\n").unwrap();
    let values: BTreeMap<String, Spanned<u8>> = yaml::from_file(&file).unwrap();
    let error = yaml::invalid_at(&values["b"], "too few").in_file("f").in_file("g");
    assert_eq!((error.line(), error.to_string().as_str()), (Some(2), "f: line 2, column 4: too few"));
}

fn refusal(text: &str) -> String {
    yaml::from_str::<IgnoredAny>(text, "f").unwrap_err().cause().to_owned()
}

#[test]
fn nesting_may_reach_the_limit_but_not_pass_it() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(yaml::from_str::<IgnoredAny>(&nested(yaml::DEPTH_MAX), "f").is_ok());
    assert_eq!(refusal(&nested(yaml::DEPTH_MAX + 1)), "nested too deeply: the limit is 32 levels");
    assert_eq!(refusal(&nested(100_000)), "nested too deeply: the limit is 32 levels");
}

#[test]
fn aliases_cannot_multiply_values_without_bound() {
    let level = |n: usize| format!("k{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let text = "k0: &a0 x\n".to_owned() + &(1..20).map(level).collect::<String>();
    assert_eq!(refusal(&text), "too large with its aliases expanded: the limit is 500000 values");
}

#[test]
fn aliases_cannot_multiply_text_without_bound() {
    let text = format!("- &a {}\n{}", "x".repeat(1 << 20), "- *a\n".repeat(10_000));
    assert_eq!(refusal(&text), "too large with its aliases expanded: the limit is 32 MiB of text");
}

#[test]
fn one_anchor_may_serve_a_large_cluster() {
    let text = format!("- &node 8\n{}", "- *node\n".repeat(4095));
    assert_eq!(yaml::from_str::<Vec<u8>>(&text, "f").unwrap(), [8; 4096]);
}

/// Files were once read by the library alone, and must mean the same now.
#[test]
fn scalars_read_as_the_library_reads_them() {
    fn check<T: serde::de::DeserializeOwned + std::fmt::Debug>(scalar: &str) {
        for text in [format!("a: {scalar}\n"), format!("b: &b {scalar} # é\na: *b\n")] {
            let theirs = serde_saphyr::from_str::<BTreeMap<String, T>>(&text).ok();
            let ours = yaml::from_str::<BTreeMap<String, T>>(&text, "f").ok();
            assert!(theirs.is_none() || format!("{ours:?}") == format!("{theirs:?}"), "{text:?}: {ours:?}, {theirs:?}");
        }
    }
    let numbers = "0 -0 +7 -7 007 0x1F 0o17 0b11 1_000 1.50 1e3 .5 5. 18446744073709551615 18446744073709551616 .inf";
    let words = "true True TRUE yes No on OFF y n ~ null Null '' 'a' \"5\" '1.5' é 1.2.3 12:30 4K";
    for scalar in numbers.split(' ').chain(words.split(' ')).chain(["", "!!str 5", "!!int 5", "|\n  5"]) {
        check::<u64>(scalar);
        check::<i32>(scalar);
        check::<f64>(scalar);
        check::<bool>(scalar);
        check::<String>(scalar);
        check::<Option<String>>(scalar);
    }
}
