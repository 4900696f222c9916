//! The driver for real processes: the only part of the core that has threads, blocks or sleeps.

mod dash;
mod device;
mod device_comm;
mod launcher;
mod rounds;
mod unseen;
mod wait;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_roctx::{Lifecycle, Payload};

pub use self::device::GpuBytes;
pub use self::device_comm::DeviceComm;
pub use self::launcher::report_bystander;
use self::wait::{block_on, block_on_all};
pub(crate) use self::worker::spawn;
use self::worker::{Shared, without_panic};
use crate::abort::AbortFlag;
use crate::bootstrap;
use crate::id::UniqueId;
use crate::member::{Member, report};
use crate::operation::Operation;
use crate::platform::Platform;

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
    worker: Mutex<Option<JoinHandle<()>>>,
}

/// Whether a communicator that has not failed has work in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has none.
    Idle,
    /// Init, a split or operations are still going on.
    InProgress,
}

impl Communicator {
    /// Makes the id of a new communicator, for this process to pass to every rank. This process must live until they
    /// have all finished init. An id serves one communicator.
    pub fn unique_id(platform: &Platform) -> Result<UniqueId> {
        let (id, root) = bootstrap::unique_id(platform)?;
        root.map(|root| spawn("ringlab-root", || block_on(root.serve()))).transpose()?;
        Ok(id)
    }

    /// Joins a communicator, and returns once all its ranks have.
    pub fn init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        let _range =
            platform.ranges().open(|| Payload::lifecycle(Lifecycle::CommInitRank, 0, ranks, rank, platform.device()));
        Self::start_init(platform, id, rank, ranks)?.when_ready()
    }

    /// Starts to join a communicator in the background. [`Self::status`] and [`Self::wait`] tell how it went.
    pub fn start_init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Member::check_init(id, rank, ranks).map_err(|error| report(platform.context(), rank, "init", error))?;
        let communicator = Self::empty(platform.context())?;
        communicator.shared.identity.get_or_init(|| (rank, ranks));
        let (platform, id) = (device::on_current_device(platform), *id);
        communicator.shared.submit(Box::new(move |shared| {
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
        self.shared.origin.get().map(|(_, number)| *number)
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
        let progress = if self.shared.is_busy() { Progress::InProgress } else { Progress::Idle };
        self.shared.check_process()?;
        let failure = self.shared.error.get().cloned();
        self.give(failure.map_or_else(|| self.shared.check_device().map(|()| progress), Err))
    }

    /// Waits until the work in the background has ended, and gives the communicator's error if it has one.
    pub fn wait(&self) -> Result<()> {
        self.shared.wait();
        self.status().map(drop)
    }

    /// Runs a group of operations, after any that are in the background.
    pub fn run(&self, operations: &[Operation<'_>]) -> Result<()> {
        self.shared.wait();
        self.give(self.shared.run(operations))
    }

    /// Runs one group on each of several communicators, all at once, so that no order among them can deadlock.
    /// One thread can so drive several ranks. It gives the first error, once every group has ended.
    pub fn run_together(groups: &[(&Self, &[Operation<'_>])]) -> Result<()> {
        let groups = in_one_order(groups, |group| group.0)?;
        let result = block_on_all(groups.iter().map(|(communicator, operations)| communicator.shared.call(operations)));
        result.inspect_err(|_| groups.iter().for_each(|group| drop(group.0.status())))
    }

    /// Queues a group of operations for the communicator's own thread. Any error, a refused argument too, fails the
    /// communicator, as nobody is there to try again.
    pub fn submit(&self, operations: Vec<Operation<'static>>) {
        self.submit_after(operations, |_, _| Ok(()));
    }

    /// Makes one communicator for each colour, whose ranks are ordered by key and then by their rank here.
    /// Every rank calls it; one with no colour gets no communicator.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let _range = self.shared.origin.get().zip(self.identity()).map(|((platform, comm), (rank, ranks))| {
            let color = color.map_or(-1, i64::from);
            platform.ranges().open(|| Payload::split(*comm, ranks, rank, platform.device(), color, key.into()))
        });
        let child = self.start_split(color, key)?;
        self.shared.wait();
        child.map_or_else(|| self.wait().map(|()| None), |child| child.when_ready().map(Some))
    }

    /// Starts a split in the background. Both communicators are in progress until it has ended.
    pub fn start_split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.shared.check_process()?;
        let child = color.map(|_| Self::empty(&self.shared.context)).transpose()?;
        let nursery = child.as_ref().map(|child| child.shared.clone());
        nursery.iter().for_each(|nursery| nursery.promise());
        self.shared.submit(Box::new(move |shared| {
            let abort = nursery.as_ref().map_or_else(AbortFlag::new, |nursery| nursery.abort.clone());
            let born = without_panic(|| block_on(shared.lock()?.split(color, key, abort)));
            let result =
                born.map(|member| nursery.iter().zip(member).for_each(|(nursery, member)| nursery.install(member)));
            nursery.iter().for_each(|nursery| nursery.settle(result.clone()));
            result
        }));
        Ok(child)
    }

    /// Makes a communicator of all ranks but some, which do not call and may be dead. This one may have failed.
    ///
    /// Every rank that stays calls it, with the same list. Work that is under way is waited for, unless `ends_work` is
    /// set: then this communicator fails, as after an abort.
    pub fn shrink(&self, platform: &Platform, excluded: &[usize], ends_work: bool) -> Result<Self> {
        self.shared.check_process()?;
        self.identity().map(|(rank, ranks)| Member::staying(rank, ranks, excluded)).transpose()?;
        if ends_work {
            self.end_work();
        }
        self.shared.wait();
        let (child, platform) = (Self::empty(platform.context())?, device::on_current_device(platform));
        let mut member = self.shared.lock()?;
        let born = block_on(member.shrink(&platform, excluded, child.abort_flag()));
        self.shared.hand_back(&mut member);
        child.shared.install(born?);
        Ok(child)
    }

    /// Ends the work that is under way, and waits until the buffers are free. Ranks that wait for this one fail.
    ///
    /// Afterwards the caller may only shrink, destroy or abort it.
    pub fn revoke(&self) -> Result<()> {
        self.shared.check_process()?;
        self.end_work();
        self.shared.wait();
        if let Some(member) = self.shared.member.lock().as_mut() {
            member.control.revoke();
            self.shared.hand_back(member);
        }
        Ok(())
    }

    /// The flag that makes this communicator's calls fail, for a signal handler or another thread to raise.
    pub fn abort_flag(&self) -> AbortFlag {
        self.shared.abort.clone()
    }

    /// Ends whatever is going on, on any thread, and releases everything. It waits for no other rank.
    pub fn abort(&self) {
        if !self.shared.is_inherited() {
            self.shared.unseen.dismiss();
            self.release();
        }
    }

    /// Waits for the work in the background, then leaves and releases everything. It waits for no other rank to leave.
    ///
    /// If calls failed after they had returned, and no call has given that error since, this one does.
    pub fn destroy(self) -> Result<()> {
        self.shared.check_process()?;
        let released = self.stop().map_or(Ok(()), |member| block_on(member.destroy()));
        self.shared.unseen.remaining().map_or(released, Err)
    }

    fn release(&self) {
        self.shared.abort.raise();
        self.stop().into_iter().for_each(|member| block_on(member.abort()));
    }

    /// Makes any work that is under way fail. An idle communicator stays sound, so as not to fail ranks that lag.
    fn end_work(&self) {
        // Long enough for the communicator's own thread to finish answering other ranks.
        const IDLE_TIME: std::time::Duration = std::time::Duration::from_millis(250);
        self.shared.unseen.dismiss();
        if self.shared.is_busy() || self.shared.member.try_lock_for(IDLE_TIME).is_none() || self.shared.is_relaying() {
            self.shared.abort.raise();
        }
    }

    /// Every result that may be the communicator's failure passes through here on its way to the program.
    #[inline]
    fn give<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if !self.shared.is_inherited() {
                self.shared.unseen.give(error);
            }
        })
    }

    /// Queues a group that runs only if `check` has passed it, when its turn has come.
    fn submit_after(
        &self,
        operations: Vec<Operation<'static>>,
        check: impl FnOnce(&Shared, &[Operation<'_>]) -> Result<()> + Send + 'static,
    ) {
        self.shared.submit(Box::new(move |shared| {
            check(shared, &operations).and_then(|()| shared.run(&operations)).inspect_err(|error| {
                if let Ok(mut member) = shared.lock() {
                    member.control.fail(error.clone());
                }
                shared.lose(error);
            })
        }));
    }

    fn empty(context: &ringlab_base::Context) -> Result<Self> {
        let (shared, worker) = Shared::start(context)?;
        Ok(Self { shared, worker: Mutex::new(Some(worker)) })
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
        if let Some(worker) = self.worker.lock().take() {
            // Its panic has been printed, and must not keep the rest from being released.
            let _ = worker.join();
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
            // Its thread is the parent's, and so is all that releasing would touch.
            return std::mem::forget((self.shared.clone(), self.worker.get_mut().take()));
        }
        self.release();
    }
}

impl Shared {
    #[inline]
    fn check_process(&self) -> Result<()> {
        if self.is_inherited() { Err(Error::inherited()) } else { Ok(()) }
    }

    #[inline]
    fn lock(&self) -> Result<MappedMutexGuard<'_, Member>> {
        self.check_process()?;
        MutexGuard::try_map(self.member.lock(), Option::as_mut)
            .map_err(|_| self.error.get().cloned().unwrap_or_else(AbortFlag::error))
    }

    fn run(&self, operations: &[Operation<'_>]) -> Result<()> {
        let mut member = self.lock()?;
        let result = dash::run(&mut member, operations);
        self.hand_back(&mut member);
        result
    }

    async fn call(&self, operations: &[Operation<'_>]) -> Result<()> {
        let mut member = self.lock()?;
        let result = member.run(operations).await;
        self.hand_back(&mut member);
        result
    }
}
