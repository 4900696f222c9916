//! Running one collective through CollNet.
//!
//! The provider's calls carry no signature, and members whose calls differ get garbage or hang. So the collective starts
//! with a *gate*: an all-reduce of no bytes under the call's signature, which nobody passes unless all ranks agree.

use std::time::Duration;

use ringlab_base::Error;
use ringlab_base::log::Subsystem;
use ringlab_coll_net::Proxy;
use ringlab_schedule::{Collective, Place, Request, Step};

use super::step::{Outcome, Role, Work};
use crate::coll_net::CollNet;
use crate::connections::{Channel, Connections, Trouble};
use crate::control::Wait;
use crate::deadline::{after, has_come};
use crate::job::Job;
use crate::operation::Buffer;

pub(super) const GATE: Request = Request { collective: Collective::AllReduce, count: 1, root: 0, in_place: true };
/// In a step that a head runs, this is a slot of its proxy.
const SLOT: Option<Place> = Some(Place::Scratch(0));

/// CollNet, and the collective that is taking it.
pub(super) struct Detour {
    pub(super) coll_net: CollNet,
    at_gate: Option<Job>,
    passage: Option<Passage>,
}

impl Detour {
    pub(super) fn new(coll_net: CollNet) -> Box<Self> {
        Box::new(Self { coll_net, at_gate: None, passage: None })
    }

    /// Whether a job that is about to start goes this way. If so, the caller runs the gate in its place.
    pub(super) fn accepts(&mut self, job: &Job) -> bool {
        self.at_gate = self.coll_net.route(job).map(|_| *job);
        self.at_gate.is_some()
    }

    /// Moves the job on, once its gate is passed, and says whether anything moved.
    pub(super) fn advance(
        &mut self,
        gate: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, Trouble> {
        if let Some(job) = self.at_gate.take() {
            self.passage = Passage::start(&self.coll_net, &job, gate, connections);
        }
        let Some(passage) = &mut self.passage else { return Ok(false) };
        let moved = passage.advance(&self.coll_net, connections, waits)?;
        Ok(self.passage.take_if(|passage| passage.is_done(&self.coll_net)).is_some() || moved)
    }

    pub(super) fn is_done(&self) -> bool {
        self.passage.is_none()
    }
}

/// A collective that has passed its gate.
struct Passage {
    work: Work,
    /// There are none if a stream runs them.
    steps: Vec<Step>,
    step: usize,
    /// The elements of each step that earlier rounds have dealt with.
    done: usize,
    count_max: usize,
    /// An error of the network, and when to give up waiting for a better explanation.
    failure: Option<(Error, Duration)>,
}

impl Passage {
    /// Nothing, unless the job has a route.
    fn start(coll_net: &CollNet, job: &Job, gate: &Work, connections: &mut Connections) -> Option<Self> {
        let (route, network) = (coll_net.route(job)?, coll_net.layout.network());
        let text = format_args!("{} goes by {}", gate.signature, route.algorithm().name());
        coll_net.context.log().info(Subsystem::Coll, text);
        coll_net.head.iter().for_each(|head| head.proxy.start(&route, job.is_shadow));
        let work = Work { element_bytes: job.spec.datatype.size_bytes(), ..*gate };
        let steps = if job.is_shadow { Vec::new() } else { route.steps(connections.settings().slot_bytes) };
        for step in &steps {
            if let Some(peer) = step.recv.filter(|&peer| peer != network) {
                connections.inlet(peer, Channel::Collective).expect(work.rounds(step.count * work.element_bytes));
            }
            if let Some(peer) = step.send.filter(|&peer| peer != network) {
                connections.outlet(peer, Channel::Collective);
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
    ) -> Result<bool, Trouble> {
        let mut moved = self.done < self.count_max && self.turn(coll_net, connections, waits)?;
        let Some(head) = &coll_net.head else { return Ok(moved) };
        if self.failure.is_none() {
            match head.proxy.progress() {
                Ok(progressed) => moved |= progressed,
                Err(error) => self.failure = Some((error, after(&coll_net.context, coll_net.patience))),
            }
        }
        // The network cannot say which member it has lost. The head that watches that member can, given a moment.
        if let Some((error, _)) = self.failure.as_ref().filter(|(_, time)| has_come(&coll_net.context, *time)) {
            return Err(Trouble::Own(error.clone()));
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
    ) -> Result<bool, Trouble> {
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
    ) -> Result<bool, Trouble> {
        let (network, proxy) = (Some(coll_net.layout.network()), coll_net.head.as_ref().map(|head| &head.proxy));
        let (takes, gives) = (step.recv == network, step.send == network);
        if takes || gives || step.store == SLOT {
            let Some(slot) = proxy.and_then(if takes { Proxy::arrived } else { Proxy::vacant }) else {
                return Ok(false);
            };
            self.work.buffers[Role::Scratch as usize] = Buffer { start: slot.pointer(), bytes: Some(slot.bytes) };
        }
        let own = match (takes, gives) {
            (true, _) => Step { recv: None, local: SLOT, ..step },
            (_, true) => Step { send: None, store: SLOT, ..step },
            _ => step,
        };
        let (own, done) = (self.work.make_move(&own, None), self.done * self.work.element_bytes);
        if let Outcome::Waits(wait) = self.work.run_any(&own, done, false, connections)? {
            waits.push(wait);
            return Ok(false);
        }
        proxy.filter(|_| takes).into_iter().for_each(Proxy::release);
        proxy.filter(|_| gives).into_iter().for_each(Proxy::commit);
        Ok(true)
    }
}
