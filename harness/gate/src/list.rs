//! Lists of strings, in the several ways that ROCm's formats write them.

use std::fmt;
use std::marker::PhantomData;

use ringlab_input::Invalid;
use ringlab_input::yaml::{self, Spanned};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A string and the line that it is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Item {
    pub(crate) text: String,
    pub(crate) line: u64,
}

/// Strings in a list. Null is an empty list, a lone string is a list of one, and lists within it are flattened.
#[derive(Clone, Default)]
pub(crate) struct List(pub(crate) Vec<Item>);

impl List {
    pub(crate) fn texts(&self) -> Vec<String> {
        self.0.iter().map(|item| item.text.clone()).collect()
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Spanned::<StringOrList>::deserialize(deserializer)?;
        Ok(Self(match words.value {
            StringOrList::One(text) => vec![Item { text: text.trim().to_owned(), line: words.line }],
            StringOrList::Many(items) => items,
        }))
    }
}

#[derive(Clone)]
pub(crate) enum StringOrList {
    One(String),
    Many(Vec<Item>),
}

/// Arguments for a command: a list is taken as it is, and a string is split as a shell would split it.
pub(crate) fn arguments(given: Option<&Spanned<StringOrList>>) -> Result<Vec<String>, Invalid> {
    let Some(given) = given else { return Ok(Vec::new()) };
    match &given.value {
        StringOrList::Many(items) => Ok(items.iter().map(|item| item.text.clone()).collect()),
        StringOrList::One(line) => shlex::split(line).ok_or_else(|| yaml::invalid_at(given, "a quote is never closed")),
    }
}

impl<'de> Deserialize<'de> for StringOrList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrListVisitor)
    }
}

struct StringOrListVisitor;

macro_rules! scalars_are_strings {
    ($($visit:ident($value:ty)),*) => {
        $(fn $visit<E: Error>(self, value: $value) -> Result<StringOrList, E> {
            Ok(StringOrList::One(value.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for StringOrListVisitor {
    type Value = StringOrList;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of strings")
    }

    scalars_are_strings!(visit_str(&str), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_unit<E: Error>(self) -> Result<StringOrList, E> {
        Ok(StringOrList::Many(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<StringOrList, A::Error> {
        let lists = Vec::<List>::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(StringOrList::Many(lists.into_iter().flat_map(|list| list.0).collect()))
    }
}

/// A structure that is read key by key, so that the last of a repeated key wins. A derived reader would refuse it.
pub(crate) trait Fields: Default {
    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, entries: &mut A) -> Result<(), A::Error>;
}

/// A map, or a bare list in its place.
pub(crate) enum ListOr<T> {
    List(List),
    Map(T),
}

impl<'de, T: Fields> Deserialize<'de> for ListOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListOrVisitor(PhantomData))
    }
}

struct ListOrVisitor<T>(PhantomData<T>);

impl<'de, T: Fields> Visitor<'de> for ListOrVisitor<T> {
    type Value = ListOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping, or a list of patterns")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        let lists = Vec::<List>::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(ListOr::List(List(lists.into_iter().flat_map(|list| list.0).collect())))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut fields = T::default();
        while let Some(key) = entries.next_key::<String>()? {
            fields.read(&key, &mut entries)?;
        }
        Ok(ListOr::Map(fields))
    }
}
