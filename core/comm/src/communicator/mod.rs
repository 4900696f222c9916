//! [`Communicator`]: making, using and ending one.

mod device_comm;
mod elastic;
mod gpu;
mod one_sided;

use std::sync::Arc;
use std::time::Duration;

use ringlab_base::{Context, Error, ErrorKind, Reason, Result};
use ringlab_control::{AbortFlag, UniqueId};
use ringlab_engine::{Driver, Launcher, Member, Observer, Operation, Progress};
use ringlab_roctx::{Lifecycle, Payload};

pub use self::device_comm::DeviceComm;
use crate::platform::Platform;
use crate::shared::{Registry, Shared, spawn, without_panic};
use crate::sync::{JoinHandle, Mutex};
use crate::wait::block_on;

/// One rank of a group of processes or threads that communicate.
///
/// The calling thread moves the data itself. A thread of the communicator's own answers other ranks between calls,
/// and sleeps otherwise. After any error but a refused argument the communicator has failed for good, on all ranks.
/// Dropping it aborts it. A forked child cannot use it, and leaves it alone.
///
/// ```
/// use ringlab_comm::{Buffers, Collective, Communicator, DataType, Operation, Platform, Spec};
///
/// # // SAFETY: there is no other thread yet.
/// # unsafe { std::env::set_var("NCCL_SOCKET_IFNAME", "lo") };
/// let platform = Platform::real();
/// let id = Communicator::unique_id(&platform)?;
/// let rank_main = |rank: usize| {
///     let communicator = Communicator::init(&platform, &id, rank, 2)?;
///     let mut data = [rank as u8 + 1; 4];
///     let spec = Spec::new(Collective::AllReduce, data.len(), DataType::U8);
///     communicator.run(&[Operation::collective(spec, Buffers::in_place(&mut data))])?;
///     assert_eq!(data, [3; 4]);
///     communicator.destroy()
/// };
/// std::thread::scope(|scope| {
///     let other = scope.spawn(|| rank_main(1));
///     rank_main(0).and(other.join().unwrap())
/// })?;
/// # Ok::<(), ringlab_comm::Error>(())
/// ```
pub struct Communicator {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Communicator {
    /// Makes the id of a new communicator, for this process to pass to every rank. This process must live until they
    /// have all finished init. An id serves one communicator.
    pub fn unique_id(platform: &Platform) -> Result<UniqueId> {
        let (id, root) = ringlab_control::unique_id(platform.context())?;
        root.map(|root| spawn("ringlab-root", || block_on(root.serve()))).transpose()?;
        Ok(id)
    }

    /// Joins a communicator, and returns once all its ranks have.
    pub fn init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        let _range =
            platform.ranges.open(|| Payload::lifecycle(Lifecycle::CommInitRank, 0, ranks, rank, platform.device()));
        Self::start_init(platform, id, rank, ranks)?.when_ready()
    }

    /// Starts to join a communicator in the background. [`Self::status`] and [`Self::wait`] tell how it went.
    pub fn start_init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Member::check_init(platform, id, rank, ranks)?;
        let communicator = Self::empty(platform.context(), &platform.communicators)?;
        communicator.shared.identity.get_or_init(|| (rank, ranks));
        let (platform, id) = (platform.on_current_device(), *id);
        communicator.shared.queue_job(Box::new(move |shared| {
            block_on(Member::init(&platform, &id, rank, ranks, shared.abort.clone()))
                .map(|member| shared.install(member))
        }));
        Ok(communicator)
    }

    /// This rank's number and the number of ranks. They are unknown until a split has succeeded.
    pub fn identity(&self) -> Option<(usize, usize)> {
        self.shared.identity.get().copied()
    }

    /// A number that all its ranks share and no other communicator has. It is unknown until init has succeeded.
    pub fn number(&self) -> Option<u64> {
        self.shared.launcher.get().map(Launcher::number)
    }

    /// The name of the network provider that carries data between hosts.
    pub fn net_name(&self) -> Result<String> {
        self.shared.wait();
        Ok(self.shared.lock()?.net_name().to_owned())
    }

    /// The communicator's error, or else whether it has work in the background. It never waits.
    ///
    /// After an error the buffers of background operations may stay in use for a moment; [`Self::wait`] outlasts that.
    pub fn status(&self) -> Result<Progress> {
        let is_busy = self.shared.is_busy() || self.shared.one_sided.get().is_some_and(|it| it.core.has_host_calls());
        let progress = if is_busy { Progress::InProgress } else { Progress::Idle };
        self.give(self.shared.check().map(|()| progress))
    }

    /// Whether the communicator has failed only because another rank left, when every call of this one had succeeded.
    /// A rank that makes no more calls has then lost nothing.
    pub fn is_only_deserted(&self) -> bool {
        let is_idle =
            |launcher: &Launcher| !self.shared.is_busy() && !launcher.is_relaying() && !launcher.has_replays();
        self.shared.check().is_err_and(|error| {
            error.blame().is_some_and(|blame| blame.reason == Reason::Left)
                && self.shared.launcher.get().is_some_and(is_idle)
                && self.shared.unreported.has_spared_all_calls(&error)
        })
    }

    /// Waits until the work in the background has ended, and gives the communicator's error if it has one.
    pub fn wait(&self) -> Result<()> {
        self.shared.wait();
        self.status().map(drop)
    }

    /// Runs a group of operations, after any that are in the background.
    pub fn run(&self, operations: &[Operation<'_>]) -> Result<()> {
        self.shared.wait();
        self.give(self.shared.await_replays().and_then(|()| self.shared.run(operations)))
    }

    /// Runs one group on each of several communicators, all at once, so that no order among them can deadlock.
    /// One thread can so drive several ranks. It gives the first error, once every group has ended.
    pub fn run_together(groups: &[(&Self, &[Operation<'_>])]) -> Result<()> {
        let sorted = in_one_order(groups, |group| group.0)?;
        let groups: Vec<_> =
            sorted.iter().map(|&(communicator, operations)| (communicator.driver(), operations)).collect();
        block_on(ringlab_engine::run_together(&groups))
            .inspect_err(|_| sorted.iter().for_each(|group| drop(group.0.status())))
    }

    /// Queues a group of operations for the communicator's own thread. Any error, a refused argument too, fails the
    /// communicator, as nobody is there to try again.
    pub fn submit(&self, operations: Vec<Operation<'static>>) {
        let awaited = self.shared.await_replays();
        self.shared.queue_run(operations, |_, _| awaited);
    }

    /// Makes one communicator for each colour, whose ranks are ordered by key and then by their rank here.
    /// Every rank calls it; one with no colour gets no communicator.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let _range = self.shared.launcher.get().zip(self.identity()).map(|(launcher, (rank, ranks))| {
            let (seams, color) = (launcher.seams(), color.map_or(-1, i64::from));
            seams.ranges.open(|| Payload::split(launcher.number(), ranks, rank, seams.device, color, key.into()))
        });
        let child = self.start_split(color, key)?;
        self.shared.wait();
        child.map_or_else(|| self.wait().map(|()| None), |child| child.when_ready().map(Some))
    }

    /// Starts a split in the background. Both communicators are in progress until it has ended.
    pub fn start_split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.shared.check_process()?;
        self.shared.await_replays()?;
        let child = color.map(|_| Self::empty(&self.shared.context, &self.shared.registry)).transpose()?;
        let pending = child.as_ref().map(|child| child.shared.clone());
        pending.iter().for_each(|pending| pending.begin_split());
        self.shared.queue_job(Box::new(move |shared| {
            let abort = pending.as_ref().map_or_else(AbortFlag::new, |pending| pending.abort.clone());
            let made = without_panic(|| block_on(shared.lock()?.split(color, key, abort)));
            let result =
                made.map(|member| pending.iter().zip(member).for_each(|(pending, member)| pending.install(member)));
            pending.iter().for_each(|pending| pending.end_split(result.clone()));
            result
        }));
        Ok(child)
    }

    /// Ends the work that is under way, and waits until the buffers are free. Ranks that wait for this one fail.
    ///
    /// Afterwards the caller may only shrink, destroy or abort it.
    pub fn revoke(&self) -> Result<()> {
        self.shared.check_process()?;
        self.end_work();
        self.shared.wait();
        self.shared.one_sided.get().inspect(|served| block_on(served.core.revoke()));
        self.shared.lock().iter_mut().for_each(|member| member.revoke());
        Ok(())
    }

    /// Gives the communicator its observer. Only the first one counts.
    pub fn set_observer(&self, observer: Arc<dyn Observer>) {
        self.shared.observer.get_or_init(|| observer);
        self.shared.pass_observer();
    }

    /// Has the observer called soon, by whichever thread polls the member. It never waits.
    pub fn prompt_observer(&self) {
        self.shared.wake();
    }

    /// The flag that makes this communicator's calls fail, for a signal handler or another thread to raise.
    pub fn abort_flag(&self) -> AbortFlag {
        self.shared.abort.clone()
    }

    /// Ends whatever is going on, on any thread, and releases everything. It waits for no other rank.
    pub fn abort(&self) {
        if !self.shared.is_inherited() {
            self.shared.unreported.dismiss();
            self.release();
        }
    }

    /// Waits for the work in the background, then leaves and releases everything. It waits for no other rank to leave.
    ///
    /// If calls failed after they had returned, and no call has given that error since, this one does.
    pub fn destroy(self) -> Result<()> {
        self.shared.check_process()?;
        self.shared.wait();
        // After an error the replays are given up, as the GPU path closes.
        let _ = self.shared.await_replays();
        let member = self.stop();
        let closed = self.shared.one_sided.get().map_or(Ok(()), |served| served.close(false));
        let released = member.map_or(Ok(()), |member| block_on(member.destroy())).and(closed);
        self.shared.unreported.remaining().map_or(released, Err)
    }

    fn release(&self) {
        self.shared.abort.raise();
        let member = self.stop();
        // Freeing waits for the whole GPU, so the streams that wait for one-sided calls go on first.
        let _ = self.shared.one_sided.get().map(|served| served.close(true));
        member.into_iter().for_each(|member| block_on(member.abort()));
    }

    /// Makes any work that is under way fail. An idle communicator stays sound, so as not to fail ranks that lag.
    fn end_work(&self) {
        // Long enough for the communicator's own thread to finish answering other ranks.
        const IDLE_TIME: Duration = Duration::from_millis(250);
        self.shared.unreported.dismiss();
        if self.shared.is_busy()
            || self.shared.member.try_lock_for(IDLE_TIME).is_none()
            || self.shared.launcher.get().is_some_and(|launcher| launcher.is_relaying() || launcher.has_replays())
            || self.shared.one_sided.get().is_some_and(|served| served.core.has_calls())
        {
            self.shared.abort.raise();
        }
    }

    /// Every result that may be the communicator's failure passes through here on its way to the program.
    #[inline]
    fn give<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if !self.shared.is_inherited() {
                self.shared.unreported.note_given(error);
                self.shared.launcher.get().inspect(|launcher| launcher.note_given(error));
            }
        })
    }

    fn driver(&self) -> &dyn Driver {
        &*self.shared
    }

    fn empty(context: &Context, registry: &Arc<Registry>) -> Result<Self> {
        let (shared, thread) = Shared::start(context, registry)?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)) })
    }

    fn when_ready(self) -> Result<Self> {
        self.shared.wait();
        // A communicator that failed just after it was made is still the caller's, and says so at its first call.
        let made = self.shared.member.lock().is_some();
        if made { Ok(self) } else { self.wait().map(|()| self) }
    }

    fn stop(&self) -> Option<Member> {
        self.shared.wait();
        self.shared.close();
        if let Some(thread) = self.thread.lock().take() {
            // The thread's panic has been printed, and must not keep the rest from being released.
            let _ = thread.join();
        }
        self.shared.member.lock().take()
    }
}

/// Waits for the background work of each group's communicator, and sorts the groups by it. Taking the members in one
/// order keeps two threads that do this from blocking each other.
fn in_one_order<'a, T: Copy>(groups: &[T], communicator: impl Fn(&T) -> &'a Communicator) -> Result<Vec<T>> {
    let (mut groups, key) = (groups.to_vec(), |group: &T| Arc::as_ptr(&communicator(group).shared));
    groups.sort_by_key(key);
    if groups.windows(2).any(|pair| key(&pair[0]) == key(&pair[1])) {
        return Err(Error::new(ErrorKind::InvalidArgument, "a communicator is listed twice"));
    }
    groups.iter().for_each(|group| communicator(group).shared.wait());
    Ok(groups)
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            // The progress thread is the parent's, and so is all that releasing would touch.
            return std::mem::forget((self.shared.clone(), self.thread.get_mut().take()));
        }
        self.release();
    }
}
