//! The receiving end.

use std::collections::VecDeque;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{Completion, Part, REQUESTS_MAX, RecvComm, Request};
use smallvec::SmallVec;

use crate::calls::{CLOSE_RECV, IFLUSH, IRECV, IRECV_CONSUMED, TEST};
use crate::connection::Connection;
use crate::endpoint::{Endpoint, Side};
use crate::env::{PluginEnv, gone};
use crate::posted::Role;
use crate::registrations::{Registrations, on_gpu};

/// One in this many flushes is complete when `iflush` returns.
const FLUSH_AT_ONCE_ODDS: u64 = 4;

pub(crate) type Receiver = Endpoint<Receives>;

#[derive(Default)]
pub(crate) struct Receives {
    receives: VecDeque<Pending>,
    /// How many of `receives` have all their data.
    finished: usize,
    /// Flushes, each with a part of its buffers and the time at which it takes effect.
    flushes: Vec<(Request, Part, Duration)>,
    /// The latest receives that were done and have not been consumed, each with its number of parts.
    unconsumed: VecDeque<(Request, usize)>,
    /// The flag to write after the next receive, and its value.
    flag: Option<(Part, u64)>,
}

struct Pending {
    request: Request,
    /// Each part, with the size of its message once that has been delivered.
    parts: SmallVec<[(Part, Option<usize>); 2]>,
    flag: Option<(Part, u64)>,
}

impl Receiver {
    /// Delivers messages to the oldest incomplete receive, and returns whether that receive is now complete.
    fn fill(&mut self) -> Result<bool> {
        for (part, size) in &mut self.side.receives[self.side.finished].parts {
            if size.is_none() {
                *size = deliver(&self.object.env, &mut self.connection.lock(), &self.registrations, part)?;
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
        self.check(call, part)?.ok_or_else(|| self.env().misuse(call, "the buffer is not GPU memory"))
    }

    fn test_flush(&mut self, position: usize) -> Result<bool> {
        let (_, part, due_at) = self.side.flushes[position];
        if self.env().process.now() < due_at {
            return Ok(false);
        }
        self.side.flushes.remove(position);
        self.gpu_memory(&TEST, &part).map(Pin::flush).map(|()| true)
    }

    fn check_room(&self, call: &Call, parts: &[Part]) -> Result<()> {
        let env = self.env();
        if !(1..=env.traits().recvs_per_request.into()).contains(&parts.len()) {
            return Err(env.misuse(call, format_args!("{} buffers are not 1 to maxRecvs", parts.len())));
        }
        if self.side.receives.len() + self.side.flushes.len() == REQUESTS_MAX {
            return Err(env.misuse(call, "too many requests are pending"));
        }
        Ok(())
    }
}

/// Copies the oldest message with the part's tag into the part, if that message has arrived, and returns its size.
fn deliver(
    env: &PluginEnv,
    connection: &mut Connection,
    registrations: &Registrations,
    part: &Part,
) -> Result<Option<usize>> {
    connection.fetch(env, part.tag);
    let Some(position) = connection.messages.iter().position(|message| message.tag == part.tag) else {
        let is_gone = connection.sender.is_some_and(|sender| env.sees_gone(sender, connection.sender_is_gone));
        return if is_gone { Err(gone("sender")) } else { Ok(None) };
    };
    let message = &mut connection.messages[position];
    if env.process.now() < message.arrives_at {
        return Ok(None);
    }
    let (bytes, room) = (message.bytes.len(), part.buffer.bytes);
    if bytes > room {
        let cause = format!("a message of {bytes} bytes came for a receive of {room} bytes");
        return Err(Error::new(ErrorKind::InvalidUsage, cause));
    }
    if bytes != 0 && env.process.must_corrupt(&IRECV) {
        Process::flip(&mut message.bytes);
    }
    // SAFETY: the caller of `irecv` leaves the buffer to the provider, and the message fits.
    unsafe { registrations.write(&TEST, part.buffer, part.mr, &message.bytes) }?;
    connection.messages.remove(position);
    if !connection.waits_for_receiver
        && let Some(sender) = connection.unblock_sender()
    {
        env.wake_soon(sender);
    }
    Ok(Some(bytes))
}

impl Side for Receives {
    const CLOSE: Call = CLOSE_RECV;

    fn test(endpoint: &mut Receiver, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        if let Some(position) = endpoint.side.flushes.iter().position(|flush| flush.0 == request) {
            return endpoint.test_flush(position);
        }
        let position = endpoint.side.receives.iter().position(|receive| receive.request == request);
        let position = position.ok_or_else(|| endpoint.env().misuse(&TEST, "the request is not pending here"))?;
        while endpoint.side.finished <= position {
            if !endpoint.fill()? {
                return Ok(false);
            }
        }
        if let Some(sizes) = sizes {
            for (index, (_, size)) in endpoint.side.receives[position].parts.iter().enumerate() {
                sizes[index] = size.expect("a finished receive is full");
            }
        }
        // A caller need not report what it has consumed, so only the latest are remembered.
        if endpoint.side.unconsumed.len() == REQUESTS_MAX {
            endpoint.side.unconsumed.pop_front();
        }
        endpoint
            .side
            .unconsumed
            .extend(endpoint.side.receives.remove(position).map(|done| (request, done.parts.len())));
        endpoint.side.finished -= 1;
        Ok(true)
    }

    fn disconnect(env: &PluginEnv, connection: &mut Connection) {
        connection.receiver_is_gone = true;
        if let Some(sender) = connection.sender.filter(|_| !connection.sender_is_gone) {
            env.wake_soon(sender);
        }
    }
}

impl RecvComm for Receiver {
    unsafe fn irecv(&mut self, parts: &[Part], completion: Completion) -> Result<Option<Request>> {
        let env = &self.object.env;
        env.note_completion(completion);
        env.enter(&IRECV)?;
        self.check_room(&IRECV, parts)?;
        for part in parts {
            if self.check(&IRECV, part)?.is_some() && env.traits().unpack {
                return Err(env.misuse(&IRECV, "unpacking into GPU memory is not modelled"));
            }
        }
        if env.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        let mut connection = self.connection.lock();
        if connection.waits_for_receiver {
            connection.wanted.push_back(parts.iter().map(|part| part.tag).collect());
            if let Some(sender) = connection.unblock_sender() {
                env.wake_soon(sender);
            }
        }
        drop(connection);
        let request = self.object.next_request();
        for part in parts {
            // SAFETY: the caller leaves the buffer to the plugin.
            unsafe { self.registrations.post(&IRECV, request, Role::Receive, part.buffer, part.mr) }?;
        }
        let parts = parts.iter().map(|&part| (part, None)).collect();
        self.side.receives.push_back(Pending { request, parts, flag: self.side.flag.take() });
        Ok(Some(request))
    }

    unsafe fn iflush(&mut self, parts: &[Part]) -> Result<Option<Request>> {
        let env = &self.object.env;
        env.enter(&IFLUSH)?;
        if env.ignores(&IFLUSH) {
            return Ok(None);
        }
        self.check_room(&IFLUSH, parts)?;
        let part = parts.iter().find(|part| part.buffer.bytes != 0);
        let part = *part.ok_or_else(|| env.misuse(&IFLUSH, "every buffer is empty"))?;
        let pin = self.gpu_memory(&IFLUSH, &part)?;
        env.note_flush(part.buffer);
        if env.process.one_in(FLUSH_AT_ONCE_ODDS) {
            pin.flush();
            return Ok(None);
        }
        let (due_at, request) = (env.wake_soon(env.process.rank()), self.object.next_request());
        self.side.flushes.push((request, part, due_at));
        Ok(Some(request))
    }

    unsafe fn irecv_consumed(&mut self, parts: usize, request: Request) -> Result<()> {
        let env = self.env();
        env.enter(&IRECV_CONSUMED)?;
        let position = self.side.unconsumed.iter().position(|&done| done == (request, parts));
        let unknown = || env.misuse(&IRECV_CONSUMED, "no such receive is done and not yet consumed");
        self.side.unconsumed.remove(position.ok_or_else(unknown)?);
        Ok(())
    }

    fn writes_flags(&self) -> bool {
        self.env().traits().flush_flag
    }

    unsafe fn flag_next_receive(&mut self, flag: Part, value: u64) -> Result<()> {
        // The flag is a part of the receive that follows, and fails as that would.
        self.env().enter(&IRECV)?;
        if !self.writes_flags() {
            return Err(self.env().misuse(&IRECV, "the plugin writes no flags"));
        }
        self.gpu_memory(&IRECV, &flag)?;
        self.side.flag = Some((flag, value));
        Ok(())
    }
}
