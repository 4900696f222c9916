//! What the two ends of a connection share.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

/// The lab's connections that are being listened for, by the number in their handle.
#[derive(Default)]
pub(crate) struct Fabric(pub(crate) Mutex<BTreeMap<u64, Arc<Mutex<Wire>>>>);

#[derive(Default)]
pub(crate) struct Wire {
    pub(crate) receiver: usize,
    /// Known from the first call of `connect`.
    pub(crate) sender: Option<usize>,
    pub(crate) waits_for_receiver: bool,
    pub(crate) is_accepting: bool,
    /// When the receiver learns that the sender has connected.
    pub(crate) connected_at: Option<Duration>,
    /// Whether the sender must be woken when the receiver does something.
    pub(crate) sender_is_blocked: bool,
    pub(crate) sender_is_gone: bool,
    pub(crate) receiver_is_gone: bool,
    /// The tags that each posted receive still lacks a send for, if sends wait for that.
    pub(crate) wanted: VecDeque<SmallVec<[i32; 4]>>,
    pub(crate) messages: VecDeque<Message>,
}

pub(crate) struct Message {
    pub(crate) tag: i32,
    pub(crate) bytes: Vec<u8>,
    pub(crate) arrives_at: Duration,
}

impl Wire {
    /// The sender's rank, if it has to be woken.
    pub(crate) fn unblock_sender(&mut self) -> Option<usize> {
        self.sender.filter(|_| std::mem::take(&mut self.sender_is_blocked))
    }

    /// Pairs a send with the oldest receive that is not full.
    pub(crate) fn claim(&mut self, tag: i32) {
        if let Some(tags) = self.wanted.front_mut()
            && let Some(position) = tags.iter().position(|&wanted| wanted == tag)
        {
            tags.remove(position);
        }
        self.wanted.pop_front_if(|tags| tags.is_empty());
    }
}
