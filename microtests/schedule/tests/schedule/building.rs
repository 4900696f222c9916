//! `Schedule` as a container: reuse, access, fallbacks and refusals.

use ringlab_schedule::Algorithm::{self, *};
use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::{Algorithms, Block, Request, Schedule, Shape, choose};
use ringlab_testkit::allocations;
use rstest::rstest;

use crate::case::{Case, grid, pairings};

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

fn request(collective: Collective, count: usize, root: usize) -> Request {
    Request { collective, count, root, in_place: false }
}

fn build(ranks: usize, rank: usize, request: Request) -> Schedule {
    let mut schedule = Schedule::default();
    schedule.build(&Shape::new(&grid(1, ranks)), rank, &request, Direct);
    schedule
}

#[test]
fn a_warm_schedule_is_chosen_and_rebuilt_without_allocating() {
    let (shape, blocks) = (Shape::new(&grid(2, 4)), [Block { offset: 0, count: 3 }; 8]);
    let mut schedule = Schedule::default();
    let mut allocations_of_a_pass = || {
        let before = allocations::count();
        for (collective, algorithm) in pairings() {
            let chosen = choose(collective, 100, &shape, Algorithms::only(algorithm));
            schedule.build(&shape, 0, &request(collective, 100, 3), chosen);
        }
        schedule.build_all_to_all_v(&shape, 0, &blocks, &blocks);
        allocations::count() - before
    };
    assert_ne!(allocations_of_a_pass(), 0);
    assert_eq!(allocations_of_a_pass(), 0);
}

#[test]
fn rebuilding_leaves_nothing_of_the_last_schedule() {
    let (shape, blocks) = (Shape::new(&grid(1, 4)), [Block { offset: 0, count: 3 }; 4]);
    let mut fresh = Schedule::default();
    fresh.build_all_to_all_v(&shape, 2, &blocks, &blocks);
    let mut schedule = build(4, 0, request(AllToAll, 5, 0));

    schedule.build_all_to_all_v(&shape, 2, &blocks, &blocks);
    assert_eq!(schedule, fresh);
    schedule.build(&shape, 1, &request(AllReduce, 0, 0), Ring);
    assert_eq!(schedule, Schedule::default());
}

#[test]
fn lanes_are_the_same_by_index_and_in_turn() {
    let schedule = build(3, 0, request(AllGather, 5, 0));
    assert_eq!(schedule.lanes().map(<[_]>::len).collect::<Vec<_>>(), [2, 1, 1]);
    for (index, lane) in schedule.lanes().enumerate() {
        assert_eq!((schedule.lane(index), &schedule[index]), (lane, lane));
    }
    assert_eq!(schedule.lanes().collect::<Vec<_>>().concat(), schedule.steps());
}

#[test]
fn only_a_rank_with_a_partial_result_to_keep_asks_for_scratch() {
    let scratch = |collective, algorithm| {
        let case = Case::new(collective, algorithm, &[0; 4], 8);
        case.schedules().map(|schedule| u8::from(schedule.needs_scratch())).collect::<Vec<_>>()
    };
    assert_eq!(scratch(AllReduce, Ring), [1, 0, 0, 0]);
    assert_eq!(scratch(AllReduce, Tree), [0, 1, 0, 0]);
    assert_eq!(scratch(AllReduce, Direct), [0; 4]);
}

#[rstest]
#[case(AllToAll, 4, Ring, Direct)]
#[case(SendRecv, 4, Tree, Direct)]
#[case(Gather, 64, Ring, Direct)]
#[case(Gather, 65, Ring, Tree)]
#[case(Scatter, 65, Direct, Tree)]
#[case(AllGather, 9, Direct, Tree)]
#[case(ReduceScatter, 9, Direct, Tree)]
fn an_algorithm_that_does_not_serve_gives_way(
    #[case] collective: Collective,
    #[case] ranks: usize,
    #[case] asked: Algorithm,
    #[case] used: Algorithm,
) {
    let case = |algorithm| Case::new(collective, algorithm, &grid(1, ranks), 3);
    assert!(case(asked).schedules().eq(case(used).schedules()));
}

#[test]
fn the_root_of_a_collective_without_one_is_ignored() {
    for (collective, algorithm) in pairings().filter(|(collective, _)| !collective.has_root()) {
        let case = Case::new(collective, algorithm, &grid(2, 2), 3);
        assert!(case.schedules().eq(Case { root: usize::MAX, ..case.clone() }.schedules()), "{case:?}");
    }
}

#[test]
#[should_panic = "rank 2 is not one of 2 ranks"]
fn a_rank_outside_the_shape_is_refused() {
    build(2, 2, request(AllReduce, 1, 0));
}

#[test]
#[should_panic = "root 2 is not one of 2 ranks"]
fn a_root_outside_the_shape_is_refused() {
    build(2, 0, request(Broadcast, 1, 2));
}

#[rstest]
#[should_panic = "2 blocks of 9223372036854775808 elements overflow"]
fn a_buffer_too_large_to_address_is_refused(#[values(Gather, Scatter)] collective: Collective) {
    build(2, 1, request(collective, 1 << 63, 1));
}
