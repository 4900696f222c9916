//! What a rank tells the launcher, in datagrams of JSON to an abstract socket.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Finding;

/// The variable that names the launcher's socket.
pub const LAUNCHER_VARIABLE: &str = "RINGLAB_BYSTANDER";
/// The launcher reads at once, unless it has been stopped.
const SEND_TIME: Duration = Duration::from_secs(1);

/// One datagram. A *place* is a call's line, name and communicator, as in `at train.py:88 in all_reduce on group "tp"`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The process with this id answers any datagram to its [`answer_address`] with a [`Self::Position`].
    Hello(u32),
    /// A finding that is complete.
    Finding(Finding),
    /// The program fails one test for each finding and goes on, so a deadlock must not end it.
    KeepsGoing,
    /// A rank has been given the error of a mismatch.
    Mismatch {
        /// What the ranks disagree about, in words that are the same on all of them.
        cause: String,
        /// The two ranks that were seen to disagree.
        blamed: Vec<usize>,
        /// The rank, and the call that failed.
        waiter: Waiter,
    },
    /// A rank has waited for seconds.
    Stall {
        /// The number of the communicator, or 0 if the call is making one.
        comm: u64,
        /// The rank and its call.
        waiter: Waiter,
        /// The ranks that it waits for, if it knows them.
        awaited: Vec<usize>,
    },
    /// A wait has passed its time-out.
    TimedOut,
    /// Where a process's ranks are, and their last calls. Each line comes with its rank.
    Position(u32, Vec<(usize, String)>),
    /// A fault has taken effect or a link has been cut, in the notation that the launcher gave.
    Fired(String),
    /// A fault is about to kill the process, or else to hold its thread for ever.
    Stopping {
        /// Whether it kills.
        is_crash: bool,
    },
    /// A function of the C API or the network has been called this often.
    Used(String, u64),
    /// Operations that a thread has made one after another, without those whose order tells nothing.
    Order(u32, Vec<Step>),
    /// A communicator has been made.
    Comm(Comm),
    /// An operation has begun.
    Begun(Call),
    /// The operation with this id has ended.
    Ended {
        /// See [`Call::id`].
        id: u64,
        /// The nanoseconds of the system's monotonic clock.
        time: u64,
        /// Whether the operation failed.
        has_failed: bool,
        /// Whether the program has waited for it apart from the call that began it.
        is_wait: bool,
    },
}

/// A rank and the place of its call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    /// The rank, as the job numbers it.
    pub rank: usize,
    /// The call.
    pub place: String,
}

/// An operation in a [`Notice::Order`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The rank and its call.
    pub waiter: Waiter,
    /// The number of the communicator.
    pub comm: u64,
    /// The sender and the receiver, unless it is a collective.
    pub ends: Option<(usize, usize)>,
    /// Which collective of the communicator it is, or which transfer between these ends.
    pub nth: u64,
}

/// A communicator, for a trace or a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comm {
    /// The number that all its ranks share.
    pub number: u64,
    /// The name that the program gave it.
    pub name: Option<String>,
    /// The job's number of each of its ranks.
    pub job_ranks: Vec<usize>,
}

/// An operation, for a trace or a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// A number that no other operation of the run has.
    pub id: u64,
    /// The id of the first operation of its group, if it is in one.
    pub group: Option<u64>,
    /// The rank, as the job numbers it.
    pub rank: usize,
    /// The number of the communicator.
    pub comm: u64,
    /// The function, as the program called it.
    pub function: String,
    /// The program's line.
    pub site: String,
    /// What a scenario calls the operation.
    pub operation: String,
    /// The count, as NCCL has it.
    pub count: usize,
    /// The data type, as a scenario names it.
    pub datatype: String,
    /// The reduction, if the operation has one.
    pub op: Option<String>,
    /// The root or the peer, as the communicator numbers it, if the operation has one.
    pub peer: Option<usize>,
    /// Whether the caller waits for the operation.
    pub is_blocking: bool,
    /// Whether it is a send or a receive that matches by tag, and so waits for no other operation.
    pub is_tagged: bool,
    /// The nanoseconds of the system's monotonic clock.
    pub time: u64,
}

impl Notice {
    /// Sends the notice, if there is a launcher.
    pub fn send(&self) {
        let deliver = |name: String| -> io::Result<usize> {
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(SEND_TIME))?;
            socket.send_to_addr(&serde_json::to_vec(self)?, &SocketAddr::from_abstract_name(name)?)
        };
        // A process may outlive its launcher.
        drop(std::env::var(LAUNCHER_VARIABLE).map(deliver));
    }

    /// Reads a datagram.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}

/// Whether `ringlab run` has started this process or an ancestor.
pub fn has_launcher() -> bool {
    std::env::var_os(LAUNCHER_VARIABLE).is_some()
}

/// Where a process that reports to the socket `launcher` is asked for its position.
pub fn answer_address(launcher: &str, process: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{launcher}-{process}"))
}
