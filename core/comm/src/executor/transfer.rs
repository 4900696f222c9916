//! Sends and receives. Those of one connection take turns, and all others run side by side.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_schedule::{Collective, Place, Step};

use super::{agreement, stores_for};
use crate::connections::{Channel, Connections, Trouble};
use crate::control::Wait;
use crate::job::{Job, invalid};
use crate::operation::{Buffer, Direction};
use crate::signature::Signature;

const CHANNEL: Channel = Channel::PointToPoint;

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    is_send: bool,
    peer: usize,
    /// Its sequence number is the transfer's turn on its connection.
    signature: Signature,
    /// It is empty for a shadow, whose one message only carries the count to the peer.
    buffer: Buffer,
    /// The bytes that have moved; `None` once it has finished.
    done: Option<usize>,
}

impl Transfer {
    /// Takes the next turn on the job's connection.
    #[inline]
    pub(super) fn start(job: &Job, connections: &mut Connections) -> Self {
        let (is_send, peer) = (job.direction == Some(Direction::Send), job.spec.root);
        let buffer = if job.is_shadow { job.input.at(0, 0) } else { job.input };
        let slot_bytes = connections.settings().slot_bytes;
        let turns = if is_send {
            &mut connections.outlet(peer, CHANNEL).turns
        } else {
            let inlet = connections.inlet(peer, CHANNEL);
            inlet.expect(buffer.len().div_ceil(slot_bytes).max(1));
            &mut inlet.turns
        };
        turns.started = turns.started.wrapping_add(1);
        Self { is_send, peer, signature: Signature::of(job, turns.started), buffer, done: Some(0) }
    }

    pub(super) fn is_done(&self) -> bool {
        self.done.is_none()
    }

    pub(super) fn describe(&self) -> String {
        format!("{} #{}", if self.is_send { "send" } else { "recv" }, self.signature.sequence())
    }

    /// Moves at most one chunk, and says whether it did.
    #[inline]
    pub(super) fn advance(&mut self, connections: &mut Connections, waits: &mut Vec<Wait>) -> Result<bool, Trouble> {
        let Some(done) = self.done else { return Ok(false) };
        let (settings, turn) = (connections.settings(), self.signature.sequence());
        let protocols = settings.protocols(Collective::SendRecv);
        let chunk = self.buffer.at(done, settings.slot_bytes.min(self.buffer.len() - done));
        let turns = if self.is_send {
            let outlet = connections.outlet(self.peer, CHANNEL);
            if !outlet.turns.is_next(turn) {
                return Ok(false);
            }
            if !outlet.has_room() {
                waits.push(outlet.wait());
                return Ok(false);
            }
            // SAFETY: it is part of the input that the operation borrows.
            outlet.send(protocols, self.signature.tag(), unsafe { chunk.as_slice() });
            &mut outlet.turns
        } else {
            let inlet = connections.inlet(self.peer, CHANNEL);
            if !inlet.turns.is_next(turn) {
                return Ok(false);
            }
            inlet.anticipate(protocols, chunk.len());
            if !inlet.poll()? {
                waits.push(inlet.wait());
                return Ok(false);
            }
            let message = inlet.message();
            agreement::check(self.signature, self.peer, &message, chunk.len())?;
            // SAFETY: it is part of the output that the operation borrows.
            stores_for(self.buffer).copy(unsafe { chunk.as_mut_slice() }, message.payload);
            inlet.release();
            &mut inlet.turns
        };
        self.done = Some(done + chunk.len()).filter(|&done| done < self.buffer.len());
        if self.is_done() {
            turns.finished = turn;
        }
        Ok(true)
    }
}

/// Carries out a stage's sends to the rank itself, which [`check_own_pairs`] has passed.
pub(super) fn copy_own_pairs(jobs: &[Job], rank: usize, stage: usize) {
    for (send, recv) in own_pairs(jobs, rank).filter(|(send, _)| send.stage == stage) {
        if !send.is_shadow && send.input.start != recv.output.start {
            // SAFETY: the operations borrow both, and two that do not start together do not overlap.
            unsafe { stores_for(recv.output).copy(recv.output.as_mut_slice(), send.input.as_slice()) };
        }
    }
}

pub(crate) fn step_of(job: &Job) -> Step {
    let (count, peer) = (job.spec.count, Some(job.spec.root));
    match job.direction {
        Some(Direction::Send) => Step { count, local: Some(Place::Input(0)), send: peer, ..Step::default() },
        _ => Step { count, recv: peer, store: Some(Place::Output(0)), ..Step::default() },
    }
}

/// A group's sends to the rank itself, each with its receive.
pub(crate) fn own_pairs(jobs: &[Job], rank: usize) -> impl Iterator<Item = (&Job, &Job)> {
    own(jobs, rank, Direction::Send).zip(own(jobs, rank, Direction::Recv))
}

/// Nobody else can complete a transfer to the rank itself, so its other half must be in the same group.
pub(crate) fn check_own_pairs(jobs: &[Job], rank: usize) -> Result<()> {
    let [sends, receives] = [Direction::Send, Direction::Recv].map(|direction| own(jobs, rank, direction).count());
    let misuse = |cause: String| Err(Error::new(ErrorKind::InvalidUsage, cause));
    if sends != receives {
        return misuse(format!(
            "a group sends to the rank itself {sends} times, and receives from it {receives} times"
        ));
    }
    for (send, recv) in own_pairs(jobs, rank) {
        let describe = |job: &Job| format!("{} x {}", job.spec.count, job.spec.datatype);
        if send.spec != recv.spec {
            return misuse(format!("it sends {} to itself, but receives {}", describe(send), describe(recv)));
        }
        if send.input.overlaps(&recv.output) && send.input.start != recv.output.start {
            return Err(invalid("a send to the rank itself overlaps its receive"));
        }
    }
    Ok(())
}

fn own(jobs: &[Job], rank: usize, direction: Direction) -> impl Iterator<Item = &Job> {
    jobs.iter().filter(move |job| job.direction == Some(direction) && job.spec.root == rank)
}
