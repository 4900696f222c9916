//! The failure of calls that had already returned success, for as long as the program has not been given it.
//!
//! Their outputs hold garbage, and a program that only waits for its stream cannot tell.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ringlab_base::{Context, Error, Reason};

use super::launcher;

pub(super) struct Unseen {
    context: Context,
    token: String,
    state: Mutex<State>,
}

enum State {
    /// Nothing is lost. It holds the cause of the last error that a call gave.
    Sound(Option<String>),
    Lost(Error),
    /// The program knows, or has given the work up.
    Seen,
}

impl Unseen {
    pub(super) fn new(context: &Context) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let token = format!("{}.{}", context.os().environment.process_id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        Self { context: context.clone(), token, state: Mutex::new(State::Sound(None)) }
    }

    pub(super) fn lose(&self, error: &Error) {
        let mut state = self.state.lock();
        if matches!(&*state, State::Sound(given) if given.as_deref() != Some(error.cause())) {
            launcher::report_unseen(&self.context, &self.token, error);
            *state = State::Lost(error.clone());
        }
    }

    /// Notes an error that the program is being given. It may be a mere refusal.
    #[cold]
    pub(super) fn give(&self, error: &Error) {
        let mut state = self.state.lock();
        match &mut *state {
            State::Sound(given) => *given = Some(error.cause().to_owned()),
            State::Lost(lost) if lost.cause() == error.cause() => self.close(&mut state),
            State::Lost(_) | State::Seen => {}
        }
    }

    /// The program has given up on whatever is under way. What has failed already stays lost, unless that is because
    /// another rank gave up a moment sooner.
    pub(super) fn dismiss(&self) {
        let mut state = self.state.lock();
        if !matches!(&*state, State::Lost(error) if error.blame().is_none_or(|blame| blame.reason != Reason::Left)) {
            self.close(&mut state);
        }
    }

    /// The error, for a destroy to give. That is too late to count as seen: the outputs have been used by then.
    pub(super) fn remaining(&self) -> Option<Error> {
        if let State::Lost(error) = &*self.state.lock() { Some(error.clone()) } else { None }
    }

    fn close(&self, state: &mut State) {
        if let State::Lost(_) = std::mem::replace(state, State::Seen) {
            launcher::report_seen(&self.context, &self.token);
        }
    }
}
