//! Reads types from a document's tree, and words the errors.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::parse::{EMPTY, Node, Value};
use crate::{Invalid, quoted, unknown};

/// The name under which [`Spanned`] asks for a node's place.
const SPANNED: &str = "$Spanned";

/// A value, with the place where it was written. Both numbers count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Spanned<T> {
    /// The value.
    pub value: T,
    /// The value's line.
    pub line: u64,
    /// The value's column.
    pub column: u64,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(SPANNED, SpannedVisitor(PhantomData))
    }
}

struct SpannedVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for SpannedVisitor<T> {
    type Value = Spanned<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value of a YAML document")
    }

    /// The map has one entry, from the place to the value.
    fn visit_map<A: MapAccess<'de>>(self, mut entry: A) -> Result<Self::Value, A::Error> {
        let (line, column) = entry.next_key()?.unwrap_or_default();
        Ok(Spanned { value: entry.next_value()?, line, column })
    }
}

impl de::Error for Invalid {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        unknown("key", field, expected.iter().copied())
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        unknown("value", variant, expected.iter().copied())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format_args!("the key `{field}` is missing"))
    }
}

impl Node {
    /// Gives an error this node's place, unless it has that of a node further in.
    pub(super) fn locate(&self, error: Invalid) -> Invalid {
        if error.line().is_some() || self.line == 0 { error } else { error.at(self.line, self.column) }
    }

    fn read<'de, S: DeserializeSeed<'de>>(&'de self, seed: S) -> Result<S::Value, Invalid> {
        seed.deserialize(self).map_err(|error| self.locate(error))
    }

    fn whole_number<T: TryFrom<i128>>(&self, expected: &dyn Display) -> Result<T, Invalid> {
        let number = match self.value {
            Value::Unsigned(number) => Some(i128::from(number)),
            Value::Signed(number) => Some(number.into()),
            _ => None,
        };
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| self.is_not(expected))
    }

    fn number(&self) -> Result<f64, Invalid> {
        match self.value {
            // YAML takes `010` for text, and `-0` for an integer, until a float is asked for.
            _ if let Some(number) = self.written.parse().ok().filter(|number: &f64| number.is_finite()) => Ok(number),
            Value::Unsigned(number) => Ok(number as f64),
            Value::Signed(number) => Ok(number as f64),
            Value::Float(number) => Ok(number),
            _ => Err(self.is_not(&"a number")),
        }
    }

    /// A number or a boolean is the text that it was written as.
    fn text(&self) -> Result<&str, Invalid> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(Invalid::new("the value is missing; write '' for an empty one")),
            Value::List(_) | Value::Map(_) => Err(self.is_not(&"text")),
            _ => Ok(&self.written),
        }
    }

    fn items(&self) -> Result<Items<'_>, Invalid> {
        match &self.value {
            Value::List(items) => Ok(Items(items.iter())),
            Value::Null if !self.is_empty_document() => Ok(Items([].iter())),
            _ => Err(self.is_no_collection("expected a list, as in `[a, b]`")),
        }
    }

    fn entries(&self, fields: &'static [&'static str]) -> Result<Entries<'_>, Invalid> {
        match &self.value {
            Value::Map(entries) => Ok(Entries { rest: entries, fields }),
            Value::Null => Ok(Entries { rest: &[], fields }),
            _ => Err(self.is_no_collection("expected keys with values, as in `key: value`")),
        }
    }

    fn is_empty_document(&self) -> bool {
        matches!(self.value, Value::Null) && self.written.is_empty() && self.column <= 1
    }

    fn is_no_collection(&self, cause: &str) -> Invalid {
        Invalid::new(match self.written.as_str() {
            _ if self.is_empty_document() => EMPTY,
            written => super::parse::foreign_syntax(written).unwrap_or(cause),
        })
    }

    /// The error for a value where a scalar of another kind was expected.
    fn is_not(&self, expected: &dyn Display) -> Invalid {
        let written = match (&self.value, self.written.as_str()) {
            (Value::List(_) | Value::Map(_), _) => return Invalid::new("expected one value, not a list or keys"),
            (_, "") => return Invalid::new(format_args!("expected {expected}")),
            (_, written) => written,
        };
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
}

macro_rules! whole_numbers {
    ($($deserialize:ident $visit:ident $expected:literal),*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
            visitor.$visit(self.whole_number(&concat!("a whole number ", $expected))?)
        }
    )*};
}

macro_rules! same_as {
    ($other:ident: $($deserialize:ident),*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
            self.$other(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Invalid;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Unsigned(number) => visitor.visit_u64(*number),
            Value::Signed(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(Items(items.iter())),
            Value::Map(entries) => visitor.visit_map(Entries { rest: entries, fields: &[] }),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        let Value::Bool(value) = self.value else { return Err(self.is_not(&"true or false")) };
        visitor.visit_bool(value)
    }

    whole_numbers!(
        deserialize_u8 visit_u8 "from 0 to 255",
        deserialize_u16 visit_u16 "from 0 to 65535",
        deserialize_u32 visit_u32 "from 0 to 4294967295",
        deserialize_u64 visit_u64 "from 0",
        deserialize_i8 visit_i8 "that fits an i8",
        deserialize_i16 visit_i16 "that fits an i16",
        deserialize_i32 visit_i32 "that fits an i32",
        deserialize_i64 visit_i64 "that fits an i64"
    );

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_f64(self.number()?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        if matches!(self.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_seq(self.items()?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Invalid> {
        match self.items()? {
            items if items.0.len() > length => Err(Invalid::new(format_args!("expected a list of {length} values"))),
            items => visitor.visit_seq(items),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_map(self.entries(&[])?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        visitor.visit_map(self.entries(fields)?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Invalid> {
        if name != SPANNED {
            return visitor.visit_newtype_struct(self);
        }
        let place = SeqDeserializer::new([self.line, self.column].into_iter());
        visitor.visit_map(MapDeserializer::new(std::iter::once((place, self))))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_enum(self.text()?.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_unit()
    }

    same_as!(deserialize_f64: deserialize_f32);
    same_as!(deserialize_str: deserialize_string, deserialize_char, deserialize_identifier);
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple_struct);
}

impl<'de> IntoDeserializer<'de, Invalid> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Items<'de>(std::slice::Iter<'de, Node>);

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Invalid;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let Some(item) = self.0.next() else { return Ok(None) };
        item.read(seed).map(Some)
    }
}

struct Entries<'de> {
    /// The entries whose values have not been read.
    rest: &'de [(Node, Node)],
    /// The keys of the structure that is being read, if it is one.
    fields: &'static [&'static str],
}

impl<'de> Entries<'de> {
    /// Where a document may repeat a key, a structure sees only the last.
    fn current_key(&mut self) -> Option<&'de Node> {
        loop {
            let ((key, _), later) = self.rest.split_first()?;
            let field = key.text().ok().filter(|name| self.fields.contains(name));
            if !field.is_some_and(|name| later.iter().any(|(other, _)| other.text().ok() == Some(name))) {
                return Some(key);
            }
            self.rest = later;
        }
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Invalid;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let Some(key) = self.current_key() else { return Ok(None) };
        key.read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Invalid> {
        self.rest.split_off_first().expect("a value is read after its key").1.read(seed)
    }
}
