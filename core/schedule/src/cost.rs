//! The cost model that picks an algorithm.
//!
//! It uses only the shape and the size, and only arithmetic that IEEE 754 defines exactly, so every rank gets the same
//! answer. The constants are round figures for shared memory and for TCP; only their ratios matter.

use crate::algorithm::DIRECT_RADIX;
use crate::direct::has_one_reducer;
use crate::{Algorithm, Algorithms, Collective, Shape};

/// In a lab, ranks mostly share cores, and a hop is then a switch between processes.
const LOCAL_HOP_NS: f64 = 2_000.0;
const NET_HOP_NS: f64 = 10_000.0;
const MESSAGE_NS: f64 = 50.0;
const NET_MESSAGE_NS: f64 = 1_000.0;
const BYTE_NS: f64 = 0.1;
const NET_BYTE_NS: f64 = 0.3;
const REDUCED_BYTE_NS: f64 = 0.02;

/// The allowed algorithm with the lowest [estimate](estimate_ns), or the best of all if no allowed one serves.
///
/// `bytes` is the request's count times the size of an element, so it is the same on every rank.
pub fn choose(collective: Collective, bytes: usize, shape: &Shape, allowed: Algorithms) -> Algorithm {
    let mut best = (Algorithm::Direct, (true, f64::INFINITY));
    // The first wins a tie. Where the hops and bytes are equal, `Direct` overlaps its sends and receives best.
    for algorithm in [Algorithm::Direct, Algorithm::Ring, Algorithm::Tree] {
        let key = estimate_ns(collective, bytes, shape, algorithm).map(|time| (!allowed.contains(algorithm), time));
        if let Some(key) = key.filter(|&key| key < best.1) {
            best = (algorithm, key);
        }
    }
    best.0
}

/// The time that the model expects, or `None` if the algorithm does not [serve](Algorithm::serves) the collective.
/// It is for ranking algorithms, not a prediction for any one machine.
pub fn estimate_ns(collective: Collective, bytes: usize, shape: &Shape, algorithm: Algorithm) -> Option<f64> {
    if !algorithm.serves(collective, shape) {
        return None;
    }
    let load = match algorithm {
        _ if shape.ranks() == 1 => Load::default(),
        Algorithm::Ring => ring(collective, shape),
        Algorithm::Tree => tree(collective, shape),
        Algorithm::Direct => direct(collective, shape),
    };
    let split = (collective, algorithm) == (Collective::AllReduce, Algorithm::Ring);
    let message_bytes = if split { bytes as f64 / shape.ranks() as f64 } else { bytes as f64 };
    let reductions = if collective.reduces() { load.reductions } else { 0 };
    let net_messages = if shape.hosts() > 1 { load.net_messages } else { 0 };
    Some(
        load.local_hops as f64 * LOCAL_HOP_NS
            + load.net_hops as f64 * NET_HOP_NS
            + load.messages as f64 * (MESSAGE_NS + message_bytes * BYTE_NS)
            + net_messages as f64 * (NET_MESSAGE_NS + message_bytes * NET_BYTE_NS)
            + reductions as f64 * message_bytes * REDUCED_BYTE_NS,
    )
}

/// What an algorithm asks of the cluster in one round.
#[derive(Clone, Copy, Default)]
struct Load {
    /// The hops within hosts on the longest path.
    local_hops: usize,
    /// The hops between hosts on the longest path.
    net_hops: usize,
    /// The messages that the busiest rank sends and receives.
    messages: usize,
    /// The messages into and out of the busiest host, if there are several hosts.
    net_messages: usize,
    /// The reductions that the busiest rank does, if the collective reduces.
    reductions: usize,
}

fn ring(collective: Collective, shape: &Shape) -> Load {
    let (ranks, hosts) = (shape.ranks(), shape.hosts());
    let laps = if collective == Collective::AllReduce { 2 } else { 1 };
    let (messages, net_messages, reductions) = if collective.has_root() {
        ((ranks - 1).min(2), (hosts - 1).min(2), 1)
    } else {
        let messages = 2 * laps * (ranks - 1);
        (messages, messages, ranks - 1)
    };
    Load { local_hops: laps * (ranks - hosts), net_hops: laps * (hosts - 1), messages, net_messages, reductions }
}

fn tree(collective: Collective, shape: &Shape) -> Load {
    let (ranks, hosts, width) = (shape.ranks(), shape.hosts(), shape.host_ranks_max());
    let net_links = (hosts - 1).min(3);
    let links = (width - 1).min(3).max(net_links + usize::from(width > 1));
    let children = (links - 1).max(1);
    let (messages, net_messages, reductions) = match collective {
        Collective::AllReduce => (2 * links, 2 * net_links, children),
        Collective::Broadcast | Collective::Reduce => (links, net_links, children),
        Collective::Gather | Collective::Scatter => (2 * ranks, 2 * ranks, 0),
        _ => ((links + 1) * ranks, (net_links + 1) * ranks, children * ranks),
    };
    // The path goes up the tree and down again, which is also the longest path from the worst root.
    Load { local_hops: 2 * depth(width), net_hops: 2 * depth(hosts), messages, net_messages, reductions }
}

fn direct(collective: Collective, shape: &Shape) -> Load {
    let (ranks, hosts, width) = (shape.ranks(), shape.hosts(), shape.host_ranks_max());
    let peers = ranks - 1;
    let (hops, messages, net_messages, reductions) = match collective {
        Collective::AllReduce if has_one_reducer(shape) => (2, 2 * peers, 0, peers),
        Collective::AllReduce => {
            let exchanges = depth(ranks);
            let hops = exchanges + usize::from(!ranks.is_power_of_two());
            (hops, 2 * exchanges, 2 * width * depth(hosts), exchanges)
        }
        Collective::Broadcast | Collective::Reduce => {
            let levels = peers.ilog(DIRECT_RADIX) as usize;
            let children = levels * (DIRECT_RADIX - 1) + peers / DIRECT_RADIX.pow(levels as u32);
            (levels + 1, children, children, children)
        }
        Collective::Gather | Collective::Scatter => (1, peers, peers, 0),
        Collective::SendRecv => (1, 2, 2, 0),
        _ => (1, 2 * peers, 2 * width * (ranks - width), peers),
    };
    let net_hops = if width == 1 { hops } else { hops.min(depth(hosts)) };
    Load { local_hops: hops - net_hops, net_hops, messages, net_messages, reductions }
}

/// The doublings that it takes to reach this many members.
fn depth(members: usize) -> usize {
    members.next_power_of_two().ilog2() as usize
}
