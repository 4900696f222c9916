//! Checks on a file's keys: misspellings in ROCm's formats, which allow unknown keys, and the version of our own.

use std::fmt;
use std::path::Path;

use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, nearest, quoted};
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::console;

/// The `version` of each of our own formats.
#[derive(Default)]
pub(crate) struct Version1;

impl<'de> Deserialize<'de> for Version1 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u64::deserialize(deserializer)? {
            1 => Ok(Self),
            other => Err(D::Error::custom(format!("this ringlab reads version 1 of this file, not {other}"))),
        }
    }
}

/// Reads an optional ringlab file, and gives the default if it is absent.
pub(crate) fn read_if_present<T: DeserializeOwned + Default>(path: &Path) -> Result<T, Invalid> {
    if path.exists() { yaml::from_file(path) } else { Ok(T::default()) }
}

/// A document's shape, without its values.
#[derive(Default)]
pub(crate) struct Keys(Vec<(Option<Spanned<String>>, Keys)>);

impl Keys {
    /// The values under `key`.
    pub(crate) fn get<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Self> {
        self.0.iter().filter(move |(name, _)| name.as_ref().is_some_and(|name| name.value == key)).map(|(_, keys)| keys)
    }

    /// The values of a map, or the items of a list.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        self.0.iter().map(|(_, keys)| keys)
    }

    /// Warns of each key that is not one of `valid` but is near one.
    pub(crate) fn warn_of_misspellings<'a>(&self, valid: impl Iterator<Item = &'a str> + Clone, path: &Path) {
        // By custom, a key that only holds an anchor starts with one of these.
        let holder = |key: &str| ["_", ".", "x-"].iter().any(|prefix| key.starts_with(prefix));
        for key in self.0.iter().filter_map(|(key, _)| key.as_ref()) {
            if valid.clone().all(|valid| valid != key.value)
                && !holder(&key.value)
                && let Some(meant) = nearest(&key.value, valid.clone())
            {
                let cause = format!("the key {} is ignored; did you mean `{meant}`?", quoted(&key.value));
                console::warn(yaml::invalid_at(key, cause).in_file(path.display()));
            }
        }
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars_have_no_keys {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars_have_no_keys!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push((None, item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.0.push((Some(key), value));
        }
        Ok(self)
    }
}
