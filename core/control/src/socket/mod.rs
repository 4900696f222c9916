//! Listeners and the sockets that run to and from them, served together with one poll.
//!
//! Connections that do not prove the secret cost a bounded number of descriptors, never block anyone, and are dropped
//! without a word.

mod handshake;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::time::Duration;

use ringlab_base::log::Subsystem;
use ringlab_base::os::{Address, Listener, Watch};
use ringlab_base::{Context, Error, Result};

pub(crate) use self::handshake::Credentials;
pub(crate) use self::stream::{Close, END_OF_STREAM, Frame, Socket};
use crate::message::Message;

/// How long to leave a listener with a full backlog alone.
pub(crate) const REDIAL_TIME: Duration = Duration::from_millis(10);
/// Beyond this many unproved connections, those that have had time to prove themselves are dropped, oldest first.
const UNPROVED_KEPT_MAX: usize = 64;
const PROOF_TIME: Duration = Duration::from_secs(5);
/// Beyond this many unproved connections, new ones wait in the listener's backlog.
const UNPROVED_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SocketId(u64);

/// What happened on a socket. After an end, the socket is gone.
pub(crate) type Event = (SocketId, Result<Message, Close>);

pub(crate) struct SocketSet {
    context: Context,
    pub(crate) credentials: Credentials,
    listeners: Vec<Box<dyn Listener>>,
    sockets: BTreeMap<SocketId, Socket>,
    id_next: u64,
    /// Accepted sockets that have not proved themselves, with their times of arrival.
    unproved: VecDeque<(SocketId, Duration)>,
    /// Links that may have something to report.
    ready: VecDeque<SocketId>,
    watches: Vec<Watch>,
}

impl SocketSet {
    pub(crate) fn new(context: &Context, credentials: Credentials) -> Self {
        Self {
            context: context.clone(),
            credentials,
            listeners: Vec::new(),
            sockets: BTreeMap::new(),
            id_next: 0,
            unproved: VecDeque::new(),
            ready: VecDeque::new(),
            watches: Vec::new(),
        }
    }

    /// Listens, and says where.
    pub(crate) fn listen(&mut self, address: &Address) -> Result<Address> {
        let listener = self.context.os().sockets.listen(address);
        let listener = listener.map_err(|error| Error::system(format_args!("listening on {address}"), error))?;
        let address = listener.address();
        self.listeners.push(listener);
        Ok(address)
    }

    pub(crate) fn stop_listening(&mut self) {
        self.listeners.clear();
    }

    /// `Ok(None)` means that the listener is too busy just now.
    pub(crate) fn dial(&mut self, address: &Address) -> Result<Option<SocketId>, Close> {
        let socket = Socket::dial(self.context.os().sockets.as_ref(), address, &mut self.credentials)?;
        Ok(socket.map(|socket| self.add(socket)))
    }

    pub(crate) fn socket(&mut self, id: SocketId) -> Option<&mut Socket> {
        self.sockets.get_mut(&id)
    }

    pub(crate) fn socket_count(&self) -> usize {
        self.sockets.len()
    }

    pub(crate) fn send(&mut self, id: SocketId, message: &Message) {
        if let Some(socket) = self.socket(id) {
            socket.send(message);
        }
    }

    /// Whether everything for those who have proved themselves has been handed to the system.
    pub(crate) fn is_flushed(&self) -> bool {
        self.sockets.values().all(|socket| socket.is_flushed() || !socket.is_authenticated())
    }

    /// What a driver must watch in order to know when [`Self::progress`] is due, and the time by which it is due anyway.
    pub(crate) fn watches(&self, watches: &mut Vec<Watch>) -> Option<Duration> {
        watches.extend(self.sockets.values().map(Socket::watch));
        if self.unproved.len() < UNPROVED_MAX {
            watches.extend(self.listeners.iter().map(|listener| Watch::new(listener.descriptor(), false)));
        }
        if self.sockets.values().any(Socket::has_ended) { Some(Duration::ZERO) } else { self.eviction_time() }
    }

    /// Moves bytes on every socket that is ready, and accepts new ones. Says whether anything moved.
    pub(crate) fn progress(&mut self) -> Result<bool> {
        let mut watches = std::mem::take(&mut self.watches);
        watches.clear();
        self.watches(&mut watches);
        match self.context.os().sockets.poll(&mut watches, Some(Duration::ZERO)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return Err(Error::system("polling sockets", error));
            }
            _ => {}
        }
        let (of_sockets, of_listeners) = watches.split_at(self.sockets.len());
        for ((id, socket), watch) in self.sockets.iter_mut().zip(of_sockets) {
            if (watch.ready || socket.has_ended()) && socket.progress() {
                self.ready.push_back(*id);
            }
        }
        let sockets_made = self.id_next;
        for (index, _) in of_listeners.iter().enumerate().filter(|(_, watch)| watch.ready) {
            self.accept(index)?;
        }
        self.evict_unproved();
        let moved = !self.ready.is_empty() || self.id_next != sockets_made;
        self.watches = watches;
        Ok(moved)
    }

    /// The next thing that the last [`Self::progress`] brought.
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        while let Some(&id) = self.ready.front() {
            match self.sockets.get_mut(&id).map(Socket::receive) {
                None | Some(Ok(None)) => drop(self.ready.pop_front()),
                Some(Ok(Some(message))) => return Some((id, Ok(message))),
                Some(Err(end)) => {
                    self.sockets.remove(&id);
                    return Some((id, Err(end)));
                }
            }
        }
        None
    }

    fn add(&mut self, socket: Socket) -> SocketId {
        self.id_next += 1;
        self.sockets.insert(SocketId(self.id_next), socket);
        SocketId(self.id_next)
    }

    fn accept(&mut self, listener: usize) -> Result<()> {
        use ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, WouldBlock};
        while self.unproved.len() < UNPROVED_MAX {
            let stream = match self.listeners[listener].accept() {
                Ok(stream) => stream,
                Err(error)
                    if matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted | ConnectionReset) =>
                {
                    break;
                }
                Err(error) => return Err(Error::system("accepting a connection", error)),
            };
            let socket = Socket::accepted(stream, &mut self.credentials);
            let id = self.add(socket);
            self.unproved.push_back((id, self.context.os().clock.now()));
        }
        Ok(())
    }

    fn eviction_time(&self) -> Option<Duration> {
        self.unproved
            .front()
            .filter(|_| self.unproved.len() > UNPROVED_KEPT_MAX)
            .map(|(_, arrival)| *arrival + PROOF_TIME)
    }

    fn evict_unproved(&mut self) {
        self.unproved.retain(|(id, _)| self.sockets.get(id).is_some_and(|socket| !socket.is_authenticated()));
        let clock = &self.context.os().clock;
        while let Some(time) = self.eviction_time() {
            if clock.now() < time {
                return clock.wake_at(time);
            }
            self.context.log().info(Subsystem::Bootstrap, "dropped a connection that did not prove itself");
            self.unproved.pop_front().and_then(|(id, _)| self.sockets.remove(&id));
        }
    }
}
