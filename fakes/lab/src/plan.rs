//! The fault plan, and the one place that decides what it does to a call.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Call, Effect, Fault, Injected, Journal};

#[derive(Default)]
pub(crate) struct Plan(pub(crate) Vec<Planned>);

pub(crate) struct Planned {
    pub(crate) fault: Fault,
    /// How often the fault has fired on each rank.
    pub(crate) fire_counts: BTreeMap<usize, u64>,
    /// The ranks on which this `corrupt` fault has matched, and is waiting for its call to move some bytes.
    pending_corruptions: Vec<usize>,
}

/// The combined effect of the planned faults on one use of a call.
#[derive(Default)]
pub(crate) struct AppliedFaults {
    /// The sum of the delays.
    pub(crate) delay: Duration,
    /// The effect of the last fault that was applied. No further fault is applied after an error, a hang or a crash.
    pub(crate) effect: Option<Effect>,
}

impl Plan {
    pub(crate) fn add(&mut self, fault: Fault) {
        self.0.push(Planned { fault, fire_counts: BTreeMap::new(), pending_corruptions: Vec::new() });
    }

    #[inline]
    pub(crate) fn apply(&mut self, call: &Call, rank: usize, nth: u64, journal: Option<&dyn Journal>) -> AppliedFaults {
        let mut applied = AppliedFaults::default();
        for (position, planned) in self.0.iter_mut().enumerate().filter(|(_, it)| it.fault.applies_to(call, rank, nth))
        {
            applied.effect = Some(planned.fault.effect);
            match planned.fault.effect {
                Effect::Corrupt if planned.pending_corruptions.contains(&rank) => {}
                Effect::Corrupt => planned.pending_corruptions.push(rank),
                Effect::Delay(delay) => {
                    planned.fire(position, rank, journal);
                    applied.delay += delay;
                }
                Effect::Error(_) | Effect::Hang | Effect::Crash => {
                    planned.fire(position, rank, journal);
                    break;
                }
            }
        }
        applied
    }

    /// Fires the corruptions that wait for this call, and says whether there were any.
    pub(crate) fn corrupt(&mut self, call: &Call, rank: usize, journal: Option<&dyn Journal>) -> bool {
        let mut is_due = false;
        for (position, planned) in self.0.iter_mut().enumerate() {
            if planned.pending_corruptions.contains(&rank) && planned.fault.call.name() == call.name() {
                planned.pending_corruptions.retain(|&other| other != rank);
                planned.fire(position, rank, journal);
                is_due = true;
            }
        }
        is_due
    }
}

impl Planned {
    fn fire(&mut self, position: usize, rank: usize, journal: Option<&dyn Journal>) {
        *self.fire_counts.entry(rank).or_default() += 1;
        journal.inspect(|journal| journal.fired(position));
    }
}

impl AppliedFaults {
    /// The result of the call, if it returns.
    #[inline]
    pub(crate) fn result(&self, call: &Call) -> Result<(), Injected> {
        match self.effect {
            Some(Effect::Error(Some(status))) => Err(Injected { status }),
            Some(Effect::Error(None) | Effect::Hang | Effect::Crash) => Err(Injected { status: call.usual_status() }),
            Some(Effect::Delay(_) | Effect::Corrupt) | None => Ok(()),
        }
    }
}
