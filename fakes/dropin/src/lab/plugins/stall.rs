//! What happens when a plugin answers "not yet": the clock jumps to the next event, or the wait is found to be a hang.

use std::time::Instant;

use parking_lot::Mutex;
use ringlab_fake_machine::Journal;
use ringlab_input::Span;

use super::boundary::{Failure, Outcome};
use crate::lab::OpenLab;

/// The first and the latest poll since the network last had anything to do.
#[derive(Default)]
pub(super) struct Stall(Mutex<Option<(Instant, Instant)>>);

impl OpenLab {
    /// Follows a call that may have to be repeated. `awaited` says what the call waits for if it has not succeeded.
    ///
    /// An idle network may still be moved by another thread, or the caller may have a deadline of its own. So polls are
    /// a hang only when they have gone on for the lab's timeout in real time.
    pub(super) fn polled(&self, has_succeeded: bool, awaited: &str) -> Outcome {
        let wake = (!has_succeeded).then(|| self.lab().take_wake_after(self.record.now())).flatten();
        wake.inspect(|&time| self.record.advance_to(time));
        let mut stall = self.plugins.stall.0.lock();
        if has_succeeded || wake.is_some() {
            *stall = None;
            return Ok(());
        }
        let (now, timeout) = (Instant::now(), self.record.timeout());
        // A caller that has paused, as it does under a debugger, has not been waiting all that time.
        let first = stall.filter(|&(_, latest)| now - latest < timeout / 2).map_or(now, |(first, _)| first);
        *stall = Some((first, now));
        drop(stall);
        if now - first >= timeout {
            return Err(Failure::Hang(format!("waited for {awaited}, and nothing moved for {}", Span(timeout))));
        }
        std::thread::yield_now();
        Ok(())
    }
}
