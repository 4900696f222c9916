//! Running one collective through CollNet.
//!
//! The provider's calls carry no signature, and members whose calls differ get garbage or hang. So the collective starts
//! with an all-reduce of no bytes under the call's signature, which nobody passes unless all ranks agree.

use std::time::Duration;

use ringlab_base::Error;
use ringlab_base::log::Subsystem;
use ringlab_coll_net::Proxy;
use ringlab_control::deadline::{after, has_come};
use ringlab_control::{Channel, Wait};
use ringlab_schedule::{Collective, Place, Request, Step};

use super::step::{Outcome, Role, Work};
use crate::coll_net::CollNet;
use crate::connections::{CallError, Connections};
use crate::operation::{Buffer, CheckedOp};

/// The all-reduce that makes sure that the ranks agree.
pub(super) const AGREEMENT: Request = Request { collective: Collective::AllReduce, count: 1, root: 0, in_place: true };
/// In a step that a head runs, this place stands for a slot of the head's proxy.
const SLOT: Option<Place> = Some(Place::Scratch);

/// CollNet, and the collective that is taking it.
pub(super) struct CollNetExecutor {
    pub(super) coll_net: CollNet,
    awaiting_agreement: Option<CheckedOp>,
    running: Option<CollNetRun>,
}

impl CollNetExecutor {
    pub(super) fn new(coll_net: CollNet) -> Box<Self> {
        Box::new(Self { coll_net, awaiting_agreement: None, running: None })
    }

    /// Whether an operation that is about to start takes CollNet. If so, the caller first runs [`AGREEMENT`].
    pub(super) fn accepts(&mut self, op: &CheckedOp) -> bool {
        self.awaiting_agreement = self.coll_net.route(op).map(|_| *op);
        self.awaiting_agreement.is_some()
    }

    /// Moves the operation on, once the ranks have agreed, and says whether anything moved.
    pub(super) fn advance(
        &mut self,
        agreement: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        if let Some(op) = self.awaiting_agreement.take() {
            self.running = CollNetRun::start(&self.coll_net, &op, agreement, connections);
        }
        let Some(running) = &mut self.running else { return Ok(false) };
        let moved = running.advance(&self.coll_net, connections, waits)?;
        Ok(self.running.take_if(|running| running.is_done(&self.coll_net)).is_some() || moved)
    }

    pub(super) fn is_done(&self) -> bool {
        self.running.is_none()
    }
}

/// A collective that the ranks have agreed on.
struct CollNetRun {
    work: Work,
    /// This rank's steps. There are none here if a stream runs them.
    steps: Vec<Step>,
    step: usize,
    /// The elements of each step that earlier rounds have dealt with.
    done: usize,
    count_max: usize,
    /// An error of the network, and when to give up waiting for a better explanation.
    failure: Option<(Error, Duration)>,
}

impl CollNetRun {
    /// Starts an operation, if it has a route through CollNet.
    fn start(coll_net: &CollNet, op: &CheckedOp, agreement: &Work, connections: &mut Connections) -> Option<Self> {
        let (route, network) = (coll_net.route(op)?, coll_net.layout.network());
        let text = format_args!("{} goes by {}", agreement.signature, route.algorithm().name());
        coll_net.context.log().info(Subsystem::Coll, text);
        coll_net.head.iter().for_each(|head| head.proxy.start(&route, op.is_on_stream));
        let work = Work { element_bytes: op.spec.datatype.size_bytes(), ..*agreement };
        let steps = if op.is_on_stream { Vec::new() } else { route.steps(connections.settings().slot_bytes) };
        for step in &steps {
            if let Some(peer) = step.recv.filter(|&peer| peer != network) {
                connections.incoming(peer, Channel::COLLECTIVE).expect(work.rounds(step.count * work.element_bytes));
            }
            if let Some(peer) = step.send.filter(|&peer| peer != network) {
                connections.outgoing(peer, Channel::COLLECTIVE);
            }
        }
        let count_max = steps.iter().map(|step| step.count).max().unwrap_or(0);
        Some(Self { work, steps, step: 0, done: 0, count_max, failure: None })
    }

    fn is_done(&self, coll_net: &CollNet) -> bool {
        self.done >= self.count_max && self.failure.is_none() && coll_net.head.iter().all(|head| head.proxy.is_idle())
    }

    /// Runs at most one round, lets the proxy move, and says whether anything did.
    fn advance(
        &mut self,
        coll_net: &CollNet,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        let mut moved = self.done < self.count_max && self.turn(coll_net, connections, waits)?;
        let Some(head) = &coll_net.head else { return Ok(moved) };
        if self.failure.is_none() {
            match head.proxy.progress() {
                Ok(progressed) => moved |= progressed,
                Err(error) => self.failure = Some((error, after(&coll_net.context, coll_net.error_delay))),
            }
        }
        // The network cannot say which member it has lost. The head that watches that member can, given a moment.
        if let Some((error, _)) = self.failure.as_ref().filter(|(_, time)| has_come(&coll_net.context, *time)) {
            return Err(CallError::Own(error.clone()));
        }
        if self.failure.is_some() || head.proxy.awaits_network() {
            waits.push(Wait { peer: head.neighbour, may_lag: true });
        }
        Ok(moved)
    }

    fn turn(
        &mut self,
        coll_net: &CollNet,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        let first = self.step;
        while let Some(&step) = self.steps.get(self.step) {
            if self.done < step.count && !self.run(step, coll_net, connections, waits)? {
                return Ok(self.step != first);
            }
            self.step += 1;
        }
        (self.step, self.done) = (0, self.done + self.work.chunk_bytes / self.work.element_bytes);
        Ok(true)
    }

    /// Runs a step if it can. A head reduces straight into the slot that it will send, and reads results from theirs.
    fn run(
        &mut self,
        step: Step,
        coll_net: &CollNet,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        let (network, proxy) = (Some(coll_net.layout.network()), coll_net.head.as_ref().map(|head| &head.proxy));
        let (takes, gives) = (step.recv == network, step.send == network);
        if takes || gives || step.store == SLOT {
            let Some(slot) = proxy.and_then(if takes { Proxy::arrived } else { Proxy::free_send_slot }) else {
                return Ok(false);
            };
            self.work.buffers[Role::Scratch as usize] = Buffer { start: slot.pointer(), bytes: Some(slot.bytes) };
        }
        let own = match (takes, gives) {
            (true, _) => Step { recv: None, local: SLOT, ..step },
            (_, true) => Step { send: None, store: SLOT, ..step },
            _ => step,
        };
        let (own, done) = (self.work.byte_step(&own, None), self.done * self.work.element_bytes);
        if let Outcome::Waits(wait) = self.work.run_any(&own, done, false, connections)? {
            waits.push(wait);
            return Ok(false);
        }
        proxy.filter(|_| takes).into_iter().for_each(Proxy::release);
        proxy.filter(|_| gives).into_iter().for_each(Proxy::commit);
        Ok(true)
    }
}
