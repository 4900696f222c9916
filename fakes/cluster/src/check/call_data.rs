//! The buffers of one call on one rank, with the input data and the expected output.

use std::ops::Range;

use ringlab_comm::{Buffers, Operation, Spec};
use ringlab_reduce::{ReduceOp, Scalar};
use ringlab_schedule::{Block, Collective};

use super::buffer::{Buffer, Difference, first_difference};
use super::reduction::Reduction;
use super::{Call, Checker, CommModel, Key};
use crate::{Kind, Op, Transfer};

/// A range of elements in a buffer. It holds block `block` of rank `from`, or that block's reduction over all ranks if
/// `from` is `None`.
#[derive(Clone, Copy)]
struct Piece {
    place: Block,
    from: Option<usize>,
    block: usize,
}

/// The pieces that make up an input or an output.
#[derive(Default)]
struct Layout {
    pieces: Vec<Piece>,
    /// The positions of the pieces, in the form that an all-to-all-v takes.
    places: Vec<Block>,
    count: usize,
    /// The index in the buffer of the layout's first element.
    offset: usize,
}

impl Layout {
    /// Lays out equal pieces one after the other.
    fn of(count: usize, owners: impl IntoIterator<Item = (Option<usize>, usize)>) -> Self {
        let piece = |(index, (from, block))| Piece { place: Block { offset: index * count, count }, from, block };
        let pieces: Vec<_> = owners.into_iter().enumerate().map(piece).collect();
        Self { count: count * pieces.len(), pieces, places: Vec::new(), offset: 0 }
    }

    /// Shortens each piece to the count chosen for its pair of ranks, and reverses the order of the pieces.
    fn make_uneven(&mut self, data: Key) {
        for piece in &mut self.pieces {
            let (pair, room) = (data.with(piece.from.unwrap_or_default()).with(piece.block), piece.place.count);
            let count = [0, room, pair.below(0, room + 1), pair.below(0, room + 1)][pair.below(1, 4)];
            piece.place = Block { offset: self.count - piece.place.offset - count, count };
        }
        self.places = self.pieces.iter().map(|piece| piece.place).collect();
    }

    fn shift(&mut self, count: usize) {
        self.offset = count;
        self.pieces.iter_mut().for_each(|piece| piece.place.offset += count);
    }
}

pub(super) struct CallData {
    pub(super) call: Call,
    pub(super) match_id: Key,
    rank: usize,
    ranks: usize,
    data: Key,
    reduction: Reduction,
    sent: Layout,
    received: Layout,
    /// The input buffer. It is `None` for an in-place call, whose input lies in the output buffer.
    pub(super) input: Option<Buffer>,
    pub(super) output: Buffer,
}

impl CallData {
    /// Announces the call to the checker, and fills the input.
    pub(super) fn new(transfer: &Transfer, model: &mut CommModel, checker: &Checker) -> Self {
        let call = Call::new(transfer, model);
        let match_id = checker.enter(model, call);
        let inexact = checker.agree_on_rounding(match_id, transfer.inexact);
        let reduction = Reduction::new(call.data(match_id), &call, model.size(), inexact);
        Self::build(call, match_id, reduction, model.rank, model.size(), transfer.in_place)
    }

    /// The buffers that another rank has in the same collective.
    pub(super) fn on_rank(&self, rank: usize, in_place: bool) -> Self {
        Self::build(self.call, self.match_id, self.reduction, rank, self.ranks, in_place)
    }

    fn build(call: Call, match_id: Key, reduction: Reduction, rank: usize, ranks: usize, in_place: bool) -> Self {
        let (data, size) = (call.data(match_id), call.datatype.size_bytes());
        let (mut sent, mut received) = layouts(&call, rank, ranks);
        if call.kind == Kind::AllToAllV {
            sent.make_uneven(data);
            received.make_uneven(data);
        }
        let has_both = !sent.pieces.is_empty() && !received.pieces.is_empty();
        let in_place = in_place && has_both && matches!(call.kind, Kind::Collective(_));
        let buffer = |count: usize| Buffer::new(count * size, data.below(rank, 8) * size);
        let input = (!in_place).then(|| buffer(sent.count));
        let output = buffer(received.count.max(if in_place { sent.count } else { 0 }));
        if in_place && sent.count != received.count {
            let smaller = if sent.count < received.count { &mut sent } else { &mut received };
            smaller.shift(rank * call.count);
        }
        let mut call_data = Self { call, match_id, rank, ranks, data, reduction, sent, received, input, output };
        call_data.fill();
        call_data
    }

    /// The buffer that holds the input.
    pub(super) fn input_buffer(&mut self) -> &mut Buffer {
        self.input.as_mut().unwrap_or(&mut self.output)
    }

    /// The byte ranges of the input and of the output within their buffers.
    pub(super) fn ranges(&self) -> [Range<usize>; 2] {
        let size = self.call.datatype.size_bytes();
        [&self.sent, &self.received].map(|layout| layout.offset * size..(layout.offset + layout.count) * size)
    }

    /// Returns the addresses of the input and the output. `place` gives the address at which the core sees a buffer.
    pub(super) fn place(&self, place: &mut dyn FnMut(&Buffer) -> *mut u8) -> [*mut u8; 2] {
        let ([input, output], start) = (self.ranges(), place(&self.output));
        [self.input.as_ref().map_or(start, place).wrapping_add(input.start), start.wrapping_add(output.start)]
    }

    /// The output buffer, followed by the input buffer unless the call is in place.
    pub(super) fn buffers(&mut self) -> impl Iterator<Item = &mut Buffer> {
        [&mut self.output].into_iter().chain(&mut self.input)
    }

    /// The arguments of a collective.
    pub(super) fn spec(&self, collective: Collective) -> Spec {
        Spec::new(collective, self.call.count, self.call.datatype).with_op(self.op()).with_root(self.call.root)
    }

    /// Builds the operation that the C API would pass to the core for this call.
    ///
    /// # Safety
    /// The input and the output live until the call has run.
    pub(super) unsafe fn operation(&self, [input, output]: [*mut u8; 2]) -> Operation<'static> {
        let Call { kind, count, datatype, peer, .. } = self.call;
        // SAFETY: the caller guarantees that the buffers live until the call has run.
        unsafe {
            let (buffers, peer) = (Buffers::raw(input, output), peer.unwrap_or_default());
            match kind {
                Kind::Collective(which) => Operation::collective(self.spec(which), buffers),
                Kind::AllToAllV => {
                    Operation::all_to_all_v(datatype, self.sent.places.clone(), self.received.places.clone(), buffers)
                }
                Kind::Send => Operation::send_raw(peer, datatype, input, count),
                Kind::Recv => Operation::recv_raw(peer, datatype, output, count),
                _ => Operation::barrier(),
            }
        }
    }

    /// Checks every byte after a successful call, and returns the size of the results in bytes.
    pub(super) fn verify(mut self, checker: &Checker) -> Result<usize, String> {
        let (mut scratch, size) = (Vec::new(), self.call.datatype.size_bytes());
        let describe = |buffer, piece: &Piece, Difference { index, found, expected }| {
            format!("element {} of the {buffer} is {found}, not {expected}", piece.place.offset + index)
        };
        let received = std::mem::take(&mut self.received.pieces);
        for piece in &received {
            let range = self.range(piece);
            scratch.resize(range.len(), 0);
            let difference = if piece.from.is_some() {
                self.source().write(piece, &mut scratch);
                first_difference(&self.output.inside()[range.clone()], &scratch, size)
            } else {
                self.compare_reduced(piece, checker)
            };
            difference.map_or(Ok(()), |difference| Err(describe("output", piece, difference)))?;
            self.output.mark_checked(range);
        }
        let written = received.first().zip(received.last()).map(|(first, last)| first.place.offset..=last.place.offset);
        for piece in std::mem::take(&mut self.sent.pieces) {
            if self.input.is_none() && written.as_ref().is_some_and(|written| written.contains(&piece.place.offset)) {
                continue;
            }
            let range = self.range(&piece);
            scratch.resize(range.len(), 0);
            self.source().write(&piece, &mut scratch);
            let buffer = self.input.as_mut().unwrap_or(&mut self.output);
            let difference = first_difference(&buffer.inside()[range.clone()], &scratch, size);
            difference.map_or(Ok(()), |difference| Err(describe("input", &piece, difference)))?;
            buffer.mark_checked(range);
        }
        self.check_guards()?;
        Ok(received.iter().map(|piece| piece.place.count * size).sum())
    }

    /// Checks the buffers after a failed call. The pieces may hold anything, but no other byte may have been written.
    pub(super) fn verify_bounds(mut self) -> Result<(), String> {
        for piece in std::mem::take(&mut self.received.pieces) {
            self.output.mark_checked(self.range(&piece));
        }
        for piece in std::mem::take(&mut self.sent.pieces) {
            let range = self.range(&piece);
            self.input.as_mut().unwrap_or(&mut self.output).mark_checked(range);
        }
        self.check_guards()
    }

    fn check_guards(&self) -> Result<(), String> {
        let buffers = self.input.iter().map(|input| ("input", input)).chain([("output", &self.output)]);
        let mut strays = buffers.filter_map(|(name, buffer)| Some((name, buffer.stray_write()?)));
        strays.next().map_or(Ok(()), |(name, offset)| Err(format!("byte {offset} of the {name} was not to be written")))
    }

    fn compare_reduced(&mut self, piece: &Piece, checker: &Checker) -> Option<Difference> {
        let (size, range) = (self.call.datatype.size_bytes(), self.range(piece));
        let found = &self.output.inside()[range];
        let expected = || self.reduction.expected(piece.block, piece.place.count);
        if self.call.kind == Kind::Collective(Collective::AllReduce) {
            checker.compare_shared(self.match_id, self.call, found, expected)
        } else {
            expected().first_difference(found, size)
        }
    }

    fn fill(&mut self) {
        let (source, size) = (self.source(), self.call.datatype.size_bytes());
        let bytes = self.input.as_mut().unwrap_or(&mut self.output).inside();
        for piece in &self.sent.pieces {
            source.write(piece, &mut bytes[piece.place.offset * size..][..piece.place.count * size]);
        }
    }

    fn source(&self) -> Source {
        if self.call.kind.reduces() { Source::Terms(self.reduction) } else { Source::Bytes(self.data) }
    }

    fn range(&self, piece: &Piece) -> Range<usize> {
        let size = self.call.datatype.size_bytes();
        piece.place.offset * size..(piece.place.offset + piece.place.count) * size
    }

    fn op(&self) -> ReduceOp {
        match self.call.op {
            Op::Sum => ReduceOp::Sum,
            Op::Prod => ReduceOp::Prod,
            Op::Max => ReduceOp::Max,
            Op::Min => ReduceOp::Min,
            Op::Avg => ReduceOp::Avg,
            Op::PreMulSum => ReduceOp::PreMulSum(Scalar::from_bytes(&self.reduction.factor(self.rank))),
        }
    }
}

/// Generates any piece of any rank's input.
enum Source {
    Bytes(Key),
    Terms(Reduction),
}

impl Source {
    fn write(&self, piece: &Piece, bytes: &mut [u8]) {
        let from = piece.from.expect("an input belongs to one rank");
        match self {
            Self::Bytes(data) => data.with(piece.block).with(from).fill(bytes),
            Self::Terms(reduction) => reduction.input(from, piece.block, bytes),
        }
    }
}

/// Defines each operation by the layout of a rank's input and the layout of its output.
fn layouts(call: &Call, rank: usize, ranks: usize) -> (Layout, Layout) {
    use Collective::*;
    let one = |from: Option<usize>, block| Layout::of(call.count, [(from, block)]);
    let own = || one(Some(rank), 0);
    let for_each_rank = || Layout::of(call.count, (0..ranks).map(|block| (Some(rank), block)));
    let from_each_rank = |block| Layout::of(call.count, (0..ranks).map(|from| (Some(from), block)));
    let at_root = |layout: &dyn Fn() -> Layout| if rank == call.root { layout() } else { Layout::default() };
    match call.kind {
        Kind::Collective(AllReduce) => (own(), one(None, 0)),
        Kind::Collective(AllGather) => (own(), from_each_rank(0)),
        Kind::Collective(ReduceScatter) => (for_each_rank(), one(None, rank)),
        Kind::Collective(Broadcast) => (at_root(&own), one(Some(call.root), 0)),
        Kind::Collective(Reduce) => (own(), at_root(&|| one(None, 0))),
        Kind::Collective(AllToAll) | Kind::AllToAllV => (for_each_rank(), from_each_rank(rank)),
        Kind::Collective(Gather) => (own(), at_root(&|| from_each_rank(0))),
        Kind::Collective(Scatter) => (at_root(&for_each_rank), one(Some(call.root), rank)),
        Kind::Collective(SendRecv) => (own(), one(Some((rank + ranks - 1) % ranks), 0)),
        Kind::Send => (own(), Layout::default()),
        Kind::Recv => (Layout::default(), one(call.peer, 0)),
        Kind::Barrier => Default::default(),
    }
}
