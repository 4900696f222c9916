//! Calls, and the lanes in which they wait. A lane runs its calls in order, beside the other lanes.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Endpoint, Failure};
use crate::checks::Trace;
use crate::message::SyncKey;
use crate::{Label, Op, Turn};

/// Which calls a call comes after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// None. Its thread waits for it, and other threads may call meanwhile.
    Alone,
    /// The earlier ones of this queue.
    Host,
    /// The earlier work of this stream.
    Stream(usize),
}

/// One call of the program.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its operations, which run in order.
    pub ops: Vec<Op>,
    /// What it comes after.
    pub queue: Queue,
    /// Its place in the program.
    pub label: Label,
    /// Whether the program can order its ranks by other means, such as MPI. Only certain races are then reported.
    pub has_other_sync: bool,
}

/// Shows when a call has ended.
#[derive(Clone, Debug, Default)]
pub struct Ticket(Arc<OnceLock<u64>>);

impl Ticket {
    /// Once the call has ended, the value that it has fetched, or 0.
    pub fn result(&self) -> Option<u64> {
        self.0.get().copied()
    }
}

/// How far the current operation of a call has come.
#[derive(Default)]
pub(super) struct Step {
    pub(super) has_begun: bool,
    /// The bytes of a transfer that have moved.
    pub(super) done: usize,
    /// The replies that are awaited, each with its peer.
    pub(super) awaited: Vec<(usize, u64)>,
    pub(super) trace: Option<Trace>,
    /// For a quiet, whether it has asked for its replies.
    pub(super) has_flushed: bool,
    /// For a wait on the GPU: when it began, when it looks next, and how many writes had landed at its last look.
    pub(super) poll: Option<(Duration, Duration, u64)>,
    /// For a wait, what it saw last.
    pub(super) word: u64,
}

/// A call that has not ended.
pub(super) struct Pending {
    pub(super) ops: VecDeque<(Op, Option<SyncKey>)>,
    pub(super) label: Label,
    pub(super) has_other_sync: bool,
    pub(super) turn: Option<Turn>,
    pub(super) ticket: Ticket,
    /// Whether its turn has come.
    pub(super) is_running: bool,
    /// The time before which it does nothing more.
    pub(super) resumes: Option<Duration>,
    pub(super) step: Step,
    pub(super) fetched: u64,
    /// Whether the last operation was the quiet of a barrier.
    pub(super) is_in_barrier: bool,
}

impl Pending {
    pub(super) fn new(
        ops: VecDeque<(Op, Option<SyncKey>)>,
        label: Label,
        has_other_sync: bool,
        turn: Option<Turn>,
        resumes: Option<Duration>,
    ) -> Self {
        let (ticket, is_running, step, fetched, is_in_barrier) = Default::default();
        Self { ops, label, has_other_sync, turn, ticket, is_running, resumes, step, fetched, is_in_barrier }
    }
}

pub(super) struct Lane {
    pub(super) queue: Queue,
    pub(super) calls: VecDeque<Pending>,
}

/// What one try at an operation has done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Waiting,
    Moved,
    Done,
}

impl Endpoint {
    /// Takes one lane as far as it goes, and says whether it moved.
    pub(super) async fn advance(&mut self, lane: usize) -> Result<bool, Failure> {
        let mut has_moved = false;
        // The call stays in its lane, so that its stream is not released before the driver has noted a failure.
        while self.is_ready(lane)? {
            let Some((op, key)) = self.call(lane).ops.front().cloned() else {
                self.lanes[lane].calls.pop_front().into_iter().for_each(|call| _ = call.ticket.0.set(call.fetched));
                has_moved = true;
                continue;
            };
            match self.try_op(lane, &op, key).await? {
                Outcome::Waiting => break,
                Outcome::Moved => self.call(lane).step.has_begun = true,
                Outcome::Done => {
                    let call = self.call(lane);
                    (call.step, call.is_in_barrier) = (Step::default(), op == Op::Quiet { is_barrier: true });
                    call.ops.pop_front();
                    self.steps += 1;
                }
            }
            has_moved = true;
        }
        Ok(has_moved)
    }

    /// The first call of a lane that has one.
    pub(super) fn call(&mut self, lane: usize) -> &mut Pending {
        &mut self.lanes[lane].calls[0]
    }

    /// The first call of each lane, if its turn has come.
    pub(super) fn running(&self) -> impl Iterator<Item = &Pending> {
        self.lanes.iter().filter_map(|lane| lane.calls.front()).filter(|call| call.is_running)
    }

    fn is_ready(&mut self, lane: usize) -> Result<bool, Failure> {
        let (Some(call), clock) = (self.lanes[lane].calls.front_mut(), &self.context.os().clock) else {
            return Ok(false);
        };
        call.is_running = call.is_running || call.turn.as_ref().map_or(Ok(true), Turn::has_come)?;
        call.resumes.take_if(|time| *time <= clock.now());
        call.resumes.inspect(|&time| clock.wake_at(time));
        Ok(call.is_running && call.resumes.is_none())
    }

    async fn try_op(&mut self, lane: usize, op: &Op, key: Option<SyncKey>) -> Result<Outcome, Failure> {
        match (op, key) {
            (&Op::Put { to, from, bytes, completion }, _) => self.put(lane, to, from, bytes, completion).await,
            (&Op::Get { to, from, bytes, completion }, _) => self.get(lane, to, from, bytes, completion).await,
            (&Op::Atomic { at, atomic, completion }, _) => self.atomic(lane, at, atomic, completion),
            (&Op::Wait { at, comparison, value, .. }, _) => self.wait(lane, at, comparison, value).await,
            (&Op::Zero { at, bytes }, _) => {
                self.memory.zero(self.own_view(at, bytes)?, bytes).await?;
                Ok(Outcome::Done)
            }
            (&Op::Quiet { is_barrier }, _) => self.quiet(lane, is_barrier).await,
            (Op::Sync { team, signature }, Some(key)) => self.sync(lane, team, signature, key),
            // Only a fence is left, as signals have been resolved.
            _ => {
                self.checks.iter_mut().for_each(|checks| checks.fences += 1);
                Ok(Outcome::Done)
            }
        }
    }
}
