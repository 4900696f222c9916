//! Polling a future to its end on a real thread.

use std::pin::pin;
use std::task::Poll;
use std::time::Instant;

use ringlab_base::Result;
use ringlab_base::backoff::{Backoff, Rest};
use ringlab_base::task::Motion;

thread_local!(static MOTION: Motion = Motion::default());

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    carry_on(Backoff::default(), future)
}

/// As [`block_on`], in a wait that has begun.
pub(super) fn carry_on<T>(mut backoff: Backoff, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut run = |motion: &Motion| loop {
        match motion.watch(|context| future.as_mut().poll(context)) {
            (Poll::Ready(value), _) => return value,
            (Poll::Pending, true) => backoff.end(),
            (Poll::Pending, false) => match backoff.rest(Instant::now) {
                Rest::Yield => std::thread::yield_now(),
                Rest::Sleep(time) => std::thread::sleep(time),
                _ => {}
            },
        }
    };
    // Programs destroy communicators from exit handlers too, when the thread's own values are gone.
    MOTION.try_with(&mut run).unwrap_or_else(|_| run(&Motion::default()))
}

/// Polls several calls in rotation, and gives the first error once all have ended.
pub(super) fn block_on_all(calls: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    let (mut calls, mut result) = (calls.map(Box::pin).collect::<Vec<_>>(), Ok(()));
    block_on(std::future::poll_fn(|context| {
        calls.retain_mut(|call| {
            call.as_mut().poll(context).map(|ended| result = result.clone().and(ended)).is_pending()
        });
        if calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }));
    result
}
