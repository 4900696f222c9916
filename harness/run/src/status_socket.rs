//! What the library in a rank tells the launcher, in datagrams to the abstract socket that a variable names.
//!
//! A dying process closes its sockets before its parent hears of its end, so a survivor's exit is often seen first. A
//! rank therefore sends `B` when it first reports another rank's failure. And a call on a stream can fail after it has
//! returned: the rank then sends `F` with a token and the error, and sends `S` with the token once the program has been
//! given the error.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

const MESSAGE_BYTES_MAX: usize = 4096;
/// The limit on the messages that are read at once, and on the failures that are kept.
const MESSAGES_MAX: usize = 1024;

pub(crate) struct StatusSocket {
    socket: UnixDatagram,
    /// Whether the rank has learnt of another's failure.
    pub(crate) is_bystander: bool,
    /// The token and the message of each failure that the program has not been given.
    pub(crate) unseen: Vec<(String, String)>,
}

impl StatusSocket {
    pub(crate) fn open(name: &str, command: &mut Command) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        socket.set_nonblocking(true)?;
        command.env("RINGLAB_BYSTANDER", name);
        Ok(Self { socket, is_bystander: false, unseen: Vec::new() })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Reads the messages that have arrived.
    pub(crate) fn read(&mut self) {
        let mut buffer = [0; MESSAGE_BYTES_MAX];
        for _ in 0..MESSAGES_MAX {
            let Ok(count) = self.socket.recv(&mut buffer) else { return };
            let text = String::from_utf8_lossy(&buffer[..count]).replace(char::is_control, " ");
            match text.split_at_checked(1) {
                Some(("B", _)) => self.is_bystander = true,
                Some(("S", token)) => self.unseen.retain(|(own, _)| own != token),
                Some(("F", rest)) if self.unseen.len() < MESSAGES_MAX => {
                    self.unseen.extend(rest.split_once(' ').map(|(token, error)| (token.to_owned(), error.to_owned())));
                }
                _ => {}
            }
        }
    }
}
