//! Names as people spell them, and suggestions for the ones they misspell.

use crate::Invalid;

/// Longer input is cut in messages, and is never a misspelling of anything.
const WORD_CHARS_MAX: usize = 80;
/// A message lists no more choices than this.
const LISTED_MAX: usize = 40;

fn fold(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

/// The user's text in backquotes for a message: cut if it is long, with control characters spelt out.
pub fn quoted(text: &str) -> String {
    let mut shown = String::from("`");
    for (index, character) in text.chars().enumerate() {
        if index == WORD_CHARS_MAX {
            shown.push_str("...");
            break;
        }
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown + "`"
}

/// How far apart two spellings are, counted as in [`nearest`].
pub fn edits(word: &str, other: &str) -> usize {
    strsim::osa_distance(&fold(word), &fold(other))
}

/// The candidate that `word` most likely misspells: the closest one within an edit for every three characters.
///
/// Letter case and `_` for `-` cost nothing; swapping two neighbours is one edit.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = fold(word);
    let length = word.chars().count();
    if length > WORD_CHARS_MAX {
        return None;
    }
    candidates
        .into_iter()
        .map(|candidate| (edits(&word, candidate), candidate))
        .filter(|&(edits, _)| edits <= (length / 3).max(1) && edits < length)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, candidate)| candidate)
}

/// The error for `text` not being any of `names`; it suggests the nearest and lists them. `kind` is a noun: `preset`.
pub fn unknown<'a>(kind: &str, text: &str, names: impl IntoIterator<Item = &'a str>) -> Invalid {
    let names: Vec<&str> = names.into_iter().collect();
    let is_its_last_part = |name: &&str| name.rsplit_once('.').is_some_and(|(_, last)| fold(last) == fold(text));
    let meant = names.iter().copied().find(is_its_last_part).or_else(|| nearest(text, names.iter().copied()));
    let hint = meant.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
    let listed = match names.len() {
        0 => "there are none".to_owned(),
        1..=LISTED_MAX => format!("valid: {}", names.join(", ")),
        count => format!("valid: {} and {} more", names[..LISTED_MAX].join(", "), count - LISTED_MAX),
    };
    Invalid::new(format!("unknown {kind} {}{hint} ({listed})", quoted(text.trim())))
}

/// The value of the choice that `text` names, in any letter case, with `_` for `-` and with spaces round it.
///
/// An exact spelling wins over another choice that differs from it only in those ways.
pub fn pick<N: AsRef<str>, T>(kind: &str, text: &str, choices: impl IntoIterator<Item = (N, T)>) -> Result<T, Invalid> {
    let mut choices: Vec<(N, T)> = choices.into_iter().collect();
    let names = || choices.iter().map(|(name, _)| name.as_ref());
    let folded = fold(text);
    match names().position(|name| name == text.trim()).or_else(|| names().position(|name| fold(name) == folded)) {
        Some(index) => Ok(choices.swap_remove(index).1),
        None => Err(unknown(kind, text, names())),
    }
}
