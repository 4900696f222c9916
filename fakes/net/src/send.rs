//! The sending end.

use std::collections::VecDeque;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_fake_machine::Process;
use ringlab_net::seam::{Buffer, Comm, Completion, DmaBuf, MemoryKind, Mr, Part, REQUESTS_MAX, Request, SendComm};

use crate::calls::{CLOSE_SEND, ISEND, TEST};
use crate::end::{End, on_gpu};
use crate::nic::gone;
use crate::wire::Message;

pub(crate) struct Sender {
    end: End,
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
    pub(crate) fn new(end: End) -> Self {
        Self { end, sends: VecDeque::new(), finished: 0 }
    }

    fn requests_max(&self) -> usize {
        REQUESTS_MAX * usize::from(self.end.nic().traits().recvs_per_request)
    }

    /// Reads the oldest buffer that has not left, if its time has come and the wire has room.
    fn transmit(&mut self) -> Result<bool> {
        let (nic, send, wire) = (self.end.nic(), &self.sends[self.finished], &mut *self.end.wire.lock());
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
        let (buffer, mut bytes) = (send.part.buffer, Vec::new());
        match self.end.check(&TEST, &send.part)? {
            _ if buffer.bytes == 0 => {}
            Some(pin) => {
                bytes.resize(buffer.bytes, 0);
                pin.read(on_gpu(buffer), &mut bytes);
            }
            // SAFETY: the caller of `isend` keeps the buffer readable while its request is pending.
            None => bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(buffer.pointer(), buffer.bytes) }),
        }
        if send.is_corrupt {
            Process::flip(&mut bytes);
        }
        wire.messages.push_back(Message { tag: send.part.tag, bytes, arrives_at: nic.wake_soon(wire.receiver) });
        self.finished += 1;
        Ok(true)
    }
}

impl Comm for Sender {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        self.end.register(buffer, kind, None)
    }

    unsafe fn register_dma_buf(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: DmaBuf) -> Result<Mr> {
        self.end.register(buffer, kind, Some(dma_buf))
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        self.end.deregister(mr)
    }

    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        self.end.nic().enter(&TEST)?;
        let position = self.sends.iter().position(|send| send.request == request);
        let position = position.ok_or_else(|| self.end.nic().misuse(&TEST, "the request is not pending here"))?;
        while self.finished <= position {
            if !self.transmit()? {
                return Ok(false);
            }
        }
        if let Some(sizes) = sizes {
            sizes[0] = self.sends[position].part.buffer.bytes;
        }
        self.sends.remove(position);
        self.finished -= 1;
        Ok(true)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.end.close(&CLOSE_SEND)
    }
}

impl SendComm for Sender {
    unsafe fn isend(&mut self, part: Part, _completion: Completion) -> Result<Option<Request>> {
        let nic = &self.end.member.nic;
        nic.enter(&ISEND)?;
        self.end.check(&ISEND, &part)?;
        if part.buffer.bytes > nic.traits().message_bytes_max {
            return Err(nic.misuse(&ISEND, format_args!("{} bytes are above maxP2pBytes", part.buffer.bytes)));
        }
        if self.sends.len() == self.requests_max() {
            return Err(nic.misuse(&ISEND, "too many requests are pending"));
        }
        let mut wire = self.end.wire.lock();
        if wire.receiver_is_gone || nic.has_crashed(wire.receiver) {
            return Err(gone("receiver"));
        }
        if wire.waits_for_receiver && wire.wanted.front().is_none_or(|tags| !tags.contains(&part.tag)) {
            wire.sender_is_blocked = true;
            return Ok(None);
        }
        if nic.refuses(&mut self.end.retry_at) {
            return Ok(None);
        }
        wire.claim(part.tag);
        drop(wire);
        let due_at = nic.wake_soon(nic.process.rank());
        let is_corrupt = part.buffer.bytes != 0 && nic.process.must_corrupt(&ISEND);
        let request = self.end.next_request();
        self.sends.push_back(Pending { request, part, due_at, is_corrupt });
        Ok(Some(request))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if self.end.member.hangs_up() {
            let mut wire = self.end.wire.lock();
            wire.sender_is_gone = true;
            self.end.nic().wake_soon(wire.receiver);
        }
    }
}
