//! What the enqueuer and the proxy pass to each other.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use ringlab_base::Error;
use ringlab_control::{Channel, PeerMessage};
use ringlab_gpu::{ConnectionId, Relay};

use crate::operation::{Label, Operation};

/// Hears of a failure before the stream goes on, and so before the program can exit.
pub(crate) type FailureHook = Arc<dyn Fn(&Error) + Send + Sync>;

/// The host's part of one call.
#[derive(Clone)]
pub(super) struct HostPart {
    pub(super) name: &'static str,
    /// Every replay of a captured call has the same operations.
    pub(super) operations: Arc<Mutex<Vec<Operation<'static>>>>,
    /// The stream's mark at which the operations' inputs are in place.
    pub(super) starts_at: u64,
    pub(super) origin: Origin,
}

/// How a call came to be on its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// It was made before the communicator's first capture, and so comes before every replay.
    BeforeGraphs,
    /// It was made later. Its stream reaches `starts_at` only after the replays that were launched before it.
    BetweenGraphs,
    /// It is a replay.
    Graph,
}

pub(crate) struct GpuQueue {
    pub(crate) relay: Arc<Relay>,
    /// Whether a call is being enqueued.
    pub(crate) is_enqueuing: AtomicBool,
    /// Whether the enqueuer has changed `pending` since the proxy last looked.
    pub(super) has_pending: AtomicBool,
    pub(super) pending: Mutex<Pending>,
    pub(crate) failure_hook: OnceLock<FailureHook>,
    /// The queues of other communicators whose calls have been put behind this one's, as they use the same buffers.
    dependents: Mutex<Vec<Weak<Self>>>,
}

#[derive(Default)]
pub(super) struct Pending {
    pub(super) parts: VecDeque<HostPart>,
    /// The connections that are being made.
    pub(super) connecting: Vec<ConnectionId>,
    /// Messages for peers, which only the proxy can send.
    pub(super) to_send: Vec<(usize, PeerMessage)>,
    /// Messages from peers about the connections that are being made.
    pub(super) arrived: Vec<(ConnectionId, PeerMessage)>,
    /// Why the enqueuer cannot go on.
    pub(super) failure: Option<Error>,
    /// The label of each call that is on the stream, with the mark at which the stream has run it. The oldest is first.
    pub(super) on_stream: VecDeque<(Label, u64)>,
    /// The label of the last call that the enqueuer began.
    pub(super) last_label: Label,
}

impl GpuQueue {
    pub(super) fn new(relay: &Arc<Relay>) -> Arc<Self> {
        let (is_enqueuing, has_pending, pending, failure_hook, dependents) = Default::default();
        Arc::new(Self { relay: relay.clone(), is_enqueuing, has_pending, pending, failure_hook, dependents })
    }

    /// Whether the proxy has to be polled.
    pub(crate) fn is_busy(&self) -> bool {
        let has_work = self.is_enqueuing.load(Ordering::Acquire) || self.has_pending.load(Ordering::Acquire);
        (has_work || !self.relay.is_idle()) && self.relay.check().is_ok()
    }

    /// Has another queue's calls fail with this one's.
    pub(crate) fn add_dependent(&self, other: &Arc<Self>) {
        let dependents = &mut *self.dependents.lock();
        dependents.retain(|it| it.strong_count() != 0 && it.as_ptr() != Arc::as_ptr(other));
        dependents.push(Arc::downgrade(other));
    }

    /// Gives up the calls that are on the stream, and releases the stream. Calls that depend on them go first, or they would pass
    /// garbage on to ranks that have no error.
    pub(crate) fn fail(&self, error: Error) {
        let dependents = std::mem::take(&mut *self.dependents.lock());
        let may_have_calls = |other: &Arc<Self>| other.is_busy() || other.relay.replays().is_some();
        dependents.iter().filter_map(Weak::upgrade).filter(may_have_calls).for_each(|other| other.fail(error.clone()));
        self.failure_hook.get().inspect(|hook| hook(&error));
        self.relay.halt(error);
    }

    /// The label of the oldest call that the stream has not run.
    pub(super) fn oldest_label(&self) -> Label {
        let pending = &mut *self.pending.lock();
        self.forget_finished(pending);
        pending.on_stream.front().map_or(pending.last_label, |&(label, _)| label)
    }

    /// Notes that the stream has run the last call once it has reached `mark`.
    pub(super) fn note_enqueued(&self, mark: u64) {
        let pending = &mut *self.pending.lock();
        pending.on_stream.push_back((pending.last_label, mark));
        self.forget_finished(pending);
    }

    fn forget_finished(&self, pending: &mut Pending) {
        let reached = self.relay.reached();
        while pending.on_stream.pop_front_if(|(_, mark)| *mark <= reached).is_some() {}
    }

    /// Leaves something for the proxy.
    pub(super) fn post(&self, write: impl FnOnce(&mut Pending)) {
        write(&mut self.pending.lock());
        self.has_pending.store(true, Ordering::Release);
    }
}

/// The name that a connection has in control messages.
pub(super) fn channel(id: ConnectionId) -> Channel {
    Channel { is_p2p: id.is_p2p, is_gpu: true }
}
