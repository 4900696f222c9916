//! What `core/comm/src/sync.rs` offers, on shuttle's threads and in a lab's virtual time.

use std::cell::RefCell;
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ringlab_base::backoff::Backoff;
use ringlab_base::os::{Sockets, Watch};
use ringlab_fake_machine::Lab;
use shuttle::sync::atomic::AtomicBool;
pub(crate) use shuttle::sync::atomic::AtomicUsize;
pub(crate) use shuttle::thread::{Builder, JoinHandle};

/// The virtual time that passes whenever a thread has nothing to do.
const STEP: Duration = Duration::from_micros(100);

thread_local! {
    /// All of shuttle's threads run on the test's own, and so share this.
    static LAB: RefCell<Option<Lab>> = const { RefCell::new(None) };
}

/// Sets the lab whose clock waiting threads move on.
pub fn set_lab(lab: &Lab) {
    LAB.set(Some(lab.clone()));
}

/// Moves the clock on a little, lets other threads run, and gives the time.
pub fn step() -> Duration {
    let lab = LAB.with_borrow(Clone::clone).expect("the test has set its lab");
    lab.advance(STEP);
    shuttle::thread::yield_now();
    lab.now()
}

pub(crate) fn rest(_: &mut Backoff) {
    step();
}

pub(crate) fn sleep(_: Duration) {
    step();
}

pub(crate) struct Wakeup(AtomicBool);

impl Wakeup {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(AtomicBool::new(false)))
    }

    pub(crate) fn wake(&self) {
        self.0.store(true, SeqCst);
    }

    pub(crate) fn clear(&self) {
        self.0.store(false, SeqCst);
    }

    /// As a real sleep does, it sees only the sockets that it was given.
    pub(crate) fn sleep(
        &self,
        sockets: &dyn Sockets,
        watches: &mut [Watch],
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let end = timeout.map(|timeout| step() + timeout);
        while !self.0.load(SeqCst) && !watches.iter().any(|watch| watch.ready) && end.is_none_or(|end| step() < end) {
            step();
            sockets.poll(watches, Some(Duration::ZERO))?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

/// The guard is taken out only for the length of a wait on a condition.
pub(crate) struct MutexGuard<'a, T>(Option<shuttle::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap()))
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().map(|guard| MutexGuard(Some(guard)))
    }

    pub(crate) fn try_lock_for(&self, span: Duration) -> Option<MutexGuard<'_, T>> {
        let end = step() + span;
        std::iter::from_fn(|| (step() < end).then(|| self.try_lock())).flatten().next()
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap()
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

pub(crate) struct Condvar(shuttle::sync::Condvar);

impl Condvar {
    pub(crate) fn new() -> Self {
        Self(shuttle::sync::Condvar::new())
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }

    pub(crate) fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, condition: impl FnMut(&mut T) -> bool) {
        guard.0 = Some(self.0.wait_while(guard.0.take().unwrap(), condition).unwrap());
    }
}
