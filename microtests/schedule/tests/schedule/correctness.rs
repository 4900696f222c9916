//! Every schedule gives the reference's result in the interpreter.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::{Algorithm, Shape};
use rstest::rstest;

use crate::case::{Case, InPlace, grid, layouts, pairings, repeatable};
use crate::interpreter::Executor;

/// The algorithms that give `collective` schedules of their own.
fn algorithms(collective: Collective, hosts: &[u64]) -> impl Iterator<Item = Algorithm> {
    let shape = Shape::new(hosts);
    Algorithm::ALL.into_iter().filter(move |algorithm| algorithm.serves(collective, &shape))
}

#[rstest]
fn is_right_on_1_to_17_ranks_in_every_layout(
    #[values(AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, AllToAll, Gather, Scatter, SendRecv)]
    collective: Collective,
) {
    let mut random = fastrand::Rng::with_seed(collective.code().into());
    for hosts in (1..=17).flat_map(layouts) {
        let ranks = hosts.len();
        // The ring splits an all-reduce: into parts of which some are empty, and into parts of unequal rounds.
        let counts = if collective == AllReduce { vec![0, 1, ranks - 1, ranks, 4 * ranks + 3] } else { vec![0, 1, 5] };
        for algorithm in algorithms(collective, &hosts) {
            for &count in &counts {
                for in_place in [InPlace::Nobody, InPlace::Everybody, InPlace::Ranks(random.u64(..))] {
                    let root = random.usize(..ranks);
                    let case = Case { root, in_place, ..Case::new(collective, algorithm, &hosts, count) };
                    for depth in [1, 8] {
                        case.check(Executor { chunk: 2, depth, seed: random.u64(..) });
                    }
                }
            }
        }
    }
}

#[rstest]
fn is_right_for_every_root(#[values(Broadcast, Reduce, Gather, Scatter)] collective: Collective) {
    for hosts in (1..=17).flat_map(layouts) {
        for algorithm in algorithms(collective, &hosts) {
            for root in 0..hosts.len() {
                let case = Case { root, ..Case::new(collective, algorithm, &hosts, 2) };
                case.check(Executor { chunk: 1, depth: 1, seed: root as u64 });
            }
        }
    }
}

#[test]
fn is_right_with_more_rounds_than_a_fifo_has_slots() {
    for (collective, algorithm) in pairings() {
        for (seed, ranks) in (0..).zip([2, 2, 3, 3, 5, 5]) {
            let case = Case::new(collective, algorithm, &layouts(ranks)[3], 53);
            Case { in_place: InPlace::Everybody, ..case }.check(Executor { chunk: 1, depth: 8, seed });
        }
    }
}

#[rstest]
#[case::at_the_fan_out_limit(grid(8, 8))]
#[case::past_it(grid(13, 5))]
#[case::scattered_over_hosts((0..75).map(|rank| rank * rank % 23).collect())]
fn is_right_on_larger_clusters(#[case] hosts: Vec<u64>) {
    for collective in Collective::ALL {
        for algorithm in algorithms(collective, &hosts) {
            let case =
                Case { root: 59, in_place: InPlace::Ranks(0x5a5a), ..Case::new(collective, algorithm, &hosts, 2) };
            case.check(Executor { chunk: 1, depth: 1, seed: 1 });
        }
    }
}

#[rstest]
fn is_right_on_1024_ranks_and_more(#[values(128, 160)] hosts: usize) {
    for (collective, algorithm) in pairings().filter(|(collective, _)| matches!(collective, Broadcast | Reduce)) {
        let case = Case { root: 777, ..Case::new(collective, algorithm, &grid(hosts, 8), 2) };
        case.check(Executor { chunk: 1, depth: 1, seed: 0 });
    }
    for algorithm in [Algorithm::Tree, Algorithm::Direct] {
        Case::new(AllReduce, algorithm, &grid(hosts, 8), 2).check(Executor { chunk: 1, depth: 1, seed: 0 });
    }
}

proptest! {
    #![proptest_config(repeatable(1000))]

    #[test]
    fn any_request_is_right_on_any_cluster(
        collective in select(&Collective::ALL[..]),
        algorithm in select(&Algorithm::ALL[..]),
        hosts in prop::collection::vec(0..6u64, 1..20),
        count in 0..30usize,
        root: Index,
        in_place: u64,
        (chunk, depth, seed) in (1..12usize, 1..=8usize, any::<u64>()),
    ) {
        let (root, in_place) = (root.index(hosts.len()), InPlace::Ranks(in_place));
        Case { collective, algorithm, hosts, count, root, in_place }.check(Executor { chunk, depth, seed });
    }
}
