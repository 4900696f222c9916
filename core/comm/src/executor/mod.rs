//! Runs a group of operations on host buffers, slot by slot. It allocates nothing once it is warm.
//!
//! The collectives of a group run one after another, and its transfers beside them. Nothing here waits: each pass
//! moves what can be moved, and notes whom the rest is waiting for.

mod agreement;
mod coll_net;
mod collective;
mod recipe;
mod step;
pub(crate) mod transfer;

use std::fmt;

use ringlab_base::log::{Level, Subsystem};
use ringlab_base::{Result, bytes};
use ringlab_fifo::Stores;
use ringlab_reduce::Reducer;
use ringlab_schedule::{Algorithm, Collective, Shape};

use self::coll_net::Detour;
use self::collective::Lanes;
use self::recipe::{Order, Recipe};
use self::step::{Role, Work};
use self::transfer::Transfer;
use crate::coll_net::CollNet;
use crate::connections::{Connections, Trouble};
use crate::control::Wait;
use crate::job::Job;
use crate::network::PeerCounter;
use crate::operation::{Buffer, Call, Operation};
use crate::settings::Settings;
use crate::signature::{Kind, Signature};
use crate::{algorithms, stages};

const STREAMED_BYTES_MIN: usize = 8 << 20;

pub(crate) struct Executor {
    rank: usize,
    shape: Shape,
    /// How many collectives have been started.
    sequence: u32,
    jobs: Vec<Job>,
    /// The position in the group from which to look for the next collective.
    job_next: usize,
    /// The stage that is running, and the group's last.
    stages: (usize, usize),
    /// That of the last collective to start.
    work: Option<Work>,
    is_in_collective: bool,
    recipe: Recipe,
    lanes: Lanes,
    detour: Option<Box<Detour>>,
    transfers: Vec<Transfer>,
    /// What some of those send from.
    copies: Vec<Vec<u8>>,
    scratch: Vec<u8>,
    peer_counter: PeerCounter,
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
            stages: (0, 0),
            work: None,
            is_in_collective: false,
            recipe: Recipe::default(),
            lanes: Lanes::default(),
            detour: None,
            transfers: Vec::new(),
            copies: Vec::new(),
            scratch: Vec::new(),
            peer_counter: PeerCounter::default(),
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
        bytes::reserve(&mut self.jobs, operations.len(), "a group")?;
        for operation in operations {
            self.jobs
                .push(Job::check(operation, rank, self.shape.ranks()).map_err(|error| error.during(operation.name()))?);
        }
        (self.job_next, self.stages) = (0, (0, 0));
        if self.jobs.iter().any(|job| job.kind == Kind::Transfer) {
            transfer::check_own_pairs(&self.jobs, rank)?;
            bytes::reserve(&mut self.transfers, operations.len(), "a group")?;
            self.stages.1 = stages::assign(&mut self.jobs, rank, true);
            self.start_transfers(connections)?;
        }
        Ok(())
    }

    /// Whether every step has run. Proxies may still hold what was sent.
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.job_next == self.jobs.len() && self.is_between_stages() && self.stages.0 == self.stages.1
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
    ) -> Result<bool, Trouble> {
        let mut moved = false;
        while let Some(job) = self.jobs.get(self.job_next).filter(|_| !self.is_in_collective) {
            match job.kind {
                Kind::Transfer => {}
                _ if job.stage > self.stages.0 => break,
                _ => self.start_collective(&operations[self.job_next].call, connections).map_err(Trouble::Own)?,
            }
            self.job_next += 1;
            moved = true;
        }
        if self.stages.0 < self.stages.1 && self.is_between_stages() {
            self.stages.0 += 1;
            self.start_transfers(connections).map_err(Trouble::Own)?;
            moved = true;
        }
        if let Some(work) = self.work.as_ref().filter(|_| self.is_in_collective) {
            moved |= self.lanes.advance(work, connections, waits)?;
            if self.lanes.is_done() {
                if let Some(detour) = &mut self.detour {
                    moved |= detour.advance(work, connections, waits)?;
                }
                self.is_in_collective = self.detour.as_ref().is_some_and(|detour| !detour.is_done());
            }
        }
        if !self.transfers.is_empty() {
            moved |= self.advance_transfers(connections, waits)?;
        }
        Ok(moved)
    }

    /// What the group is busy with.
    pub(crate) fn current_call(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match (self.work.as_ref().filter(|_| self.is_in_collective), self.transfers.first()) {
            (Some(work), _) => write!(f, "{}", work.signature.title()),
            (None, Some(transfer)) => f.write_str(&transfer.describe()),
            (None, None) => f.write_str(if self.jobs.is_empty() { "init" } else { "sending its last data" }),
        })
    }

    #[inline(never)]
    fn start_transfers(&mut self, connections: &mut Connections) -> Result<()> {
        let (rank, stage) = (self.rank, self.stages.0);
        self.copy_overwritten_sends()?;
        let transfers = || self.jobs.iter().filter(|job| job.kind == Kind::Transfer && job.stage == stage);
        transfer::copy_own_pairs(&self.jobs, rank, stage);
        for job in transfers().filter(|job| job.spec.root != rank) {
            self.transfers.push(Transfer::start(job, connections));
        }
        let moved = || transfers().filter(|job| job.spec.root != rank && !job.is_shadow);
        if self.shape.hosts() > 1 && moved().next().is_some() {
            let traffic = self.peer_counter.traffic(Collective::SendRecv, moved().map(transfer::step_of));
            connections.network().hint(traffic, None);
        }
        Ok(())
    }

    /// Has each send of the stage read from a copy, if a receive writes its buffer meanwhile.
    fn copy_overwritten_sends(&mut self) -> Result<()> {
        let is_overwritten = stages::overwritten_sends(&self.jobs);
        let is_due = |job: &Job| job.stage == self.stages.0 && job.spec.root != self.rank && is_overwritten(job);
        let due: Vec<_> = (0..self.jobs.len()).filter(|&index| is_due(&self.jobs[index])).collect();
        drop(is_overwritten);
        for index in due {
            let input = &mut self.jobs[index].input;
            let mut copy = bytes::zeros(input.len(), "a send whose buffer a receive writes")?;
            // SAFETY: it is the input that the operation borrows.
            copy.copy_from_slice(unsafe { input.as_slice() });
            *input = Buffer::writing(&mut copy);
            self.copies.push(copy);
        }
        Ok(())
    }

    #[inline(never)]
    fn advance_transfers(&mut self, connections: &mut Connections, waits: &mut Vec<Wait>) -> Result<bool, Trouble> {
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

    /// Starts the next job.
    #[inline(never)]
    fn start_collective(&mut self, call: &Call<'_>, connections: &mut Connections) -> Result<()> {
        let job = &mut self.jobs[self.job_next];
        if job.kind == Kind::Barrier {
            [job.input, job.output] = [Buffer::writing(&mut *self.barrier_byte); 2];
        }
        let order = Order::new(job, self.detour.as_mut().is_some_and(|detour| detour.accepts(job)));
        let is_new = !self.recipe.is_for(&order);
        if is_new {
            self.prepare(order, call, connections.settings())?;
        }
        let (job, work) = (&self.jobs[self.job_next], self.work.as_mut().expect("a recipe comes with its work"));
        self.sequence = self.sequence.wrapping_add(1);
        work.signature = work.signature.with_sequence(self.sequence);
        work.buffers[Role::Input as usize].start = job.input.start;
        work.buffers[Role::Output as usize].start = job.output.start;
        if let Some(traffic) = self.recipe.traffic {
            connections.network().hint(traffic, self.recipe.method);
        }
        if is_new || !connections.are_all_in_memory() {
            self.lanes.announce(work, connections);
        }
        self.lanes.start();
        self.is_in_collective = true;
        let log = connections.context().log();
        if self.rank == 0 && log.enabled(Level::Info, Subsystem::Tuning) && matches!(job.kind, Kind::Collective(_)) {
            let protocol = work.protocols.for_bytes(job.spec.count * job.spec.datatype.size_bytes());
            let algorithm = self.recipe.method.map(Algorithm::name).or(order.is_gated.then_some("COLLNET_DIRECT"));
            algorithm.inspect(|algorithm| algorithms::log_choice(log, &job.spec, algorithm, protocol));
        }
        Ok(())
    }

    /// Works out how the next job is done, but for its buffers and its number.
    #[inline(never)]
    fn prepare(&mut self, order: Order, call: &Call<'_>, settings: &Settings) -> Result<()> {
        let job = &self.jobs[self.job_next];
        self.recipe.write(order, call, &self.shape, self.rank, settings);
        let scratch_bytes = self.recipe.schedule.scratch_chunks() * settings.slot_bytes;
        if self.scratch.len() < scratch_bytes {
            self.scratch = bytes::zeros(scratch_bytes, "a collective's partial results")?;
        }
        let (spec, size) = (job.spec, job.spec.datatype.size_bytes());
        let work = self.work.insert(Work {
            signature: Signature::of(job, 0),
            pairwise: job.kind == Kind::AllToAllV,
            protocols: settings.protocols(spec.collective),
            reducer: Reducer::new(spec.datatype, spec.op, self.shape.ranks()),
            chunk_bytes: settings.slot_bytes,
            // A shadow's message only carries the count to the peer.
            element_bytes: if job.is_shadow || order.is_gated { 0 } else { size },
            buffers: [job.input, job.output, Buffer::writing(&mut self.scratch)],
        });
        self.lanes.prepare(&self.recipe.schedule, work, &self.shape, self.rank);
        Ok(())
    }
}

/// An output that would push everything else out of the caches, and itself too, is written past them.
#[inline]
fn stores_for(output: Buffer) -> Stores {
    if output.len() < STREAMED_BYTES_MIN { Stores::Cached } else { Stores::Streaming }
}
