//! The interface through which a lab reports when it serves a real process instead of simulated ones.

use std::any::Any;
use std::time::Duration;

use crate::{Call, Entry, Misuse, Resource};

/// The record of a run of real processes. It is stored outside the processes, so it survives a crash.
///
/// Where faults are injected into real code and no fake is in use, nothing reaches the ledger.
pub trait Journal: Send + Sync {
    /// Counts a call by this process's rank, and returns the number of that use, from 1.
    fn count(&self, call: &Call) -> u64;
    /// Records that the fault at this position of the plan has taken effect.
    fn fired(&self, position: usize);
    /// Records a new entry of the ledger.
    fn acquired(&self, _: Resource, _: &Entry) {}
    /// Records that a resource has been released.
    fn released(&self, _: Resource) {}
    /// Records that the process has broken a seam's contract.
    fn misuse(&self, _: &Misuse) {}
    /// Records that the process has asked for something that no fake models.
    fn unmodelled(&self, _what: &str) {}
    /// Learns the named arguments of the call that this thread is about to make.
    fn arguments(&self, _call: &'static str, _: &[(&'static str, &dyn Any)]) {}
    /// Holds the thread on which a `hang` fault has fired, as a call that is stuck in a driver does. If this returns,
    /// the call fails.
    fn hang(&self) {
        loop {
            std::thread::park();
        }
    }
    /// The time, on a clock that all processes share.
    fn now(&self) -> Duration;
}
