//! What a range says about its call: an id and named values, as in `{Broadcast: Root: 7}`.

use std::fmt;

use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::Collective;

const COMM: &str = "NCCL communicator ID";
const BYTES: &str = "Message size [bytes]";
const DATATYPE: &str = "Data type";

/// The longest schema, that of a split, has this many entries.
const ENTRIES_MAX: usize = 7;

const OP_NAMES: [&str; 6] = ["Sum", "Prod", "Max", "Min", "Avg", "PreMulSum"];
const DATATYPE_NAMES: [&str; 12] = ["i8", "u8", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "b16", "f8", "b8"];

/// One value. Each carries its type, so none is ever guessed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A signed number.
    Int(i64),
    /// A size, a rank or an id.
    Unsigned(u64),
    /// A reduction.
    Op(ReduceOp),
    /// A data type.
    DataType(DataType),
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Unsigned(value as u64)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Op(op) => f.write_str(OP_NAMES[op.code() as usize]),
            Self::DataType(datatype) => f.write_str(DATATYPE_NAMES[datatype.code() as usize]),
        }
    }
}

/// A call that begins or ends a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the NCCL call of that name")]
pub enum Lifecycle {
    CommInitRank,
    CommDestroy,
    CommAbort,
}

/// An id and its values. The constructors are RCCL's schemas, with RCCL's entry names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    id: &'a str,
    entries: [Option<(&'a str, Value)>; ENTRIES_MAX],
}

impl<'a> Payload<'a> {
    /// An id with no values yet.
    pub fn new(id: &'a str) -> Self {
        Self { id, entries: [None; ENTRIES_MAX] }
    }

    /// Adds a value.
    ///
    /// # Panics
    /// If the payload already has seven values.
    #[must_use]
    pub fn with(mut self, name: &'a str, value: impl Into<Value>) -> Self {
        let free = self.entries.iter_mut().find(|entry| entry.is_none());
        *free.expect("a payload has at most 7 entries") = Some((name, value.into()));
        self
    }

    /// A collective whose count is `bytes` long. The root and the reduction show only where it has them.
    pub fn collective(
        comm: u64,
        call: Collective,
        bytes: usize,
        datatype: DataType,
        op: ReduceOp,
        root: usize,
    ) -> Self {
        let id = match call {
            Collective::AllReduce => "AllReduce",
            Collective::AllGather => "AllGather",
            Collective::ReduceScatter => "ReduceScatter",
            Collective::Broadcast => "Broadcast",
            Collective::Reduce => "Reduce",
            Collective::AllToAll => "AlltoAll",
            Collective::Gather => "Gather",
            Collective::Scatter => "Scatter",
            Collective::SendRecv => "SendRecv",
        };
        let mut payload = Self::of(id, comm).with(BYTES, bytes);
        if call.has_root() {
            payload = payload.with("Root", root);
        }
        if call.reduces() {
            payload = payload.with("Reduction operation", Value::Op(op));
        }
        payload.with(DATATYPE, Value::DataType(datatype))
    }

    /// An all-to-all with a count for each peer. The sizes are the sums over the peers.
    pub fn all_to_all_v(comm: u64, send_bytes: usize, recv_bytes: usize, datatype: DataType) -> Self {
        Self::of("AlltoAllv", comm)
            .with("Message size [bytes] (Send)", send_bytes)
            .with("Message size [bytes] (Recv)", recv_bytes)
            .with(DATATYPE, Value::DataType(datatype))
    }

    /// A send.
    pub fn send(comm: u64, bytes: usize, datatype: DataType, peer: usize) -> Self {
        Self::of("Send", comm).with(BYTES, bytes).with("Peer rank", peer).with(DATATYPE, Value::DataType(datatype))
    }

    /// A receive.
    pub fn recv(comm: u64, bytes: usize, datatype: DataType, peer: usize) -> Self {
        Self { id: "Recv", ..Self::send(comm, bytes, datatype, peer) }
    }

    /// The beginning or the end of a communicator. A rank with no GPU shows as device -1.
    pub fn lifecycle(call: Lifecycle, comm: u64, ranks: usize, rank: usize, device: Option<usize>) -> Self {
        let id = match call {
            Lifecycle::CommInitRank => "CommInitRank",
            Lifecycle::CommDestroy => "CommDestroy",
            Lifecycle::CommAbort => "CommAbort",
        };
        Self::of(id, comm).with_rank(ranks, rank, device)
    }

    /// A split of `parent`, in which this is `rank` of `ranks`. Colour -1 leaves the rank out.
    pub fn split(parent: u64, ranks: usize, rank: usize, device: Option<usize>, color: i64, key: i64) -> Self {
        Self::new("CommSplit")
            .with("Parent NCCL communicator ID", Value::Unsigned(parent))
            .with_rank(ranks, rank, device)
            .with("Color", Value::Int(color))
            .with("Key", Value::Int(key))
    }

    fn of(id: &'a str, comm: u64) -> Self {
        Self::new(id).with(COMM, Value::Unsigned(comm))
    }

    fn with_rank(self, ranks: usize, rank: usize, device: Option<usize>) -> Self {
        self.with("No. of ranks", ranks)
            .with("Rank", rank)
            .with("CUDA device", device.map_or(Value::Int(-1), Value::from))
    }
}

impl fmt::Display for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}: ", self.id)?;
        let mut separator = "";
        for (name, value) in self.entries.iter().flatten() {
            write!(f, "{}{name}: {value}", std::mem::replace(&mut separator, ", "))?;
        }
        f.write_str("}")
    }
}
