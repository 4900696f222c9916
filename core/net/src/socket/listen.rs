//! The receiver's way to a connection. Anyone can reach the port, so a caller counts only once it shows the cookie.

use std::collections::VecDeque;
use std::io;

use ringlab_base::log::Subsystem;
use ringlab_base::os::{Address, Interface, Listener, Stream};
use ringlab_base::{Context, Error, Result};

use super::dial::{Cookie, write_handle};
use super::{attempt, recv};
use crate::seam::{DeviceHandle, ListenComm, ListenHandle, RecvComm};

/// How many callers may owe their cookie at once. One more pushes out the oldest.
const CALLERS_MAX: usize = 64;

pub(super) fn open(context: &Context, interface: &Interface, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
    let mut cookie = Cookie::default();
    context.os().entropy.fill(&mut cookie).map_err(|error| Error::system("drawing a cookie", error))?;
    let listener = context.os().sockets.listen(&Address::Tcp(interface.with_port(0)));
    let listener = listener.map_err(|error| Error::system(format_args!("listening on {}", interface.name), error))?;
    let Address::Tcp(address) = listener.address() else { unreachable!("a TCP listener has a TCP address") };
    write_handle(handle, address, cookie);
    Ok(Box::new(Listening { context: context.clone(), listener, cookie, callers: VecDeque::new() }))
}

struct Listening {
    context: Context,
    listener: Box<dyn Listener>,
    cookie: Cookie,
    callers: VecDeque<Caller>,
}

struct Caller {
    stream: Box<dyn Stream>,
    shown: Cookie,
    shown_bytes: usize,
}

impl Listening {
    /// Reads what a caller has sent. The peer's stream comes back, a slow caller is queued, and a stranger is dropped.
    fn hear(&mut self, mut caller: Caller) -> Result<Option<Box<dyn Stream>>> {
        while caller.shown_bytes < self.cookie.len() {
            match attempt("reading a cookie", caller.stream.recv(&mut caller.shown[caller.shown_bytes..])) {
                Ok(None) => {
                    if self.callers.len() == CALLERS_MAX {
                        self.callers.pop_front();
                        self.dismiss("stayed silent");
                    }
                    self.callers.push_back(caller);
                    return Ok(None);
                }
                Ok(Some(bytes @ 1..)) => caller.shown_bytes += bytes,
                // Trouble on this host may have struck the peer's stream, and nobody would call again.
                Err(error) if error.kind() == ringlab_base::ErrorKind::System => return Err(error),
                _ => {
                    self.dismiss("hung up");
                    return Ok(None);
                }
            }
        }
        // All bytes are compared at once, so that the time taken says nothing about a guess.
        if u128::from_ne_bytes(caller.shown) == u128::from_ne_bytes(self.cookie) {
            return Ok(Some(caller.stream));
        }
        self.dismiss("showed the wrong cookie");
        Ok(None)
    }

    fn dismiss(&self, reason: &str) {
        self.context.log().info(Subsystem::Net, format_args!("NET/Socket: dropped a caller that {reason}"));
    }
}

impl ListenComm for Listening {
    fn accept(&mut self, _offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        for caller in std::mem::take(&mut self.callers) {
            if let Some(stream) = self.hear(caller)? {
                return Ok(Some(recv::open(stream)));
            }
        }
        // A bounded number at a time, so that a flood cannot keep this call from returning.
        for _ in 0..CALLERS_MAX {
            let stream = match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                outcome => attempt("accepting a connection", outcome)?,
            };
            let Some(stream) = stream else { return Ok(None) };
            if let Some(stream) = self.hear(Caller { stream, shown: Cookie::default(), shown_bytes: 0 })? {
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
