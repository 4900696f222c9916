//! The cost model, and the algorithm that it picks.

use std::fmt::Write;

use ringlab_schedule::Algorithm::{self, *};
use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::{Algorithms, Shape, choose, estimate_ns};
use rstest::rstest;

use crate::case::{grid, layouts, pairings};

#[rstest]
#[case(AllReduce, 1024, &[Ring, Tree, Direct])]
#[case(Broadcast, 1024, &[Ring, Tree, Direct])]
#[case(Reduce, 1024, &[Ring, Tree, Direct])]
#[case(AllGather, 8, &[Ring, Tree, Direct])]
#[case(AllGather, 9, &[Ring, Tree])]
#[case(ReduceScatter, 8, &[Ring, Tree, Direct])]
#[case(ReduceScatter, 9, &[Ring, Tree])]
#[case(Gather, 64, &[Tree, Direct])]
#[case(Gather, 65, &[Tree])]
#[case(Scatter, 64, &[Tree, Direct])]
#[case(Scatter, 65, &[Tree])]
#[case(AllToAll, 1024, &[Direct])]
#[case(SendRecv, 1024, &[Direct])]
fn a_collective_has_these_algorithms(#[case] collective: Collective, #[case] ranks: usize, #[case] has: &[Algorithm]) {
    let shape = Shape::new(&grid(1, ranks));
    for algorithm in Algorithm::ALL {
        assert_eq!(algorithm.serves(collective, &shape), has.contains(&algorithm), "{algorithm}");
        assert_eq!(estimate_ns(collective, 8, &shape, algorithm).is_some(), has.contains(&algorithm), "{algorithm}");
    }
}

#[rstest]
#[case::small_on_one_host(AllReduce, 8, (1, 8), Direct)]
#[case::large_on_one_host(AllReduce, 64 << 20, (1, 8), Ring)]
#[case::middling_on_many_hosts(AllReduce, 64 << 10, (128, 8), Tree)]
#[case::huge_on_many_hosts(AllReduce, usize::MAX, (128, 8), Ring)]
#[case::a_tie(AllGather, 1 << 20, (1, 2), Direct)]
#[case::a_lone_rank(AllReduce, 1 << 20, (1, 1), Direct)]
fn the_choice_follows_size_and_shape(
    #[case] collective: Collective,
    #[case] bytes: usize,
    #[case] cluster: (usize, usize),
    #[case] expected: Algorithm,
) {
    assert_eq!(choose(collective, bytes, &Shape::new(&grid(cluster.0, cluster.1)), Algorithms::ALL), expected);
}

#[test]
fn the_only_allowed_algorithm_is_used_if_it_serves_and_the_best_if_not() {
    for shape in [1, 2, 9, 65].into_iter().flat_map(layouts).map(|hosts| Shape::new(&hosts)) {
        for (collective, algorithm) in pairings() {
            for bytes in [0, 4096, usize::MAX] {
                let best = choose(collective, bytes, &shape, Algorithms::ALL);
                assert!(best.serves(collective, &shape));
                assert_eq!(choose(collective, bytes, &shape, Algorithms::NONE), best);
                let expected = if algorithm.serves(collective, &shape) { algorithm } else { best };
                assert_eq!(choose(collective, bytes, &shape, Algorithms::only(algorithm)), expected);
            }
        }
    }
}

#[test]
fn the_better_of_two_allowed_algorithms_is_used() {
    let (shape, allowed) = (Shape::new(&grid(16, 8)), Algorithms::only(Ring).with(Tree));
    assert_eq!([8, 1 << 30].map(|bytes| choose(AllReduce, bytes, &shape, allowed)), [Tree, Ring]);
}

/// The table in `docs/internals/algorithms.md` comes from this one.
#[test]
fn the_sizes_at_which_the_choice_changes() {
    let mut table = String::new();
    for collective in [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Gather] {
        for (hosts, width) in [(1, 2), (1, 8), (2, 1), (2, 8), (128, 1), (128, 8)] {
            let shape = Shape::new(&grid(hosts, width));
            let choice = |log: u32| (choose(collective, 1 << log, &shape, Algorithms::ALL), 1u64 << log);
            let mut choices: Vec<_> = (0..40).map(choice).collect();
            choices.dedup_by_key(|choice| choice.0);
            let choices: Vec<_> =
                choices.iter().map(|(algorithm, bytes)| format!("{algorithm} from {bytes}")).collect();
            writeln!(table, "{collective:14} {hosts:3} x {width}: {}", choices.join(", ")).unwrap();
        }
    }
    insta::assert_snapshot!(table);
}

#[test]
fn the_estimates_for_6000_bytes_in_nanoseconds() {
    let clusters = [(1, 1), (1, 2), (1, 3), (1, 7), (2, 3), (3, 1), (5, 1), (4, 2), (30, 5)];
    let shapes = clusters.map(|(hosts, width)| Shape::new(&grid(hosts, width)));
    let row = |label: String, cells: [String; 9]| format!("{label:21}{}", cells.map(|c| format!("{c:>9}")).concat());
    let mut table = vec![row("hosts x ranks".into(), clusters.map(|(hosts, width)| format!("{hosts} x {width}")))];
    for (collective, algorithm) in
        pairings().filter(|(collective, algorithm)| algorithm.serves(*collective, &shapes[0]))
    {
        let cell = |shape| estimate_ns(collective, 6000, shape, algorithm).map_or("-".into(), |ns| format!("{ns:.0}"));
        table.push(row(format!("{collective} {algorithm}"), shapes.each_ref().map(cell)));
    }
    insta::assert_snapshot!(table.join("\n"));
}
