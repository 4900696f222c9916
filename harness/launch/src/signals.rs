//! Catching the signals that are passed on to ranks.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH, c_int};

use crate::Error;

pub(crate) const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHERS: [c_int; 5] = [SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT];
/// Marks a signal's number as sent by the terminal.
const FROM_TERMINAL: u8 = 0x80;

/// This process's signals, caught for the rest of its life. Those that come between two jobs go to the second.
pub struct Signals(UnixStream);

pub(crate) struct Caught {
    pub(crate) number: c_int,
    /// The terminal sends to its whole foreground group.
    pub(crate) from_terminal: bool,
}

impl Signals {
    /// Starts to catch them. Under `nohup`, SIGHUP stays ignored.
    pub fn catch() -> Result<Self, Error> {
        Self::register().map_err(Error::during("catch signals"))
    }

    fn register() -> io::Result<Self> {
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

    pub(crate) fn next(&self) -> Option<Caught> {
        let mut byte = [0];
        (&self.0).read_exact(&mut byte).ok()?;
        Some(Caught { number: (byte[0] & !FROM_TERMINAL).into(), from_terminal: byte[0] & FROM_TERMINAL != 0 })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn is_ignored(number: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action nothing changes.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
