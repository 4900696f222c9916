//! Ring algorithms. Each is one lane that receives from the previous rank and sends to the next.

use crate::Place;
use crate::Place::Output;
use crate::plan::Plan;
use crate::{Block, Step};

/// A reduce-scatter and then an all-gather, over as even a split of the buffer as there is.
pub(crate) fn all_reduce(plan: &mut Plan<'_>) {
    let (shape, rank) = (plan.shape, plan.rank);
    let (each, left_over) = (plan.count / shape.ranks(), plan.count % shape.ranks());
    let part = |owner: usize| Block {
        offset: owner * each + owner.min(left_over),
        count: each + usize::from(owner < left_over),
    };
    let total = reduce_lap(plan, part);
    relay(plan, total.stored(Output(part(rank).offset)));
    gather_lap(plan, part);
}

pub(crate) fn all_gather(plan: &mut Plan<'_>) {
    plan.push(plan.input_kept_at(plan.block(plan.rank)).sent(plan.shape.ring_next(plan.rank)));
    gather_lap(plan, whole_blocks(plan.count));
}

pub(crate) fn reduce_scatter(plan: &mut Plan<'_>) {
    let total = reduce_lap(plan, whole_blocks(plan.count));
    plan.push(total.stored(Output(0)));
}

/// A chain that starts at the root.
pub(crate) fn broadcast(plan: &mut Plan<'_>) {
    let (prev, next) = (plan.shape.ring_prev(plan.rank), plan.shape.ring_next(plan.rank));
    plan.broadcast((plan.rank != plan.root).then_some(prev), (next != plan.root).then_some(next).into_iter());
}

/// A chain that ends at the root.
pub(crate) fn reduce(plan: &mut Plan<'_>) {
    let (prev, next) = (plan.shape.ring_prev(plan.rank), plan.shape.ring_next(plan.rank));
    plan.reduce(0, (plan.rank != plan.root).then_some(next), (prev != plan.root).then_some(prev).into_iter());
}

fn whole_blocks(count: usize) -> impl Fn(usize) -> Block {
    move |owner| Block { offset: owner * count, count }
}

/// Takes each part once round the ring, to end at its owner. Returns the step that completes this rank's own.
fn reduce_lap(plan: &mut Plan<'_>, part: impl Fn(usize) -> Block) -> Step {
    let (shape, rank) = (plan.shape, plan.rank);
    let prev = shape.ring_prev(rank);
    let contribution = |owner| {
        let Block { offset, count } = part(owner);
        Step::contribute(count, offset)
    };
    plan.push(contribution(prev).sent(shape.ring_next(rank)));
    for distance in 2..shape.ranks() {
        relay(plan, contribution(shape.behind(rank, distance)).reduced_with(prev));
    }
    contribution(rank).reduced_with(prev).finished()
}

/// Stores the other ranks' parts as they come round, once this rank has sent its own.
fn gather_lap(plan: &mut Plan<'_>, part: impl Fn(usize) -> Block) {
    let (shape, rank) = (plan.shape, plan.rank);
    let prev = shape.ring_prev(rank);
    let arrival = |owner| {
        let Block { offset, count } = part(owner);
        Step::receive(count, prev).stored(Output(offset))
    };
    for distance in 1..shape.ranks() - 1 {
        relay(plan, arrival(shape.behind(rank, distance)));
    }
    plan.push(arrival(shape.ring_next(rank)));
}

/// Pushes `step`, which receives, and passes its value on round the ring.
///
/// With one slot for each connection, the ranks' first sends fill the ring, and steps that need a message and a free
/// slot at once would all wait for each other. So rank 0 takes its message out first and sends in a step of its own.
fn relay(plan: &mut Plan<'_>, step: Step) {
    let next = plan.shape.ring_next(plan.rank);
    if plan.rank == 0 {
        let place = step.store.unwrap_or(Place::Scratch);
        plan.push(step.stored(place));
        plan.push(Step::read(step.count, place).sent(next));
    } else {
        plan.push(step.sent(next));
    }
}
