//! The receiving end. Its signal counts the messages that have come.

use std::sync::atomic::Ordering::Release;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::{Consumer, Memory};

use super::end::End;
use super::layout;
use crate::{DeviceAddress, Port, SlotAccess};

pub(super) struct Receiver {
    end: End,
    consumer: Consumer,
    peer: usize,
    /// How many messages the sender has been told that the stream has read.
    read: u64,
}

impl Receiver {
    pub(super) fn new(end: End, peer: usize) -> Self {
        Self { consumer: Consumer::new(end.region.clone(), layout()), end, peer, read: 0 }
    }

    /// The next message, once the slots have room for it.
    fn next(&self) -> Option<super::end::Planned> {
        self.end.queue.front().copied().filter(|message| message.after <= self.read)
    }

    /// Takes the next notice or piece, and says whether it could.
    fn receive(&mut self) -> Result<bool> {
        let (Some(message), peer) = (self.next(), self.peer) else { return Ok(false) };
        let damaged = |how: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Remote, format_args!("a message from rank {peer} is damaged: {how}"))
        };
        let Some(arrived) = self.consumer.peek().map_err(|corrupt| damaged(&corrupt))? else { return Ok(false) };
        let copied = match self.end.copied {
            None if (arrived.tag.0, arrived.payload) == (message.tag, &(message.bytes as u64).to_le_bytes()) => 0,
            None => {
                let cause = format_args!("rank {peer} sent GPU data of another call than this one");
                return Err(Error::new(ErrorKind::InvalidUsage, cause));
            }
            Some(copied) => {
                // SAFETY: the slots are pinned memory. The stream is done with this part's old contents, and has not
                // been signalled to read the new ones.
                let piece = unsafe { End::piece(&message, copied).as_mut() };
                if arrived.payload.len() != piece.len() {
                    return Err(damaged(&format_args!("a piece has {} bytes", arrived.payload.len())));
                }
                piece.copy_from_slice(arrived.payload);
                copied + piece.len()
            }
        };
        self.consumer.release();
        self.end.advance(&message, copied);
        self.end.signal.store(self.end.relayed);
        Ok(true)
    }
}

impl Port for Receiver {
    fn capacity_bytes(&self) -> usize {
        self.end.arena.slot_bytes
    }

    fn plan(&mut self, tag: [u64; 2], bytes: usize, _: Option<DeviceAddress>) -> Result<SlotAccess> {
        let count = self.end.planned() + 1;
        Ok(self.end.plan(tag, bytes, |_| Some(count)))
    }

    fn progress(&mut self) -> Result<bool> {
        if self.end.is_aborted {
            return Ok(false);
        }
        let read = self.end.done.load();
        let mut moved = std::mem::replace(&mut self.read, read) != read;
        if moved {
            self.end.region.store(layout().total_bytes(), read, Release);
        }
        while self.receive()? {
            moved = true;
        }
        Ok(moved)
    }

    fn is_idle(&self) -> bool {
        self.read == self.end.planned()
    }

    fn awaits_peer(&self) -> bool {
        self.next().is_some()
    }

    fn abort(&mut self) {
        self.end.abort();
    }
}
