//! The operations, of which each call is a list.

use std::sync::Arc;

use ringlab_gpu::DeviceAddress;
use serde::{Deserialize, Serialize};

use crate::WindowId;

/// A place in one rank's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The rank.
    pub rank: usize,
    /// The window.
    pub window: WindowId,
    /// The offset in bytes.
    pub offset: usize,
}

impl Target {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// How far an operation has come when the next one starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// Nowhere. Its local buffer is in use until the next [`Op::Quiet`].
    Deferred,
    /// Its local buffer is free, or holds the result.
    Local,
    /// It has also taken effect at the target.
    Remote,
}

/// What an atomic operation does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names are OpenSHMEM's")]
pub enum Update {
    /// It only reads.
    None,
    Set(u64),
    Add(u64),
    And(u64),
    Or(u64),
    Xor(u64),
    CompareSwap {
        expected: u64,
        value: u64,
    },
}

/// An atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Atomic {
    /// What it does.
    pub update: Update,
    /// Whether the word has 8 bytes, and not 4.
    pub is_wide: bool,
    /// Whether the old value is the result of the call. The operation then completes remotely.
    pub fetches: bool,
}

impl Atomic {
    pub(crate) const LOAD: Self = Self { update: Update::None, is_wide: true, fetches: true };

    pub(crate) fn bytes(self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    /// The new value of the word, if it gets one. A word of 4 bytes takes the lower half.
    pub(crate) fn updated(self, old: u64) -> Option<u64> {
        match self.update {
            Update::None => None,
            Update::Set(value) => Some(value),
            Update::Add(value) => Some(old.wrapping_add(value)),
            Update::And(value) => Some(old & value),
            Update::Or(value) => Some(old | value),
            Update::Xor(value) => Some(old ^ value),
            Update::CompareSwap { expected, value } => {
                (old == if self.is_wide { expected } else { u64::from(expected as u32) }).then_some(value)
            }
        }
    }
}

/// How a wait compares its word with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Comparison {
    Equal,
    NotEqual,
    Greater,
    AtLeast,
    Less,
    AtMost,
}

impl Comparison {
    /// Every comparison, in the order of rocSHMEM's numbers.
    pub const ALL: [Self; 6] = [Self::Equal, Self::NotEqual, Self::Greater, Self::AtLeast, Self::Less, Self::AtMost];

    pub(crate) fn holds(self, word: u64, value: u64) -> bool {
        match self {
            Self::Equal => word == value,
            Self::NotEqual => word != value,
            Self::Greater => word > value,
            Self::AtLeast => word >= value,
            Self::Less => word < value,
            Self::AtMost => word <= value,
        }
    }

    pub(crate) fn symbol(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }
}

/// Some ranks that synchronise with each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Team {
    /// The same on all members, and another for each team.
    pub key: u64,
    /// The ranks, in the team's order.
    pub members: Arc<[usize]>,
}

/// One step of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Op {
    /// Writes local memory to a window.
    Put { to: Target, from: DeviceAddress, bytes: usize, completion: Completion },
    /// Reads a window into local memory.
    Get { to: DeviceAddress, from: Target, bytes: usize, completion: Completion },
    /// Changes or reads an aligned word.
    Atomic { at: Target, atomic: Atomic, completion: Completion },
    /// Waits until an 8-byte word of this rank compares so with `value`. Only `sender` writes it, if there is one.
    Wait { at: Target, comparison: Comparison, value: u64, sender: Option<usize> },
    /// NCCL's signal. It arrives after all earlier puts to the peer.
    Signal { peer: usize, index: usize },
    /// Waits for `count` more of a peer's signals than earlier such waits have.
    WaitSignal { peer: usize, index: usize, count: u64 },
    /// Clears memory of this rank.
    Zero { at: Target, bytes: usize },
    /// Has earlier puts and atomics land before later ones to the same rank.
    Fence,
    /// Completes every earlier operation. `is_barrier` says that a sync of all ranks follows.
    Quiet { is_barrier: bool },
    /// Waits until all members have come to the same sync. They must give the same `signature`, which completes "calls".
    Sync { team: Team, signature: String },
}
