//! What the monitor does for one-sided communication, whose own unit finds the races and the deadlocks.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_engine::rma::{self, Blocked};
use ringlab_engine::{Activity, Label, LastingWait, WaitObserver};
use ringlab_findings::{Finding, Kind, Notice, Waiter};

use crate::deadlock::STALL_TIME;
use crate::process::report;
use crate::{Call, Place, Watched, tasks};

/// A collective counts as blocked once it has not moved for this long.
const COLLECTIVE_TIME: Duration = Duration::from_millis(750);

/// How many communicators of the process have a one-sided wait that has lasted.
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Whether a thread or a stream may be blocked in a wait that no collective's graph shows.
pub(crate) fn is_any_waiting() -> bool {
    WAITING.load(Relaxed) > 0
}

/// Watches the one-sided calls of one communicator.
pub struct OneSidedWatch {
    comm: Arc<Watched>,
    has_real_gpu: bool,
    is_waiting: AtomicBool,
    /// The calls whose waits have been reported as stalls.
    stalls: Mutex<BTreeSet<Label>>,
}

impl OneSidedWatch {
    /// Where the process `has_real_gpu`, a kernel may end any wait, so none is called a deadlock.
    pub fn new(comm: &Arc<Watched>, has_real_gpu: bool) -> Arc<Self> {
        Arc::new(Self { comm: comm.clone(), has_real_gpu, is_waiting: false.into(), stalls: Mutex::default() })
    }

    /// Whether a communicator is idle, or else the call of it that only this one's ranks can end. Data that is still on its
    /// way between hosts looks like such a call, so it counts only within a host.
    fn blocked_in(&self, comm: &Arc<Watched>) -> Option<Option<String>> {
        let (sight, identity) = (comm.sight()?, comm.identity()?);
        let has_tagged_wait = !comm.requests.lock().awaited(identity.rank, identity.job_ranks.len()).is_empty();
        if sight.activity == Activity::Idle {
            return (!has_tagged_wait).then_some(None);
        }
        let is_certain =
            Arc::ptr_eq(comm, &self.comm) && identity.local_ranks == identity.job_ranks.len() && !has_tagged_wait;
        let (place, _) = sight.stall().filter(|_| is_certain && sight.since.elapsed() >= COLLECTIVE_TIME)?;
        Some(Some(comm.describe(place)))
    }
}

impl rma::Monitor for OneSidedWatch {
    fn describe(&self, label: Label) -> String {
        Place::of(label).to_string()
    }

    fn report(&self, finding: rma::Finding, ranks: &[usize], text: &str) {
        let kind = match finding {
            rma::Finding::Race => Kind::Race,
            rma::Finding::Misuse => Kind::Misuse,
            rma::Finding::Deadlock => Kind::Deadlock,
        };
        let finding = Finding::new(kind, ranks.iter().copied(), text);
        // With no launcher to tell, the call's error says it.
        if kind == Kind::Race || self.comm.process.has_launcher {
            report(finding)
        } else {
            _ = self.comm.process.keep(&finding)
        }
    }
}

impl WaitObserver for OneSidedWatch {
    /// The thread's copies on the fake GPU are not the program's.
    fn begin_thread(&self) {
        Call::current().set_quiet(true);
    }

    fn note_wait(&self, wait: Option<&LastingWait>) {
        match (self.is_waiting.swap(wait.is_some(), Relaxed), wait.is_some()) {
            (false, true) => _ = WAITING.fetch_add(1, Relaxed),
            (true, false) => _ = WAITING.fetch_sub(1, Relaxed),
            _ => {}
        }
        if let Some((wait, identity)) = wait.zip(self.comm.identity())
            && wait.time >= STALL_TIME
            && !wait.awaited.is_empty()
            && self.stalls.lock().insert(wait.label)
        {
            let waiter = Waiter { rank: identity.job_rank(), place: self.comm.describe(Place::of(wait.label)) };
            let awaited = wait.awaited.iter().map(|&peer| identity.job_ranks[peer]).collect();
            Notice::Stall { comm: identity.number, waiter, awaited }.send();
        }
    }

    fn blocked(&self) -> Option<Blocked> {
        let is_other_waiting = WAITING.load(Relaxed) > usize::from(self.is_waiting.load(Relaxed));
        if self.has_real_gpu || is_other_waiting {
            return None;
        }
        let comms = self.comm.process.live_comms();
        comms.iter().for_each(|comm| comm.prompt());
        let calls: Vec<_> = comms.iter().map(|comm| self.blocked_in(comm)).collect::<Option<_>>()?;
        let threads = BuildHasherDefault::<DefaultHasher>::default().hash_one(tasks::all_blocked(self.comm.process)?);
        Some(Blocked { threads, collective: calls.into_iter().flatten().next() })
    }
}
