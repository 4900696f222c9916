//! Polling a future to its end on a real thread.
//!
//! Shared memory and net plugins cannot wake a sleeper, so a wait polls: at first flat out, then letting others run
//! between polls, and at last with sleeps that stay a small part of the time already waited.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use ringlab_base::Result;

/// Polls without a system call between them: about as long as one takes to switch to another process.
const SPINS: u32 = 24;
const YIELD_TIME: Duration = Duration::from_millis(2);
const SLEEP_SHARE: u32 = 32;
const SLEEP_MAX: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Moved(AtomicBool);

impl Wake for Moved {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn signal() -> (Arc<Moved>, Waker) {
    let moved = Arc::<Moved>::default();
    (moved.clone(), moved.into())
}

thread_local! {
    static SIGNAL: (Arc<Moved>, Waker) = signal();
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut run = |(moved, waker): &(Arc<Moved>, Waker)| {
        let mut backoff = Backoff::default();
        loop {
            moved.0.store(false, Ordering::Relaxed);
            match future.as_mut().poll(&mut Context::from_waker(waker)) {
                Poll::Ready(value) => return value,
                Poll::Pending if moved.0.load(Ordering::Relaxed) => backoff = Backoff::default(),
                Poll::Pending => backoff.wait(),
            }
        }
    };
    // Programs destroy communicators from exit handlers too, when the thread's own values are gone.
    SIGNAL.try_with(&mut run).unwrap_or_else(|_| run(&signal()))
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

#[derive(Default)]
struct Backoff {
    spins: u32,
    start: Option<Instant>,
}

impl Backoff {
    fn wait(&mut self) {
        if self.spins < SPINS {
            self.spins += 1;
            return;
        }
        match self.start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < YIELD_TIME => std::thread::yield_now(),
            waited => std::thread::sleep((waited / SLEEP_SHARE).min(SLEEP_MAX)),
        }
    }
}
