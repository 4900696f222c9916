//! What the libraries in a rank tell the launcher, in datagrams to the abstract socket that a variable names.
//!
//! Most datagrams are a [`Notice`]. Three come from the core, which knows nothing of those. A dying process closes its sockets
//! before its parent hears of its end, so a survivor's exit is often seen first. A rank therefore sends `B` when it first
//! reports another rank's failure. And a call on a stream can fail after it has returned: the rank then sends `F` with a token
//! and the error, and sends `S` with the token once the program has been given the error.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::time::{Duration, Instant};

use ringlab_findings::{LAUNCHER_VARIABLE, Notice, answer_address};

const MESSAGE_BYTES_MAX: usize = 256 << 10;
/// The limit on the messages that are read at once, and on the failures and the processes that are kept.
const MESSAGES_MAX: usize = 1024;
/// A position that is older is asked for again.
const POSITION_AGE_MAX: Duration = Duration::from_secs(1);

pub(crate) struct StatusSocket {
    name: String,
    socket: UnixDatagram,
    /// Whether the rank has learnt of another's failure.
    pub(crate) is_bystander: bool,
    /// Whether a fault has killed the rank, or else holds it for ever.
    pub(crate) is_crash: Option<bool>,
    /// The token and the message of each failure that the program has not been given.
    pub(crate) unseen: Vec<(String, String)>,
    /// The rank's processes that have used the library.
    pub(crate) processes: BTreeSet<u32>,
    /// The processes that have been asked for their position and have not answered.
    pub(crate) asked: BTreeSet<u32>,
    /// When each process last gave its position, and the lines.
    positions: BTreeMap<u32, (Instant, Vec<(usize, String)>)>,
}

impl StatusSocket {
    pub(crate) fn open(name: &str, command: &mut Command) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        socket.set_nonblocking(true)?;
        command.env(LAUNCHER_VARIABLE, name);
        let (unseen, processes, asked, positions) = Default::default();
        Ok(Self {
            name: name.to_owned(),
            socket,
            is_bystander: false,
            is_crash: None,
            unseen,
            processes,
            asked,
            positions,
        })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Reads the messages that have arrived, and gives those that concern the whole job.
    pub(crate) fn read(&mut self) -> Vec<Notice> {
        let (mut buffer, mut notices) = (Vec::with_capacity(MESSAGE_BYTES_MAX), Vec::new());
        for _ in 0..MESSAGES_MAX {
            buffer.clear();
            if rustix::io::read(&self.socket, rustix::buffer::spare_capacity(&mut buffer)).is_err() {
                break;
            }
            match Notice::read(&buffer) {
                Some(Notice::Hello(process)) if self.processes.len() < MESSAGES_MAX => {
                    _ = self.processes.insert(process)
                }
                Some(Notice::Position(process, lines)) if self.processes.contains(&process) => {
                    self.asked.remove(&process);
                    self.positions.insert(process, (Instant::now(), lines));
                }
                Some(Notice::Stopping { is_crash }) => self.is_crash = Some(is_crash),
                Some(notice) => notices.push(notice),
                None => self.on_core_message(&String::from_utf8_lossy(&buffer).replace(char::is_control, " ")),
            }
        }
        notices
    }

    fn on_core_message(&mut self, text: &str) {
        match text.split_at_checked(1) {
            Some(("B", _)) => self.is_bystander = true,
            Some(("S", token)) => self.unseen.retain(|(own, _)| own != token),
            Some(("F", rest)) if self.unseen.len() < MESSAGES_MAX => {
                self.unseen.extend(rest.split_once(' ').map(|(token, error)| (token.to_owned(), error.to_owned())));
            }
            _ => {}
        }
    }

    /// Asks for the position of each process that has not just given it. One with no communicator cannot be asked.
    pub(crate) fn ask_for_positions(&mut self) {
        self.positions.retain(|_, (time, _)| time.elapsed() < POSITION_AGE_MAX);
        let ask = |&&process: &&u32| {
            answer_address(&self.name, process).and_then(|to| self.socket.send_to_addr(b"?", &to)).is_ok()
        };
        self.asked = self
            .processes
            .iter()
            .filter(|process| !self.positions.contains_key(process))
            .filter(ask)
            .copied()
            .collect();
    }

    /// The lines that the rank's processes have answered with.
    pub(crate) fn take_positions(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.positions).into_values().flat_map(|(_, lines)| lines).collect()
    }
}
