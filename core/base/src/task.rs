//! How an `async fn` of the core talks to whoever polls it. There is no runtime.
//!
//! A driver polls again whenever it likes. A woken waker tells it that the last poll moved something, so that more may
//! follow at once, here or on a rank that shares memory with this one. A quiet waker tells it that it may rest.

use std::future::poll_fn;
use std::task::Poll;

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
