//! One operation of a scenario.

use std::fmt;

use ringlab_reduce::DataType;
use ringlab_schedule::Collective;

use super::Peer;

/// Which operation a [`Transfer`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// One of the nine collectives.
    Collective(Collective),
    /// An all-to-all in which the seed picks each pair's count, up to the given one, and leaves gaps between blocks.
    AllToAllV,
    /// A send to one peer.
    Send,
    /// A receive from one peer.
    Recv,
    /// A barrier.
    Barrier,
}

impl Kind {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Collective::ALL.map(Self::Collective).into_iter().chain([
            Self::AllToAllV,
            Self::Send,
            Self::Recv,
            Self::Barrier,
        ])
    }

    /// The operation's name in a scenario file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Collective(collective) => collective.name(),
            Self::AllToAllV => "all-to-all-v",
            Self::Send => "send",
            Self::Recv => "recv",
            Self::Barrier => "barrier",
        }
    }

    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::Collective(collective) if collective.reduces())
    }

    pub(crate) fn has_root(self) -> bool {
        matches!(self, Self::Collective(collective) if collective.has_root())
    }

    pub(crate) fn has_peer(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }

    /// Whether the operation's largest buffer holds a block for every rank.
    pub(crate) fn has_blocks(self) -> bool {
        use Collective::{AllGather, AllToAll, Gather, ReduceScatter, Scatter};
        matches!(self, Self::AllToAllV | Self::Collective(AllGather | AllToAll | Gather | ReduceScatter | Scatter))
    }
}

/// How much a [`Transfer`] moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// NCCL's `count`.
    Count(u64),
    /// The size of a rank's largest buffer. It is rounded down to whole elements, but a non-zero size gives at least
    /// one.
    Bytes(u64),
}

/// A reduction. In a pre-multiplied sum the seed picks each rank's scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "these are NCCL's operators")]
pub enum Op {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
    PreMulSum,
}

impl Op {
    /// Every reduction.
    pub const ALL: [Self; 6] = [Self::Sum, Self::Prod, Self::Max, Self::Min, Self::Avg, Self::PreMulSum];

    /// The reduction's name in a scenario file.
    pub fn name(self) -> &'static str {
        ["sum", "prod", "max", "min", "avg", "premulsum"][self as usize]
    }
}

/// One operation of a communicator, on data that the checker makes and verifies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Which operation.
    pub kind: Kind,
    /// How much data the operation moves. The default is 4 KiB.
    pub amount: Amount,
    /// The type of the elements. The default is `int32`.
    pub datatype: DataType,
    /// The reduction, if the operation has one. The default is a sum.
    pub op: Op,
    /// The root or the peer, if the operation has one. The default is rank 0.
    pub peer: Peer,
    /// Whether a rank that has both an input and an output keeps them in one buffer.
    pub in_place: bool,
    /// Whether a sum of floats gets inputs that make it round. Otherwise every order of adding gives the same bits.
    pub inexact: bool,
    /// The number of the stream that the operation uses when buffers are on the GPU. The default is 0.
    pub stream: u8,
    /// Whether each rank adds a bias to the result. Only for an all-reduce that sums integers.
    pub bias: bool,
    /// Whether a collective's input comes from the previous rank, by a receive in the same group.
    pub receive_input: bool,
    /// Whether a collective's output goes on to the next rank, by a send in the same group.
    pub send_output: bool,
    /// Whether the transfer of `receive_input` or `send_output` uses the world communicator instead of the
    /// collective's.
    pub via_world: bool,
}

impl Transfer {
    /// An operation with every default.
    pub fn new(kind: Kind) -> Self {
        let (amount, peer) = (Amount::Bytes(4096), Peer::Rank(0));
        let (in_place, inexact, stream, bias, receive_input, send_output, via_world) = Default::default();
        Self {
            kind,
            amount,
            datatype: DataType::I32,
            op: Op::Sum,
            peer,
            in_place,
            inexact,
            stream,
            bias,
            receive_input,
            send_output,
            via_world,
        }
    }

    /// A collective.
    pub fn collective(collective: Collective) -> Self {
        Self::new(Kind::Collective(collective))
    }

    /// Sets the size of a rank's largest buffer.
    #[must_use]
    pub fn bytes(self, bytes: u64) -> Self {
        Self { amount: Amount::Bytes(bytes), ..self }
    }

    /// Sets NCCL's `count`.
    #[must_use]
    pub fn count(self, count: u64) -> Self {
        Self { amount: Amount::Count(count), ..self }
    }

    /// Sets the type of the elements.
    #[must_use]
    pub fn of(self, datatype: DataType) -> Self {
        Self { datatype, ..self }
    }

    /// Sets the reduction.
    #[must_use]
    pub fn op(self, op: Op) -> Self {
        Self { op, ..self }
    }

    /// Sets the root or the peer.
    #[must_use]
    pub fn peer(self, peer: Peer) -> Self {
        Self { peer, ..self }
    }

    /// Keeps input and output in one buffer.
    #[must_use]
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Uses floats whose sum rounds.
    #[must_use]
    pub fn inexact(self) -> Self {
        Self { inexact: true, ..self }
    }

    /// NCCL's `count`, on a communicator of this size.
    pub(crate) fn count_on(&self, ranks: usize) -> u64 {
        match self.amount {
            _ if self.kind == Kind::Barrier => 0,
            Amount::Count(count) => count,
            Amount::Bytes(bytes) => (bytes / self.bytes_per_count(ranks)).max(bytes.min(1)),
        }
    }

    /// The size of the largest buffer, on a communicator of this size.
    pub(crate) fn bytes_on(&self, ranks: usize) -> u64 {
        self.count_on(ranks).saturating_mul(self.bytes_per_count(ranks))
    }

    fn bytes_per_count(&self, ranks: usize) -> u64 {
        (self.datatype.size_bytes() * if self.kind.has_blocks() { ranks } else { 1 }) as u64
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
