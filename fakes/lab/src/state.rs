//! The mutable state of a lab. It does not depend on the machine's type, so it is compiled only once.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;

use crate::call_counts::CallCounts;
use crate::ledger::Ledger;
use crate::plan::Plan;
use crate::scheduler::Scheduler;
use crate::trace::Trace;
use crate::{Call, Effect, Entry, Event, Injected, Journal, Resource};

/// Whether a process still runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// The process runs.
    #[default]
    Running,
    /// The process is frozen. What it holds stays open, even when its values are dropped.
    Hung,
    /// The process is dead. The system closes what it held.
    Crashed,
}

pub(crate) struct State {
    pub(crate) random: fastrand::Rng,
    pub(crate) scheduler: Scheduler,
    pub(crate) ledger: Ledger,
    pub(crate) trace: Trace,
    pub(crate) plan: Plan,
    /// For each node whose link to the network has been cut, the time at which it comes back.
    pub(crate) cuts: BTreeMap<usize, Duration>,
    pub(crate) processes: Vec<ProcessState>,
    /// The journal, which is present only if the lab serves a real process.
    pub(crate) journal: Option<Arc<dyn Journal>>,
    pub(crate) probe: Option<Box<Probe>>,
}

/// See [`Lab::on_call`](crate::Lab::on_call).
pub(crate) type Probe = dyn FnMut(usize, &'static str) + Send;

#[derive(Default)]
pub(crate) struct ProcessState {
    pub(crate) node: usize,
    pub(crate) status: Status,
    /// The time at which the process's delayed call returns. Until then, the process's clock is ahead of the lab's.
    busy_until: Duration,
    pub(crate) counts: CallCounts,
    last_call: Option<(&'static str, u64)>,
}

thread_local! {
    /// This thread's latest call and the number of that use. It is per thread, because the threads of a real process
    /// make calls concurrently.
    static LAST_CALL: Cell<Option<(&'static str, u64)>> = const { Cell::new(None) };
}

impl State {
    pub(crate) fn new(seed: u64, journal: Option<Arc<dyn Journal>>) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            scheduler: Scheduler::default(),
            ledger: Ledger::new(journal.clone()),
            trace: Trace::new(),
            plan: Plan::default(),
            cuts: BTreeMap::new(),
            processes: Vec::new(),
            journal,
            probe: None,
        }
    }

    pub(crate) fn spawn(&mut self, node: usize) -> usize {
        self.scheduler.add_process();
        self.processes.push(ProcessState { node, ..ProcessState::default() });
        self.processes.len() - 1
    }

    /// See [`Process::enter`](crate::Process::enter).
    pub(crate) fn enter(mut state: MutexGuard<'_, Self>, rank: usize, call: &Call) -> Result<(), Injected> {
        let Some(journal) = state.journal.clone() else { return state.enter_in_virtual_time(rank, call) };
        let nth = journal.count(call);
        LAST_CALL.set(Some((call.name(), nth)));
        state.scheduler.now = journal.now();
        let applied = state.plan.apply(call, rank, nth, Some(&*journal));
        drop(state);
        std::thread::sleep(applied.delay);
        match applied.effect {
            Some(Effect::Crash) => {
                // Unlike an abort, `SIGKILL` runs none of the program's handlers and leaves no core file.
                let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
                std::process::abort()
            }
            Some(Effect::Hang) => {
                journal.hang();
                applied.result(call)
            }
            _ => applied.result(call),
        }
    }

    #[inline]
    fn enter_in_virtual_time(&mut self, rank: usize, call: &Call) -> Result<(), Injected> {
        let (time, process) = (self.now(rank), &mut self.processes[rank]);
        if process.status != Status::Running {
            return Err(Injected { status: call.usual_status() });
        }
        if let Some(probe) = &mut self.probe {
            probe(rank, call.name());
        }
        let nth = process.counts.add(call);
        process.last_call = Some((call.name(), nth));
        let applied = self.plan.apply(call, rank, nth, None);
        if !applied.delay.is_zero() {
            process.busy_until = time + applied.delay;
        }
        match applied.effect {
            Some(Effect::Hang) => process.status = Status::Hung,
            Some(Effect::Crash) => process.status = Status::Crashed,
            _ => {}
        }
        self.trace.record(Event { time, rank, call: call.name(), nth, effect: applied.effect }, call);
        applied.result(call)
    }

    pub(crate) fn must_corrupt(&mut self, rank: usize, call: &Call) -> bool {
        self.plan.corrupt(call, rank, self.journal.as_deref())
    }

    pub(crate) fn acquire(&mut self, rank: usize, kind: &'static str) -> Resource {
        self.ledger.acquire(Entry { rank, kind, origin: self.last_call(rank) })
    }

    pub(crate) fn last_call(&self, rank: usize) -> Option<(&'static str, u64)> {
        if self.journal.is_some() { LAST_CALL.get() } else { self.processes[rank].last_call }
    }

    /// A process's own time.
    pub(crate) fn now(&self, rank: usize) -> Duration {
        self.scheduler.now.max(self.processes[rank].busy_until)
    }

    /// See [`Lab::next_to_run`](crate::Lab::next_to_run).
    pub(crate) fn next_to_run(&mut self) -> Option<usize> {
        loop {
            let (time, rank) = self.scheduler.pop()?;
            let process = &self.processes[rank];
            if process.status != Status::Running {
                continue;
            }
            if time < process.busy_until {
                self.scheduler.wake(rank, process.busy_until);
                continue;
            }
            self.scheduler.now = self.scheduler.now.max(time);
            return Some(rank);
        }
    }
}
