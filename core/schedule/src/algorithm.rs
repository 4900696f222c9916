//! The algorithms, sets of them, and which collective has which.

use std::fmt;

use crate::{Collective, Shape};

/// The most ranks that exchange with each other in one hop, and the radix of the direct broadcast and reduce.
pub(crate) const DIRECT_RADIX: usize = 8;

/// The most ranks of a one-hop gather or scatter. Only the root pays for the connections, so this limit is above the
/// radix.
const DIRECT_ROOTED_RANKS_MAX: usize = 64;

/// A way to carry out a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Algorithm {
    /// Round the ring: the fewest bytes and the most hops.
    Ring,
    /// Up and down one binary tree, within hosts and then across them: few hops and at most four peers.
    Tree,
    /// The fewest hops: one reducing rank or recursive doubling for all-reduce, and straight to the peer for the others.
    Direct,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 3] = [Self::Ring, Self::Tree, Self::Direct];

    /// The names that `NCCL_ALGO` takes: those of [`ALL`](Self::ALL), then upstream's others.
    pub const NAMES: [&'static str; 9] =
        ["Ring", "Tree", "Direct", "CollNet", "CollNetChain", "CollNetDirect", "NVLS", "NVLSTree", "PAT"];

    /// The spelling in `NCCL_ALGO` and in logs, such as `Ring`.
    pub const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether `collective` has this algorithm on a cluster of this shape. It always has `Direct` or `Tree`.
    pub fn serves(self, collective: Collective, shape: &Shape) -> bool {
        use Collective::*;
        match (collective, self) {
            (AllToAll | SendRecv, Self::Ring | Self::Tree) | (Gather | Scatter, Self::Ring) => false,
            (AllGather | ReduceScatter, Self::Direct) => shape.ranks() <= DIRECT_RADIX,
            (Gather | Scatter, Self::Direct) => shape.ranks() <= DIRECT_ROOTED_RANKS_MAX,
            _ => true,
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Algorithms([bool; Algorithm::ALL.len()]);

impl Algorithms {
    /// Every algorithm.
    pub const ALL: Self = Self([true; _]);
    /// No algorithm.
    pub const NONE: Self = Self([false; _]);

    /// The set of just this one.
    pub const fn only(algorithm: Algorithm) -> Self {
        Self::NONE.with(algorithm)
    }

    /// This set and one more.
    #[must_use]
    pub const fn with(mut self, algorithm: Algorithm) -> Self {
        self.0[algorithm as usize] = true;
        self
    }

    /// This set but for one.
    #[must_use]
    pub const fn without(mut self, algorithm: Algorithm) -> Self {
        self.0[algorithm as usize] = false;
        self
    }

    /// Whether `algorithm` is in the set.
    pub const fn contains(self, algorithm: Algorithm) -> bool {
        self.0[algorithm as usize]
    }
}

impl FromIterator<Algorithm> for Algorithms {
    fn from_iter<I: IntoIterator<Item = Algorithm>>(algorithms: I) -> Self {
        algorithms.into_iter().fold(Self::NONE, Self::with)
    }
}
