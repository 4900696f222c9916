//! Ordering the calls of a group that use each other's buffers.
//!
//! A group runs all at once, so it is cut into stages where a call depends on an earlier one. Transfers wait for each
//! other across ranks, and so stay in one stage wherever one suits them all.

use std::ops::Range;

use crate::job::Job;
use crate::operation::{Buffer, Direction};
use crate::signature::Kind;

/// The addresses that a call reads and writes.
#[derive(Clone, Default)]
struct Footprint {
    reads: Range<usize>,
    writes: Range<usize>,
}

impl Footprint {
    fn of(job: &Job) -> Self {
        let range = |buffer: Buffer, unused| {
            let start = buffer.start.addr();
            start..start.saturating_add(if job.direction == Some(unused) { 0 } else { buffer.len() })
        };
        Self { reads: range(job.input, Direction::Recv), writes: range(job.output, Direction::Send) }
    }

    fn reads_from(&self, earlier: &Self) -> bool {
        overlap(&self.reads, &earlier.writes)
    }

    fn overwrites(&self, earlier: &Self) -> bool {
        overlap(&self.writes, &earlier.reads) || overlap(&self.writes, &earlier.writes)
    }

    fn grow(&mut self, more: &Self) {
        for (range, more) in [(&mut self.reads, &more.reads), (&mut self.writes, &more.writes)] {
            *range = match (Range::is_empty(range), more.is_empty()) {
                (_, true) => continue,
                (true, _) => more.clone(),
                _ => range.start.min(more.start)..range.end.max(more.end),
            };
        }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn is_transfer(job: &Job) -> bool {
    job.kind == Kind::Transfer
}

/// Whether the result depends on `later` waiting for `earlier`.
///
/// Among transfers only a send of what was received does. Ranks that each send a buffer and receive into it would
/// otherwise wait for each other, so such a send is made [from a copy](overwritten_sends).
pub(crate) fn depends(later: &Job, earlier: &Job) -> bool {
    let (own, other) = (Footprint::of(later), Footprint::of(earlier));
    own.reads_from(&other) || (!(is_transfer(later) && is_transfer(earlier)) && own.overwrites(&other))
}

/// Whether a job writes any of these addresses.
pub(crate) fn writes(job: &Job, addresses: &Range<usize>) -> bool {
    overlap(&Footprint::of(job).writes, addresses)
}

/// A test for the sends of a group whose input a receive of their stage writes.
pub(crate) fn overwritten_sends(jobs: &[Job]) -> impl Fn(&Job) -> bool {
    let receives = || jobs.iter().filter(|job| job.direction == Some(Direction::Recv));
    let mut span = Footprint::default();
    receives().for_each(|job| span.grow(&Footprint::of(job)));
    move |job| {
        let reads = Footprint::of(job).reads;
        job.direction == Some(Direction::Send)
            && !job.is_shadow
            && overlap(&reads, &span.writes)
            && receives().any(|receive| receive.stage == job.stage && writes(receive, &reads))
    }
}

/// Gives each job its stage, and returns the last. `in_turn` says that collectives wait for each other in any case.
pub(crate) fn assign(jobs: &mut [Job], rank: usize, in_turn: bool) -> usize {
    let is_own = |job: &Job| is_transfer(job) && job.spec.root == rank;
    let waits = |later: &Job, earlier: &Job| {
        let is_ordered = in_turn && !is_transfer(later) && !is_transfer(earlier);
        !(is_ordered || is_own(later) && is_own(earlier)) && depends(later, earlier)
    };
    // What the current stage's transfers, and its collectives, span. It spares most groups the comparison of all pairs.
    let (mut last, mut first, mut spans) = (0, 0, [Footprint::default(), Footprint::default()]);
    for index in 0..jobs.len() {
        let (job, own) = (jobs[index], Footprint::of(&jobs[index]));
        let touches = |span: &Footprint| own.reads_from(span) || own.overwrites(span);
        let may_wait = match is_transfer(&job) {
            true => own.reads_from(&spans[0]) || touches(&spans[1]),
            false => spans.iter().any(touches),
        };
        if may_wait && jobs[first..index].iter().any(|earlier| waits(&job, earlier)) {
            (last, first, spans) = (last + 1, index, Default::default());
        }
        spans[usize::from(!is_transfer(&job))].grow(&own);
        jobs[index].stage = last;
    }
    if last > 0 {
        gather_transfers(jobs, last, waits);
        join_own_pairs(jobs, is_own);
    }
    last
}

/// Moves all transfers to one stage, if they are in several and one lies after and before all that each must.
fn gather_transfers(jobs: &mut [Job], last: usize, waits: impl Fn(&Job, &Job) -> bool) {
    let (mut earliest, mut end) = (0, last + 1);
    for (index, later) in jobs.iter().enumerate() {
        for earlier in jobs[..index].iter().filter(|earlier| waits(later, earlier)) {
            match (is_transfer(earlier), is_transfer(later)) {
                (true, true) => return,
                (true, false) => end = end.min(later.stage),
                (false, true) => earliest = earliest.max(earlier.stage + 1),
                (false, false) => {}
            }
        }
    }
    let Some(first) = jobs.iter().find(|job| is_transfer(job)).filter(|_| earliest < end) else { return };
    let stage = first.stage.clamp(earliest, end - 1);
    jobs.iter_mut().filter(|job| is_transfer(job)).for_each(|job| job.stage = stage);
}

/// A send to the rank itself and its receive are one copy, which is made in the later one's stage.
fn join_own_pairs(jobs: &mut [Job], is_own: impl Fn(&Job) -> bool) {
    let [sends, receives] = [Direction::Send, Direction::Recv].map(|direction| {
        (0..jobs.len())
            .filter(|&index| is_own(&jobs[index]) && jobs[index].direction == Some(direction))
            .collect::<Vec<_>>()
    });
    for (send, recv) in sends.into_iter().zip(receives) {
        let stage = jobs[send].stage.max(jobs[recv].stage);
        (jobs[send].stage, jobs[recv].stage) = (stage, stage);
    }
}
