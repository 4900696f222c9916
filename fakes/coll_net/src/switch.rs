//! What the members of a group share: the network, which computes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_coll_net::seam::{Reduction, Window};
use ringlab_fake_net::parts::Nic;
use ringlab_reduce::{Local, Reducer};

/// The groups that are being formed, by their members' listeners.
#[derive(Default)]
pub(crate) struct Fabric(pub(crate) Mutex<BTreeMap<Vec<Name>, Arc<Mutex<Switch>>>>);

/// A listener's number in the ledger, and its process.
pub(crate) type Name = (u64, usize);

/// All that the members must agree on about one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    AllReduce { bytes: usize, reduction: Reduction },
    AllGather { window: Window },
    ReduceScatter { window: Window, reduction: Reduction },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Expected,
    Joined,
    Gone,
}

pub(crate) struct Switch {
    /// Each member's process.
    pub(crate) ranks: Vec<usize>,
    pub(crate) presence: Vec<Presence>,
    /// When each member learns that the group exists.
    pub(crate) formed_at: Vec<Duration>,
    pub(crate) reports_loss: bool,
    /// By the number of the collective, until every member has its result.
    pub(crate) meetings: BTreeMap<u64, Meeting>,
}

pub(crate) struct Meeting {
    pub(crate) order: Order,
    pub(crate) inputs: Vec<Option<Vec<u8>>>,
    /// The whole window, or the whole buffer.
    pub(crate) result: Vec<u8>,
    /// When the result reaches each member. It is empty until all have given their input.
    pub(crate) due: Vec<Duration>,
    pub(crate) collected: usize,
}

impl Switch {
    pub(crate) fn new(ranks: Vec<usize>, reports_loss: bool) -> Self {
        let presence = vec![Presence::Expected; ranks.len()];
        Self { ranks, presence, formed_at: Vec::new(), reports_loss, meetings: BTreeMap::new() }
    }

    /// Wakes every member, and says when.
    pub(crate) fn wake_all(&self, nic: &Nic) -> Vec<Duration> {
        self.ranks.iter().map(|&rank| nic.wake_soon(rank)).collect()
    }

    /// The meeting of this number, which is opened with this order if it is new.
    pub(crate) fn meeting(&mut self, number: u64, order: Order) -> &mut Meeting {
        let inputs = vec![None; self.ranks.len()];
        let new = Meeting { order, inputs, result: Vec::new(), due: Vec::new(), collected: 0 };
        self.meetings.entry(number).or_insert(new)
    }

    /// Takes a member's input, and computes the result once it has them all.
    pub(crate) fn give(&mut self, nic: &Nic, number: u64, order: Order, member: usize, input: Vec<u8>) {
        let meeting = self.meeting(number, order);
        meeting.inputs[member] = Some(input);
        if meeting.inputs.iter().all(Option::is_some) {
            meeting.result = compute(order, meeting.inputs.iter().flatten());
            self.meeting(number, order).due = self.wake_all(nic);
        }
    }

    /// Whether a meeting waits for the input of a member that is gone, and the network says so.
    pub(crate) fn has_lost(&self, number: u64) -> bool {
        let mut members = self.meetings[&number].inputs.iter().zip(&self.presence);
        self.reports_loss && members.any(|(input, presence)| input.is_none() && *presence == Presence::Gone)
    }
}

fn compute<'a>(order: Order, mut inputs: impl Iterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let (Order::AllReduce { reduction, .. } | Order::ReduceScatter { reduction, .. }) = order else {
        return inputs.flatten().copied().collect();
    };
    let reducer = Reducer::new(reduction.datatype, reduction.op, 1);
    let mut total = inputs.next().cloned().unwrap_or_default();
    inputs.for_each(|input| reducer.combine(&mut total, input, Local::PartialInPlace));
    total
}
