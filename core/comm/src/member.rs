//! One rank of one communicator, as a polled state machine.

use std::fmt::Display;
use std::time::Duration;

use ringlab_base::log::Subsystem;
use ringlab_base::os::Watch;
use ringlab_base::{Blame, Context, Error, ErrorKind, Reason, Result, task};
use ringlab_roctx::{Lifecycle, Payload, Range};
use ringlab_schedule::Shape;

use crate::abort::AbortFlag;
use crate::bootstrap::Kit;
use crate::connections::{Channel, Connections, Trouble};
use crate::control::{Control, Stall, Verdict, Wait};
use crate::deadline::{after, has_come, rest};
use crate::device::Device;
use crate::executor::Executor;
use crate::operation::{Operation, name_of};
use crate::platform::Platform;
use crate::roster::Roster;
use crate::settings::{MULTI_RANK_GPU, Patience};

/// How often a call that waits looks at the control plane, which costs a system call.
const SERVICE_INTERVAL: Duration = Duration::from_millis(1);
/// A call that never has to wait looks at it after this many passes.
pub(crate) const BUSY_PASSES_MAX: u32 = 64;

/// One rank of a communicator, for a driver that polls. Programs use [`Communicator`](crate::Communicator).
///
/// No method blocks. While no call is being polled, the driver calls [`Self::service`] whenever something arrives.
/// After any error but a refused argument, every call fails with the same error. Dropping a call's future midway
/// counts as an abort. Dropping the member releases everything, and looks like a death to the other ranks.
pub struct Member {
    pub(crate) platform: Platform,
    pub(crate) patience: Patience,
    pub(crate) abort: AbortFlag,
    pub(crate) control: Control,
    /// How many splits have been started.
    pub(crate) splits: u64,
    /// There is none before the first call on GPU buffers. Its ports go before the network does.
    pub(crate) device: Option<Box<Device>>,
    pub(crate) connections: Connections,
    pub(crate) executor: Executor,
    pub(crate) waits: Vec<Wait>,
    service_due: Duration,
}

impl Member {
    /// A member that has started to connect to its ring neighbours. [`Self::settle`] finishes that.
    pub(crate) fn assemble(
        platform: &Platform,
        patience: Patience,
        kit: Kit,
        roster: Roster,
        abort: AbortFlag,
    ) -> Self {
        let (context, rank, ranks) = (platform.context(), roster.rank, roster.cards.len());
        let shape = Shape::new(&roster.cards.iter().map(|card| card.host).collect::<Vec<_>>());
        let mut connections = Connections::new(context, kit.settings, kit.network, ranks);
        let mut control = Control::new(platform, patience, roster, kit.interface, kit.hub);
        if ranks > 1 {
            let (next, previous) = (shape.ring_next(rank), shape.ring_prev(rank));
            control.set_neighbours([next, previous]);
            connections.outlet(next, Channel::Collective);
            connections.inlet(previous, Channel::Collective);
        }
        let executor = Executor::new(rank, shape);
        Self {
            platform: platform.clone(),
            patience,
            abort,
            control,
            splits: 0,
            device: None,
            connections,
            executor,
            waits: Vec::new(),
            service_due: Duration::ZERO,
        }
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.control.roster.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.control.roster.cards.len()
    }

    /// The name of the network provider that carries data between hosts.
    pub fn net_name(&self) -> &str {
        self.connections.net_name()
    }

    /// The communicator's error, if it has failed.
    pub fn status(&self) -> Result<()> {
        self.control.check().map_err(|error| error.on_rank(self.rank()))
    }

    /// Runs a group of operations on host buffers to its end, after any calls that are on a stream.
    pub async fn run(&mut self, operations: &[Operation<'_>]) -> Result<()> {
        let _ranges = self.open_ranges(operations);
        self.run_unreported(operations).await.map_err(|error| self.report(name_of(operations), error))
    }

    /// Answers other ranks and passes their news on, between calls.
    pub fn service(&mut self) {
        self.control.service();
    }

    /// Leaves the communicator and releases everything. It waits for the calls on its stream, and else for no other rank.
    ///
    /// The communicator's own error is not repeated: the result is that of releasing.
    pub async fn destroy(mut self) -> Result<()> {
        let _range = self.open_lifecycle(Lifecycle::CommDestroy);
        if self.device.is_some() {
            let _ = Box::pin(self.relay()).await;
        }
        self.leave(false).await;
        let (platform, rank) = (self.platform, self.control.roster.rank);
        let closed = self.executor.close().and(self.connections.close());
        closed.map_err(|error| report(platform.context(), rank, "destroy", error))
    }

    /// Like [`Self::destroy`], but ranks that wait for this one are told that it aborted. It cannot fail.
    pub async fn abort(mut self) {
        let _range = self.open_lifecycle(Lifecycle::CommAbort);
        self.leave(true).await;
    }

    /// What a driver must watch in order to know when [`Self::service`] is due, and the time by which it is due anyway.
    pub(crate) fn watches(&self, watches: &mut Vec<Watch>) -> Option<Duration> {
        self.control.watches(watches)
    }

    pub(crate) fn context(&self) -> &Context {
        self.platform.context()
    }

    pub(crate) fn report(&self, operation: &str, error: Error) -> Error {
        report(self.context(), self.rank(), operation, error)
    }

    pub(crate) fn announce(&self) {
        let (rank, ranks, hosts, net) = (self.rank(), self.ranks(), self.executor.shape().hosts(), self.net_name());
        let text = format_args!("rank {rank} of {ranks} on {hosts} hosts, network {net}: Init COMPLETE");
        self.context().log().info(Subsystem::Init, text);
    }

    pub(crate) async fn run_unreported(&mut self, operations: &[Operation<'_>]) -> Result<()> {
        if self.control.is_in_call() {
            self.abort.raise();
        }
        if self.device.is_some() {
            Box::pin(self.relay()).await?;
        }
        self.begin(operations)?;
        self.drive(operations, None).await
    }

    /// Whether [`Self::run`] would come down to [`Self::begin`] and [`Self::drive`].
    #[inline]
    pub(crate) fn needs_only_passes(&self) -> bool {
        !self.control.is_in_call() && self.device.is_none() && !self.platform.ranges().is_on()
    }

    /// Starts a call. After an error nothing has started.
    #[inline]
    pub(crate) fn begin(&mut self, operations: &[Operation<'_>]) -> Result<()> {
        self.check()?;
        self.executor.start(operations, &mut self.connections)?;
        self.control.begin_call();
        Ok(())
    }

    /// Ends the call if the last pass left nothing to do, and says whether it did.
    #[inline]
    pub(crate) fn end_if_done(&mut self) -> bool {
        let is_done = self.executor.is_done() && self.waits.is_empty();
        self.control.set_in_call(!is_done);
        is_done
    }

    /// Waits until the connections that have been asked for stand, and then CollNet if it is wanted.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        let roster = &self.control.roster;
        if let Some(peer) = roster.peer_on_own_gpu().filter(|_| !self.context().enabled(&MULTI_RANK_GPU)) {
            let (names, setting) = ([roster.name(peer), roster.own_name()], MULTI_RANK_GPU.name());
            let cause = format!("{} and {} are on one GPU, and {setting} is 0", names[0], names[1]);
            return Err(self.control.conclude(Verdict::new(Reason::Mismatch, &names, cause)));
        }
        self.control.set_in_call(true);
        self.drive(&[], None).await?;
        let Some(wish) = self.connections.network().coll_net.clone() else { return Ok(()) };
        Box::pin(self.start_coll_net(wish)).await
    }

    /// Serves the control plane until the communicator fails. At `overdue` it asks whether some rank is frozen.
    pub(crate) async fn stand_by(&mut self, overdue: Duration) -> Error {
        let mut overdue = Some(overdue);
        loop {
            if overdue.take_if(|time| has_come(self.context(), *time)).is_some() {
                self.control.start_roll_call();
            }
            let news = self.control.service();
            match self.check() {
                Ok(()) => rest(news).await,
                Err(error) => return error,
            }
        }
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

    /// Makes passes until the call that has begun ends. `trouble` is what the last pass met, if the driver made it.
    pub(crate) async fn drive(&mut self, operations: &[Operation<'_>], mut trouble: Option<Trouble>) -> Result<()> {
        let (mut stalled_since, mut busy_passes) = (None, 0);
        let result = loop {
            let moved = match trouble.take().map_or_else(|| self.pass(operations), Err) {
                Ok(moved) => moved,
                Err(trouble) => break Err(self.get_to_the_bottom_of(trouble).await),
            };
            if self.end_if_done() {
                task::moved().await;
                break Ok(());
            }
            let stirred = if moved {
                (stalled_since, busy_passes) = (None, (busy_passes + 1) % BUSY_PASSES_MAX);
                if busy_passes == 0 {
                    self.control.service();
                }
                true
            } else {
                self.supervise(&mut stalled_since, None)
            };
            if let Err(error) = self.check() {
                break Err(error);
            }
            rest(stirred).await;
        };
        self.control.end_call();
        result
    }

    /// Moves whatever can be moved, says whether there was anything, and notes whom the rest waits for.
    #[inline]
    pub(crate) fn pass(&mut self, operations: &[Operation<'_>]) -> Result<bool, Trouble> {
        self.waits.clear();
        let moved = self.executor.advance(operations, &mut self.connections, &mut self.waits)?;
        Ok(self.connections.progress(&mut self.control, &mut self.waits)? || moved)
    }

    /// Looks after a call whose last pass moved nothing, and says whether there is news.
    ///
    /// `name` is that of the call, unless the executor knows it.
    pub(crate) fn supervise(&mut self, stalled_since: &mut Option<Duration>, name: Option<&str>) -> bool {
        let clock = &self.platform.context().os().clock;
        let now = clock.now();
        let since = *stalled_since.get_or_insert(now);
        if now < self.service_due && !self.connections.is_connecting() {
            clock.wake_at(self.service_due);
            return false;
        }
        // Judge first: a peer may have sent its last data and gone between the pass and this service.
        let current = self.executor.current_call();
        let call = name.as_ref().map_or(&current as &dyn Display, |name| name);
        self.control.judge(&Stall { since, waits: &self.waits, call });
        let news = self.control.service();
        self.service_due = if news { now } else { now + SERVICE_INTERVAL };
        news
    }

    /// Serves the control plane, unless that was done a moment ago.
    pub(crate) fn service_if_due(&mut self) {
        let now = self.platform.context().os().clock.now();
        if now >= self.service_due {
            self.control.service();
            self.service_due = now + SERVICE_INTERVAL;
        }
    }

    /// The number by which profilers tell communicators apart.
    pub(crate) fn number(&self) -> u64 {
        self.control.number
    }

    #[inline]
    pub(crate) fn open_ranges(&self, operations: &[Operation<'_>]) -> Vec<Range> {
        if self.platform.ranges().is_on() { open_ranges(&self.platform, self.number(), operations) } else { Vec::new() }
    }

    fn open_lifecycle(&self, call: Lifecycle) -> Range {
        self.platform
            .ranges()
            .open(|| Payload::lifecycle(call, self.number(), self.ranks(), self.rank(), self.platform.device()))
    }

    /// Fails the communicator. What looks like a peer's fault often follows from another's, so the true cause is given
    /// a moment to arrive.
    pub(crate) async fn get_to_the_bottom_of(&mut self, trouble: Trouble) -> Error {
        match trouble {
            Trouble::Own(error) => self.control.fail(error),
            Trouble::Connection { peer, error } => {
                self.await_verdict(peer, Some(&error)).await;
                let (name, own) = (self.control.roster.name(peer), self.control.roster.own_name());
                let error = if name.is_renumbered() { error.adding(format_args!("the peer is {name}")) } else { error };
                // A connection refuses a message that is not of the size that was asked for.
                let reason =
                    if error.kind() == ErrorKind::InvalidUsage { Reason::Mismatch } else { Reason::Disconnected };
                let blame = Blame::new(reason, [name.job_rank, own.job_rank]);
                self.control.fail(error.with_peer(peer).with_blame(blame))
            }
            Trouble::Disagreement(disagreement) => {
                if !disagreement.is_about_one_call() {
                    self.await_verdict(disagreement.peer, None).await;
                }
                let verdict = disagreement.verdict(&self.control.roster);
                self.control.conclude(verdict)
            }
        }
    }

    async fn await_verdict(&mut self, peer: usize, failure: Option<&Error>) {
        let deadline = after(self.context(), self.patience.grace);
        loop {
            let news = self.control.service();
            self.control.check_presence(peer, failure);
            if self.check().is_err() || has_come(self.context(), deadline) {
                return;
            }
            rest(news).await;
        }
    }

    /// Says goodbye, gives that a moment to leave, and only then lets the stream go.
    async fn leave(&mut self, aborted: bool) {
        self.control.service();
        self.control.leave(aborted);
        let deadline = after(self.context(), self.patience.grace);
        while !self.control.is_flushed() && !has_come(self.context(), deadline) {
            task::pause().await;
            self.control.service();
        }
        if self.device.is_some() {
            Box::pin(self.close_device()).await;
        }
    }
}

/// A range for each operation of a group.
pub(crate) fn open_ranges(platform: &Platform, comm: u64, operations: &[Operation<'_>]) -> Vec<Range> {
    let shown = operations.iter().filter(|_| platform.ranges().is_on());
    shown.map(|operation| platform.ranges().open(|| operation.describe(comm))).collect()
}

/// Completes an error on its way to the caller, and logs it.
pub(crate) fn report(context: &Context, rank: usize, operation: &str, error: Error) -> Error {
    let error = error.on_rank(rank).during(operation);
    context.log().error(&error);
    error
}
