//! What a lab needs when its one process is a real one.

use std::time::Duration;

use crate::{Call, Entry, Misuse, Resource};

/// The record of a run of real processes. It lies outside each of them, and so outlives a crash.
///
/// Where faults are injected into real code and no fake is in use, nothing reaches the ledger.
pub trait Journal: Send + Sync {
    /// Counts a call of this process's rank, and says which use of the call that is.
    fn count(&self, call: &Call) -> u64;
    /// The fault at this position of the plan has taken effect.
    fn fired(&self, position: usize);
    /// The ledger has a new entry.
    fn acquired(&self, _: Resource, _: &Entry) {}
    /// The resource has been taken back.
    fn released(&self, _: Resource) {}
    /// The process has broken a seam's contract.
    fn misuse(&self, _: &Misuse) {}
    /// The process has asked for something that no fake models.
    fn unmodelled(&self, _what: &str) {}
    /// The time, on a clock that all processes share.
    fn now(&self) -> Duration;
}
