//! What ranks must agree on about a call. Every message carries it as its tag.

use std::fmt;

use ringlab_base::Reason;
use ringlab_control::{Diagnosis, Peers};
use ringlab_fifo::Tag;
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::Algorithm;

use crate::operation::Kind;
use crate::operation::{CheckedOp, Spec};

/// A tag is the count, and then these fields.
///
/// | Bytes | Field |
/// |---|---|
/// | 0 to 3 | the sequence number: collectives count for the communicator, and transfers for each pair of ranks |
/// | 4, 5 | the root |
/// | 6 | the kind, in the low half, and the data type |
/// | 7 | the reduction, a bit for each algorithm that the call itself selects, [`ON_STREAM`] and [`TOKEN`] |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) count: u64,
    fields: [u8; 8],
}

/// Marks a message that carries nothing but the signature.
const TOKEN: u8 = 0x80;
/// Marks a call whose data a stream moves.
const ON_STREAM: u8 = 0x40;
/// The first bit of the algorithms.
const SELECTION: u8 = 0x08;
const NIBBLE: u8 = 16;

impl Signature {
    /// A root or a reduction that the call does not use must not count as a disagreement, so it is left out.
    #[inline]
    pub(crate) fn of(op: &CheckedOp, sequence: u32) -> Self {
        let (kind, Spec { count, datatype, op: reduction, root, algorithms, .. }) = (op.kind, op.spec);
        let [s0, s1, s2, s3] = sequence.to_le_bytes();
        let [r0, r1] = if kind.collective().has_root() { (root as u16).to_le_bytes() } else { [0; 2] };
        let reduction = if kind.collective().reduces() { reduction.code() as u8 } else { 0 };
        let selected =
            Algorithm::ALL.into_iter().filter(|&it| algorithms.is_some_and(|selected| selected.contains(it)));
        let selection: u8 = selected.map(|algorithm| SELECTION << algorithm as u8).sum();
        let (what, how) =
            (kind.code() + datatype as u8 * NIBBLE, reduction + selection + u8::from(op.is_on_stream) * ON_STREAM);
        Self { count: count as u64, fields: [s0, s1, s2, s3, r0, r1, what, how] }
    }

    /// The signature in a tag, and whether the message is only a token.
    #[inline]
    pub(crate) fn read(Tag([count, fields]): Tag) -> (Self, bool) {
        let mut fields = fields.to_le_bytes();
        let is_token = fields[7] >= TOKEN;
        fields[7] %= TOKEN;
        (Self { count, fields }, is_token)
    }

    #[inline]
    pub(crate) fn tag(self) -> Tag {
        Tag([self.count, u64::from_le_bytes(self.fields)])
    }

    pub(crate) fn token(mut self) -> Tag {
        self.fields[7] += TOKEN;
        self.tag()
    }

    #[inline]
    pub(crate) fn with_count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    #[inline]
    pub(crate) fn with_sequence(mut self, sequence: u32) -> Self {
        self.fields[..size_of::<u32>()].copy_from_slice(&sequence.to_le_bytes());
        self
    }

    pub(crate) fn sequence(self) -> u32 {
        u64::from_le_bytes(self.fields) as u32
    }

    /// The names of the fields in which two signatures differ.
    fn differences(self, other: Self) -> Vec<&'static str> {
        if self.sequence() != other.sequence() {
            return vec!["which call this is"];
        }
        if self.kind() != other.kind() {
            return vec!["the collective"];
        }
        let fields = [
            ("the count", self.count != other.count),
            ("the data type", self.datatype().map(DataType::code) != other.datatype().map(DataType::code)),
            ("the format of float8, which follows each rank's GPU", self.has_other_float8(other)),
            ("the selection of algorithms", self.selection() != other.selection()),
            ("the reduction", self.reduction() != other.reduction()),
            ("the root", self.root() != other.root()),
        ];
        let names: Vec<_> = fields.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect();
        if names.is_empty() { vec!["whether a GPU stream or the host moves the data"] } else { names }
    }

    /// The call's name and number, without its arguments.
    pub(crate) fn title(self) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{} #{}", self.kind().map_or("an unknown call", Kind::name), self.sequence()))
    }

    fn kind(self) -> Option<Kind> {
        Kind::from_code(self.fields[6] % NIBBLE)
    }

    fn datatype(self) -> Option<DataType> {
        DataType::WITH_FNUZ.get(usize::from(self.fields[6] / NIBBLE)).copied()
    }

    fn has_other_float8(self, other: Self) -> bool {
        self.datatype() != other.datatype()
            && self.datatype().map(DataType::code) == other.datatype().map(DataType::code)
    }

    fn selection(self) -> u8 {
        self.fields[7] % ON_STREAM / SELECTION
    }

    fn reduction(self) -> u8 {
        self.fields[7] % SELECTION
    }

    fn root(self) -> u16 {
        u16::from_le_bytes([self.fields[4], self.fields[5]])
    }
}

/// Reads as `reduce #3 (count 1024, float32, sum, root 0)`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.title().fmt(f)?;
        let Some(kind) = self.kind().filter(|kind| !matches!(kind, Kind::Barrier | Kind::Split)) else { return Ok(()) };
        write!(f, " (count {}, {}", self.count, self.datatype().map_or("an unknown type", DataType::name))?;
        if kind.collective().reduces() {
            write!(f, ", {}", ReduceOp::name_of_code(self.reduction().into()).unwrap_or("an unknown reduction"))?;
        }
        if kind.collective().has_root() {
            write!(f, ", root {}", self.root())?;
        }
        f.write_str(if self.fields[7] >= ON_STREAM { ", on a GPU stream)" } else { ")" })
    }
}

/// A message whose signature is not this rank's.
pub(crate) struct Disagreement {
    pub(crate) ours: Signature,
    pub(crate) peer: usize,
    pub(crate) theirs: Signature,
}

impl Disagreement {
    /// If not, the peer has gone on to a later call, and ranks nearer to the first disagreement can say more.
    pub(crate) fn is_about_one_call(&self) -> bool {
        self.ours.sequence() == self.theirs.sequence()
    }

    pub(crate) fn diagnosis(&self, peers: &Peers) -> Diagnosis {
        let mut sides = [(peers.rank, self.ours), (self.peer, self.theirs)];
        sides.sort_by_key(|(rank, _)| *rank);
        let about = self.ours.differences(self.theirs).join(" and ");
        let [low, high] = sides.map(|(rank, signature)| format!("{} called {signature}", peers.name(rank)));
        let names = [peers.name(self.peer), peers.own_name()];
        Diagnosis::new(Reason::Mismatch, &names, format_args!("ranks disagree about {about}: {low}, and {high}"))
    }
}
