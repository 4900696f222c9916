//! A lab whose one process is a real one.

use std::time::Duration;

use crate::{Call, Effect, Injected, Process, Resource};

/// The books of a run of real processes, which lie outside each of them and so outlive a crash.
pub trait Outside: Send + Sync {
    /// Counts a call of this process's rank, and says which use of it that is.
    fn count(&self, call: &Call) -> u64;
    /// The fault at this position of the plan has taken effect.
    fn fired(&self, position: usize);
    /// The calling thread's latest call has given something out.
    fn acquired(&self, resource: Resource, kind: &'static str);
    /// It has been taken back.
    fn released(&self, resource: Resource);
    /// The process has broken a seam's contract.
    fn misuse(&self, message: &str);
    /// It has asked for something that no fake models.
    fn unmodelled(&self, what: &str);
    /// The time, on a clock that all processes share.
    fn now(&self) -> Duration;
    /// Ends the process at once.
    fn crash(&self) -> !;
}

impl Process {
    /// [`Process::enter`] in real time. A hang holds only the calling thread, as a call that is stuck in a driver does.
    pub(crate) fn enter_outside(&self, outside: &dyn Outside, call: &Call) -> Result<(), Injected> {
        let (nth, mut delay, mut ending) = (outside.count(call), Duration::ZERO, None);
        let mut guard = self.lab().state();
        let state = &mut *guard;
        state.timeline.now = outside.now();
        let corruptions = &mut state.processes[self.rank()].corruptions;
        for (position, planned) in state.plan.iter().enumerate() {
            if ending.is_some() || !planned.fault.strikes(call, self.rank(), nth) {
                continue;
            }
            match planned.fault.effect {
                Effect::Corrupt if corruptions.contains(&position) => {}
                Effect::Corrupt => corruptions.push(position),
                Effect::Delay(more) => delay += more,
                effect => ending = Some(effect),
            }
            if planned.fault.effect != Effect::Corrupt {
                outside.fired(position);
            }
        }
        drop(guard);
        std::thread::sleep(delay);
        match ending {
            Some(Effect::Error(status)) => Err(Injected { status: status.unwrap_or(call.usual_status()) }),
            Some(Effect::Crash) => outside.crash(),
            Some(_) => loop {
                std::thread::park();
            },
            None => Ok(()),
        }
    }
}
