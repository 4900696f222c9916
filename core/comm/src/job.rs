//! Operations whose arguments have been checked. Nothing further in checks them again.

use std::fmt::Display;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_reduce::DataType;
use ringlab_schedule::{Block, Collective};

use crate::operation::{Buffer, Buffers, Call, Direction, Operation, Spec};
use crate::signature::Kind;

/// A checked operation. Each buffer has exactly the bytes that this rank's part touches.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub(crate) kind: Kind,
    /// For a transfer, the root is the peer.
    pub(crate) spec: Spec,
    /// For a transfer.
    pub(crate) direction: Option<Direction>,
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    pub(crate) in_place: bool,
    /// See [`Operation::is_shadow`].
    pub(crate) is_shadow: bool,
    /// It starts once the earlier [stages](crate::stages) of its group have ended.
    pub(crate) stage: usize,
}

impl Job {
    #[inline(always)]
    pub(crate) fn check(operation: &Operation<'_>, rank: usize, ranks: usize) -> Result<Self> {
        let job = Self::of(&operation.call, &operation.buffers, rank, ranks)?;
        Ok(Self { is_shadow: operation.is_shadow, ..job })
    }

    #[inline(always)]
    fn of(call: &Call<'_>, buffers: &Buffers<'_>, rank: usize, ranks: usize) -> Result<Self> {
        let bytes = |collective, count| Spec::new(collective, count, DataType::U8);
        let (kind, spec) = match *call {
            Call::Collective(spec) => (Kind::Collective(spec.collective), spec),
            Call::Split { bytes_each } => (Kind::Split, bytes(Collective::AllGather, bytes_each)),
            // The executor supplies the byte that a barrier reduces.
            Call::Barrier => {
                return Ok(Self { in_place: true, ..Self::new(Kind::Barrier, bytes(Collective::AllReduce, 1)) });
            }
            Call::AllToAllV { datatype, ref send, ref recv } => {
                return Self::all_to_all_v(datatype, [send, recv], buffers, rank, ranks);
            }
            Call::Transfer { direction, peer, datatype, count } => {
                check_rank("peer", peer, ranks)?;
                let spec = Spec::new(Collective::SendRecv, 0, datatype).with_root(peer);
                return Self::transfer(direction, spec, count, buffers);
            }
        };
        Self::collective(kind, spec, buffers, rank, ranks)
    }

    fn new(kind: Kind, spec: Spec) -> Self {
        Self {
            kind,
            spec,
            direction: None,
            input: Buffer::NONE,
            output: Buffer::NONE,
            in_place: false,
            is_shadow: false,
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
        Ok(Self { input, output, in_place, ..Self::new(kind, spec) })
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
        Ok(Self { input, output, ..Self::new(Kind::AllToAllV, Spec::new(Collective::AllToAll, 0, datatype)) })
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
        Ok(Self { direction: Some(direction), input: buffer, output: buffer, ..Self::new(Kind::Transfer, spec) })
    }
}

impl Buffer {
    #[inline(always)]
    fn part(self, name: &str, offset: usize, bytes: usize) -> Result<Self> {
        match self.bytes {
            Some(given) if given < offset + bytes => Err(unfit(name, Some(given), offset + bytes)),
            None if self.start.is_null() && bytes > 0 => Err(unfit(name, None, bytes)),
            _ => Ok(self.at(offset, bytes)),
        }
    }

    #[inline]
    pub(crate) fn at(self, offset: usize, bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), bytes: Some(bytes) }
    }

    #[inline(always)]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let end = |buffer: &Self| buffer.start.addr().saturating_add(buffer.len());
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }
}

#[cold]
fn unfit(name: &str, given_bytes: Option<usize>, needed_bytes: usize) -> Error {
    match given_bytes {
        Some(given) => invalid(format_args!("the {name} has {given} bytes, and needs {needed_bytes}")),
        None => invalid(format_args!("the {name} is a null pointer")),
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

#[inline]
pub(crate) fn check_rank(role: &str, rank: usize, ranks: usize) -> Result<()> {
    if rank < ranks { Ok(()) } else { Err(invalid(format_args!("{role} {rank} is not one of the {ranks} ranks"))) }
}

#[track_caller]
pub(crate) fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause)
}
