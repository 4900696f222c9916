//! The interpreter and the reference notice each kind of fault, planted in a schedule that is otherwise right.

use ringlab_schedule::Algorithm::*;
use ringlab_schedule::Collective::*;
use ringlab_schedule::Place::*;
use ringlab_schedule::Step;
use rstest::rstest;

use crate::case::{Case, InPlace};
use crate::interpreter::{Executor, Rank};

/// The first error over a few interleavings, with FIFOs of `depth` slots.
fn first_error(case: &Case, depth: usize, plant: impl Fn(&mut [Rank])) -> Option<String> {
    let mut ranks = case.ranks();
    plant(&mut ranks);
    (0..16).find_map(|seed| case.verify(ranks.clone(), Executor { chunk: 2, depth, seed }).err())
}

#[track_caller]
fn assert_found(case: &Case, expected: &str, plant: impl Fn(&mut [Rank])) {
    let error = first_error(case, 1, plant).expect("the fault went unseen");
    assert!(error.contains(expected), "{error}");
}

#[rstest]
#[case::no_pre_op("reduction of", |lane: &mut Vec<Step>| lane[0].operand_is_input = false)]
#[case::no_post_op("wrong data", |lane: &mut Vec<Step>| lane[1].finishes = false)]
#[case::early_post_op("reduction of", |lane: &mut Vec<Step>| lane[0].finishes = true)]
#[case::missing_contribution("wrong data", |lane: &mut Vec<Step>| {
    lane[1] = Step { local: None, operand_is_input: false, ..lane[1] }
})]
#[case::missing_send("deadlock", |lane: &mut Vec<Step>| { lane.remove(0); })]
#[case::extra_send("never received", |lane: &mut Vec<Step>| lane.push(lane[0]))]
#[case::short_message("1 elements, not 2", |lane: &mut Vec<Step>| lane[0].count = 1)]
#[case::past_the_end("out of bounds", |lane: &mut Vec<Step>| lane[1].store = Some(Output(1)))]
#[case::undeclared_scratch("out of bounds", |lane: &mut Vec<Step>| lane[1].store = Some(Scratch))]
#[case::input_written("writes the input", |lane: &mut Vec<Step>| lane[1].store = Some(Input(0)))]
#[case::own_peer("its own peer", |lane: &mut Vec<Step>| lane[0].send = Some(0))]
fn a_wrong_step_is_found(#[case] expected: &str, #[case] plant: fn(&mut Vec<Step>)) {
    assert_found(&Case::new(AllReduce, Direct, &[0, 0], 2), expected, |ranks| plant(&mut ranks[0].lanes[0]));
}

#[test]
fn a_doubled_contribution_is_found() {
    assert_found(&Case::new(Reduce, Direct, &[0; 3], 1), "wrong data", |ranks| {
        let lane = &mut ranks[0].lanes[0];
        lane[1] = Step { local: Some(Input(0)), operand_is_input: true, ..lane[1] };
    });
}

#[test]
fn ranks_that_bracket_a_sum_differently_are_found() {
    assert_found(&Case::new(AllReduce, Direct, &[0; 3], 1), "differ in association", |ranks| {
        let input = Step { count: 1, local: Some(Input(0)), operand_is_input: true, ..Step::default() };
        for (rank, state) in ranks.iter_mut().enumerate() {
            let (next, last) = (Some((rank + 1) % 3), Some((rank + 2) % 3));
            let first = Step { recv: next, store: Some(Output(0)), ..input };
            let second = Step { recv: last, local: first.store, operand_is_input: false, finishes: true, ..first };
            state.lanes = vec![vec![Step { send: next, ..input }, Step { send: last, ..input }, first, second]];
        }
    });
}

#[test]
fn a_race_between_lanes_is_found() {
    let case = Case { in_place: InPlace::Everybody, ..Case::new(SendRecv, Direct, &[0, 0], 2) };
    assert_found(&case, "wrong data", |ranks| {
        ranks[0].lanes = ranks[0].lanes[0].iter().map(|&step| vec![step]).collect();
    });
}

#[test]
fn two_lanes_on_one_fifo_are_found() {
    assert_found(&Case::new(SendRecv, Direct, &[0, 0], 2), "two lanes of rank 0 send to", |ranks| {
        ranks[0].lanes.push(ranks[0].lanes[0].clone());
    });
}

#[test]
fn a_ring_in_which_every_rank_relays_in_one_step_deadlocks_with_one_slot() {
    let fuse = |ranks: &mut [Rank]| {
        let lane = &mut ranks[0].lanes[0];
        lane[1].send = lane.remove(2).send;
    };
    let case = Case::new(AllGather, Ring, &[0; 3], 2);
    assert_found(&case, "deadlock", fuse);
    assert_eq!(first_error(&case, 2, fuse), None);
}
