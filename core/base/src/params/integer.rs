//! Integers as C's `strtoll` reads them with base 0.

/// Why a text holds no integer.
pub(super) enum Unreadable {
    NoDigits,
    OutOfRange,
}

/// The leading integer of `text`, and what follows it.
pub(super) fn leading_integer(text: &str) -> Result<(i64, &str), Unreadable> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let hexadecimal = ["0x", "0X"].iter().find_map(|prefix| unsigned.strip_prefix(prefix));
    let (radix, body) = match hexadecimal.filter(|body| body.starts_with(|c: char| c.is_ascii_hexdigit())) {
        Some(body) => (16, body),
        None if unsigned.starts_with('0') => (8, unsigned),
        None => (10, unsigned),
    };
    let (digits, rest) = body.split_at(body.find(|c: char| !c.is_digit(radix)).unwrap_or(body.len()));
    if digits.is_empty() {
        return Err(Unreadable::NoDigits);
    }
    let value = i64::from_str_radix(&format!("{sign}{digits}"), radix).map_err(|_| Unreadable::OutOfRange)?;
    Ok((value, rest))
}
