//! The failure of calls that had already returned success, for as long as the program has not been given it.
//!
//! Their outputs hold garbage, and a program that only waits for its stream cannot tell.

use std::sync::atomic::{AtomicU64, Ordering};

use ringlab_base::{Context, Error, Reason};

use crate::notify;
use crate::sync::Mutex;

/// One communicator's failure, until a call has given it to the program.
pub(crate) struct UnreportedFailure {
    context: Context,
    /// Names this failure to `ringlab run`.
    token: String,
    state: Mutex<State>,
}

enum State {
    /// No call has failed after its return. The text is the cause of the last error that a call gave.
    NoFailure(Option<String>),
    Unreported(Error),
    /// The program knows, or has given the work up.
    Reported,
}

impl UnreportedFailure {
    pub(crate) fn new(context: &Context) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let token = format!("{}.{}", context.os().environment.process_id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        Self { context: context.clone(), token, state: Mutex::new(State::NoFailure(None)) }
    }

    /// Notes that calls which have returned will never have their results.
    pub(crate) fn note(&self, error: &Error) {
        let mut state = self.state.lock();
        if matches!(&*state, State::NoFailure(given) if given.as_deref() != Some(error.cause())) {
            notify::report_unreported(&self.context, &self.token, error);
            *state = State::Unreported(error.clone());
        }
    }

    /// Notes an error that the program is being given, which may be a mere refusal.
    #[cold]
    pub(crate) fn note_given(&self, error: &Error) {
        let mut state = self.state.lock();
        match &mut *state {
            State::NoFailure(given) => *given = Some(error.cause().to_owned()),
            State::Unreported(lost) if lost.cause() == error.cause() => self.close(&mut state),
            State::Unreported(_) | State::Reported => {}
        }
    }

    /// The program has given up on whatever is under way. What has failed already stays unreported, unless that is because
    /// another rank gave up a moment sooner.
    pub(crate) fn dismiss(&self) {
        let mut state = self.state.lock();
        if !matches!(&*state, State::Unreported(error) if error.blame().is_none_or(|blame| blame.reason != Reason::Left))
        {
            self.close(&mut state);
        }
    }

    /// Whether no call of this rank has failed with `error`, whether before its return or after it.
    pub(crate) fn has_spared_all_calls(&self, error: &Error) -> bool {
        matches!(&*self.state.lock(), State::NoFailure(given) if given.as_deref() != Some(error.cause()))
    }

    /// The error, for a destroy to give. That is too late to count as a report: the outputs have been used by then.
    pub(crate) fn remaining(&self) -> Option<Error> {
        if let State::Unreported(error) = &*self.state.lock() { Some(error.clone()) } else { None }
    }

    fn close(&self, state: &mut State) {
        if let State::Unreported(_) = std::mem::replace(state, State::Reported) {
            notify::report_given(&self.context, &self.token);
        }
    }
}
