//! A command with all its descendants, as their owner sees them.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus};
use std::time::{Duration, Instant};

use libc::c_int;
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::reaper::{self, for_each_number_in, parent_of};
use crate::wait_for;

/// A running command, the *leader*, with its descendants. Dropping the group kills them all and waits for that, and
/// they die with this process too.
pub struct ProcessGroup {
    reaper: Child,
    socket: UnixStream,
    leader: c_int,
    status: Option<ExitStatus>,
}

/// What a group has used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The processor time of the leader, and of the descendants that have ended.
    pub time: Duration,
    /// The leader's resident memory.
    pub memory_bytes: u64,
}

impl ProcessGroup {
    /// Starts a command. A `detached` one gets a process group of its own and no controlling terminal, and so only the signals that are passed to it.
    pub fn spawn(mut command: Command, detached: bool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let descriptor = theirs.as_raw_fd();
        // SAFETY: `fork` makes only system calls, and `theirs` is open until the fork is done.
        unsafe { command.pre_exec(move || reaper::fork(descriptor, detached)) };
        let mut group = Self { reaper: command.spawn()?, socket, leader: 0, status: None };
        drop(theirs);
        group.leader = group.read_word()?;
        Ok(group)
    }

    /// The leader's standard output and standard error, where they are pipes.
    pub fn take_output(&mut self) -> (Option<ChildStdout>, Option<ChildStderr>) {
        (self.reaper.stdout.take(), self.reaper.stderr.take())
    }

    /// Readable when the leader has ended. After [`Self::wait`] it is readable when all descendants have.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Waits for the leader's status. A reaper that was killed has taken the leader with it.
    pub fn wait(&mut self) -> ExitStatus {
        let status = self.status.unwrap_or_else(|| ExitStatus::from_raw(self.read_word().unwrap_or(libc::SIGKILL)));
        *self.status.insert(status)
    }

    /// The leader's status, if it ends within `span`.
    pub fn wait_at_most(&mut self, span: Duration) -> Option<ExitStatus> {
        let has_ended = self.status.is_some() || wait_for([Some(self.descriptor())], Some(Instant::now() + span))[0];
        has_ended.then(|| self.wait())
    }

    /// Sends a signal to the leader and, if that is detached, to the rest of its process group.
    pub fn signal(&self, number: c_int) {
        // A reaper that has gone has nobody left to signal.
        let _ = (&self.socket).write(&[number as u8]);
    }

    /// Sends SIGTERM, and gives the leader `grace` to end by itself.
    pub fn terminate(&mut self, grace: Duration) {
        self.signal(libc::SIGTERM);
        self.wait_at_most(grace);
    }

    /// Starts to kill the leader and every descendant.
    pub fn kill(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Lets the descendants of a leader that has ended live on, and gives the id and name of each that it orphaned.
    pub fn release(&self) -> Vec<(i32, String)> {
        let mut children = Vec::new();
        for_each_number_in(c"/proc", |folder, name, number| {
            if parent_of(folder, name) == Some(self.reaper.id().cast_signed()) {
                let name = std::fs::read_to_string(format!("/proc/{number}/comm")).unwrap_or_default();
                children.push((number, name.trim().to_owned()));
            }
        });
        self.signal(0);
        children
    }

    /// What the group has used so far.
    pub fn usage(&self) -> Usage {
        // The reaper comes first: a leader that is collected in between must not count twice.
        let ended = usage_of(self.reaper.id().cast_signed()).unwrap_or_default();
        let own = self.status.is_none().then(|| usage_of(self.leader)).flatten().unwrap_or_default();
        Usage { time: ended.time + own.time, ..own }
    }

    /// Keeps a leader that is expected to crash from leaving a core file.
    pub fn forbid_core_dumps(&self) {
        // Setting the limit fails only if the leader is gone already.
        let _ = Pid::from_raw(self.leader)
            .map(|leader| prlimit(Some(leader), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }));
    }

    fn read_word(&self) -> io::Result<c_int> {
        let mut bytes = [0; _];
        (&self.socket).read_exact(&mut bytes).map(|()| c_int::from_ne_bytes(bytes))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
        let _ = self.reaper.wait();
    }
}

/// The usage of a process, with the time of the children that it has waited for.
fn usage_of(process: c_int) -> Option<Usage> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let ticks = (14..=17).map(field).sum::<Option<u64>>()?;
    Some(Usage {
        time: Duration::from_millis(ticks * 1000 / clock_ticks_per_second()),
        memory_bytes: field(24)? * page_size() as u64,
    })
}
