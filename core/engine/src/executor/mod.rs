//! Runs a group of operations on host buffers, slot by slot. It allocates nothing once it is warm.
//!
//! The collectives of a group run one after another, and its transfers beside them. Nothing here waits: each pass
//! moves what can be moved, and notes whom the rest is waiting for.

mod agreement;
mod coll_net;
mod collective;
mod plans;
mod step;
pub(crate) mod transfer;

use std::fmt;

use ringlab_base::log::{Level, Subsystem};
use ringlab_base::{Result, bytes};
use ringlab_control::Wait;
use ringlab_fifo::Stores;
use ringlab_schedule::{Algorithm, Block, Collective, Shape};

use self::coll_net::CollNetExecutor;
use self::collective::Lanes;
use self::plans::{Plan, PlanKey, Plans};
use self::step::Role;
use self::transfer::Transfer;
use crate::coll_net::CollNet;
use crate::connections::{CallError, Connections};
use crate::network::PeerCounter;
use crate::operation::{Buffer, CheckedOp, Kind, Label, Operation, stages};
use crate::settings::log_choice;

const STREAMED_BYTES_MIN: usize = 8 << 20;

/// The part of a call that a member is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The host runs the last collective that has started.
    Collective,
    /// The host runs sends and receives, makes connections, or waits for its last data to leave.
    Transfers,
    /// The host has nothing to do until the GPU stream moves on.
    Stream,
}

pub(crate) struct Executor {
    rank: usize,
    shape: Shape,
    /// How many collectives have been started.
    sequence: u32,
    ops: Vec<CheckedOp>,
    /// The position in the group from which to look for the next collective.
    op_next: usize,
    /// The stage that is running, and the group's last.
    stages: (usize, usize),
    is_in_collective: bool,
    plans: Plans,
    lanes: Lanes,
    coll_net: Option<Box<CollNetExecutor>>,
    transfers: Vec<Transfer>,
    /// What sends read from, where a receive writes their own buffers.
    copies: Vec<Vec<u8>>,
    peer_counter: PeerCounter,
    /// What a barrier reduces. The byte is on the heap so that it stays in place.
    barrier_byte: Box<[u8; 1]>,
}

impl Executor {
    pub(crate) fn new(rank: usize, shape: Shape) -> Self {
        Self {
            rank,
            shape,
            sequence: 0,
            ops: Vec::new(),
            op_next: 0,
            stages: (0, 0),
            is_in_collective: false,
            plans: Plans::default(),
            lanes: Lanes::default(),
            coll_net: None,
            transfers: Vec::new(),
            copies: Vec::new(),
            peer_counter: PeerCounter::default(),
            barrier_byte: Box::default(),
        }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Ends the setup of CollNet, whose collectives were not the caller's and do not count.
    pub(crate) fn begin_with(&mut self, coll_net: Option<CollNet>) {
        (self.sequence, self.coll_net) = (0, coll_net.map(CollNetExecutor::new));
    }

    pub(crate) fn coll_net(&self) -> Option<&CollNet> {
        self.coll_net.as_ref().map(|coll_net| &coll_net.coll_net)
    }

    pub(crate) fn close(self) -> Result<()> {
        self.coll_net.map_or(Ok(()), |coll_net| coll_net.coll_net.close())
    }

    /// Checks a whole group, and then starts it. After an error nothing has happened.
    #[inline]
    pub(crate) fn start(&mut self, operations: &[Operation<'_>], connections: &mut Connections) -> Result<()> {
        let rank = self.rank;
        self.ops.clear();
        bytes::reserve(&mut self.ops, operations.len(), "a group")?;
        for operation in operations {
            self.ops.push(operation.op(rank, self.shape.ranks())?);
        }
        (self.op_next, self.stages) = (0, (0, 0));
        if self.ops.iter().any(|op| op.kind == Kind::Transfer) {
            transfer::check_own_pairs(&self.ops, rank)?;
            bytes::reserve(&mut self.transfers, operations.len(), "a group")?;
            self.stages.1 = stages::assign(&mut self.ops, rank, true);
            self.start_transfers(connections)?;
        }
        Ok(())
    }

    /// Whether every step has run. Proxies may still hold what was sent.
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.op_next == self.ops.len() && self.is_between_stages() && self.stages.0 == self.stages.1
    }

    #[inline]
    fn is_between_stages(&self) -> bool {
        !self.is_in_collective && self.transfers.is_empty()
    }

    /// Makes one pass over the group that was started, and says whether anything moved.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        operations: &[Operation<'_>],
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        let mut moved = false;
        while let Some(op) = self.ops.get(self.op_next).filter(|_| !self.is_in_collective) {
            match op.kind {
                Kind::Transfer => {}
                _ if op.stage > self.stages.0 => break,
                _ => self.start_collective(operations[self.op_next].blocks(), connections).map_err(CallError::Own)?,
            }
            self.op_next += 1;
            moved = true;
        }
        if self.stages.0 < self.stages.1 && self.is_between_stages() {
            self.stages.0 += 1;
            self.start_transfers(connections).map_err(CallError::Own)?;
            moved = true;
        }
        if self.is_in_collective {
            let Plan { steps, work, .. } = self.plans.current();
            moved |= self.lanes.advance(steps, work, connections, waits)?;
            if self.lanes.is_done() {
                if let Some(coll_net) = &mut self.coll_net {
                    moved |= coll_net.advance(work, connections, waits)?;
                }
                self.is_in_collective = self.coll_net.as_ref().is_some_and(|coll_net| !coll_net.is_done());
            }
        }
        if !self.transfers.is_empty() {
            moved |= self.advance_transfers(connections, waits)?;
        }
        Ok(moved)
    }

    /// Whether the host has moved all the data of the running collective, which then lacks only a signature.
    pub(crate) fn has_moved_all_data(&self) -> bool {
        self.is_in_collective && !self.ops[self.op_next - 1].is_on_stream && self.lanes.has_sent_and_received_all()
    }

    /// Lets the running collective end without the previous rank's signature.
    pub(crate) fn forgo_signature(&mut self) {
        self.lanes.forgo_signature();
    }

    /// How many collectives have been started.
    pub(crate) fn sequence(&self) -> u32 {
        self.sequence
    }

    /// The label of the operation that the group is busy with, and the phase that it is in.
    pub(crate) fn current(&self, operations: &[Operation<'_>]) -> (Label, Phase) {
        let (operation, phase) = if self.is_in_collective {
            (operations.get(self.op_next - 1), Phase::Collective)
        } else {
            let index = self.transfers.first().map(|transfer| transfer.index);
            (index.map_or(operations.last(), |index| operations.get(index)), Phase::Transfers)
        };
        (operation.map(Operation::label).unwrap_or_default(), phase)
    }

    /// What the group is busy with.
    pub(crate) fn current_call(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match (self.is_in_collective, self.transfers.first()) {
            (true, _) => write!(f, "{}", self.plans.current().work.signature.title()),
            (false, Some(transfer)) => f.write_str(&transfer.describe()),
            (false, None) => f.write_str(if self.ops.is_empty() { "init" } else { "sending its last data" }),
        })
    }

    #[inline(never)]
    fn start_transfers(&mut self, connections: &mut Connections) -> Result<()> {
        let (rank, stage) = (self.rank, self.stages.0);
        self.copy_overwritten_sends()?;
        let is_due = |op: &CheckedOp| op.kind == Kind::Transfer && op.stage == stage && op.spec.root != rank;
        transfer::copy_own_pairs(&self.ops, rank, stage);
        for (index, op) in self.ops.iter().enumerate().filter(|(_, op)| is_due(op)) {
            self.transfers.push(Transfer::start(op, index, connections));
        }
        let moved = || self.ops.iter().filter(|op| is_due(op) && !op.is_on_stream);
        if self.shape.hosts() > 1 && moved().next().is_some() {
            let traffic = self.peer_counter.traffic(Collective::SendRecv, moved().map(transfer::step_of));
            connections.network().hint(traffic, None);
        }
        Ok(())
    }

    /// Has each send of the stage read from a copy, if a receive writes its buffer meanwhile.
    fn copy_overwritten_sends(&mut self) -> Result<()> {
        let is_overwritten = stages::overwritten_sends(&self.ops);
        let is_due = |op: &CheckedOp| op.stage == self.stages.0 && op.spec.root != self.rank && is_overwritten(op);
        let due: Vec<_> = (0..self.ops.len()).filter(|&index| is_due(&self.ops[index])).collect();
        drop(is_overwritten);
        for index in due {
            let input = &mut self.ops[index].input;
            let mut copy = bytes::zeros(input.len(), "a send whose buffer a receive writes")?;
            // SAFETY: it is the input that the operation borrows.
            copy.copy_from_slice(unsafe { input.as_slice() });
            *input = Buffer::writing(&mut copy);
            self.copies.push(copy);
        }
        Ok(())
    }

    #[inline(never)]
    fn advance_transfers(&mut self, connections: &mut Connections, waits: &mut Vec<Wait>) -> Result<bool, CallError> {
        let mut moved = false;
        for transfer in &mut self.transfers {
            moved |= transfer.advance(connections, waits)?;
        }
        if moved {
            self.transfers.retain(|transfer| !transfer.is_done());
            self.copies.retain(|_| !self.transfers.is_empty());
        }
        Ok(moved)
    }

    /// Starts the next operation.
    #[inline(never)]
    fn start_collective(&mut self, blocks: Option<[&[Block]; 2]>, connections: &mut Connections) -> Result<()> {
        let op = &mut self.ops[self.op_next];
        if op.kind == Kind::Barrier {
            [op.input, op.output] = [Buffer::writing(&mut *self.barrier_byte); 2];
        }
        let key = PlanKey::new(op, self.coll_net.as_mut().is_some_and(|coll_net| coll_net.accepts(op)));
        let is_new = !self.plans.select(&key);
        if is_new {
            self.plans.add(op, key, blocks, (&self.shape, self.rank), connections.settings())?;
        }
        let Plan { work, steps, method, traffic, .. } = self.plans.current_mut();
        self.sequence = self.sequence.wrapping_add(1);
        work.signature = work.signature.with_sequence(self.sequence);
        work.buffers[Role::Input as usize].start = op.input.start;
        work.buffers[Role::Output as usize].start = op.output.start;
        if let Some(traffic) = *traffic {
            connections.network().hint(traffic, *method);
        }
        if is_new || !connections.are_all_shm() {
            steps.announce(work, connections);
        }
        self.lanes.start(steps);
        self.is_in_collective = true;
        let log = connections.context().log();
        if self.rank == 0 && log.enabled(Level::Info, Subsystem::Tuning) && matches!(op.kind, Kind::Collective(_)) {
            let protocol = work.protocols.for_bytes(op.spec.count * op.spec.datatype.size_bytes());
            let algorithm = method.map(Algorithm::name).or(key.uses_coll_net.then_some("COLLNET_DIRECT"));
            algorithm.inspect(|algorithm| log_choice(log, &op.spec, algorithm, protocol));
        }
        Ok(())
    }
}

/// An output that would push everything else out of the caches, and itself too, is written past them.
#[inline]
fn stores_for(output: Buffer) -> Stores {
    if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }
}
