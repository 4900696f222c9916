//! The interface of a lab for its owner: the test or simulator that sets the lab up, runs it and checks it.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::plan::Planned;
use crate::state::{State, Status};
use crate::{Entry, Event, Fault, Journal, Misuse, Process};

/// A cluster of equal nodes, each described by an `M`, with its clock, fault plan and ledger. Clones share one lab.
pub struct Lab<M>(Arc<Inner<M>>);

struct Inner<M> {
    machine: Arc<M>,
    state: Mutex<State>,
    shared: Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

impl<M> Clone for Lab<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Lab<M> {
    /// A lab with no processes and no faults. The seed decides everything that its fakes leave to chance.
    pub fn new(machine: impl Into<Arc<M>>, seed: u64) -> Self {
        Self::with(machine.into(), seed, None)
    }

    /// The lab of a real process. Its faults take real time, and its counts and findings go to `journal`.
    pub fn reporting_to(machine: impl Into<Arc<M>>, journal: Arc<dyn Journal>) -> Self {
        Self::with(machine.into(), 0, Some(journal))
    }

    fn with(machine: Arc<M>, seed: u64, journal: Option<Arc<dyn Journal>>) -> Self {
        Self(Arc::new(Inner { machine, state: Mutex::new(State::new(seed, journal)), shared: Mutex::default() }))
    }

    /// What every node is made of.
    pub fn machine(&self) -> &Arc<M> {
        &self.0.machine
    }

    /// Starts a process on a node. Ranks count from 0 in the order of starting.
    pub fn spawn(&self, node: usize) -> Process<M> {
        let rank = self.state().spawn(node);
        Process::new(self.clone(), rank, node)
    }

    /// A process that was started before.
    pub fn process(&self, rank: usize) -> Process<M> {
        Process::new(self.clone(), rank, self.state().processes[rank].node)
    }

    /// Adds a fault to the plan. If several faults apply to one use of a call, their delays add up, and the first of
    /// the other faults counts.
    pub fn plan(&self, fault: Fault) {
        self.state().plan.add(fault);
    }

    /// Keeps the fault at this position of the plan from firing again.
    pub fn cancel(&self, position: usize) {
        // Uses count from 1.
        self.state().plan.0[position].fault.uses = crate::Uses::Only(0);
    }

    /// Starts the lab's random choices afresh.
    pub fn restart_choices(&self, seed: u64) {
        self.state().random.seed(seed);
    }

    /// The one value of this type that the lab's fakes share, such as the network between its sockets.
    ///
    /// The value may store ranks, but never a [`Process`] or the lab: that reference cycle would leak the lab.
    pub fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let value = self.0.shared.lock().entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        value.downcast().expect("a value is filed under its own type")
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.state().scheduler.now
    }

    /// Moves the clock on, for a test that needs no scheduler.
    pub fn advance(&self, span: Duration) {
        self.state().scheduler.now += span;
    }

    /// Asks for a rank to be run at `time`, because something reaches it then.
    pub fn wake(&self, rank: usize, time: Duration) {
        self.state().scheduler.wake(rank, time);
    }

    /// Moves the clock to the next moment at which a running process wants to run, and gives its rank.
    /// `None` means that nothing will ever happen again.
    pub fn next_to_run(&self) -> Option<usize> {
        self.state().next_to_run()
    }

    /// For a journal that moves its own clock: takes the first moment after `time` at which a process wants to run, and
    /// forgets the earlier ones.
    pub fn take_wake_after(&self, time: Duration) -> Option<Duration> {
        let scheduler = &mut self.state().scheduler;
        std::iter::from_fn(|| scheduler.pop()).map(|(wake, _)| wake).find(|&wake| wake > time)
    }

    /// How often a rank has made each call.
    pub fn calls(&self, rank: usize) -> BTreeMap<&'static str, u64> {
        self.state().processes[rank].counts.by_name()
    }

    /// The planned faults that have taken effect.
    pub fn fired(&self) -> Vec<Fault> {
        self.faults(true)
    }

    /// Lists each fault with each rank on which it has fired, and how often it fired there.
    pub fn fire_counts(&self) -> Vec<(Fault, usize, u64)> {
        let of = |planned: &Planned| {
            planned.fire_counts.iter().map(|(&rank, &times)| (planned.fault, rank, times)).collect()
        };
        self.state().plan.0.iter().flat_map::<Vec<_>, _>(of).collect()
    }

    /// The planned faults that have not taken effect.
    pub fn unfired(&self) -> Vec<Fault> {
        self.faults(false)
    }

    /// The resources that running processes still hold. Processes that hung or crashed are left out.
    pub fn leaks(&self) -> Vec<Entry> {
        let state = self.state();
        let running = |entry: &&Entry| state.processes[entry.rank].status == Status::Running;
        state.ledger.held.values().filter(running).cloned().collect()
    }

    /// Every breach of a seam's contract so far.
    pub fn misuses(&self) -> Vec<Misuse> {
        self.state().ledger.misuses.clone()
    }

    /// Asserts that the lab is clean, at the end of a test.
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

    /// Runs `probe` with the rank and the name of each seam call in virtual time, before the fake acts, so that a test
    /// can see what its caller had stored by then. The probe replaces any earlier one, and must not use the lab.
    pub fn on_call(&self, probe: impl FnMut(usize, &'static str) + Send + 'static) {
        self.state().probe = Some(Box::new(probe));
    }

    /// Keeps every seam call from now on.
    pub fn record_events(&self) {
        self.state().trace.events.get_or_insert_default();
    }

    /// Returns and forgets the seam calls that have been recorded since this method was last called.
    pub fn take_events(&self) -> Vec<Event> {
        self.state().trace.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    fn faults(&self, fired: bool) -> Vec<Fault> {
        self.state()
            .plan
            .0
            .iter()
            .filter(|planned| planned.fire_counts.is_empty() != fired)
            .map(|planned| planned.fault)
            .collect()
    }
}
