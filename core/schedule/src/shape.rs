//! Which ranks share a host, and the ring and the tree that follow from it.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The ranks of a communicator, grouped by host.
///
/// Hosts are numbered in the order of their lowest ranks. The ring visits them in that order, and each host's ranks in
/// rising order. The tree has the same form at two levels, member `i` hanging from member `i / 2`: over the ranks of
/// each host, and over the hosts' lowest ranks. Its top is rank 0. Clones share their tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The ranks in ring order.
    ring: Arc<[usize]>,
    /// The location of each rank, indexed by rank.
    locations: Arc<[RankLocation]>,
    /// The ring position at which each host starts, and then the number of ranks.
    host_starts: Arc<[usize]>,
    host_ranks_max: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RankLocation {
    host: usize,
    position: usize,
}

impl Shape {
    /// The shape in which ranks with equal entries share a host. The values themselves do not matter.
    ///
    /// # Panics
    /// If there is no rank.
    pub fn new(host_of_rank: &[u64]) -> Self {
        assert!(!host_of_rank.is_empty(), "a shape needs at least one rank");
        let mut members = BTreeMap::<u64, Vec<usize>>::new();
        for (rank, &host) in host_of_rank.iter().enumerate() {
            members.entry(host).or_default().push(rank);
        }
        let mut hosts: Vec<_> = members.into_values().collect();
        hosts.sort_unstable();

        let (mut ring, mut host_starts) = (Vec::with_capacity(host_of_rank.len()), vec![0]);
        let mut locations = vec![RankLocation { host: 0, position: 0 }; host_of_rank.len()];
        for (host, ranks) in hosts.iter().enumerate() {
            for &rank in ranks {
                locations[rank] = RankLocation { host, position: ring.len() };
                ring.push(rank);
            }
            host_starts.push(ring.len());
        }
        let host_ranks_max = hosts.iter().map(Vec::len).max().unwrap_or_default();
        Self { ring: ring.into(), locations: locations.into(), host_starts: host_starts.into(), host_ranks_max }
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.ring.len()
    }

    /// The number of hosts.
    #[inline]
    pub fn hosts(&self) -> usize {
        self.host_starts.len() - 1
    }

    /// The rank after `rank` in the ring.
    pub fn ring_next(&self, rank: usize) -> usize {
        self.ahead(rank, 1)
    }

    /// The rank before `rank` in the ring.
    pub fn ring_prev(&self, rank: usize) -> usize {
        self.behind(rank, 1)
    }

    /// The rank above `rank` in the tree; rank 0 has none.
    pub fn tree_parent(&self, rank: usize) -> Option<usize> {
        let RankLocation { host, position } = self.locations[rank];
        let start = self.host_starts[host];
        match (host, position - start) {
            (0, 0) => None,
            (_, 0) => Some(self.ring[self.host_starts[host / 2]]),
            (_, local) => Some(self.ring[start + local / 2]),
        }
    }

    /// The ranks below `rank` in the tree, those of its own host first. There are at most three.
    pub fn tree_children(&self, rank: usize) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        let below = |member: usize, members: usize| (2 * member).max(1)..(2 * member + 2).min(members);
        let RankLocation { host, position } = self.locations[rank];
        let start = self.host_starts[host];
        let locals = below(position - start, self.host_starts[host + 1] - start);
        let hosts = if position == start { below(host, self.hosts()) } else { 0..0 };
        locals.map(move |local| start + local).chain(hosts.map(|host| self.host_starts[host])).map(|at| self.ring[at])
    }

    /// The number of ranks on the fullest host.
    pub(crate) fn host_ranks_max(&self) -> usize {
        self.host_ranks_max
    }

    /// How far round the ring `rank` is from rank 0.
    pub(crate) fn position(&self, rank: usize) -> usize {
        self.locations[rank].position
    }

    /// The rank at a position that is less than two laps round the ring. A comparison is much cheaper than `%`.
    pub(crate) fn rank_at(&self, position: usize) -> usize {
        self.ring[position.checked_sub(self.ranks()).unwrap_or(position)]
    }

    /// The rank up to one lap after `rank`.
    pub(crate) fn ahead(&self, rank: usize, distance: usize) -> usize {
        self.rank_at(self.position(rank) + distance)
    }

    /// The rank up to one lap before `rank`.
    pub(crate) fn behind(&self, rank: usize, distance: usize) -> usize {
        self.ahead(rank, self.ranks() - distance)
    }
}
