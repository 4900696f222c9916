//! A member's calls on GPU buffers.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_lite::future::zip;
use parking_lot::Mutex;
use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_control::deadline::{after, has_come, rest};
use ringlab_control::{AbortFlag, Wait};
use ringlab_net::Lifetime;

use super::Member;
use crate::BoxFuture;
use crate::coll_net::Registration;
use crate::connections::CallError;
use crate::gpu::{Enqueuer, GpuPath, GpuProxy};
use crate::operation::{Label, Operation, name_of};

/// A liveness check has given its diagnosis after 3 graces, if a peer is to blame.
const GRACES_BEFORE_BLAMING_THE_STREAM: u32 = 4;

impl Member {
    /// Puts a group of operations on GPU buffers on a stream, and returns without waiting for them.
    ///
    /// The operations run only while this future or [`Self::relay`] is polled. The future waits for a peer with which it
    /// has not exchanged GPU data before, and while the stream is far behind. In the staged mode it ends when the
    /// operations have run. After an error the stream goes on, and the outputs hold garbage.
    ///
    /// A stream that is being captured gets the group as nodes of its graph. Each replay runs only while `relay` is polled.
    ///
    /// # Safety
    /// `stream` is 0 or a stream of the rank's device. The buffers are memory that the device can use, and the rules of
    /// `Buffers::raw` hold for them, in the stream's order, until the stream has run the group.
    pub unsafe fn enqueue<'a>(
        &'a mut self,
        operations: &'a [Operation<'_>],
        stream: usize,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let _ranges = self.open_ranges(operations);
            let name = name_of(operations);
            let enqueuer = self.enqueuer().map_err(|error| self.report(name, error))?;
            let mut enqueuer = enqueuer.lock_arc();
            // SAFETY: the contracts are the same.
            let accepted = unsafe { enqueuer.accept(operations, stream) }.map_err(|error| self.report(name, error))?;
            let queue = enqueuer.queue().clone();
            let relay = self.relay_while(|| queue.is_enqueuing.load(Ordering::Acquire));
            let (enqueued, relayed) = zip(enqueuer.enqueue(operations, accepted), relay).await;
            enqueued.and(relayed)
        })
    }

    /// Serves the calls that have been enqueued, until the stream has run them all and their data has left.
    pub fn relay(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let Some(queue) = self.gpu_path.as_ref().map(|path| path.proxy.queue.clone()) else { return Ok(()) };
            self.relay_while(|| queue.is_busy()).await?;
            queue.relay.check()
        })
    }

    /// Lets CollNet, and sends and receives between hosts, move a GPU buffer with no copy, while the result lives.
    /// `None` means that the buffer is copied as before.
    ///
    /// # Safety
    /// The buffer is not freed until the registration has gone and the calls that use it have run.
    pub unsafe fn register(
        &mut self,
        address: *const u8,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        // SAFETY: the contracts are the same.
        let registered =
            self.enqueuer().and_then(|enqueuer| unsafe { enqueuer.lock().register(address, bytes, lifetime) });
        registered.map_err(|error| self.report("register", error))
    }

    /// Whether a call has been captured, so that a graph may make calls which no thread is in.
    pub fn has_graphs(&self) -> bool {
        self.gpu_path.as_ref().is_some_and(|path| path.proxy.queue.relay.replays().is_some())
    }

    /// The calling thread's side of the GPU path, which is opened if it is new.
    pub(crate) fn enqueuer(&mut self) -> Result<Arc<Mutex<Enqueuer>>> {
        self.check()?;
        if let Some(path) = &self.gpu_path {
            return Ok(path.enqueuer.clone());
        }
        let enqueuer = Enqueuer::open(&self.seams, &self.control.peers, &self.executor, &self.connections);
        let enqueuer = enqueuer.map_err(|error| self.control.fail(error))?;
        let path = GpuPath { proxy: GpuProxy::new(enqueuer.queue().clone()), enqueuer: Arc::new(Mutex::new(enqueuer)) };
        Ok(self.gpu_path.insert(Box::new(path)).enqueuer.clone())
    }

    /// Releases the stream, gives it a moment to run out, and lets go of the GPU path.
    pub(crate) async fn close_gpu_path(&mut self) {
        let Some(path) = self.gpu_path.take() else { return };
        let (relay, deadline) = (&path.proxy.queue.relay, after(self.context(), self.timeouts.grace));
        relay.halt(AbortFlag::error().on_rank(self.rank()));
        while relay.is_in_use() && !has_come(self.context(), deadline) {
            task::pause().await;
        }
    }

    async fn relay_while(&mut self, goes_on: impl Fn() -> bool) -> Result<()> {
        // An abort names its cause first, as a call that begins takes back what has failed elsewhere.
        let _ = self.check();
        self.control.begin_relayed_call();
        let mut result = Ok(());
        while result.is_ok() && goes_on() {
            result = match self.relay_once() {
                Ok(has_moved) => {
                    rest(has_moved).await;
                    self.check()
                }
                Err(failure) => Err(self.fail_with_cause(failure).await),
            };
        }
        self.control.end_call();
        let Err(error) = result else { return Ok(()) };
        let proxy = &self.gpu_path.as_ref().expect("only a GPU path is relayed").proxy;
        let error = self.report(proxy.name, error);
        proxy.queue.fail(error.clone());
        task::moved().await;
        Err(error)
    }

    fn relay_once(&mut self) -> Result<bool, CallError> {
        self.check().map_err(CallError::Own)?;
        let Self { gpu_path, executor, connections, control, waits, .. } = self;
        let proxy = &mut gpu_path.as_mut().expect("only a GPU path is relayed").proxy;
        if proxy.pass(executor, connections, control, waits)? {
            proxy.stalled_since = None;
            self.service_if_due();
            return Ok(true);
        }
        let (mut since, name) = (proxy.stalled_since, (!proxy.has_started).then_some(proxy.name));
        let current = proxy.current(executor);
        if self.end_unmatched_call(current.0) {
            return Ok(true);
        }
        let news = self.supervise(&mut since, name, current);
        self.gpu_path.iter_mut().for_each(|path| path.proxy.stalled_since = since);
        let limit = self.timeouts.timeout + self.timeouts.grace * GRACES_BEFORE_BLAMING_THE_STREAM;
        if since.is_some_and(|since| has_come(self.context(), since + limit)) {
            let cause = format_args!("its GPU stream has failed or is stuck, {}", self.timeouts.exceeded());
            return Err(CallError::Own(Error::new(ErrorKind::Timeout, cause)));
        }
        Ok(news)
    }

    /// Ends a call that has its result, and waits only to hear from a rank that has since destroyed its communicator. Says
    /// whether there was one.
    ///
    /// NCCL ends such a call too, as it does a send that nobody receives. It is still a bug of the program's, so the call fails
    /// unless an observer reports it. Over a network the rank's signature might yet come, and disagree.
    fn end_unmatched_call(&mut self, label: Label) -> bool {
        let [Wait { peer, may_lag: false }] = self.waits[..] else { return false };
        let ends = self.executor.has_moved_all_data()
            && self.control.has_destroyed(peer)
            && self.observer.as_ref().is_some_and(|observer| observer.report_unmatched(label, peer));
        if ends {
            self.executor.forgo_signature();
        }
        ends
    }
}
