//! One part of a job that is split over several machines.

use std::fmt;
use std::str::FromStr;

use crate::{Invalid, quoted};

/// Part `K` of `N`, written `K/N` and counted from 0. The default is the whole job, `0/1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl Shard {
    /// Part `index` of `count`.
    pub fn new(index: u64, count: u64) -> Result<Self, Invalid> {
        if index < count {
            return Ok(Self { index, count });
        }
        Err(Invalid::new(format!("there is no shard {index}/{count}: shards count from 0, so K must be below N")))
    }

    /// The shard's index, `K`.
    pub fn index(self) -> u64 {
        self.index
    }

    /// The number of shards, `N`.
    pub fn count(self) -> u64 {
        self.count
    }

    /// Whether the item at `position` is this shard's. Items are dealt out in turn.
    pub fn holds(self, position: u64) -> bool {
        position % self.count == self.index
    }

    /// This shard's items.
    pub fn select<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        (0..).zip(items).filter_map(move |(position, item)| self.holds(position).then_some(item))
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers = text.split_once('/').and_then(|(k, n)| k.trim().parse().ok().zip(n.trim().parse().ok()));
        let (index, count) =
            numbers.ok_or_else(|| Invalid::new(format!("{} is not a shard: write K/N, as in 0/4", quoted(text))))?;
        Self::new(index, count)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
