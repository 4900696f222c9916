//! One process of a lab, as the fakes that serve it see it.

use std::fmt::Display;
use std::ops::RangeBounds;
use std::time::Duration;

use crate::lab::State;
use crate::{Call, Effect, Entry, Event, Injected, Lab, Machine, Resource};

/// Whether a process still runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// It does.
    #[default]
    Running,
    /// It is frozen. What it holds stays open, even when its values are dropped.
    Hung,
    /// It is dead. The system closes what it held.
    Crashed,
}

/// The handle through which fakes count calls, book resources, tell the time and draw lots.
#[derive(Clone)]
pub struct Process {
    lab: Lab,
    rank: usize,
    node: usize,
}

impl Process {
    pub(crate) fn new(lab: Lab, rank: usize, node: usize) -> Self {
        Self { lab, rank, node }
    }

    /// The lab that it lives in.
    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// The machine that it runs on.
    pub fn machine(&self) -> &Machine {
        self.lab.machine()
    }

    /// Its number in the lab.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The node that it runs on.
    pub fn node(&self) -> usize {
        self.node
    }

    /// Whether it still runs.
    pub fn status(&self) -> Status {
        self.lab.state().processes[self.rank].status
    }

    /// Freezes or kills it, as a fault would.
    pub fn stop(&self, status: Status) {
        self.lab.state().processes[self.rank].status = status;
    }

    /// Counts a call and applies the fault plan. On `Err` the fake fails with that status and does nothing else,
    /// except that a call which releases something still releases it: the caller has done its part.
    ///
    /// A process that hangs or crashes cannot be stopped in the middle of a poll. So from then on each of its calls
    /// fails without a trace, and its owner never runs it again.
    pub fn enter(&self, call: &Call) -> Result<(), Injected> {
        if let Some(outside) = self.lab.outside() {
            return self.enter_outside(outside, call);
        }
        let state = &mut *self.lab.state();
        let usual = Injected { status: call.usual_status() };
        let time = now(state, self.rank);
        let record = &mut state.processes[self.rank];
        if record.status != Status::Running {
            return Err(usual);
        }
        let nth = record.counts.add(call);
        let mut event = Event { time, rank: self.rank, call: call.name(), nth, effect: None };
        record.last_call = Some((event.call, event.nth));

        let mut verdict = Ok(());
        for (position, planned) in state.plan.iter_mut().enumerate() {
            if verdict.is_err() || !planned.fault.strikes(call, self.rank, event.nth) {
                continue;
            }
            event.effect = Some(planned.fault.effect);
            if planned.fault.effect != Effect::Corrupt {
                planned.strike(self.rank);
            }
            match planned.fault.effect {
                Effect::Error(status) => verdict = Err(status.map_or(usual, |status| Injected { status })),
                Effect::Delay(delay) => record.busy_until = record.busy_until.max(time) + delay,
                Effect::Hang => (record.status, verdict) = (Status::Hung, Err(usual)),
                Effect::Crash => (record.status, verdict) = (Status::Crashed, Err(usual)),
                Effect::Corrupt if record.corruptions.contains(&position) => {}
                Effect::Corrupt => record.corruptions.push(position),
            }
        }
        state.trace.record(event, call);
        verdict
    }

    /// Whether the bytes that this call is about to move must be damaged, with [`Process::flip`].
    ///
    /// Ask only when there are some: a corruption that struck a use which moved nothing waits for the next that does.
    pub fn must_corrupt(&self, call: &Call) -> bool {
        let State { plan, processes, .. } = &mut *self.lab.state();
        let waiting = &mut processes[self.rank].corruptions;
        let due = waiting.extract_if(.., |&mut position| plan[position].fault.call.name() == call.name());
        let due: Vec<usize> = due.collect();
        due.iter().for_each(|&position| plan[position].strike(self.rank));
        if let Some(outside) = self.lab.outside() {
            due.iter().for_each(|&position| outside.fired(position));
        }
        !due.is_empty()
    }

    /// Flips the top bit of the middle byte.
    pub fn flip(bytes: &mut [u8]) {
        if let Some(middle) = bytes.get_mut(bytes.len() / 2) {
            *middle ^= 0x80;
        }
    }

    /// Books something that the latest call gave out.
    pub fn acquire(&self, kind: &'static str) -> Resource {
        let state = &mut *self.lab.state();
        state.ledger.acquire(Entry { rank: self.rank, kind, origin: state.processes[self.rank].last_call })
    }

    /// Takes it back. A second time is a misuse.
    pub fn release(&self, resource: Resource) {
        self.lab.state().ledger.release(self.rank, resource);
    }

    /// Whether it is still held. If not, this use of it is a misuse.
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
        match self.lab.outside() {
            Some(outside) => outside.unmodelled(&what.to_string()),
            None => self.misuse(format_args!("{what} is not modelled")),
        }
    }

    /// Its own time, which is ahead of the lab's while a delayed call holds it.
    pub fn now(&self) -> Duration {
        now(&self.lab.state(), self.rank)
    }

    /// Asks to be run at `time`, whatever happens before.
    pub fn wake_at(&self, time: Duration) {
        self.lab.wake(self.rank, time);
    }

    /// Asks to be run at `time`, unless it runs before; it then asks again if it still cares.
    pub fn set_alarm(&self, time: Duration) {
        self.lab.state().timeline.set_alarm(self.rank, time);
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

fn now(state: &State, rank: usize) -> Duration {
    state.timeline.now.max(state.processes[rank].busy_until)
}
