//! The receiving end.

use std::collections::VecDeque;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{Completion, Part, REQUESTS_MAX, RecvComm, Request};
use smallvec::SmallVec;

use crate::calls::{CLOSE_RECV, IFLUSH, IRECV, IRECV_CONSUMED, TEST};
use crate::end::{End, Side};
use crate::nic::{Nic, gone};
use crate::registrations::{Registrations, on_gpu};
use crate::wire::Wire;

/// One flush in so many is done by the time that `iflush` returns.
const FLUSH_AT_ONCE_ODDS: u64 = 4;

pub(crate) type Receiver = End<Receives>;

#[derive(Default)]
pub(crate) struct Receives {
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
    /// Works on the oldest receive that is not full.
    fn fill(&mut self) -> Result<bool> {
        for (part, size) in &mut self.side.receives[self.side.finished].parts {
            if size.is_none() {
                *size = deliver(&self.held.nic, &mut self.wire.lock(), &self.registrations, part)?;
            }
            if size.is_none() {
                return Ok(false);
            }
        }
        if let Some((flag, value)) = self.side.receives[self.side.finished].flag {
            self.gpu_memory(&TEST, &flag)?.write_flag(on_gpu(flag.buffer), value);
        }
        self.side.finished += 1;
        Ok(true)
    }

    fn gpu_memory(&self, call: &Call, part: &Part) -> Result<&Pin> {
        self.check(call, part)?.ok_or_else(|| self.nic().misuse(call, "the buffer is not GPU memory"))
    }

    fn test_flush(&mut self, position: usize) -> Result<bool> {
        let (_, part, due_at) = self.side.flushes[position];
        if self.nic().process.now() < due_at {
            return Ok(false);
        }
        self.side.flushes.remove(position);
        self.gpu_memory(&TEST, &part).map(Pin::flush).map(|()| true)
    }

    fn check_room(&self, call: &Call, parts: &[Part]) -> Result<()> {
        let nic = self.nic();
        if !(1..=nic.traits().recvs_per_request.into()).contains(&parts.len()) {
            return Err(nic.misuse(call, format_args!("{} buffers are not 1 to maxRecvs", parts.len())));
        }
        if self.side.receives.len() + self.side.flushes.len() == REQUESTS_MAX {
            return Err(nic.misuse(call, "too many requests are pending"));
        }
        Ok(())
    }
}

/// Writes the oldest message with this part's tag into it, if that has arrived.
fn deliver(nic: &Nic, wire: &mut Wire, registrations: &Registrations, part: &Part) -> Result<Option<usize>> {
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
    if bytes != 0 && nic.process.must_corrupt(&IRECV) {
        Process::flip(&mut message.bytes);
    }
    // SAFETY: the caller of `irecv` leaves the buffer to the provider, and the message fits.
    unsafe { registrations.write(&TEST, part.buffer, part.mr, &message.bytes) }?;
    wire.messages.remove(position);
    if !wire.waits_for_receiver
        && let Some(sender) = wire.unblock_sender()
    {
        nic.wake_soon(sender);
    }
    Ok(Some(bytes))
}

impl Side for Receives {
    const CLOSE: Call = CLOSE_RECV;

    fn test(end: &mut Receiver, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        if let Some(position) = end.side.flushes.iter().position(|flush| flush.0 == request) {
            return end.test_flush(position);
        }
        let position = end.side.receives.iter().position(|receive| receive.request == request);
        let position = position.ok_or_else(|| end.nic().misuse(&TEST, "the request is not pending here"))?;
        while end.side.finished <= position {
            if !end.fill()? {
                return Ok(false);
            }
        }
        if let Some(sizes) = sizes {
            for (index, (_, size)) in end.side.receives[position].parts.iter().enumerate() {
                sizes[index] = size.expect("a finished receive is full");
            }
        }
        // A caller need not report what it has consumed, so only the latest are remembered.
        if end.side.unconsumed.len() == REQUESTS_MAX {
            end.side.unconsumed.pop_front();
        }
        end.side.unconsumed.extend(end.side.receives.remove(position).map(|done| (request, done.parts.len())));
        end.side.finished -= 1;
        Ok(true)
    }

    fn hang_up(nic: &Nic, wire: &mut Wire) {
        wire.receiver_is_gone = true;
        if let Some(sender) = wire.sender.filter(|_| !wire.sender_is_gone) {
            nic.wake_soon(sender);
        }
    }
}

impl RecvComm for Receiver {
    unsafe fn irecv(&mut self, parts: &[Part], _completion: Completion) -> Result<Option<Request>> {
        let nic = &self.held.nic;
        nic.enter(&IRECV)?;
        self.check_room(&IRECV, parts)?;
        for part in parts {
            if self.check(&IRECV, part)?.is_some() && nic.traits().unpack {
                return Err(nic.misuse(&IRECV, "unpacking into GPU memory is not modelled"));
            }
        }
        if nic.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        let mut wire = self.wire.lock();
        if wire.waits_for_receiver {
            wire.wanted.push_back(parts.iter().map(|part| part.tag).collect());
            if let Some(sender) = wire.unblock_sender() {
                nic.wake_soon(sender);
            }
        }
        drop(wire);
        let request = self.held.next_request();
        let parts = parts.iter().map(|&part| (part, None)).collect();
        self.side.receives.push_back(Pending { request, parts, flag: self.side.flag.take() });
        Ok(Some(request))
    }

    unsafe fn iflush(&mut self, parts: &[Part]) -> Result<Option<Request>> {
        let nic = &self.held.nic;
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
        let (due_at, request) = (nic.wake_soon(nic.process.rank()), self.held.next_request());
        self.side.flushes.push((request, part, due_at));
        Ok(Some(request))
    }

    unsafe fn irecv_consumed(&mut self, parts: usize, request: Request) -> Result<()> {
        let nic = self.nic();
        nic.enter(&IRECV_CONSUMED)?;
        let position = self.side.unconsumed.iter().position(|&done| done == (request, parts));
        let unknown = || nic.misuse(&IRECV_CONSUMED, "no such receive is done and not yet consumed");
        self.side.unconsumed.remove(position.ok_or_else(unknown)?);
        Ok(())
    }

    fn writes_flags(&self) -> bool {
        self.nic().traits().flush_flag
    }

    unsafe fn flag_next_receive(&mut self, flag: Part, value: u64) -> Result<()> {
        if !self.writes_flags() {
            return Err(self.nic().misuse(&IRECV, "the plugin writes no flags"));
        }
        self.gpu_memory(&IRECV, &flag)?;
        self.side.flag = Some((flag, value));
        Ok(())
    }
}
