//! TCP and Unix stream sockets.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use if_addrs::{IfAddr, IfOperStatus};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use socket2::{SockAddr, Socket, Type};

use super::fork::CloseOnForkSocket;
use super::memory::descriptor_of;
use crate::os::{Address, Descriptor, Interface, Listener, Segment, Sockets, Stream, Watch};

pub(super) struct HostSockets;

impl Sockets for HostSockets {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let running = if_addrs::get_if_addrs()?.into_iter().filter(|found| found.oper_status == IfOperStatus::Up);
        let describe = |found: if_addrs::Interface| Interface {
            index: found.index.unwrap_or_default(),
            address: found.ip(),
            prefix_bits: match found.addr {
                IfAddr::V4(address) => address.prefixlen,
                IfAddr::V6(address) => address.prefixlen,
            },
            name: found.name,
        };
        Ok(running.map(describe).collect())
    }

    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    }

    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let (socket, raw) = open(address)?;
        socket.set_reuse_address(true)?;
        socket.bind(&raw)?;
        // The kernel cuts the backlog to its own limit.
        socket.listen(i32::MAX)?;
        let address = socket.local_addr()?.as_socket().map_or_else(|| address.clone(), Address::Tcp);
        Ok(Box::new(HostListener { socket, address }))
    }

    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        let (socket, raw) = open(address)?;
        match socket.connect(&raw) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => HostStream::wrap(socket, address),
        }
    }

    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()> {
        let mut pollfds = watches.iter().map(to_pollfd).collect::<smallvec::SmallVec<[_; 64]>>();
        let milliseconds = timeout.map_or(-1, |time| time.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
        // SAFETY: the pointer and the count describe `pollfds`. The kernel itself checks the descriptors.
        if unsafe { libc::poll(pollfds.as_mut_ptr(), pollfds.len() as libc::nfds_t, milliseconds) } == -1 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        for (watch, pollfd) in watches.iter_mut().zip(pollfds) {
            watch.ready = pollfd.revents != 0;
        }
        Ok(())
    }
}

fn to_pollfd(watch: &Watch) -> libc::pollfd {
    let events = if watch.wants_room { libc::POLLIN + libc::POLLOUT } else { libc::POLLIN };
    libc::pollfd { fd: watch.descriptor.0, events, revents: 0 }
}

fn open(address: &Address) -> io::Result<(CloseOnForkSocket, SockAddr)> {
    let raw = match address {
        Address::Tcp(address) => SockAddr::from(*address),
        Address::Local(name) => SockAddr::unix(format!("\0{name}"))?,
    };
    Ok((CloseOnForkSocket::new(Socket::new(raw.domain(), Type::STREAM.nonblocking(), None)?), raw))
}

struct HostListener {
    socket: CloseOnForkSocket,
    address: Address,
}

impl Listener for HostListener {
    fn address(&self) -> Address {
        self.address.clone()
    }

    fn accept(&mut self) -> io::Result<Box<dyn Stream>> {
        let socket = CloseOnForkSocket::new(self.socket.accept()?.0);
        socket.set_nonblocking(true)?;
        HostStream::wrap(socket, &self.address)
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor(self.socket.as_raw_fd())
    }
}

struct HostStream {
    socket: CloseOnForkSocket,
    /// Segments that have arrived. `None` on TCP, which carries none.
    segments: Option<VecDeque<OwnedFd>>,
}

impl HostStream {
    fn wrap(socket: CloseOnForkSocket, address: &Address) -> io::Result<Box<dyn Stream>> {
        let segments = match address {
            Address::Tcp(_) => socket.set_tcp_nodelay(true).map(|()| None)?,
            Address::Local(_) => Some(VecDeque::new()),
        };
        Ok(Box::new(Self { socket, segments }))
    }
}

impl Stream for HostStream {
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
    }

    fn send_with_segment(&mut self, bytes: &[u8], segment: &dyn Segment) -> io::Result<usize> {
        if self.segments.is_none() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "only a local connection carries segments"));
        }
        let descriptors = [descriptor_of(segment)?.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        Ok(rustix::net::sendmsg(&*self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
    }

    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(segments) = &mut self.segments else { return self.socket.read(buffer) };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(buffer)];
        let received = rustix::net::recvmsg(&*self.socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                segments.extend(descriptors);
            }
        }
        Ok(received.bytes)
    }

    fn take_segment(&mut self) -> Option<Box<dyn Segment>> {
        Some(Box::new(self.segments.as_mut()?.pop_front()?))
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor(self.socket.as_raw_fd())
    }
}
