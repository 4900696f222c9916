//! A communicator's own thread. It runs background jobs, and between calls sleeps on the control plane's sockets.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};
use ringlab_base::os::{CLOCK_GAP_MAX, Descriptor, Watch};
use ringlab_base::{Context, Error, ErrorKind, Result, fork_depth};

use super::device::Doors;
use super::unseen::Unseen;
use crate::abort::AbortFlag;
use crate::member::Member;
use crate::platform::Platform;

pub(super) type Job = Box<dyn FnOnce(&Shared) -> Result<()> + Send>;

/// Every communicator of the process.
static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What the worker and the callers have in common.
pub(super) struct Shared {
    pub(super) context: Context,
    pub(super) abort: AbortFlag,
    /// Whoever polls the member holds this. It is empty before init has succeeded, and after the end.
    pub(super) member: Mutex<Option<Member>>,
    /// The rank and the number of ranks.
    pub(super) identity: OnceLock<(usize, usize)>,
    /// The member's platform and its number for profilers, where they can be read while a call holds the member.
    pub(super) origin: OnceLock<(Platform, u64)>,
    pub(super) doors: Mutex<Option<Doors>>,
    /// The thread that last put a group on a stream in the background.
    pub(super) feeder: Mutex<Option<JoinHandle<()>>>,
    /// The first failure, where it can be read while a call holds the member.
    pub(super) error: OnceLock<Error>,
    pub(super) unseen: Unseen,
    pub(super) own: Weak<Self>,
    /// That of the process that made it.
    fork_depth: usize,
    /// Jobs that have been promised and have not ended.
    outstanding: AtomicUsize,
    queue: Mutex<Queue>,
    settled: Condvar,
    bell: UnixStream,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    closing: bool,
}

pub(crate) fn spawn<T: Send + 'static>(name: &str, body: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(body)
        .map_err(|error| Error::system("starting a thread", error))
}

impl Shared {
    pub(super) fn start(context: &Context) -> Result<(Arc<Self>, JoinHandle<()>)> {
        let pair = UnixStream::pair().and_then(|(bell, ear)| {
            bell.set_nonblocking(true)?;
            ear.set_nonblocking(true).map(|()| (bell, ear))
        });
        let (bell, ear) = pair.map_err(|error| Error::system("making a socket pair", error))?;
        let shared = Arc::new_cyclic(|own| Self {
            context: context.clone(),
            abort: AbortFlag::new(),
            member: Mutex::new(None),
            identity: OnceLock::new(),
            origin: OnceLock::new(),
            doors: Mutex::new(None),
            feeder: Mutex::new(None),
            error: OnceLock::new(),
            unseen: Unseen::new(context),
            own: own.clone(),
            fork_depth: fork_depth(),
            outstanding: AtomicUsize::new(0),
            queue: Mutex::default(),
            settled: Condvar::new(),
            bell,
        });
        let mut all = ALL.lock();
        all.retain(|other| other.strong_count() != 0);
        all.push(shared.own.clone());
        drop(all);
        let for_worker = shared.clone();
        Ok((shared, spawn("ringlab", move || for_worker.work(&ear))?))
    }

    /// Whether this is the copy that a forked child has. It has no thread, and shares its memory with a real rank.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.fork_depth != fork_depth()
    }

    /// Notes the first failure. The program may exit as soon as it sees that, so its other communicators first tell
    /// their peers why.
    pub(super) fn fail(&self, error: Error) -> &Error {
        self.error.get_or_init(|| {
            let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
            for other in all.iter().filter(|other| !other.is_inherited() && !std::ptr::eq(&***other, self)) {
                other.member.try_lock().iter_mut().flat_map(|member| member.as_mut()).for_each(Member::service);
                other.ring();
            }
            error
        })
    }

    /// Notes that calls which have returned will never have their results.
    pub(super) fn lose(&self, error: &Error) {
        if !self.abort.is_raised() {
            self.unseen.lose(error);
        }
        self.fail(error.clone());
    }

    /// Counts a job as outstanding until [`Self::settle`] is called for it.
    pub(super) fn promise(&self) {
        self.outstanding.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn settle(&self, result: Result<()>) {
        if let Err(error) = result {
            self.fail(error);
        }
        let _queue = self.queue.lock();
        self.outstanding.fetch_sub(1, Ordering::Release);
        self.settled.notify_all();
    }

    pub(super) fn submit(&self, job: Job) {
        if self.is_inherited() {
            return;
        }
        self.promise();
        let mut queue = self.queue.lock();
        if queue.closing {
            // The worker may be gone. The communicator has been aborted, so the job fails at once.
            drop(queue);
            return self.settle(job(self));
        }
        queue.jobs.push_back(job);
        self.ring();
    }

    pub(super) fn is_busy(&self) -> bool {
        self.outstanding.load(Ordering::Acquire) > 0
    }

    #[inline]
    pub(super) fn wait(&self) {
        if self.is_busy() && !self.is_inherited() {
            self.settled.wait_while(&mut self.queue.lock(), |_| self.is_busy());
        }
    }

    /// Lets the worker end once it has run its jobs.
    pub(super) fn close(&self) {
        self.queue.lock().closing = true;
        self.ring();
    }

    pub(super) fn install(&self, member: Member) {
        self.identity.get_or_init(|| (member.rank(), member.ranks()));
        self.origin.get_or_init(|| (member.platform.clone(), member.number()));
        *self.member.lock() = Some(member);
        self.ring();
    }

    /// Must follow each use of the member: the worker may be asleep on sockets that have changed.
    #[inline]
    pub(super) fn hand_back(&self, member: &mut Member) {
        if member.control.take_stirred() {
            self.note_failure(member);
            self.ring();
        }
    }

    fn note_failure(&self, member: &Member) {
        if let Err(error) = member.status() {
            self.fail(error);
        }
    }

    pub(super) fn ring(&self) {
        // If the socket is full, the worker has been rung already.
        let _ = (&self.bell).write(&[0]);
    }

    fn work(&self, mut ear: &UnixStream) {
        let mut watches = Vec::new();
        loop {
            // Rings that are left over only cut the next sleep short.
            let _ = ear.read(&mut [0; 256]);
            let (job, closing) = {
                let mut queue = self.queue.lock();
                (queue.jobs.pop_front(), queue.closing)
            };
            match job {
                Some(job) => self.settle(without_panic(|| job(self))),
                None if self.relay() => {}
                None if closing => return,
                None => self.stand_by(Watch::new(Descriptor(ear.as_raw_fd()), false), &mut watches),
            }
        }
    }

    fn stand_by(&self, bell: Watch, watches: &mut Vec<Watch>) {
        watches.clear();
        watches.push(bell);
        let mut deadline = None;
        if let Some(member) = self.member.lock().as_mut() {
            member.service();
            self.note_failure(member);
            deadline = member.watches(watches);
        }
        let os = self.context.os();
        let timeout = deadline.map(|deadline| deadline.saturating_sub(os.clock.now()).min(CLOCK_GAP_MAX / 2));
        // A socket that stays ready although it cannot be served, as when descriptors run out, must not burn a core.
        if os.sockets.poll(watches, timeout).is_err() || self.error.get().is_some() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

/// A panic on the worker must reach those who wait for it, as an error.
pub(super) fn without_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "ringlab panicked")))
}
