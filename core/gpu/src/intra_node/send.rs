//! The sending end. Its signal counts the messages that have left the slots.

use std::sync::atomic::Ordering::Acquire;

use ringlab_base::Result;
use ringlab_fifo::{Memory, Producer, Protocol, Tag};

use super::end::End;
use super::layout;
use crate::{DeviceAddress, Port, SlotAccess, SlotOwner};

pub(super) struct Sender {
    end: End,
    producer: Producer,
    owner: SlotOwner,
}

impl Sender {
    pub(super) fn new(end: End, owner: SlotOwner) -> Self {
        Self { producer: Producer::new(end.region.clone(), layout()), end, owner }
    }

    /// Shared slots are free once the peer has read them, and private ones once they have gone into the FIFO.
    fn freed(&self) -> u64 {
        let end = &self.end;
        if end.slots.is_shared {
            end.region.load(layout().total_bytes(), Acquire).min(end.relayed)
        } else {
            end.relayed
        }
    }

    fn has_filled(&self) -> bool {
        self.end.done.load() > self.end.relayed
    }

    /// Sends the next notice or piece, and says whether it could.
    fn send(&mut self) -> bool {
        let Some(message) = self.end.queue.front().copied().filter(|_| self.has_filled()) else { return false };
        let notice = (message.bytes as u64).to_le_bytes();
        let (payload, copied) = match self.end.copied {
            None => (&notice[..], 0),
            Some(copied) => {
                // SAFETY: the slots are pinned memory, which the stream has filled and leaves alone until it is free.
                let piece = unsafe { End::piece(&message, copied).as_ref() };
                (piece, copied + piece.len())
            }
        };
        let sent = self.producer.send(Protocol::Simple, Tag(message.tag), payload);
        if sent {
            self.end.advance(&message, copied);
        }
        sent
    }
}

impl Port for Sender {
    fn capacity_bytes(&self) -> usize {
        self.end.arena.slot_bytes
    }

    fn plan(&mut self, tag: [u64; 2], bytes: usize, _: Option<DeviceAddress>) -> Result<SlotAccess> {
        let freed = self.freed();
        Ok(self.end.plan(tag, bytes, |message| Some(message.after).filter(|&after| after > freed)))
    }

    fn progress(&mut self) -> Result<bool> {
        if self.end.is_aborted {
            return Ok(false);
        }
        let sent = std::iter::from_fn(|| self.send().then_some(())).count();
        let (before, freed) = (self.end.signal.load(), self.freed());
        self.end.signal.store(freed);
        Ok((sent, freed) != (0, before))
    }

    fn is_idle(&self) -> bool {
        self.end.queue.is_empty()
    }

    /// The sender waits for the peer if the FIFO or the slot is full. Otherwise the sender is waiting for its own
    /// stream.
    fn awaits_peer(&self) -> bool {
        self.end.queue.front().is_some_and(|first| self.has_filled() || first.after > self.end.signal.load())
    }

    fn slot_owner(&self) -> SlotOwner {
        self.owner
    }

    fn abort(&mut self) {
        self.end.abort();
    }
}
