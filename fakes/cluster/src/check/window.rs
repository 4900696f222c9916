//! What a window must hold after a one-sided step, and which values its atomics may have fetched.

use super::buffer::first_difference;
use super::{Checker, CommModel, Key};
use crate::{Access, OneSided};

const WORD_BYTES: usize = size_of::<u64>();
/// The bytes before, between and after the parts of a window, which nothing may change.
const GUARD_BYTES: usize = 8;
/// How often each rank adds to its peer's word.
const ADDITIONS: usize = 3;

/// One rank's view of a one-sided step. Its window holds a word, an inbox and a source, between guards.
pub(crate) struct WindowTask {
    step: OneSided,
    key: Key,
    rank: usize,
    ranks: usize,
    world_rank: usize,
    pub(crate) bytes: usize,
}

impl WindowTask {
    pub(crate) const WORD: usize = GUARD_BYTES;
    pub(crate) const INBOX: usize = Self::WORD + WORD_BYTES + GUARD_BYTES;

    pub(crate) fn new(step: &OneSided, key: Key, model: &CommModel) -> Self {
        let bytes = if step.access == Access::Atomic { 0 } else { step.bytes as usize };
        Self { step: *step, key, rank: model.rank, ranks: model.size(), world_rank: model.world_rank(), bytes }
    }

    /// The offset of the source.
    pub(crate) fn source(&self) -> usize {
        Self::INBOX + self.bytes + GUARD_BYTES
    }

    pub(crate) fn peer(&self) -> usize {
        self.peer_of(self.rank)
    }

    /// The ranks whose peer this one is.
    pub(crate) fn initiators(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks).filter(|&rank| self.peer_of(rank) == self.rank)
    }

    /// What this rank adds to its peer's word, in order.
    pub(crate) fn addends(&self) -> impl Iterator<Item = u64> {
        self.addends_of(self.rank)
    }

    /// This rank's window at the start.
    pub(crate) fn initial(&self) -> Vec<u8> {
        self.initial_of(self.rank)
    }

    /// Notes the value that an addition has fetched.
    pub(crate) fn note_fetch(&self, checker: &Checker, old: u64, addend: u64) {
        checker.observations.borrow_mut().fetches.entry(self.key.with(self.peer())).or_default().insert((old, addend));
    }

    /// Checks this rank's window, once all that was aimed at it should have landed.
    pub(crate) fn check(&self, checker: &Checker, found: &[u8]) {
        let mut expected = self.initial();
        let origin = if self.step.access == Access::Get { Some(self.peer()) } else { self.initiators().next() };
        if let Some(origin) = origin {
            expected[Self::INBOX..][..self.bytes]
                .copy_from_slice(&self.initial_of(origin)[self.source()..][..self.bytes]);
        }
        if self.step.access == Access::Atomic {
            let sum = self.initiators().flat_map(|rank| self.addends_of(rank)).sum::<u64>();
            expected[Self::WORD..][..WORD_BYTES].copy_from_slice(&sum.to_ne_bytes());
            self.check_fetches(checker, sum);
        }
        checker.observations.borrow_mut().bytes_checked += found.len() as u64;
        if let Some(wrong) = first_difference(found, &expected, 1) {
            let (name, bytes) = (self.step.access.name(), self.bytes);
            let problem = format_args!("byte {} of the window is {}, not {}", wrong.index, wrong.found, wrong.expected);
            checker.wrong_data(self.world_rank, format_args!("{name} of {bytes} bytes: {problem}"));
        }
    }

    /// Additions that exclude each other form one chain, in which each fetches what the one before has left.
    fn check_fetches(&self, checker: &Checker, sum: u64) {
        let fetches = checker.observations.borrow_mut().fetches.remove(&self.key.with(self.rank)).unwrap_or_default();
        if fetches.iter().try_fold(0, |word, &(old, addend)| (old == word).then_some(old + addend)) != Some(sum) {
            checker.wrong_data(
                self.world_rank,
                format_args!("atomic: these fetched values and addends are no chain: {fetches:?}"),
            );
        }
    }

    fn peer_of(&self, rank: usize) -> usize {
        self.step.peer.seen_from(rank, self.ranks)
    }

    /// They are large, so that a carry which is lost between the halves of the word shows.
    fn addends_of(&self, rank: usize) -> impl Iterator<Item = u64> {
        (0..ADDITIONS).map(move |turn| (self.key.with(rank).word(turn) >> 24) + 1)
    }

    fn initial_of(&self, rank: usize) -> Vec<u8> {
        let mut window = vec![0; self.source() + self.bytes + GUARD_BYTES];
        self.key.with(self.ranks + rank).fill(&mut window);
        window[Self::WORD..][..WORD_BYTES].fill(0);
        window
    }
}
