//! One order for a collective's steps.
//!
//! A schedule's lanes run side by side, and a stream runs one thing after another. So each round runs the sends that
//! wait for nothing first, and then the rest, lane by lane. With two messages in flight on each connection, that is
//! free of deadlock for the algorithms that are chosen here.

use ringlab_schedule::{Algorithm, Algorithms, Collective, Place, Request, Schedule, Shape, Step, choose};

/// Up to this many ranks of one host, each talks to all the others, for the fewest dependent steps.
const DIRECT_RANKS_MAX: usize = 16;

/// The algorithm of a collective on a stream. `bytes` is the request's count times the size of an element.
pub fn stream_algorithm(shape: &Shape, collective: Collective, bytes: usize, allowed: Algorithms) -> Algorithm {
    match choose(collective, bytes, shape, allowed) {
        _ if is_all_to_all(shape, allowed) => Algorithm::Direct,
        // These trees send a block for each rank up one connection while others come down it, which needs both lanes at
        // once.
        Algorithm::Tree if matches!(collective, Collective::AllGather | Collective::ReduceScatter) => Algorithm::Ring,
        chosen => chosen,
    }
}

fn is_all_to_all(shape: &Shape, allowed: Algorithms) -> bool {
    shape.hosts() == 1 && shape.ranks() <= DIRECT_RANKS_MAX && allowed.contains(Algorithm::Direct)
}

/// A rank's steps of one round of a collective, by its [`stream_algorithm`].
pub fn collective_steps(
    shape: &Shape,
    rank: usize,
    request: &Request,
    bytes: usize,
    allowed: Algorithms,
    slot_bytes: usize,
) -> Vec<Step> {
    if is_all_to_all(shape, allowed) && request.collective == Collective::AllReduce && shape.ranks() > 2 {
        // Ranks that share a GPU pay for each turn that they take on it. With one owner the others take two, not three.
        let owners = if bytes <= slot_bytes { 1 } else { shape.ranks() };
        return two_shot(shape.ranks(), owners, rank, request.count);
    }
    let algorithm = stream_algorithm(shape, request.collective, bytes, allowed);
    let mut schedule = Schedule::default();
    schedule.build(shape, rank, request, algorithm);
    in_stream_order(&schedule)
}

/// The steps of one round of a schedule.
pub fn in_stream_order(schedule: &Schedule) -> Vec<Step> {
    let halves = schedule.lanes().map(|lane| lane.split_at(lane.iter().take_while(|step| step.recv.is_none()).count()));
    let (free, rest): (Vec<_>, Vec<_>) = halves.unzip();
    [free, rest].concat().concat()
}

/// An all-reduce in two dependent steps: each of the first `owners` ranks reduces one part of the buffer, and sends the
/// result to all.
fn two_shot(ranks: usize, owners: usize, rank: usize, count: usize) -> Vec<Step> {
    let part = |owner: usize| {
        let start = |owner: usize| count / owners * owner.min(owners) + owner.min(count % owners);
        (start(owner), Step { count: start(owner + 1) - start(owner), ..Step::default() })
    };
    let ahead = || (1..ranks).map(|distance| (rank + distance) % ranks);
    let contribution = |(offset, step)| Step { local: Some(Place::Input(offset)), operand_is_input: true, ..step };
    let (offset, own) = part(rank);
    let (total, last) = (Some(Place::Output(offset)), (rank + 1) % ranks);

    let mut steps: Vec<Step> = ahead().map(|peer| Step { send: Some(peer), ..contribution(part(peer)) }).collect();
    let mut operand = contribution((offset, own));
    for peer in ahead().rev() {
        steps.push(Step { recv: Some(peer), store: total, finishes: peer == last, ..operand });
        operand = Step { local: total, ..own };
    }
    steps.extend(ahead().map(|peer| Step { send: Some(peer), ..operand }));
    steps.extend(ahead().rev().map(|peer| {
        let (offset, step) = part(peer);
        Step { recv: Some(peer), store: Some(Place::Output(offset)), ..step }
    }));
    steps.retain(|step| step.count > 0);
    steps
}
