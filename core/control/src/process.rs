//! What the communicators of one process know of each other.
//!
//! A rank that is held up on one communicator is missing from the others, and a rank that gets an error on one leaves
//! the others. Its peers there must hear the true cause, and not blame the rank.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Error};

use crate::diagnosis::Diagnosis;

/// The failures and stalls of all communicators of one process. Each is known here by its public number.
#[derive(Default)]
pub struct ProcessComms {
    failures: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_failure: Option<Diagnosis>,
    /// When that failure last counted as new.
    failure_time: Duration,
    /// Whether the program has been given that failure.
    is_given: bool,
    stalled: Vec<u64>,
    /// The communicator on which a peer last asked what holds this process up, and when.
    inquiry: Option<(u64, Duration)>,
}

/// While this lives, the process counts as waiting on one communicator.
pub struct Stalled(Arc<ProcessComms>, u64);

impl ProcessComms {
    /// How many communicators have failed.
    #[inline]
    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Acquire)
    }

    pub(crate) fn last_failure(&self) -> Option<Diagnosis> {
        self.state.lock().last_failure.clone()
    }

    /// Records that one of the process's communicators has failed.
    pub fn note_failure(&self, context: &Context, diagnosis: &Diagnosis) {
        let state = &mut *self.state.lock();
        (state.last_failure, state.is_given) = (Some(diagnosis.for_others()), false);
        self.count_failure(context, state);
    }

    /// Records that the program is being given an error. If that is its first news of the last failure, the failure counts as
    /// new: the calls that it has made since did not mean that it had got over it.
    pub fn note_given(&self, context: &Context, error: &Error) {
        let state = &mut *self.state.lock();
        if !state.is_given && state.last_failure.as_ref().is_some_and(|failure| failure.is_about(error)) {
            state.is_given = true;
            self.count_failure(context, state);
        }
    }

    fn count_failure(&self, context: &Context, state: &mut State) {
        state.failure_time = context.os().clock.now();
        self.failures.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn failure_time(&self) -> Duration {
        self.state.lock().failure_time
    }

    /// Records that the process is waiting on this communicator, for as long as the result lives.
    pub fn note_stall(self: &Arc<Self>, comm: u64) -> Stalled {
        self.state.lock().stalled.push(comm);
        Stalled(self.clone(), comm)
    }

    pub(crate) fn is_stalled_elsewhere(&self, comm: u64) -> bool {
        self.state.lock().stalled.iter().any(|&other| other != comm)
    }

    /// Asks the other communicators to find out why they are stalled.
    pub(crate) fn inquire(&self, comm: u64, now: Duration) {
        self.state.lock().inquiry = Some((comm, now));
    }

    /// When another communicator last asked.
    pub(crate) fn inquiry_for(&self, comm: u64) -> Option<Duration> {
        self.state.lock().inquiry.filter(|&(asker, _)| asker != comm).map(|(_, time)| time)
    }
}

impl Drop for Stalled {
    fn drop(&mut self) {
        let stalled = &mut self.0.state.lock().stalled;
        if let Some(position) = stalled.iter().position(|&comm| comm == self.1) {
            stalled.swap_remove(position);
        }
    }
}
