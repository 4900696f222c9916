//! The switch that the members of a group share, and that computes their collectives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_coll_net::seam::{Reduction, Window};
use ringlab_fake_net::parts::PluginEnv;
use ringlab_reduce::{Local, Reducer};

/// The groups that are being formed, by their members' listeners.
#[derive(Default)]
pub(crate) struct FormingGroups(pub(crate) Mutex<BTreeMap<Vec<ListenerId>, Arc<Mutex<Switch>>>>);

/// A listener's number in the ledger, and the rank of its process.
pub(crate) type ListenerId = (u64, usize);

/// The arguments of a collective, on which all members must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CollectiveArgs {
    AllReduce { bytes: usize, reduction: Reduction },
    AllGather { window: Window },
    ReduceScatter { window: Window, reduction: Reduction },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemberState {
    Expected,
    Joined,
    Gone,
}

pub(crate) struct Switch {
    /// The rank of each member's process.
    pub(crate) ranks: Vec<usize>,
    pub(crate) member_states: Vec<MemberState>,
    /// When each member learns that the group exists.
    pub(crate) formed_at: Vec<Duration>,
    pub(crate) reports_loss: bool,
    /// The collectives in progress, by sequence number. Each is removed once every member has its result.
    pub(crate) collectives: BTreeMap<u64, PendingCollective>,
}

pub(crate) struct PendingCollective {
    pub(crate) args: CollectiveArgs,
    pub(crate) inputs: Vec<Option<Vec<u8>>>,
    /// The result for the whole window or, in an all-reduce, for the whole buffer.
    pub(crate) result: Vec<u8>,
    /// When the result reaches each member. The list is empty until all members have submitted their input.
    pub(crate) due: Vec<Duration>,
    pub(crate) collected: usize,
}

impl Switch {
    pub(crate) fn new(ranks: Vec<usize>, reports_loss: bool) -> Self {
        let member_states = vec![MemberState::Expected; ranks.len()];
        Self { ranks, member_states, formed_at: Vec::new(), reports_loss, collectives: BTreeMap::new() }
    }

    /// Schedules every member to run, and returns the time for each.
    pub(crate) fn wake_all(&self, env: &PluginEnv) -> Vec<Duration> {
        self.ranks.iter().map(|&rank| env.wake_soon(rank)).collect()
    }

    /// Returns the collective with this number, and creates it with `args` if it is new.
    pub(crate) fn collective(&mut self, number: u64, args: CollectiveArgs) -> &mut PendingCollective {
        let inputs = vec![None; self.ranks.len()];
        let new = PendingCollective { args, inputs, result: Vec::new(), due: Vec::new(), collected: 0 };
        self.collectives.entry(number).or_insert(new)
    }

    /// Takes a member's input, and computes the result once all inputs are there.
    pub(crate) fn submit_input(
        &mut self,
        env: &PluginEnv,
        number: u64,
        args: CollectiveArgs,
        member: usize,
        input: Vec<u8>,
    ) {
        let collective = self.collective(number, args);
        collective.inputs[member] = Some(input);
        if collective.inputs.iter().all(Option::is_some) {
            collective.result = compute(args, collective.inputs.iter().flatten());
            self.collective(number, args).due = self.wake_all(env);
        }
    }

    /// Whether a collective lacks the input of a member that is gone, and this switch reports such losses.
    pub(crate) fn has_lost(&self, number: u64) -> bool {
        let mut members = self.collectives[&number].inputs.iter().zip(&self.member_states);
        self.reports_loss && members.any(|(input, state)| input.is_none() && *state == MemberState::Gone)
    }
}

fn compute<'a>(args: CollectiveArgs, mut inputs: impl Iterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let (CollectiveArgs::AllReduce { reduction, .. } | CollectiveArgs::ReduceScatter { reduction, .. }) = args else {
        return inputs.flatten().copied().collect();
    };
    let reducer = Reducer::new(reduction.datatype, reduction.op, 1);
    let mut total = inputs.next().cloned().unwrap_or_default();
    inputs.for_each(|input| reducer.combine(&mut total, input, Local::PartialInPlace));
    total
}
