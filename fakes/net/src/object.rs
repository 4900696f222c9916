//! A plugin's context, and the listeners and comms that must be closed before it is finalised.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_base::Result;
use ringlab_fake_machine::{Call, Resource, Status};
use ringlab_net::seam::Request;

use crate::env::PluginEnv;

/// The ledger entry of a context, a listener or a comm. An object that is dropped without being closed stays open.
pub struct PluginObject {
    /// The environment of the object's context.
    pub env: PluginEnv,
    resource: Resource,
    /// How many objects of the same context are open, including the context itself.
    open: Arc<AtomicUsize>,
    is_closed: bool,
    request_last: NonZeroUsize,
}

impl PluginObject {
    /// Opens a context. `kind` is its name in the ledger.
    pub fn context(env: PluginEnv, kind: &'static str) -> Self {
        Self::new(env, Arc::default(), kind)
    }

    /// Takes a context out of the ledger, for a caller whose interface has no `finalize`.
    pub fn keep_open(&self) {
        self.env.process.release(self.resource);
    }

    /// Opens another object in the same context.
    #[must_use]
    pub fn open(&self, kind: &'static str) -> Self {
        Self::new(self.env.clone(), self.open.clone(), kind)
    }

    /// The object's serial number in the ledger.
    pub fn number(&self) -> u64 {
        self.resource.serial()
    }

    /// Returns a request id that is unique in the lab, so that one comm's request is never mistaken for another's.
    pub fn next_request(&mut self) -> Request {
        self.request_last = self.request_last.saturating_add(1);
        Request(self.request_last)
    }

    /// Counts `call` and closes the object, even if a fault makes the call fail.
    pub fn close(&mut self, call: &Call) -> Result<()> {
        let outcome = self.env.enter(call);
        self.env.process.release(self.resource);
        self.open.fetch_sub(1, Relaxed);
        self.is_closed = true;
        outcome
    }

    /// Closes a context. It is a misuse if any of the context's objects is still open.
    pub fn finalize(mut self, call: &Call) -> Result<()> {
        let (outcome, open) = (self.close(call), self.open.load(Relaxed));
        self.env.require(call, open == 0, format_args!("comms are still open: {open}")).and(outcome)
    }

    /// Whether dropping the object ends its connection. A leaked object, or one of a frozen process, leaves the
    /// connection open.
    pub(crate) fn disconnects_on_drop(&self) -> bool {
        match self.env.process.status() {
            Status::Running => self.is_closed,
            Status::Hung => false,
            Status::Crashed => true,
        }
    }

    fn new(env: PluginEnv, open: Arc<AtomicUsize>, kind: &'static str) -> Self {
        open.fetch_add(1, Relaxed);
        let resource = env.process.acquire(kind);
        let request_last = NonZeroUsize::MIN.saturating_add((resource.serial() as usize) << 32);
        Self { env, resource, open, is_closed: false, request_last }
    }
}
