//! Peers that have gone, and making sure of it.
//!
//! A socket that closes without a goodbye may mean that the peer has died, or only that the socket has broken. So before a
//! peer is blamed for dying, it is dialled once more: a dead process refuses, and a live one answers.

use std::time::Duration;

use ringlab_base::{Error, Reason};

use super::Control;
use crate::deadline::{after, has_come};
use crate::diagnosis::Diagnosis;
use crate::socket::{Close, END_OF_STREAM, REDIAL_TIME, SocketId};

/// A process that is just dying may still take one connection, and then drop it.
const PROBES_MAX: u8 = 3;

pub(super) struct Departure {
    pub(super) time: Duration,
    how: How,
}

enum How {
    Left {
        aborted: bool,
        /// How many messages it had posted to this rank's engine.
        posted: u64,
    },
    /// A socket ended in this way, and the peer may or may not be alive.
    Lost { end: String, probes: u8, probe: Option<(SocketId, Duration)> },
    /// A socket ended in this way, and the peer has since refused another.
    Dead {
        end: String,
        /// Whether the peer first took a probe, and so may have lived on after the socket ended.
        took_probe: bool,
    },
    /// Another program answers at the peer's address.
    Replaced,
}

impl Departure {
    /// Whether the socket ended with an error, so that the peer's last words may be lost.
    fn is_abrupt(&self) -> bool {
        matches!(&self.how, How::Lost { end, .. } | How::Dead { end, .. } if end != END_OF_STREAM)
    }
}

impl Control {
    pub(super) fn on_leave(&mut self, peer: usize, aborted: bool, posted: u64) {
        let time = self.context.os().clock.now();
        self.states.entry(peer).or_default().departure = Some(Departure { time, how: How::Left { aborted, posted } });
    }

    /// A socket to a peer has ended, or could not be dialled.
    pub(super) fn on_loss(&mut self, peer: usize, socket: Option<SocketId>, end: Close) {
        let how = match &end {
            Close::Garbled => return self.on_garbled(peer),
            Close::Broken(error) => {
                let attempt = format!("talking to {}", self.peers.name(peer));
                return drop(self.fail(Error::system(attempt, error).with_peer(peer)));
            }
            Close::Unauthenticated => How::Replaced,
            Close::Closed(_) | Close::Refused => How::Lost { end: end.to_string(), probes: 0, probe: None },
        };
        let time = self.context.os().clock.now();
        let Some(departure) = &mut self.states.entry(peer).or_default().departure else {
            self.recheck_time = Some(time + self.timeouts.grace);
            return self.states.entry(peer).or_default().departure = Some(Departure { time, how });
        };
        if let How::Lost { end: first, probe, probes } = &mut departure.how
            && probe.map(|(probe, _)| probe) == socket
        {
            match end {
                Close::Refused => departure.how = How::Dead { end: std::mem::take(first), took_probe: *probes > 1 },
                Close::Unauthenticated => departure.how = How::Replaced,
                _ => *probe = None,
            }
        }
    }

    /// A peer has said hello on a socket. If that was a probe, the peer lives, but messages may have been lost.
    pub(super) fn on_hello(&mut self, peer: usize, socket: SocketId) {
        let known = self.states.entry(peer).or_default();
        known.said_hello = true;
        if let Some(Departure { how: How::Lost { end, probe: Some((probe, _)), .. }, .. }) = &known.departure
            && *probe == socket
        {
            let end = end.clone();
            self.fail_by(self.broken_socket(peer, &end));
        } else if known.departure.is_some() {
            self.recheck_time = Some(after(&self.context, self.timeouts.grace));
        }
    }

    /// A dead peer's sockets end one by one, and a hello may be its last word. But if a socket still stands a while later,
    /// the peer was wrongly given up for lost, and messages for it have been dropped.
    pub(super) fn recheck_lost_peers(&mut self) {
        let is_back = |(&rank, peer): (&usize, &super::PeerState)| match &peer.departure.as_ref()?.how {
            How::Lost { end, probe: None, .. } | How::Dead { end, .. }
                if peer.said_hello && !peer.sockets.is_empty() =>
            {
                Some(self.broken_socket(rank, end))
            }
            _ => None,
        };
        self.states.iter().find_map(is_back).into_iter().for_each(|diagnosis| drop(self.fail_by(diagnosis)));
    }

    /// Whether a peer has left, or its socket has ended.
    pub fn has_departed(&self, peer: usize) -> bool {
        self.states.get(&peer).is_some_and(|known| known.departure.is_some())
    }

    /// Whether a peer has destroyed its communicator, with no failure behind that.
    pub fn has_destroyed(&self, peer: usize) -> bool {
        self.states.get(&peer).is_some_and(super::PeerState::has_destroyed)
    }

    /// What to say of a peer that has gone. There is nothing to say while it is here, or while a probe is under way.
    pub fn diagnose_departure(&mut self, peer: usize) -> Option<Diagnosis> {
        let (name, own) = (self.peers.name(peer), self.peers.own_name());
        // A rank whose sockets break towards several peers may be the one at fault, and has then missed their goodbyes.
        let is_broken = |known: &super::PeerState| known.departure.as_ref().is_some_and(Departure::is_abrupt);
        let may_be_deaf =
            is_broken(self.states.get(&peer)?) && self.states.values().filter(|it| is_broken(it)).count() > 1;
        // News of a failure travels from peer to peer, so it may not have come if another peer has been lost.
        let is_lost = |known: &super::PeerState| known.departure.is_some() && !known.has_destroyed();
        let also_lost = self.states.iter().find(|&(&other, known)| other != peer && is_lost(known));
        let also_lost = also_lost.map(|(&other, _)| self.peers.name(other));
        let known = self.states.get_mut(&peer)?;
        let departure = known.departure.as_mut()?;
        if known.other_failure.is_some() {
            return known.other_failure.clone();
        }
        let died = format!("{name} died or exited without destroying its communicator");
        Some(match &mut departure.how {
            How::Left { aborted: true, .. } => {
                Diagnosis::new(Reason::Left, &[name], format!("{name} aborted the communicator"))
            }
            // The goodbye has come over one socket, and another has broken before it.
            How::Left { posted, .. } if known.received < *posted => self.broken_socket(peer, "a message was lost"),
            How::Left { .. } => {
                Diagnosis::new(Reason::Left, &[name], format!("{name} destroyed its communicator too early"))
            }
            How::Replaced => {
                Diagnosis::new(Reason::Died, &[name], format!("{name} is gone: a stranger answers at its address"))
            }
            How::Dead { end, took_probe: false } if known.said_hello && known.sockets.is_empty() && !may_be_deaf => {
                Diagnosis::new(Reason::Died, &[name], format!("{died}: {end}"))
            }
            // A firewall refuses just as a dead process does.
            How::Dead { end, .. } => {
                let names: Vec<_> = [name, own].into_iter().chain(also_lost).collect();
                let also = also_lost.map(|other| format!("; {other} has gone too, and may have gone first"));
                let cause = format!("{died}, or {own} cannot reach it: {end}{}", also.unwrap_or_default());
                Diagnosis::new(Reason::Disconnected, &names, cause)
            }
            How::Lost { probe: Some((_, deadline)), .. } if !has_come(&self.context, *deadline) => return None,
            How::Lost { probe: None, probes: probes @ ..PROBES_MAX, .. } => {
                *probes += 1;
                self.probe(peer);
                return self.diagnose_refusal(peer);
            }
            How::Lost { end, .. } => {
                let end = end.clone();
                self.broken_socket(peer, &end)
            }
        })
    }

    /// As [`Self::diagnose_departure`], but only once every message that the peer sent has had time to arrive.
    pub fn diagnose_settled_departure(&mut self, peer: usize) -> Option<Diagnosis> {
        let known = self.states.get(&peer)?;
        let deadline = known.departure.as_ref()?.time + self.timeouts.grace;
        (known.has_said_all() || has_come(&self.context, deadline)).then(|| self.diagnose_departure(peer))?
    }

    /// As [`Self::diagnose_departure`], for a wait that outlives the communicator's failure. A peer may have left because
    /// of that failure, which is then the true cause, and so is given time to arrive.
    pub fn diagnose_departure_after_failure(&mut self, peer: usize) -> Option<Diagnosis> {
        let departure = match self.failure {
            Some(_) => self.diagnose_departure(peer)?,
            None => self.diagnose_settled_departure(peer)?,
        };
        Some(self.diagnosis().filter(|_| departure.reason() != Reason::Died).cloned().unwrap_or(departure))
    }

    /// The communicator's failure, if that is a timeout for which a peer is to blame.
    pub fn timeout_of(&self, peer: usize) -> Option<Diagnosis> {
        self.diagnosis().filter(|it| it.reason().is_timeout() && it.blames(self.peers.name(peer).job_rank)).cloned()
    }

    /// A refusal may come at once. For anything else the caller is asked to come back.
    fn diagnose_refusal(&mut self, peer: usize) -> Option<Diagnosis> {
        self.context.os().clock.wake_at(after(&self.context, REDIAL_TIME));
        let is_open = matches!(self.states[&peer].departure, Some(Departure { how: How::Lost { .. }, .. }));
        if is_open { None } else { self.diagnose_departure(peer) }
    }

    fn probe(&mut self, peer: usize) {
        self.has_changed = true;
        match self.sockets.dial(&self.address_of(peer)) {
            Ok(Some(socket)) => {
                self.say_hello(socket, peer);
                let deadline = after(&self.context, self.timeouts.grace);
                if let Some(Departure { how: How::Lost { probe, .. }, .. }) =
                    &mut self.states.entry(peer).or_default().departure
                {
                    *probe = Some((socket, deadline));
                }
            }
            Ok(None) => {}
            Err(end) => self.on_loss(peer, None, end),
        }
    }

    fn broken_socket(&self, peer: usize, end: &str) -> Diagnosis {
        let (name, own) = (self.peers.name(peer), self.peers.own_name());
        Diagnosis::new(
            Reason::Disconnected,
            &[name, own],
            format!("the connection between {own} and {name} broke: {end}"),
        )
    }
}

impl super::PeerState {
    /// Whether the peer has destroyed its communicator, with no failure behind that.
    pub(super) fn has_destroyed(&self) -> bool {
        self.other_failure.is_none()
            && matches!(self.departure, Some(Departure { how: How::Left { aborted: false, .. }, .. }))
    }

    /// Whether the peer is gone, and would have said so if somebody else's failure were the reason.
    pub(super) fn has_said_all(&self) -> bool {
        let probe = match self.departure {
            Some(Departure { how: How::Lost { probe: Some((probe, _)), .. }, .. }) => Some(probe),
            _ => None,
        };
        self.departure.is_some() && self.said_hello && self.sockets.iter().all(|&socket| Some(socket) == probe)
    }
}
