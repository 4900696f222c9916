//! Telling the rank that failed from those that only noticed.
//!
//! A dying process closes its sockets before its parent hears of its end, so a survivor's exit is often seen first.
//! The C library therefore sends a datagram, to the abstract socket that a variable names, when it first reports
//! another rank's failure.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

/// Where one rank says that it is a bystander.
pub(crate) struct Mailbox(UnixDatagram);

impl Mailbox {
    pub(crate) fn open(name: &str, command: &mut Command) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        socket.set_nonblocking(true)?;
        command.env("RINGLAB_BYSTANDER", name);
        Ok(Self(socket))
    }

    pub(crate) fn has_mail(&self) -> bool {
        self.0.recv(&mut [0]).is_ok()
    }
}
