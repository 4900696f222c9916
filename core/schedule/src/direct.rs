//! The algorithms with the fewest hops.
//!
//! Sends and receives that do not depend on each other get lanes of their own, so that a sender can fill the FIFO
//! without waiting for the peer's data. Each rank starts with its ring neighbour, so they do not all send to the same
//! peer first.

use crate::Place::Output;
use crate::algorithm::DIRECT_RADIX;
use crate::plan::Plan;
use crate::{Shape, Step};

pub(crate) fn all_reduce(plan: &mut Plan<'_>) {
    if has_one_reducer(plan.shape) { reduce_on_one_rank(plan) } else { double_recursively(plan) }
}

/// Whether one rank reduces for all in an all-reduce. Each rank then waits once, where recursive doubling has it wait at each
/// level. Where the ranks of a host outnumber its cores, every wait costs a turn of all the others.
pub(crate) fn has_one_reducer(shape: &Shape) -> bool {
    shape.hosts() == 1 && (3..=DIRECT_RADIX).contains(&shape.ranks())
}

/// The result comes in a lane of its own, so that a rank can send later chunks meanwhile.
fn reduce_on_one_rank(plan: &mut Plan<'_>) {
    if plan.rank == 0 {
        let total = plan.combine(0, peers_behind(plan), Output(0));
        return plan.spread(total.finished().stored(Output(0)), peers_ahead(plan));
    }
    plan.push_last(Step::contribute(plan.count, 0).sent(0));
    plan.push(plan.receive(0).stored(Output(0)));
}

/// To leave a power of two, the first ranks of the ring pair up, and the second of each pair acts
/// for both. Partners add the same two values, so they get the same bits.
fn double_recursively(plan: &mut Plan<'_>) {
    let (shape, rank, count) = (plan.shape, plan.rank, plan.count);
    let levels = shape.ranks().ilog2();
    let pairs = shape.ranks() - (1 << levels);
    let position = shape.position(rank);
    let paired = position < 2 * pairs;
    let mut step = Step::contribute(count, 0);
    if paired && position.is_multiple_of(2) {
        plan.push(step.sent(shape.ring_next(rank)));
        return plan.push(plan.receive(shape.ring_next(rank)).stored(Output(0)));
    }

    let paired_rank = paired.then(|| shape.ring_prev(rank));
    if let Some(paired_rank) = paired_rank {
        step = step.reduced_with(paired_rank).stored(Output(0));
    }
    let member = if paired { position / 2 } else { position - pairs };
    for partner in (0..levels).map(|level| member ^ (1 << level)) {
        let partner = shape.rank_at(partner + pairs.min(partner + 1));
        plan.push(step.sent(partner));
        let so_far = step.store.map_or(step, |partial| Step::read(count, partial));
        step = so_far.reduced_with(partner).stored(Output(0));
    }
    plan.spread(step.finished(), paired_rank.into_iter());
}

pub(crate) fn all_gather(plan: &mut Plan<'_>) {
    plan.spread(plan.input_kept_at(plan.block(plan.rank)), peers_ahead(plan));
    plan.end_lane();
    receive_blocks(plan);
}

pub(crate) fn reduce_scatter(plan: &mut Plan<'_>) {
    for peer in peers_ahead(plan) {
        plan.push(Step::contribute(plan.count, plan.block(peer)).sent(peer));
    }
    plan.end_lane();
    plan.reduce(plan.block(plan.rank), None, peers_behind(plan));
}

pub(crate) fn broadcast(plan: &mut Plan<'_>) {
    let (parent, children) = radix_tree(plan.shape, plan.rank, plan.root);
    plan.broadcast(parent, children.rev());
}

pub(crate) fn reduce(plan: &mut Plan<'_>) {
    let (parent, children) = radix_tree(plan.shape, plan.rank, plan.root);
    plan.reduce(0, parent, children);
}

pub(crate) fn gather(plan: &mut Plan<'_>) {
    if plan.rank != plan.root {
        return plan.push(plan.input(0).sent(plan.root));
    }
    receive_blocks(plan);
    plan.copy(0, plan.block(plan.rank));
}

pub(crate) fn scatter(plan: &mut Plan<'_>) {
    if plan.rank != plan.root {
        return plan.push(plan.receive(plan.root).stored(Output(0)));
    }
    send_blocks(plan);
    plan.copy(plan.block(plan.rank), 0);
}

pub(crate) fn all_to_all(plan: &mut Plan<'_>) {
    if plan.in_place {
        // Sharing a lane makes each chunk leave before the peer's chunk overwrites it.
        for peer in peers_ahead(plan) {
            plan.push(plan.input(plan.block(peer)).sent(peer));
            plan.push_last(plan.receive(peer).stored(Output(plan.block(peer))));
        }
    } else {
        send_blocks(plan);
        plan.copy(plan.block(plan.rank), plan.block(plan.rank));
        plan.end_lane();
        receive_blocks(plan);
    }
}

pub(crate) fn send_recv(plan: &mut Plan<'_>) {
    let (rank, ranks) = (plan.rank, plan.shape.ranks());
    plan.push(plan.input(0).sent((rank + 1) % ranks));
    if !plan.in_place {
        plan.end_lane();
    }
    plan.push(plan.receive((rank + ranks - 1) % ranks).stored(Output(0)));
}

/// Sends each peer its block of the input, in a lane of its own.
fn send_blocks(plan: &mut Plan<'_>) {
    peers_ahead(plan).for_each(|peer| plan.push_last(plan.input(plan.block(peer)).sent(peer)));
}

/// Receives each peer's block of the output, in a lane of its own.
fn receive_blocks(plan: &mut Plan<'_>) {
    peers_behind(plan).for_each(|peer| plan.push_last(plan.receive(peer).stored(Output(plan.block(peer)))));
}

/// The other ranks, starting with the next in the ring.
fn peers_ahead<'a>(plan: &Plan<'a>) -> impl DoubleEndedIterator<Item = usize> + use<'a> {
    let (shape, rank) = (plan.shape, plan.rank);
    (1..shape.ranks()).map(move |distance| shape.ahead(rank, distance))
}

/// The other ranks, starting with the previous in the ring: the order in which they reach this rank.
fn peers_behind<'a>(plan: &Plan<'a>) -> impl Iterator<Item = usize> + use<'a> {
    peers_ahead(plan).rev()
}

/// The parent and the children of `rank`, nearest first, in a tree that is flat for up to `DIRECT_RADIX` ranks.
///
/// Write a rank's distance round the ring from the root in that radix. Its parent has the lowest digit that is not 0
/// cleared, so its children have one of the digits below that set.
fn radix_tree(shape: &Shape, rank: usize, root: usize) -> (Option<usize>, impl DoubleEndedIterator<Item = usize>) {
    let ranks = shape.ranks();
    let distance = (shape.position(rank) + ranks - shape.position(root)) % ranks;
    let digits = (ranks - 1).ilog(DIRECT_RADIX) + 1;
    let zeros = (distance.trailing_zeros() / DIRECT_RADIX.ilog2()).min(digits);
    let parent = (rank != root).then(|| shape.behind(rank, distance % DIRECT_RADIX.pow(zeros + 1)));
    let children = (0..zeros).flat_map(move |place| {
        let unit = DIRECT_RADIX.pow(place);
        (1..(ranks - distance).div_ceil(unit).min(DIRECT_RADIX)).map(move |digit| shape.ahead(rank, digit * unit))
    });
    (parent, children)
}
