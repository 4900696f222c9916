//! Generates the `random` scenario, in which the seed picks everything.
//!
//! Each seed first picks a [`Focus`], and its own subset of the features and of the disturbances. A run that has few of them uses those few
//! often and in many orders, which a run with all of them never would.

mod cluster;
mod disturbances;
mod focus;
mod steps;

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use ringlab_input::Invalid;
use ringlab_schedule::Collective;

use self::focus::Focus;
use self::steps::Feature;
use super::{Options, Scenario, Step};

/// Most bugs show with little data, and a run's time grows with it.
const BYTES_MAX: [u64; 8] = [256, 256, 4 << 10, 4 << 10, 4 << 10, 16 << 10, 16 << 10, 64 << 10];
const BYTES_MAX_RARE: (u8, u64) = (32, 512 << 10);
/// No call is larger than this many FIFO buffers. A larger call would only wrap round the FIFO more often.
const WRAPS_MAX: u64 = 16;

pub(super) fn scenario(options: &Options, seed: u64) -> Result<Scenario, Invalid> {
    // The lab's generator uses the seed as it is, so this generator inverts the seed to get different numbers.
    let (random, collective) = (Rng::with_seed(!seed), options.collective);
    let (focus, features, named) = (Focus::Mixed, Vec::new(), Vec::new());
    let mut generator = Generator { random, collective, focus, features, bytes_max: 0, named };
    generator.focus = if collective.is_some() { Focus::Mixed } else { generator.pick_by_share(&Focus::SHARES) };
    generator.features = generator.some_of(Feature::ALL, 2);
    let mut scenario = options.apply(generator.cluster(options.device))?;
    let buffer_bytes = scenario.environment.get("NCCL_BUFFSIZE").and_then(|text| text.parse::<u64>().ok());
    let focus = generator.focus;
    let bytes_max = match focus {
        Focus::Mixed if generator.one_in(BYTES_MAX_RARE.0) => BYTES_MAX_RARE.1,
        Focus::Mixed => generator.pick(&BYTES_MAX),
        _ => BYTES_MAX[0],
    };
    generator.bytes_max =
        options.bytes.unwrap_or(bytes_max.min(buffer_bytes.unwrap_or(u64::MAX).saturating_mul(WRAPS_MAX)));
    generator.work(&mut scenario);
    options.check_memory_limits(&scenario)?;
    // If the user gave a fault, no other disturbance is added, because it could keep that fault from firing.
    if options.faults.is_empty() {
        generator.disturb(&mut scenario, seed)?;
        options.check_memory_limits(&scenario)?;
    }
    Ok(scenario)
}

struct Generator {
    random: Rng,
    collective: Option<Collective>,
    focus: Focus,
    features: Vec<Feature>,
    bytes_max: u64,
    /// The names of the live communicators other than the world communicator.
    named: Vec<String>,
}

impl Generator {
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn pick_by_share<T: Clone>(&mut self, choices: &[(T, usize)]) -> T {
        self.pick(&Vec::from_iter(
            choices.iter().flat_map(|(choice, share)| std::iter::repeat_n(choice.clone(), *share)),
        ))
    }

    /// Picks a number from `range`, with every order of magnitude equally likely.
    fn spread(&mut self, range: RangeInclusive<u64>) -> u64 {
        let bits = |value: u64| value.max(1).ilog2();
        let low = 1_u64 << self.random.u32(bits(*range.start())..=bits(*range.end()));
        self.random.u64(low..2 * low).clamp(*range.start(), *range.end())
    }

    fn time(&mut self) -> Duration {
        Duration::from_micros(self.spread(1..=20_000))
    }

    /// Takes each choice once in `odds` times.
    fn some_of<T>(&mut self, choices: impl IntoIterator<Item = T>, odds: u8) -> Vec<T> {
        choices.into_iter().filter(|_| self.one_in(odds)).collect()
    }

    /// Whether the seed has a feature, and uses it this time.
    fn uses(&mut self, feature: Feature, odds: u8) -> bool {
        self.features.contains(&feature) && self.one_in(odds)
    }

    fn insert(&mut self, scenario: &mut Scenario, steps: impl IntoIterator<Item = Step>) {
        let position = self.random.usize(..=scenario.steps.len());
        scenario.steps.splice(position..position, steps);
    }
}
