//! The sending end.

use std::collections::VecDeque;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{Completion, Part, REQUESTS_MAX, Request, SendComm};

use crate::calls::{CLOSE_SEND, ISEND, TEST};
use crate::end::{End, Side};
use crate::nic::{Nic, gone};
use crate::wire::{Message, Wire};

pub(crate) type Sender = End<Sends>;

#[derive(Default)]
pub(crate) struct Sends {
    sends: VecDeque<Pending>,
    /// How many of them have left.
    finished: usize,
}

struct Pending {
    request: Request,
    part: Part,
    due_at: Duration,
    is_corrupt: bool,
}

impl Sender {
    fn requests_max(&self) -> usize {
        REQUESTS_MAX * usize::from(self.nic().traits().recvs_per_request)
    }

    /// Reads the oldest buffer that has not left, if its time has come and the wire has room.
    fn transmit(&mut self) -> Result<bool> {
        let (nic, send, wire) = (self.nic(), &self.side.sends[self.side.finished], &mut *self.wire.lock());
        if wire.receiver_is_gone || nic.has_crashed(wire.receiver) {
            return Err(gone("receiver"));
        }
        if nic.process.now() < send.due_at {
            return Ok(false);
        }
        if wire.messages.len() >= self.requests_max() {
            wire.sender_is_blocked = true;
            return Ok(false);
        }
        let mut bytes = Vec::new();
        // SAFETY: the caller of `isend` keeps the buffer readable while its request is pending.
        unsafe { self.registrations.read(&TEST, send.part.buffer, send.part.mr, &mut bytes) }?;
        if send.is_corrupt {
            Process::flip(&mut bytes);
        }
        wire.messages.push_back(Message { tag: send.part.tag, bytes, arrives_at: nic.wake_soon(wire.receiver) });
        self.side.finished += 1;
        Ok(true)
    }
}

impl Side for Sends {
    const CLOSE: Call = CLOSE_SEND;

    fn test(end: &mut Sender, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        let position = end.side.sends.iter().position(|send| send.request == request);
        let position = position.ok_or_else(|| end.nic().misuse(&TEST, "the request is not pending here"))?;
        while end.side.finished <= position {
            if !end.transmit()? {
                return Ok(false);
            }
        }
        if let Some(sizes) = sizes {
            sizes[0] = end.side.sends[position].part.buffer.bytes;
        }
        end.side.sends.remove(position);
        end.side.finished -= 1;
        Ok(true)
    }

    fn hang_up(nic: &Nic, wire: &mut Wire) {
        wire.sender_is_gone = true;
        nic.wake_soon(wire.receiver);
    }
}

impl SendComm for Sender {
    unsafe fn isend(&mut self, part: Part, _completion: Completion) -> Result<Option<Request>> {
        let nic = &self.held.nic;
        nic.enter(&ISEND)?;
        self.check(&ISEND, &part)?;
        if part.buffer.bytes > nic.traits().message_bytes_max {
            return Err(nic.misuse(&ISEND, format_args!("{} bytes are above maxP2pBytes", part.buffer.bytes)));
        }
        if self.side.sends.len() == self.requests_max() {
            return Err(nic.misuse(&ISEND, "too many requests are pending"));
        }
        let mut wire = self.wire.lock();
        if wire.receiver_is_gone || nic.has_crashed(wire.receiver) {
            return Err(gone("receiver"));
        }
        if wire.waits_for_receiver && wire.wanted.front().is_none_or(|tags| !tags.contains(&part.tag)) {
            wire.sender_is_blocked = true;
            return Ok(None);
        }
        if nic.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        wire.claim(part.tag);
        drop(wire);
        let due_at = nic.wake_soon(nic.process.rank());
        let is_corrupt = part.buffer.bytes != 0 && nic.process.must_corrupt(&ISEND);
        let request = self.held.next_request();
        self.side.sends.push_back(Pending { request, part, due_at, is_corrupt });
        Ok(Some(request))
    }
}
