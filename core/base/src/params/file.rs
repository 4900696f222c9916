//! The syntax of `rccl.conf` and `nccl.conf`.
//!
//! RCCL takes a line literally, so `export A = "1"` silently sets a variable that nobody reads. Here such a line means
//! what its writer meant, and earns a warning, because the same file may be read by the real library too.

/// One line that is neither blank nor a comment.
pub(super) struct Line<'a> {
    pub(super) number: usize,
    pub(super) assignment: Option<(&'a str, &'a str)>,
    /// What RCCL would misread in the line.
    pub(super) traps: Vec<&'static str>,
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let numbered = text.lines().map(str::trim_end).zip(1..);
    numbered.filter(|(line, _)| !line.is_empty() && !line.trim_start().starts_with('#')).map(|(line, number)| {
        let mut traps = Vec::new();
        let assignment =
            line.split_once('=').map(|(name, value)| (name_in(name, &mut traps), value_in(value, &mut traps)));
        traps.dedup();
        Line { number, assignment: assignment.filter(|(name, _)| !name.is_empty()), traps }
    })
}

const SPACES: &str = "spaces";

fn name_in<'a>(text: &'a str, traps: &mut Vec<&'static str>) -> &'a str {
    let exported = text.trim_start().strip_prefix("export").filter(|rest| rest.starts_with(char::is_whitespace));
    traps.extend(exported.map(|_| "`export`"));
    trimmed(exported.map_or(text, str::trim_start), traps)
}

fn value_in<'a>(text: &'a str, traps: &mut Vec<&'static str>) -> &'a str {
    let value = trimmed(text, traps);
    if let Some(inside) = ['"', '\''].into_iter().find_map(|quote| quoted(value, quote)) {
        traps.push("quotes");
        return inside;
    }
    let comment = [" #", "\t#"].into_iter().filter_map(|start| value.find(start)).min();
    traps.extend(comment.map(|_| "a comment after the value"));
    value[..comment.unwrap_or(value.len())].trim_end()
}

/// What stands between two quotes, if nothing but a comment follows them.
fn quoted(value: &str, quote: char) -> Option<&str> {
    let (inside, rest) = value.strip_prefix(quote)?.split_once(quote)?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(inside)
}

fn trimmed<'a>(text: &'a str, traps: &mut Vec<&'static str>) -> &'a str {
    if text.trim() != text {
        traps.push(SPACES);
    }
    text.trim()
}
