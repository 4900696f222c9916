//! The collectives, and the sizes of their buffers.

use std::fmt;

/// An operation that every rank of a communicator takes part in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Collective {
    /// Every rank gets the reduction of all inputs.
    AllReduce,
    /// Every rank gets all inputs, in rank order.
    AllGather,
    /// Rank `r` gets the reduction of block `r` of all inputs.
    ReduceScatter,
    /// Every rank gets the root's input.
    Broadcast,
    /// The root gets the reduction of all inputs.
    Reduce,
    /// Rank `r` gets block `r` of every input, in rank order.
    AllToAll,
    /// The root gets all inputs, in rank order.
    Gather,
    /// Rank `r` gets block `r` of the root's input.
    Scatter,
    /// Rank `r` sends its input to rank `r + 1` and gets that of rank `r - 1`, wrapping round.
    SendRecv,
}

impl Collective {
    /// Every collective, in the order of their codes.
    pub const ALL: [Self; 9] = [
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::Broadcast,
        Self::Reduce,
        Self::AllToAll,
        Self::Gather,
        Self::Scatter,
        Self::SendRecv,
    ];

    /// The spelling on the command line, such as `all-reduce`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::AllToAll => "all-to-all",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::SendRecv => "send-recv",
        }
    }

    /// The collective of this name, in any letter case and with or without `-` and `_`, so NCCL's `AllReduce` is one.
    pub fn from_name(name: &str) -> Option<Self> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
        }
        Self::ALL.into_iter().find(|collective| letters(collective.name()).eq(letters(name)))
    }

    /// The number that stands for this collective between ranks.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The inverse of [`code`](Self::code).
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// Whether the collective takes a reduction.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Whether the collective takes a root.
    pub const fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// The elements in a rank's input, for NCCL's `count`: 0 if the rank has no input, `None` on overflow.
    pub const fn input_count(self, count: usize, ranks: usize, is_root: bool) -> Option<usize> {
        match self {
            Self::Broadcast | Self::Scatter if !is_root => Some(0),
            Self::ReduceScatter | Self::AllToAll | Self::Scatter => count.checked_mul(ranks),
            _ => Some(count),
        }
    }

    /// The elements in a rank's output, for NCCL's `count`: 0 if the rank has no output, `None` on overflow.
    pub const fn output_count(self, count: usize, ranks: usize, is_root: bool) -> Option<usize> {
        match self {
            Self::Reduce | Self::Gather if !is_root => Some(0),
            Self::AllGather | Self::AllToAll | Self::Gather => count.checked_mul(ranks),
            _ => Some(count),
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
