//! One rank of one communicator, as a polled state machine.

mod coll_net;
mod gpu;
mod grow;
mod init;
mod metadata;
mod observer;
pub(crate) mod one_sided;
mod resources;
mod run;
mod shrink;
mod split;
mod window;

use std::sync::Arc;
use std::time::Duration;

use ringlab_base::log::Subsystem;
use ringlab_base::os::Watch;
use ringlab_base::{Context, Error, Result, task};
use ringlab_control::deadline::{after, has_come};
use ringlab_control::{AbortFlag, Channel, Control, Peers, Timeouts, Wait};
use ringlab_roctx::{Lifecycle, Payload, Range};
use ringlab_schedule::Shape;

pub use self::observer::{Activity, Observer, Started};
use self::resources::LocalResources;
pub use self::run::Unfinished;
use crate::BoxFuture;
use crate::connections::Connections;
use crate::errors::report;
use crate::executor::Executor;
use crate::gpu::GpuPath;
use crate::operation::Operation;
use crate::seams::{ColocatedRanks, Seams};

/// One rank of a communicator, for a driver that polls. Programs use `ringlab-comm`'s `Communicator`.
///
/// No method blocks. While no call is being polled, the driver calls [`Self::service`] whenever something arrives.
/// After any error but a refused argument, every call fails with the same error. Dropping a call's future midway
/// counts as an abort. Dropping the member releases everything, and looks like a death to the other ranks.
pub struct Member {
    pub(crate) seams: Seams,
    timeouts: Timeouts,
    pub(crate) abort: AbortFlag,
    control: Control,
    pub(crate) colocated: Arc<ColocatedRanks>,
    /// How many splits have been started.
    splits: u64,
    /// The GPU path, from the first call on GPU buffers on. Its ports are dropped before the network is.
    gpu_path: Option<Box<GpuPath>>,
    connections: Connections,
    pub(crate) executor: Executor,
    waits: Vec<Wait>,
    service_due: Duration,
    observer: Option<Arc<dyn Observer>>,
}

impl Member {
    /// A member that has started to connect to its ring neighbours. [`Self::settle`] finishes that.
    fn assemble(
        seams: &Seams,
        timeouts: Timeouts,
        resources: LocalResources,
        peers: Peers,
        abort: AbortFlag,
        colocated: Arc<ColocatedRanks>,
    ) -> Self {
        let (context, rank, ranks) = (seams.context(), peers.rank, peers.infos.len());
        let shape = derived(&peers).0.clone();
        let mut connections = Connections::new(context, resources.settings, resources.network, ranks);
        let mut control = Control::new(context, &seams.process, timeouts, peers, resources.endpoint);
        if ranks > 1 {
            let (next, previous) = (shape.ring_next(rank), shape.ring_prev(rank));
            control.set_neighbours([next, previous]);
            connections.outgoing(next, Channel::COLLECTIVE);
            connections.incoming(previous, Channel::COLLECTIVE);
        }
        let executor = Executor::new(rank, shape);
        Self {
            seams: seams.clone(),
            timeouts,
            abort,
            control,
            colocated,
            splits: 0,
            gpu_path: None,
            connections,
            executor,
            waits: Vec::new(),
            service_due: Duration::ZERO,
            observer: None,
        }
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.control.peers.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.control.peers.infos.len()
    }

    /// The name of the network provider that carries data between hosts.
    pub fn net_name(&self) -> &str {
        self.connections.net_name()
    }

    /// The communicator's error, if it has failed.
    pub fn status(&self) -> Result<()> {
        self.control.check().map_err(|error| error.on_rank(self.rank()))
    }

    /// Answers other ranks and passes their news on, between calls.
    pub fn service(&mut self) {
        self.serve(Activity::Idle);
    }

    /// Leaves the communicator and releases everything. It waits for the calls on its stream, and else for no other rank.
    ///
    /// The communicator's own error is not repeated: the result is that of releasing.
    pub fn destroy(mut self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let _range = self.open_lifecycle(Lifecycle::CommDestroy);
            let _ = self.relay().await;
            self.leave(false).await;
            let (seams, rank) = (self.seams, self.control.peers.rank);
            let closed = self.executor.close().and(self.connections.close());
            closed.map_err(|error| report(seams.context(), rank, "destroy", error))
        })
    }

    /// Like [`Self::destroy`], but ranks that wait for this one are told that it aborted. It cannot fail.
    pub fn abort(mut self) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let _range = self.open_lifecycle(Lifecycle::CommAbort);
            self.leave(true).await;
        })
    }

    /// What a driver must watch in order to know when [`Self::service`] is due, and the time by which it is due anyway.
    pub fn watches(&self, watches: &mut Vec<Watch>) -> Option<Duration> {
        self.control.watches(watches)
    }

    /// Whether the watches may have changed since the last time that this was asked.
    #[inline]
    pub fn take_changed(&mut self) -> bool {
        self.control.take_changed()
    }

    /// Fails the communicator for a reason of this rank's own, unless it has failed already.
    pub fn fail(&mut self, error: Error) {
        self.control.fail(error);
    }

    /// Tells the peers that this rank will move no more data. Ranks that wait for it fail.
    pub fn revoke(&mut self) {
        self.control.revoke();
    }

    pub(crate) fn context(&self) -> &Context {
        self.seams.context()
    }

    pub(crate) fn report(&self, operation: &str, error: Error) -> Error {
        report(self.context(), self.rank(), operation, error)
    }

    pub(crate) fn log_init(&self) {
        let (rank, ranks, hosts, net) = (self.rank(), self.ranks(), self.executor.shape().hosts(), self.net_name());
        let text = format_args!("rank {rank} of {ranks} on {hosts} hosts, network {net}: Init COMPLETE");
        self.context().log().info(Subsystem::Init, text);
    }

    /// Fails if the communicator has failed, or its flag is raised.
    #[inline]
    pub(crate) fn check(&mut self) -> Result<()> {
        if self.abort.is_raised() {
            self.announce_abort();
        }
        self.control.check()
    }

    #[cold]
    fn announce_abort(&mut self) {
        self.control.abort(AbortFlag::error());
    }

    /// The number by which profilers tell communicators apart.
    pub fn number(&self) -> u64 {
        self.control.number
    }

    #[inline]
    pub(crate) fn open_ranges(&self, operations: &[Operation<'_>]) -> Vec<Range> {
        if self.seams.ranges.is_on() { open_ranges(&self.seams, self.number(), operations) } else { Vec::new() }
    }

    fn open_lifecycle(&self, call: Lifecycle) -> Range {
        self.seams
            .ranges
            .open(|| Payload::lifecycle(call, self.number(), self.ranks(), self.rank(), self.seams.device()))
    }

    /// Says goodbye, gives that a moment to leave, and only then lets the stream go.
    async fn leave(&mut self, aborted: bool) {
        self.service();
        self.control.leave(aborted);
        let deadline = after(self.context(), self.timeouts.grace);
        while !self.control.is_flushed() && !has_come(self.context(), deadline) {
            task::pause().await;
            self.control.service();
        }
        self.close_gpu_path().await;
    }
}

/// The shape of a communicator and the size of its LSA teams. Each takes a pass over all ranks, so ranks that share their table
/// of peers share these too.
fn derived(peers: &Peers) -> &(Shape, usize) {
    peers
        .infos
        .derived(|infos| (Shape::new(&Vec::from_iter(infos.iter().map(|info| info.host))), window::lsa_size(infos)))
}

/// A range for each operation of a group.
pub(crate) fn open_ranges(seams: &Seams, comm: u64, operations: &[Operation<'_>]) -> Vec<Range> {
    let shown = operations.iter().filter(|_| seams.ranges.is_on());
    shown.map(|operation| seams.ranges.open(|| operation.describe(comm))).collect()
}
