//! A communicator's progress thread. It runs background jobs, relays for streams, and otherwise sleeps on the control
//! plane's sockets.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ringlab_base::backoff::Backoff;
use ringlab_base::os::{CLOCK_GAP_MAX, Watch};
use ringlab_base::{Error, ErrorKind, Result};

use super::Shared;
use crate::sync::{AtomicUsize, Builder, Condvar, JoinHandle, Mutex, Wakeup, sleep};
use crate::wait::{block_on, carry_on};

type Job = Box<dyn FnOnce(&Shared) -> Result<()> + Send>;

/// The work that callers have left to other threads.
pub(super) struct Background {
    /// How many jobs have been counted and have not ended.
    outstanding: AtomicUsize,
    queue: Mutex<Queue>,
    job_ended: Condvar,
    wakeup: Arc<Wakeup>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// Whether the jobs must wait, as another communicator's thread is still making the member.
    is_held: bool,
    is_closed: bool,
}

impl Background {
    pub(super) fn new() -> Result<Self> {
        let wakeup = Wakeup::new().map(Arc::new).map_err(|error| Error::system("making a socket pair", error))?;
        Ok(Self { outstanding: AtomicUsize::new(0), queue: Mutex::default(), job_ended: Condvar::new(), wakeup })
    }
}

impl Shared {
    /// Counts a job as outstanding until [`Self::end_job`] is called for it.
    pub(super) fn begin_job(&self) {
        self.background.outstanding.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn end_job(&self, result: Result<()>) {
        if let Err(error) = result {
            self.fail(error);
        }
        let _queue = self.background.queue.lock();
        self.background.outstanding.fetch_sub(1, Ordering::Release);
        self.background.job_ended.notify_all();
    }

    /// Counts a split that will make this communicator as outstanding, and keeps later jobs behind it.
    pub(crate) fn begin_split(&self) {
        self.begin_job();
        self.background.queue.lock().is_held = true;
    }

    pub(crate) fn end_split(&self, result: Result<()>) {
        self.end_job(result);
        self.background.queue.lock().is_held = false;
        self.wake();
    }

    /// Gives the progress thread a job, whose error fails the communicator.
    pub(crate) fn queue_job(&self, job: Job) {
        if self.is_inherited() {
            return;
        }
        self.begin_job();
        let mut queue = self.background.queue.lock();
        if queue.is_closed {
            // The thread may be gone. The communicator has been aborted, so the job fails at once.
            drop(queue);
            return self.end_job(job(self));
        }
        queue.jobs.push_back(job);
        self.wake();
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.background.outstanding.load(Ordering::Acquire) > 0
    }

    /// Waits until no job is outstanding.
    #[inline]
    pub(crate) fn wait(&self) {
        if self.is_busy() && !self.is_inherited() {
            self.background.job_ended.wait_while(&mut self.background.queue.lock(), |_| self.is_busy());
        }
    }

    /// Lets the progress thread end once it has run its jobs.
    pub(crate) fn close(&self) {
        self.background.queue.lock().is_closed = true;
        self.wake();
    }

    /// Has the progress thread look at everything again.
    pub(crate) fn wake(&self) {
        self.background.wakeup.wake();
    }

    /// Does [`Self::wake`], for a graph that may outlive the communicator and must keep nothing of it.
    pub(super) fn waker(&self) -> Arc<dyn Fn() + Send + Sync> {
        let wakeup = Arc::downgrade(&self.background.wakeup);
        Arc::new(move || wakeup.upgrade().into_iter().for_each(|wakeup| wakeup.wake()))
    }

    /// The body of the progress thread.
    pub(super) fn progress(&self) {
        let mut watches = Vec::new();
        loop {
            self.background.wakeup.clear();
            let (job, is_closed) = {
                let mut queue = self.background.queue.lock();
                (if queue.is_held { None } else { queue.jobs.pop_front() }, queue.is_closed)
            };
            match job {
                Some(job) => self.end_job(without_panic(|| job(self))),
                None if self.relay() => {}
                None if is_closed => return,
                None => self.serve_and_sleep(&mut watches),
            }
        }
    }

    /// Lets the calls that are on streams end, one way or the other. Only the progress thread calls this.
    pub(crate) fn finish_calls(&self) {
        self.relay();
        // A failure has reached the communicator by another way.
        let _ = self.one_sided.get().map(|served| block_on(served.core.drain(true)));
    }

    /// Serves enqueued calls until there are none, and says whether there were any.
    fn relay(&self) -> bool {
        let Some(launcher) = self.launcher.get().filter(|launcher| launcher.is_relaying()) else { return false };
        if let Err(error) = without_panic(|| carry_on(Backoff::beside_spinners(), self.lock()?.relay())) {
            launcher.fail_enqueued(self.fail(error).clone());
        }
        true
    }

    fn serve_and_sleep(&self, watches: &mut Vec<Watch>) {
        watches.clear();
        let mut deadline = None;
        if let Some(member) = self.member.lock().as_mut() {
            member.service();
            self.note_failure(member);
            deadline = member.watches(watches);
        }
        let os = self.context.os();
        let timeout = deadline.map(|deadline| deadline.saturating_sub(os.clock.now()).min(CLOCK_GAP_MAX / 2));
        // A socket that stays ready although it cannot be served, as when descriptors run out, must not burn a core.
        if self.background.wakeup.sleep(&*os.sockets, watches, timeout).is_err() || self.error.get().is_some() {
            sleep(Duration::from_millis(1));
        }
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    Builder::new().name(name.to_owned()).spawn(body).map_err(|error| Error::system("starting a thread", error))
}

/// A panic on another thread must reach those who wait for that thread, as an error.
pub(crate) fn without_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "ringlab panicked")))
}
