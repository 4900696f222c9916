//! A connection whose ends are in two real processes of one host. Its messages pass through a Unix socket.
//!
//! Each process has a lab of its own, and so a [`Connection`](crate::connection::Connection) of its own for its end.

use std::io::{self, ErrorKind::WouldBlock};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt::socket_peercred};
use rustix::rand::{GetRandomFlags, getrandom};

/// A message starts with its tag and its size, in 8 bytes each.
const HEADER_BYTES: usize = 16;
/// The most that one read takes.
const READ_BYTES_MAX: usize = 256 << 10;

/// The random name of a listener's socket, as a handle carries it.
pub(crate) type LinkAddress = [u8; 16];

fn socket_address(address: LinkAddress) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ringlab-net-{:032x}", u128::from_le_bytes(address)))
}

/// Where other processes reach a listener.
pub(crate) struct LinkListener(UnixListener);

impl LinkListener {
    pub(crate) fn open() -> io::Result<(Self, LinkAddress)> {
        let mut address = LinkAddress::default();
        getrandom(&mut address, GetRandomFlags::empty())?;
        let socket = UnixListener::bind_addr(&socket_address(address)?)?;
        socket.set_nonblocking(true).map(|()| (Self(socket), address))
    }

    /// The link from a process of this user that has connected, if one has.
    pub(crate) fn accept(&self) -> io::Result<Option<Link>> {
        match self.0.accept() {
            Ok((socket, _)) => {
                let is_own_user = socket_peercred(&socket)?.uid == rustix::process::geteuid();
                Ok(is_own_user.then(|| Link::new(socket)))
            }
            Err(error) if error.kind() == WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// One end of the socket, with the one message that is on its way. Nothing here blocks.
pub(crate) struct Link {
    socket: UnixStream,
    frame: Vec<u8>,
    sent_bytes: usize,
}

/// How far a call has moved a message.
pub(crate) enum Progress<T> {
    None,
    Some,
    Done(T),
    PeerIsGone,
}

impl Link {
    fn new(socket: UnixStream) -> Self {
        Self { socket, frame: Vec::new(), sent_bytes: 0 }
    }

    pub(crate) fn connect(address: LinkAddress) -> io::Result<Self> {
        UnixStream::connect_addr(&socket_address(address)?).map(Self::new)
    }

    /// Whether no message is partly sent.
    pub(crate) fn is_idle(&self) -> bool {
        self.frame.is_empty()
    }

    /// Starts a message on an idle link.
    pub(crate) fn start(&mut self, tag: i32, bytes: &[u8]) {
        self.frame = [&i64::from(tag).to_le_bytes(), &(bytes.len() as u64).to_le_bytes(), bytes].concat();
    }

    /// Sends more of the message. Once that is done, the receiver needs nothing more from this process.
    pub(crate) fn send(&mut self) -> Progress<()> {
        match send(&self.socket, &self.frame[self.sent_bytes..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(bytes) if self.sent_bytes + bytes == self.frame.len() => {
                (self.frame, self.sent_bytes) = (Vec::new(), 0);
                Progress::Done(())
            }
            Ok(bytes) => {
                self.sent_bytes += bytes;
                Progress::Some
            }
            Err(Errno::AGAIN | Errno::INTR) => Progress::None,
            Err(_) => Progress::PeerIsGone,
        }
    }

    /// Receives more of the next message, and gives its tag and its bytes once it is whole.
    pub(crate) fn receive(&mut self) -> Progress<(i32, Vec<u8>)> {
        let mut progress = Progress::None;
        loop {
            let held_bytes = self.frame.len();
            let missing_bytes = match self.frame.as_chunks().0 {
                &[tag, size, ..] => match u64::from_le_bytes(size) as usize - (held_bytes - HEADER_BYTES) {
                    0 => {
                        let bytes = std::mem::take(&mut self.frame).split_off(HEADER_BYTES);
                        return Progress::Done((i64::from_le_bytes(tag) as i32, bytes));
                    }
                    missing_bytes => missing_bytes,
                },
                _ => HEADER_BYTES - held_bytes,
            };
            self.frame.resize(held_bytes + missing_bytes.min(READ_BYTES_MAX), 0);
            let read = recv(&self.socket, &mut self.frame[held_bytes..], RecvFlags::DONTWAIT).map(|(bytes, _)| bytes);
            self.frame.truncate(held_bytes + read.unwrap_or(0));
            progress = match read {
                Err(Errno::AGAIN | Errno::INTR) => return progress,
                Ok(0) | Err(_) => return Progress::PeerIsGone,
                Ok(_) => Progress::Some,
            };
        }
    }
}
