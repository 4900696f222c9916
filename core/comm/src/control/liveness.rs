//! Finding out whom to blame for a wait that does not end.
//!
//! The rank that a waiter sees is seldom the one at fault, so a timeout starts a roll call. Its steps are spaced so
//! that the most specific verdict has reached everyone before a vaguer one is given:
//!
//! | After | Verdict |
//! |---|---|
//! | 1 grace | a neighbour or awaited peer did not answer: it is frozen |
//! | 1.5 | an awaited peer answered that it is in no call: it is absent |
//! | 2 | following who waits for whom leads round in a circle: a deadlock |
//! | 3 | none of these: a plain timeout |
//!
//! An awaited peer that is itself held up on another communicator starts a roll call there. If that one fails, the peer
//! sends its verdict as an excuse, which then stands in for the peer's own absence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use ringlab_base::{Error, Reason};

use super::message::{Message, Waiter, Whereabouts};
use super::siblings::Stalled;
use super::{Control, Verdict};

/// A wait this long is worth a link to the peer, which shows its death at once.
const LINK_TIME: Duration = Duration::from_millis(20);
const WAITERS_SHOWN_MAX: usize = 16;

/// A peer without which a call cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wait {
    pub(crate) peer: usize,
    /// Whether something that the peer has sent may still be on its way, even if the peer is gone.
    pub(crate) may_lag: bool,
}

/// A call that has just tried everything and could not move.
pub(crate) struct Stall<'a> {
    pub(crate) since: Duration,
    pub(crate) waits: &'a [Wait],
    pub(crate) call: &'a dyn Display,
}

#[derive(Default)]
pub(super) struct Liveness {
    neighbours: Vec<usize>,
    /// During init, the rank whose process serves the root. If it freezes, ranks with no roster look frozen too.
    root: Option<usize>,
    in_call: bool,
    /// Set once the call has stalled for half the timeout.
    stalled: Option<Stalled>,
    roll_call: Option<RollCall>,
    /// Trails that this rank is to extend.
    trails: Vec<Vec<Waiter>>,
}

struct RollCall {
    start: Duration,
    /// When to look at the answers, and after that when to forget the whole matter.
    due: Duration,
    counted: bool,
    trail_sent: bool,
    /// For each peer that was asked, what it is doing, once it has said.
    answers: BTreeMap<usize, Option<Whereabouts>>,
    /// The peers that have been told that this rank waits for them.
    awaited: BTreeSet<usize>,
}

impl Liveness {
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.roll_call.as_ref().map(|roll_call| roll_call.due)
    }
}

impl Control {
    /// Names the two ranks that this one answers for in a roll call.
    pub(crate) fn set_neighbours(&mut self, neighbours: [usize; 2]) {
        self.liveness.neighbours = neighbours.into();
    }

    /// Names the rank whose process serves the root, for as long as init depends on it.
    pub(crate) fn set_root(&mut self, root: Option<usize>) {
        self.liveness.root = root.filter(|&root| root != self.roster.rank);
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.patience.timeout = timeout;
    }

    /// Records whether the rank is inside a call, which is what it says when asked.
    #[inline]
    pub(crate) fn set_in_call(&mut self, in_call: bool) {
        self.liveness.in_call = in_call;
    }

    /// Ends a call that may have stalled.
    pub(crate) fn end_call(&mut self) {
        (self.liveness.in_call, self.liveness.stalled) = (false, None);
    }

    #[inline]
    pub(crate) fn is_in_call(&self) -> bool {
        self.liveness.in_call
    }

    /// Blames a peer whose connection has failed, if it is known to be gone and has nothing more to say.
    ///
    /// One that has said goodbye may have done all its part, so then the `failure` may as well be this rank's own.
    pub(crate) fn check_presence(&mut self, peer: usize, failure: Option<&Error>) {
        let Some(known) = self.peers.get(&peer).filter(|known| known.has_said_all()) else { return };
        let Some(failure) = failure.filter(|_| known.has_destroyed()) else { return self.blame_departure(peer) };
        let (name, own) = (self.roster.name(peer), self.roster.own_name());
        let cause =
            format!("{name} destroyed its communicator too early, or {own} failed by itself: {}", failure.cause());
        self.conclude(Verdict::new(Reason::Disconnected, &[name, own], cause));
    }

    /// Judges a stalled call by what was known before it last tried to move. The communicator may have failed after.
    pub(crate) fn judge(&mut self, stall: &Stall<'_>) {
        stall.waits.iter().for_each(|wait| self.judge_departure(stall, wait));
        if self.has_come(stall.since + self.patience.timeout / 2) {
            self.liveness.stalled.get_or_insert_with(|| self.siblings.note_stall(self.number));
            let inquiry = self.siblings.inquiry_for(self.number);
            let is_asked = inquiry.is_some_and(|time| self.context.os().clock.now() < time + self.patience.grace);
            if is_asked || self.has_come(stall.since + self.patience.timeout) {
                self.start_roll_call();
            }
        }
        self.judge_roll_call(stall);
    }

    fn judge_departure(&mut self, stall: &Stall<'_>, wait: &Wait) {
        let revoked_at = self.peers.get(&wait.peer).and_then(|peer| peer.revoked_at);
        if revoked_at.is_some_and(|time| self.has_come(time.max(stall.since) + self.patience.grace)) {
            let name = self.roster.name(wait.peer);
            self.conclude(Verdict::new(Reason::Left, &[name], format!("{name} revoked its communicator")));
        }
        let peer = self.peers.entry(wait.peer).or_default();
        // A backlog is dialled for again in any case.
        let linked = !peer.links.is_empty() || !peer.backlog.is_empty();
        let certain = peer.has_said_all() && !wait.may_lag;
        match peer.departure.as_ref().map(|departure| departure.time.max(stall.since) + self.patience.grace) {
            Some(deadline) if certain || self.has_come(deadline) => self.blame_departure(wait.peer),
            None if !linked && self.has_come(stall.since + LINK_TIME) => {
                self.send(wait.peer, &Message::Ping);
                // A refusal may have come at once, and then nothing else would bring the call back here.
                self.context.os().clock.wake_at(crate::deadline::after(&self.context, LINK_TIME));
            }
            _ => {}
        }
    }

    fn blame_departure(&mut self, peer: usize) {
        self.verdict_on_departure(peer).into_iter().for_each(|verdict| drop(self.conclude(verdict)));
    }

    fn judge_roll_call(&mut self, stall: &Stall<'_>) {
        let (Some(start), Some(first)) = (self.liveness.roll_call.as_ref().map(|call| call.start), stall.waits.first())
        else {
            return self.liveness.trails.clear();
        };
        let (grace, timeout) = (self.patience.grace, self.patience.timeout);
        let (own, call) = (self.roster.own_name(), stall.call);
        let has_waited_long = stall.since + timeout / 2 <= start;
        stall.waits.iter().for_each(|wait| self.ask(wait.peer, has_waited_long));

        if has_waited_long && self.has_come(start + grace * 3 / 2) {
            stall.waits.iter().for_each(|wait| self.judge_absence(wait.peer, call));
        }
        let timed_out = stall.since + timeout <= start + grace;
        if timed_out
            && self.has_come(start + grace * 2)
            && let Some(roll_call) = self.liveness.roll_call.as_mut().filter(|call| !call.trail_sent)
        {
            roll_call.trail_sent = true;
            self.liveness.trails.push(Vec::new());
        }
        for trail in std::mem::take(&mut self.liveness.trails) {
            self.extend_trail(trail, first.peer, stall.call);
        }
        if timed_out && self.has_come(start + grace * 3) {
            let name = self.roster.name(first.peer);
            let is_elsewhere = self.answer_of(first.peer) == Some(Whereabouts::Elsewhere);
            let elsewhere = if is_elsewhere { "; that rank is waiting on another communicator" } else { "" };
            let cause = format!("{own} waits for {name} in {call}, {}{elsewhere}", self.time_limit());
            self.conclude(Verdict::new(Reason::Stalled, &[name], cause));
        }
    }

    fn answer_of(&self, peer: usize) -> Option<Whereabouts> {
        *self.liveness.roll_call.as_ref()?.answers.get(&peer)?
    }

    fn judge_absence(&mut self, peer: usize, call: &dyn Display) {
        let verdict = match (self.answer_of(peer), self.peers.get(&peer).and_then(|known| known.excuse.clone())) {
            (Some(Whereabouts::InNoCall | Whereabouts::Elsewhere), Some(excuse)) => excuse,
            (Some(Whereabouts::InNoCall), None) => {
                let (name, own) = (self.roster.name(peer), self.roster.own_name());
                let cause = format!("{name} is alive but absent: {own} waits for it in {call}, {}", self.time_limit());
                Verdict::new(Reason::Absent, &[name], cause)
            }
            _ => return,
        };
        self.conclude(verdict);
    }

    fn extend_trail(&mut self, mut trail: Vec<Waiter>, next: usize, call: &dyn Display) {
        let rank = self.roster.rank;
        let Some(position) = trail.iter().position(|waiter| waiter.rank == rank) else {
            // One trail round a circle is enough, so a rank that has started its own passes on only those of lower ranks.
            let started = self.liveness.roll_call.as_ref().is_some_and(|call| call.trail_sent);
            if trail.first().is_none_or(|first| !started || first.rank < rank) {
                trail.push(Waiter { rank, call: call.to_string() });
                self.send(next, &Message::Trail(trail));
            }
            return;
        };
        let circle = &mut trail[position..];
        let lowest = (0..circle.len()).min_by_key(|&index| circle[index].rank).unwrap_or_default();
        circle.rotate_left(lowest);
        let describe = |(waiter, next): (&Waiter, &Waiter)| {
            format!("{} waits for {} in {}", self.roster.name(waiter.rank), self.roster.name(next.rank), waiter.call)
        };
        let mut parts: Vec<_> =
            circle.iter().zip(circle.iter().cycle().skip(1)).take(WAITERS_SHOWN_MAX).map(describe).collect();
        parts.extend((circle.len() > WAITERS_SHOWN_MAX).then(|| format!("and so on round {} ranks", circle.len())));
        let cause = format!("deadlock, {}: {}", self.time_limit(), parts.join("; "));
        let names: Vec<_> = circle.iter().map(|waiter| self.roster.name(waiter.rank)).collect();
        self.conclude(Verdict::new(Reason::Deadlock, &names, cause));
    }

    pub(super) fn on_liveness_message(&mut self, peer: usize, message: Message) {
        match message {
            Message::RollCall => self.start_roll_call(),
            Message::Ping => self.send(peer, &Message::Pong(self.whereabouts())),
            Message::Awaited => {
                if self.whereabouts() == Whereabouts::Elsewhere {
                    self.siblings.inquire(self.number, self.context.os().clock.now());
                    self.context.os().clock.wake_at(crate::deadline::after(&self.context, LINK_TIME));
                }
                self.send(peer, &Message::Pong(self.whereabouts()));
            }
            Message::Pong(whereabouts) => {
                if let Some(answer) = self.liveness.roll_call.as_mut().and_then(|call| call.answers.get_mut(&peer)) {
                    *answer = Some(whereabouts);
                }
            }
            Message::Trail(trail) if trail.iter().all(|waiter| waiter.rank < self.roster.cards.len()) => {
                self.liveness.trails.push(trail);
            }
            _ => self.garbled(peer),
        }
    }

    fn whereabouts(&self) -> Whereabouts {
        match self.liveness.in_call {
            true => Whereabouts::InCall,
            false if self.siblings.is_stalled_beside(self.number) => Whereabouts::Elsewhere,
            false => Whereabouts::InNoCall,
        }
    }

    /// Has every rank make sure that its neighbours are not frozen, unless that is under way.
    pub(crate) fn start_roll_call(&mut self) {
        if self.liveness.roll_call.is_none() && self.failure.is_none() {
            let (start, (answers, awaited)) = (self.context.os().clock.now(), Default::default());
            let due = start + self.patience.grace;
            self.liveness.roll_call =
                Some(RollCall { start, due, counted: false, trail_sent: false, answers, awaited });
            self.tell_all(&Message::RollCall);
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
        let answer_time = crate::deadline::after(&self.context, self.patience.grace / 2);
        let Some(call) = self.liveness.roll_call.as_mut().filter(|call| !call.counted && answer_time <= call.due)
        else {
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

    /// The part of a roll call that every rank plays, inside a call or not.
    pub(super) fn hold_roll_call(&mut self, now: Duration) {
        let Some(mut roll_call) = self.liveness.roll_call.take_if(|call| call.due <= now).filter(|call| !call.counted)
        else {
            return;
        };
        let unanswered = roll_call.answers.iter().filter(|(_, answer)| answer.is_none()).map(|(peer, _)| *peer);
        let silent = unanswered.filter(|peer| self.peers[peer].departure.is_none());
        let silent = silent.min_by_key(|&peer| Some(peer) != self.liveness.root);
        if let Some(peer) = silent {
            let name = self.roster.name(peer);
            let cause = format!("{name} is frozen or cut off: it does not answer, {}", self.time_limit());
            self.conclude(Verdict::new(Reason::Frozen, &[name], cause));
        }
        (roll_call.counted, roll_call.due) = (true, roll_call.start + self.patience.grace * 4);
        self.liveness.roll_call = Some(roll_call);
    }

    /// Whether it is `time` yet. If not, the driver is asked to come back then.
    fn has_come(&self, time: Duration) -> bool {
        crate::deadline::has_come(&self.context, time)
    }

    fn time_limit(&self) -> impl Display + use<> {
        self.patience.exceeded()
    }
}
