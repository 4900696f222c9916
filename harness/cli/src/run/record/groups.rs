//! How a scenario makes each of a job's communicators.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_findings::name_ranks;
use ringlab_run::Recording;
use serde_json::{Value, json};

/// A communicator, and whether its tagged transfers are meant. Those get a communicator of their own, as they wait for no
/// collective.
pub(super) type Key = (u64, bool);

/// One communicator of the job.
pub(super) struct Group {
    /// The job's number of each of its ranks, in the job's own order for them.
    pub(super) job_ranks: Vec<usize>,
    /// The same in ascending order, which is their order in the scenario.
    pub(super) members: Vec<usize>,
    /// The position of its [`Family`].
    pub(super) family: usize,
}

/// The communicators that one step of the scenario makes.
pub(super) struct Family {
    /// What later steps call them. The communicator of all ranks has no name.
    pub(super) name: Option<String>,
    /// The step, unless it is that communicator.
    pub(super) step: Option<Value>,
}

pub(super) struct Groups {
    pub(super) by_key: BTreeMap<Key, Group>,
    pub(super) families: Vec<Family>,
}

/// The `block` and the `colors` of the split of `ranks` that gives these members, if one does.
fn pattern(members: &[usize], ranks: usize) -> Option<(usize, usize)> {
    let stride = members.get(1).map_or(1, |second| second - members[0]).max(1);
    let block = stride * members.len();
    let is_even = members.windows(2).all(|pair| pair[1] - pair[0] == stride);
    (is_even && ranks.is_multiple_of(block) && members[0] % block < stride).then_some((block, stride))
}

impl Groups {
    /// The communicators that have been used. With `scales` each is one of the results of a split, and an error names one that
    /// cannot be. Without, each is made by itself.
    pub(super) fn of(recording: &Recording, ranks: usize, scales: bool) -> Result<Self, String> {
        let used: BTreeSet<Key> = recording.calls.iter().map(|it| (it.call.comm, it.call.is_tagged)).collect();
        let (mut groups, mut by_pattern) = (Self { by_key: BTreeMap::new(), families: Vec::new() }, BTreeMap::new());
        let keys = recording.comms.iter().flat_map(|comm| [(comm, false), (comm, true)]);
        for (comm, is_tagged) in keys.filter(|&(comm, is_tagged)| used.contains(&(comm.number, is_tagged))) {
            let members = Vec::from_iter(BTreeSet::from_iter(comm.job_ranks.iter().copied()));
            let twins = groups
                .by_key
                .iter()
                .filter(|(key, it)| it.members == members && (key.1 == is_tagged || members.len() == ranks));
            let (copy, is_whole) = (twins.count(), members.len() == ranks);
            let mut name =
                comm.name.clone().unwrap_or_else(|| "group".to_owned()) + if is_tagged { "-p2p" } else { "" };
            if groups.families.iter().any(|family| family.name.as_ref() == Some(&name)) {
                name = format!("{name}-{}", groups.families.len());
            }
            let next = groups.families.len();
            let (family, step) = match pattern(&members, ranks).filter(|_| scales || is_whole) {
                Some((block, colors)) => {
                    let mut step = json!({"do": "split", "name": name, "colors": colors});
                    step.as_object_mut()
                        .into_iter()
                        .filter(|_| block < ranks)
                        .for_each(|it| _ = it.insert("block".into(), block.into()));
                    (*by_pattern.entry((block, colors, is_tagged, copy)).or_insert(next), step)
                }
                None if scales => return Err(format!("no regular split gives its group of {}", name_ranks(members))),
                None => (next, json!({"do": "shrink", "name": name, "ranks": members})),
            };
            if family == next {
                let is_world = is_whole && !is_tagged && comm.number == recording.comms[0].number;
                groups.families.push(Family { name: (!is_world).then_some(name), step: (!is_world).then_some(step) });
            }
            groups
                .by_key
                .insert((comm.number, is_tagged), Group { job_ranks: comm.job_ranks.clone(), members, family });
        }
        Ok(groups)
    }
}
