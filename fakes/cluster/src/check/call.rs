//! The checker's model of a communicator, and of one call on that communicator.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use ringlab_reduce::DataType;

use super::Key;
use crate::{Kind, Op, Split, Step, Transfer};

/// The checker's model of a communicator, as one rank sees it.
pub(crate) struct CommModel {
    /// Identifies the communicator. The key is the same on every member.
    pub(crate) key: Key,
    /// The world rank of each member.
    pub(crate) members: Rc<[usize]>,
    pub(crate) rank: usize,
    collectives: usize,
    /// How many sends (`true`) or receives (`false`) this rank has made with each peer.
    messages: BTreeMap<(bool, usize), usize>,
    /// How many earlier shrinks kept each set of ranks, so that equal shrinks get different keys.
    shrinks: BTreeMap<Key, usize>,
}

impl CommModel {
    pub(crate) fn new(key: Key, members: Rc<[usize]>, rank: usize) -> Self {
        Self { key, members, rank, collectives: 0, messages: BTreeMap::new(), shrinks: BTreeMap::new() }
    }

    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    pub(super) fn world_rank(&self) -> usize {
        self.members[self.rank]
    }

    /// Counts a call, and returns the id that every participating rank computes for it.
    pub(super) fn next_match_id(&mut self, call: &Call) -> Key {
        let Some(peer) = call.peer else {
            self.collectives += 1;
            return self.key.with(0).with(self.collectives);
        };
        let sends = call.kind == Kind::Send;
        let number = self.messages.entry((sends, peer)).or_default();
        *number += 1;
        let (from, to) = if sends { (self.rank, peer) } else { (peer, self.rank) };
        self.key.with(1).with(from).with(to).with(*number)
    }

    /// Returns the model of the communicator that a split must give this rank.
    pub(crate) fn split(&self, match_id: Key, split: &Split, step: &Step) -> Option<Self> {
        let color = split.color_of(self.rank);
        let mut ranks: Vec<_> =
            (color..self.size()).filter(|&r| split.color_of(r) == color && step.ranks.contains(r)).collect();
        if split.reverse {
            ranks.reverse();
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank)?;
        Some(Self::new(match_id.with(color), ranks.iter().map(|&rank| self.members[rank]).collect(), rank))
    }

    /// Returns the model of the communicator that a shrink to the step's ranks must give. This rank is one of them.
    pub(crate) fn shrink(&mut self, step: &Step) -> Self {
        let ranks: Vec<_> = (0..self.size()).filter(|&rank| step.ranks.contains(rank)).collect();
        let key = ranks.iter().copied().fold(self.key.with(2), Key::with);
        let count = self.shrinks.entry(key).and_modify(|count| *count += 1).or_default();
        let rank = ranks.partition_point(|&rank| rank < self.rank);
        Self::new(key.with(*count), ranks.iter().map(|&rank| self.members[rank]).collect(), rank)
    }
}

/// The arguments of a call. Arguments that do not apply to the call's kind keep their defaults.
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

    pub(super) fn new(transfer: &Transfer, model: &CommModel) -> Self {
        let (kind, other) = (transfer.kind, transfer.peer.seen_from(model.rank, model.size()));
        if kind == Kind::Barrier {
            return Self::BARRIER;
        }
        Self {
            kind,
            count: transfer.count_on(model.size()) as usize,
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

    /// The arguments on which all ranks of a matched call must agree.
    pub(super) fn signature(self) -> Self {
        Self { kind: if self.kind == Kind::Recv { Kind::Send } else { self.kind }, peer: None, ..self }
    }

    /// The key from which the call's data is generated. It depends on the arguments, so data from a rank with other
    /// arguments never passes the check.
    pub(super) fn data(&self, match_id: Key) -> Key {
        let kind = self.signature().kind.name().bytes().map(usize::from);
        kind.chain([self.count, self.datatype as usize, self.op as usize, self.root]).fold(match_id, Key::with)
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
