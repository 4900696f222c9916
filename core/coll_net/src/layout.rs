//! Which ranks are heads, and which capabilities all heads share.

use std::collections::BTreeMap;

use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::Collective;
use serde::{Deserialize, Serialize};

use crate::seam::Reduction;
use crate::{Algorithm, Route};

/// The operators for which a provider is asked whether it supports them.
pub(crate) const OPS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min];
/// On a host with more ranks than this, an all-reduce prefers the chain, in which a rank has only two peers.
const DIRECT_RANKS_MAX: usize = 8;

pub(crate) fn reduction_bit(datatype: DataType, op: ReduceOp) -> u64 {
    // No provider is asked about FNUZ, which its interface cannot name, so those bits are never set.
    1 << (datatype as u32 * OPS.len() as u32 + op.code())
}

/// What one rank's provider can do. Each rank sends its capabilities to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    pub(crate) device: usize,
    /// A [`reduction_bit`] for each pair of data type and operator that the provider supports.
    pub(crate) reductions: u64,
    pub(crate) has_windows: bool,
    pub(crate) bytes_max: usize,
}

/// A head's group, and its index in that group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The head's index among the heads of its host, which is the number of its group.
    pub group: usize,
    /// The head's index in its group, which is the number of its host.
    pub member: usize,
}

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) ranks: Vec<usize>,
    pub(crate) heads: Vec<usize>,
}

/// One rank's view of a communicator's heads. All ranks make the same choices with it.
#[derive(Debug)]
pub struct Layout {
    pub(crate) rank: usize,
    /// The hosts, in the order of their lowest ranks.
    pub(crate) hosts: Vec<Host>,
    /// The number of this rank's host.
    pub(crate) own_host: usize,
    ranks: usize,
    /// The capabilities that every head has.
    pub(crate) common: Capabilities,
}

impl Layout {
    /// `all` has each rank's host and capabilities. On each host, the lowest rank of each device is a head. Every host
    /// then keeps only as many heads as the host with the fewest.
    ///
    /// # Panics
    /// If `rank` has no entry.
    pub fn new(rank: usize, all: &[(u64, Capabilities)]) -> Self {
        let mut by_host = BTreeMap::<u64, Host>::new();
        for (rank, (host, capabilities)) in all.iter().enumerate() {
            let host = by_host.entry(*host).or_insert(Host { ranks: Vec::new(), heads: Vec::new() });
            host.ranks.push(rank);
            if host.heads.iter().all(|&head| all[head].1.device != capabilities.device) {
                host.heads.push(rank);
            }
        }
        let mut hosts: Vec<_> = by_host.into_values().collect();
        hosts.sort_by_key(|host| host.ranks[0]);
        let groups = hosts.iter().map(|host| host.heads.len()).min().unwrap_or_default();
        hosts.iter_mut().for_each(|host| host.heads.truncate(groups));

        let heads = hosts.iter().flat_map(|host| &host.heads).map(|&head| all[head].1);
        let common = heads.fold(all[0].1, |common, capabilities| Capabilities {
            reductions: common.reductions & capabilities.reductions,
            has_windows: common.has_windows && capabilities.has_windows,
            bytes_max: common.bytes_max.min(capabilities.bytes_max),
            ..common
        });
        let own_host = hosts.iter().position(|host| host.ranks.contains(&rank)).expect("the rank has an entry");
        Self { rank, hosts, own_host, ranks: all.len(), common }
    }

    /// The peer that stands for the network in a schedule: the number of ranks.
    pub fn network(&self) -> usize {
        self.ranks
    }

    /// How many heads each host has.
    pub fn groups(&self) -> usize {
        self.hosts[0].heads.len()
    }

    /// This rank's position, if it is a head.
    pub fn position(&self) -> Option<Position> {
        let group = self.hosts[self.own_host].heads.iter().position(|&head| head == self.rank)?;
        Some(Position { group, member: self.own_host })
    }

    /// Whether this rank is the only one of its host.
    pub fn is_alone(&self) -> bool {
        self.hosts[self.own_host].ranks.len() == 1
    }

    /// The ranks of a group, in member order.
    pub fn members(&self, group: usize) -> Vec<usize> {
        self.hosts.iter().map(|host| host.heads[group]).collect()
    }

    /// The collective's route through the network, or `None` if no algorithm that `allows` accepts can serve it.
    pub fn route(
        &self,
        collective: Collective,
        count: usize,
        Reduction { datatype, op }: Reduction,
        allows: impl Fn(Algorithm) -> bool,
    ) -> Option<Route<'_>> {
        // Other operators run as a sum: the ranks scale their inputs, or the heads divide the result.
        let is_plain = OPS.contains(&op) || !collective.reduces();
        let op = if OPS.contains(&op) { op } else { ReduceOp::Sum };
        let reduces = self.common.reductions & reduction_bit(datatype, op) != 0;
        let is_crowded = self.hosts.iter().any(|host| host.ranks.len() > DIRECT_RANKS_MAX);
        let choices: &[Algorithm] = match collective {
            Collective::AllReduce if reduces && is_crowded => &[Algorithm::Chain, Algorithm::Direct],
            Collective::AllReduce if reduces => &[Algorithm::Direct, Algorithm::Chain],
            Collective::AllGather if self.common.has_windows => &[Algorithm::Direct],
            Collective::ReduceScatter if reduces && self.common.has_windows => &[Algorithm::Direct],
            _ => &[],
        };
        let algorithm = choices.iter().copied().find(|&algorithm| allows(algorithm))?;
        let reduction = Reduction { datatype, op };
        let route = Route { layout: self, collective, count, reduction, is_plain, algorithm };
        (count > 0 && datatype.size_bytes() <= self.common.bytes_max).then_some(route)
    }
}
