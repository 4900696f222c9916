//! Escapes users' text for the pages and shell commands that ringlab writes.

use std::ffi::OsStr;

/// Escapes text for XML, SVG or HTML, in content or in a quoted attribute.
///
/// Characters that XML cannot hold at all become U+FFFD.
pub fn escape_markup(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            '\t' | '\n' | '\r' => escaped.push(character),
            '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Joins words into a command that a POSIX shell splits back into the same words, quoting only those that need it.
pub fn shell_join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: &str| {
        // The library also quotes `=`, `,` and an inner `#`, which are harmless and frequent in options and faults.
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-+./:@=,#%".contains(c);
        if word.starts_with(|c| !"#=%".contains(c)) && word.chars().all(plain) {
            word.to_owned()
        } else {
            quoter.quote(word).expect("NUL is allowed, and nothing else is refused").into_owned()
        }
    };
    words.into_iter().map(|word| quote(&word.as_ref().to_string_lossy())).collect::<Vec<_>>().join(" ")
}
