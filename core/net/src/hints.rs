//! Hints about the coming traffic, for providers that have `setNetAttr`.

use ringlab_fifo::Protocol;
use ringlab_schedule::{Algorithm, Collective};

use crate::seam::{Attributes, Load};

/// The bits of `ncclFunc_t` from `ncclFuncSend` to `ncclFuncGather`.
const P2P_FUNCTIONS: u32 = 0b111_1100_0000;
const P2P_PEERS_MAX: usize = 8;
const COLLECTIVE_PEERS_MAX: usize = 4;

/// The network's share of an operation that is about to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The operation. Sends and receives are [`Collective::SendRecv`].
    pub collective: Collective,
    /// How a collective is carried out. The algorithm may be unknown.
    pub method: Option<(Option<Algorithm>, Protocol)>,
    /// How many ranks this one sends to.
    pub send_peers: usize,
    /// How many ranks this one receives from.
    pub recv_peers: usize,
}

impl Traffic {
    /// An operation with no method, and with the given number of peers in each direction.
    pub fn new(collective: Collective, send_peers: usize, recv_peers: usize) -> Self {
        Self { collective, method: None, send_peers, recv_peers }
    }

    /// Updates the hints for this operation. A direction with no peers keeps its previous hints.
    pub(crate) fn apply(&self, mut attributes: Attributes) -> Attributes {
        for (load, peers) in [(&mut attributes.send, self.send_peers), (&mut attributes.recv, self.recv_peers)] {
            if peers != 0 {
                *load = between(peers, peers);
            }
        }
        attributes.op = 1 << function(self.collective);
        if let Some((algorithm, protocol)) = self.method {
            attributes.proto = 1 << protocol as u32;
            attributes.algo = match algorithm {
                Some(Algorithm::Tree) => 1,
                Some(Algorithm::Ring) => 2,
                _ => Attributes::UNKNOWN.algo,
            };
        }
        attributes
    }
}

/// The hints that go before each attempt to connect.
pub(crate) fn at_connect(ranks: Option<usize>, is_p2p: bool) -> Attributes {
    let (peers_max, op) =
        if is_p2p { (P2P_PEERS_MAX, P2P_FUNCTIONS) } else { (COLLECTIVE_PEERS_MAX, Attributes::UNKNOWN.op) };
    let load = between(1, ranks.unwrap_or(peers_max).min(peers_max));
    Attributes { send: load, recv: load, op, ..Attributes::UNKNOWN }
}

/// The load for a range of peer counts. A pair of ranks has one flow for each operation.
fn between(peers_min: usize, peers_max: usize) -> Load {
    Load {
        max_concurrent_peers: peers_max as i32,
        min_concurrent_peers: peers_min as i32,
        max_flows_per_peer: 1,
        min_flows_per_peer: 1,
    }
}

/// The value in `ncclFunc_t`.
fn function(collective: Collective) -> u32 {
    match collective {
        Collective::Broadcast => 0,
        Collective::Reduce => 1,
        Collective::AllGather => 2,
        Collective::ReduceScatter => 3,
        Collective::AllReduce => 4,
        Collective::SendRecv => 5,
        Collective::AllToAll => 8,
        Collective::Scatter => 9,
        Collective::Gather => 10,
    }
}
