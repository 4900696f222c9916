//! YAML, and so JSON, within limits and with errors that name the place.
//!
//! Mark our own formats `#[serde(deny_unknown_fields)]`: the error then suggests the nearest valid key. Wrap a field in
//! [`Spanned`] to name its line in a check made after reading, with [`invalid_at`].

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{DuplicateKeyPolicy, Error, MessageFormatter, Options, UserMessageFormatter};

pub use serde_saphyr::Spanned;

use crate::file::normalise;
use crate::{Invalid, quoted, read_text, unknown};

/// The deepest nesting of lists and maps.
pub const DEPTH_MAX: usize = 32;
/// The most values in a document, with every alias expanded.
const VALUES_MAX: usize = 500_000;
/// The most text in a document, with every alias expanded.
const TEXT_BYTES_MAX: usize = 32 << 20;
/// The most anchors, the most aliases, and the most merge keys in a document.
const REFERENCES_MAX: usize = 10_000;

/// Reads the file at `path`.
pub fn from_file<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T, Invalid> {
    from_str(&read_text(&path)?, path.as_ref().display())
}

/// Reads `text`; errors name `origin` as its file. A repeated key is an error.
pub fn from_str<T: DeserializeOwned>(text: &str, origin: impl Display) -> Result<T, Invalid> {
    parse(text, DuplicateKeyPolicy::Error).map_err(|error| error.in_file(origin))
}

/// As [`from_str`], but the last of a repeated key wins, as in formats whose own reader is PyYAML.
pub fn from_str_last_key_wins<T: DeserializeOwned>(text: &str, origin: impl Display) -> Result<T, Invalid> {
    parse(text, DuplicateKeyPolicy::LastWins).map_err(|error| error.in_file(origin))
}

/// An error at the place where `value` was written.
pub fn invalid_at<T>(value: &Spanned<T>, cause: impl Display) -> Invalid {
    placed(Invalid::new(cause), Some(value.defined))
}

/// Deserializes any scalar through its type's [`FromStr`]: `#[serde(deserialize_with = "yaml::parsed")]`.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_any(Scalar(PhantomData))
}

fn parse<T: DeserializeOwned>(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<T, Invalid> {
    let text = with_plain_spaces(&normalise(text));
    serde_saphyr::from_str_with_options(&text, options(duplicate_keys)).map_err(|error| explain(&error, &text))
}

/// Text that is pasted from a web page has no-break spaces, which YAML would take for part of a key. Quotes keep them.
fn with_plain_spaces(text: &str) -> String {
    let mend = |line: &str| {
        let (bare, rest) = line.split_at(line.find(['"', '\'']).unwrap_or(line.len()));
        bare.replace('\u{a0}', " ") + rest
    };
    if text.contains('\u{a0}') { text.split_inclusive('\n').map(mend).collect() } else { text.to_owned() }
}

fn options(duplicate_keys: DuplicateKeyPolicy) -> Options {
    serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_MAX,
            max_nodes: VALUES_MAX,
            max_anchors: REFERENCES_MAX,
            max_aliases: REFERENCES_MAX,
            max_merge_keys: REFERENCES_MAX,
            max_total_scalar_bytes: TEXT_BYTES_MAX,
            // One anchor used by every node of a large cluster is ordinary; the totals above bound the harm.
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn explain(error: &Error, text: &str) -> Invalid {
    let lines = text.lines().zip(1..).take(error.location().map_or(0, |place| place.line() as usize));
    for (line, number) in
        lines.filter(|_| matches!(error.original_error(), Error::ExternalMessage { .. } | Error::Unexpected { .. }))
    {
        let cause = match line.trim_start() {
            _ if line.starts_with("```") => "this is a Markdown fence; leave it out",
            comment if comment.starts_with("//") => "a comment starts with `#`, not with `//`",
            _ => continue,
        };
        return Invalid::new(cause).at_line(number);
    }
    let too_big = |limit: String| Invalid::new(format!("too large with its aliases expanded: the limit is {limit}"));
    let too_deep = || Invalid::new(format!("nested too deeply: the limit is {DEPTH_MAX} levels"));
    let invalid = match error.original_error() {
        Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected.iter().copied()),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected.iter().copied()),
        Error::InvalidScalar { ty, .. } => wrong_scalar(ty, scalar_at(text, error.location())),
        Error::Unexpected { expected: "string scalar", .. } => Invalid::new("expected one value, not a list or keys"),
        Error::NullIntoString { .. } => Invalid::new("the value is missing; write '' for an empty one"),
        Error::ExternalMessage { msg, .. } if msg.starts_with("tabs disallowed") => {
            Invalid::new("indented with a tab, which YAML forbids; use spaces")
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            Invalid::new("expected keys with values, as in `key: value`")
        }
        Error::Unexpected { expected: "sequence start", .. } => Invalid::new("expected a list, as in `[a, b]`"),
        Error::Eof { .. } => Invalid::new("the file is empty, or ends too early"),
        Error::SerdeMissingField { field, .. } => Invalid::new(format!("the key `{field}` is missing")),
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            Invalid::new(format!("the key {} is given twice", quoted(key)))
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        // The scanner reads ahead, and may meet its own limit on brackets first.
        Error::ExternalMessage { msg, .. } if *msg == ErrorKind::RecursionLimitExceeded.to_string() => too_deep(),
        Error::Budget {
            breach: BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. }, ..
        } => too_big(format!("{} MiB of text", TEXT_BYTES_MAX >> 20)),
        Error::AliasReplayLimitExceeded { .. }
        | Error::Budget {
            breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } | BudgetBreach::RecordedAnchorEvents { .. },
            ..
        } => too_big(format!("{VALUES_MAX} values")),
        Error::Budget {
            breach: BudgetBreach::Anchors { .. } | BudgetBreach::Aliases { .. } | BudgetBreach::MergeKeys { .. },
            ..
        } => too_big(format!("{REFERENCES_MAX} anchors, aliases or merge keys")),
        other => Invalid::new(UserMessageFormatter.format_message(other)),
    };
    placed(invalid, error.location())
}

/// The scalar that starts at a place, as it was written. It ends early at a comma or a bracket.
fn scalar_at(text: &str, location: Option<serde_saphyr::Location>) -> Option<&str> {
    let [line, column] = [location?.line(), location?.column()].map(|number| (number as usize).checked_sub(1));
    let line = text.lines().nth(line?)?;
    let rest = &line[line.char_indices().nth(column?)?.0..];
    rest.split([',', ']', '}', '#']).next().map(str::trim).filter(|scalar| !scalar.is_empty())
}

fn wrong_scalar(type_name: &str, written: Option<&str>) -> Invalid {
    let expected = in_words(type_name);
    let Some(written) = written else { return Invalid::new(format!("expected {expected}")) };
    let inside = ['"', '\''].into_iter().find_map(|quote| written.strip_prefix(quote)?.strip_suffix(quote));
    let is_value = |text: &&str| text.parse::<f64>().is_ok() || text.to_lowercase().parse::<bool>().is_ok();
    let advice = match inside.map(str::trim).filter(is_value) {
        Some(bare) => format!(", which its quotes make text; write {}", quoted(bare)),
        None if written.starts_with('0') && written.bytes().all(|byte| byte.is_ascii_digit()) => {
            "; leave out the leading zeros".to_owned()
        }
        None => String::new(),
    };
    Invalid::new(format!("expected {expected}, not {}{advice}", quoted(written)))
}

/// What a scalar of the Rust type `name` looks like.
fn in_words(name: &str) -> String {
    let bits = |sign| name.strip_prefix(sign).and_then(|bits| bits.parse::<u32>().ok());
    match (name, bits('u'), bits('i')) {
        (_, Some(bits @ ..64), _) => format!("a whole number from 0 to {}", (1u64 << bits) - 1),
        (_, Some(_), _) => "a whole number from 0".to_owned(),
        (_, _, Some(_)) => format!("a whole number that fits an {name}"),
        ("boolean" | "bool", ..) => "true or false".to_owned(),
        ("floating point" | "f32" | "f64", ..) => "a number".to_owned(),
        _ => format!("a valid {name}"),
    }
}

fn placed(invalid: Invalid, location: Option<serde_saphyr::Location>) -> Invalid {
    match location {
        Some(place) if place.line() > 0 => invalid.at(place.line(), place.column()),
        _ => invalid,
    }
}

struct Scalar<T>(PhantomData<T>);

impl<T: FromStr<Err: Display>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word or a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }
}
