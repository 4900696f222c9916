//! What an endpoint does beside moving data, while checks are on.

mod delay;
mod races;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

pub(crate) use self::delay::Delay;
pub(crate) use self::races::{Access, Races, Use};
use crate::View;

/// A vector clock: the last event of each rank that is known to have happened before. It is empty without checks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Clock(Vec<u64>);

impl Clock {
    pub(crate) fn new(ranks: usize) -> Self {
        Self(vec![0; ranks])
    }

    /// Makes a new event of the clock's own rank.
    pub(crate) fn tick(&mut self, rank: usize) -> u64 {
        self.0[rank] += 1;
        self.0[rank]
    }

    pub(crate) fn of(&self, rank: usize) -> u64 {
        self.0.get(rank).copied().unwrap_or(0)
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}

/// Where and when an access was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// The initiator's clock. Its own entry is the access.
    pub(crate) clock: Clock,
    /// How many fences the initiator had made.
    pub(crate) fences: u64,
    /// Whether the access is complete by the initiator's next event, and not only at a quiet.
    pub(crate) is_blocking: bool,
    /// Whether it lands because time has passed, so that a rank may have been polling for it.
    pub(crate) is_overdue: bool,
    /// Whether the program can order its ranks by means that the clocks do not show.
    pub(crate) has_other_sync: bool,
    pub(crate) place: String,
}

/// A piece of the source of a non-blocking put.
pub(crate) struct Source {
    pub(crate) view: View,
    pub(crate) bytes: usize,
    pub(crate) digest: u64,
    pub(crate) place: String,
}

pub(crate) fn digest(data: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(data)
}

pub(crate) struct Checks {
    pub(crate) races: Races,
    pub(crate) delay: Delay,
    pub(crate) fences: u64,
    /// The sources that must not change before the next quiet.
    pub(crate) sources: Vec<Source>,
    /// What non-blocking gets have fetched, which the next quiet hands over.
    pub(crate) fetched: Vec<(View, Vec<u8>)>,
    /// The pairs of places that have been reported.
    pub(crate) reported: BTreeSet<[String; 2]>,
}

impl Checks {
    pub(crate) fn new(rank: usize, ranks: usize, seed: u64) -> Self {
        let (sources, fetched, reported) = Default::default();
        let delay = Delay::new(seed.wrapping_add(rank as u64));
        Self { races: Races::new(rank, ranks), delay, fences: 0, sources, fetched, reported }
    }
}
