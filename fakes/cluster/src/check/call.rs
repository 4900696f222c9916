//! What the checkers know of a communicator, and of one call on it.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use ringlab_reduce::DataType;

use super::Stream;
use crate::{Kind, Op, Split, Step, Transfer};

/// One rank's view of a communicator.
pub(crate) struct Team {
    /// The same on every member, and different for every communicator.
    pub(crate) name: Stream,
    /// The members' ranks in the world.
    pub(crate) members: Rc<[usize]>,
    pub(crate) rank: usize,
    collectives: usize,
    /// How many sends, or receives, there have been from one rank to another.
    messages: BTreeMap<(bool, usize), usize>,
    /// How often each set of ranks has stayed in a shrink.
    shrinks: BTreeMap<Stream, usize>,
}

impl Team {
    pub(crate) fn new(name: Stream, members: Rc<[usize]>, rank: usize) -> Self {
        Self { name, members, rank, collectives: 0, messages: BTreeMap::new(), shrinks: BTreeMap::new() }
    }

    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    pub(super) fn world_rank(&self) -> usize {
        self.members[self.rank]
    }

    /// The name that this call has on every rank which takes part in it.
    pub(super) fn next_meeting(&mut self, call: &Call) -> Stream {
        let Some(peer) = call.peer else {
            self.collectives += 1;
            return self.name.with(0).with(self.collectives);
        };
        let sends = call.kind == Kind::Send;
        let number = self.messages.entry((sends, peer)).or_default();
        *number += 1;
        let (from, to) = if sends { (self.rank, peer) } else { (peer, self.rank) };
        self.name.with(1).with(from).with(to).with(*number)
    }

    /// The communicator that a split must give this rank.
    pub(crate) fn split(&self, meeting: Stream, split: &Split, step: &Step) -> Option<Self> {
        let color = self.rank % split.colors;
        let mut ranks: Vec<_> =
            (color..self.size()).step_by(split.colors).filter(|&r| step.ranks.contains(r)).collect();
        if split.reverse {
            ranks.reverse();
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank)?;
        Some(Self::new(meeting.with(color), ranks.iter().map(|&rank| self.members[rank]).collect(), rank))
    }

    /// The communicator that a shrink to the step's ranks must give this rank, which is one of them.
    pub(crate) fn shrink(&mut self, step: &Step) -> Self {
        let ranks: Vec<_> = (0..self.size()).filter(|&rank| step.ranks.contains(rank)).collect();
        let name = ranks.iter().copied().fold(self.name.with(2), Stream::with);
        let count = self.shrinks.entry(name).and_modify(|count| *count += 1).or_default();
        let rank = ranks.partition_point(|&rank| rank < self.rank);
        Self::new(name.with(*count), ranks.iter().map(|&rank| self.members[rank]).collect(), rank)
    }
}

/// The arguments of a call. Those that its kind does not have keep their defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(super) kind: Kind,
    pub(super) count: usize,
    pub(super) datatype: DataType,
    pub(super) op: Op,
    pub(super) root: usize,
    pub(super) peer: Option<usize>,
    is_split: bool,
}

impl Call {
    const BARRIER: Self = Self {
        kind: Kind::Barrier,
        count: 0,
        datatype: DataType::U8,
        op: Op::Sum,
        root: 0,
        peer: None,
        is_split: false,
    };
    pub(crate) const SPLIT: Self = Self { is_split: true, ..Self::BARRIER };

    pub(super) fn new(transfer: &Transfer, team: &Team) -> Self {
        let (kind, other) = (transfer.kind, transfer.peer.seen_from(team.rank, team.size()));
        if kind == Kind::Barrier {
            return Self::BARRIER;
        }
        Self {
            kind,
            count: transfer.count_on(team.size()) as usize,
            datatype: transfer.datatype,
            op: if kind.reduces() { transfer.op } else { Op::Sum },
            root: if kind.has_root() { other } else { 0 },
            peer: kind.has_peer().then_some(other),
            is_split: false,
        }
    }

    /// A send or a receive of plain bytes.
    pub(super) fn of_bytes(kind: Kind, count: usize, peer: usize) -> Self {
        Self { kind, count, peer: Some(peer), ..Self::BARRIER }
    }

    /// What the ranks of one meeting must agree on.
    pub(super) fn terms(self) -> Self {
        Self { kind: if self.kind == Kind::Recv { Kind::Send } else { self.kind }, peer: None, ..self }
    }

    /// The name of the call's data. Data from a rank that disagrees can never pass for right.
    pub(super) fn data(&self, meeting: Stream) -> Stream {
        let kind = self.terms().kind.name().bytes().map(usize::from);
        kind.chain([self.count, self.datatype as usize, self.op as usize, self.root]).fold(meeting, Stream::with)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, count, datatype, .. } = *self;
        match kind {
            Kind::Barrier => f.write_str(if self.is_split { "split" } else { "barrier" })?,
            _ if kind.reduces() => write!(f, "{kind} ({}) of {count} {datatype}", self.op.name())?,
            _ => write!(f, "{kind} of {count} {datatype}")?,
        }
        match self.peer {
            Some(peer) => write!(f, " {} rank {peer}", if kind == Kind::Send { "to" } else { "from" }),
            None if kind.has_root() => write!(f, " with root {}", self.root),
            None => Ok(()),
        }
    }
}
