//! Keeping the thread that runs the streams out of the way of a fork.

use std::cell::Cell;
use std::sync::{Once, RwLockWriteGuard};

use ringlab_fake_gpu::Engine;

thread_local!(static HOLD: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) });

/// Has every later fork wait until that thread is between two rounds.
pub(crate) fn prepare() {
    // A fork from an exit handler comes after the thread's own values are gone.
    extern "C" fn before() {
        let _ = HOLD.try_with(|hold| hold.set(Some(Engine::hold_all())));
    }
    extern "C" fn after() {
        let _ = HOLD.try_with(|hold| drop(hold.take()));
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handlers only take and release a lock, on the thread that forks.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) });
}
