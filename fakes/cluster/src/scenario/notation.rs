//! How a scenario names ranks.

use std::fmt;
use std::str::FromStr;

use ringlab_input::{Invalid, quoted, yaml};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

/// A set of ranks, written as `all`, `3`, `0-7` or `8-` (to the last rank), or as several of those with commas or in a
/// list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranks(Vec<(usize, Option<usize>)>);

impl Ranks {
    /// Every rank but one.
    pub fn except(rank: usize) -> Self {
        Self(rank.checked_sub(1).map(|before| (0, Some(before))).into_iter().chain([(rank + 1, None)]).collect())
    }

    /// Whether `rank` is in the set.
    pub fn contains(&self, rank: usize) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last.unwrap_or(usize::MAX)).contains(&rank))
    }

    /// Formats ranks for a message, as in `rank 3` or `ranks 0-2,4`.
    pub fn phrase(ranks: impl IntoIterator<Item = usize>) -> String {
        let list = Self::from_iter(ranks).to_string();
        format!("rank{} {list}", if list.contains([',', '-']) { "s" } else { "" })
    }

    /// The highest rank that must exist. A range that runs to the last rank may be empty.
    pub(crate) fn highest(&self) -> usize {
        self.0.iter().filter_map(|&(_, last)| last).max().unwrap_or(0)
    }
}

/// Every rank.
impl Default for Ranks {
    fn default() -> Self {
        Self(vec![(0, None)])
    }
}

impl From<usize> for Ranks {
    fn from(rank: usize) -> Self {
        Self(vec![(rank, Some(rank))])
    }
}

/// Consecutive ranks are merged into ranges, in the order given.
impl FromIterator<usize> for Ranks {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let mut ranges: Vec<(usize, Option<usize>)> = Vec::new();
        for rank in ranks {
            match ranges.last_mut() {
                Some((_, Some(last))) if *last + 1 == rank => *last = rank,
                _ => ranges.push((rank, Some(rank))),
            }
        }
        Self(ranges)
    }
}

impl FromStr for Ranks {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let range = |part: &str| {
            let number = |digits: &str| digits.trim().parse::<usize>().ok();
            match part.trim().split_once('-') {
                None if part.trim().eq_ignore_ascii_case("all") => Some((0, None)),
                None => number(part).map(|rank| (rank, Some(rank))),
                Some((first, "")) => Some((number(first)?, None)),
                Some((first, last)) => {
                    Some((number(first)?, Some(number(last).filter(|&n| Some(n) >= number(first))?)))
                }
            }
        };
        let advice = "write all, 3, 0-7 or 8-, or several of those with commas";
        let ranges: Option<_> = text.split(',').map(range).collect();
        ranges.map(Self).ok_or_else(|| Invalid::new(format_args!("{} names no ranks: {advice}", quoted(text))))
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |&(first, last): &(usize, Option<usize>)| match last {
            None => format!("{first}-"),
            Some(last) if last == first => first.to_string(),
            Some(last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(show).collect::<Vec<_>>().join(","))
    }
}

impl<'de> Deserialize<'de> for Ranks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RanksVisitor)
    }
}

struct RanksVisitor;

impl<'de> Visitor<'de> for RanksVisitor {
    type Value = Ranks;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ranks, such as 3, 0-7 or [1, 4]")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Ranks, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, rank: u64) -> Result<Ranks, E> {
        self.visit_str(&rank.to_string())
    }

    fn visit_i64<E: de::Error>(self, rank: i64) -> Result<Ranks, E> {
        self.visit_str(&rank.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Ranks, A::Error> {
        let mut ranges = Vec::new();
        while let Some(Ranks(more)) = items.next_element()? {
            ranges.extend(more);
        }
        if ranges.is_empty() { Err(de::Error::custom("the list names no ranks")) } else { Ok(Ranks(ranges)) }
    }
}

/// A root or a peer: `3`, `last`, `50%`, or, counted round the communicator, `self`, `next`, `previous` and `self+2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peer {
    /// The rank with this number.
    Rank(usize),
    /// The rank at this percentage of the way from the first rank to the last.
    Share(u8),
    /// The rank at this offset from the calling rank, wrapping round the communicator.
    Offset(i32),
}

impl Peer {
    pub(crate) fn seen_from(self, rank: usize, ranks: usize) -> usize {
        match self {
            Self::Rank(peer) => peer,
            Self::Share(percent) => (ranks * usize::from(percent) / 100).min(ranks - 1),
            Self::Offset(offset) => (rank as i64 + i64::from(offset)).rem_euclid(ranks as i64) as usize,
        }
    }
}

impl FromStr for Peer {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = text.to_lowercase().replace(char::is_whitespace, "");
        let peer = match (word.as_str(), word.strip_prefix("self")) {
            ("last", _) => Some(Self::Share(100)),
            ("next", _) => Some(Self::Offset(1)),
            ("previous", _) => Some(Self::Offset(-1)),
            (_, Some("")) => Some(Self::Offset(0)),
            (_, Some(offset)) => offset.parse().ok().filter(|_| offset.starts_with(['+', '-'])).map(Self::Offset),
            _ if let Some(percent) = word.strip_suffix('%') => {
                percent.parse().ok().filter(|&n| n <= 100).map(Self::Share)
            }
            (_, None) => text.trim().parse().ok().map(Self::Rank),
        };
        let advice = "write a number, a percentage, last, self, next, previous, self+N or self-N";
        peer.ok_or_else(|| Invalid::new(format_args!("{} names no rank: {advice}", quoted(text))))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => rank.fmt(f),
            Self::Share(percent) => write!(f, "{percent}%"),
            Self::Offset(offset) => write!(f, "self{offset:+}"),
        }
    }
}

impl<'de> Deserialize<'de> for Peer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::parsed(deserializer)
    }
}
