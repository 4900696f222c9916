//! Finding waits that nobody can satisfy.
//!
//! A rank whose threads are all blocked tells the others its state, again and again. A wait is a deadlock if every rank
//! that it depends on is blocked, no message between them is on its way, and each has said the same twice more.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// How often each rank must have found the same state again. One report may have been on its way already.
const CONFIRMATIONS: u64 = 2;
/// A state is repeated only so often after the last news, so that a long wait costs nothing.
const REPEATS_MAX: u32 = 20;

/// A process in which no thread can go on unless a rank of this communicator does something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// A number that changes whenever a thread has run.
    pub threads: u64,
    /// The place of a collective in which the rank waits, if it does.
    pub collective: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) blocked: Blocked,
    /// How many operations have ended.
    pub(crate) steps: u64,
    /// How many messages have gone to each rank, and how many have come from it.
    pub(crate) messages: Vec<(u64, u64)>,
    /// The ranks that could end one of the waits.
    pub(crate) awaited: BTreeSet<usize>,
    /// Says where the rank waits, and for what.
    pub(crate) text: String,
}

#[derive(Default)]
pub(crate) struct Search {
    /// The last state of each rank that has given one, and how many it has given.
    known: BTreeMap<usize, (State, u64)>,
    /// Those counts, since when no state has changed.
    suspected: BTreeMap<usize, u64>,
    repeats: u32,
    is_asked: bool,
}

impl Search {
    /// Whether a peer has reported since this rank last looked at itself.
    pub(crate) fn is_asked(&self) -> bool {
        self.is_asked
    }

    pub(crate) fn hear(&mut self, rank: usize, state: State) {
        let (known, count) = self.known.remove(&rank).map_or((None, 0), |(state, count)| (Some(state), count));
        if known.as_ref() != Some(&state) {
            self.suspected.clear();
            self.repeats = 0;
        }
        self.known.insert(rank, (state, count + 1));
        self.is_asked = true;
    }

    /// Takes this rank's own state, and says whether the peers are to hear of it.
    pub(crate) fn look(&mut self, rank: usize, state: Option<State>) -> bool {
        match state {
            Some(state) => self.hear(rank, state),
            None => drop(self.known.remove(&rank)),
        }
        (self.repeats, self.is_asked) = (self.repeats.saturating_add(1), false);
        self.repeats <= REPEATS_MAX
    }

    /// The ranks that this one's wait depends on and what each does, if none of them can ever go on.
    pub(crate) fn verdict(&mut self, rank: usize) -> Option<Vec<(usize, &str)>> {
        let (mut ranks, mut next) = (BTreeSet::new(), vec![rank]);
        while let Some(rank) = next.pop() {
            if ranks.insert(rank) {
                next.extend(&self.known.get(&rank)?.0.awaited);
            }
        }
        let counts = |from: &usize, to: &usize| self.known[from].0.messages.get(*to).copied();
        let is_delivered = |from, to| counts(from, to).map(|(sent, _)| sent) == counts(to, from).map(|(_, got)| got);
        let is_still = ranks.iter().all(|from| ranks.iter().all(|to| is_delivered(from, to)));
        let repeats = ranks.iter().map(|rank| {
            let count = self.known[rank].1;
            count - *self.suspected.entry(*rank).or_insert(count)
        });
        let is_confirmed = repeats.min() >= Some(CONFIRMATIONS);
        (is_still && is_confirmed).then(|| ranks.iter().map(|rank| (*rank, &*self.known[rank].0.text)).collect())
    }
}
