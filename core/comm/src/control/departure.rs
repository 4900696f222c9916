//! Peers that have gone, and making sure of it.
//!
//! A link that closes without a goodbye may mean that the peer has died, or only that the link has broken. So before a
//! peer is blamed for dying, it is dialled once more: a dead process refuses, and a live one answers.

use std::time::Duration;

use ringlab_base::{Error, Reason};

use super::{Control, End, LinkId, REDIAL_TIME, Verdict};
use crate::deadline::{after, has_come};

/// A process that is just dying may still take one connection, and then drop it.
const PROBES_MAX: u8 = 3;

pub(super) struct Departure {
    pub(super) time: Duration,
    how: How,
}

enum How {
    Left {
        aborted: bool,
    },
    /// A link ended in this way, and the peer may or may not be alive.
    Lost {
        end: String,
        probes: u8,
        probe: Option<(LinkId, Duration)>,
    },
    /// A link ended in this way, and the peer has since refused another.
    Dead(String),
    /// Another program answers at its address.
    Replaced,
}

impl Control {
    pub(super) fn on_leave(&mut self, peer: usize, aborted: bool) {
        let time = self.context.os().clock.now();
        self.peers.entry(peer).or_default().departure = Some(Departure { time, how: How::Left { aborted } });
    }

    /// A link to a peer has ended, or could not be dialled.
    pub(super) fn on_loss(&mut self, peer: usize, link: Option<LinkId>, end: End) {
        let how = match &end {
            End::Garbled => return self.garbled(peer),
            End::Broken(error) => {
                let attempt = format!("talking to {}", self.roster.name(peer));
                return drop(self.fail(Error::system(attempt, error).with_peer(peer)));
            }
            End::Stranger => How::Replaced,
            End::Closed(_) | End::Refused => How::Lost { end: end.to_string(), probes: 0, probe: None },
        };
        let time = self.context.os().clock.now();
        let Some(departure) = &mut self.peers.entry(peer).or_default().departure else {
            return self.peers.entry(peer).or_default().departure = Some(Departure { time, how });
        };
        if let How::Lost { end: first, probe, .. } = &mut departure.how
            && probe.map(|(probe, _)| probe) == link
        {
            match end {
                End::Refused => departure.how = How::Dead(std::mem::take(first)),
                End::Stranger => departure.how = How::Replaced,
                _ => *probe = None,
            }
        }
    }

    /// A peer has said hello on a link. If that was a probe, the peer lives, but messages may have been lost.
    pub(super) fn on_greeting(&mut self, peer: usize, link: LinkId) {
        let known = self.peers.entry(peer).or_default();
        known.greeted = true;
        if let Some(Departure { how: How::Lost { end, probe: Some((probe, _)), .. }, .. }) = &known.departure
            && *probe == link
        {
            let end = end.clone();
            self.conclude(self.broken_link(peer, &end));
        } else if known.departure.is_some() {
            self.second_look = Some(after(&self.context, self.patience.grace));
        }
    }

    /// A hello may be a dead peer's last word. But if its link still stands a while later, the peer was wrongly given
    /// up for lost, and messages for it have been dropped.
    pub(super) fn take_second_look(&mut self) {
        let is_back = |(&rank, peer): (&usize, &super::Peer)| match &peer.departure.as_ref()?.how {
            How::Lost { end, probe: None, .. } | How::Dead(end) if peer.greeted && !peer.links.is_empty() => {
                Some(self.broken_link(rank, end))
            }
            _ => None,
        };
        self.peers.iter().find_map(is_back).into_iter().for_each(|verdict| drop(self.conclude(verdict)));
    }

    /// What to say of a peer that has gone. There is nothing to say while it is here, or while a probe is under way.
    pub(crate) fn verdict_on_departure(&mut self, peer: usize) -> Option<Verdict> {
        let (name, own) = (self.roster.name(peer), self.roster.own_name());
        let known = self.peers.get_mut(&peer)?;
        let departure = known.departure.as_mut()?;
        if known.excuse.is_some() {
            return known.excuse.clone();
        }
        let died = format!("{name} died or exited without destroying its communicator");
        Some(match &mut departure.how {
            How::Left { aborted: true } => {
                Verdict::new(Reason::Left, &[name], format!("{name} aborted the communicator"))
            }
            How::Left { .. } => {
                Verdict::new(Reason::Left, &[name], format!("{name} destroyed its communicator too early"))
            }
            How::Replaced => {
                Verdict::new(Reason::Died, &[name], format!("{name} is gone: a stranger answers at its address"))
            }
            How::Dead(end) if known.greeted => Verdict::new(Reason::Died, &[name], format!("{died}: {end}")),
            // A firewall refuses just as a dead process does.
            How::Dead(end) => {
                Verdict::new(Reason::Disconnected, &[name, own], format!("{died}, or {own} cannot reach it: {end}"))
            }
            How::Lost { probe: Some((_, deadline)), .. } if !has_come(&self.context, *deadline) => return None,
            How::Lost { probe: None, probes: probes @ ..PROBES_MAX, .. } => {
                *probes += 1;
                self.probe(peer);
                return self.verdict_on_refusal(peer);
            }
            How::Lost { end, .. } => {
                let end = end.clone();
                self.broken_link(peer, &end)
            }
        })
    }

    /// A refusal may come at once. For anything else the caller is asked to come back.
    fn verdict_on_refusal(&mut self, peer: usize) -> Option<Verdict> {
        self.context.os().clock.wake_at(after(&self.context, REDIAL_TIME));
        let is_open = matches!(self.peers[&peer].departure, Some(Departure { how: How::Lost { .. }, .. }));
        if is_open { None } else { self.verdict_on_departure(peer) }
    }

    fn probe(&mut self, peer: usize) {
        self.stirred = true;
        match self.hub.dial(&self.address_of(peer)) {
            Ok(Some(link)) => {
                self.introduce(link, peer);
                let deadline = after(&self.context, self.patience.grace);
                if let Some(Departure { how: How::Lost { probe, .. }, .. }) =
                    &mut self.peers.entry(peer).or_default().departure
                {
                    *probe = Some((link, deadline));
                }
            }
            Ok(None) => {}
            Err(end) => self.on_loss(peer, None, end),
        }
    }

    fn broken_link(&self, peer: usize, end: &str) -> Verdict {
        let (name, own) = (self.roster.name(peer), self.roster.own_name());
        Verdict::new(
            Reason::Disconnected,
            &[name, own],
            format!("the connection between {own} and {name} broke: {end}"),
        )
    }
}

impl super::Peer {
    /// Whether it has destroyed its communicator, with no failure behind that.
    pub(super) fn has_destroyed(&self) -> bool {
        self.excuse.is_none() && matches!(self.departure, Some(Departure { how: How::Left { aborted: false }, .. }))
    }

    /// Whether it is gone, and would have said so if somebody else's failure were the reason.
    pub(super) fn has_said_all(&self) -> bool {
        let probe = match self.departure {
            Some(Departure { how: How::Lost { probe: Some((probe, _)), .. }, .. }) => Some(probe),
            _ => None,
        };
        self.departure.is_some() && self.greeted && self.links.iter().all(|&link| Some(link) == probe)
    }
}
