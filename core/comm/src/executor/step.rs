//! Running one step on one chunk of host memory. All access to the caller's buffers is here.

use ringlab_reduce::{Local, Reducer};
use ringlab_schedule::{Place, Step};

use crate::connections::{Channel, Connections, Trouble};
use crate::control::Wait;
use crate::operation::Buffer;
use crate::settings::Protocols;
use crate::signature::Signature;

use super::agreement;

/// What the steps of one call have in common.
pub(super) struct Work {
    pub(super) channel: Channel,
    pub(super) signature: Signature,
    /// Whether each pair of ranks has a count of its own, which is that of their steps.
    pub(super) pairwise: bool,
    pub(super) protocols: Protocols,
    pub(super) reducer: Reducer,
    /// The elements in a whole chunk.
    pub(super) chunk_count: usize,
    /// What a message carries of each element.
    pub(super) element_bytes: usize,
    pub(super) input: Buffer,
    pub(super) output: Buffer,
    pub(super) scratch: Buffer,
}

impl Work {
    /// How many messages a step makes.
    #[inline]
    pub(super) fn rounds(&self, step: &Step) -> usize {
        if step.count <= self.chunk_count { 1 } else { step.count.div_ceil(self.chunk_count) }
    }

    /// Runs `step` on the chunk that starts `done` elements into its range, or says whom it has to wait for.
    ///
    /// Its connections must have been asked for.
    #[inline]
    pub(super) fn run(&self, step: &Step, done: usize, connections: &mut Connections) -> Result<Option<Wait>, Trouble> {
        let bytes = (step.count - done).min(self.chunk_count) * self.element_bytes;
        let signature = if self.pairwise { self.signature.with_count(step.count as u64) } else { self.signature };
        let (mut inlet, outlet) = connections.ends(step.recv, step.send, self.channel);

        let mut received = None;
        if let (Some(inlet), Some(peer)) = (inlet.as_deref_mut(), step.recv) {
            let wait = inlet.wait();
            let Some(message) = inlet.peek()? else { return Ok(Some(wait)) };
            agreement::check(signature, peer, &message, bytes)?;
            received = Some(message.payload);
        }
        let mut slot = None;
        if let Some(outlet) = outlet {
            let wait = outlet.wait();
            slot = outlet.reserve(self.protocols, bytes);
            if slot.is_none() {
                return Ok(Some(wait));
            }
        }

        if bytes > 0 {
            self.compute(step, done, bytes, received, slot.as_deref_mut());
        }
        slot.into_iter().for_each(|slot| slot.commit(signature.tag()));
        inlet.into_iter().for_each(|inlet| inlet.release());
        Ok(None)
    }

    #[inline]
    fn compute(&self, step: &Step, done: usize, bytes: usize, received: Option<&[u8]>, slot: Option<&mut [u8]>) {
        let local = step.local.map(|place| self.locate(place, done, bytes));
        let store = step.store.map(|place| self.locate(place, done, bytes));
        // SAFETY: `locate` has checked that both ranges lie in buffers which the operation borrows, and a schedule
        // stores only where the caller allows writing. Its operand and its destination are the same memory, and then
        // only one slice is made, or else they do not overlap. Neither slice outlives this step.
        let (operand, store) = unsafe {
            (
                local.filter(|_| local != store).map(|start| std::slice::from_raw_parts(start, bytes)),
                store.map(|start| std::slice::from_raw_parts_mut(start, bytes)),
            )
        };
        let (value, copy) = match (store, slot) {
            (Some(store), slot) => (store, slot),
            (None, slot) => (slot.expect("a step stores or sends its value"), None),
        };
        match (received, operand, step.operand_is_input) {
            (Some(received), None, _) if local.is_none() => value.copy_from_slice(received),
            (Some(received), None, true) => self.reducer.combine(value, received, Local::InputInPlace),
            (Some(received), None, false) => self.reducer.combine(value, received, Local::PartialInPlace),
            (Some(received), Some(operand), true) => self.reducer.combine(value, received, Local::Input(operand)),
            (Some(received), Some(operand), false) => self.reducer.combine(value, received, Local::Partial(operand)),
            (None, Some(operand), true) => self.reducer.prepare(value, operand),
            (None, Some(operand), false) => value.copy_from_slice(operand),
            (None, None, true) => self.reducer.prepare_in_place(value),
            (None, None, false) => {}
        }
        if step.finishes {
            self.reducer.finish(value);
        }
        copy.into_iter().for_each(|slot| slot.copy_from_slice(value));
    }

    #[inline]
    fn locate(&self, place: Place, done: usize, bytes: usize) -> *mut u8 {
        let (buffer, element) = match place {
            Place::Input(offset) => (self.input, offset + done),
            Place::Output(offset) => (self.output, offset + done),
            Place::Scratch(index) => (self.scratch, index * self.chunk_count),
        };
        let offset = element * self.reducer.datatype().size_bytes();
        assert!(Some(offset + bytes) <= buffer.bytes, "a step reaches past the end of {place}");
        buffer.start.wrapping_add(offset)
    }
}
