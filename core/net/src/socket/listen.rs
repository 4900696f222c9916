//! Accepting a connection. Anyone can reach the port, so a connection counts only once it has sent the cookie.

use std::collections::VecDeque;
use std::io;

use ringlab_base::log::Subsystem;
use ringlab_base::os::{Address, Interface, Listener, Stream};
use ringlab_base::{Context, Error, Result};

use super::connect::{Cookie, write_handle};
use super::{attempt, recv};
use crate::seam::{DeviceHandle, ListenComm, ListenHandle, RecvComm};

/// How many connections may be waiting to send their cookie. One more evicts the oldest.
const PENDING_MAX: usize = 64;

pub(super) fn open(context: &Context, interface: &Interface, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
    let mut cookie = Cookie::default();
    context.os().entropy.fill(&mut cookie).map_err(|error| Error::system("drawing a cookie", error))?;
    let listener = context.os().sockets.listen(&Address::Tcp(interface.with_port(0)));
    let listener = listener.map_err(|error| Error::system(format_args!("listening on {}", interface.name), error))?;
    let Address::Tcp(address) = listener.address() else { unreachable!("a TCP listener has a TCP address") };
    write_handle(handle, address, cookie);
    Ok(Box::new(SocketListenComm { context: context.clone(), listener, cookie, pending: VecDeque::new() }))
}

struct SocketListenComm {
    context: Context,
    listener: Box<dyn Listener>,
    cookie: Cookie,
    pending: VecDeque<PendingConnection>,
}

struct PendingConnection {
    stream: Box<dyn Stream>,
    received: Cookie,
    received_bytes: usize,
}

impl SocketListenComm {
    /// Reads a connection's cookie. Answers it and returns the stream if it is right, queues the connection if either is
    /// incomplete, and drops the connection otherwise.
    fn read_cookie(&mut self, mut connection: PendingConnection) -> Result<Option<Box<dyn Stream>>> {
        while connection.received_bytes < self.cookie.len() {
            match attempt(
                "reading a cookie",
                connection.stream.recv(&mut connection.received[connection.received_bytes..]),
            ) {
                Ok(None) => {
                    if self.pending.len() == PENDING_MAX {
                        self.pending.pop_front();
                        self.log_dropped("stayed silent");
                    }
                    self.pending.push_back(connection);
                    return Ok(None);
                }
                Ok(Some(bytes @ 1..)) => connection.received_bytes += bytes,
                // A local failure may have hit the real peer's stream, and the peer would not connect again.
                Err(error) if error.kind() == ringlab_base::ErrorKind::System => return Err(error),
                _ => {
                    self.log_dropped("hung up");
                    return Ok(None);
                }
            }
        }
        // All bytes are compared at once, so that the time taken says nothing about a guess.
        if u128::from_ne_bytes(connection.received) == u128::from_ne_bytes(self.cookie) {
            if attempt("answering a cookie", connection.stream.send(&[io::IoSlice::new(&[1])]))?.is_some() {
                return Ok(Some(connection.stream));
            }
            self.pending.push_front(connection);
            self.context.os().clock.wake_at(self.context.os().clock.now());
            return Ok(None);
        }
        self.log_dropped("showed the wrong cookie");
        Ok(None)
    }

    fn log_dropped(&self, reason: &str) {
        self.context.log().info(Subsystem::Net, format_args!("NET/Socket: dropped a caller that {reason}"));
    }
}

impl ListenComm for SocketListenComm {
    fn accept(&mut self, _offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        for connection in std::mem::take(&mut self.pending) {
            if let Some(stream) = self.read_cookie(connection)? {
                return Ok(Some(recv::open(stream)));
            }
        }
        // Only a bounded number of connections is accepted, so that a flood cannot keep this call from returning.
        for _ in 0..PENDING_MAX {
            let stream = match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                outcome => attempt("accepting a connection", outcome)?,
            };
            let Some(stream) = stream else { return Ok(None) };
            if let Some(stream) =
                self.read_cookie(PendingConnection { stream, received: Cookie::default(), received_bytes: 0 })?
            {
                return Ok(Some(recv::open(stream)));
            }
        }
        let clock = &self.context.os().clock;
        clock.wake_at(clock.now());
        Ok(None)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
