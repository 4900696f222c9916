//! What the two ends of a connection share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::env::PluginEnv;
use crate::link::{Link, LinkAddress, Progress};

/// The lab's connections that have a listener, by the listener's number in the handle.
#[derive(Default)]
pub(crate) struct Listeners(pub(crate) Mutex<BTreeMap<u64, Arc<Mutex<Connection>>>>);

/// The addresses that the lab's listeners have had. A handle with any other is from another process.
#[derive(Default)]
pub(crate) struct OwnAddresses(pub(crate) Mutex<BTreeSet<LinkAddress>>);

#[derive(Default)]
pub(crate) struct Connection {
    /// The way to the other end, if that is in another real process.
    pub(crate) link: Option<Link>,
    pub(crate) receiver: usize,
    /// The sender's rank, which is known from the first call of `connect`.
    pub(crate) sender: Option<usize>,
    pub(crate) waits_for_receiver: bool,
    pub(crate) is_accepting: bool,
    /// When the receiver learns that the sender has connected.
    pub(crate) connected_at: Option<Duration>,
    /// Whether the sender must be woken when the receiver does something.
    pub(crate) sender_is_blocked: bool,
    pub(crate) sender_is_gone: bool,
    pub(crate) receiver_is_gone: bool,
    /// For each posted receive, the tags that have no send yet. This is used only with `waits_for_receiver`.
    pub(crate) wanted: VecDeque<SmallVec<[i32; 4]>>,
    pub(crate) messages: VecDeque<Message>,
}

pub(crate) struct Message {
    pub(crate) tag: i32,
    pub(crate) bytes: Vec<u8>,
    pub(crate) arrives_at: Duration,
}

impl Connection {
    /// Clears `sender_is_blocked`, and returns the sender's rank if the sender must be woken.
    pub(crate) fn unblock_sender(&mut self) -> Option<usize> {
        self.sender.filter(|_| std::mem::take(&mut self.sender_is_blocked))
    }

    /// Takes messages from the link, if there is one, until one has this tag or no more have come.
    pub(crate) fn fetch(&mut self, env: &PluginEnv, tag: i32) {
        while let Some(link) = &mut self.link
            && self.messages.iter().all(|message| message.tag != tag)
        {
            match link.receive() {
                Progress::None => return,
                Progress::Some => {
                    env.wake_soon(self.receiver);
                    return;
                }
                Progress::Done((tag, bytes)) => {
                    self.messages.push_back(Message { tag, bytes, arrives_at: env.wake_soon(self.receiver) });
                }
                Progress::PeerIsGone => (self.link, self.sender_is_gone) = (None, true),
            }
        }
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
