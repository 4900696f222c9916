//! Dividing a group between the stream and the host.
//!
//! Small operations, and all that are staged or captured, are *hosted*: the host runs them on copies of their buffers. The others
//! are tasks for the stream, and the host only makes sure that the ranks agree about them. Every rank draws the line
//! from the arguments that all must agree on.

use std::collections::BTreeMap;

use ringlab_base::log::{Level, Subsystem};
use ringlab_base::{Context, Result};
use ringlab_fifo::Protocol;
use ringlab_gpu::{Copy, DeviceAddress, Mode, Settings, Task, collective_steps, in_stream_order, stream_algorithm};
use ringlab_net::Traffic;
use ringlab_schedule::{Block, Collective, Request, Schedule, Shape};

use crate::coll_net::CollNet;
use crate::errors::invalid;
use crate::executor::transfer::{check_own_pairs, own_pairs, step_of};
use crate::network::traffic;
use crate::operation::{Buffer, CheckedOp, Direction, Kind, Operation, stages};
use crate::settings::{Allowed, log_choice};
use crate::signature::Signature;

/// Copies start at multiples of this, which suits every type and the copy engines.
const COPY_ALIGN: usize = 256;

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
    /// For each rank, the size of the slots of sends and receives, where that is not the usual one.
    pub(super) p2p_slot_bytes: Vec<Option<usize>>,
    pub(super) coll_net: Option<CollNet>,
    /// Whether the group that is being planned is captured into a graph.
    pub(super) is_captured: bool,
    /// How many collectives have been tasks.
    pub(super) collectives: u32,
    /// How many transfers have been tasks, by peer and by whether they send.
    pub(super) transfers: BTreeMap<(usize, bool), u32>,
}

fn address(buffer: Buffer) -> DeviceAddress {
    DeviceAddress::of(buffer.start)
}

/// The bytes that an operation reads, and those that it writes.
fn sizes(op: &CheckedOp) -> [usize; 2] {
    let size = |buffer: Buffer, unused: Direction| buffer.bytes.filter(|_| op.direction != Some(unused)).unwrap_or(0);
    [size(op.input, Direction::Recv), size(op.output, Direction::Send)]
}

/// The pinned memory that the copies of an operation's input and output take.
///
/// Where it can, the host works in place: the copy of the input takes none, and lies where the output will. The host then
/// writes to lines that it has just read, and fetches half as many from memory.
fn copy_sizes(op: &CheckedOp) -> [usize; 2] {
    let [input, output] = sizes(op).map(|bytes| bytes.next_multiple_of(COPY_ALIGN));
    let is_elementwise =
        matches!(op.kind, Kind::Collective(Collective::AllReduce | Collective::Reduce | Collective::Broadcast));
    [if is_elementwise && input == output { 0 } else { input }, output]
}

impl Planner {
    /// Checks a whole group, and gives the pinned memory that it needs too.
    pub(super) fn check(&self, operations: &[Operation<'_>]) -> Result<(Vec<CheckedOp>, usize)> {
        let check = |operation: &Operation<'_>| {
            let op = operation.op(self.rank, self.shape.ranks())?;
            let (datatype, mut buffers) = (op.spec.datatype, [op.input, op.output].into_iter());
            let is_misaligned =
                |buffer: Buffer| buffer.bytes > Some(0) && !buffer.start.addr().is_multiple_of(datatype.size_bytes());
            match op.spec.collective.reduces() && buffers.any(is_misaligned) {
                true => Err(invalid(format_args!("a GPU buffer is not aligned for {datatype}"))),
                false => Ok(op),
            }
        };
        let ops = operations.iter().map(|operation| check(operation).map_err(|error| error.during(operation.name())));
        let mut ops = ops.collect::<Result<Vec<_>>>()?;
        check_own_pairs(&ops, self.rank)?;
        stages::assign(&mut ops, self.rank, false);
        let staging_bytes = {
            let is_overwritten = stages::overwritten_sends(&ops);
            let copied = ops.iter().filter(|op| !self.is_own(op) && (self.is_hosted(op) || is_overwritten(op)));
            copied.flat_map(copy_sizes).fold(0, usize::saturating_add)
        };
        Ok((ops, staging_bytes))
    }

    /// Plans one stage of a group.
    pub(super) fn plan(
        &mut self,
        operations: &[Operation<'_>],
        ops: &[CheckedOp],
        stage: usize,
        mut staging: DeviceAddress,
    ) -> Plan {
        let mut plan = Plan::default();
        let is_overwritten = stages::overwritten_sends(ops);
        for (operation, op) in operations.iter().zip(ops) {
            if op.stage != stage || self.is_own(op) {
                continue;
            }
            if !self.is_hosted(op) {
                let mut task = self.task(operation.blocks(), op);
                if is_overwritten(op) {
                    plan.before.push((staging, task.input, sizes(op)[0]));
                    (task.input, staging) = (staging, staging + sizes(op)[0].next_multiple_of(COPY_ALIGN));
                }
                plan.tasks.push(task);
                plan.on_host.push(operation.as_op(
                    CheckedOp { is_on_stream: true, ..*op },
                    self.rank,
                    self.shape.ranks(),
                ));
                continue;
            }
            let [input, output] = copy_sizes(op).map(|bytes| {
                let next = staging + bytes;
                std::mem::replace(&mut staging, next)
            });
            plan.before.push((input, address(op.input), sizes(op)[0]));
            plan.after.extend(
                written(operation.blocks(), op)
                    .into_iter()
                    .map(|(at, bytes)| (address(op.output) + at, output + at, bytes)),
            );
            // The staging memory outlives the call, and the stream leaves it alone until the host has done its part.
            plan.on_host.push(operation.as_op(
                op.on_copies(input.as_ptr(), output.as_ptr()),
                self.rank,
                self.shape.ranks(),
            ));
        }
        // These come after the copies of whatever they may overwrite.
        let own = own_pairs(ops, self.rank).filter(|(send, _)| send.stage == stage);
        plan.before.extend(own.map(|(send, recv)| (address(recv.output), address(send.input), sizes(send)[0])));
        let first = ops.iter().find(|op| op.stage == stage && !self.is_own(op) && !self.is_hosted(op));
        plan.traffic = first.filter(|_| self.shape.hosts() > 1).map(|op| {
            let mut traffic = traffic(op.spec.collective, plan.tasks.iter().flat_map(|task| &task.steps));
            traffic.method = (op.kind != Kind::Transfer).then_some((None, Protocol::Simple));
            traffic
        });
        plan
    }

    fn is_own(&self, op: &CheckedOp) -> bool {
        op.kind == Kind::Transfer && op.spec.root == self.rank
    }

    fn is_hosted(&self, op: &CheckedOp) -> bool {
        let (spec, ranks) = (op.spec, self.shape.ranks());
        let counts = [
            spec.collective.input_count(spec.count, ranks, true),
            spec.collective.output_count(spec.count, ranks, true),
        ];
        let bytes =
            counts.into_iter().map(|count| count.unwrap_or(usize::MAX).saturating_mul(spec.datatype.size_bytes()));
        match op.kind {
            _ if self.settings.mode == Mode::Staged || self.is_captured => true,
            Kind::Barrier | Kind::Split => true,
            // No rank knows the counts of the others.
            Kind::AllToAllV => false,
            _ => ranks > 1 && bytes.max() <= Some(self.settings.host_bytes_max),
        }
    }

    fn log_choice(&self, op: &CheckedOp, algorithm: impl FnOnce() -> &'static str) {
        if self.rank == 0 && self.context.log().enabled(Level::Info, Subsystem::Tuning) {
            log_choice(self.context.log(), &op.spec, algorithm(), Protocol::Simple);
        }
    }

    fn task(&mut self, blocks: Option<[&[Block]; 2]>, op: &CheckedOp) -> Task {
        let (spec, is_p2p) = (op.spec, op.kind == Kind::Transfer);
        let steps = match blocks {
            _ if is_p2p => vec![step_of(op)],
            Some([send, recv]) => {
                let mut schedule = Schedule::default();
                schedule.build_all_to_all_v(&self.shape, self.rank, send, recv);
                in_stream_order(&schedule)
            }
            _ if let Some(steps) =
                self.coll_net.as_ref().and_then(|it| it.steps_on_stream(op, self.settings.slot_bytes)) =>
            {
                self.log_choice(op, || "COLLNET_DIRECT");
                steps
            }
            _ => {
                let request =
                    Request { collective: spec.collective, count: spec.count, root: spec.root, in_place: op.in_place };
                let (bytes, allowed) =
                    (spec.count * spec.datatype.size_bytes(), self.algorithms.for_call(&spec, self.shape.ranks()));
                self.log_choice(op, || stream_algorithm(&self.shape, spec.collective, bytes, allowed).name());
                collective_steps(&self.shape, self.rank, &request, bytes, allowed, self.settings.slot_bytes)
            }
        };
        let count = match is_p2p {
            true => self.transfers.entry((spec.root, op.direction == Some(Direction::Send))).or_default(),
            false => &mut self.collectives,
        };
        *count = count.wrapping_add(1);
        let tag = Signature::of(op, *count).tag().0;
        let (input, output) = (address(op.input), address(op.output));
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

/// The offsets and sizes of what an operation writes in its output. An all-to-all-v leaves gaps.
fn written(blocks: Option<[&[Block]; 2]>, op: &CheckedOp) -> Vec<(usize, usize)> {
    let Some([_, recv]) = blocks else { return vec![(0, sizes(op)[1])] };
    let datatype = op.spec.datatype;
    let blocks = recv.iter().filter(|block| block.count > 0);
    blocks.map(|block| (block.offset * datatype.size_bytes(), block.count * datatype.size_bytes())).collect()
}
