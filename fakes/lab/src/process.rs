//! One process of a lab, as the fakes that serve it see it.

use std::any::Any;
use std::fmt::Display;
use std::ops::RangeBounds;
use std::time::Duration;

use crate::state::State;
use crate::{Call, Injected, Lab, Resource, Status};

/// The handle through which fakes count calls, enter resources in the ledger, tell the time and draw random numbers.
pub struct Process<M> {
    lab: Lab<M>,
    rank: usize,
    node: usize,
}

impl<M> Clone for Process<M> {
    fn clone(&self) -> Self {
        Self::new(self.lab.clone(), self.rank, self.node)
    }
}

impl<M> Process<M> {
    pub(crate) fn new(lab: Lab<M>, rank: usize, node: usize) -> Self {
        Self { lab, rank, node }
    }

    /// The lab that the process lives in.
    pub fn lab(&self) -> &Lab<M> {
        &self.lab
    }

    /// The machine that the process runs on.
    pub fn machine(&self) -> &M {
        self.lab.machine()
    }

    /// The process's number in the lab.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The node that the process runs on.
    pub fn node(&self) -> usize {
        self.node
    }

    /// Whether the process is a real one, and not one of a simulated cluster.
    pub fn is_real(&self) -> bool {
        self.lab.state().journal.is_some()
    }

    /// The latest call, with the number of that use.
    pub fn last_call(&self) -> Option<(&'static str, u64)> {
        self.lab.state().last_call(self.rank)
    }

    /// Whether the process still runs.
    pub fn status(&self) -> Status {
        self.lab.state().processes[self.rank].status
    }

    /// Freezes or kills the process, as a fault would.
    pub fn stop(&self, status: Status) {
        self.lab.state().processes[self.rank].status = status;
    }

    /// Counts a call and applies the fault plan. On `Err`, the fake must fail with that status and do nothing else. The
    /// exception is a call that releases a resource: it still releases it, because the caller has done its part.
    ///
    /// A process that hangs or crashes cannot be stopped in the middle of a poll. So each of its later calls fails
    /// without being recorded, and the lab's owner never runs the process again.
    pub fn enter(&self, call: &Call) -> Result<(), Injected> {
        State::enter(self.lab.state(), self.rank, call)
    }

    /// Shows the journal, if there is one, the arguments of a C function that this thread is about to
    /// [enter](Self::enter).
    pub fn show_arguments(&self, call: &'static str, arguments: &[(&'static str, &dyn Any)]) {
        let journal = self.lab.state().journal.clone();
        journal.inspect(|journal| journal.arguments(call, arguments));
    }

    /// Whether the bytes that this call is about to move must be damaged, with [`Process::flip`].
    ///
    /// Call this only when there are bytes to move. A `corrupt` fault on a use that moved nothing waits for the next
    /// use that moves some.
    pub fn must_corrupt(&self, call: &Call) -> bool {
        self.lab.state().must_corrupt(self.rank, call)
    }

    /// Flips the top bit of the middle byte.
    pub fn flip(bytes: &mut [u8]) {
        if let Some(middle) = bytes.get_mut(bytes.len() / 2) {
            *middle ^= 0x80;
        }
    }

    /// Records in the ledger a resource that the latest call gave out.
    pub fn acquire(&self, kind: &'static str) -> Resource {
        self.lab.state().acquire(self.rank, kind)
    }

    /// Removes a resource from the ledger. Releasing a resource twice is a misuse.
    pub fn release(&self, resource: Resource) {
        self.lab.state().ledger.release(self.rank, resource);
    }

    /// Whether a resource is still held. If not, this use of it is a misuse.
    pub fn check(&self, resource: Resource) -> bool {
        self.lab.state().ledger.check(self.rank, resource)
    }

    /// Records that the caller broke a seam's contract.
    pub fn misuse(&self, message: impl Display) {
        let state = &mut *self.lab.state();
        if state.processes[self.rank].status == Status::Running {
            state.ledger.misuse(self.rank, message.to_string());
        }
    }

    /// Records that the caller asked for something that the fake does not model. In a test that is a misuse.
    pub fn unmodelled(&self, what: impl Display) {
        let journal = self.lab.state().journal.clone();
        match journal {
            Some(journal) => journal.unmodelled(&what.to_string()),
            None => self.misuse(format_args!("{what} is not modelled")),
        }
    }

    /// The process's own time, which is ahead of the lab's while a delayed call holds it.
    pub fn now(&self) -> Duration {
        self.lab.state().now(self.rank)
    }

    /// Asks to be run at `time`, whatever happens before.
    pub fn wake_at(&self, time: Duration) {
        self.lab.wake(self.rank, time);
    }

    /// Asks for the process to be run at `time`. The alarm is cancelled if the process runs earlier, so a process that
    /// still needs the alarm must set it again.
    pub fn set_alarm(&self, time: Duration) {
        self.lab.state().scheduler.set_alarm(self.rank, time);
    }

    /// Holds up all that this process's node sends to other nodes or is sent by them, from now on and for this long.
    pub fn cut_link(&self, span: Duration) {
        let until = self.now() + span;
        self.lab.state().cuts.entry(self.node).and_modify(|end| *end = until.max(*end)).or_insert(until);
    }

    /// When something arrives at a rank that would have arrived at `time` if no link had been cut.
    pub fn past_cuts(&self, rank: usize, time: Duration) -> Duration {
        let state = self.lab.state();
        let nodes = Some([self.node, state.processes[rank].node]).filter(|[own, other]| own != other);
        nodes.iter().flatten().filter_map(|node| state.cuts.get(node).copied()).fold(time, Duration::max)
    }

    /// A number that the lab's seed decides.
    pub fn random(&self, range: impl RangeBounds<u64>) -> u64 {
        self.lab.state().random.u64(range)
    }

    /// True about once in `odds` times.
    pub fn one_in(&self, odds: u64) -> bool {
        self.random(..odds) == 0
    }

    /// A moment between `shortest` and `longest` from now.
    pub fn soon(&self, shortest: Duration, longest: Duration) -> Duration {
        self.now() + Duration::from_nanos(self.random(shortest.as_nanos() as u64..=longest.as_nanos() as u64))
    }
}
