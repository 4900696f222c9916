//! Finding out whom to blame for a wait that does not end.
//!
//! The rank that a waiter sees is seldom the one at fault, so a timeout starts a liveness check. Its steps are spaced so
//! that the most specific diagnosis has reached everyone before a vaguer one is given:
//!
//! | After | Diagnosis |
//! |---|---|
//! | 1 grace | a neighbour or awaited peer did not answer: it is frozen |
//! | 1.5 | an awaited peer answered that it is in no call: it is absent |
//! | 2 | following who waits for whom leads round in a circle: a deadlock |
//! | 3 | none of these: a plain timeout |
//!
//! An awaited peer that is itself held up on another communicator starts a liveness check there. If that one fails, the peer
//! passes its diagnosis on, which then stands in for the peer's own absence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use ringlab_base::{Error, Reason};

use super::Control;
use crate::diagnosis::Diagnosis;
use crate::message::{Activity, Message, Waiter};
use crate::process::Stalled;

/// A wait this long is worth a socket to the peer, which shows its death at once.
const CONNECT_TIME: Duration = Duration::from_millis(20);
const WAITERS_SHOWN_MAX: usize = 16;

/// A peer without which a call cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// The peer.
    pub peer: usize,
    /// Whether something that the peer has sent may still be on its way, even if the peer is gone.
    pub may_lag: bool,
}

/// A call that has just tried everything and could not move.
pub struct Stall<'a> {
    /// When the call last moved.
    pub since: Duration,
    /// The peers that the call waits for.
    pub waits: &'a [Wait],
    /// What messages call it.
    pub call: &'a dyn Display,
}

#[derive(Default)]
pub(super) struct Liveness {
    neighbours: Vec<usize>,
    /// During init, the rank whose process serves the root. If it freezes, ranks that still wait for the list of peers look frozen too.
    root: Option<usize>,
    in_call: bool,
    /// Set once the call has stalled for half the timeout.
    stalled: Option<Stalled>,
    check: Option<LivenessCheck>,
    /// Wait chains that this rank is to extend.
    chains: Vec<Vec<Waiter>>,
}

struct LivenessCheck {
    start: Duration,
    /// When to look at the answers, and after that when to forget the whole matter.
    due: Duration,
    counted: bool,
    chain_sent: bool,
    /// For each peer that was asked, what it is doing, once it has said.
    answers: BTreeMap<usize, Option<Activity>>,
    /// The peers that have been told that this rank waits for them.
    awaited: BTreeSet<usize>,
}

impl Liveness {
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.check.as_ref().map(|check| check.due)
    }
}

impl Control {
    /// Names the two ranks that this one answers for in a liveness check.
    pub fn set_neighbours(&mut self, neighbours: [usize; 2]) {
        self.liveness.neighbours = neighbours.into();
    }

    /// Names the rank whose process serves the root, for as long as init depends on it.
    pub fn set_root(&mut self, root: Option<usize>) {
        self.liveness.root = root.filter(|&root| root != self.peers.rank);
    }

    /// Changes how long a call may stall.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeouts.timeout = timeout;
    }

    /// Records whether the rank is inside a call, which is what it says when asked.
    #[inline]
    pub fn set_in_call(&mut self, in_call: bool) {
        self.liveness.in_call = in_call;
    }

    /// Ends a call that may have stalled.
    pub fn end_call(&mut self) {
        (self.liveness.in_call, self.liveness.stalled) = (false, None);
    }

    /// Whether the rank is inside a call.
    #[inline]
    pub fn is_in_call(&self) -> bool {
        self.liveness.in_call
    }

    /// Blames a peer whose connection has failed, if it is known to be gone and has nothing more to say.
    ///
    /// One that has said goodbye may have done all its part, so then the `failure` may as well be this rank's own.
    pub fn check_presence(&mut self, peer: usize, failure: Option<&Error>) {
        let Some(known) = self.states.get(&peer).filter(|known| known.has_said_all()) else { return };
        let Some(failure) = failure.filter(|_| known.has_destroyed()) else { return self.blame_departure(peer) };
        let (name, own) = (self.peers.name(peer), self.peers.own_name());
        let cause =
            format!("{name} destroyed its communicator too early, or {own} failed by itself: {}", failure.cause());
        self.fail_by(Diagnosis::new(Reason::Disconnected, &[name, own], cause));
    }

    /// Looks for the cause of a stalled call, by what was known before the call last tried to move. If one is found, the
    /// communicator fails.
    pub fn diagnose(&mut self, stall: &Stall<'_>) {
        stall.waits.iter().for_each(|wait| self.check_departure(stall, wait));
        if self.has_come(stall.since + self.timeouts.timeout / 2) {
            self.liveness.stalled.get_or_insert_with(|| self.process.note_stall(self.number));
            let inquiry = self.process.inquiry_for(self.number);
            let is_asked = inquiry.is_some_and(|time| self.context.os().clock.now() < time + self.timeouts.grace);
            if is_asked || self.has_come(stall.since + self.timeouts.timeout) {
                self.start_liveness_check();
            }
        }
        self.diagnose_timeout(stall);
    }

    fn check_departure(&mut self, stall: &Stall<'_>, wait: &Wait) {
        let revoked_at = self.states.get(&wait.peer).and_then(|peer| peer.revoked_at);
        if revoked_at.is_some_and(|time| self.has_come(time.max(stall.since) + self.timeouts.grace)) {
            let name = self.peers.name(wait.peer);
            self.fail_by(Diagnosis::new(Reason::Left, &[name], format!("{name} revoked its communicator")));
        }
        let peer = self.states.entry(wait.peer).or_default();
        // A backlog is dialled for again in any case.
        let is_connected = !peer.sockets.is_empty() || !peer.backlog.is_empty();
        let certain = peer.has_said_all() && !wait.may_lag;
        match peer.departure.as_ref().map(|departure| departure.time.max(stall.since) + self.timeouts.grace) {
            Some(deadline) if certain || self.has_come(deadline) => self.blame_departure(wait.peer),
            None if !is_connected && self.has_come(stall.since + CONNECT_TIME) => {
                self.send(wait.peer, &Message::Ping);
                // A refusal may have come at once, and then nothing else would bring the call back here.
                self.context.os().clock.wake_at(crate::deadline::after(&self.context, CONNECT_TIME));
            }
            _ => {}
        }
    }

    fn blame_departure(&mut self, peer: usize) {
        self.diagnose_departure(peer).into_iter().for_each(|diagnosis| drop(self.fail_by(diagnosis)));
    }

    fn diagnose_timeout(&mut self, stall: &Stall<'_>) {
        let (Some(start), Some(first)) = (self.liveness.check.as_ref().map(|call| call.start), stall.waits.first())
        else {
            return self.liveness.chains.clear();
        };
        let (grace, timeout) = (self.timeouts.grace, self.timeouts.timeout);
        let (own, call) = (self.peers.own_name(), stall.call);
        let has_waited_long = stall.since + timeout / 2 <= start;
        stall.waits.iter().for_each(|wait| self.ask(wait.peer, has_waited_long));

        if has_waited_long && self.has_come(start + grace * 3 / 2) {
            stall.waits.iter().for_each(|wait| self.check_absence(wait.peer, call));
        }
        let timed_out = stall.since + timeout <= start + grace;
        if timed_out
            && self.has_come(start + grace * 2)
            && let Some(check) = self.liveness.check.as_mut().filter(|call| !call.chain_sent)
        {
            check.chain_sent = true;
            self.liveness.chains.push(Vec::new());
        }
        for chain in std::mem::take(&mut self.liveness.chains) {
            self.extend_chain(chain, first.peer, stall.call);
        }
        if timed_out && self.has_come(start + grace * 3) {
            let name = self.peers.name(first.peer);
            let is_elsewhere = self.answer_of(first.peer) == Some(Activity::Elsewhere);
            let elsewhere = if is_elsewhere { "; that rank is waiting on another communicator" } else { "" };
            let cause = format!("{own} waits for {name} in {call}, {}{elsewhere}", self.time_limit());
            self.fail_by(Diagnosis::new(Reason::Stalled, &[name], cause));
        }
    }

    fn answer_of(&self, peer: usize) -> Option<Activity> {
        *self.liveness.check.as_ref()?.answers.get(&peer)?
    }

    fn check_absence(&mut self, peer: usize, call: &dyn Display) {
        let diagnosis =
            match (self.answer_of(peer), self.states.get(&peer).and_then(|known| known.other_failure.clone())) {
                (Some(Activity::InNoCall | Activity::Elsewhere), Some(other_failure)) => other_failure,
                (Some(Activity::InNoCall), None) => {
                    let (name, own) = (self.peers.name(peer), self.peers.own_name());
                    let cause =
                        format!("{name} is alive but absent: {own} waits for it in {call}, {}", self.time_limit());
                    Diagnosis::new(Reason::Absent, &[name], cause)
                }
                _ => return,
            };
        self.fail_by(diagnosis);
    }

    fn extend_chain(&mut self, mut chain: Vec<Waiter>, next: usize, call: &dyn Display) {
        let rank = self.peers.rank;
        let Some(position) = chain.iter().position(|waiter| waiter.rank == rank) else {
            // One chain round a circle is enough, so a rank that has started its own passes on only those of lower ranks.
            let started = self.liveness.check.as_ref().is_some_and(|call| call.chain_sent);
            if chain.first().is_none_or(|first| !started || first.rank < rank) {
                chain.push(Waiter { rank, call: call.to_string() });
                self.send(next, &Message::WaitChain(chain));
            }
            return;
        };
        let circle = &mut chain[position..];
        let lowest = (0..circle.len()).min_by_key(|&index| circle[index].rank).unwrap_or_default();
        circle.rotate_left(lowest);
        let describe = |(waiter, next): (&Waiter, &Waiter)| {
            format!("{} waits for {} in {}", self.peers.name(waiter.rank), self.peers.name(next.rank), waiter.call)
        };
        let mut parts: Vec<_> =
            circle.iter().zip(circle.iter().cycle().skip(1)).take(WAITERS_SHOWN_MAX).map(describe).collect();
        parts.extend((circle.len() > WAITERS_SHOWN_MAX).then(|| format!("and so on round {} ranks", circle.len())));
        let cause = format!("deadlock, {}: {}", self.time_limit(), parts.join("; "));
        let names: Vec<_> = circle.iter().map(|waiter| self.peers.name(waiter.rank)).collect();
        self.fail_by(Diagnosis::new(Reason::Deadlock, &names, cause));
    }

    pub(super) fn on_liveness_message(&mut self, peer: usize, message: Message) {
        match message {
            Message::LivenessCheck => self.start_liveness_check(),
            Message::Ping => self.send(peer, &Message::Pong(self.activity())),
            Message::Awaited => {
                if self.activity() == Activity::Elsewhere {
                    self.process.inquire(self.number, self.context.os().clock.now());
                    self.context.os().clock.wake_at(crate::deadline::after(&self.context, CONNECT_TIME));
                }
                self.send(peer, &Message::Pong(self.activity()));
            }
            Message::Pong(activity) => {
                if let Some(answer) = self.liveness.check.as_mut().and_then(|call| call.answers.get_mut(&peer)) {
                    *answer = Some(activity);
                }
            }
            Message::WaitChain(chain) if chain.iter().all(|waiter| waiter.rank < self.peers.infos.len()) => {
                self.liveness.chains.push(chain);
            }
            _ => self.on_garbled(peer),
        }
    }

    fn activity(&self) -> Activity {
        match self.liveness.in_call {
            true => Activity::InCall,
            false if self.process.is_stalled_elsewhere(self.number) => Activity::Elsewhere,
            false => Activity::InNoCall,
        }
    }

    /// Serves the control plane for a wait that is not a call of this communicator, and says whether there was news. Once the wait
    /// is `overdue` a liveness check starts, as a frozen rank may be holding up the one that is awaited.
    pub fn service_in_wait(&mut self, overdue: &mut Option<Duration>) -> bool {
        if overdue.take_if(|time| self.has_come(*time)).is_some() {
            self.start_liveness_check();
        }
        self.service()
    }

    /// Has every rank make sure that its neighbours are not frozen, unless that is under way.
    fn start_liveness_check(&mut self) {
        if self.liveness.check.is_none() && self.failure.is_none() {
            let (start, (answers, awaited)) = (self.context.os().clock.now(), Default::default());
            let due = start + self.timeouts.grace;
            self.liveness.check =
                Some(LivenessCheck { start, due, counted: false, chain_sent: false, answers, awaited });
            self.broadcast(&Message::LivenessCheck);
            self.liveness
                .neighbours
                .clone()
                .into_iter()
                .chain(self.liveness.root)
                .for_each(|peer| self.ask(peer, false));
        }
    }

    fn ask(&mut self, peer: usize, is_awaited: bool) {
        // Whoever is asked must have time to answer before the count.
        let answer_time = crate::deadline::after(&self.context, self.timeouts.grace / 2);
        let Some(call) = self.liveness.check.as_mut().filter(|call| !call.counted && answer_time <= call.due) else {
            return;
        };
        let is_new = !call.answers.contains_key(&peer);
        call.answers.entry(peer).or_default();
        if is_awaited && call.awaited.insert(peer) {
            self.send(peer, &Message::Awaited);
        } else if is_new {
            self.send(peer, &Message::Ping);
        }
    }

    /// The part of a liveness check that every rank plays, inside a call or not.
    pub(super) fn count_answers(&mut self, now: Duration) {
        let Some(mut check) = self.liveness.check.take_if(|call| call.due <= now).filter(|call| !call.counted) else {
            return;
        };
        let unanswered = check.answers.iter().filter(|(_, answer)| answer.is_none()).map(|(peer, _)| *peer);
        let silent = unanswered.filter(|peer| self.states[peer].departure.is_none());
        let silent = silent.min_by_key(|&peer| Some(peer) != self.liveness.root);
        if let Some(peer) = silent {
            let name = self.peers.name(peer);
            let cause = format!("{name} is frozen or cut off: it does not answer, {}", self.time_limit());
            self.fail_by(Diagnosis::new(Reason::Frozen, &[name], cause));
        }
        (check.counted, check.due) = (true, check.start + self.timeouts.grace * 4);
        self.liveness.check = Some(check);
    }

    /// Whether it is `time` yet. If not, the driver is asked to come back then.
    fn has_come(&self, time: Duration) -> bool {
        crate::deadline::has_come(&self.context, time)
    }

    fn time_limit(&self) -> impl Display + use<> {
        self.timeouts.exceeded()
    }
}
