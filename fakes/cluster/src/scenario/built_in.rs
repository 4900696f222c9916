//! The scenarios that need no file.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use ringlab_fake_machine::Machine;
use ringlab_input::Invalid;
use ringlab_reduce::DataType;
use ringlab_schedule::Collective;

use super::{Action, Ending, Kind, NODES_DEFAULT, Options, Peer, Ranks, Scenario, Split, Step, Transfer, random};

const BYTES_DEFAULT: u64 = 128 << 10;

/// A scenario that needs no file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuiltIn {
    /// Every collective, or the one given.
    #[default]
    Collectives,
    /// One rank aborts in the middle of a run.
    Abort,
    /// Collectives on split communicators.
    Split,
    /// One rank passes another count.
    Mismatch,
    /// The seed also picks the cluster, the work and the faults.
    Random,
}

impl BuiltIn {
    /// Every built-in scenario.
    pub const ALL: [Self; 5] = [Self::Collectives, Self::Abort, Self::Split, Self::Mismatch, Self::Random];

    /// The scenario's name on the command line.
    pub fn name(self) -> &'static str {
        ["collectives", "abort", "split", "mismatch", "random"][self as usize]
    }

    /// A one-line description of the scenario.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Collectives => "init, every collective or the one given, destroy",
            Self::Abort => "one rank aborts in the middle of a collective, and the others must name it",
            Self::Split => "collectives on halves of the cluster, on parts of those, and on the whole again",
            Self::Mismatch => "one rank passes another count, and every rank must name both sides",
            Self::Random => "the seed also picks the cluster, its settings, the work and the faults",
        }
    }

    pub(super) fn scenario(self, options: &Options, seed: u64) -> Result<Scenario, Invalid> {
        static MACHINE: LazyLock<Arc<Machine>> = LazyLock::new(Arc::default);
        let steps = match self {
            Self::Collectives => collectives,
            Self::Abort => abort,
            Self::Split => split,
            Self::Mismatch => mismatch,
            Self::Random => return random::scenario(options, seed),
        };
        let mut scenario = options.apply(Scenario::new(MACHINE.clone(), NODES_DEFAULT))?;
        if self == Self::Mismatch && scenario.ranks() < 2 {
            return Err(Invalid::new("it takes at least 2 ranks to disagree"));
        }
        scenario.steps = steps(options, scenario.ranks(), &mut Rng::with_seed(seed));
        options.check_memory_limits(&scenario)?;
        Ok(scenario)
    }
}

/// A collective on fully random integers, with sum as its reduction, so that any flipped bit shows in the result.
fn plain(collective: Collective, options: &Options) -> Transfer {
    let bytes = options.bytes.unwrap_or(BYTES_DEFAULT);
    Transfer::collective(collective).bytes(bytes).of(if bytes.is_multiple_of(4) { DataType::I32 } else { DataType::U8 })
}

fn chosen(options: &Options) -> Transfer {
    plain(options.collective.unwrap_or(Collective::AllReduce), options)
}

fn collectives(options: &Options, ranks: usize, random: &mut Rng) -> Vec<Step> {
    let mut rooted = |transfer: Transfer| match transfer.kind.has_root() {
        true => Step::new(transfer.peer(Peer::Rank(random.usize(..ranks)))),
        false => Step::new(transfer),
    };
    if options.collective.is_some() {
        return vec![rooted(chosen(options))];
    }
    let sum = chosen(options);
    let extras = [Transfer { kind: Kind::AllToAllV, ..sum }, sum.of(DataType::F32).inexact().in_place()];
    Collective::ALL.map(|collective| plain(collective, options)).into_iter().chain(extras).map(&mut rooted).collect()
}

fn abort(options: &Options, ranks: usize, random: &mut Rng) -> Vec<Step> {
    let (aborting_rank, after) = (random.usize(..ranks), Duration::from_micros(random.u64(1..200)));
    vec![
        Step::new(chosen(options)),
        Step::new(Action::End(Ending::Abort, Some(after))).on(aborting_rank),
        Step::new(chosen(options)).times(3),
        // This step aborts the rank if the collectives finished before the delayed abort was due.
        Step::new(Action::End(Ending::Abort, None)).on(aborting_rank),
    ]
}

fn split(options: &Options, ranks: usize, _: &mut Rng) -> Vec<Step> {
    let work = Step::new(chosen(options));
    let inner = Step::new(Split::new(3, [work.clone()]));
    let mut steps = vec![work.clone(), Split::new(2, [work.clone(), inner, work.clone()]).reversed().into()];
    steps.extend((ranks > 1).then(|| Step::new(Split::new(1, [work.clone()])).on(Ranks::except(0))));
    steps.push(work);
    steps
}

/// One rank passes another count: slightly smaller, or so much smaller that the rank would pick another algorithm.
fn mismatch(options: &Options, ranks: usize, random: &mut Rng) -> Vec<Step> {
    let (usual, odd) = (chosen(options), random.usize(..ranks));
    let count = usual.count_on(ranks);
    let other = match count {
        0..=2 => count + 1,
        _ if random.bool() => count - 2,
        _ => count.div_ceil(80),
    };
    vec![Step::new(usual), Step::new(usual.count(other)).on(odd), Step::new(usual).on(Ranks::except(odd))]
}
