//! The fault plan, and the one place that decides what it does to a call.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Call, Effect, Fault, Injected, Journal};

#[derive(Default)]
pub(crate) struct Plan(pub(crate) Vec<Planned>);

pub(crate) struct Planned {
    pub(crate) fault: Fault,
    /// How often the fault has struck each rank.
    pub(crate) strikes: BTreeMap<usize, u64>,
    /// The ranks on which the fault is a corruption that waits for its call to move some bytes.
    corrupts: Vec<usize>,
}

/// What the plan does to one use of a call.
#[derive(Default)]
pub(crate) struct Strike {
    /// The sum of the delays.
    pub(crate) delay: Duration,
    /// The effect of the last fault that counts. After an error, a hang or a crash, no further one does.
    pub(crate) effect: Option<Effect>,
}

impl Plan {
    pub(crate) fn add(&mut self, fault: Fault) {
        self.0.push(Planned { fault, strikes: BTreeMap::new(), corrupts: Vec::new() });
    }

    #[inline]
    pub(crate) fn apply(&mut self, call: &Call, rank: usize, nth: u64, journal: Option<&dyn Journal>) -> Strike {
        let mut strike = Strike::default();
        for (position, planned) in self.0.iter_mut().enumerate().filter(|(_, it)| it.fault.strikes(call, rank, nth)) {
            strike.effect = Some(planned.fault.effect);
            match planned.fault.effect {
                Effect::Corrupt if planned.corrupts.contains(&rank) => {}
                Effect::Corrupt => planned.corrupts.push(rank),
                Effect::Delay(delay) => {
                    planned.fire(position, rank, journal);
                    strike.delay += delay;
                }
                Effect::Error(_) | Effect::Hang | Effect::Crash => {
                    planned.fire(position, rank, journal);
                    break;
                }
            }
        }
        strike
    }

    /// Fires the corruptions that wait for this call, and says whether there were any.
    pub(crate) fn corrupt(&mut self, call: &Call, rank: usize, journal: Option<&dyn Journal>) -> bool {
        let mut is_due = false;
        for (position, planned) in self.0.iter_mut().enumerate() {
            if planned.corrupts.contains(&rank) && planned.fault.call.name() == call.name() {
                planned.corrupts.retain(|&other| other != rank);
                planned.fire(position, rank, journal);
                is_due = true;
            }
        }
        is_due
    }
}

impl Planned {
    fn fire(&mut self, position: usize, rank: usize, journal: Option<&dyn Journal>) {
        *self.strikes.entry(rank).or_default() += 1;
        journal.inspect(|journal| journal.fired(position));
    }
}

impl Strike {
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
