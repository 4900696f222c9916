//! One pass over an endpoint and its connections, and the search for a culprit if a call stalls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_lite::future::or;
use ringlab_base::{Error, ErrorKind, Reason, Result, task};
use ringlab_control::deadline::{after, has_come, rest};
use ringlab_control::{Diagnosis, PeerMessage, Wait};
use ringlab_rma::{Blocked, Endpoint, Failure, Motion};

use super::LastingWait;
use super::links::Links;
use crate::connections::CallError;
use crate::executor::Phase;
use crate::member::Member;
use crate::operation::Label;

pub(super) const NAME: &str = "a one-sided call";
/// A liveness check has given its diagnosis after 3 graces, if a peer is to blame.
const GRACES_BEFORE_BLAMING_NOBODY: u32 = 4;

pub(super) struct State {
    /// It comes before the member, so that its streams go on before anything is freed.
    pub(super) endpoint: Endpoint,
    pub(super) member: Member,
    /// Whether messages have yet to leave.
    pub(super) is_sending: bool,
    links: Links,
    /// The errors that ended connections with peers that had gone, and that may have been this rank's own.
    doubtful_losses: BTreeMap<usize, Error>,
    stalled_since: Option<Duration>,
}

impl State {
    pub(super) fn new(member: Member, endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            member,
            is_sending: false,
            links: Links::default(),
            doubtful_losses: BTreeMap::new(),
            stalled_since: None,
        }
    }

    /// Serves the control plane, and says whether there was any news.
    pub(super) fn service(&mut self) -> bool {
        let news = self.member.control.service();
        self.take_news(news)
    }

    /// Moves whatever can be moved, and says whether there was anything.
    pub(super) async fn pass(&mut self) -> Result<bool> {
        if self.endpoint.is_idle() {
            // An abort between calls fails only the ranks that still wait for this one.
            self.member.abort.check()?;
        }
        self.member.check()?;
        let Motion { has_served, has_advanced } = match self.exchange().await {
            Ok(motion) => motion,
            Err(failure) => return Err(self.member.fail_with_cause(failure).await),
        };
        let Self { member, endpoint, .. } = self;
        member.waits.extend(endpoint.awaited().map(|peer| Wait { peer, may_lag: true }));
        if has_advanced || (member.waits.is_empty() && endpoint.waiting_call().is_none()) {
            self.stalled_since = None;
            member.control.end_call();
            return Ok(has_served || has_advanced);
        }
        if !member.control.is_in_call() {
            member.control.begin_call();
        }
        let news = member.supervise(&mut self.stalled_since, Some(NAME), (Label::default(), Phase::Transfers));
        if self.stalled_since.is_some_and(|since| has_come(member.context(), since + limit(member))) {
            let cause = format_args!("nothing has ended its wait, {}", member.timeouts.exceeded());
            member.fail(Error::new(ErrorKind::Timeout, cause));
        }
        member.check().map(|()| self.take_news(news) || has_served)
    }

    pub(super) fn lasting_wait(&self) -> Option<LastingWait> {
        let (time, label) =
            (self.member.context().os().clock.now() - self.stalled_since?, self.endpoint.waiting_call()?);
        let awaited: BTreeSet<_> = self.endpoint.awaited().collect();
        Some(LastingWait { time, label, awaited: awaited.into_iter().collect() })
    }

    pub(super) fn look(&mut self, blocked: Option<Blocked>) {
        let (control, Some(report)) = (&mut self.member.control, self.endpoint.look(blocked)) else { return };
        let (rank, ranks) = (control.peers.rank, control.peers.infos.len());
        (0..ranks)
            .filter(|&peer| peer != rank)
            .for_each(|peer| control.post(peer, PeerMessage::Blocked(report.clone())));
        if let Some((ranks, text)) = self.endpoint.deadlock() {
            let names: Vec<_> = ranks.into_iter().map(|rank| control.peers.name(rank)).collect();
            control.fail_by(Diagnosis::new(Reason::Deadlock, &names, format_args!("deadlock: {text}")));
        }
    }

    /// Acts on what the control plane has brought, if it has brought anything.
    fn take_news(&mut self, news: bool) -> bool {
        for peer in (0..self.member.ranks()).filter(|_| news) {
            let is_ours = |message: &_| matches!(message, PeerMessage::WantsConnection | PeerMessage::Blocked(_));
            while let Some(message) = self.member.control.take(peer, &is_ours) {
                match message {
                    PeerMessage::Blocked(report) => self.endpoint.hear(peer, &report),
                    _ => self.links.accept(&mut self.member, peer),
                }
            }
        }
        news
    }

    async fn exchange(&mut self) -> Result<Motion, CallError> {
        let Self { member, endpoint, links, doubtful_losses, .. } = self;
        member.waits.clear();
        let has_received = links.receive(member, endpoint)?;
        let mut has_paused = false;
        let progress = or(endpoint.progress(), outwait_the_gpu(member, &mut has_paused)).await;
        let mut motion = progress.map_err(|failure| to_call_error(member, failure))?;
        motion.has_advanced |= links.send(member, endpoint);
        motion.has_served |= has_received;
        motion.has_served |= match member.connections.progress(&mut member.control, &mut member.waits) {
            Err(CallError::Connection { peer, error }) if has_departed(member, peer).await => {
                // A peer may leave once its calls have ended, and what it has sent still counts.
                while links.receive(member, endpoint)? {}
                links.forget(member, peer);
                doubtful_losses.insert(peer, error);
                has_paused = true;
                true
            }
            progress => progress?,
        };
        // What such a connection still held is lost, which matters only to a call that goes on waiting for its peer.
        if !motion.has_served
            && !motion.has_advanced
            && let Some((peer, error)) = endpoint.awaited().find_map(|peer| doubtful_losses.remove_entry(&peer))
        {
            return Err(CallError::Connection { peer, error });
        }
        self.is_sending = endpoint.outboxes().next().is_some() || member.connections.is_sending();
        self.take_news(has_paused);
        Ok(motion)
    }
}

fn limit(member: &Member) -> Duration {
    member.timeouts.timeout + member.timeouts.grace * GRACES_BEFORE_BLAMING_NOBODY
}

pub(super) fn to_call_error(member: &mut Member, failure: Failure) -> CallError {
    match failure {
        Failure::Own(error) => CallError::Own(error),
        Failure::Peer(peer, error) => CallError::Connection { peer, error },
        Failure::Mismatch(peer, cause) => {
            let names = [member.control.peers.name(peer), member.control.peers.own_name()];
            CallError::Own(member.control.fail_by(Diagnosis::new(Reason::Mismatch, &names, cause)))
        }
    }
}

/// Serves the control plane while the endpoint waits for a copy. It ends only with a failure.
async fn outwait_the_gpu(member: &mut Member, has_paused: &mut bool) -> Result<Motion, Failure> {
    let deadline = after(member.context(), member.timeouts.timeout);
    loop {
        task::pause().await;
        *has_paused |= member.control.service();
        member.check()?;
        if has_come(member.context(), deadline) {
            let cause = format_args!("a copy on its GPU is stuck, {}", member.timeouts.exceeded());
            return Err(Error::new(ErrorKind::Timeout, cause).into());
        }
    }
}

/// Whether a peer whose connection has failed is gone, or turns out to be within the grace.
async fn has_departed(member: &mut Member, peer: usize) -> bool {
    let deadline = after(member.context(), member.timeouts.grace);
    loop {
        let news = member.control.service();
        if member.control.has_departed(peer) || member.check().is_err() || has_come(member.context(), deadline) {
            return member.control.has_departed(peer);
        }
        rest(news).await;
    }
}
