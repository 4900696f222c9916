//! Dividing a group between the stream and the host.
//!
//! Small operations, and all in the staged mode, are *hosted*: the host runs them on copies of their buffers. The others
//! are tasks for the stream, and the host only makes sure that the ranks agree about them. Every rank draws the line
//! from the arguments that all must agree on.

use std::collections::BTreeMap;

use ringlab_base::log::{Level, Subsystem};
use ringlab_base::{Context, Result};
use ringlab_fifo::Protocol;
use ringlab_gpu::{DeviceAddress, Mode, Settings, Task, collective_steps, in_stream_order, stream_algorithm};
use ringlab_net::Traffic;
use ringlab_schedule::{Request, Schedule, Shape};

use crate::algorithms::{Allowed, log_choice};
use crate::coll_net::CollNet;
use crate::executor::transfer::{check_own_pairs, own_pairs, step_of};
use crate::job::{Job, invalid};
use crate::network::traffic;
use crate::operation::{Buffer, Buffers, Call, Direction, Operation};
use crate::signature::{Kind, Signature};
use crate::stages;

/// Copies start at multiples of this, which suits every type and the copy engines.
const COPY_ALIGN: usize = 256;

/// To, from, and how many bytes.
pub(super) type Copy = (DeviceAddress, DeviceAddress, usize);

#[derive(Default)]
pub(super) struct Plan {
    pub(super) before: Vec<Copy>,
    pub(super) tasks: Vec<Task>,
    /// What the network is told of the tasks.
    pub(super) traffic: Option<Traffic>,
    pub(super) on_host: Vec<Operation<'static>>,
    pub(super) after: Vec<Copy>,
}

pub(super) struct Planner {
    pub(super) context: Context,
    pub(super) rank: usize,
    pub(super) shape: Shape,
    pub(super) algorithms: Allowed,
    pub(super) settings: Settings,
    /// By peer, where sends and receives have slots of another size.
    pub(super) p2p_slot_bytes: Vec<Option<usize>>,
    pub(super) coll_net: Option<CollNet>,
    /// How many collectives have been tasks.
    pub(super) collectives: u32,
    /// How many transfers have, by peer and by whether they send.
    pub(super) transfers: BTreeMap<(usize, bool), u32>,
}

fn address(buffer: Buffer) -> DeviceAddress {
    DeviceAddress::of(buffer.start)
}

/// The bytes that a job reads, and those that it writes.
fn sizes(job: &Job) -> [usize; 2] {
    let size = |buffer: Buffer, unused: Direction| buffer.bytes.filter(|_| job.direction != Some(unused)).unwrap_or(0);
    [size(job.input, Direction::Recv), size(job.output, Direction::Send)]
}

impl Planner {
    /// Checks a whole group, and gives the pinned memory that it needs too.
    pub(super) fn check(&self, operations: &[Operation<'_>]) -> Result<(Vec<Job>, usize)> {
        let check = |operation: &Operation<'_>| {
            let job = Job::check(operation, self.rank, self.shape.ranks())?;
            let (datatype, mut buffers) = (job.spec.datatype, [job.input, job.output].into_iter());
            let is_askew =
                |buffer: Buffer| buffer.bytes > Some(0) && !buffer.start.addr().is_multiple_of(datatype.size_bytes());
            match job.spec.collective.reduces() && buffers.any(is_askew) {
                true => Err(invalid(format_args!("a GPU buffer is not aligned for {datatype}"))),
                false => Ok(job),
            }
        };
        let jobs = operations.iter().map(|operation| check(operation).map_err(|error| error.during(operation.name())));
        let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
        check_own_pairs(&jobs, self.rank)?;
        stages::assign(&mut jobs, self.rank, false);
        let staging_bytes = {
            let is_overwritten = stages::overwritten_sends(&jobs);
            let copied = jobs.iter().filter(|job| !self.is_own(job) && (self.is_hosted(job) || is_overwritten(job)));
            copied.flat_map(sizes).map(|bytes| bytes.next_multiple_of(COPY_ALIGN)).fold(0, usize::saturating_add)
        };
        Ok((jobs, staging_bytes))
    }

    /// Plans one stage of a group.
    pub(super) fn plan(
        &mut self,
        operations: &[Operation<'_>],
        jobs: &[Job],
        stage: usize,
        mut staging: DeviceAddress,
    ) -> Plan {
        let mut plan = Plan::default();
        let is_overwritten = stages::overwritten_sends(jobs);
        for (operation, job) in operations.iter().zip(jobs) {
            if job.stage != stage || self.is_own(job) {
                continue;
            }
            if !self.is_hosted(job) {
                let mut task = self.task(&operation.call, job);
                if is_overwritten(job) {
                    plan.before.push((staging, task.input, sizes(job)[0]));
                    (task.input, staging) = (staging, staging + sizes(job)[0].next_multiple_of(COPY_ALIGN));
                }
                plan.tasks.push(task);
                plan.on_host.push(operation.shadow());
                continue;
            }
            let [input, output] = sizes(job).map(|bytes| {
                let next = staging + bytes.next_multiple_of(COPY_ALIGN);
                std::mem::replace(&mut staging, next)
            });
            plan.before.push((input, address(job.input), sizes(job)[0]));
            plan.after.extend(
                written(&operation.call, job)
                    .into_iter()
                    .map(|(at, bytes)| (address(job.output) + at, output + at, bytes)),
            );
            // SAFETY: the staging memory outlives the call, and the stream leaves it alone until the host has done its part.
            plan.on_host.push(operation.on(job, unsafe { Buffers::raw(input.as_ptr(), output.as_ptr()) }));
        }
        // These come after the copies of whatever they may overwrite.
        let own = own_pairs(jobs, self.rank).filter(|(send, _)| send.stage == stage);
        plan.before.extend(own.map(|(send, recv)| (address(recv.output), address(send.input), sizes(send)[0])));
        let first = jobs.iter().find(|job| job.stage == stage && !self.is_own(job) && !self.is_hosted(job));
        plan.traffic = first.filter(|_| self.shape.hosts() > 1).map(|job| {
            let mut traffic = traffic(job.spec.collective, plan.tasks.iter().flat_map(|task| &task.steps));
            traffic.method = (job.kind != Kind::Transfer).then_some((None, Protocol::Simple));
            traffic
        });
        plan
    }

    fn is_own(&self, job: &Job) -> bool {
        job.kind == Kind::Transfer && job.spec.root == self.rank
    }

    fn is_hosted(&self, job: &Job) -> bool {
        let (spec, ranks) = (job.spec, self.shape.ranks());
        let counts = [
            spec.collective.input_count(spec.count, ranks, true),
            spec.collective.output_count(spec.count, ranks, true),
        ];
        let bytes =
            counts.into_iter().map(|count| count.unwrap_or(usize::MAX).saturating_mul(spec.datatype.size_bytes()));
        match job.kind {
            _ if self.settings.mode == Mode::Staged => true,
            Kind::Barrier | Kind::Split => true,
            // No rank knows the counts of the others.
            Kind::AllToAllV => false,
            _ => ranks > 1 && bytes.max() <= Some(self.settings.host_bytes_max),
        }
    }

    fn log_choice(&self, job: &Job, algorithm: impl FnOnce() -> &'static str) {
        if self.rank == 0 && self.context.log().enabled(Level::Info, Subsystem::Tuning) {
            log_choice(self.context.log(), &job.spec, algorithm(), Protocol::Simple);
        }
    }

    fn task(&mut self, call: &Call<'_>, job: &Job) -> Task {
        let (spec, is_p2p) = (job.spec, job.kind == Kind::Transfer);
        let steps = match call {
            Call::Transfer { .. } => vec![step_of(job)],
            Call::AllToAllV { send, recv, .. } => {
                let mut schedule = Schedule::default();
                schedule.build_all_to_all_v(&self.shape, self.rank, send, recv);
                in_stream_order(&schedule)
            }
            _ if let Some(steps) =
                self.coll_net.as_ref().and_then(|it| it.steps_on_stream(job, self.settings.slot_bytes)) =>
            {
                self.log_choice(job, || "COLLNET_DIRECT");
                steps
            }
            _ => {
                let request =
                    Request { collective: spec.collective, count: spec.count, root: spec.root, in_place: job.in_place };
                let (bytes, allowed) =
                    (spec.count * spec.datatype.size_bytes(), self.algorithms.for_call(&spec, self.shape.ranks()));
                self.log_choice(job, || stream_algorithm(&self.shape, spec.collective, bytes, allowed).name());
                collective_steps(&self.shape, self.rank, &request, bytes, allowed)
            }
        };
        let count = match is_p2p {
            true => self.transfers.entry((spec.root, job.direction == Some(Direction::Send))).or_default(),
            false => &mut self.collectives,
        };
        *count = count.wrapping_add(1);
        let tag = Signature::of(job, *count).tag().0;
        let (input, output) = (address(job.input), address(job.output));
        let slot_bytes = is_p2p.then(|| self.p2p_slot_bytes[spec.root]).flatten();
        Task {
            steps,
            is_p2p,
            slot_bytes,
            tag,
            datatype: spec.datatype,
            op: spec.op,
            ranks: self.shape.ranks(),
            input,
            output,
        }
    }
}

/// The offsets and sizes of what a job writes in its output. An all-to-all-v leaves gaps.
fn written(call: &Call<'_>, job: &Job) -> Vec<(usize, usize)> {
    let Call::AllToAllV { recv, datatype, .. } = call else { return vec![(0, sizes(job)[1])] };
    let blocks = recv.iter().filter(|block| block.count > 0);
    blocks.map(|block| (block.offset * datatype.size_bytes(), block.count * datatype.size_bytes())).collect()
}
