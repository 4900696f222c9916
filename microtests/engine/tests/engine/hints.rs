//! What the network is told of the host's calls.

use std::cell::RefCell;
use std::sync::Arc;

use ringlab_comm::polled::Member;
use ringlab_comm::{Buffers, Collective, DataType, Operation, Platform, Result, Spec};
use ringlab_fake_net::FakeNet;
use ringlab_test_ranks::cluster::{Cluster, barrier, sum};
use rstest::rstest;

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
            counts.push(rank.uses("net.setNetAttr"));
        }
        Ok(counts[1] - counts[0])
    });
    assert_eq!(given, [expected; 2]);
}

#[test]
fn the_rings_connections_are_not_announced_as_point_to_point() {
    assert_eq!(cluster(&[0, 1]).succeed(async |rank, _| Ok(hints(rank.rank).0)), [u32::MAX; 2]);
}

#[test]
fn the_algorithm_follows_from_the_bytes_whatever_the_type() {
    let chosen = cluster(&[0, 1, 2, 3]).succeed(async |rank, member| {
        let mut chosen = Vec::new();
        for bytes in (10..=20).map(|bits| 1 << bits) {
            for datatype in [DataType::U8, DataType::U8, DataType::U64] {
                let spec = Spec::new(Collective::AllReduce, bytes / datatype.size_bytes(), datatype);
                member.run(&[Operation::collective(spec, Buffers::in_place(&mut vec![0; bytes]))]).await?;
                chosen.push(NETS.with_borrow(|nets| nets[rank.rank].hints().algo));
            }
        }
        Ok(chosen)
    });
    // The first call of a size may have to connect, and that gives other hints.
    let sizes = chosen[0].as_chunks::<3>().0;
    assert!(sizes.iter().all(|size| size[1] == size[2]) && sizes[0][2] != sizes[10][2], "{sizes:?}");
}
