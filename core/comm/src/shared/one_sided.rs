//! A communicator's one-sided side, and the thread that serves its peers and its streams.
//!
//! That is not the progress thread, which must stay out of the GPU runtime.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ringlab_base::backoff::Backoff;
use ringlab_base::{Context, Error, Result};
use ringlab_engine::{Driver, OneSided, OneSidedOptions, WaitObserver};

use super::{Shared, spawn, without_panic};
use crate::sync::{JoinHandle, Mutex, Wakeup, rest, sleep};
use crate::wait::block_on;

/// Memory and net plugins cannot wake the thread. So it polls: flat out for a moment after it has had work, and then after
/// sleeps that are a share of the time since.
const SPIN_TIME: Duration = Duration::from_micros(200);
const SLEEP_SHARE: u32 = 16;
const SLEEP_MAX: Duration = Duration::from_millis(10);
/// A sleep that can be cut short cannot be shorter than this.
const SOCKET_SLEEP_MIN: Duration = Duration::from_millis(1);
/// How often the thread looks for a deadlock, and how long a wait must have lasted by then.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const LOOK_AFTER: Duration = Duration::from_millis(300);

/// How a communicator does one-sided communication. Those of its first such call count.
#[derive(Clone)]
pub struct OneSidedSettings {
    /// The engine's.
    pub options: OneSidedOptions,
    /// Who hears of waits that last.
    pub observer: Arc<dyn WaitObserver>,
}

pub(crate) struct Served {
    pub(crate) core: OneSided,
    wakeup: Wakeup,
    is_woken: AtomicBool,
    is_closing: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Shared {
    /// The one-sided side. If that is new, every rank opens it now. Only the progress thread calls this.
    pub(crate) fn open_one_sided(&self, settings: &OneSidedSettings) -> Result<&Served> {
        if let Some(served) = self.one_sided.get() {
            return Ok(served);
        }
        let (mut member, own) = (self.lock()?, self.own.clone());
        let on_failure = move |error: &Error, has_calls: bool| {
            own.upgrade()
                .inspect(|own| if has_calls { own.fail_unreported(error) } else { _ = own.fail(error.clone()) });
        };
        let wakeup = Wakeup::new().map_err(|error| Error::system("making a socket pair", error))?;
        let core = block_on(member.open_one_sided(settings.options.clone(), Box::new(on_failure)))?;
        let (is_woken, is_closing) = Default::default();
        let served = self
            .one_sided
            .get_or_init(|| Arc::new(Served { core, wakeup, is_woken, is_closing, thread: Mutex::new(None) }));
        let (for_thread, own, context, observer) =
            (served.clone(), self.own.clone(), self.context.clone(), settings.observer.clone());
        *served.thread.lock() = Some(spawn("ringlab-rma", move || for_thread.serve(&own, &context, &*observer))?);
        block_on(member.register_signals(&served.core, &settings.options.endpoint)).map(|()| &**served)
    }
}

impl Served {
    /// Has the thread poll at once, as there is work for it.
    pub(crate) fn wake(&self) {
        if !self.is_woken.swap(true, Ordering::AcqRel) {
            self.wakeup.wake();
        }
    }

    /// Ends the thread and releases everything. Unless it `is_aborted`, the calls end first.
    pub(crate) fn close(&self, is_aborted: bool) -> Result<()> {
        // The failure has reached the communicator by another way.
        let is_aborted = is_aborted || block_on(self.core.drain(true)).is_err();
        self.is_closing.store(true, Ordering::Release);
        self.wakeup.wake();
        let closed = block_on(self.core.close(is_aborted));
        // The thread's panic has been printed, and must not keep the rest from being released.
        let _ = self.thread.lock().take().map(JoinHandle::join);
        closed
    }

    fn serve(&self, shared: &Weak<Shared>, context: &Context, observer: &dyn WaitObserver) {
        observer.begin_thread();
        let (os, mut backoff) = (context.os(), Backoff::default());
        let (mut busy_time, mut look_time) = (os.clock.now(), os.clock.now());
        while !self.is_closing.load(Ordering::Acquire) {
            let served = without_panic(|| {
                let moved = block_on(self.core.serve());
                shared.upgrade().map_or(Ok(()), |shared| shared.check()).and(moved)
            });
            let now = os.clock.now();
            match served {
                Ok(true) => (busy_time, backoff) = (now, Backoff::default()),
                Ok(false) => {}
                Err(error) => self.spread(shared, error),
            }
            if now >= look_time {
                look_time = now + LOOK_INTERVAL;
                self.look(observer);
            }
            if now - busy_time < SPIN_TIME {
                rest(&mut backoff);
                continue;
            }
            match ((now - busy_time) / SLEEP_SHARE).min(SLEEP_MAX) {
                time if time < SOCKET_SLEEP_MIN => sleep(time),
                time => {
                    let _ = self.wakeup.sleep(&*os.sockets, &mut Vec::new(), Some(time));
                    self.wakeup.clear();
                }
            }
            if self.is_woken.swap(false, Ordering::AcqRel) {
                busy_time = os.clock.now();
            }
        }
        observer.note_wait(None);
    }

    /// The two communicators fail together.
    fn spread(&self, shared: &Weak<Shared>, error: Error) {
        let error = block_on(self.core.fail(error));
        if let Some(shared) =
            shared.upgrade().filter(|it| !it.abort.is_raised() && !self.is_closing.load(Ordering::Acquire))
            && let Some(member) = shared.member.try_lock().as_mut().and_then(|member| member.as_mut())
            && member.status().is_ok()
        {
            member.fail(error);
            shared.wake();
        }
    }

    fn look(&self, observer: &dyn WaitObserver) {
        let (wait, is_asked) = block_on(self.core.lasting_wait()).unwrap_or_default();
        let wait = wait.filter(|wait| wait.time >= LOOK_AFTER);
        observer.note_wait(wait.as_ref());
        if wait.is_some() || is_asked {
            let _ = block_on(self.core.look(observer.blocked()));
        }
    }
}
