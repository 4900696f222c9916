//! What the network is told of the host's calls.

use std::cell::RefCell;
use std::sync::Arc;

use ringlab_comm::polled::Member;
use ringlab_comm::{DataType, Operation, Platform, Result};
use ringlab_fake_net::FakeNet;
use rstest::rstest;

use crate::cluster::{Cluster, barrier, sum};

const ALL_REDUCE: u32 = 1 << 4;
const SEND_RECV: u32 = 1 << 5;

thread_local!(static NETS: RefCell<Vec<Arc<FakeNet>>> = RefCell::default());

fn cluster(nodes: &[usize]) -> Cluster {
    NETS.take();
    Cluster::new(nodes).set("NCCL_SHM_DISABLE", "1").using(|os| {
        let net = Arc::new(FakeNet::new(os.process()));
        NETS.with_borrow_mut(|nets| nets.push(net.clone()));
        Platform::new(os.context()).with_net(net)
    })
}

/// The operation, and how many peers the rank sends to and receives from.
fn hints(rank: usize) -> (u32, [i32; 2]) {
    let hints = NETS.with_borrow(|nets| nets[rank].hints());
    (hints.op, [hints.send, hints.recv].map(|load| load.max_concurrent_peers))
}

/// Exchanges a byte with each of `peers`.
async fn exchange(member: &mut Member, peers: &[usize]) -> Result<()> {
    let mut rooms = vec![[0]; peers.len()];
    let pair = |(&peer, room)| [Operation::send(peer, DataType::U8, &[1]), Operation::recv(peer, DataType::U8, room)];
    member.run(&Vec::from_iter(peers.iter().zip(rooms.iter_mut().map(|room| &mut room[..])).flat_map(pair))).await
}

#[test]
fn transfers_are_counted_by_their_peers_and_those_to_the_rank_itself_are_not() {
    cluster(&[0, 1, 2]).succeed(async |rank, member| {
        // Each attempt to connect gives hints too.
        for _ in 0..2 {
            sum(member, 1, 1).await?;
            exchange(member, &[0, 1, 2]).await?;
        }
        assert_eq!(hints(rank.rank), (SEND_RECV, [2, 2]));
        sum(member, 1, 1).await?;
        exchange(member, &[rank.rank]).await?;
        assert_eq!(hints(rank.rank).0, ALL_REDUCE);
        Ok(())
    });
}

#[rstest]
#[case::one_host(&[0, 0], 0)]
#[case::two_hosts(&[0, 1], 2)]
fn only_a_communicator_that_spans_hosts_gives_hints(#[case] nodes: &[usize], #[case] expected: u64) {
    let given = cluster(nodes).succeed(async |rank, member| {
        let mut counts = Vec::new();
        for _ in 0..2 {
            barrier(member).await?;
            exchange(member, &[1 - rank.rank]).await?;
            counts.push(rank.process.lab().calls(rank.rank).get("net.setNetAttr").copied().unwrap_or(0));
        }
        Ok(counts[1] - counts[0])
    });
    assert_eq!(given, [expected; 2]);
}
