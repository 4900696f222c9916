//! Faults in real code, where a delay sleeps and a crash kills.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_fake_lab::{Call, Effect, Fault, Journal, Lab, Process};

use crate::{Function, Notice};

/// A process that applies `faults`, which are all for its rank, and tells the launcher of each one that fires.
///
/// With `counts` the launcher also hears of every operation, and of the first use of any other call. `on_fired` is given
/// each fault when it first fires.
pub fn real_process(faults: Vec<Fault>, counts: bool, on_fired: fn(&Fault)) -> Process<()> {
    let planned: Vec<_> = faults.iter().map(|fault| Fault::new(fault.call, fault.effect).at(fault.uses)).collect();
    let (uses, fired) = Default::default();
    let lab = Lab::reporting_to((), Arc::new(Reporter { faults, counts, on_fired, uses, fired }));
    planned.into_iter().for_each(|fault| lab.plan(fault));
    lab.spawn(0)
}

struct Reporter {
    faults: Vec<Fault>,
    counts: bool,
    on_fired: fn(&Fault),
    uses: Mutex<BTreeMap<&'static str, u64>>,
    fired: Mutex<BTreeSet<usize>>,
}

impl Journal for Reporter {
    fn count(&self, call: &Call) -> u64 {
        let nth = *self.uses.lock().entry(call.name()).and_modify(|uses| *uses += 1).or_insert(1);
        if self.counts && (nth == 1 || Function::named(call.name()).is_operation()) {
            Notice::Used(call.name().to_owned(), nth).send();
        }
        nth
    }

    fn fired(&self, position: usize) {
        let fault = &self.faults[position];
        if self.fired.lock().insert(position) {
            Notice::Fired(fault.to_string()).send();
            if matches!(fault.effect, Effect::Crash | Effect::Hang) {
                Notice::Stopping { is_crash: fault.effect == Effect::Crash }.send();
            }
            (self.on_fired)(fault);
        }
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}
