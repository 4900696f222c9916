//! The network state that all processes of a lab share: the listeners, and both ends of every connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use ringlab_base::os::{Address, Descriptor, Watch};
use ringlab_fake_machine::Process;

use super::pipe::Pipe;
use crate::handle::errno;

/// The longest queue of a Unix listener, as on Linux before 5.4. Beyond it, `connect` gives `EAGAIN`.
const LOCAL_BACKLOG: usize = 128;
/// The longest queue of a TCP listener, as on Linux since. Beyond it, the caller's kernel tries again after a while.
const TCP_BACKLOG: usize = 4096;
const SYN_RETRY_TIME: Duration = Duration::from_secs(1);
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
/// Buffers hold from 4 KiB, about the least that Linux grants, to 256 KiB.
const BUFFER_BITS: RangeInclusive<u64> = 12..=18;
const DESCRIPTOR_FIRST: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Path {
    Local,
    Loopback,
    Wire,
}

impl Path {
    /// Picks the arrival time of something that is sent now. Occasionally the latency is up to twenty times as long.
    pub(super) fn arrival(self, process: &Process) -> Duration {
        let shortest = Duration::from_micros(if self == Self::Wire { 10 } else { 2 });
        process.soon(shortest, shortest * if process.one_in(32) { 100 } else { 5 })
    }
}

/// An address on one node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeAddress {
    Tcp { node: usize, port: u16, ip: IpAddr },
    Local { node: usize, name: String },
}

impl NodeAddress {
    pub(super) fn new(node: usize, address: &Address) -> Self {
        match address {
            Address::Tcp(at) => Self::Tcp { node, port: at.port(), ip: at.ip() },
            Address::Local(name) => Self::Local { node, name: name.clone() },
        }
    }

    /// The same port on every address of the family.
    fn wildcard(&self) -> Self {
        match *self {
            Self::Tcp { node, port, ip: IpAddr::V4(_) } => Self::Tcp { node, port, ip: Ipv4Addr::UNSPECIFIED.into() },
            Self::Tcp { node, port, ip: IpAddr::V6(_) } => Self::Tcp { node, port, ip: Ipv6Addr::UNSPECIFIED.into() },
            Self::Local { .. } => self.clone(),
        }
    }
}

pub(super) struct Endpoint {
    pub(super) rank: usize,
    pub(super) path: Path,
    /// The other end of the connection. It is `None` once that end is closed, or if the connection was refused.
    pub(super) peer: Option<Descriptor>,
    pub(super) established: Duration,
    pub(super) incoming: Pipe,
    /// When this end learns that the other is gone.
    pub(super) hangup: Option<Duration>,
    /// The `errno` with which the first call after the hang-up fails.
    pub(super) error: Option<i32>,
    pub(super) wants_room: bool,
}

impl Endpoint {
    fn new(process: &Process, rank: usize, path: Path, established: Duration) -> Self {
        let incoming = Pipe::new(1 << process.random(BUFFER_BITS));
        Self { rank, path, peer: None, established, incoming, hangup: None, error: None, wants_room: false }
    }

    pub(super) fn has_hung_up(&self, now: Duration) -> bool {
        self.hangup.is_some_and(|time| time <= now)
    }
}

struct ListenQueue {
    rank: usize,
    node_address: NodeAddress,
    /// For each connection that awaits `accept`: its arrival time, its descriptor and the time of its `connect` call.
    waiting: VecDeque<(Duration, Descriptor, Duration)>,
    /// Ranks that found the backlog full.
    backlog_waiters: BTreeSet<usize>,
}

enum Socket {
    Closed,
    Listening(Box<ListenQueue>),
    Connected(Box<Endpoint>),
}

/// All sockets of a lab. Descriptors are never reused, so that the use of a stale one is noticed.
#[derive(Default)]
pub(super) struct Network {
    pub(super) owners: BTreeMap<IpAddr, usize>,
    pub(super) hosts: BTreeMap<String, Vec<IpAddr>>,
    listeners: BTreeMap<NodeAddress, Descriptor>,
    sockets: Vec<Socket>,
}

impl Network {
    /// The address with its port filled in, if it is free.
    pub(super) fn bind(&self, process: &Process, address: &Address) -> io::Result<Address> {
        let is_free = |address: &Address| !self.is_taken(&NodeAddress::new(process.node(), address));
        let found = match *address {
            Address::Tcp(at) if at.port() == 0 => {
                let start = process.random(u64::from(*EPHEMERAL_PORTS.start())..=u64::from(*EPHEMERAL_PORTS.end()));
                let ports = (start as u16..=*EPHEMERAL_PORTS.end()).chain(EPHEMERAL_PORTS);
                ports.map(|port| Address::Tcp(with_port(at, port))).find(is_free)
            }
            _ => Some(address.clone()).filter(is_free),
        };
        found.ok_or_else(|| errno(libc::EADDRINUSE))
    }

    pub(super) fn listen(&mut self, rank: usize, node_address: NodeAddress) -> Descriptor {
        let port = ListenQueue {
            rank,
            node_address: node_address.clone(),
            waiting: VecDeque::new(),
            backlog_waiters: BTreeSet::new(),
        };
        let descriptor = self.add(Socket::Listening(Box::new(port)));
        self.listeners.insert(node_address, descriptor);
        descriptor
    }

    pub(super) fn connect(
        &mut self,
        process: &Process,
        node_address: &NodeAddress,
        path: Path,
    ) -> io::Result<Descriptor> {
        let Some(listener) = self.listener_at(node_address) else {
            return self.refuse(process, path, libc::ECONNREFUSED);
        };
        let port = self.port(listener);
        let is_full = port.waiting.len() >= if path == Path::Local { LOCAL_BACKLOG } else { TCP_BACKLOG };
        if is_full && path == Path::Local {
            port.backlog_waiters.insert(process.rank());
            return Err(errno(libc::EAGAIN));
        }
        let arrival = path.arrival(process) + if is_full { SYN_RETRY_TIME } else { Duration::ZERO };
        let (owner, arrival) = (port.rank, process.past_cuts(port.rank, arrival));
        // A delayed process's clock runs ahead, and its connection must not hold up those that come before it.
        // Nor must one whose link is cut.
        let start = process.past_cuts(owner, process.now());
        let position = port.waiting.partition_point(|&(.., connect_time)| connect_time <= start);
        let arrival = port.waiting.range(..position).next_back().map_or(arrival, |&(last, ..)| last.max(arrival));
        let established = if path == Path::Local { process.now() } else { arrival };
        let near = self.add(Socket::Connected(Box::new(Endpoint::new(process, process.rank(), path, established))));
        let far = Endpoint { peer: Some(near), ..Endpoint::new(process, owner, path, established) };
        let far = self.add(Socket::Connected(Box::new(far)));
        self.end(near).peer = Some(far);
        self.port(listener).waiting.insert(position, (arrival, far, start));
        process.lab().wake(owner, arrival);
        process.wake_at(established);
        Ok(near)
    }

    /// Fails a connection, at once or, over TCP, perhaps in the stream's first call.
    pub(super) fn refuse(&mut self, process: &Process, path: Path, code: i32) -> io::Result<Descriptor> {
        if path == Path::Local || process.one_in(2) {
            return Err(errno(code));
        }
        let time = path.arrival(process);
        process.wake_at(time);
        let end =
            Endpoint { hangup: Some(time), error: Some(code), ..Endpoint::new(process, process.rank(), path, time) };
        Ok(self.add(Socket::Connected(Box::new(end))))
    }

    pub(super) fn accept(&mut self, process: &Process, listener: Descriptor) -> Option<Descriptor> {
        let (port, now) = (self.port(listener), process.now());
        let (_, accepted, _) = port.waiting.pop_front_if(|(arrival, ..)| *arrival <= now)?;
        wake_all(process, std::mem::take(&mut port.backlog_waiters));
        Some(accepted)
    }

    pub(super) fn close(&mut self, process: &Process, descriptor: Descriptor) {
        self.close_with(process, descriptor, false);
    }

    /// Whether a socket is ready. Returns `None` if this rank has no such socket open.
    pub(super) fn is_ready(&mut self, rank: usize, watch: &Watch, now: Duration) -> Option<bool> {
        match self.sockets.get((watch.descriptor.0 as usize).checked_sub(DESCRIPTOR_FIRST)?)? {
            Socket::Listening(port) if port.rank == rank => {
                Some(port.waiting.front().is_some_and(|&(arrival, ..)| arrival <= now))
            }
            Socket::Connected(end) if end.rank == rank => {
                let has_input = end.has_hung_up(now) || end.incoming.readable(now, 1) > 0;
                Some(has_input || (watch.wants_room && self.room(watch.descriptor, now) > 0))
            }
            _ => None,
        }
    }

    /// How many bytes can be sent. A sender that finds no room is woken when there is some.
    pub(super) fn room(&mut self, descriptor: Descriptor, now: Duration) -> usize {
        let Endpoint { established, peer, .. } = *self.end(descriptor);
        let room = if now < established { 0 } else { peer.map_or(usize::MAX, |peer| self.end(peer).incoming.room()) };
        self.end(descriptor).wants_room |= room == 0;
        room
    }

    pub(super) fn end(&mut self, descriptor: Descriptor) -> &mut Endpoint {
        match self.socket(descriptor) {
            Socket::Connected(end) => end,
            _ => unreachable!("a stream keeps its end open"),
        }
    }

    fn port(&mut self, descriptor: Descriptor) -> &mut ListenQueue {
        match self.socket(descriptor) {
            Socket::Listening(port) => port,
            _ => unreachable!("a listener keeps its port open"),
        }
    }

    fn socket(&mut self, descriptor: Descriptor) -> &mut Socket {
        &mut self.sockets[descriptor.0 as usize - DESCRIPTOR_FIRST]
    }

    fn add(&mut self, socket: Socket) -> Descriptor {
        let descriptor = Descriptor((self.sockets.len() + DESCRIPTOR_FIRST) as i32);
        self.sockets.push(socket);
        descriptor
    }

    fn listener_at(&self, node_address: &NodeAddress) -> Option<Descriptor> {
        self.listeners.get(node_address).or_else(|| self.listeners.get(&node_address.wildcard())).copied()
    }

    fn is_taken(&self, node_address: &NodeAddress) -> bool {
        let wildcard = node_address.wildcard();
        let next = self.listeners.range(&wildcard..).next();
        self.listener_at(node_address).is_some()
            || (*node_address == wildcard && next.is_some_and(|(at, _)| at.wildcard() == wildcard))
    }

    /// As on Linux, closing with bytes unread resets the connection, which the peer learns after its last byte.
    fn close_with(&mut self, process: &Process, descriptor: Descriptor, reset: bool) {
        match std::mem::replace(self.socket(descriptor), Socket::Closed) {
            Socket::Listening(port) => {
                self.listeners.remove(&port.node_address);
                port.waiting.iter().for_each(|&(_, waiting, _)| self.close_with(process, waiting, true));
                wake_all(process, port.backlog_waiters);
            }
            Socket::Connected(end) if let Some(peer) = end.peer => {
                let peer = self.end(peer);
                let time = peer
                    .incoming
                    .after_last(process.past_cuts(peer.rank, end.path.arrival(process)))
                    .max(peer.established);
                (peer.peer, peer.hangup) = (None, Some(time));
                peer.error = (reset || !end.incoming.is_empty()).then_some(libc::ECONNRESET);
                process.lab().wake(peer.rank, time);
            }
            _ => {}
        }
    }
}

fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

fn wake_all(process: &Process, ranks: BTreeSet<usize>) {
    ranks.into_iter().for_each(|rank| process.lab().wake(rank, Path::Wire.arrival(process)));
}
