//! A watchdog that reports a call into a plugin that does not return.
//!
//! No call may block, but some do. A blocked thread can neither time out nor report the call, so another thread watches
//! it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Error, Result, timeout};

use super::abi::Slot;

const TICK: Duration = Duration::from_millis(50);

/// The state of one thread's calls into plugins. Only that thread writes the state.
#[derive(Default)]
struct Caller {
    /// How many times the thread has entered or left a call. The count is odd during a call.
    transitions: AtomicU64,
    slot: AtomicU64,
}

/// Each calling thread, with its transition count at the last tick and the number of ticks since that count changed.
static CALLERS: Mutex<Vec<(Weak<Caller>, u64, u32)>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Arc<Caller> = {
        let caller = Arc::default();
        CALLERS.lock().push((Arc::downgrade(&caller), 0, 0));
        caller
    };
}

/// Makes a call that the watchdog can observe.
#[inline]
pub(super) fn watch<T>(slot: Slot, call: impl FnOnce() -> T) -> T {
    let record_transition = |own: &Arc<Caller>| {
        own.slot.store(slot as u64, Relaxed);
        own.transitions.store(own.transitions.load(Relaxed) + 1, Relaxed);
    };
    // In an exit handler the thread's values are gone.
    let _ = OWN.try_with(record_transition);
    let result = call();
    let _ = OWN.try_with(record_transition);
    result
}

/// A thread that runs for as long as any plugin is in use.
pub(super) struct Watchdog {
    has_ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// The running watchdog, or else a new one with this context's time-out and log.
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
                report_stuck_calls(&context, limit);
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
        // If the thread panicked, the panic has already been printed.
        let _ = thread.join();
    }
}

/// Reports each call that has reached `limit`. Counting ticks leaves out any time in which the process was stopped.
fn report_stuck_calls(context: &Context, limit: Duration) {
    CALLERS.lock().retain_mut(|(caller, seen, ticks)| {
        let Some(caller) = caller.upgrade() else { return false };
        let transitions = caller.transitions.load(Relaxed);
        *ticks = if std::mem::replace(seen, transitions) == transitions { ticks.saturating_add(1) } else { 0 };
        if transitions % 2 == 1 && u128::from(*ticks) == limit.as_nanos().div_ceil(TICK.as_nanos()) {
            let (slot, after) = (Slot::ALL[caller.slot.load(Relaxed) as usize], timeout::exceeded(limit));
            context
                .log()
                .error(format_args!("the net plugin's {slot} has not returned, {after}; it holds up this rank"));
        }
        true
    });
}
