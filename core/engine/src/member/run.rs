//! Running a group on host buffers: passes over its steps until it ends, and the search for a culprit if it stalls.

use std::fmt::Display;
use std::time::Duration;

use ringlab_base::backoff::Backoff;
use ringlab_base::{Blame, Error, ErrorKind, Reason, Result, task};
use ringlab_control::Stall;
use ringlab_control::deadline::{after, has_come, rest};

use super::{Activity, Member};
use crate::BoxFuture;
use crate::connections::CallError;
use crate::executor::Phase;
use crate::operation::{Label, Operation, name_of};

/// How often a call that waits looks at the control plane, which costs a system call.
const SERVICE_INTERVAL: Duration = Duration::from_millis(1);
/// A call that never has to wait looks at the control plane after this many passes.
const BUSY_PASSES_MAX: u32 = 64;

/// A call that [`Member::start_run`] could not end, and that must be given to [`Member::finish_run`].
#[must_use]
pub struct Unfinished(Stage);

enum Stage {
    NotBegun,
    Moving,
    Waiting,
    /// The last pass met this.
    Failed(Box<CallError>),
}

impl Member {
    /// Runs a group of operations on host buffers to its end, after any calls that are on a stream.
    pub async fn run(&mut self, operations: &[Operation<'_>]) -> Result<()> {
        let _ranges = self.open_ranges(operations);
        self.run_unreported(operations).await.map_err(|error| self.report(name_of(operations), error))
    }

    /// The fast path of [`Self::run`], which is all of it if the messages are small and the peers prompt.
    ///
    /// It makes the same passes with no future and no clock, until the call has to rest or to look at the control plane.
    /// Without a `backoff`, which says for how long polling flat out pays, it makes one.
    pub fn start_run(
        &mut self,
        operations: &[Operation<'_>],
        backoff: Option<&mut Backoff>,
    ) -> Result<Option<Unfinished>> {
        if self.control.is_in_call() || self.gpu_path.is_some() || self.seams.ranges.is_on() {
            return Ok(Some(Unfinished(Stage::NotBegun)));
        }
        self.begin(operations).map_err(|error| self.report(name_of(operations), error))?;
        Ok(self.make_passes(operations, backoff))
    }

    /// If a call waits, has the driver `rest` and then goes on as [`Self::start_run`] does.
    ///
    /// Where ranks share a core, one yield mostly ends a small call's wait, and the caches are cold for whatever code follows it.
    pub fn continue_run(
        &mut self,
        operations: &[Operation<'_>],
        unfinished: Unfinished,
        backoff: &mut Backoff,
        rest: fn(&mut Backoff),
    ) -> Option<Unfinished> {
        let Stage::Waiting = unfinished.0 else { return Some(unfinished) };
        rest(backoff);
        self.make_passes(operations, Some(backoff))
    }

    fn make_passes(&mut self, operations: &[Operation<'_>], mut backoff: Option<&mut Backoff>) -> Option<Unfinished> {
        let mut busy_passes = 0..BUSY_PASSES_MAX;
        loop {
            let moved = match self.pass(operations) {
                Ok(moved) => moved,
                Err(failure) => return Some(Unfinished(Stage::Failed(Box::new(failure)))),
            };
            let is_done = self.end_if_done();
            let goes_on = backoff.as_deref_mut().is_some_and(|backoff| match moved || is_done {
                true => {
                    backoff.end();
                    busy_passes.next().is_some() && !self.abort.is_raised()
                }
                false => backoff.spin(),
            });
            if is_done || !goes_on {
                return (!is_done).then_some(Unfinished(if moved { Stage::Moving } else { Stage::Waiting }));
            }
        }
    }

    /// Runs to its end what [`Self::start_run`] has left of the same operations.
    pub async fn finish_run(&mut self, operations: &[Operation<'_>], unfinished: Unfinished) -> Result<()> {
        let failure = match unfinished.0 {
            Stage::NotBegun => return self.run(operations).await,
            Stage::Moving | Stage::Waiting => None,
            Stage::Failed(failure) => Some(*failure),
        };
        self.drive(operations, failure).await.map_err(|error| self.report(name_of(operations), error))
    }

    pub(super) async fn run_unreported(&mut self, operations: &[Operation<'_>]) -> Result<()> {
        if self.control.is_in_call() {
            self.abort.raise();
        }
        if self.gpu_path.is_some() {
            self.relay().await?;
        }
        self.begin(operations)?;
        self.drive(operations, None).await
    }

    /// Starts a call. After an error nothing has started.
    #[inline]
    fn begin(&mut self, operations: &[Operation<'_>]) -> Result<()> {
        self.check()?;
        self.executor.start(operations, &mut self.connections)?;
        self.control.begin_call();
        Ok(())
    }

    /// Ends the call if the last pass left nothing to do, and says whether it did.
    #[inline]
    fn end_if_done(&mut self) -> bool {
        let is_done = self.executor.is_done() && self.waits.is_empty();
        self.control.set_in_call(!is_done);
        is_done
    }

    /// Makes passes until the call that has begun ends. `failure` is what the last pass met, if one has been made.
    pub(super) async fn drive(&mut self, operations: &[Operation<'_>], mut failure: Option<CallError>) -> Result<()> {
        let (mut stalled_since, mut busy_passes) = (None, 0);
        let result = loop {
            let moved = match failure.take().map_or_else(|| self.pass(operations), Err) {
                Ok(moved) => moved,
                Err(failure) => break Err(self.fail_with_cause(failure).await),
            };
            if self.end_if_done() {
                task::moved().await;
                break Ok(());
            }
            let has_moved = if moved {
                (stalled_since, busy_passes) = (None, (busy_passes + 1) % BUSY_PASSES_MAX);
                if busy_passes == 0 {
                    self.serve(Activity::Moving);
                }
                true
            } else {
                self.supervise(&mut stalled_since, None, self.executor.current(operations))
            };
            if let Err(error) = self.check() {
                break Err(error);
            }
            rest(has_moved).await;
        };
        self.control.end_call();
        result
    }

    /// Moves whatever can be moved, says whether there was anything, and notes whom the rest waits for.
    #[inline]
    fn pass(&mut self, operations: &[Operation<'_>]) -> Result<bool, CallError> {
        self.waits.clear();
        let moved = self.executor.advance(operations, &mut self.connections, &mut self.waits)?;
        Ok(self.connections.progress(&mut self.control, &mut self.waits)? || moved)
    }

    /// Looks after a call whose last pass moved nothing, and says whether there is news.
    ///
    /// `name` is that of the call, unless the executor knows it.
    pub(super) fn supervise(
        &mut self,
        stalled_since: &mut Option<Duration>,
        name: Option<&str>,
        (label, phase): (Label, Phase),
    ) -> bool {
        let clock = &self.seams.context().os().clock;
        let now = clock.now();
        let since = *stalled_since.get_or_insert(now);
        if now < self.service_due && !self.connections.is_connecting() {
            clock.wake_at(self.service_due);
            return false;
        }
        // Judge first: a peer may have sent its last data and gone between the pass and this service.
        {
            let current = self.executor.current_call();
            let call = name.as_ref().map_or(&current as &dyn Display, |name| name);
            self.control.diagnose(&Stall { since, waits: &self.waits, call });
        }
        let news = self.serve(Activity::Stalled { since, label, phase });
        self.service_due = if news { now } else { next_service(now) };
        news
    }

    /// Serves the control plane, unless that was done a moment ago.
    pub(super) fn service_if_due(&mut self) {
        let now = self.seams.context().os().clock.now();
        if now >= self.service_due {
            self.serve(Activity::Moving);
            self.service_due = next_service(now);
        }
    }

    /// Fails the communicator. What looks like a peer's fault often follows from another's, so the true cause is given
    /// a moment to arrive.
    pub(super) fn fail_with_cause(&mut self, failure: CallError) -> BoxFuture<'_, Error> {
        Box::pin(async move {
            match failure {
                CallError::Own(error) => self.control.fail(error),
                CallError::Connection { peer, error } => {
                    self.await_diagnosis(peer, Some(&error)).await;
                    let (name, own) = (self.control.peers.name(peer), self.control.peers.own_name());
                    let error =
                        if name.is_renumbered() { error.adding(format_args!("the peer is {name}")) } else { error };
                    // A connection refuses a message that is not of the size that was asked for.
                    let reason =
                        if error.kind() == ErrorKind::InvalidUsage { Reason::Mismatch } else { Reason::Disconnected };
                    let blame = Blame::new(reason, [name.job_rank, own.job_rank]);
                    self.control.fail(error.with_peer(peer).with_blame(blame))
                }
                CallError::Disagreement(disagreement) => {
                    if !disagreement.is_about_one_call() {
                        self.await_diagnosis(disagreement.peer, None).await;
                    }
                    let diagnosis = disagreement.diagnosis(&self.control.peers);
                    self.control.fail_by(diagnosis)
                }
            }
        })
    }

    async fn await_diagnosis(&mut self, peer: usize, failure: Option<&Error>) {
        let deadline = after(self.context(), self.timeouts.grace);
        loop {
            let news = self.control.service();
            self.control.check_presence(peer, failure);
            if self.check().is_err() || has_come(self.context(), deadline) {
                return;
            }
            rest(news).await;
        }
    }
}

/// The next whole interval. All communicators of a process then fall due together, and none wakes the others in between.
fn next_service(now: Duration) -> Duration {
    now + SERVICE_INTERVAL - Duration::from_nanos((now.subsec_nanos() % SERVICE_INTERVAL.subsec_nanos()).into())
}
