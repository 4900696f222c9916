//! Making sure that all ranks are in the same call.
//!
//! Every message carries its sender's signature, and is checked before it is used. So no rank succeeds with data from
//! a rank that disagrees. But ranks that disagree about a size may pick different algorithms and never meet, so each
//! also sends its signature to the next rank of the ring, and waits for that of the previous one. If any two ranks
//! disagree, two neighbours do. The signature rides on the first data where that waits for nothing, and otherwise goes
//! ahead as a token.

use ringlab_base::{Error, ErrorKind};
use ringlab_control::{Channel, Wait};
use ringlab_fifo::{Message, Tag};
use ringlab_schedule::{Schedule, Shape};

use super::step::{ByteStep, Work};
use crate::connections::{CallError, Connections};
use crate::signature::{Disagreement, Signature};

/// What is left to do of one collective's exchange with the ring neighbours.
#[derive(Clone, Copy, Default)]
pub(super) struct Agreement {
    /// The next rank, until the token has gone to it.
    tell: Option<usize>,
    /// The previous rank, until something of this call has come from it.
    hear: Option<usize>,
    /// Whether the schedule too receives from the previous rank.
    hears_data: bool,
}

impl Agreement {
    pub(super) fn new(schedule: &Schedule, shape: &Shape, rank: usize) -> Self {
        if shape.ranks() == 1 {
            return Self::default();
        }
        let (next, previous) = (shape.ring_next(rank), shape.ring_prev(rank));
        let rides = schedule.lanes().any(|lane| lane[0].send == Some(next) && lane[0].recv.is_none());
        let hears_data = schedule.steps().iter().any(|step| step.recv == Some(previous));
        Self { tell: (!rides).then_some(next), hear: Some(previous), hears_data }
    }

    /// Tells the previous rank's connection of the token, unless the schedule tells it of data.
    pub(super) fn announce(&self, connections: &mut Connections) {
        if let Some(previous) = self.hear.filter(|_| !self.hears_data) {
            connections.incoming(previous, Channel::COLLECTIVE).expect(1);
        }
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.tell.is_none() && self.hear.is_none()
    }

    /// Whether the token has yet to leave. Until then no step runs, as no data may overtake the token.
    #[inline]
    pub(super) fn must_tell(&self) -> bool {
        self.tell.is_some()
    }

    /// Whether a step would meet the previous rank's first message. If that is not the step's, it is for [`Self::hear`].
    #[inline]
    pub(super) fn would_hear(&self, step: &ByteStep) -> bool {
        self.hear.is_some() && step.recv == self.hear
    }

    /// Records that a step has checked the previous rank's first message.
    #[inline]
    pub(super) fn note_heard(&mut self) {
        self.hear = None;
    }

    /// Sends the token if it is due, and says whether it went.
    #[inline]
    pub(super) fn tell(&mut self, work: &Work, connections: &mut Connections, waits: &mut Vec<Wait>) -> bool {
        let Some(next) = self.tell else { return false };
        let outgoing = connections.outgoing(next, Channel::COLLECTIVE);
        let sent = outgoing.has_room();
        if sent {
            outgoing.send(work.protocols, work.signature.token(), &[]);
            self.tell = None;
        } else {
            waits.push(outgoing.wait());
        }
        sent
    }

    /// Looks for the previous rank's signature, and says whether it has just come.
    #[inline(always)]
    pub(super) fn hear(
        &mut self,
        work: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        let Some(previous) = self.hear else { return Ok(false) };
        let incoming = connections.incoming(previous, Channel::COLLECTIVE);
        if !incoming.poll()? {
            waits.push(incoming.wait());
            return Ok(false);
        }
        let (theirs, is_token) = Signature::read(incoming.message().tag);
        // A pair's own count is for the step that takes the message to check.
        let ours = if work.pairwise { work.signature.with_count(theirs.count) } else { work.signature };
        if theirs != ours {
            return Err(CallError::Disagreement(Disagreement { ours: work.signature, peer: previous, theirs }));
        }
        if is_token {
            incoming.release();
            incoming.expect(self.hears_data.into());
        }
        self.hear = None;
        Ok(true)
    }
}

/// Checks a message that a step is about to use.
#[inline(always)]
pub(super) fn check(ours: Signature, peer: usize, message: &Message<'_>, bytes: usize) -> Result<(), CallError> {
    if message.tag == ours.tag() && message.payload.len() == bytes {
        return Ok(());
    }
    Err(unexpected_message(ours, peer, message.tag, message.payload.len(), bytes))
}

#[cold]
fn unexpected_message(ours: Signature, peer: usize, tag: Tag, has_bytes: usize, bytes: usize) -> CallError {
    let (theirs, _) = Signature::read(tag);
    if theirs != ours {
        return CallError::Disagreement(Disagreement { ours, peer, theirs });
    }
    let cause = format!("a message from rank {peer} is damaged: it has {has_bytes} bytes, not {bytes}");
    CallError::Connection { peer, error: Error::new(ErrorKind::Remote, cause) }
}
