//! The state that the sending and the receiving end have in common: slots, two words and planned messages.

use std::collections::VecDeque;
use std::ptr::NonNull;

use ringlab_base::Result;
use ringlab_fifo::Region;

use super::arena::Arena;
use super::{PIECE_BYTES, Slots};
use crate::kernel::RELEASED;
use crate::{DeviceAddress, Gpu, Mark, SlotAccess, Word};

/// A message that has been planned, and that the relay has not finished with.
#[derive(Clone, Copy)]
pub(super) struct Planned {
    pub(super) tag: [u64; 2],
    pub(super) address: DeviceAddress,
    pub(super) bytes: usize,
    /// How many messages must have left the slots before this one may enter them.
    pub(super) after: u64,
}

/// The state of either end.
pub(super) struct End {
    pub(super) region: Region,
    pub(super) arena: Arena,
    pub(super) slots: Slots,
    /// The word that the stream waits on.
    pub(super) signal: Word,
    /// The word in which the stream counts the messages that it has filled or read.
    pub(super) done: Word,
    pub(super) queue: VecDeque<Planned>,
    /// How many messages have left the queue.
    pub(super) relayed: u64,
    /// How much of the first message's payload has gone through the FIFO, or `None` until its notice has gone through.
    pub(super) copied: Option<usize>,
    pub(super) is_aborted: bool,
}

impl End {
    pub(super) fn new(gpu: &Gpu, region: Region, arena: Arena, slots: Slots) -> Result<Self> {
        let (signal, done, queue) = (gpu.allocate_word()?, gpu.allocate_word()?, Default::default());
        Ok(Self { region, arena, slots, signal, done, queue, relayed: 0, copied: None, is_aborted: false })
    }

    pub(super) fn planned(&self) -> u64 {
        self.relayed + self.queue.len() as u64
    }

    /// Adds a message. `wait_for` gives what the signal must reach first, if anything.
    pub(super) fn plan(
        &mut self,
        tag: [u64; 2],
        bytes: usize,
        wait_for: impl FnOnce(&Planned) -> Option<u64>,
    ) -> SlotAccess {
        let (offset, after) = self.arena.place(bytes);
        let message = Planned { tag, address: self.slots.address + offset, bytes, after };
        self.queue.push_back(message);
        let wait = wait_for(&message).map(|value| Mark { word: self.signal.handle(), value });
        let done = Mark { word: self.done.handle(), value: self.planned() };
        SlotAccess { announce: None, waits: [wait, None], address: message.address, done, settle: None }
    }

    /// The next part of the first message that the FIFO has to carry, once its notice has gone.
    pub(super) fn piece(message: &Planned, copied: usize) -> NonNull<[u8]> {
        let start = NonNull::new((message.address + copied).as_ptr()).expect("slots are not at address 0");
        NonNull::slice_from_raw_parts(start, (message.bytes - copied).min(PIECE_BYTES))
    }

    /// Records that the FIFO has carried the first message up to byte `copied`.
    pub(super) fn advance(&mut self, message: &Planned, copied: usize) {
        self.copied = Some(copied).filter(|&copied| copied < message.bytes && !self.slots.is_shared);
        if self.copied.is_none() {
            self.queue.pop_front();
            self.relayed += 1;
        }
    }

    pub(super) fn abort(&mut self) {
        self.is_aborted = true;
        self.signal.store(RELEASED);
    }
}
