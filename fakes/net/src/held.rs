//! A plugin's context, and the listeners and comms that must be closed before it is finalised.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_base::Result;
use ringlab_fake_machine::{Call, Resource, Status};
use ringlab_net::seam::Request;

use crate::nic::Nic;

/// One of them, in the ledger. One that is dropped and not closed stays open.
pub struct Held {
    /// The NICs, as its context sees them.
    pub nic: Nic,
    resource: Resource,
    /// How many things of its context are open, the context included.
    open: Arc<AtomicUsize>,
    is_closed: bool,
    request_last: NonZeroUsize,
}

impl Held {
    /// A new context. `kind` is its name in the ledger.
    pub fn context(nic: Nic, kind: &'static str) -> Self {
        Self::new(nic, Arc::default(), kind)
    }

    /// Something more of the same context.
    #[must_use]
    pub fn open(&self, kind: &'static str) -> Self {
        Self::new(self.nic.clone(), self.open.clone(), kind)
    }

    /// Its number in the ledger.
    pub fn number(&self) -> u64 {
        self.resource.serial()
    }

    /// A request that nothing else in the lab gives out, so that one comm's is never taken for another's.
    pub fn next_request(&mut self) -> Request {
        self.request_last = self.request_last.saturating_add(1);
        Request(self.request_last)
    }

    /// Counts `call`, and closes it even if that is told to fail.
    pub fn close(&mut self, call: &Call) -> Result<()> {
        let outcome = self.nic.enter(call);
        self.nic.process.release(self.resource);
        self.open.fetch_sub(1, Relaxed);
        self.is_closed = true;
        outcome
    }

    /// Closes a context. Anything of it that is still open is a misuse.
    pub fn finalize(mut self, call: &Call) -> Result<()> {
        let (outcome, open) = (self.close(call), self.open.load(Relaxed));
        self.nic.require(call, open == 0, format_args!("comms are still open: {open}")).and(outcome)
    }

    /// Whether it takes its connection with it when it goes away. A leaked or frozen one leaves that open.
    pub(crate) fn hangs_up(&self) -> bool {
        match self.nic.process.status() {
            Status::Running => self.is_closed,
            Status::Hung => false,
            Status::Crashed => true,
        }
    }

    fn new(nic: Nic, open: Arc<AtomicUsize>, kind: &'static str) -> Self {
        open.fetch_add(1, Relaxed);
        let resource = nic.process.acquire(kind);
        let request_last = NonZeroUsize::MIN.saturating_add((resource.serial() as usize) << 32);
        Self { nic, resource, open, is_closed: false, request_last }
    }
}
