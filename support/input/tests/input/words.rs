use ringlab_input::{nearest, pick, quoted, unknown};
use rstest::rstest;

const CHOICES: [(&str, u8); 3] = [("all-reduce", 1), ("reduce", 2), ("Reduce", 3)];

#[rstest]
#[case(" ALL_Reduce ", 1)]
#[case("reduce", 2)]
#[case("Reduce", 3)]
fn a_name_is_picked_in_any_spelling_and_the_exact_one_wins(#[case] text: &str, #[case] value: u8) {
    assert_eq!(pick("collective", text, CHOICES), Ok(value));
}

#[rstest]
#[case("allreduce", "unknown collective `allreduce`; did you mean `all-reduce`? (valid: all-reduce, reduce, Reduce)")]
#[case("scan", "unknown collective `scan` (valid: all-reduce, reduce, Reduce)")]
fn an_unknown_name_lists_the_valid_ones(#[case] text: &str, #[case] message: &str) {
    assert_eq!(pick("collective", text, CHOICES).unwrap_err().to_string(), message);
}

#[rstest]
#[case("lables", Some("labels"))]
#[case("label", Some("labels"))]
#[case("exclud", Some("exclude"))]
#[case("include", Some("exclude"))]
#[case("timeout", None)]
#[case("y", None)]
fn only_a_near_miss_is_suggested(#[case] word: &str, #[case] suggestion: Option<&str>) {
    assert_eq!(nearest(word, ["exclude", "labels", "x"]), suggestion);
}

#[test]
fn messages_stay_short_and_printable() {
    assert_eq!(quoted("a\u{1b}\n"), "`a\\u{1b}\\n`");
    assert_eq!(quoted(&"x".repeat(1000)), format!("`{}...`", "x".repeat(80)));
    assert!(unknown("call", "z", ["name"; 42]).cause().ends_with("name and 2 more)"));
    assert_eq!(unknown("unit", "z", []).cause(), "unknown unit `z` (there are none)");
}
