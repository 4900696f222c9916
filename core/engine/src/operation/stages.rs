//! Ordering the calls of a group that use each other's buffers.
//!
//! A group runs all at once, so it is cut into stages where a call depends on an earlier one. A rank knows only its own
//! buffers, so its stages may differ from its peers'. Transfers therefore keep the program's order, which the peers
//! share, unless that would part the sends from the receives.

use std::ops::Range;

use super::{Buffer, CheckedOp, Direction, Kind};

/// The addresses that a call reads and writes.
#[derive(Clone, Default)]
struct Footprint {
    reads: Range<usize>,
    writes: Range<usize>,
}

impl Footprint {
    fn of(op: &CheckedOp) -> Self {
        let range = |buffer: Buffer, unused| {
            let start = buffer.start.addr();
            start..start.saturating_add(if op.direction == Some(unused) { 0 } else { buffer.len() })
        };
        Self { reads: range(op.input, Direction::Recv), writes: range(op.output, Direction::Send) }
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

fn is_transfer(op: &CheckedOp) -> bool {
    op.kind == Kind::Transfer
}

/// Whether the result depends on `later` waiting for `earlier`.
///
/// Among transfers only a send of what was received does. Ranks that each send a buffer and receive into it would
/// otherwise wait for each other, so such a send is made [from a copy](overwritten_sends).
pub(crate) fn depends(later: &CheckedOp, earlier: &CheckedOp) -> bool {
    let (own, other) = (Footprint::of(later), Footprint::of(earlier));
    own.reads_from(&other) || (!(is_transfer(later) && is_transfer(earlier)) && own.overwrites(&other))
}

/// Whether an operation writes any of these addresses.
pub(crate) fn writes(op: &CheckedOp, addresses: &Range<usize>) -> bool {
    overlap(&Footprint::of(op).writes, addresses)
}

/// Whether an operation reads or writes any of these addresses.
pub(crate) fn touches(op: &CheckedOp, addresses: &Range<usize>) -> bool {
    writes(op, addresses) || overlap(&Footprint::of(op).reads, addresses)
}

/// A test for the sends of a group whose input a receive of their stage writes.
pub(crate) fn overwritten_sends(ops: &[CheckedOp]) -> impl Fn(&CheckedOp) -> bool {
    let receives = || ops.iter().filter(|op| op.direction == Some(Direction::Recv));
    let mut span = Footprint::default();
    receives().for_each(|op| span.grow(&Footprint::of(op)));
    move |op| {
        let reads = Footprint::of(op).reads;
        op.direction == Some(Direction::Send)
            && !op.is_on_stream
            && overlap(&reads, &span.writes)
            && receives().any(|receive| receive.stage == op.stage && writes(receive, &reads))
    }
}

/// Gives each operation its stage, and returns the last. `in_turn` says that collectives wait for each other in any case.
pub(crate) fn assign(ops: &mut [CheckedOp], rank: usize, in_turn: bool) -> usize {
    let is_own = |op: &CheckedOp| is_transfer(op) && op.spec.root == rank;
    let waits = |later: &CheckedOp, earlier: &CheckedOp| {
        let is_ordered = in_turn && !is_transfer(later) && !is_transfer(earlier);
        !(is_ordered || is_own(later) && is_own(earlier)) && depends(later, earlier)
    };
    // What the current stage's transfers, and its collectives, span. It spares most groups the comparison of all pairs.
    let (mut last, mut first, mut spans) = (0, 0, [Footprint::default(), Footprint::default()]);
    for index in 0..ops.len() {
        let (op, own) = (ops[index], Footprint::of(&ops[index]));
        let touches = |span: &Footprint| own.reads_from(span) || own.overwrites(span);
        let may_wait = match is_transfer(&op) {
            true => own.reads_from(&spans[0]) || touches(&spans[1]),
            false => spans.iter().any(touches),
        };
        if may_wait && ops[first..index].iter().any(|earlier| waits(&op, earlier)) {
            (last, first, spans) = (last + 1, index, Default::default());
        }
        spans[usize::from(!is_transfer(&op))].grow(&own);
        ops[index].stage = last;
    }
    if last > 0 {
        if (0..=last).any(|stage| goes_one_way(ops, stage)) {
            gather_transfers(ops, last, waits);
        }
        join_own_pairs(ops, is_own);
    }
    last
}

/// Whether a stage only sends or only receives, so that its ranks may all wait for each other's next stage.
fn goes_one_way(ops: &[CheckedOp], stage: usize) -> bool {
    let has = |direction| ops.iter().any(|op| op.stage == stage && op.direction == Some(direction));
    has(Direction::Send) != has(Direction::Recv)
}

/// Moves all transfers to one stage, if they are in several and one lies after and before all that each must.
fn gather_transfers(ops: &mut [CheckedOp], last: usize, waits: impl Fn(&CheckedOp, &CheckedOp) -> bool) {
    let (mut earliest, mut end) = (0, last + 1);
    for (index, later) in ops.iter().enumerate() {
        for earlier in ops[..index].iter().filter(|earlier| waits(later, earlier)) {
            match (is_transfer(earlier), is_transfer(later)) {
                (true, true) => return,
                (true, false) => end = end.min(later.stage),
                (false, true) => earliest = earliest.max(earlier.stage + 1),
                (false, false) => {}
            }
        }
    }
    let Some(first) = ops.iter().find(|op| is_transfer(op)).filter(|_| earliest < end) else { return };
    let stage = first.stage.clamp(earliest, end - 1);
    ops.iter_mut().filter(|op| is_transfer(op)).for_each(|op| op.stage = stage);
}

/// A send to the rank itself and its receive are one copy, which is made in the later one's stage.
fn join_own_pairs(ops: &mut [CheckedOp], is_own: impl Fn(&CheckedOp) -> bool) {
    let [sends, receives] = [Direction::Send, Direction::Recv].map(|direction| {
        (0..ops.len())
            .filter(|&index| is_own(&ops[index]) && ops[index].direction == Some(direction))
            .collect::<Vec<_>>()
    });
    for (send, recv) in sends.into_iter().zip(receives) {
        let stage = ops[send].stage.max(ops[recv].stage);
        (ops[send].stage, ops[recv].stage) = (stage, stage);
    }
}
