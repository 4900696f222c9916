//! What ranks must agree on about a call. Every message carries it as its tag.

use std::fmt;

use ringlab_base::Reason;
use ringlab_fifo::Tag;
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::{Algorithm, Collective};

use crate::control::Verdict;
use crate::job::Job;
use crate::operation::Spec;
use crate::roster::Roster;

/// Which call it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Collective(Collective),
    AllToAllV,
    Barrier,
    Split,
    Transfer,
}

const OTHER_KINDS: [Kind; 4] = [Kind::AllToAllV, Kind::Barrier, Kind::Split, Kind::Transfer];

impl Kind {
    /// The collective whose schedule and settings serve it.
    pub(crate) fn collective(self) -> Collective {
        match self {
            Self::Collective(collective) => collective,
            Self::AllToAllV => Collective::AllToAll,
            Self::Barrier => Collective::AllReduce,
            Self::Split => Collective::AllGather,
            Self::Transfer => Collective::SendRecv,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Collective(collective) => collective.name(),
            Self::AllToAllV => "all-to-all-v",
            Self::Barrier => "barrier",
            Self::Split => "split",
            Self::Transfer => "transfer",
        }
    }

    #[inline]
    fn code(self) -> u8 {
        match self {
            Self::Collective(collective) => collective.code(),
            other => (Collective::ALL.len() + OTHER_KINDS.iter().take_while(|kind| **kind != other).count()) as u8,
        }
    }

    fn from_code(code: u8) -> Option<Self> {
        Collective::ALL.map(Self::Collective).into_iter().chain(OTHER_KINDS).nth(code.into())
    }
}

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
    pub(crate) fn of(job: &Job, sequence: u32) -> Self {
        let (kind, Spec { count, datatype, op, root, algorithms, .. }) = (job.kind, job.spec);
        let [s0, s1, s2, s3] = sequence.to_le_bytes();
        let [r0, r1] = if kind.collective().has_root() { (root as u16).to_le_bytes() } else { [0; 2] };
        let op = if kind.collective().reduces() { op.code() as u8 } else { 0 };
        let selected =
            Algorithm::ALL.into_iter().filter(|&it| algorithms.is_some_and(|selected| selected.contains(it)));
        let selection: u8 = selected.map(|algorithm| SELECTION << algorithm as u8).sum();
        let (what, how) = (kind.code() + datatype as u8 * NIBBLE, op + selection + u8::from(job.is_shadow) * ON_STREAM);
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
            ("the reduction", self.op() != other.op()),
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

    fn op(self) -> u8 {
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
            write!(f, ", {}", ReduceOp::name_of_code(self.op().into()).unwrap_or("an unknown reduction"))?;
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

    pub(crate) fn verdict(&self, roster: &Roster) -> Verdict {
        let mut sides = [(roster.rank, self.ours), (self.peer, self.theirs)];
        sides.sort_by_key(|(rank, _)| *rank);
        let about = self.ours.differences(self.theirs).join(" and ");
        let [low, high] = sides.map(|(rank, signature)| format!("{} called {signature}", roster.name(rank)));
        let names = [roster.name(self.peer), roster.own_name()];
        Verdict::new(Reason::Mismatch, &names, format_args!("ranks disagree about {about}: {low}, and {high}"))
    }
}
