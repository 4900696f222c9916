//! What a communicator's callers and its progress thread have in common.

mod driver;
mod one_sided;
mod progress;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock, Weak};

use ringlab_base::backoff::Backoff;
use ringlab_base::{Context, Error, Result, fork_depth};
use ringlab_control::AbortFlag;
use ringlab_engine::{Launcher, Member, Observer, Operation};

pub use self::one_sided::OneSidedSettings;
pub(crate) use self::one_sided::Served;
use self::progress::Background;
pub(crate) use self::progress::{spawn, without_panic};
use crate::sync::{JoinHandle, Mutex, MutexGuard, rest};
use crate::unreported::UnreportedFailure;
use crate::wait::carry_on;

/// How often a call rests before it starts to serve the control plane, which reads the clock and builds a future.
const QUICK_RESTS: usize = 3;

/// Every communicator of one platform.
pub(crate) type Registry = Mutex<Vec<Weak<Shared>>>;

pub(crate) struct Shared {
    pub(crate) context: Context,
    pub(crate) registry: Arc<Registry>,
    pub(crate) abort: AbortFlag,
    /// Whoever polls the member holds this lock. There is no member before init has succeeded, and after the end.
    pub(crate) member: Mutex<Option<Member>>,
    /// The rank and the number of ranks.
    pub(crate) identity: OnceLock<(usize, usize)>,
    /// What can be used while a call holds the member.
    pub(crate) launcher: OnceLock<Launcher>,
    pub(crate) unreported: UnreportedFailure,
    /// Is given to the member, once there are both.
    pub(crate) observer: OnceLock<Arc<dyn Observer>>,
    /// Is there from the first window or one-sided call on.
    pub(crate) one_sided: OnceLock<Arc<Served>>,
    /// The first failure, where it can be read while a call holds the member.
    error: OnceLock<Error>,
    background: Background,
    /// The thread that last put a group on a stream in the background.
    launch_thread: Mutex<Option<JoinHandle<()>>>,
    own: Weak<Self>,
    /// The fork depth of the process that made the communicator.
    fork_depth: usize,
}

/// A member that one thread is using.
pub(crate) struct Locked<'a> {
    member: MutexGuard<'a, Option<Member>>,
    shared: &'a Shared,
}

impl Shared {
    /// A communicator with no member yet, and its progress thread.
    pub(crate) fn start(context: &Context, registry: &Arc<Registry>) -> Result<(Arc<Self>, JoinHandle<()>)> {
        let background = Background::new()?;
        let shared = Arc::new_cyclic(|own| Self {
            context: context.clone(),
            registry: registry.clone(),
            abort: AbortFlag::new(),
            member: Mutex::new(None),
            identity: OnceLock::new(),
            launcher: OnceLock::new(),
            unreported: UnreportedFailure::new(context),
            observer: OnceLock::new(),
            one_sided: OnceLock::new(),
            error: OnceLock::new(),
            background,
            launch_thread: Mutex::new(None),
            own: own.clone(),
            fork_depth: fork_depth(),
        });
        let mut all = registry.lock();
        all.retain(|other| other.strong_count() != 0);
        all.push(shared.own.clone());
        drop(all);
        let for_thread = shared.clone();
        Ok((shared, spawn("ringlab", move || for_thread.progress())?))
    }

    /// Takes in the member that init, a split or a shrink has made.
    pub(crate) fn install(&self, member: Member) {
        let own = self.own.clone();
        let on_failure = move |error: &Error| own.upgrade().into_iter().for_each(|own| own.fail_unreported(error));
        self.identity.get_or_init(|| (member.rank(), member.ranks()));
        let launcher = self.launcher.get_or_init(|| Launcher::new(&member, Arc::new(on_failure)));
        launcher.wake_replays_with(self.waker());
        *self.member.lock() = Some(member);
        self.pass_observer();
    }

    /// Gives the member the observer, if there are both.
    pub(crate) fn pass_observer(&self) {
        if let Some(observer) = self.observer.get() {
            self.member.lock().iter_mut().for_each(|member| member.set_observer(observer.clone()));
        }
        self.wake();
    }

    /// Whether this is the copy that a forked child has. Such a copy has no thread, and shares its memory with a real rank.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork_depth != fork_depth()
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_inherited() { Err(Error::inherited()) } else { Ok(()) }
    }

    /// Waits for the member. The error says why there is none.
    #[inline]
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        self.check_process()?;
        match self.member.lock() {
            member if member.is_some() => Ok(Locked { member, shared: self }),
            _ => Err(self.error.get().cloned().unwrap_or_else(AbortFlag::error)),
        }
    }

    /// Waits for the calls of graphs that have been launched. The progress thread must not, as it serves them.
    #[inline]
    pub(crate) fn await_replays(&self) -> Result<()> {
        match self.launcher.get().filter(|launcher| !self.is_inherited() && launcher.has_replays()) {
            Some(launcher) => out_of_line(|| crate::wait::block_on(launcher.await_replays())),
            None => Ok(()),
        }
    }

    /// Runs a group on host buffers, on the calling thread.
    pub(crate) fn run(&self, operations: &[Operation<'_>]) -> Result<()> {
        let (mut member, mut backoff) = (self.lock()?, Backoff::default());
        let mut left = member.start_run(operations, Some(&mut backoff))?;
        for _ in 0..QUICK_RESTS {
            let Some(unfinished) = left else { return Ok(()) };
            left = member.continue_run(operations, unfinished, &mut backoff, rest);
        }
        left.map_or(Ok(()), |unfinished| out_of_line(|| carry_on(backoff, member.finish_run(operations, unfinished))))
    }

    /// Notes the first failure. The program may exit as soon as it sees that, so its other communicators first tell
    /// their peers why.
    pub(crate) fn fail(&self, error: Error) -> &Error {
        if self.error.get().is_none() {
            let all: Vec<_> = self.registry.lock().iter().filter_map(Weak::upgrade).collect();
            for other in all.iter().filter(|other| !other.is_inherited() && !std::ptr::eq(&***other, self)) {
                other.member.try_lock().iter_mut().flat_map(|member| member.as_mut()).for_each(Member::service);
                other.wake();
            }
        }
        self.error.get_or_init(|| error)
    }

    /// Notes that calls which have returned will never have their results.
    pub(crate) fn fail_unreported(&self, error: &Error) {
        if !self.abort.is_raised() {
            self.unreported.note(error);
        }
        self.fail(error.clone());
    }

    fn note_failure(&self, member: &Member) {
        if let Err(error) = member.status() {
            self.fail(error);
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Member;

    #[inline]
    fn deref(&self) -> &Member {
        self.member.as_ref().expect("only a member that is there is locked")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Member {
        self.member.as_mut().expect("only a member that is there is locked")
    }
}

/// The progress thread may be asleep on sockets that have changed meanwhile.
impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.take_changed() {
            self.shared.note_failure(self);
            self.shared.wake();
        }
    }
}

/// Futures are large, and would slow down every call of a function that merely had room for one.
#[inline(never)]
fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}
