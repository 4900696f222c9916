use proptest::prelude::*;
use ringlab_input::{escape_markup, shell_join};

#[test]
fn markup_stays_text() {
    assert_eq!(
        escape_markup("<a b='c'>\"&\u{1b}\u{ffff}\té\n"),
        "&lt;a b=&#39;c&#39;&gt;&quot;&amp;\u{fffd}\u{fffd}\té\n"
    );
}

#[test]
fn only_words_that_need_it_are_quoted() {
    let words = ["sim", "--fault", "net.isend@1#2+=error:3", "", "a b", "#x", "$(id)", "*"];
    assert_eq!(shell_join(words), "sim --fault net.isend@1#2+=error:3 '' 'a b' '#x' '$(id)' '*'");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

    #[test]
    fn a_real_shell_gets_the_same_words_back(words in prop::collection::vec("[ -~\n\té]{0,8}", 1..20)) {
        let script = format!("printf '%s\\0' {}", shell_join(&words));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("\0") + "\0");
    }
}
