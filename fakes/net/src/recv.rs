//! The receiving end.

use std::collections::VecDeque;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{Buffer, Comm, Completion, DmaBuf, MemoryKind, Mr, Part, REQUESTS_MAX, RecvComm, Request};
use smallvec::SmallVec;

use crate::calls::{CLOSE_RECV, IFLUSH, IRECV, IRECV_CONSUMED, TEST};
use crate::end::{End, on_gpu};
use crate::nic::{Nic, gone};
use crate::wire::Wire;

/// One flush in so many is done by the time that `iflush` returns.
const FLUSH_AT_ONCE_ODDS: u64 = 4;

pub(crate) struct Receiver {
    end: End,
    receives: VecDeque<Pending>,
    /// How many of them are full.
    finished: usize,
    /// Flushes, each with a part of its buffers and the time at which it takes effect.
    flushes: Vec<(Request, Part, Duration)>,
    /// The latest receives that were done and have not been consumed, each with its number of parts.
    unconsumed: VecDeque<(Request, usize)>,
    /// For the next receive.
    flag: Option<(Part, u64)>,
}

struct Pending {
    request: Request,
    /// Each part, with the size of its message once that has been delivered.
    parts: SmallVec<[(Part, Option<usize>); 2]>,
    flag: Option<(Part, u64)>,
}

impl Receiver {
    pub(crate) fn new(end: End) -> Self {
        let (receives, flushes, unconsumed) = Default::default();
        Self { end, receives, finished: 0, flushes, unconsumed, flag: None }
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
        if let Some((flag, value)) = self.receives[self.finished].flag {
            self.gpu_memory(&TEST, &flag)?.write_flag(on_gpu(flag.buffer), value);
        }
        self.finished += 1;
        Ok(true)
    }

    fn gpu_memory(&self, call: &Call, part: &Part) -> Result<&Pin> {
        self.end.check(call, part)?.ok_or_else(|| self.end.nic().misuse(call, "the buffer is not GPU memory"))
    }

    fn test_flush(&mut self, position: usize) -> Result<bool> {
        let (_, part, due_at) = self.flushes[position];
        if self.end.nic().process.now() < due_at {
            return Ok(false);
        }
        self.flushes.remove(position);
        self.gpu_memory(&TEST, &part).map(Pin::flush).map(|()| true)
    }

    fn check_room(&self, call: &Call, parts: &[Part]) -> Result<()> {
        let nic = self.end.nic();
        if !(1..=nic.traits().recvs_per_request.into()).contains(&parts.len()) {
            return Err(nic.misuse(call, format_args!("{} buffers are not 1 to maxRecvs", parts.len())));
        }
        if self.receives.len() + self.flushes.len() == REQUESTS_MAX {
            return Err(nic.misuse(call, "too many requests are pending"));
        }
        Ok(())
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
    let pin = end.check(&TEST, part)?;
    if bytes != 0 {
        if nic.process.must_corrupt(&IRECV) {
            Process::flip(&mut message.bytes);
        }
        match pin {
            Some(pin) => pin.write(on_gpu(part.buffer), &message.bytes),
            // SAFETY: the caller of `irecv` leaves the buffer to the provider, and the message fits.
            None => unsafe { part.buffer.pointer().copy_from_nonoverlapping(message.bytes.as_ptr(), bytes) },
        }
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
        if let Some(position) = self.flushes.iter().position(|flush| flush.0 == request) {
            return self.test_flush(position);
        }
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
        // A caller need not report what it has consumed, so only the latest are remembered.
        if self.unconsumed.len() == REQUESTS_MAX {
            self.unconsumed.pop_front();
        }
        self.unconsumed.extend(self.receives.remove(position).map(|done| (request, done.parts.len())));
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
        self.check_room(&IRECV, parts)?;
        for part in parts {
            if self.end.check(&IRECV, part)?.is_some() && nic.traits().unpack {
                return Err(nic.misuse(&IRECV, "unpacking into GPU memory is not modelled"));
            }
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
        let parts = parts.iter().map(|&part| (part, None)).collect();
        self.receives.push_back(Pending { request, parts, flag: self.flag.take() });
        Ok(Some(request))
    }

    unsafe fn iflush(&mut self, parts: &[Part]) -> Result<Option<Request>> {
        let nic = &self.end.member.nic;
        nic.enter(&IFLUSH)?;
        if nic.ignores(&IFLUSH) {
            return Ok(None);
        }
        self.check_room(&IFLUSH, parts)?;
        let part = parts.iter().find(|part| part.buffer.bytes != 0);
        let part = *part.ok_or_else(|| nic.misuse(&IFLUSH, "every buffer is empty"))?;
        let pin = self.gpu_memory(&IFLUSH, &part)?;
        if nic.process.one_in(FLUSH_AT_ONCE_ODDS) {
            pin.flush();
            return Ok(None);
        }
        let (due_at, request) = (nic.wake_soon(nic.process.rank()), self.end.next_request());
        self.flushes.push((request, part, due_at));
        Ok(Some(request))
    }

    unsafe fn irecv_consumed(&mut self, parts: usize, request: Request) -> Result<()> {
        let nic = self.end.nic();
        nic.enter(&IRECV_CONSUMED)?;
        let position = self.unconsumed.iter().position(|&done| done == (request, parts));
        let unknown = || nic.misuse(&IRECV_CONSUMED, "no such receive is done and not yet consumed");
        self.unconsumed.remove(position.ok_or_else(unknown)?);
        Ok(())
    }

    fn writes_flags(&self) -> bool {
        self.end.nic().traits().flush_flag
    }

    unsafe fn flag_next_receive(&mut self, flag: Part, value: u64) -> Result<()> {
        if !self.writes_flags() {
            return Err(self.end.nic().misuse(&IRECV, "the plugin writes no flags"));
        }
        self.gpu_memory(&IRECV, &flag)?;
        self.flag = Some((flag, value));
        Ok(())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.end.member.hangs_up() {
            hang_up(self.end.nic(), &mut self.end.wire.lock());
        }
    }
}
