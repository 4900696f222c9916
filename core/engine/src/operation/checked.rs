//! Operations whose arguments have been checked. Nothing further in checks them again.

use ringlab_base::Result;
use ringlab_reduce::DataType;
use ringlab_schedule::{Block, Collective};

use super::{Buffer, Buffers, Call, Direction, Kind, Spec};
use crate::errors::{check_rank, invalid};

/// A checked operation. Each buffer has exactly the bytes that this rank's part touches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CheckedOp {
    pub(crate) kind: Kind,
    /// For a transfer, the root is the peer.
    pub(crate) spec: Spec,
    /// Only a transfer has one.
    pub(crate) direction: Option<Direction>,
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    pub(crate) in_place: bool,
    /// Whether a stream moves the data, so that the host only compares the arguments with the other ranks'.
    pub(crate) is_on_stream: bool,
    /// The operation starts once the earlier [stages](super::stages) of its group have ended.
    pub(crate) stage: usize,
}

impl CheckedOp {
    #[inline(always)]
    pub(super) fn new(
        call: &Call,
        buffers: &Buffers<'_>,
        blocks: [&[Block]; 2],
        rank: usize,
        ranks: usize,
    ) -> Result<Self> {
        let bytes = |collective, count| Spec::new(collective, count, DataType::U8);
        let (kind, spec) = match *call {
            Call::Collective(spec) => (Kind::Collective(spec.collective), spec),
            Call::Split { bytes_each } => (Kind::Split, bytes(Collective::AllGather, bytes_each)),
            // The executor supplies the byte that a barrier reduces.
            Call::Barrier => return Ok(Self::without_buffers(Kind::Barrier, bytes(Collective::AllReduce, 1))),
            Call::AllToAllV(datatype) => return Self::all_to_all_v(datatype, blocks, buffers, rank, ranks),
            Call::Transfer { direction, peer, datatype, count } => {
                check_rank("peer", peer, ranks)?;
                let spec = Spec::new(Collective::SendRecv, 0, datatype).with_root(peer);
                return Self::transfer(direction, spec, count, buffers);
            }
        };
        Self::collective(kind, spec, buffers, rank, ranks)
    }

    /// The same operation on copies of its buffers, which start at these addresses. A collective with one address is in place.
    pub(crate) fn on_copies(self, input: *mut u8, output: *mut u8) -> Self {
        let [input, output] = match self.direction {
            Some(Direction::Send) => [input; 2],
            Some(Direction::Recv) => [output; 2],
            None => [input, output],
        };
        let (input, output) = (Buffer { start: input, ..self.input }, Buffer { start: output, ..self.output });
        Self { input, output, in_place: self.direction.is_none() && input.overlaps(&output), ..self }
    }

    /// The call that was checked.
    pub(super) fn call(&self) -> Call {
        let Spec { datatype, count, root: peer, .. } = self.spec;
        match (self.direction, self.kind) {
            (Some(direction), _) => Call::Transfer { direction, peer, datatype, count: Some(count) },
            (None, Kind::AllToAllV) => Call::AllToAllV(datatype),
            (None, Kind::Barrier) => Call::Barrier,
            (None, _) => Call::Collective(self.spec),
        }
    }

    fn without_buffers(kind: Kind, spec: Spec) -> Self {
        Self {
            kind,
            spec,
            direction: None,
            input: Buffer::NONE,
            output: Buffer::NONE,
            in_place: false,
            is_on_stream: false,
            stage: 0,
        }
    }

    #[inline(always)]
    fn collective(kind: Kind, spec: Spec, buffers: &Buffers<'_>, rank: usize, ranks: usize) -> Result<Self> {
        let Spec { collective, count, datatype, root, .. } = spec;
        if collective.has_root() {
            check_rank("root", root, ranks)?;
        }
        let input_bytes = bytes_of(collective.input_count(count, ranks, rank == root), datatype)?;
        let output_bytes = bytes_of(collective.output_count(count, ranks, rank == root), datatype)?;
        // In place, the smaller buffer is this rank's block of the larger.
        let block_offset = |own: usize, other: usize| if own < other { own * rank } else { 0 };
        let (input_offset, output_offset) =
            (block_offset(input_bytes, output_bytes), block_offset(output_bytes, input_bytes));
        let place = |offset| if buffers.shared { offset } else { 0 };
        let input = buffers.input.part("input", place(input_offset), input_bytes)?;
        let output = buffers.output.part("output", place(output_offset), output_bytes)?;

        let in_place = input.overlaps(&output);
        if in_place && input.start.wrapping_sub(input_offset) != output.start.wrapping_sub(output_offset) {
            return Err(invalid("the input and the output overlap, but are not in place"));
        }
        Ok(Self { input, output, in_place, ..Self::without_buffers(kind, spec) })
    }

    fn all_to_all_v(
        datatype: DataType,
        [send, recv]: [&[Block]; 2],
        buffers: &Buffers<'_>,
        rank: usize,
        ranks: usize,
    ) -> Result<Self> {
        if (send.len(), recv.len()) != (ranks, ranks) {
            return Err(invalid(format_args!(
                "{ranks} ranks need {ranks} blocks each way, not {} and {}",
                send.len(),
                recv.len()
            )));
        }
        let (sent, received) = (send[rank].count, recv[rank].count);
        if sent != received {
            return Err(invalid(format_args!(
                "it sends {sent} elements to itself, but receives {received} from itself"
            )));
        }
        let input = buffers.input.part("input", 0, bytes_of(extent(send), datatype)?)?;
        let output = buffers.output.part("output", 0, bytes_of(extent(recv), datatype)?)?;
        let place = |buffer: Buffer, block: &Block| {
            buffer.at(block.offset.wrapping_mul(datatype.size_bytes()), block.count * datatype.size_bytes())
        };
        let collides = |from: &Block| recv.iter().any(|to| place(input, from).overlaps(&place(output, to)));
        if input.overlaps(&output) && send.iter().any(collides) {
            return Err(invalid("a block of the input overlaps a block of the output"));
        }
        Ok(Self {
            input,
            output,
            ..Self::without_buffers(Kind::AllToAllV, Spec::new(Collective::AllToAll, 0, datatype))
        })
    }

    #[inline(always)]
    fn transfer(direction: Direction, mut spec: Spec, count: Option<usize>, buffers: &Buffers<'_>) -> Result<Self> {
        let (name, buffer) = match direction {
            Direction::Send => ("input", buffers.input),
            Direction::Recv => ("output", buffers.output),
        };
        let (datatype, given) = (spec.datatype, buffer.len());
        spec.count = match count {
            Some(count) => count,
            None if given.is_multiple_of(datatype.size_bytes()) => given / datatype.size_bytes(),
            None => return Err(invalid(format_args!("{given} bytes are no whole number of {datatype} elements"))),
        };
        let buffer = buffer.part(name, 0, bytes_of(Some(spec.count), datatype)?)?;
        Ok(Self {
            direction: Some(direction),
            input: buffer,
            output: buffer,
            ..Self::without_buffers(Kind::Transfer, spec)
        })
    }
}

/// Where the last block ends, unless that overflows. An empty block may point anywhere.
fn extent(blocks: &[Block]) -> Option<usize> {
    let mut used = blocks.iter().filter(|block| block.count > 0);
    used.try_fold(0, |end: usize, block| Some(end.max(block.offset.checked_add(block.count)?)))
}

#[inline]
fn bytes_of(count: Option<usize>, datatype: DataType) -> Result<usize> {
    let bytes = count.and_then(|count| count.checked_mul(datatype.size_bytes()));
    bytes
        .filter(|&bytes| isize::try_from(bytes).is_ok())
        .ok_or_else(|| invalid("the count is too large for any buffer"))
}
