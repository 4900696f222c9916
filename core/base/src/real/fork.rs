//! Keeps sockets out of forked children, and lets a child tell that it is one.
//!
//! Peers learn of a death when the dead process's sockets close. A child that was forked without `exec`, such as a
//! data loader's worker, would hold them open, and the death would look like a freeze until the timeout.

use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use socket2::Socket;

/// Linux's usual ceiling on descriptors. The table is untouched, and so costs nothing, beyond those in use.
const DESCRIPTORS_MAX: usize = 1_048_576;

/// Whether each descriptor is a socket of the core's. The child of a threaded process may take no lock, so this is a
/// plain table.
static IS_OURS: [AtomicBool; DESCRIPTORS_MAX] = [const { AtomicBool::new(false) }; DESCRIPTORS_MAX];
static HIGHEST: AtomicUsize = AtomicUsize::new(0);
static DEPTH: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between this process and the first that had a socket of the core's. Whatever was made at another
/// depth belongs to an ancestor.
#[inline]
pub fn fork_depth() -> usize {
    DEPTH.load(Ordering::Relaxed)
}

/// A socket that a forked child does not keep open.
pub(super) struct CloseOnForkSocket(Socket);

impl CloseOnForkSocket {
    pub(super) fn new(socket: Socket) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler makes only calls that are safe in a signal handler. The C library forgets it if this
        // code is unloaded. Should registering fail, a death is still found, by the timeout.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        let wrapped = Self(socket);
        wrapped.mark(true);
        wrapped
    }

    fn mark(&self, ours: bool) {
        let descriptor = self.0.as_raw_fd() as usize;
        HIGHEST.fetch_max(descriptor, Ordering::SeqCst);
        IS_OURS.get(descriptor).into_iter().for_each(|entry| entry.store(ours, Ordering::SeqCst));
    }
}

impl Drop for CloseOnForkSocket {
    fn drop(&mut self) {
        self.mark(false);
    }
}

impl Deref for CloseOnForkSocket {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.0
    }
}

impl DerefMut for CloseOnForkSocket {
    fn deref_mut(&mut self) -> &mut Socket {
        &mut self.0
    }
}

/// Puts an unconnected socket in the place of each of ours, so that the child's copies of their owners stay valid.
extern "C" fn in_child() {
    DEPTH.fetch_add(1, Ordering::Relaxed);
    let entries = IS_OURS.iter().zip(0..=HIGHEST.load(Ordering::SeqCst) as libc::c_int);
    for (_, descriptor) in entries.filter(|(entry, _)| entry.swap(false, Ordering::SeqCst)) {
        // SAFETY: no memory is passed, and the only descriptors that are closed are ours. If there is no stand-in to
        // be had, the two calls after it fail and change nothing.
        unsafe {
            let stand_in = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0);
            libc::dup3(stand_in, descriptor, libc::O_CLOEXEC);
            libc::close(stand_in);
        }
    }
}
