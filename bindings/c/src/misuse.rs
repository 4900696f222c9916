//! What NCCL refuses or leaves undefined, and ringlab lets through. Each such call is reported, and then goes on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_comm::{Collective, DataPath, Progress};
use ringlab_monitor::{Buffer, Call, Place, Watched, checks, watch_fake_gpu};

use crate::request::{self, Request};
use crate::{PLATFORM, gpu};

/// How the program is using one communicator.
pub(crate) struct Usage {
    /// Whether a call has given `ncclInProgress`, and `ncclCommGetAsyncError` has given nothing else since.
    must_be_polled: AtomicBool,
    /// Whether a thread is launching an operation. Plain loads and stores find the usual case, a launch that waits.
    is_launching: AtomicBool,
    is_on_fake_gpu: bool,
}

impl Usage {
    pub(crate) fn new(has_gpu: bool) -> Self {
        Self { must_be_polled: false.into(), is_launching: false.into(), is_on_fake_gpu: has_gpu && watch_fake_gpu() }
    }

    /// Notes what the program is being told of the communicator's progress.
    pub(crate) fn give(&self, progress: Progress) -> Progress {
        self.must_be_polled.store(progress == Progress::InProgress, Relaxed);
        progress
    }

    #[inline]
    pub(crate) fn check_ready(&self, comm: &Watched) {
        if self.must_be_polled.load(Relaxed) {
            let rule = "the last call gave ncclInProgress, and NCCL refuses this one until ncclCommGetAsyncError has given ncclSuccess";
            Call::current().misuse(Some(comm), rule);
        }
    }

    /// Runs a launch, and reports it if another thread is in one too.
    #[inline]
    pub(crate) fn launching<T>(&self, comm: &Watched, launch: impl FnOnce() -> T) -> T {
        if self.is_launching.load(Relaxed) {
            Call::current()
                .misuse(Some(comm), "another thread is in a call on this communicator, and NCCL allows only one");
        }
        self.is_launching.store(true, Relaxed);
        let launched = launch();
        self.is_launching.store(false, Relaxed);
        launched
    }

    /// Checks an operation's buffers, and has the fake GPU's races with them found.
    #[inline]
    pub(crate) fn check_buffers(
        &self,
        comm: &Arc<Watched>,
        at: (Place, i32),
        identity: Option<(usize, usize)>,
        place: request::Place,
        request: &Request,
    ) {
        let is_all_to_all =
            matches!(request, Request::Collective(spec) if spec.collective == Collective::AllToAll && spec.count > 0);
        if is_all_to_all && place.input == place.output {
            Call::current().misuse(Some(comm), "NCCL has no all-to-all in place");
        }
        if let Some(identity) = identity.filter(|_| self.is_on_fake_gpu && checks()) {
            Call::current().use_buffers(comm, at.0, (at.1, place.stream.addr()), buffers(place, request, identity));
        }
    }
}

/// The memory that an operation reads and writes.
#[cold]
fn buffers(place: request::Place, request: &Request, (rank, ranks): (usize, usize)) -> Vec<Buffer> {
    let whole = |count: Option<usize>| vec![(0, count.unwrap_or(0))];
    let blocks = |blocks: &[ringlab_comm::Block]| blocks.iter().map(|block| (block.offset, block.count)).collect();
    let (datatype, inputs, outputs) = match *request {
        Request::Collective(spec) => {
            let (collective, is_root) = (spec.collective, rank == spec.root);
            let counts = [Collective::input_count, Collective::output_count]
                .map(|of| of(collective, spec.count, ranks, is_root));
            // The root of a broadcast in place has its result already.
            let is_unchanged = collective == Collective::Broadcast && is_root && place.input == place.output;
            (spec.datatype, whole(counts[0]), whole(counts[1].filter(|_| !is_unchanged)))
        }
        Request::AllToAllV { datatype, ref send, ref recv } => (datatype, blocks(send), blocks(recv)),
        Request::Send { datatype, count, .. } => (datatype, whole(Some(count)), Vec::new()),
        Request::Recv { datatype, count, .. } => (datatype, Vec::new(), whole(Some(count))),
    };
    let bytes = |count: usize| count.saturating_mul(datatype.size_bytes()) as u64;
    let of = |base: usize, is_output, (offset, count)| {
        let start = bytes(offset).saturating_add(base as u64);
        Buffer { range: start..start.saturating_add(bytes(count)), is_output }
    };
    let inputs = inputs.into_iter().map(|part| of(place.input.addr(), false, part));
    inputs
        .chain(outputs.into_iter().map(|part| of(place.output.addr(), true, part)))
        .filter(|it| !it.range.is_empty())
        .collect()
}

/// Checks the launch that a communicator on a GPU has just made.
pub(crate) fn check_launch(comm: &Arc<Watched>, placement: Option<(DataPath, bool)>, is_grouped: bool) {
    let (call, (path, is_pageable)) = (Call::current(), placement.unwrap_or((DataPath::Host, false)));
    if is_pageable {
        call.misuse(Some(comm), "a buffer is in ordinary host memory, which NCCL's kernels cannot reach");
    }
    if path != DataPath::Stream {
        return call.forget_buffers(comm);
    }
    if !is_grouped && call.follows_other_rank(comm) {
        let rule = "one thread drives several ranks, and NCCL may block unless their calls are between ncclGroupStart and ncclGroupEnd";
        call.misuse(Some(comm), rule);
    }
    if let Some((sharer, ranks)) = comm.gpu_sharer().filter(|_| comm.is_first_on_gpu()) {
        let variable = |name| PLATFORM.context().os().environment.variable(name);
        let ranks = variable("LOCAL_WORLD_SIZE").and_then(|text| text.parse().ok()).unwrap_or(0).max(ranks);
        if ranks <= gpu::count() && variable("NCCL_MULTI_RANK_GPU_ENABLE").is_none() {
            let rule = "which NCCL refuses. There is a GPU for each rank, so choose the rank's device before init";
            call.misuse(Some(comm), format_args!("rank {sharer} is on the same GPU, {rule}"));
        }
    }
}

/// Checks what one group holds.
pub(crate) fn check_group(has_init: bool, blocking: impl Iterator<Item = bool>) {
    let blocking: std::collections::BTreeSet<_> = blocking.collect();
    if has_init && !blocking.is_empty() {
        Call::current().misuse(None, "NCCL does not let a group both make a communicator and communicate");
    }
    if blocking.len() > 1 {
        Call::current().misuse(None, "NCCL refuses a group with both blocking and non-blocking communicators");
    }
}
