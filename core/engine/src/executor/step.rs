//! Running one step on one chunk of host memory.

use std::ptr::NonNull;

use ringlab_control::{Channel, Wait};
use ringlab_fifo::Stores;
use ringlab_reduce::{Local, Reducer};
use ringlab_schedule::{Place, Step};

use super::{agreement, stores_for};
use crate::connections::{CallError, Connections};
use crate::operation::Buffer;
use crate::settings::Protocols;
use crate::signature::Signature;

/// What the steps of one call have in common.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) signature: Signature,
    /// Whether each pair of ranks has a count of its own, which is that of their steps.
    pub(super) pairwise: bool,
    pub(super) protocols: Protocols,
    pub(super) reducer: Reducer,
    pub(super) chunk_bytes: usize,
    /// What a message carries of each element. With 0 a step is one empty message, and touches no buffer.
    pub(super) element_bytes: usize,
    /// By [`Role`].
    pub(super) buffers: [Buffer; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Output,
    Scratch,
}

/// A step in bytes, with all decided that is the same for each chunk. It fits buffers as long as it was made for.
pub(super) struct ByteStep {
    /// The bytes of the step, over all rounds.
    pub(super) bytes: usize,
    pub(super) recv: Option<usize>,
    pub(super) send: Option<usize>,
    /// The count in the signature.
    count: u64,
    local: Option<(Role, usize)>,
    store: Option<(Role, usize)>,
    /// Whether the value is more than a copy of the message or of the operand.
    computes: bool,
    has_pre_op: bool,
    has_post_op: bool,
    /// How a value that is only copied is stored.
    stores: Stores,
}

/// What came of trying a step.
pub(super) enum Outcome {
    Ran,
    Waits(Wait),
    /// The message is not the step's, and the caller has said that it may not be.
    MetOther,
}

impl Work {
    /// Turns a step into bytes. `next` is the step that follows in the lane.
    ///
    /// # Panics
    /// If the step reaches past the end of a buffer.
    pub(super) fn byte_step(&self, step: &Step, next: Option<&Step>) -> ByteStep {
        let (bytes, size) = (step.count * self.element_bytes, self.element_bytes);
        let locate = |place: Option<Place>| {
            let (role, offset, reach) = match place.filter(|_| bytes > 0)? {
                Place::Input(offset) => (Role::Input, offset * size, bytes),
                Place::Output(offset) => (Role::Output, offset * size, bytes),
                Place::Scratch => (Role::Scratch, 0, bytes.min(self.chunk_bytes)),
            };
            assert!(offset + reach <= self.buffers[role as usize].len(), "{step} reaches past the end of a buffer");
            Some((role, offset))
        };
        let has_pre_op = step.operand_is_input && self.reducer.pre_op_factor().is_some();
        let has_post_op = step.finishes && self.reducer.has_post_op();
        let is_read_next = next.is_some_and(|next| next.local == step.store);
        ByteStep {
            bytes,
            recv: step.recv,
            send: step.send,
            count: if self.pairwise { step.count as u64 } else { self.signature.count },
            local: locate(step.local),
            store: locate(step.store),
            computes: bytes > 0 && (step.recv.is_some() && step.local.is_some() || has_pre_op || has_post_op),
            has_pre_op,
            has_post_op,
            stores: if is_read_next { Stores::Cached } else { stores_for(self.buffers[Role::Output as usize]) },
        }
    }

    /// How many messages a step makes.
    pub(super) fn rounds(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.chunk_bytes).max(1)
    }

    /// Tries a step on the chunk that starts `done` bytes into its range. Its connections must have been asked for.
    #[inline(always)]
    pub(super) fn run(
        &self,
        step: &ByteStep,
        done: usize,
        may_meet_other: bool,
        connections: &mut Connections,
    ) -> Result<Outcome, CallError> {
        // The two commonest shapes are compiled on their own, which leaves out the other's branches.
        match (step.recv, step.send) {
            (None, Some(to)) => self.run_between(None, Some(to), step, done, false, connections),
            (Some(from), None) => self.run_between(Some(from), None, step, done, may_meet_other, connections),
            _ => self.run_any(step, done, may_meet_other, connections),
        }
    }

    /// As [`Self::run`], in less code and more time.
    #[inline(never)]
    pub(super) fn run_any(
        &self,
        step: &ByteStep,
        done: usize,
        may_meet_other: bool,
        connections: &mut Connections,
    ) -> Result<Outcome, CallError> {
        self.run_between(step.recv, step.send, step, done, may_meet_other, connections)
    }

    #[inline(always)]
    fn run_between(
        &self,
        from: Option<usize>,
        to: Option<usize>,
        step: &ByteStep,
        done: usize,
        may_meet_other: bool,
        connections: &mut Connections,
    ) -> Result<Outcome, CallError> {
        let (bytes, signature) = ((step.bytes - done).min(self.chunk_bytes), self.signature.with_count(step.count));
        let (mut incoming, mut outgoing) = connections.ends(from, to, Channel::COLLECTIVE);

        let mut received = None;
        if let (Some(incoming), Some(peer)) = (incoming.as_deref_mut(), from) {
            incoming.prefetch(self.protocols, bytes);
            if !incoming.poll()? {
                return Ok(Outcome::Waits(incoming.wait()));
            }
            let message = incoming.message();
            if may_meet_other && message.tag != signature.tag() {
                return Ok(Outcome::MetOther);
            }
            agreement::check(signature, peer, &message, bytes)?;
            received = Some(message.payload);
        }
        if let Some(outgoing) = &mut outgoing
            && !outgoing.has_room()
        {
            return Ok(Outcome::Waits(outgoing.wait()));
        }

        let (local, store) = (self.address(step.local, done), self.address(step.store, done));
        // SAFETY: `byte_step` has checked that both ranges lie in buffers which the operation borrows, and a schedule
        // stores only where the caller allows writing. Its operand and its destination are the same memory, and then
        // only one slice is made, or else they do not overlap. Neither slice outlives this step.
        let (operand, mut store) = unsafe {
            (
                local.filter(|_| local != store).map(|start| std::slice::from_raw_parts(start.as_ptr(), bytes)),
                store.map(|start| std::slice::from_raw_parts_mut(start.as_ptr(), bytes)),
            )
        };
        let copied = received.or(operand).filter(|_| !step.computes);
        if let Some(store) = store.as_deref_mut().filter(|_| step.computes) {
            self.compute(step, store, received, operand);
        }
        if let Some(outgoing) = outgoing {
            let (protocols, tag) = (self.protocols, signature.tag());
            if step.computes && store.is_none() {
                outgoing.send_made(protocols, tag, bytes, move |slot| self.compute(step, slot, received, operand));
            } else {
                outgoing.send(protocols, tag, copied.or(store.as_deref()).unwrap_or_default());
            }
        }
        if let (Some(store), Some(copied)) = (store, copied) {
            step.stores.copy(store, copied);
        }
        incoming.into_iter().for_each(|incoming| incoming.release());
        Ok(Outcome::Ran)
    }

    /// A local operand that is not `operand` lies in `value`.
    #[inline(always)]
    fn compute(&self, step: &ByteStep, value: &mut [u8], received: Option<&[u8]>, operand: Option<&[u8]>) {
        match (received, operand, step.has_pre_op) {
            (Some(received), None, _) if step.local.is_none() => value.copy_from_slice(received),
            (Some(received), None, true) => self.reducer.combine(value, received, Local::InputInPlace),
            (Some(received), None, false) => self.reducer.combine(value, received, Local::PartialInPlace),
            (Some(received), Some(operand), true) => self.reducer.combine(value, received, Local::Input(operand)),
            (Some(received), Some(operand), false) => self.reducer.combine(value, received, Local::Partial(operand)),
            (None, Some(operand), true) => self.reducer.prepare(value, operand),
            (None, Some(operand), false) => value.copy_from_slice(operand),
            (None, None, true) => self.reducer.prepare_in_place(value),
            (None, None, false) => {}
        }
        if step.has_post_op {
            self.reducer.finish(value);
        }
    }

    /// Scratch memory holds only the current chunk.
    #[inline(always)]
    fn address(&self, place: Option<(Role, usize)>, done: usize) -> Option<NonNull<u8>> {
        let (role, offset) = place?;
        let offset = if role == Role::Scratch { offset } else { offset + done };
        NonNull::new(self.buffers[role as usize].start.wrapping_add(offset))
    }
}
