//! The control plane: sockets between ranks, over which they set up connections and learn each other's fate.
//!
//! A rank has sockets to its ring neighbours and to every peer that it exchanges data with. A peer that dies or leaves
//! fails only those who wait for it, so a program may exit as soon as its own last call has returned. The first rank
//! to fail sends a diagnosis along every socket, and so all ranks end with the same cause.

mod departure;
mod liveness;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ringlab_base::os::{Address, Interface, Watch};
use ringlab_base::{Context, Error, Reason, Result};

use self::departure::Departure;
pub use self::liveness::{Stall, Wait};
use crate::diagnosis::Diagnosis;
use crate::endpoint::Endpoint;
use crate::message::{Message, PeerMessage};
use crate::peers::{Peers, local_address};
use crate::process::ProcessComms;
use crate::secret::Secret;
use crate::settings::Timeouts;
use crate::socket::{Close, Frame, REDIAL_TIME, SocketId, SocketSet};

/// No rank sends so many messages ahead, so a peer that does is broken.
const UNREAD_MAX: usize = 65_536;

#[derive(Default)]
struct PeerState {
    /// Two, if both sides dialled at once. Messages go on the first, so that they stay in order.
    sockets: Vec<SocketId>,
    /// Whether the peer has said hello, and so would also say why it goes.
    said_hello: bool,
    /// Messages that wait for a socket.
    backlog: Vec<Frame>,
    /// Messages from the peer that the engine has not taken, oldest first.
    unread: VecDeque<PeerMessage>,
    /// How many messages have been posted to the peer's engine, and how many have come from it.
    posted: u64,
    received: u64,
    departure: Option<Departure>,
    /// The failure of another of the peer's communicators, which explains why it stays away or goes.
    other_failure: Option<Diagnosis>,
    /// When the peer said that it had revoked the communicator.
    revoked_at: Option<Duration>,
}

/// One rank's control plane.
pub struct Control {
    context: Context,
    timeouts: Timeouts,
    /// All ranks of the communicator.
    pub peers: Peers,
    /// The number by which profilers and [`ProcessComms`] tell communicators apart.
    pub number: u64,
    process: Arc<ProcessComms>,
    /// How many communicators of this process had failed when this one's last call began.
    failures_before_call: u64,
    /// How many had failed when the peers were last told of such a failure, unless that has been taken back.
    failures_sent: Option<u64>,
    is_revoked: bool,
    interface: Interface,
    sockets: SocketSet,
    states: BTreeMap<usize, PeerState>,
    /// What the peers' observers have sent, oldest first.
    for_observer: VecDeque<(usize, Vec<u8>)>,
    peer_of: BTreeMap<SocketId, usize>,
    redial: Option<Duration>,
    /// How long to wait before the next dial. It doubles each time that a listener is busy.
    redial_pause: Duration,
    /// When to look again at peers that were lost.
    recheck_time: Option<Duration>,
    liveness: liveness::Liveness,
    /// This rank's error, and what the others are told.
    failure: Option<(Error, Diagnosis)>,
    /// Set whenever what a driver must watch may have changed.
    has_changed: bool,
}

impl Control {
    /// The control plane of a rank that has met its peers.
    pub fn new(
        context: &Context,
        process: &Arc<ProcessComms>,
        timeouts: Timeouts,
        peers: Peers,
        endpoint: Endpoint,
    ) -> Self {
        let Endpoint { interface, sockets, .. } = endpoint;
        Self {
            context: context.clone(),
            timeouts,
            peers,
            number: sockets.credentials.secret().public_number(),
            process: process.clone(),
            failures_before_call: process.failures(),
            failures_sent: None,
            is_revoked: false,
            interface,
            sockets,
            states: BTreeMap::new(),
            for_observer: VecDeque::new(),
            peer_of: BTreeMap::new(),
            redial: None,
            redial_pause: REDIAL_TIME,
            recheck_time: None,
            liveness: liveness::Liveness::default(),
            failure: None,
            has_changed: true,
        }
    }

    /// The communicator's secret.
    pub fn secret(&self) -> Secret {
        self.sockets.credentials.secret()
    }

    /// The communicator's error, once it has one.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }

    /// What the other ranks are told of the communicator's error.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        self.failure.as_ref().map(|(_, diagnosis)| diagnosis)
    }

    /// Fails the communicator for a reason of this rank's own, unless it has failed already. Gives its error.
    pub fn fail(&mut self, error: Error) -> Error {
        let diagnosis = Diagnosis::of(self.peers.own_name(), &error);
        self.fail_with(error, diagnosis)
    }

    /// Fails the communicator for a reason that holds on every rank, unless it has failed already. Gives its error.
    #[track_caller]
    pub fn fail_by(&mut self, diagnosis: Diagnosis) -> Error {
        self.fail_with(diagnosis.error(), diagnosis)
    }

    /// Fails the communicator because this rank has aborted it, unless it has failed already.
    pub fn abort(&mut self, error: Error) {
        let own = self.peers.own_name();
        let aborted = || Diagnosis::new(Reason::Left, &[own], format_args!("{own} aborted the communicator"));
        self.announce(error, self.other_failure().unwrap_or_else(aborted));
    }

    /// Says goodbye. An abort that follows another communicator's failure passes that on, as it is the true cause.
    pub fn leave(&mut self, aborted: bool) {
        match self.other_failure().filter(|_| aborted) {
            Some(diagnosis) => drop(self.announce(diagnosis.error(), diagnosis)),
            None => {
                self.has_changed = true;
                for (&socket, peer) in &self.peer_of {
                    self.sockets.send(socket, &Message::Leave { aborted, posted: self.states[peer].posted });
                }
            }
        }
    }

    /// Tells the peers that this rank will move no more data.
    pub fn revoke(&mut self) {
        self.is_revoked = true;
        self.broadcast(&Message::Revoked);
    }

    /// A call begins, so whatever has failed elsewhere no longer keeps this rank away.
    #[inline]
    pub fn begin_call(&mut self) {
        self.set_in_call(true);
        if self.failures_before_call != self.process.failures() {
            self.take_back_other_failure();
        }
    }

    /// As [`Self::begin_call`], for a call on a stream. Within a grace of a failure, the program may have made it before that.
    pub fn begin_relayed_call(&mut self) {
        self.set_in_call(true);
        if self.failures_before_call != self.process.failures()
            && self.context.os().clock.now() >= self.process.failure_time() + self.timeouts.grace
        {
            self.take_back_other_failure();
        }
    }

    #[cold]
    fn take_back_other_failure(&mut self) {
        self.failures_before_call = self.process.failures();
        self.failures_sent.take().into_iter().for_each(|_| self.broadcast(&Message::OtherFailure(None)));
    }

    /// Fails the communicator with one error for this rank and another for the rest, unless it has failed already.
    pub fn fail_with(&mut self, error: Error, diagnosis: Diagnosis) -> Error {
        if self.failure.is_none() {
            self.process.note_failure(&self.context, &diagnosis);
        }
        self.announce(error, diagnosis)
    }

    fn announce(&mut self, error: Error, diagnosis: Diagnosis) -> Error {
        if self.failure.is_none() {
            self.broadcast(&Message::Failed(diagnosis.clone()));
        }
        self.failure.get_or_insert((error, diagnosis)).0.clone()
    }

    /// The failure of another communicator of this process, if there has been one since this one's last call began.
    fn other_failure(&self) -> Option<Diagnosis> {
        let has_other_failed = self.failure.is_none() && self.process.failures() != self.failures_before_call;
        has_other_failed.then(|| self.process.last_failure()).flatten()
    }

    fn send_other_failure(&mut self) {
        let failures = self.process.failures();
        if self.failures_sent != Some(failures)
            && let Some(other_failure) = self.other_failure()
        {
            self.failures_sent = Some(failures);
            self.broadcast(&Message::OtherFailure(Some(other_failure)));
        }
    }

    /// Whether every message has been handed to the system.
    pub fn is_flushed(&self) -> bool {
        self.sockets.is_flushed()
    }

    /// Sends a message to a peer's engine. Messages to one peer arrive in order.
    pub fn post(&mut self, peer: usize, mut message: PeerMessage) {
        let segment = message.segment().and_then(Option::take);
        self.states.entry(peer).or_default().posted += 1;
        self.send_frame(peer, Frame::new(&Message::Peer(message), segment));
    }

    /// Takes the oldest unread message of a peer that `is_wanted` accepts. The others stay in the queue.
    pub fn take(&mut self, peer: usize, is_wanted: &dyn Fn(&PeerMessage) -> bool) -> Option<PeerMessage> {
        let unread = &mut self.states.get_mut(&peer)?.unread;
        unread.remove(unread.iter().position(is_wanted)?)
    }

    /// Sends bytes to a peer's observer. They arrive in order.
    pub fn post_for_observer(&mut self, peer: usize, bytes: Vec<u8>) {
        self.send(peer, &Message::Observer(bytes));
    }

    /// Takes the oldest message that an observer has sent, with its peer.
    pub fn take_for_observer(&mut self) -> Option<(usize, Vec<u8>)> {
        self.for_observer.pop_front()
    }

    /// Makes sure of a socket to a peer, so that its going is noticed.
    pub fn watch(&mut self, peer: usize) {
        self.deliver(peer);
    }

    /// Does whatever is due, and says whether there was anything.
    pub fn service(&mut self) -> bool {
        let moved = self.sockets.progress().unwrap_or_else(|error| {
            let first = self.failure.is_none();
            self.fail(error);
            first
        });
        while let Some((socket, event)) = self.sockets.next_event() {
            match event {
                Ok(message) => self.on_message(socket, message),
                Err(end) => self.on_end(socket, end),
            }
        }
        self.send_other_failure();
        let now = self.context.os().clock.now();
        if self.redial.take_if(|time| *time <= now).is_some() {
            let waiting: Vec<_> =
                self.states.iter().filter(|(_, peer)| !peer.backlog.is_empty()).map(|(rank, _)| *rank).collect();
            waiting.into_iter().for_each(|peer| self.deliver(peer));
        }
        if self.recheck_time.take_if(|time| *time <= now).is_some() {
            self.recheck_lost_peers();
        }
        self.count_answers(now);
        if let Some(time) = self.deadline() {
            self.context.os().clock.wake_at(time);
        }
        self.has_changed |= moved;
        moved
    }

    /// What a driver must watch in order to know when [`Self::service`] is due, and the time by which it is due anyway.
    pub fn watches(&self, watches: &mut Vec<Watch>) -> Option<Duration> {
        self.sockets.watches(watches).into_iter().chain(self.deadline()).min()
    }

    /// Whether the watches may have changed since the last time that this was asked.
    #[inline]
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    fn deadline(&self) -> Option<Duration> {
        [self.redial, self.recheck_time, self.liveness.deadline()].into_iter().flatten().min()
    }

    fn send(&mut self, peer: usize, message: &Message) {
        self.send_frame(peer, Frame::new(message, None));
    }

    fn send_frame(&mut self, peer: usize, frame: Frame) {
        self.states.entry(peer).or_default().backlog.push(frame);
        self.deliver(peer);
    }

    fn broadcast(&mut self, message: &Message) {
        self.has_changed = true;
        for &socket in self.peer_of.keys() {
            self.sockets.send(socket, message);
        }
    }

    /// Hands a peer's backlog to its socket, dialling one if there is none.
    fn deliver(&mut self, rank: usize) {
        self.has_changed = true;
        let peer = self.states.entry(rank).or_default();
        if peer.departure.is_some() {
            return peer.backlog.clear();
        }
        if peer.sockets.is_empty() {
            self.dial(rank);
        }
        let peer = self.states.entry(rank).or_default();
        if let Some(socket) = peer.sockets.first().and_then(|&id| self.sockets.socket(id)) {
            peer.backlog.drain(..).for_each(|frame| socket.send_frame(frame));
        }
    }

    fn address_of(&self, rank: usize) -> Address {
        let info = self.peers.infos[rank];
        match self.peers.is_local(rank) {
            true => local_address(info.local_name),
            false => Address::Tcp(self.interface.route_to(info.address)),
        }
    }

    fn dial(&mut self, rank: usize) {
        match self.sockets.dial(&self.address_of(rank)) {
            Ok(Some(socket)) => self.say_hello(socket, rank),
            Ok(None) if self.redial.is_some() => {}
            Ok(None) => {
                self.redial = Some(self.context.os().clock.now() + self.redial_pause);
                self.redial_pause = (self.redial_pause * 2).min(self.timeouts.grace / 4);
            }
            Err(end) => self.on_loss(rank, None, end),
        }
    }

    fn say_hello(&mut self, socket: SocketId, rank: usize) {
        self.peer_of.insert(socket, rank);
        self.states.entry(rank).or_default().sockets.push(socket);
        self.sockets.send(socket, &Message::Hello { rank: self.peers.rank });
        if let Some((_, diagnosis)) = &self.failure {
            self.sockets.send(socket, &Message::Failed(diagnosis.clone()));
        } else if self.failures_sent.is_some() {
            self.sockets.send(socket, &Message::OtherFailure(self.other_failure()));
        }
        if self.is_revoked {
            self.sockets.send(socket, &Message::Revoked);
        }
    }

    fn on_message(&mut self, socket: SocketId, message: Message) {
        if let Message::Hello { rank } = message
            && rank < self.peers.infos.len()
            && !self.peer_of.contains_key(&socket)
        {
            self.say_hello(socket, rank);
        }
        let Some(&peer) = self.peer_of.get(&socket) else { return };
        match message {
            Message::Hello { .. } => self.on_hello(peer, socket),
            Message::Observer(bytes) => self.for_observer.push_back((peer, bytes)),
            Message::Peer(message) => self.on_peer_message(peer, socket, message),
            Message::Failed(diagnosis) => drop(self.fail_by(diagnosis)),
            Message::Leave { aborted, posted } => self.on_leave(peer, aborted, posted),
            Message::OtherFailure(other_failure) => self.states.entry(peer).or_default().other_failure = other_failure,
            Message::Revoked => self.states.entry(peer).or_default().revoked_at = Some(self.context.os().clock.now()),
            other => self.on_liveness_message(peer, other),
        }
    }

    fn on_peer_message(&mut self, peer: usize, socket: SocketId, mut message: PeerMessage) {
        if let Some(segment) = message.segment() {
            *segment = self.sockets.socket(socket).and_then(|socket| socket.take_segment());
            if segment.is_none() {
                return drop(
                    self.fail(Error::system("receiving shared memory", "no descriptor came; is ulimit -n too low?")),
                );
            }
        }
        let known = self.states.entry(peer).or_default();
        known.received += 1;
        match &mut known.unread {
            unread if unread.len() < UNREAD_MAX => unread.push_back(message),
            _ => self.on_garbled(peer),
        }
    }

    fn on_end(&mut self, socket: SocketId, end: Close) {
        match (self.peer_of.remove(&socket), end) {
            (Some(peer), end) => {
                self.states.entry(peer).or_default().sockets.retain(|&other| other != socket);
                self.on_loss(peer, Some(socket), end);
            }
            (None, Close::Broken(error)) => drop(self.fail(Error::system("greeting a new connection", error))),
            (None, _) => {}
        }
    }

    fn on_garbled(&mut self, peer: usize) {
        let (name, own) = (self.peers.name(peer), self.peers.own_name());
        let cause = format!("{name} sent a control message that makes no sense to {own}");
        self.fail_by(Diagnosis::new(Reason::Disconnected, &[name, own], cause));
    }
}
