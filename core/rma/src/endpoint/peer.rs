//! Sending messages, and knowing which of them have been served.

use std::collections::VecDeque;

use super::Endpoint;
use crate::message::{Message, Request};

/// A put waits while so many messages have yet to leave for its target.
const OUTBOX_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Peer {
    pub(super) outbox: VecDeque<Vec<u8>>,
    pub(super) sent: u64,
    pub(super) received: u64,
    /// Whether the peer has had a request that only a quiet completes, and which is not known to have been served.
    pub(super) is_unflushed: bool,
    /// The last flush, if no such request has followed it.
    pub(super) last_flush: Option<u64>,
}

impl Endpoint {
    pub(super) fn send(&mut self, rank: usize, message: Message) {
        if rank == self.rank {
            return self.inbox.push_back((rank, message));
        }
        let peer = self.peers.entry(rank).or_default();
        peer.sent += 1;
        peer.outbox.push_back(postcard::to_allocvec(&message).expect("every message can be encoded"));
    }

    pub(super) fn send_request(&mut self, rank: usize, request: Request) {
        if request.id.is_none() || request.trace.as_ref().is_some_and(|trace| !trace.is_blocking) {
            let peer = self.peers.entry(rank).or_default();
            (peer.is_unflushed, peer.last_flush) = (true, None);
        }
        self.send(rank, Message::Request(request));
    }

    pub(super) fn send_all(&mut self, requests: Vec<(usize, Request)>) {
        requests.into_iter().for_each(|(rank, request)| self.send_request(rank, request));
    }

    /// Makes the number of a reply, which the lane's current operation then waits for.
    pub(super) fn expect_reply(&mut self, lane: usize, rank: usize) -> u64 {
        self.requests += 1;
        let id = self.requests;
        self.call(lane).step.awaited.push((rank, id));
        id
    }

    pub(super) fn has_room(&self, rank: usize) -> bool {
        self.peers.get(&rank).is_none_or(|peer| peer.outbox.len() < OUTBOX_MAX)
    }

    /// Whether an operation may use a rank's memory directly. It must not overtake a message, nor escape the checks.
    #[inline]
    pub(super) fn may_go_directly(&self, rank: usize) -> bool {
        self.checks.is_none() && self.peers.get(&rank).is_none_or(|peer| !peer.is_unflushed)
    }

    /// Sends what has been held for long enough, and says whether there was anything.
    pub(super) fn release_overdue(&mut self) -> bool {
        let is_in_sync = self.running().any(|call| call.ops.front().is_some_and(|(_, key)| key.is_some()));
        let Some(checks) = &mut self.checks else { return false };
        let overdue = checks.delay.release_overdue(self.context.os().clock.now(), is_in_sync);
        let has_any = !overdue.is_empty();
        self.send_all(overdue);
        has_any
    }
}
