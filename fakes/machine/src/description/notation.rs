//! How addresses, ids and sizes are written in a machine file. Each module serves `#[serde(with)]`.

use std::borrow::Cow;
use std::str::FromStr;

use ringlab_base::pci::PciAddress;
use ringlab_input::{Invalid, Size, quoted, yaml};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The schema of a value that may be written either way: `0x74a1`, `192G`, `0-15`.
pub(super) struct NumberOrText;

impl JsonSchema for NumberOrText {
    fn schema_name() -> Cow<'static, str> {
        "NumberOrText".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["number", "string"] })
    }
}

pub(super) mod address {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(address: &PciAddress, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(address)
    }

    pub(crate) use yaml::parsed as deserialize;
}

pub(super) mod addresses {
    use super::*;

    #[derive(Deserialize)]
    struct Written(#[serde(with = "address")] PciAddress);

    pub(crate) fn serialize<S: Serializer>(addresses: &[PciAddress], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(addresses.iter().map(PciAddress::to_string))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PciAddress>, D::Error> {
        Ok(Vec::<Written>::deserialize(deserializer)?.into_iter().map(|written| written.0).collect())
    }
}

pub(super) mod size {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(bytes: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        Size(*bytes).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        Ok(Size::deserialize(deserializer)?.0)
    }
}

/// An id, written in hex. One that does not fit its field is refused.
struct Id<T>(T);

impl<T: TryFrom<u64>> FromStr for Id<T> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_ascii_lowercase();
        let number = lower.strip_prefix("0x").map_or_else(|| lower.parse(), |digits| u64::from_str_radix(digits, 16));
        number.ok().and_then(|number| number.try_into().ok()).map(Self).ok_or_else(|| {
            let bits = size_of::<T>() * 8;
            Invalid::new(format!("{} is not an id of {bits} bits: write it in hex, as in 0x74a1", quoted(text)))
        })
    }
}

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Id<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::parsed(deserializer)
    }
}

pub(super) mod id {
    use super::*;

    pub(crate) fn serialize<S: Serializer, T: Copy + Into<u64>>(id: &T, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", (*id).into()))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<T, D::Error> {
        Ok(Id::deserialize(deserializer)?.0)
    }
}

pub(super) mod optional_id {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(id: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
        id.map(|id| format!("{id:#x}")).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
        Ok(Option::<Id<u64>>::deserialize(deserializer)?.map(|id| id.0))
    }
}

/// Implements reading and writing an enum by its names in the machine file. Names are read in any letter case.
macro_rules! words {
    ($name:ident, $kind:literal, $($variant:ident = $word:literal),+) => {
        impl $name {
            /// Its word in a machine file.
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = ringlab_input::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                ringlab_input::pick($kind, text, [$(($word, Self::$variant)),+])
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.word())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                ringlab_input::yaml::parsed(deserializer)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "enum": [$($word),+] })
            }
        }
    };
}

pub(super) use words;
