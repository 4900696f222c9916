//! The receiving end.

use std::collections::VecDeque;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fake_machine::Process;
use ringlab_net::seam::{Buffer, Comm, Completion, MemoryKind, Mr, Part, REQUESTS_MAX, RecvComm, Request};
use smallvec::SmallVec;

use crate::calls::{CLOSE_RECV, IFLUSH, IRECV, TEST};
use crate::end::End;
use crate::nic::{Nic, gone};
use crate::wire::Wire;

pub(crate) struct Receiver {
    end: End,
    receives: VecDeque<Pending>,
    /// How many of them are full.
    finished: usize,
}

struct Pending {
    request: Request,
    /// Each part, with the size of its message once that has been delivered.
    parts: SmallVec<[(Part, Option<usize>); 1]>,
}

impl Receiver {
    pub(crate) fn new(end: End) -> Self {
        Self { end, receives: VecDeque::new(), finished: 0 }
    }

    /// Works on the oldest receive that is not full.
    fn fill(&mut self) -> Result<bool> {
        for (part, size) in &mut self.receives[self.finished].parts {
            if size.is_none() {
                *size = deliver(&self.end, part)?;
            }
            if size.is_none() {
                return Ok(false);
            }
        }
        self.finished += 1;
        Ok(true)
    }
}

/// Writes the oldest message with this part's tag into it, if that has arrived.
fn deliver(end: &End, part: &Part) -> Result<Option<usize>> {
    let (nic, wire) = (end.nic(), &mut *end.wire.lock());
    let Some(position) = wire.messages.iter().position(|message| message.tag == part.tag) else {
        let is_gone = wire.sender_is_gone || wire.sender.is_some_and(|sender| nic.has_crashed(sender));
        return if is_gone { Err(gone("sender")) } else { Ok(None) };
    };
    let message = &mut wire.messages[position];
    if nic.process.now() < message.arrives_at {
        return Ok(None);
    }
    let (bytes, room) = (message.bytes.len(), part.buffer.bytes);
    if bytes > room {
        let cause = format!("a message of {bytes} bytes came for a receive of {room} bytes");
        return Err(Error::new(ErrorKind::InvalidUsage, cause));
    }
    end.check(&TEST, part)?;
    if bytes != 0 {
        if nic.process.must_corrupt(&IRECV) {
            Process::flip(&mut message.bytes);
        }
        // SAFETY: the caller of `irecv` leaves the buffer to the provider, and the message fits.
        unsafe { part.buffer.pointer().copy_from_nonoverlapping(message.bytes.as_ptr(), bytes) };
    }
    wire.messages.remove(position);
    if !wire.waits_for_receiver
        && let Some(sender) = wire.unblock_sender()
    {
        nic.wake_soon(sender);
    }
    Ok(Some(bytes))
}

pub(crate) fn hang_up(nic: &Nic, wire: &mut Wire) {
    wire.receiver_is_gone = true;
    if let Some(sender) = wire.sender.filter(|_| !wire.sender_is_gone) {
        nic.wake_soon(sender);
    }
}

impl Comm for Receiver {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        self.end.register(buffer, kind)
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        self.end.deregister(mr)
    }

    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        self.end.nic().enter(&TEST)?;
        let position = self.receives.iter().position(|receive| receive.request == request);
        let position = position.ok_or_else(|| self.end.nic().misuse(&TEST, "the request is not pending here"))?;
        while self.finished <= position {
            if !self.fill()? {
                return Ok(false);
            }
        }
        if let Some(sizes) = sizes {
            for (index, (_, size)) in self.receives[position].parts.iter().enumerate() {
                sizes[index] = size.expect("a finished receive is full");
            }
        }
        self.receives.remove(position);
        self.finished -= 1;
        Ok(true)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.end.close(&CLOSE_RECV)
    }
}

impl RecvComm for Receiver {
    unsafe fn irecv(&mut self, parts: &[Part], _completion: Completion) -> Result<Option<Request>> {
        let nic = &self.end.member.nic;
        nic.enter(&IRECV)?;
        if !(1..=nic.traits().recvs_per_request.into()).contains(&parts.len()) {
            return Err(nic.misuse(&IRECV, format_args!("{} buffers are not 1 to maxRecvs", parts.len())));
        }
        parts.iter().try_for_each(|part| self.end.check(&IRECV, part))?;
        if self.receives.len() == REQUESTS_MAX {
            return Err(nic.misuse(&IRECV, "too many requests are pending"));
        }
        if nic.refuses(&mut self.end.retry_at) {
            return Ok(None);
        }
        let mut wire = self.end.wire.lock();
        if wire.waits_for_receiver {
            wire.wanted.push_back(parts.iter().map(|part| part.tag).collect());
            if let Some(sender) = wire.unblock_sender() {
                nic.wake_soon(sender);
            }
        }
        drop(wire);
        let request = self.end.next_request();
        self.receives.push_back(Pending { request, parts: parts.iter().map(|&part| (part, None)).collect() });
        Ok(Some(request))
    }

    unsafe fn iflush(&mut self, _parts: &[Part]) -> Result<Option<Request>> {
        self.end.nic().enter(&IFLUSH)?;
        Err(self.end.nic().misuse(&IFLUSH, "host memory is never flushed"))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.end.member.hangs_up() {
            hang_up(self.end.nic(), &mut self.end.wire.lock());
        }
    }
}
