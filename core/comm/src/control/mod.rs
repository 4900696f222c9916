//! The control plane: links between ranks, over which they set up connections and learn each other's fate.
//!
//! A rank has links to its ring neighbours and to every peer that it exchanges data with. A peer that dies or leaves
//! fails only those who wait for it, so a program may exit as soon as its own last call has returned. The first rank
//! to fail sends a verdict along every link, and so all ranks end with the same cause.

mod departure;
mod handshake;
mod hub;
mod link;
mod liveness;
mod message;
mod siblings;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ringlab_base::os::{Address, Interface, Segment, Watch};
use ringlab_base::{Context, Error, Reason, Result};

pub(crate) use handshake::Credentials;
pub(crate) use hub::{Hub, LinkId};
pub(crate) use link::{End, Frame};
pub(crate) use liveness::{Stall, Wait};
pub(crate) use message::{Entry, Message};
pub(crate) use siblings::Siblings;
pub(crate) use verdict::Verdict;

use self::departure::Departure;
use crate::connections::Channel;
use crate::platform::Platform;
use crate::roster::{Roster, local_address};
use crate::settings::Patience;

/// How long to leave a listener with a full backlog alone.
pub(crate) const REDIAL_TIME: Duration = Duration::from_millis(10);

/// A receiver's half of a new connection.
pub(crate) enum Offer {
    Segment(Box<dyn Segment>),
    Handle(Vec<u8>),
}

#[derive(Default)]
struct Peer {
    /// Two, if both sides dialled at once. Messages go on the first, so that they stay in order.
    links: Vec<LinkId>,
    /// Whether it has said hello, and so would also say why it goes.
    greeted: bool,
    /// Messages that wait for a link.
    backlog: Vec<Frame>,
    departure: Option<Departure>,
    /// The failure of another of its communicators, which explains it if it stays away or goes.
    excuse: Option<Verdict>,
    /// When it said that it had revoked the communicator.
    revoked_at: Option<Duration>,
}

pub(crate) struct Control {
    context: Context,
    patience: Patience,
    pub(crate) roster: Roster,
    /// The number by which profilers and [`Siblings`] tell communicators apart.
    pub(crate) number: u64,
    siblings: Arc<Siblings>,
    /// How many communicators of this process had failed when this one's last call began.
    failures_before_call: u64,
    /// How many had when the peers were last sent an excuse, unless that has been taken back.
    failures_excused: Option<u64>,
    is_revoked: bool,
    interface: Interface,
    hub: Hub,
    peers: BTreeMap<usize, Peer>,
    peer_of: BTreeMap<LinkId, usize>,
    offers: BTreeMap<(usize, Channel), Offer>,
    redial: Option<Duration>,
    /// It doubles each time that a listener is busy.
    redial_pause: Duration,
    /// When to look again at peers that have said hello since they were lost.
    second_look: Option<Duration>,
    liveness: liveness::Liveness,
    /// This rank's error, and what the others are told.
    failure: Option<(Error, Verdict)>,
    /// Set whenever what a driver must watch may have changed.
    stirred: bool,
}

impl Control {
    pub(crate) fn new(platform: &Platform, patience: Patience, roster: Roster, interface: Interface, hub: Hub) -> Self {
        Self {
            context: platform.context().clone(),
            patience,
            roster,
            number: hub.credentials.secret().public_number(),
            siblings: platform.siblings().clone(),
            failures_before_call: platform.siblings().failures(),
            failures_excused: None,
            is_revoked: false,
            interface,
            hub,
            peers: BTreeMap::new(),
            peer_of: BTreeMap::new(),
            offers: BTreeMap::new(),
            redial: None,
            redial_pause: REDIAL_TIME,
            second_look: None,
            liveness: liveness::Liveness::default(),
            failure: None,
            stirred: true,
        }
    }

    pub(crate) fn secret(&self) -> crate::secret::Secret {
        self.hub.credentials.secret()
    }

    /// The communicator's error, once it has one.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }

    /// What the other ranks are told of that error.
    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        self.failure.as_ref().map(|(_, verdict)| verdict)
    }

    /// Fails the communicator for a reason of this rank's own, unless it has failed already. Gives its error.
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        let verdict = Verdict::of(self.roster.own_name(), &error);
        self.fail_with(error, verdict)
    }

    /// Fails the communicator for a reason that holds on every rank, unless it has failed already. Gives its error.
    #[track_caller]
    pub(crate) fn conclude(&mut self, verdict: Verdict) -> Error {
        self.fail_with(verdict.error(), verdict)
    }

    /// Fails the communicator because this rank has aborted it, unless it has failed already.
    pub(crate) fn abort(&mut self, error: Error) {
        let own = self.roster.own_name();
        let aborted = || Verdict::new(Reason::Left, &[own], format_args!("{own} aborted the communicator"));
        self.announce(error, self.excuse().unwrap_or_else(aborted));
    }

    /// Says goodbye. An abort that follows another communicator's failure passes that on, as it is the true cause.
    pub(crate) fn leave(&mut self, aborted: bool) {
        match self.excuse().filter(|_| aborted) {
            Some(verdict) => drop(self.announce(verdict.error(), verdict)),
            None => self.tell_all(&Message::Leave { aborted }),
        }
    }

    pub(crate) fn revoke(&mut self) {
        self.is_revoked = true;
        self.tell_all(&Message::Revoked);
    }

    /// A call begins, so whatever has failed elsewhere no longer keeps this rank away.
    #[inline]
    pub(crate) fn begin_call(&mut self) {
        self.set_in_call(true);
        self.failures_before_call = self.siblings.failures();
        if self.failures_excused.take().is_some() {
            self.tell_all(&Message::Excuse(None));
        }
    }

    /// Fails the communicator with one error for this rank and another for the rest, unless it has failed already.
    pub(crate) fn fail_with(&mut self, error: Error, verdict: Verdict) -> Error {
        if self.failure.is_none() {
            self.siblings.note_failure(&verdict);
        }
        self.announce(error, verdict)
    }

    fn announce(&mut self, error: Error, verdict: Verdict) -> Error {
        if self.failure.is_none() {
            self.tell_all(&Message::Verdict(verdict.clone()));
        }
        self.failure.get_or_insert((error, verdict)).0.clone()
    }

    /// The failure of another communicator of this process, if there has been one since this one's last call began.
    fn excuse(&self) -> Option<Verdict> {
        let is_excused = self.failure.is_none() && self.siblings.failures() != self.failures_before_call;
        is_excused.then(|| self.siblings.last_failure()).flatten()
    }

    fn send_excuse(&mut self) {
        let failures = self.siblings.failures();
        if self.failures_excused != Some(failures)
            && let Some(excuse) = self.excuse()
        {
            self.failures_excused = Some(failures);
            self.tell_all(&Message::Excuse(Some(excuse)));
        }
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.hub.is_flushed()
    }

    pub(crate) fn offer(&mut self, peer: usize, channel: Channel, offer: Offer) {
        self.send_frame(
            peer,
            match offer {
                Offer::Segment(segment) => Frame::new(&Message::OfferSegment(channel), Some(segment)),
                Offer::Handle(handle) => Frame::new(&Message::OfferHandle(channel, handle), None),
            },
        );
    }

    pub(crate) fn take_offer(&mut self, peer: usize, channel: Channel) -> Option<Offer> {
        self.offers.remove(&(peer, channel))
    }

    /// Makes sure of a link to a peer, so that its going is noticed.
    pub(crate) fn watch(&mut self, peer: usize) {
        self.deliver(peer);
    }

    /// Does whatever is due, and says whether there was anything.
    pub(crate) fn service(&mut self) -> bool {
        let moved = self.hub.pump().unwrap_or_else(|error| {
            let first = self.failure.is_none();
            self.fail(error);
            first
        });
        while let Some((link, news)) = self.hub.news() {
            match news {
                Ok(message) => self.on_message(link, message),
                Err(end) => self.on_end(link, end),
            }
        }
        self.send_excuse();
        let now = self.context.os().clock.now();
        if self.redial.take_if(|time| *time <= now).is_some() {
            let waiting: Vec<_> =
                self.peers.iter().filter(|(_, peer)| !peer.backlog.is_empty()).map(|(rank, _)| *rank).collect();
            waiting.into_iter().for_each(|peer| self.deliver(peer));
        }
        if self.second_look.take_if(|time| *time <= now).is_some() {
            self.take_second_look();
        }
        self.hold_roll_call(now);
        if let Some(time) = self.deadline() {
            self.context.os().clock.wake_at(time);
        }
        self.stirred |= moved;
        moved
    }

    /// What a driver must watch in order to know when [`Self::service`] is due, and the time by which it is due anyway.
    pub(crate) fn watches(&self, watches: &mut Vec<Watch>) -> Option<Duration> {
        self.hub.watches(watches).into_iter().chain(self.deadline()).min()
    }

    /// Whether the watches may have changed since the last time that this was asked.
    pub(crate) fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.stirred)
    }

    fn deadline(&self) -> Option<Duration> {
        [self.redial, self.second_look, self.liveness.deadline()].into_iter().flatten().min()
    }

    fn send(&mut self, peer: usize, message: &Message) {
        self.send_frame(peer, Frame::new(message, None));
    }

    fn send_frame(&mut self, peer: usize, frame: Frame) {
        self.peers.entry(peer).or_default().backlog.push(frame);
        self.deliver(peer);
    }

    fn tell_all(&mut self, message: &Message) {
        self.stirred = true;
        for &link in self.peer_of.keys() {
            self.hub.send(link, message);
        }
    }

    /// Hands a peer's backlog to its link, dialling one if there is none.
    fn deliver(&mut self, rank: usize) {
        self.stirred = true;
        let peer = self.peers.entry(rank).or_default();
        if peer.departure.is_some() {
            return peer.backlog.clear();
        }
        if peer.links.is_empty() {
            self.dial(rank);
        }
        let peer = self.peers.entry(rank).or_default();
        if let Some(link) = peer.links.first().and_then(|&id| self.hub.link(id)) {
            peer.backlog.drain(..).for_each(|frame| link.send_frame(frame));
        }
    }

    fn address_of(&self, rank: usize) -> Address {
        let card = self.roster.cards[rank];
        match self.roster.is_local(rank) {
            true => local_address(card.local_name),
            false => Address::Tcp(self.interface.route_to(card.address)),
        }
    }

    fn dial(&mut self, rank: usize) {
        match self.hub.dial(&self.address_of(rank)) {
            Ok(Some(link)) => self.introduce(link, rank),
            Ok(None) if self.redial.is_some() => {}
            Ok(None) => {
                self.redial = Some(self.context.os().clock.now() + self.redial_pause);
                self.redial_pause = (self.redial_pause * 2).min(self.patience.grace / 4);
            }
            Err(end) => self.on_loss(rank, None, end),
        }
    }

    fn introduce(&mut self, link: LinkId, rank: usize) {
        self.peer_of.insert(link, rank);
        self.peers.entry(rank).or_default().links.push(link);
        self.hub.send(link, &Message::Hello { rank: self.roster.rank });
        if let Some((_, verdict)) = &self.failure {
            self.hub.send(link, &Message::Verdict(verdict.clone()));
        } else if self.failures_excused.is_some() {
            self.hub.send(link, &Message::Excuse(self.excuse()));
        }
        if self.is_revoked {
            self.hub.send(link, &Message::Revoked);
        }
    }

    fn on_message(&mut self, link: LinkId, message: Message) {
        if let Message::Hello { rank } = message
            && rank < self.roster.cards.len()
            && !self.peer_of.contains_key(&link)
        {
            self.introduce(link, rank);
        }
        let Some(&peer) = self.peer_of.get(&link) else { return };
        match message {
            Message::Hello { .. } => self.on_greeting(peer, link),
            Message::OfferHandle(channel, handle) => drop(self.offers.insert((peer, channel), Offer::Handle(handle))),
            Message::OfferSegment(channel) => match self.hub.link(link).and_then(|link| link.take_segment()) {
                Some(segment) => drop(self.offers.insert((peer, channel), Offer::Segment(segment))),
                None => drop(
                    self.fail(Error::system("receiving shared memory", "no descriptor came; is ulimit -n too low?")),
                ),
            },
            Message::Verdict(verdict) => drop(self.conclude(verdict)),
            Message::Leave { aborted } => self.on_leave(peer, aborted),
            Message::Excuse(excuse) => self.peers.entry(peer).or_default().excuse = excuse,
            Message::Revoked => self.peers.entry(peer).or_default().revoked_at = Some(self.context.os().clock.now()),
            other => self.on_liveness_message(peer, other),
        }
    }

    fn on_end(&mut self, link: LinkId, end: End) {
        match (self.peer_of.remove(&link), end) {
            (Some(peer), end) => {
                self.peers.entry(peer).or_default().links.retain(|&other| other != link);
                self.on_loss(peer, Some(link), end);
            }
            (None, End::Broken(error)) => drop(self.fail(Error::system("greeting a new connection", error))),
            (None, _) => {}
        }
    }

    fn garbled(&mut self, peer: usize) {
        let (name, own) = (self.roster.name(peer), self.roster.own_name());
        let cause = format!("{name} sent a control message that makes no sense to {own}");
        self.conclude(Verdict::new(Reason::Disconnected, &[name, own], cause));
    }
}
