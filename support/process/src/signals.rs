//! Catching this process's signals, which do not reach a detached group by themselves.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH, c_int};

/// The signals that ask a process to end.
pub const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHERS: [c_int; 5] = [SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT];
/// Marks a signal's number as sent by the terminal.
const FROM_TERMINAL: u8 = 0x80;

/// This process's signals, caught for the rest of its life. Those that come between two jobs go to the second.
pub struct Signals(UnixStream);

/// One signal that was caught.
pub struct Caught {
    /// The signal's number.
    pub number: c_int,
    /// Whether the terminal sent it, and so has sent it to its whole foreground group.
    pub from_terminal: bool,
}

impl Signals {
    /// Starts to catch the signals. Under `nohup`, SIGHUP stays ignored.
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let writer = std::sync::Arc::new(writer);
        for number in ENDING.into_iter().chain(OTHERS).filter(|&number| number != SIGHUP || !is_ignored(number)) {
            let writer = writer.clone();
            let note = move |info: &libc::siginfo_t| {
                let origin = if info.si_code == libc::SI_KERNEL { FROM_TERMINAL } else { 0 };
                // A full socket holds enough signals already.
                let _ = (&*writer).write(&[number as u8 | origin]);
            };
            // SAFETY: the handler makes one system call, which is safe there.
            unsafe { signal_hook_registry::register_sigaction(number, note)? };
        }
        Ok(Self(reader))
    }

    /// The next signal that has come, without waiting.
    pub fn next(&self) -> Option<Caught> {
        let mut byte = [0];
        (&self.0).read_exact(&mut byte).ok()?;
        Some(Caught { number: (byte[0] & !FROM_TERMINAL).into(), from_terminal: byte[0] & FROM_TERMINAL != 0 })
    }

    /// Readable when a signal has come.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether SIGINT, SIGTERM or SIGHUP has come since the first call, from which on they no longer end this process.
/// Under `nohup`, SIGHUP stays ignored.
pub fn is_interrupted() -> bool {
    static HAS_COME: AtomicBool = AtomicBool::new(false);
    static CATCH: Once = Once::new();
    CATCH.call_once(|| {
        for number in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
            // SAFETY: the handler only stores to an atomic.
            let caught = unsafe { signal_hook_registry::register(number, || HAS_COME.store(true, Ordering::Relaxed)) };
            caught.expect("these signals can be caught");
        }
    });
    HAS_COME.load(Ordering::Relaxed)
}

fn is_ignored(number: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action nothing changes.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
