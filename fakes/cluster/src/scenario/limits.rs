//! Whether a scenario makes sense on its cluster, and what it asks of a rank.

use std::collections::BTreeSet;

use ringlab_input::{Invalid, Size, Span, quoted};
use ringlab_schedule::Collective;

use super::{Action, Kind, Peer, Scenario, Split, Step, Transfer};

/// The most nodes in a scenario.
pub const NODES_MAX: usize = 8192;
/// The most ranks in a scenario.
pub const RANKS_MAX: usize = 65_536;
/// The largest buffer of a rank.
pub const BYTES_MAX: u64 = 1 << 40;
/// The most steps that a rank takes, with repeats and the members of groups counted.
const STEPS_MAX: u64 = 1_000_000;
/// The most faults. Each is consulted on every seam call.
const FAULTS_MAX: usize = 1000;
/// The most splits as they are written, and the deepest nesting of them. Checking each takes a pass over the ranks.
const SPLITS_MAX: usize = 1000;
const SPLIT_DEPTH_MAX: usize = 6;
const TIME_MAX: Span = Span(std::time::Duration::from_secs(86_400));

/// Where a step stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeInit,
    Communicator,
    Group,
}

/// What some steps ask of one rank, at most.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    steps: u64,
    /// The buffers of the largest call.
    pub(crate) buffer_bytes: u64,
    /// The buffers of all calls, which bounds how far the slots of its connections are ever touched.
    pub(super) moved_bytes: u64,
    pub(super) peers: u64,
}

impl Scenario {
    /// Refuses a scenario that is past a limit, or that names a rank which its cluster lacks.
    pub fn check(&self) -> Result<(), Invalid> {
        self.demand().map(drop)
    }

    pub(crate) fn demand(&self) -> Result<Demand, Invalid> {
        self.check_cluster()?;
        let (ranks, faults) = (self.ranks(), || self.faults.iter().chain(&self.optional_faults));
        require(faults().count() <= FAULTS_MAX, || format!("too many faults: the limit is {FAULTS_MAX}"))?;
        for fault in faults() {
            let refuse = |why: Invalid| Invalid::new(format_args!("fault {}: {why}", quoted(&fault.to_string())));
            exists(fault.rank.unwrap_or(0), ranks).map_err(refuse)?;
        }
        let splits = count_splits(&self.steps, 0)?;
        require(splits <= SPLITS_MAX, || format!("{splits} splits are too many: the limit is {SPLITS_MAX}"))?;
        demand_of(&self.before_init, ranks, Place::BeforeInit)?;
        demand_of(&self.steps, ranks, Place::Communicator)
    }

    pub(super) fn check_cluster(&self) -> Result<(), Invalid> {
        let (nodes, ranks) = (self.nodes, self.ranks());
        require(nodes > 0, || "a cluster needs at least 1 node".to_owned())?;
        require(nodes <= NODES_MAX, || format!("{nodes} nodes are too many: the limit is {NODES_MAX}"))?;
        require(ranks > 0, || format!("the machine {} has no GPU, and so no rank", quoted(&self.machine.name)))?;
        require(ranks <= RANKS_MAX, || format!("{ranks} ranks are too many: the limit is {RANKS_MAX}"))
    }
}

pub(super) fn require(holds: bool, cause: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(cause())) }
}

fn exists(rank: usize, ranks: usize) -> Result<(), Invalid> {
    require(rank < ranks, || format!("there is no rank {rank}: the ranks are 0 to {}", ranks - 1))
}

fn count_splits(steps: &[Step], depth: usize) -> Result<usize, Invalid> {
    require(depth <= SPLIT_DEPTH_MAX, || format!("splits are nested too deeply: the limit is {SPLIT_DEPTH_MAX}"))?;
    let count = |step: &Step| match &step.action {
        Action::Split(split) => count_splits(&split.steps, depth + 1).map(|inner| inner + 1),
        _ => Ok(0),
    };
    steps.iter().map(count).sum()
}

fn demand_of(steps: &[Step], ranks: usize, place: Place) -> Result<Demand, Invalid> {
    steps.iter().try_fold(Demand::default(), |total, step| {
        let add = |one: Demand| {
            let more = |sum: u64, each: u64| sum.saturating_add(each.saturating_mul(step.repeat));
            let together = |sum, each| if place == Place::Group { more(sum, each) } else { sum.max(each) };
            let steps = more(total.steps, one.steps + 1);
            require(steps <= STEPS_MAX, || format!("too many steps, with repeats counted: the limit is {STEPS_MAX}"))?;
            Ok(Demand {
                steps,
                buffer_bytes: together(total.buffer_bytes, one.buffer_bytes),
                moved_bytes: more(total.moved_bytes, one.moved_bytes),
                peers: together(total.peers, one.peers),
            })
        };
        step_demand(step, ranks, place).and_then(add).map_err(|invalid| match (invalid.line(), step.line) {
            (None, Some(line)) => invalid.at_line(line),
            _ => invalid,
        })
    })
}

fn step_demand(step: &Step, ranks: usize, place: Place) -> Result<Demand, Invalid> {
    exists(step.ranks.highest(), ranks)?;
    require(step.repeat > 0, || "`repeat` is at least 1".to_owned())?;
    match (&step.action, place) {
        (Action::Transfer(transfer), Place::Communicator | Place::Group) => transfer_demand(transfer, ranks),
        (_, Place::Group) => Err(Invalid::new("a group holds only collectives, sends, receives and barriers")),
        (Action::Group(steps), Place::Communicator) => demand_of(steps, ranks, Place::Group),
        (Action::Split(split), Place::Communicator) => split_demand(split, step, ranks),
        (Action::Transfer(_) | Action::Group(_) | Action::Split(_), _) => {
            Err(Invalid::new("this needs a communicator, so it belongs in `steps`, not in `before_init`"))
        }
        (Action::Set(_), Place::Communicator) => Err(Invalid::new("`set` belongs in `before_init`")),
        (Action::Idle(time) | Action::End(_, Some(time)), _) if *time > TIME_MAX.0 => {
            Err(Invalid::new(format_args!("{} is too long: the limit is {TIME_MAX}", Span(*time))))
        }
        _ => Ok(Demand::default()),
    }
}

fn transfer_demand(transfer: &Transfer, ranks: usize) -> Result<Demand, Invalid> {
    if let Peer::Rank(peer) = transfer.peer {
        exists(peer, ranks)?;
    }
    let bytes = transfer.bytes_on(ranks);
    require(bytes <= BYTES_MAX, || format!("the buffer is too large: the limit is {}", Size(BYTES_MAX)))?;
    let everyone = matches!(transfer.kind, Kind::AllToAllV | Kind::Collective(Collective::AllToAll));
    Ok(Demand {
        steps: 0,
        buffer_bytes: 2 * bytes,
        moved_bytes: 2 * bytes,
        peers: if everyone { ranks as u64 } else { 1 },
    })
}

/// The steps must make sense on the smallest new communicator, and cost most on the largest.
fn split_demand(split: &Split, step: &Step, ranks: usize) -> Result<Demand, Invalid> {
    require(split.colors > 0, || "`colors` is at least 1".to_owned())?;
    let sizes = split.sizes(&step.ranks, ranks);
    let ends: BTreeSet<_> = sizes.first().into_iter().chain(sizes.last()).collect();
    ends.into_iter().try_fold(Demand::default(), |_, &size| demand_of(&split.steps, size, Place::Communicator))
}
