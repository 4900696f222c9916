//! One world, as its owner sees it: the test or the simulator that sets it up, runs it and audits it.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::ledger::Ledger;
use crate::tally::Tally;
use crate::timeline::Timeline;
use crate::trace::Trace;
use crate::{Entry, Event, Fault, Machine, Misuse, Outside, Process, Status};

/// A cluster of equal nodes, with its clock, fault plan and ledger. Clones are the same lab.
#[derive(Clone)]
pub struct Lab(Arc<Inner>);

struct Inner {
    machine: Arc<Machine>,
    outside: Option<Arc<dyn Outside>>,
    state: Mutex<State>,
    shared: Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

pub(crate) struct State {
    pub(crate) random: fastrand::Rng,
    pub(crate) timeline: Timeline,
    pub(crate) ledger: Ledger,
    pub(crate) trace: Trace,
    pub(crate) plan: Vec<Planned>,
    pub(crate) processes: Vec<Record>,
}

pub(crate) struct Planned {
    pub(crate) fault: Fault,
    /// How often it has struck each rank.
    pub(crate) strikes: BTreeMap<usize, u64>,
}

impl Planned {
    pub(crate) fn strike(&mut self, rank: usize) {
        *self.strikes.entry(rank).or_default() += 1;
    }
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) node: usize,
    pub(crate) status: Status,
    /// Until then a delayed call holds the process, whose own clock runs ahead of the lab's.
    pub(crate) busy_until: Duration,
    pub(crate) counts: Tally,
    pub(crate) last_call: Option<(&'static str, u64)>,
    /// Positions in the plan of corruptions that wait for their call to move some bytes.
    pub(crate) corruptions: Vec<usize>,
}

impl Lab {
    /// A lab with no processes and no faults. The seed decides everything that its fakes leave to chance.
    pub fn new(machine: impl Into<Arc<Machine>>, seed: u64) -> Self {
        Self::with(machine.into(), seed, None)
    }

    /// The lab of a real process. Its faults take real time, and its counts and findings go to `outside`.
    pub fn reporting_to(machine: impl Into<Arc<Machine>>, outside: Arc<dyn Outside>) -> Self {
        Self::with(machine.into(), 0, Some(outside))
    }

    fn with(machine: Arc<Machine>, seed: u64, outside: Option<Arc<dyn Outside>>) -> Self {
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            timeline: Timeline::default(),
            ledger: Ledger::new(outside.clone()),
            trace: Trace::new(),
            plan: Vec::new(),
            processes: Vec::new(),
        };
        Self(Arc::new(Inner { machine, outside, state: Mutex::new(state), shared: Mutex::default() }))
    }

    /// What every node is made of.
    pub fn machine(&self) -> &Arc<Machine> {
        &self.0.machine
    }

    /// Starts a process on a node. Ranks count from 0 in the order of starting.
    pub fn spawn(&self, node: usize) -> Process {
        let mut state = self.state();
        state.timeline.add_process();
        state.processes.push(Record { node, ..Record::default() });
        Process::new(self.clone(), state.processes.len() - 1, node)
    }

    /// A process that was started before.
    pub fn process(&self, rank: usize) -> Process {
        Process::new(self.clone(), rank, self.state().processes[rank].node)
    }

    /// Adds a fault to the plan. Where several strike one use, delays add up and the first of the others counts.
    pub fn plan(&self, fault: Fault) {
        self.state().plan.push(Planned { fault, strikes: BTreeMap::new() });
    }

    /// The one value of this type that the lab's fakes share, such as the network between its sockets.
    ///
    /// It must hold ranks, never a [`Process`] or the lab, or the lab is never freed.
    pub fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let value = self.0.shared.lock().entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        value.downcast().expect("a value is filed under its own type")
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.state().timeline.now
    }

    /// Moves the clock on, for a test that needs no scheduler.
    pub fn advance(&self, span: Duration) {
        self.state().timeline.now += span;
    }

    /// Asks for a rank to be run at `time`, because something reaches it then.
    pub fn wake(&self, rank: usize, time: Duration) {
        self.state().timeline.wake(rank, time);
    }

    /// Moves the clock to the next moment at which a running process wants to run, and gives its rank.
    /// `None` means that nothing will ever happen again.
    pub fn next_to_run(&self) -> Option<usize> {
        let state = &mut *self.state();
        loop {
            let (time, rank) = state.timeline.pop()?;
            let record = &state.processes[rank];
            if record.status != Status::Running {
                continue;
            }
            if time < record.busy_until {
                state.timeline.wake(rank, record.busy_until);
                continue;
            }
            state.timeline.now = state.timeline.now.max(time);
            return Some(rank);
        }
    }

    /// How often a rank has made each call.
    pub fn calls(&self, rank: usize) -> BTreeMap<&'static str, u64> {
        self.state().processes[rank].counts.by_name()
    }

    /// The planned faults that have taken effect.
    pub fn fired(&self) -> Vec<Fault> {
        self.faults(true)
    }

    /// Each fault with a rank that it has struck, and how often.
    pub fn strikes(&self) -> Vec<(Fault, usize, u64)> {
        let of =
            |planned: &Planned| planned.strikes.iter().map(|(&rank, &times)| (planned.fault, rank, times)).collect();
        self.state().plan.iter().flat_map::<Vec<_>, _>(of).collect()
    }

    /// The planned faults that have not.
    pub fn unfired(&self) -> Vec<Fault> {
        self.faults(false)
    }

    /// What running processes still hold. The ledger of one that hung or crashed is void.
    pub fn leaks(&self) -> Vec<Entry> {
        let state = self.state();
        let running = |entry: &&Entry| state.processes[entry.rank].status == Status::Running;
        state.ledger.held.values().filter(running).cloned().collect()
    }

    /// Every breach of a seam's contract so far.
    pub fn misuses(&self) -> Vec<Misuse> {
        self.state().ledger.misuses.clone()
    }

    /// Ends a test.
    ///
    /// # Panics
    /// On a leak, a misuse or a fault that never fired, listing them all.
    #[track_caller]
    pub fn assert_clean(&self) {
        let leaks = self.leaks().into_iter().map(|leak| leak.to_string());
        let misuses = self.misuses().into_iter().map(|misuse| misuse.to_string());
        let unfired = self.unfired().into_iter().map(|fault| format!("{fault} never fired"));
        let findings: Vec<_> = leaks.chain(misuses).chain(unfired).collect();
        assert!(findings.is_empty(), "the lab is not clean:\n  {}", findings.join("\n  "));
    }

    /// A hash of every seam call so far, with its time and rank.
    pub fn trace_hash(&self) -> u64 {
        self.state().trace.hash
    }

    /// Adds something that is no seam call, such as a result, to the hash.
    pub fn mix_into_trace(&self, word: u64) {
        self.state().trace.mix(word);
    }

    /// Keeps every seam call from now on.
    pub fn record_events(&self) {
        self.state().trace.events.get_or_insert_default();
    }

    /// The calls that have been kept since the last time.
    pub fn take_events(&self) -> Vec<Event> {
        self.state().trace.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(crate) fn outside(&self) -> Option<&dyn Outside> {
        self.0.outside.as_deref()
    }

    #[inline]
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    fn faults(&self, fired: bool) -> Vec<Fault> {
        self.state()
            .plan
            .iter()
            .filter(|planned| planned.strikes.is_empty() != fired)
            .map(|planned| planned.fault)
            .collect()
    }
}
