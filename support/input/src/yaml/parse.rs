//! From text to a tree, with aliases and merge keys resolved. This is the only user of the YAML library's parser.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{DuplicateKeyPolicy, Error, MessageFormatter, Options, Spanned, UserMessageFormatter};

use crate::{Invalid, quoted};

/// The deepest nesting of lists and maps.
pub const DEPTH_MAX: usize = 32;
/// The most values in a document, with every alias expanded.
const VALUES_MAX: usize = 500_000;
/// The most text in a document, with every alias expanded.
const TEXT_BYTES_MAX: usize = 32 << 20;
/// The most anchors, the most aliases, and the most merge keys in a document.
const REFERENCES_MAX: usize = 10_000;

pub(super) const EMPTY: &str = "the file is empty, or ends too early";

/// A value of a document, with the place where it was written.
pub(super) struct Node {
    pub(super) value: Value,
    /// The line and the column count from 1, and are 0 in an empty document.
    pub(super) line: u64,
    pub(super) column: u64,
    /// A scalar as it stands in the text, with any quotes.
    pub(super) written: String,
    bytes: std::ops::Range<usize>,
}

/// What YAML takes a value for when no type is asked for.
pub(super) enum Value {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

pub(super) fn tree(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Node, Invalid> {
    let text = with_plain_spaces(&ringlab_text::decode(text.as_bytes()).0);
    let parsed = serde_saphyr::from_str_with_options::<Node>(&text, options(duplicate_keys));
    let mut root = parsed.map_err(|error| explain(&error, &text))?;
    root.quote_scalars(&text);
    Ok(root)
}

impl Node {
    /// Fills in [`Self::written`] throughout the tree.
    fn quote_scalars(&mut self, text: &str) {
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.quote_scalars(text)),
            Value::Map(entries) => {
                entries.iter_mut().flat_map(|(key, value)| [key, value]).for_each(|node| node.quote_scalars(text));
            }
            _ => self.written = text.get(self.bytes.clone()).unwrap_or_default().trim().to_owned(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Value>::deserialize(deserializer)?;
        let [start, length] =
            [defined.span().byte_offset(), defined.span().byte_len()].map(|it| it.unwrap_or(0) as usize);
        Ok(Self {
            value,
            line: defined.line(),
            column: defined.column(),
            written: String::new(),
            bytes: start..start + length,
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

macro_rules! scalars {
    ($($visit:ident($type:ty) => $variant:ident),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Value, E> { Ok(Value::$variant(value.into())) })*
    };
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool(bool) => Bool, visit_u64(u64) => Unsigned, visit_i64(i64) => Signed, visit_f64(f64) => Float);
    scalars!(visit_str(&str) => Text);

    fn visit_u128<E>(self, number: u128) -> Result<Value, E> {
        Ok(Value::Float(number as f64))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Value, E> {
        Ok(Value::Float(number as f64))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}

/// Text that is pasted from a web page has no-break spaces, which YAML would take for part of a key. They are replaced,
/// except after a quote.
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
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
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

/// What is wrong with a line that was pasted from another language, if it was.
pub(super) fn foreign_syntax(line: &str) -> Option<&'static str> {
    let starts =
        [("```", "this is a Markdown fence; leave it out"), ("//", "a comment starts with `#`, not with `//`")];
    starts.into_iter().find(|(start, _)| line.trim_start().starts_with(start)).map(|(_, cause)| cause)
}

fn explain(error: &Error, text: &str) -> Invalid {
    let lines = text.lines().zip(1..).take(error.location().map_or(0, |place| place.line() as usize));
    for (line, number) in
        lines.filter(|_| matches!(error.original_error(), Error::ExternalMessage { .. } | Error::Unexpected { .. }))
    {
        if let Some(cause) = foreign_syntax(line) {
            return Invalid::new(cause).at_line(number);
        }
    }
    let too_big = |limit: String| Invalid::new(format!("too large with its aliases expanded: the limit is {limit}"));
    let too_deep = || Invalid::new(format!("nested too deeply: the limit is {DEPTH_MAX} levels"));
    let invalid = match error.original_error() {
        Error::ExternalMessage { msg, .. } if msg.starts_with("tabs disallowed") => {
            Invalid::new("indented with a tab, which YAML forbids; use spaces")
        }
        Error::Eof { .. } => Invalid::new(EMPTY),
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
    match error.location() {
        Some(place) if place.line() > 0 => invalid.at(place.line(), place.column()),
        _ => invalid,
    }
}
