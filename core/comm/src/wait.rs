//! Polling a future to its end on a real thread.

use std::pin::pin;
use std::task::Poll;

use ringlab_base::backoff::Backoff;
use ringlab_base::task::Motion;

use crate::sync::rest;

thread_local!(static MOTION: Motion = Motion::default());

/// Polls a future until it ends, and rests while it moves nothing.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    carry_on(Backoff::default(), future)
}

/// As [`block_on`], in a wait that has begun.
pub(crate) fn carry_on<T>(mut backoff: Backoff, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut run = |motion: &Motion| loop {
        match motion.watch(|context| future.as_mut().poll(context)) {
            (Poll::Ready(value), _) => return value,
            (Poll::Pending, true) => backoff.end(),
            (Poll::Pending, false) => rest(&mut backoff),
        }
    };
    // Programs destroy communicators from exit handlers too, when the thread's own values are gone.
    MOTION.try_with(&mut run).unwrap_or_else(|_| run(&Motion::default()))
}
