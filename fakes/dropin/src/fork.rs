//! Pauses the thread that runs the streams during a fork, so that the child inherits no held lock.

use std::cell::Cell;
use std::sync::{Once, RwLockWriteGuard};

use ringlab_fake_gpu::Engine;

thread_local!(static HOLD: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) });

/// Makes every later fork wait until the engine thread is between two rounds.
pub(crate) fn prepare() {
    // `try_with` is needed, because an exit handler may fork after the thread-local values are destroyed.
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
