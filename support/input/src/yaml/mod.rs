//! YAML, and so JSON, within limits and with errors that name the place.
//!
//! Mark our own formats `#[serde(deny_unknown_fields)]`: the error then suggests the nearest valid key. Wrap a field in
//! [`Spanned`] to name its line in a check made after reading, with [`invalid_at`].
//!
//! A document is first parsed into a tree, and types are read from the tree. The parser is large and generic, and
//! reading types straight from it would compile it once more for each of them.

mod de;
mod parse;

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Deserializer, Error, Visitor};
use serde_saphyr::DuplicateKeyPolicy;

pub use self::de::Spanned;
pub use self::parse::DEPTH_MAX;
use crate::{Invalid, read_text};

/// Reads the file at `path`.
pub fn from_file<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T, Invalid> {
    from_str(&read_text(&path)?, path.as_ref().display())
}

/// Reads `text`; errors name `origin` as its file. A repeated key is an error.
pub fn from_str<T: DeserializeOwned>(text: &str, origin: impl Display) -> Result<T, Invalid> {
    read(text, DuplicateKeyPolicy::Error).map_err(|error| error.in_file(origin))
}

/// As [`from_str`], but the last of a repeated key wins, as in formats whose own reader is PyYAML.
pub fn from_str_last_key_wins<T: DeserializeOwned>(text: &str, origin: impl Display) -> Result<T, Invalid> {
    read(text, DuplicateKeyPolicy::LastWins).map_err(|error| error.in_file(origin))
}

/// An error at the place where `value` was written.
pub fn invalid_at<T>(value: &Spanned<T>, cause: impl Display) -> Invalid {
    Invalid::new(cause).at(value.line, value.column)
}

/// Deserializes any scalar through its type's [`FromStr`]: `#[serde(deserialize_with = "yaml::parsed")]`.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_any(Scalar(PhantomData))
}

/// Writes a tree of plain values as YAML.
pub fn to_string(tree: &serde_json::Value) -> String {
    serde_saphyr::to_string(tree).expect("any tree of plain values can be written")
}

fn read<T: DeserializeOwned>(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<T, Invalid> {
    let root = parse::tree(text, duplicate_keys)?;
    T::deserialize(&root).map_err(|error| root.locate(error))
}

struct Scalar<T>(PhantomData<T>);

impl<T: FromStr<Err: Display>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word or a number")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }
}
