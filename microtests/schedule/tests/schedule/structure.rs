//! What can be told without running a schedule: sizes too large to hold, traffic, and peers.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_schedule::Algorithm::{self, *};
use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::{Place, Request, Schedule, Shape, Step};
use rstest::rstest;

use crate::case::{Case, grid, layouts, pairings};

fn peers(steps: &[Step]) -> BTreeSet<usize> {
    steps.iter().flat_map(|step| [step.recv, step.send]).flatten().collect()
}

/// Checks that the steps stay inside the input, and that what they store tiles the output exactly.
fn check_ranges(case: &Case, rank: usize, steps: &[Step]) {
    let (input, output) = case.buffers(rank);
    let mut stored = BTreeSet::new();
    for step in steps {
        if let Some(Place::Input(offset)) = step.local {
            assert!(offset + step.count <= input.len(), "{step} in {case:?}");
        }
        if let Some(Place::Output(offset)) = step.store {
            stored.insert((offset, step.count));
        }
    }
    let end = stored.iter().try_fold(0, |end, &(offset, count)| (offset == end).then_some(end + count));
    assert_eq!(end, Some(output.len()), "rank {rank} in {case:?}");
}

#[rstest]
fn counts_above_32_bits_tile_the_output_and_match_on_every_link(#[values((1 << 32) + 1, (1 << 58) + 3)] count: usize) {
    for hosts in [1, 2, 7, 17].into_iter().flat_map(layouts) {
        for (collective, algorithm) in pairings() {
            let case = Case { root: hosts.len() / 2, ..Case::new(collective, algorithm, &hosts, count) };
            let (mut sent, mut received) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
            for (rank, schedule) in case.schedules().enumerate() {
                check_ranges(&case, rank, schedule.steps());
                for step in schedule.steps() {
                    step.send.inspect(|&to| sent.entry((rank, to)).or_default().push(step.count));
                    step.recv.inspect(|&from| received.entry((from, rank)).or_default().push(step.count));
                }
            }
            assert_eq!(sent, received, "{case:?}");
        }
    }
}

#[test]
fn the_ring_splits_the_largest_count_without_overflow() {
    let case = Case::new(AllReduce, Ring, &[0; 7], usize::MAX);
    let parts: BTreeSet<_> = case.schedules().flat_map(|schedule| schedule.steps().to_vec()).map(|s| s.count).collect();
    assert_eq!(parts, [usize::MAX / 7, usize::MAX / 7 + 1].into());
}

/// The costs in `docs/internals/algorithms.md`, for two hosts of four ranks and a count of 8.
#[rstest]
#[case(AllReduce, Ring, 14)]
#[case(AllReduce, Tree, 24)]
#[case(AllReduce, Direct, 24)]
#[case(AllGather, Ring, 56)]
#[case(AllGather, Tree, 152)]
#[case(AllGather, Direct, 56)]
#[case(ReduceScatter, Ring, 56)]
#[case(ReduceScatter, Tree, 88)]
#[case(ReduceScatter, Direct, 56)]
#[case(Broadcast, Ring, 8)]
#[case(Broadcast, Tree, 16)]
#[case(Broadcast, Direct, 56)]
#[case(Reduce, Ring, 8)]
#[case(Reduce, Tree, 8)]
#[case(Reduce, Direct, 8)]
#[case(Gather, Tree, 32)]
#[case(Gather, Direct, 8)]
#[case(Scatter, Tree, 56)]
#[case(Scatter, Direct, 56)]
#[case(AllToAll, Direct, 56)]
#[case(SendRecv, Direct, 8)]
fn the_busiest_rank_sends(#[case] collective: Collective, #[case] algorithm: Algorithm, #[case] elements: usize) {
    let sent = |schedule: Schedule| schedule.steps().iter().filter(|s| s.send.is_some()).map(|s| s.count).sum();
    assert_eq!(Case::new(collective, algorithm, &grid(2, 4), 8).schedules().map(sent).max(), Some(elements));
}

#[test]
fn on_1024_ranks_only_all_to_all_has_many_peers() {
    let shape = Shape::new(&grid(128, 8));
    let mut schedule = Schedule::default();
    for (collective, algorithm) in pairings().filter(|(collective, algorithm)| algorithm.serves(*collective, &shape)) {
        let count_peers = |rank| {
            schedule.build(&shape, rank, &Request { collective, count: 1024, root: 9, in_place: false }, algorithm);
            peers(schedule.steps()).len()
        };
        let expected = match (collective, algorithm) {
            (AllToAll, _) => 1023,
            (SendRecv, _) | (_, Ring) => 2,
            (_, Tree) => 4,
            (AllReduce, Direct) => 10,
            (_, Direct) => 22,
        };
        assert_eq!((0..24).chain(1000..1024).map(count_peers).max(), Some(expected), "{collective} by {algorithm}");
    }
}

#[test]
fn the_tree_uses_the_same_links_whatever_the_collective_and_the_root() {
    let links = |case: Case| case.schedules().map(|schedule| peers(schedule.steps())).collect::<Vec<_>>();
    let hosts = &layouts(17)[4];
    let expected = links(Case::new(AllReduce, Tree, hosts, 1));
    for collective in [AllGather, ReduceScatter, Broadcast, Reduce, Gather, Scatter] {
        for root in 0..hosts.len() {
            assert_eq!(links(Case { root, ..Case::new(collective, Tree, hosts, 1) }), expected, "{collective} {root}");
        }
    }
}

#[rstest]
#[case(AllReduce, Ring)]
#[case(AllGather, Ring)]
#[case(ReduceScatter, Ring)]
#[case(AllGather, Direct)]
#[case(ReduceScatter, Direct)]
#[case(AllToAll, Direct)]
fn every_rank_starts_by_sending_to_the_next(#[case] collective: Collective, #[case] algorithm: Algorithm) {
    for hosts in (2..=8).flat_map(layouts) {
        let shape = Shape::new(&hosts);
        for (rank, schedule) in Case::new(collective, algorithm, &hosts, 8).schedules().enumerate() {
            assert_eq!((schedule[0][0].recv, schedule[0][0].send), (None, Some(shape.ring_next(rank))));
        }
    }
}

#[test]
fn a_broadcast_serves_the_furthest_subtree_first() {
    let sends = |algorithm, hosts: &[u64]| {
        let root = Case::new(Broadcast, algorithm, hosts, 1).schedules().next().unwrap();
        root.steps().iter().filter_map(|step| step.send).collect::<Vec<_>>()
    };
    assert_eq!(sends(Tree, &grid(2, 4)), [4, 1]);
    assert_eq!(sends(Direct, &grid(1, 17)), [16, 8, 7, 6, 5, 4, 3, 2, 1]);
}
