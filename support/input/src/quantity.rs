//! Sizes and durations.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Invalid, quoted, yaml};

/// A number of bytes: `4096`, `4K`, `1.5 MiB`, `2gb`. `K`, `M`, `G` and `T` are powers of 1024 however they are spelt.
///
/// It prints in the largest unit that is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

/// A duration, which needs a unit: `250ns`, `10us`, `20ms`, `1.5s`, `5min`, `2h`.
///
/// It prints in the largest unit that is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

/// How one kind of quantity is written.
struct Scale {
    noun: &'static str,
    advice: &'static str,
    smallest: &'static str,
    /// The units in ascending order. The first spelling of each unit is the one that is printed.
    units: &'static [(u64, &'static [&'static str])],
}

const BYTES: Scale = Scale {
    noun: "size",
    advice: "write a number with an optional K, M, G or T, as in 64K",
    smallest: "bytes",
    units: &[
        (1, &["", "b", "byte", "bytes"]),
        (1 << 10, &["K", "kb", "ki", "kib"]),
        (1 << 20, &["M", "mb", "mi", "mib"]),
        (1 << 30, &["G", "gb", "gi", "gib"]),
        (1 << 40, &["T", "tb", "ti", "tib"]),
    ],
};

const NANOSECONDS: Scale = Scale {
    noun: "duration",
    advice: "write a number with a unit (ns, us, ms, s, min or h), as in 20ms",
    smallest: "nanoseconds",
    units: &[
        (1, &["ns", "nsec"]),
        (1_000, &["us", "usec", "\u{b5}s", "\u{3bc}s"]),
        (1_000_000, &["ms", "msec"]),
        (1_000_000_000, &["s", "sec", "secs", "second", "seconds"]),
        (60_000_000_000, &["min", "m", "mins", "minute", "minutes"]),
        (3_600_000_000_000, &["h", "hr", "hour", "hours"]),
    ],
};

impl Scale {
    fn parse(&self, text: &str) -> Result<u64, Invalid> {
        let text = text.trim();
        let refuse = |why: &str| Invalid::new(format!("{} is not a valid {}: {why}", quoted(text), self.noun));
        let (number, unit) = text.split_at(text.find(|c| !"0123456789._".contains(c)).unwrap_or(text.len()));
        let named = |spellings: &[&str]| spellings.iter().any(|name| name.eq_ignore_ascii_case(unit.trim()));
        let &(factor, _) = self.units.iter().find(|(_, names)| named(names)).ok_or_else(|| refuse(self.advice))?;

        let number = number.replace('_', "");
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(refuse(self.advice));
        }
        // Whole-number arithmetic throughout: a float would round `0.3s` and large byte counts.
        let fraction = fraction.trim_end_matches('0');
        let too_large = || refuse(&format!("it is too large; the limit is {} {}", u64::MAX, self.smallest));
        let not_whole = || refuse(&format!("it is not a whole number of {}", self.smallest));
        let divisor = u32::try_from(fraction.len()).ok().and_then(|places| 10u128.checked_pow(places));
        let divisor = divisor.ok_or_else(not_whole)?;
        let digits: u128 = format!("0{whole}{fraction}").parse().map_err(|_| too_large())?;
        let scaled = digits.checked_mul(factor.into()).ok_or_else(too_large)?;
        if !scaled.is_multiple_of(divisor) {
            return Err(not_whole());
        }
        u64::try_from(scaled / divisor).map_err(|_| too_large())
    }

    fn show(&self, amount: u128, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |factor: u64| amount >= factor.into() && amount.is_multiple_of(factor.into());
        let &(factor, names) = self.units.iter().rfind(|&&(factor, _)| exact(factor)).unwrap_or(&self.units[0]);
        f.pad(&format!("{}{}", amount / u128::from(factor), names[0]))
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        BYTES.parse(text).map(Self)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        NANOSECONDS.parse(text).map(Duration::from_nanos).map(Self)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BYTES.show(self.0.into(), f)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NANOSECONDS.show(self.0.as_nanos(), f)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::parsed(deserializer)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::parsed(deserializer)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
