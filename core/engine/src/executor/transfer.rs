//! Sends and receives. Those of one connection take transfers, and all others run side by side.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_control::{Channel, Wait};
use ringlab_schedule::{Collective, Place, Step};

use super::{agreement, stores_for};
use crate::connections::{CallError, Connections};
use crate::errors::invalid;
use crate::operation::{Buffer, CheckedOp, Direction};
use crate::signature::Signature;

const CHANNEL: Channel = Channel::P2P;

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// The operation's position in its group.
    pub(super) index: usize,
    is_send: bool,
    peer: usize,
    /// The sequence number in this signature is the transfer's turn on its connection.
    signature: Signature,
    /// The buffer is empty where a stream moves the data. The one message then only carries the count to the peer.
    buffer: Buffer,
    /// The bytes that have moved, or `None` once the transfer has finished.
    done: Option<usize>,
}

impl Transfer {
    /// Takes the next turn on the operation's connection.
    #[inline]
    pub(super) fn start(op: &CheckedOp, index: usize, connections: &mut Connections) -> Self {
        let (is_send, peer) = (op.direction == Some(Direction::Send), op.spec.root);
        let buffer = if op.is_on_stream { op.input.at(0, 0) } else { op.input };
        let slot_bytes = connections.settings().slot_bytes;
        let transfers = if is_send {
            &mut connections.outgoing(peer, CHANNEL).transfers
        } else {
            let incoming = connections.incoming(peer, CHANNEL);
            incoming.expect(buffer.len().div_ceil(slot_bytes).max(1));
            &mut incoming.transfers
        };
        transfers.started = transfers.started.wrapping_add(1);
        Self { index, is_send, peer, signature: Signature::of(op, transfers.started), buffer, done: Some(0) }
    }

    pub(super) fn is_done(&self) -> bool {
        self.done.is_none()
    }

    pub(super) fn describe(&self) -> String {
        format!("{} #{}", if self.is_send { "send" } else { "recv" }, self.signature.sequence())
    }

    /// Moves at most one chunk, and says whether it did.
    #[inline]
    pub(super) fn advance(&mut self, connections: &mut Connections, waits: &mut Vec<Wait>) -> Result<bool, CallError> {
        let Some(done) = self.done else { return Ok(false) };
        let (settings, turn) = (connections.settings(), self.signature.sequence());
        let protocols = settings.protocols(Collective::SendRecv);
        let chunk = self.buffer.at(done, settings.slot_bytes.min(self.buffer.len() - done));
        let transfers = if self.is_send {
            let outgoing = connections.outgoing(self.peer, CHANNEL);
            if !outgoing.transfers.is_next(turn) {
                return Ok(false);
            }
            if !outgoing.has_room() {
                waits.push(outgoing.wait());
                return Ok(false);
            }
            // SAFETY: it is part of the input that the operation borrows.
            outgoing.send(protocols, self.signature.tag(), unsafe { chunk.as_slice() });
            &mut outgoing.transfers
        } else {
            let incoming = connections.incoming(self.peer, CHANNEL);
            if !incoming.transfers.is_next(turn) {
                return Ok(false);
            }
            incoming.prefetch(protocols, chunk.len());
            if !incoming.poll()? {
                waits.push(incoming.wait());
                return Ok(false);
            }
            let message = incoming.message();
            agreement::check(self.signature, self.peer, &message, chunk.len())?;
            // SAFETY: it is part of the output that the operation borrows.
            stores_for(self.buffer).copy(unsafe { chunk.as_mut_slice() }, message.payload);
            incoming.release();
            &mut incoming.transfers
        };
        self.done = Some(done + chunk.len()).filter(|&done| done < self.buffer.len());
        if self.is_done() {
            transfers.finished = turn;
        }
        Ok(true)
    }
}

/// Carries out a stage's sends to the rank itself, which [`check_own_pairs`] has passed.
pub(super) fn copy_own_pairs(ops: &[CheckedOp], rank: usize, stage: usize) {
    for (send, recv) in own_pairs(ops, rank).filter(|(send, _)| send.stage == stage) {
        if !send.is_on_stream && send.input.start != recv.output.start {
            // SAFETY: the operations borrow both, and two that do not start together do not overlap.
            unsafe { stores_for(recv.output).copy(recv.output.as_mut_slice(), send.input.as_slice()) };
        }
    }
}

pub(crate) fn step_of(op: &CheckedOp) -> Step {
    let (count, peer) = (op.spec.count, Some(op.spec.root));
    match op.direction {
        Some(Direction::Send) => Step { count, local: Some(Place::Input(0)), send: peer, ..Step::default() },
        _ => Step { count, recv: peer, store: Some(Place::Output(0)), ..Step::default() },
    }
}

/// A group's sends to the rank itself, each with its receive.
pub(crate) fn own_pairs(ops: &[CheckedOp], rank: usize) -> impl Iterator<Item = (&CheckedOp, &CheckedOp)> {
    own(ops, rank, Direction::Send).zip(own(ops, rank, Direction::Recv))
}

/// Nobody else can complete a transfer to the rank itself, so its other half must be in the same group.
pub(crate) fn check_own_pairs(ops: &[CheckedOp], rank: usize) -> Result<()> {
    let [sends, receives] = [Direction::Send, Direction::Recv].map(|direction| own(ops, rank, direction).count());
    let misuse = |cause: String| Err(Error::new(ErrorKind::InvalidUsage, cause));
    if sends != receives {
        return misuse(format!(
            "a group sends to the rank itself {sends} times, and receives from it {receives} times"
        ));
    }
    for (send, recv) in own_pairs(ops, rank) {
        let describe = |op: &CheckedOp| format!("{} x {}", op.spec.count, op.spec.datatype);
        if send.spec != recv.spec {
            return misuse(format!("it sends {} to itself, but receives {}", describe(send), describe(recv)));
        }
        if send.input.overlaps(&recv.output) && send.input.start != recv.output.start {
            return Err(invalid("a send to the rank itself overlaps its receive"));
        }
    }
    Ok(())
}

fn own(ops: &[CheckedOp], rank: usize, direction: Direction) -> impl Iterator<Item = &CheckedOp> {
    ops.iter().filter(move |op| op.direction == Some(direction) && op.spec.root == rank)
}
