//! The work of one call, and how far each part of it has come.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use ringlab_base::Result;
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::{Place, Step};

use crate::kernel::Reduction;
use crate::{ConnectionId, DeviceAddress, Mark, Relay, SlotAccess, SlotOwner};

/// How many messages every port allows in flight.
const DEPTH: usize = 2;

/// One collective, send or receive.
#[derive(Clone, Debug)]
pub struct Task {
    /// The steps of one round, in the stream's order. A send or a receive has one.
    pub steps: Vec<Step>,
    /// Whether the task is a send or a receive.
    pub is_p2p: bool,
    /// The most bytes in one message of a send or a receive, if its connection has slots of another size than the rest.
    pub slot_bytes: Option<usize>,
    /// The tag that goes with each message, and must be the same at the other end.
    pub tag: [u64; 2],
    /// The type of the elements.
    pub datatype: DataType,
    /// The reduction.
    pub op: ReduceOp,
    /// How many ranks the communicator has.
    pub ranks: usize,
    /// The caller's input.
    pub input: DeviceAddress,
    /// The caller's output.
    pub output: DeviceAddress,
}

impl Task {
    /// The connections that the task needs.
    pub fn connection_ids(&self) -> impl Iterator<Item = ConnectionId> {
        self.steps.iter().flat_map(|step| self.connections_of(step)).flatten()
    }

    pub(super) fn needs_scratch(&self) -> bool {
        self.steps.iter().any(|step| step.store == Some(Place::Scratch))
    }

    fn connections_of(&self, step: &Step) -> [Option<ConnectionId>; 2] {
        let connection =
            |peer: Option<usize>, receives| peer.map(|peer| ConnectionId { receives, is_p2p: self.is_p2p, peer });
        [connection(step.recv, true), connection(step.send, false)]
    }

    /// Each step with the elements that earlier rounds have dealt with. A step of no elements runs once.
    fn chunks(self, slot_bytes: usize) -> impl Iterator<Item = (Step, usize)> {
        let count_max = self.steps.iter().map(|step| step.count).max().unwrap_or(0).max(1);
        (0..count_max).step_by(slot_bytes / self.datatype.size_bytes()).flat_map(move |done| {
            let due = self.steps.iter().filter(|step| done < step.count.max(1));
            due.map(|&step| (step, done)).collect::<Vec<_>>()
        })
    }
}

/// One chunk of one step, with its slot accesses on the receiving and the sending port.
pub(super) struct ChunkStep {
    pub(super) accesses: [Option<SlotAccess>; 2],
    pub(super) reduction: Reduction,
    /// Whether a kernel must do the step even if it only moves data.
    pub(super) needs_kernel: bool,
}

impl ChunkStep {
    /// Whether the stream would not have to wait for a peer.
    pub(super) fn is_ready(&self) -> bool {
        // SAFETY: the word is a port's, which the relay keeps, and the host only touches it atomically.
        let has_come = |mark: Mark| unsafe { AtomicU64::from_ptr(mark.word.host.as_ptr()) }.load(Acquire) >= mark.value;
        self.accesses.iter().flatten().filter_map(|access| access.waits[0]).all(has_come)
    }
}

/// Tasks that run in order: a call's collectives, or its transfers on one connection.
pub(super) struct Lane {
    tasks: VecDeque<Task>,
    chunks: std::iter::Peekable<Box<dyn Iterator<Item = (Step, usize)>>>,
    slot_bytes: usize,
    /// Whether the lane only receives, and receives so little that its sender never waits for it.
    pub(super) can_wait: bool,
    /// The next chunk step, once it has been planned.
    pub(super) next: Option<ChunkStep>,
}

/// Sorts tasks into lanes.
pub(super) fn lanes(tasks: Vec<Task>, slot_bytes: usize) -> Vec<Lane> {
    let mut by_connection = std::collections::BTreeMap::<Option<ConnectionId>, VecDeque<Task>>::new();
    for task in tasks {
        let connection = task.connection_ids().next().filter(|_| task.is_p2p);
        by_connection.entry(connection).or_default().push_back(task);
    }
    let lane = |(connection, tasks): (Option<ConnectionId>, VecDeque<Task>)| {
        let slot_bytes = tasks[0].slot_bytes.unwrap_or(slot_bytes);
        let messages = tasks.iter().flat_map(|task| task.clone().chunks(slot_bytes));
        let can_wait =
            connection.is_some_and(|connection| connection.receives) && messages.take(DEPTH + 1).count() <= DEPTH;
        let first: Box<dyn Iterator<Item = _>> = Box::new(tasks[0].clone().chunks(slot_bytes));
        Lane { tasks, chunks: first.peekable(), slot_bytes, can_wait, next: None }
    };
    by_connection.into_iter().map(lane).collect()
}

impl Lane {
    pub(super) fn is_done(&mut self) -> bool {
        self.next.is_none() && self.peek().is_none()
    }

    /// Plans the next chunk step, if none is planned and its ports are connected. Returns the step only if it is new.
    pub(super) fn plan(&mut self, relay: &Relay, scratch: DeviceAddress) -> Result<Option<&ChunkStep>> {
        let Some((step, done)) = self.peek().filter(|_| self.next.is_none()) else { return Ok(None) };
        let task = &self.tasks[0];
        let connections = task.connections_of(&step);
        if !connections.into_iter().flatten().all(|connection| relay.is_connected(connection)) {
            return Ok(None);
        }
        let size = task.datatype.size_bytes();
        let count = (step.count - done).min(self.slot_bytes / size);
        let locate = |place| match place {
            Place::Input(offset) => task.input + (offset + done) * size,
            Place::Output(offset) => task.output + (offset + done) * size,
            Place::Scratch => scratch,
        };
        // An empty block may point anywhere.
        let [local, store] = [step.local, step.store].map(|place| place.filter(|_| count > 0).map(locate));
        let user = local.or(store).filter(|_| task.is_p2p);
        let plan = |connection: Option<ConnectionId>| {
            connection.map(|connection| relay.plan(connection, task.tag, count * size, user)).transpose()
        };
        let (received, sent) = (plan(connections[0])?.map(|(access, _)| access), plan(connections[1])?);
        let reduction = Reduction {
            datatype: task.datatype,
            op: task.op,
            ranks: task.ranks,
            count,
            received: received.map(|access| access.address),
            local,
            operand_is_input: step.operand_is_input,
            finishes: step.finishes,
            store,
            send: sent.map(|(access, _)| access.address),
            guard: sent
                .filter(|(_, owner)| *owner != SlotOwner::Own)
                .and_then(|(access, _)| access.waits[0])
                .map(|wait| wait.word.address),
        };
        self.chunks.next();
        let needs_kernel =
            reduction.guard.is_some() || sent.is_some_and(|(_, owner)| owner == SlotOwner::PeerInProcess);
        let accesses = [received, sent.map(|(access, _)| access)];
        Ok(Some(self.next.insert(ChunkStep { accesses, reduction, needs_kernel })))
    }

    fn peek(&mut self) -> Option<(Step, usize)> {
        while self.chunks.peek().is_none() {
            self.tasks.pop_front();
            let chunks: Box<dyn Iterator<Item = _>> = Box::new(self.tasks.front()?.clone().chunks(self.slot_bytes));
            self.chunks = chunks.peekable();
        }
        self.chunks.peek().copied()
    }
}
