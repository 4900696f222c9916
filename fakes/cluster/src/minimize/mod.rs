//! Cuts a failing scenario down to a small one that fails in the same way.
//!
//! It tries smaller scenarios one after another, and keeps each that still fails. Any change moves every later event of a run,
//! so a smaller scenario gets several seeds, and its faults are also tried at earlier uses.

mod ranks;
mod steps;

use std::time::{Duration, Instant};

use fastrand::Rng;
use rayon::prelude::*;
use ringlab_fake_machine::Uses;

use crate::{Device, Network, Report, Scenario, Simulation};

/// How many runs each smaller scenario gets, round by round. The later rounds are for failures that few seeds show.
const TRIES: [u64; 3] = [2, 12, 64];

/// Gives scenarios that are smaller in one respect, the smallest first.
type Pass = fn(&Scenario) -> Vec<Scenario>;

const PASSES: [Pass; 7] = [
    steps::with_little_data,
    ranks::with_fewer,
    steps::with_fewer,
    with_fewer_faults,
    steps::simplified,
    with_fewer_settings,
    steps::with_less_data,
];

/// A scenario, and the report of a run in which it fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Minimized {
    /// The scenario.
    pub scenario: Scenario,
    /// The report, which has the seed.
    pub report: Report,
}

impl Minimized {
    /// Cuts down the scenario whose run gave `report`, until nothing more can go or `limit` has passed.
    pub fn of(scenario: &Scenario, report: &Report, limit: Duration) -> Self {
        let (mut best, deadline) =
            (Self { scenario: scenario.clone(), report: report.clone() }, Instant::now() + limit);
        best.scenario.fixed_size = None;
        for tries in TRIES {
            while PASSES.into_iter().fold(false, |has_shrunk, pass| best.apply(pass, tries, deadline) | has_shrunk) {}
        }
        best
    }

    /// How many steps the scenario lists, at any depth.
    pub fn steps(&self) -> usize {
        steps::count(&self.scenario.before_init) + steps::count(&self.scenario.steps)
    }

    /// Takes what one pass offers for as long as it still fails, and says whether there was anything.
    fn apply(&mut self, pass: Pass, tries: u64, deadline: Instant) -> bool {
        let attempts = |smaller: &Scenario| {
            let is_in_time = |_: &u64| Instant::now() < deadline;
            (0..tries).into_par_iter().filter(is_in_time).find_map_first(|number| self.attempt(smaller, number))
        };
        let Some(smaller) = pass(&self.scenario).iter().find_map(attempts) else { return false };
        *self = smaller;
        self.apply(pass, tries, deadline);
        true
    }

    fn attempt(&self, smaller: &Scenario, number: u64) -> Option<Self> {
        let (mut scenario, mut random) = (smaller.clone(), Rng::with_seed(number));
        for fault in
            scenario.faults.iter_mut().chain(&mut scenario.optional_faults).filter(|_| !number.is_multiple_of(4))
        {
            if let Uses::Only(nth) | Uses::From(nth) = &mut fault.uses {
                *nth = random.u64(1..=(*nth).max(1));
            }
        }
        let report = Simulation::new(&scenario, self.report.seed.wrapping_add(number)).run().ok()?;
        // Leaving out one side of a call makes a hang too, but not one in a call that all its ranks have made.
        let way = |report: &Report| (report.symptom(), report.waits.iter().any(|wait| wait.is_matched));
        (way(&report) == way(&self.report)).then_some(Self { scenario, report })
    }
}

/// A copy with one change.
fn changed(scenario: &Scenario, change: impl FnOnce(&mut Scenario)) -> Scenario {
    let mut copy = scenario.clone();
    change(&mut copy);
    copy
}

fn with_fewer_faults(scenario: &Scenario) -> Vec<Scenario> {
    let planned = (0..scenario.faults.len()).map(|index| changed(scenario, |it| _ = it.faults.remove(index)));
    let optional =
        (0..scenario.optional_faults.len()).map(|index| changed(scenario, |it| _ = it.optional_faults.remove(index)));
    planned.chain(optional).collect()
}

fn with_fewer_settings(scenario: &Scenario) -> Vec<Scenario> {
    let unset = |name: &String| changed(scenario, |it| _ = it.environment.remove(name));
    let mut smaller: Vec<_> = scenario.environment.keys().map(unset).collect();
    let simpler_devices = [Device::Host, Device::Gpu].into_iter().take_while(|&device| device != scenario.device);
    smaller.extend(simpler_devices.map(|device| changed(scenario, |it| it.device = device)));
    smaller.extend(
        (scenario.network != Network::default()).then(|| changed(scenario, |it| it.network = Network::default())),
    );
    smaller.extend((!scenario.must_log.is_empty()).then(|| changed(scenario, |it| it.must_log.clear())));
    smaller
}
