//! Runs a group of operations on host buffers, slot by slot. It allocates nothing once it is warm.
//!
//! The collectives of a group run one after another, and its transfers beside them. Nothing here waits: each pass
//! moves what can be moved, and notes whom the rest is waiting for.

mod agreement;
mod coll_net;
mod collective;
mod step;
pub(crate) mod transfer;

use std::fmt;

use ringlab_base::Result;
use ringlab_reduce::Reducer;
use ringlab_schedule::{Place, Request, Schedule, Shape, Step, choose};

use self::coll_net::{Detour, GATE};
use self::collective::Lanes;
use self::step::Work;
use self::transfer::Transfer;
use crate::coll_net::CollNet;
use crate::connections::{Channel, Connections, Trouble};
use crate::control::Wait;
use crate::job::Job;
use crate::operation::{Buffer, Call, Operation};
use crate::settings::Settings;
use crate::signature::{Kind, Signature};

pub(crate) struct Executor {
    rank: usize,
    shape: Shape,
    /// How many collectives have been started.
    sequence: u32,
    jobs: Vec<Job>,
    /// The position in the group from which to look for the next collective.
    job_next: usize,
    collective: Option<Work>,
    lanes: Lanes,
    detour: Option<Box<Detour>>,
    transfers: Vec<Transfer>,
    scratch: Vec<u8>,
    /// What a barrier reduces. It is on the heap so that it stays in place.
    barrier_byte: Box<[u8; 1]>,
}

impl Executor {
    pub(crate) fn new(rank: usize, shape: Shape) -> Self {
        Self {
            rank,
            shape,
            sequence: 0,
            jobs: Vec::new(),
            job_next: 0,
            collective: None,
            lanes: Lanes::default(),
            detour: None,
            transfers: Vec::new(),
            scratch: Vec::new(),
            barrier_byte: Box::default(),
        }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Ends the setup of CollNet, whose collectives were not the caller's and do not count.
    pub(crate) fn begin_with(&mut self, coll_net: Option<CollNet>) {
        (self.sequence, self.detour) = (0, coll_net.map(Detour::new));
    }

    pub(crate) fn coll_net(&self) -> Option<&CollNet> {
        self.detour.as_ref().map(|detour| &detour.coll_net)
    }

    pub(crate) fn close(self) -> Result<()> {
        self.detour.map_or(Ok(()), |detour| detour.coll_net.close())
    }

    /// Checks a whole group, and then starts it. After an error nothing has happened.
    #[inline]
    pub(crate) fn start(&mut self, operations: &[Operation<'_>], connections: &mut Connections) -> Result<()> {
        let rank = self.rank;
        self.jobs.clear();
        for operation in operations {
            self.jobs
                .push(Job::check(operation, rank, self.shape.ranks()).map_err(|error| error.during(operation.name()))?);
        }
        self.job_next = 0;
        if self.jobs.iter().any(|job| job.kind == Kind::Transfer) {
            transfer::check_own_pairs(&self.jobs, rank)?;
            self.start_transfers(connections);
        }
        Ok(())
    }

    /// Whether every step has run. Proxies may still hold what was sent.
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.job_next == self.jobs.len() && self.collective.is_none() && self.transfers.is_empty()
    }

    /// Makes one pass over the group that was started, and says whether anything moved.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        operations: &[Operation<'_>],
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, Trouble> {
        let mut moved = false;
        while self.collective.is_none() && self.job_next < self.jobs.len() {
            let job = self.jobs[self.job_next];
            if job.kind != Kind::Transfer {
                self.start_collective(&job, &operations[self.job_next].call, connections);
            }
            self.job_next += 1;
            moved = true;
        }
        if let Some(work) = &self.collective {
            moved |= self.lanes.advance(work, connections, waits)?;
            if self.lanes.is_done() {
                if let Some(detour) = &mut self.detour {
                    moved |= detour.advance(work, connections, waits)?;
                }
                if self.detour.as_ref().is_none_or(|detour| detour.is_done()) {
                    self.collective = None;
                }
            }
        }
        if !self.transfers.is_empty() {
            for transfer in &mut self.transfers {
                moved |= transfer.advance(connections, waits)?;
            }
            self.transfers.retain(|transfer| !transfer.is_done());
        }
        Ok(moved)
    }

    /// What the group is busy with.
    pub(crate) fn current_call(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match (&self.collective, self.transfers.first()) {
            (Some(work), _) => write!(f, "{}", work.signature.title()),
            (None, Some(transfer)) => f.write_str(&transfer.describe()),
            (None, None) => f.write_str(if self.jobs.is_empty() { "init" } else { "sending its last data" }),
        })
    }

    fn start_transfers(&mut self, connections: &mut Connections) {
        let rank = self.rank;
        for (send, recv) in transfer::own_pairs(&self.jobs, rank) {
            let work = Work { output: recv.output, ..Work::new(send, 0, &self.shape, connections.settings()) };
            let copy = Step {
                count: send.spec.count,
                local: Some(Place::Input(0)),
                store: Some(Place::Output(0)),
                ..Step::default()
            };
            for done in (0..copy.count).step_by(work.chunk_count) {
                let outcome = work.run(&copy, done, connections);
                assert!(matches!(outcome, Ok(None)), "a copy needs no peer");
            }
        }
        for job in self.jobs.iter().filter(|job| job.kind == Kind::Transfer && job.spec.root != rank) {
            let number = Transfer::take_turn(job, connections);
            let work = Work::new(job, number, &self.shape, connections.settings());
            self.transfers.push(Transfer::start(job, work, connections));
        }
        if self.shape.hosts() > 1 && !self.transfers.is_empty() {
            let moved = self.jobs.iter().filter(|job| job.kind == Kind::Transfer && !job.is_shadow);
            let steps: Vec<_> = moved.filter(|job| job.spec.root != rank).map(transfer::step_of).collect();
            if !steps.is_empty() {
                connections.network().hint(ringlab_schedule::Collective::SendRecv, None, &steps);
            }
        }
    }

    #[inline]
    fn start_collective(&mut self, job: &Job, call: &Call<'_>, connections: &mut Connections) {
        let (settings, schedule, spec) = (connections.settings(), &mut self.lanes.schedule, job.spec);
        let (mut method, is_gated) = (None, self.detour.as_mut().is_some_and(|detour| detour.accepts(job)));
        if let Call::AllToAllV { send, recv, .. } = call {
            schedule.build_all_to_all_v(&self.shape, self.rank, send, recv);
        } else if is_gated {
            let allowed = settings.algorithms.algorithms(GATE.collective);
            schedule.build(&self.shape, self.rank, &GATE, choose(GATE.collective, GATE.count, &self.shape, allowed));
        } else if job.is_shadow {
            *schedule = Schedule::default();
        } else {
            let allowed = settings.algorithms.algorithms(spec.collective);
            let algorithm = choose(spec.collective, spec.count * spec.datatype.size_bytes(), &self.shape, allowed);
            let request =
                Request { collective: spec.collective, count: spec.count, root: spec.root, in_place: job.in_place };
            schedule.build(&self.shape, self.rank, &request, algorithm);
            method = Some(algorithm);
        }
        if self.shape.hosts() > 1 && !job.is_shadow {
            connections.network().hint(spec.collective, method, schedule.steps());
        }
        self.sequence = self.sequence.wrapping_add(1);
        let mut work = Work::new(job, self.sequence, &self.shape, settings);
        if is_gated {
            work.element_bytes = 0;
        }
        let scratch_bytes = schedule.scratch_chunks() * settings.slot_bytes;
        if self.scratch.len() < scratch_bytes {
            self.scratch = vec![0; scratch_bytes];
        }
        work.scratch = Buffer::writing(&mut self.scratch);
        if job.kind == Kind::Barrier {
            work.input = Buffer::writing(&mut *self.barrier_byte);
            work.output = work.input;
        }
        self.lanes.start(&work, &self.shape, self.rank, connections);
        self.collective = Some(work);
    }
}

impl Work {
    #[inline]
    fn new(job: &Job, sequence: u32, shape: &Shape, settings: &Settings) -> Self {
        let (spec, size) = (job.spec, job.spec.datatype.size_bytes());
        Self {
            channel: if job.kind == Kind::Transfer { Channel::PointToPoint } else { Channel::Collective },
            signature: Signature::new(sequence, job.kind, spec.count, spec.datatype, spec.op, spec.root)
                .on_stream(job.is_shadow),
            pairwise: job.kind == Kind::AllToAllV,
            protocols: settings.protocols(spec.collective),
            reducer: Reducer::new(spec.datatype, spec.op, shape.ranks()),
            // A shadow's step is one empty message, which carries the count to the peer.
            chunk_count: if job.is_shadow { isize::MAX as usize } else { settings.slot_bytes >> size.ilog2() },
            element_bytes: if job.is_shadow { 0 } else { size },
            input: job.input,
            output: job.output,
            scratch: Buffer::NONE,
        }
    }
}
