//! The sending end.

use std::collections::VecDeque;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{Completion, Part, REQUESTS_MAX, Request, SendComm};

use crate::calls::{CLOSE_SEND, ISEND, TEST};
use crate::connection::{Connection, Message};
use crate::endpoint::{Endpoint, Side};
use crate::env::{PluginEnv, gone};
use crate::link::Progress;
use crate::posted::Role;

pub(crate) type Sender = Endpoint<Sends>;

#[derive(Default)]
pub(crate) struct Sends {
    sends: VecDeque<Pending>,
    /// How many of `sends` have been transmitted.
    finished: usize,
}

struct Pending {
    request: Request,
    part: Part,
    due_at: Duration,
    is_corrupt: bool,
    /// What GPU memory held when it was posted.
    posted: Option<Vec<u8>>,
}

impl Sender {
    fn requests_max(&self) -> usize {
        REQUESTS_MAX * usize::from(self.env().traits().recvs_per_request)
    }

    /// Transmits the oldest waiting send, if it is due and the connection has room. Returns whether it did.
    fn transmit(&mut self) -> Result<bool> {
        let (env, send, connection) = (self.env(), &self.side.sends[self.side.finished], &mut *self.connection.lock());
        if env.sees_gone(connection.receiver, connection.receiver_is_gone) {
            return Err(gone("receiver"));
        }
        if env.process.now() < send.due_at {
            return Ok(false);
        }
        if connection.messages.len() >= self.requests_max() {
            connection.sender_is_blocked = true;
            return Ok(false);
        }
        if let Some(link) = &mut connection.link {
            if link.is_idle() {
                link.start(send.part.tag, &self.read(send)?);
            }
            match link.send() {
                Progress::None => return Ok(false),
                Progress::Some => {
                    env.wake_soon(env.process.rank());
                    return Ok(false);
                }
                Progress::Done(()) => {}
                Progress::PeerIsGone => {
                    connection.receiver_is_gone = true;
                    return Err(gone("receiver"));
                }
            }
        } else {
            let (tag, bytes) = (send.part.tag, self.read(send)?);
            connection.messages.push_back(Message { tag, bytes, arrives_at: env.wake_soon(connection.receiver) });
        }
        self.side.finished += 1;
        Ok(true)
    }

    /// The bytes that a send puts on the wire.
    fn read(&self, send: &Pending) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // SAFETY: the caller of `isend` keeps the buffer readable while its request is pending.
        unsafe {
            self.registrations.check_posted(&TEST, send.request)?;
            self.registrations.read(&TEST, send.part.buffer, send.part.mr, &mut bytes)?;
        }
        let is_intact = send.posted.as_ref().is_none_or(|posted| *posted == bytes);
        self.env().require(&ISEND, is_intact, "the send buffer changed before the request was done")?;
        if send.is_corrupt {
            Process::flip(&mut bytes);
        }
        Ok(bytes)
    }
}

impl Side for Sends {
    const CLOSE: Call = CLOSE_SEND;

    fn test(endpoint: &mut Sender, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        endpoint.registrations.notice_flushes();
        let position = endpoint.side.sends.iter().position(|send| send.request == request);
        let position = position.ok_or_else(|| endpoint.env().misuse(&TEST, "the request is not pending here"))?;
        while endpoint.side.finished <= position {
            if !endpoint.transmit()? {
                return Ok(false);
            }
        }
        if let Some(sizes) = sizes {
            sizes[0] = endpoint.side.sends[position].part.buffer.bytes;
        }
        endpoint.side.sends.remove(position);
        endpoint.side.finished -= 1;
        Ok(true)
    }

    fn disconnect(env: &PluginEnv, connection: &mut Connection) {
        connection.sender_is_gone = true;
        env.wake_soon(connection.receiver);
    }
}

impl SendComm for Sender {
    unsafe fn isend(&mut self, part: Part, completion: Completion) -> Result<Option<Request>> {
        let env = &self.object.env;
        env.note_completion(completion);
        env.enter(&ISEND)?;
        let posted = self.registrations.start_send(&ISEND, part.buffer, part.mr)?;
        if part.buffer.bytes > env.traits().message_bytes_max {
            return Err(env.misuse(&ISEND, format_args!("{} bytes are above maxP2pBytes", part.buffer.bytes)));
        }
        if self.side.sends.len() == self.requests_max() {
            return Err(env.misuse(&ISEND, "too many requests are pending"));
        }
        let mut connection = self.connection.lock();
        if env.sees_gone(connection.receiver, connection.receiver_is_gone) {
            return Err(gone("receiver"));
        }
        if connection.waits_for_receiver && connection.wanted.front().is_none_or(|tags| !tags.contains(&part.tag)) {
            connection.sender_is_blocked = true;
            return Ok(None);
        }
        if env.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        connection.claim(part.tag);
        drop(connection);
        let due_at = env.wake_soon(env.process.rank());
        let is_corrupt = part.buffer.bytes != 0 && env.process.must_corrupt(&ISEND);
        let request = self.object.next_request();
        // SAFETY: the caller keeps the buffer readable while its request is pending.
        unsafe { self.registrations.post(&ISEND, request, Role::Send, part.buffer, part.mr) }?;
        self.side.sends.push_back(Pending { request, part, due_at, is_corrupt, posted });
        Ok(Some(request))
    }
}
