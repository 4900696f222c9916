//! The reaper: a small process between a group's owner and the group's leader.
//!
//! It adopts whatever the leader orphans, so no descendant escapes by daemonising. When its socket to the owner
//! closes, for any reason and SIGKILL too, it kills them all. Each byte from the owner is a signal for the leader. The
//! reaper sends the leader's id, and later its wait status. It exits once it has no descendant left, or on a 0 byte,
//! which spares them.
//!
//! It is a fork that never execs, of a process that may have threads. So its code makes system calls and nothing
//! else: it neither allocates nor locks.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::c_int;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::process::{self, Pid, Signal, WaitOptions};

/// Forks. The child returns, to become the leader; the parent becomes its reaper.
pub(crate) fn fork(socket: RawFd, detached: bool) -> io::Result<()> {
    let reaper = process::getpid();
    process::set_child_subreaper(Some(reaper))?;
    // SAFETY: the sets are filled before they are read, the descriptor is new, and this process has one thread.
    let (child_ended, former_mask, forked) = unsafe {
        let (mut set, mut former) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut set);
        libc::sigprocmask(libc::SIG_SETMASK, &set, &mut former);
        // While SIGCHLD is ignored, children leave no status, so its default action is restored.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        let child_ended = OwnedFd::from_raw_fd(checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC))?);
        (child_ended, former, checked(libc::fork())?)
    };
    if let Some(leader) = Pid::from_raw(forked) {
        // SAFETY: the owner's copy of the socket stays open in this process, which never returns.
        serve(leader, detached, unsafe { BorrowedFd::borrow_raw(socket) }, child_ended.as_fd());
    }
    if detached {
        detach()?;
    }
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // SAFETY: the mask is the one that was read above.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &former_mask, std::ptr::null_mut()) };
    Ok(())
}

/// Takes a process group of its own, and gives up the controlling terminal, which it can then read from the background.
///
/// `setsid` does both. But Linux schedules each session as a group, and ranks that yield to each other across groups take half as
/// long again over a small call.
fn detach() -> io::Result<()> {
    process::setpgid(None, None)?;
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        // SAFETY: the request takes no argument.
        checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) })?;
    }
    Ok(())
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn serve(leader: Pid, detached: bool, socket: BorrowedFd<'_>, child_ended: BorrowedFd<'_>) -> ! {
    // In a group of its own, the reaper outlives a SIGKILL to the owner's whole group.
    let _ = process::setpgid(None, None);
    let _ = rustix::thread::set_name(c"ringlab-reaper");
    for_each_number_in(c"/proc/self/fd", |folder, _, descriptor| {
        if ![folder, socket, child_ended].iter().any(|kept| kept.as_raw_fd() == descriptor) {
            // SAFETY: whatever owns the descriptor is never used or dropped in this process.
            unsafe { rustix::io::close(descriptor) };
        }
    });
    let (mut running, mut buffer) = (true, [0; size_of::<libc::signalfd_siginfo>()]);
    let _ = rustix::io::write(socket, &leader.as_raw_pid().to_ne_bytes());
    loop {
        let mut watched = [socket, child_ended].map(|watched| PollFd::from_borrowed_fd(watched, PollFlags::IN));
        let _ = poll(&mut watched, None);
        if !watched[1].revents().is_empty() {
            let _ = rustix::io::read(child_ended, &mut buffer);
            while let Some((child, status)) = reap(WaitOptions::NOHANG) {
                if child == leader && std::mem::take(&mut running) {
                    let _ = rustix::io::write(socket, &status.to_ne_bytes());
                }
            }
        }
        if !watched[0].revents().is_empty() {
            if rustix::io::read(socket, &mut buffer[..1]) != Ok(1) {
                kill_descendants();
            }
            if buffer[0] == 0 {
                // SAFETY: as in `reap`.
                unsafe { libc::_exit(0) };
            }
            // Until the leader is reaped, its number and its group's cannot be anyone else's.
            if running {
                let target = if detached { -leader.as_raw_pid() } else { leader.as_raw_pid() };
                // SAFETY: `kill` takes no pointer.
                unsafe { libc::kill(target, buffer[0].into()) };
            }
        }
    }
}

/// Collects a child that has ended. With no child left, the reaper exits.
fn reap(options: WaitOptions) -> Option<(Pid, c_int)> {
    match process::wait(options) {
        Ok(ended) => ended.map(|(child, status)| (child, status.as_raw())),
        // SAFETY: `_exit` ends the process without running the owner's exit handlers.
        Err(_) => unsafe { libc::_exit(0) },
    }
}

/// Each killed child hands its own children to the reaper, until there are none.
fn kill_descendants() -> ! {
    let reaper = process::getpid().as_raw_pid();
    loop {
        let mut killed = 0;
        for_each_number_in(c"/proc", |folder, name, number| {
            let child = Pid::from_raw(number).filter(|_| parent_of(folder, name) == Some(reaper));
            killed += usize::from(child.is_some_and(|child| process::kill_process(child, Signal::KILL).is_ok()));
        });
        if killed == 0 {
            // SAFETY: as in `reap`. Any that are left have become another user's, and cannot be ended.
            unsafe { libc::_exit(0) };
        }
        for _ in 0..killed {
            reap(WaitOptions::empty());
        }
    }
}

pub(crate) fn parent_of(proc: BorrowedFd<'_>, name: &CStr) -> Option<c_int> {
    let folder = rustix::fs::openat(proc, name, OFlags::DIRECTORY, Mode::empty()).ok()?;
    let mut stat = [0; 256];
    let length = rustix::io::read(rustix::fs::openat(folder, c"stat", OFlags::RDONLY, Mode::empty()).ok()?, &mut stat);
    // The state and the parent follow the name, which may itself hold brackets and spaces.
    let after_name = stat[..length.ok()?].rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// Visits the entries of a folder whose names are numbers, with the folder's descriptor.
pub(crate) fn for_each_number_in(path: &CStr, mut visit: impl FnMut(BorrowedFd<'_>, &CStr, c_int)) {
    let Ok(folder) = rustix::fs::open(path, OFlags::DIRECTORY, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            visit(folder.as_fd(), entry.file_name(), number);
        }
    }
}
