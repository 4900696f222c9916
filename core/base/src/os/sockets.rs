//! The seam for stream sockets and network interfaces.
//!
//! Every socket is non-blocking: a call that cannot move yet returns [`io::ErrorKind::WouldBlock`].

use std::fmt;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::Segment;

/// Where a listener can be reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    /// A TCP port. To listen on port 0 picks a free one.
    Tcp(SocketAddr),
    /// A name in the host's abstract Unix namespace, which leaves no file behind.
    Local(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Local(name) => write!(f, "@{name}"),
        }
    }
}

/// One address of a running network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// The interface's name, such as `eth0`.
    pub name: String,
    /// The kernel's index, which scopes a link-local IPv6 address.
    pub index: u32,
    /// The address.
    pub address: IpAddr,
    /// How many leading bits of the address name the subnet.
    pub prefix_bits: u8,
}

/// Identifies an open socket to [`Sockets::poll`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Descriptor(pub i32);

/// A socket for [`Sockets::poll`] to watch, and whether it was ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// The socket.
    pub descriptor: Descriptor,
    /// Whether room to send counts, beside something to receive or accept, an end of stream, or an error.
    pub wants_room: bool,
    /// Whether the poll found the socket ready.
    pub ready: bool,
}

impl Watch {
    /// A watch that is not ready yet.
    pub fn new(descriptor: Descriptor, wants_room: bool) -> Self {
        Self { descriptor, wants_room, ready: false }
    }
}

/// Makes sockets and watches them.
pub trait Sockets: Send + Sync {
    /// The addresses of all running interfaces, in the kernel's order.
    fn interfaces(&self) -> io::Result<Vec<Interface>>;
    /// The addresses of a host, given by name or as a literal. Only a name may involve the system's resolver.
    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>>;
    /// Starts to listen.
    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>>;
    /// Starts to connect. A refusal shows here or in the stream's first calls; `WouldBlock` means a full backlog.
    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>>;
    /// Marks the watches that are ready, waiting up to `timeout` (`None`: for ever) for the first. It may return early.
    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()>;
}

/// A listening socket. Dropping it resets the connections that were not accepted.
pub trait Listener: Send {
    /// The address that the socket listens on, with the port filled in.
    fn address(&self) -> Address;
    /// The oldest waiting connection.
    fn accept(&mut self) -> io::Result<Box<dyn Stream>>;
    /// The socket's descriptor for [`Sockets::poll`].
    fn descriptor(&self) -> Descriptor;
}

/// One end of a connection. After it is dropped, the peer still receives what was sent, and then the end of the stream.
pub trait Stream: Send {
    /// Sends some of the bytes, in order, and says how many. A closed peer is an error, never a signal.
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize>;
    /// Like `send`, and passes a segment along with the first byte. Only for [`Address::Local`] connections.
    fn send_with_segment(&mut self, bytes: &[u8], segment: &dyn Segment) -> io::Result<usize>;
    /// Receives some bytes into a non-empty buffer, and says how many. Zero is the end of the stream.
    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
    /// The oldest segment that came with bytes that have been received.
    fn take_segment(&mut self) -> Option<Box<dyn Segment>>;
    /// The socket's descriptor for [`Sockets::poll`].
    fn descriptor(&self) -> Descriptor;
}
