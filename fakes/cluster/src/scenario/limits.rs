//! Checks that a scenario is valid on its cluster, and computes what it requires of a rank.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_input::{Invalid, Size, Span, quoted, unknown};
use ringlab_reduce::DataType;
use ringlab_schedule::Collective;

use super::{Action, Kind, Op, Peer, Scenario, Step, Transfer};

/// The most nodes in a scenario.
pub const NODES_MAX: usize = 8192;
/// The most ranks in a scenario.
pub const RANKS_MAX: usize = 65_536;
/// The largest buffer that a rank may have, in bytes.
pub const BYTES_MAX: u64 = 1 << 40;
/// The most steps that a rank takes, with repeats and the members of groups counted.
const STEPS_MAX: u64 = 1_000_000;
/// The most faults in a scenario. Every seam call is compared with each fault.
const FAULTS_MAX: usize = 1000;
/// The most splits that a scenario may list, and their deepest nesting. Checking a split takes a pass over the ranks.
const SPLITS_MAX: usize = 1000;
const SPLIT_DEPTH_MAX: usize = 6;
const TIME_MAX: Span = Span(std::time::Duration::from_secs(86_400));

/// The kind of list that a step is in.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeInit,
    Communicator,
    Group,
}

/// For each communicator name, the sizes that the communicator has on different ranks.
pub(super) type NamedCommSizes<'a> = BTreeMap<&'a str, BTreeSet<usize>>;

/// An upper bound on what a list of steps requires of one rank.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requirements {
    steps: u64,
    /// The size of the buffers of the largest call.
    pub(crate) buffer_bytes: u64,
    /// The total size of the buffers of all calls. It bounds how much of the connections' slots is ever touched.
    pub(super) moved_bytes: u64,
    pub(super) peers: u64,
    /// How many named communicators there are, not counting the world communicator.
    pub(super) named_comms: u64,
}

impl Scenario {
    /// Refuses a scenario that is past a limit, or that names a rank which its cluster lacks.
    pub fn check(&self) -> Result<(), Invalid> {
        self.requirements().map(drop)
    }

    pub(crate) fn requirements(&self) -> Result<Requirements, Invalid> {
        self.check_cluster()?;
        let (ranks, faults) = (self.ranks(), || self.faults.iter().chain(&self.optional_faults));
        require(faults().count() <= FAULTS_MAX, || format!("too many faults: the limit is {FAULTS_MAX}"))?;
        for fault in faults() {
            let refuse = |why: Invalid| Invalid::new(format_args!("fault {}: {why}", quoted(&fault.to_string())));
            exists(fault.rank.unwrap_or(0), ranks).map_err(refuse)?;
        }
        let splits = count_splits(&self.steps, 0)?;
        require(splits <= SPLITS_MAX, || format!("{splits} splits are too many: the limit is {SPLITS_MAX}"))?;
        for (_, period) in
            self.steps.iter().filter_map(|step| step.job_ranks.as_ref()).filter(|(_, period)| *period > 0)
        {
            require(ranks.is_multiple_of(*period), || {
                format!("the steps are for a multiple of {period} ranks, not {ranks}")
            })?;
        }
        requirements_of(&self.before_init, ranks, Place::BeforeInit, NamedCommSizes::new())?;
        requirements_of(&self.steps, ranks, Place::Communicator, NamedCommSizes::new())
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
    let count = |step: &Step| match step.children(0) {
        Some((steps, ..)) => count_splits(steps, depth + 1).map(|inner| inner + 1),
        None => Ok(0),
    };
    steps.iter().map(count).sum()
}

fn requirements_of<'a>(
    steps: &'a [Step],
    ranks: usize,
    place: Place,
    mut names: NamedCommSizes<'a>,
) -> Result<Requirements, Invalid> {
    // The buffers of non-blocking calls all exist at once, together with the buffers of later calls.
    let holds_buffers = steps.iter().any(|step| !step.blocking);
    steps.iter().try_fold(Requirements::default(), |total, step| {
        let add = |one: Requirements| {
            let more = |sum: u64, each: u64| sum.saturating_add(each.saturating_mul(step.repeat));
            let together =
                |sum, each| if place == Place::Group || holds_buffers { more(sum, each) } else { sum.max(each) };
            let steps = more(total.steps, one.steps + 1);
            require(steps <= STEPS_MAX, || format!("too many steps, with repeats counted: the limit is {STEPS_MAX}"))?;
            Ok(Requirements {
                steps,
                buffer_bytes: together(total.buffer_bytes, one.buffer_bytes),
                moved_bytes: more(total.moved_bytes, one.moved_bytes),
                peers: together(total.peers, one.peers),
                named_comms: total.named_comms + one.named_comms,
            })
        };
        requirements_on_comm(step, ranks, place, &mut names).and_then(add).map_err(|invalid| {
            match (invalid.line(), step.line) {
                (None, Some(line)) => invalid.at_line(line),
                _ => invalid,
            }
        })
    })
}

/// Computes a step's requirements on the communicator that it names, if any. If the step creates a named communicator,
/// the name is added to `names`.
fn requirements_on_comm<'a>(
    step: &'a Step,
    ranks: usize,
    place: Place,
    names: &mut NamedCommSizes<'a>,
) -> Result<Requirements, Invalid> {
    let sizes = match &step.comm {
        Some(name) => {
            names.get(name.as_str()).cloned().ok_or_else(|| unknown("communicator", name, names.keys().copied()))?
        }
        None => BTreeSet::from([ranks]),
    };
    let mut requirements = on_each(&sizes, |size| step_requirements(step, size, place, names))?;
    if let Some((_, Some(name), _)) = step.children(0) {
        let sizes = sizes.iter().filter_map(|&size| step.children(size)).flat_map(|(.., sizes)| sizes).collect();
        let is_new = names.insert(name, sizes).is_none() && step.repeat == 1;
        require(is_new, || format!("the name {} is given to more than one communicator", quoted(name)))?;
        requirements.named_comms += 1;
    }
    Ok(requirements)
}

/// Validates steps on the smallest and the largest of `sizes`, and returns the requirements on the largest, where they
/// are highest.
fn on_each(
    sizes: &BTreeSet<usize>,
    requirements: impl Fn(usize) -> Result<Requirements, Invalid>,
) -> Result<Requirements, Invalid> {
    let ends: BTreeSet<_> = sizes.first().into_iter().chain(sizes.last()).collect();
    ends.into_iter().try_fold(Requirements::default(), |_, &size| requirements(size))
}

fn step_requirements<'a>(
    step: &'a Step,
    ranks: usize,
    place: Place,
    names: &NamedCommSizes<'a>,
) -> Result<Requirements, Invalid> {
    exists(step.ranks.highest(), ranks)?;
    if let Some((job_ranks, period)) = &step.job_ranks {
        require(job_ranks.highest() < *period, || format!("`job_ranks` must lie below the `period` of {period}"))?;
    }
    require(step.repeat > 0, || "`repeat` is at least 1".to_owned())?;
    require(step.blocking || place != Place::Group, || "`blocking` belongs to the group, not to its steps".to_owned())?;
    match (&step.action, place) {
        (Action::Transfer(transfer), _) if transfer.bias && (place == Place::Group || !step.blocking) => {
            Err(Invalid::new("a call with a `bias` blocks, and is in no group"))
        }
        (Action::Transfer(transfer), Place::Communicator | Place::Group) => transfer_requirements(transfer, ranks),
        (_, Place::Group) => Err(Invalid::new("a group holds only collectives, sends, receives and barriers")),
        (Action::Group(steps), Place::Communicator) => requirements_of(steps, ranks, Place::Group, names.clone()),
        (Action::Split(split), _) if split.block == Some(0) => Err(Invalid::new("`block` is at least 1")),
        (Action::Split(split), Place::Communicator) if split.colors == 0 => Err(Invalid::new("`colors` is at least 1")),
        (Action::Shrink(shrink), _) if shrink.recover && shrink.name.is_some() => Err(Invalid::new(
            "a rank ends after a shrink that recovers, so that takes no `name`; put the later work in its `steps`",
        )),
        (_, Place::Communicator) if let Some((steps, _, sizes)) = step.children(ranks) => {
            on_each(&sizes, |size| requirements_of(steps, size, Place::Communicator, names.clone()))
        }
        (
            Action::Transfer(_) | Action::Group(_) | Action::Split(_) | Action::Shrink(_) | Action::Wait,
            Place::BeforeInit,
        ) => Err(Invalid::new("this needs a communicator, so it belongs in `steps`, not in `before_init`")),
        (Action::Set(_), Place::Communicator) => Err(Invalid::new("`set` belongs in `before_init`")),
        (Action::Idle(time) | Action::End(_, Some(time)), _) if *time > TIME_MAX.0 => {
            Err(Invalid::new(format_args!("{} is too long: the limit is {TIME_MAX}", Span(*time))))
        }
        _ => Ok(Requirements::default()),
    }
}

fn transfer_requirements(transfer: &Transfer, ranks: usize) -> Result<Requirements, Invalid> {
    if let Peer::Rank(peer) = transfer.peer {
        exists(peer, ranks)?;
    }
    let bytes = transfer.bytes_on(ranks);
    require(bytes <= BYTES_MAX, || format!("the buffer is too large: the limit is {}", Size(BYTES_MAX)))?;
    let Transfer { kind, op, datatype, receive_input, send_output, .. } = *transfer;
    let passes = u64::from(receive_input) + u64::from(send_output);
    require(passes == 0 || matches!(kind, Kind::Collective(_)), || "only a collective passes its data on".to_owned())?;
    require(!transfer.via_world || passes == 1, || {
        "`via_world` needs one of `receive_input` and `send_output`: a group cannot put another communicator's transfers both before and after a collective".to_owned()
    })?;
    let is_integer =
        matches!(datatype, DataType::I8 | DataType::U8 | DataType::I32 | DataType::U32 | DataType::I64 | DataType::U64);
    let takes_bias = kind == Kind::Collective(Collective::AllReduce) && op == Op::Sum && is_integer && passes == 0;
    require(!transfer.bias || takes_bias, || {
        "a `bias` is for an all-reduce that sums integers, without `receive_input` or `send_output`".to_owned()
    })?;
    let everyone = matches!(kind, Kind::AllToAllV | Kind::Collective(Collective::AllToAll));
    let buffer_bytes = 2 * bytes * (1 + passes + u64::from(transfer.bias));
    Ok(Requirements {
        buffer_bytes,
        moved_bytes: buffer_bytes,
        peers: if everyone { ranks as u64 } else { 1 },
        ..Requirements::default()
    })
}
