//! Threads, locks and sleeping. The rest of the crate takes them only from here, so that the microtests can compile it
//! once more over a seeded scheduler.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
pub(crate) use std::sync::atomic::AtomicUsize;
pub(crate) use std::thread::{Builder, JoinHandle, sleep};
use std::time::{Duration, Instant};

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
use ringlab_base::backoff::{Backoff, Rest};
use ringlab_base::os::{Descriptor, Sockets, Watch};

/// Passes the time after a poll that found nothing.
#[inline]
pub(crate) fn rest(backoff: &mut Backoff) {
    match backoff.rest(Instant::now) {
        Rest::Yield => {
            std::thread::yield_now();
            backoff.end_yield(Instant::now);
        }
        Rest::Sleep(time) => sleep(time),
        _ => {}
    }
}

/// Lets a thread sleep on sockets, and other threads wake it.
pub(crate) struct Wakeup {
    sender: UnixStream,
    receiver: UnixStream,
}

impl Wakeup {
    pub(crate) fn new() -> io::Result<Self> {
        let (sender, receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        receiver.set_nonblocking(true)?;
        Ok(Self { sender, receiver })
    }

    /// Ends the current sleep, or else the next.
    pub(crate) fn wake(&self) {
        // If the socket is full, the thread has been woken already.
        let _ = (&self.sender).write(&[0]);
    }

    /// Forgets the wake-ups so far. Any that are left over only cut the next sleep short.
    pub(crate) fn clear(&self) {
        let _ = (&self.receiver).read(&mut [0; 256]);
    }

    /// Sleeps until a wake-up, until one of `watches` is ready, or for `timeout`.
    pub(crate) fn sleep(
        &self,
        sockets: &dyn Sockets,
        watches: &mut Vec<Watch>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        watches.insert(0, Watch::new(Descriptor(self.receiver.as_raw_fd()), false));
        sockets.poll(watches, timeout)
    }
}
