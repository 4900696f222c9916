//! Generates work that dwells on one part of the protocol.
//!
//! Some bugs need three or four things at once, which a mix of everything seldom brings together. A run with a focus leaves out
//! the rest, and is quicker too.

use ringlab_schedule::Collective;

use super::Generator;
use crate::{Action, Grow, Kind, Peer, Scenario, Shrink, Split, Step, Transfer};

/// With the smallest slots, a call of this size puts about as many commands on a stream as that holds.
const STREAM_FULL_BYTES: u64 = 192 << 10;

/// The collectives that some ranks can end without the others.
pub(super) const ROOTED: [Collective; 4] =
    [Collective::Broadcast, Collective::Reduce, Collective::Gather, Collective::Scatter];

/// What a seed dwells on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Focus {
    /// Any steps, on any cluster.
    Mixed,
    /// Sockets that break while a communicator is being made.
    Sockets,
    /// Splits, shrinks and grows that the ranks reach at different times.
    Membership,
    /// Two communicators whose calls are under way on one stream.
    SharedStream,
}

impl Focus {
    /// Each focus, with its share of the seeds.
    pub(super) const SHARES: [(Self, usize); 4] =
        [(Self::Mixed, 7), (Self::Sockets, 3), (Self::Membership, 9), (Self::SharedStream, 1)];
}

impl Generator {
    pub(super) fn work(&mut self, scenario: &mut Scenario) {
        let (ranks, focus) = (scenario.ranks(), self.focus);
        scenario.steps = match focus {
            Focus::Mixed => self.steps(0, ranks),
            Focus::Sockets if self.one_in(4) => vec![self.membership_change(ranks)],
            Focus::Sockets => vec![self.rooted_collective(ranks)],
            Focus::Membership => (0..self.pick(&[1, 1, 2])).flat_map(|_| self.uneven_change(ranks)).collect(),
            Focus::SharedStream => self.calls_on_two_communicators(),
        };
        if focus == Focus::Mixed && self.collective.is_none() {
            self.windows_and_grows(scenario);
        }
    }

    /// A change of membership, mostly after a call that some ranks can end without the others.
    fn uneven_change(&mut self, ranks: usize) -> Vec<Step> {
        let before = (!self.one_in(4)).then(|| self.rooted_collective(ranks));
        before.into_iter().chain([self.membership_change(ranks)]).collect()
    }

    fn rooted_collective(&mut self, ranks: usize) -> Step {
        let collective = self.pick(&ROOTED);
        let step = Step::new(self.data(Kind::Collective(collective)).peer(Peer::Rank(self.random.usize(..ranks))));
        if self.one_in(3) { step.non_blocking() } else { step }
    }

    fn membership_change(&mut self, ranks: usize) -> Step {
        match self.random.u8(..6) {
            0 if ranks > 1 => Step::new(Action::Grow(Grow { joiners: self.random.usize(1..ranks), steps: Vec::new() })),
            choice => self.new_communicators(0, ranks, choice > 2),
        }
    }

    fn calls_on_two_communicators(&mut self) -> Vec<Step> {
        let (name, steps) = (Some("other".to_owned()), Vec::new());
        let mut all = vec![match self.one_in(2) {
            true => Step::new(Shrink { recover: false, steps, name: name.clone() }),
            false => Step::new(Split { colors: 1, block: None, reverse: false, steps, name: name.clone() }),
        }];
        let on_other = |transfer: Transfer| Step { comm: name.clone(), ..Step::new(transfer) };
        if self.one_in(6) {
            // One call feeds the other, so they follow each other on the stream. A first pair makes the connections.
            let exchange =
                Transfer { receive_input: true, via_world: true, ..Transfer::collective(Collective::SendRecv) };
            all.extend(
                [1 << 10, self.random.u64(..=STREAM_FULL_BYTES * 2)].map(|bytes| on_other(exchange.bytes(bytes))),
            );
            return all;
        }
        for _ in 0..self.random.u8(1..=2) {
            let mut calls = [on_other(self.collective()), Step::new(self.collective())];
            self.random.shuffle(&mut calls);
            match self.one_in(4) {
                true => all.extend(calls.map(Step::non_blocking)),
                false => all.push(Step::new(Action::Group(calls.into())).non_blocking()),
            }
        }
        all
    }
}
