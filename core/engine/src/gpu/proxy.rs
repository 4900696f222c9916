//! The member's side of the GPU path: the host's part of each call, and the relay. It never calls the GPU runtime.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ringlab_base::Error;
use ringlab_control::{Control, PeerMessage, Wait};
use ringlab_gpu::ConnectionId;

use super::queue::{GpuQueue, HostPart, Origin, channel};
use crate::connections::{CallError, Connections};
use crate::executor::{Executor, Phase};
use crate::operation::Label;

pub(crate) struct GpuProxy {
    pub(crate) queue: Arc<GpuQueue>,
    parts: VecDeque<HostPart>,
    /// Whether the executor is working on the first part.
    pub(crate) has_started: bool,
    /// How many parts the host has done, not counting replays.
    finished: u64,
    /// What the stream had reached at the last pass.
    reached: u64,
    connecting: Vec<ConnectionId>,
    /// The call that the host last started on.
    pub(crate) name: &'static str,
    /// When the last pass that moved nothing began a run of such passes.
    pub(crate) stalled_since: Option<Duration>,
}

/// A failure that names a peer may follow from that peer's own.
fn call_error(error: Error) -> CallError {
    match error.peer() {
        Some(peer) => CallError::Connection { peer, error },
        None => CallError::Own(error),
    }
}

impl GpuProxy {
    pub(crate) fn new(queue: Arc<GpuQueue>) -> Self {
        let (parts, connecting) = Default::default();
        Self {
            queue,
            parts,
            has_started: false,
            finished: 0,
            reached: 0,
            connecting,
            name: "a call",
            stalled_since: None,
        }
    }

    /// Moves whatever can be moved, says whether there was anything, and notes whom the rest waits for.
    pub(crate) fn pass(
        &mut self,
        executor: &mut Executor,
        connections: &mut Connections,
        control: &mut Control,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        let moved = self.advance_host_part(executor, connections, control, waits)?;
        waits.extend(self.connecting.iter().map(|id| Wait { peer: id.peer, may_lag: true }));
        match self.queue.relay.progress(|peer| waits.push(Wait { peer, may_lag: true })) {
            Ok(has_relayed) => Ok(has_relayed || moved),
            // The call may have been enqueued during this pass. If the ranks disagree about it, only their signatures say how.
            Err(error) => self.advance_host_part(executor, connections, control, waits).and(Err(call_error(error))),
        }
    }

    fn advance_host_part(
        &mut self,
        executor: &mut Executor,
        connections: &mut Connections,
        control: &mut Control,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        waits.clear();
        let reached = self.queue.relay.reached();
        let mut moved = std::mem::replace(&mut self.reached, reached) != reached;
        // The replay is looked for first, so that every call that was made before its launch is seen too.
        let replay = self.queue.relay.replays().filter(|_| !self.has_started).and_then(|replays| replays.held());
        moved |= self.exchange_pending(control)?;
        if let Some(plan) = replay.filter(|_| self.parts.front().is_none_or(|it| it.origin == Origin::BetweenGraphs)) {
            self.parts.push_front(plan.downcast_ref::<HostPart>().expect("a plan is a host part").clone());
        }
        if let Some(part) = self.parts.front().filter(|part| part.starts_at <= reached) {
            if !std::mem::replace(&mut self.has_started, true) {
                self.name = part.name;
                executor.start(&part.operations.lock(), connections).map_err(CallError::Own)?;
            }
            moved |= executor.advance(&part.operations.lock(), connections, waits)?;
            moved |= connections.progress(control, waits)?;
            if executor.is_done() && waits.is_empty() {
                (self.has_started, moved) = (false, true);
                if self.parts.pop_front().is_some_and(|part| part.origin == Origin::Graph) {
                    self.queue.relay.replays().inspect(|replays| replays.release());
                } else {
                    self.finished += 1;
                    self.queue.relay.release(self.finished);
                }
            }
        }
        Ok(moved)
    }

    /// The label of the operation that holds the communicator up, and the phase that it is in.
    pub(crate) fn current(&self, executor: &Executor) -> (Label, Phase) {
        match self.parts.front().filter(|_| self.has_started) {
            Some(part) => executor.current(&part.operations.lock()),
            None => (self.queue.oldest_label(), Phase::Stream),
        }
    }

    /// Takes what the enqueuer has left, and hands it the messages that it waits for. Says whether there was anything.
    fn exchange_pending(&mut self, control: &mut Control) -> Result<bool, CallError> {
        let mut moved = self.queue.has_pending.swap(false, Ordering::Acquire);
        if moved {
            let pending = &mut *self.queue.pending.lock();
            pending.failure.take().map_or(Ok(()), |error| Err(call_error(error)))?;
            self.parts.append(&mut pending.parts);
            self.connecting.clone_from(&pending.connecting);
            pending.to_send.drain(..).for_each(|(peer, message)| control.post(peer, message));
        }
        for &id in &self.connecting {
            let is_for_it = |message: &PeerMessage| match *message {
                PeerMessage::ConnectInfo(its, _) => its == channel(id) && !id.receives,
                PeerMessage::Connecting(its) => its == channel(id) && id.receives,
                _ => false,
            };
            if let Some(message) = control.take(id.peer, &is_for_it) {
                self.queue.pending.lock().arrived.push((id, message));
                moved = true;
            }
        }
        Ok(moved)
    }
}
