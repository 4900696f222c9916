//! How an `async fn` of the core talks to whoever polls it. There is no runtime.
//!
//! A driver polls again whenever it likes. A woken waker tells it that the last poll moved something, so that more may
//! follow at once, here or on a rank that shares memory with this one. A quiet waker tells it that it may rest.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

/// Returns to the driver once.
pub fn pause() -> impl Future<Output = ()> {
    let mut paused = false;
    poll_fn(move |_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending })
}

/// Tells the driver that this poll moved something, and carries on.
pub fn moved() -> impl Future<Output = ()> {
    poll_fn(|context| {
        context.waker().wake_by_ref();
        Poll::Ready(())
    })
}

/// The driver's end of [`moved`].
pub struct Motion {
    flag: Arc<Flag>,
    waker: Waker,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Default for Motion {
    fn default() -> Self {
        let flag = Arc::<Flag>::default();
        Self { waker: flag.clone().into(), flag }
    }
}

impl Motion {
    /// Gives `poll` a context to poll futures in, and also says whether any of them moved something.
    #[inline]
    pub fn watch<T>(&self, poll: impl FnOnce(&mut Context<'_>) -> T) -> (T, bool) {
        self.flag.0.store(false, Ordering::Relaxed);
        let value = poll(&mut Context::from_waker(&self.waker));
        (value, self.flag.0.load(Ordering::Relaxed))
    }
}
