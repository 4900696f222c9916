//! Naming a plugin's call that does not return.
//!
//! No call may block, but some do. The thread that made it can then neither time out nor say why, so another looks on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Error, Result, timeout};

use super::abi::Slot;

const TICK: Duration = Duration::from_millis(50);

/// What one thread is calling. Only that thread writes it.
#[derive(Default)]
struct Caller {
    /// Odd during a call.
    crossings: AtomicU64,
    slot: AtomicU64,
}

/// Each caller, with its count at the last tick and for how many ticks that has stood.
static CALLERS: Mutex<Vec<(Weak<Caller>, u64, u32)>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Arc<Caller> = {
        let caller = Arc::default();
        CALLERS.lock().push((Arc::downgrade(&caller), 0, 0));
        caller
    };
}

/// Makes a call in the watchdog's sight.
#[inline]
pub(super) fn watch<T>(slot: Slot, call: impl FnOnce() -> T) -> T {
    let cross = |own: &Arc<Caller>| {
        own.slot.store(slot as u64, Relaxed);
        own.crossings.store(own.crossings.load(Relaxed) + 1, Relaxed);
    };
    // In an exit handler the thread's values are gone.
    let _ = OWN.try_with(cross);
    let result = call();
    let _ = OWN.try_with(cross);
    result
}

/// A thread that runs for as long as any plugin is in use.
pub(super) struct Watchdog {
    has_ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// The one that runs, or a new one that has this context's time-out and log.
    pub(super) fn shared(context: &Context) -> Result<Arc<Self>> {
        static RUNNING: Mutex<Weak<Watchdog>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock();
        if let Some(watchdog) = running.upgrade() {
            return Ok(watchdog);
        }
        let (context, limit, has_ended) = (context.clone(), timeout::read(context)?, Arc::<AtomicBool>::default());
        let until = has_ended.clone();
        let thread = thread::Builder::new().name("ringlab-watchdog".to_owned()).spawn(move || {
            while !until.load(Relaxed) {
                thread::park_timeout(TICK);
                look(&context, limit);
            }
        });
        let thread = Some(thread.map_err(|error| Error::system("starting a thread", error))?);
        let watchdog = Arc::new(Self { has_ended, thread });
        *running = Arc::downgrade(&watchdog);
        Ok(watchdog)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.has_ended.store(true, Relaxed);
        let thread = self.thread.take().expect("it is dropped once");
        thread.thread().unpark();
        // Its panic has been printed.
        let _ = thread.join();
    }
}

/// Counting ticks leaves out any time in which the process was stopped.
fn look(context: &Context, limit: Duration) {
    CALLERS.lock().retain_mut(|(caller, seen, ticks)| {
        let Some(caller) = caller.upgrade() else { return false };
        let crossings = caller.crossings.load(Relaxed);
        *ticks = if std::mem::replace(seen, crossings) == crossings { ticks.saturating_add(1) } else { 0 };
        if crossings % 2 == 1 && u128::from(*ticks) == limit.as_nanos().div_ceil(TICK.as_nanos()) {
            let (slot, after) = (Slot::ALL[caller.slot.load(Relaxed) as usize], timeout::exceeded(limit));
            context
                .log()
                .error(format_args!("the net plugin's {slot} has not returned, {after}; it holds up this rank"));
        }
        true
    });
}
