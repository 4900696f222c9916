//! Generates the work.

use ringlab_reduce::DataType;
use ringlab_schedule::Collective;

use super::Generator;
use super::focus::Focus;
use crate::{Access, Action, Grow, Kind, OneSided, Op, Peer, Ranks, Scenario, Shrink, Split, Step, Transfer};

const WINDOW_RANKS_MAX: usize = 12;
const SPLIT_DEPTH_MAX: usize = 2;

/// What a seed's steps may use besides blocking collectives on one stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Feature {
    Children,
    Groups,
    Repeats,
    DependentCalls,
    Bias,
    NonBlocking,
    Streams,
    Windows,
    Grow,
}

impl Feature {
    pub(super) const ALL: [Self; 9] = [
        Self::Children,
        Self::Groups,
        Self::Repeats,
        Self::DependentCalls,
        Self::Bias,
        Self::NonBlocking,
        Self::Streams,
        Self::Windows,
        Self::Grow,
    ];
}

impl Generator {
    /// Generates steps for communicators of which the largest has at least `ranks` ranks.
    pub(super) fn steps(&mut self, depth: usize, ranks: usize) -> Vec<Step> {
        (0..self.random.usize(1..=6 >> depth)).map(|_| self.step(depth, ranks)).collect()
    }

    fn step(&mut self, depth: usize, ranks: usize) -> Step {
        let features = self.features.clone();
        let has = |feature| features.contains(&feature);
        let call = match self.random.u8(..16) {
            0 => return Step::new(Action::Idle(self.time())).on(0),
            1..4 if depth < SPLIT_DEPTH_MAX && has(Feature::Children) => {
                let is_shrink = self.one_in(3);
                return self.new_communicators(depth, ranks, is_shrink);
            }
            4..7 if has(Feature::Groups) => Step::new(Action::Group(self.group())),
            7 if has(Feature::Repeats) => Step::new(self.collective()).times(self.random.u64(2..=4)),
            8..11 if has(Feature::DependentCalls) => Step::new(self.dependent_collective(depth)),
            11 if has(Feature::Bias) && self.collective.is_none_or(|only| only == Collective::AllReduce) => {
                let sum =
                    self.data(Kind::Collective(Collective::AllReduce)).of(self.pick(&[DataType::U8, DataType::I32]));
                return Step::new(Transfer { bias: true, in_place: self.one_in(3), ..sum });
            }
            12 | 13 if !self.named.is_empty() && depth == 0 => {
                let steps = (0..self.random.u8(2..=4)).map(|_| Step::new(self.collective()));
                let steps: Vec<_> = steps.collect();
                Step::new(Action::Group(steps.into_iter().map(|step| self.on_some_communicator(step)).collect()))
            }
            14 if has(Feature::NonBlocking) => return Step::new(Action::Wait),
            _ => Step::new(self.collective()),
        };
        // Only a communicator's members take a step that names it, so a group of several communicators' calls names none.
        let names_any = call.nested().is_some_and(|steps| steps.iter().any(|step| step.comm.is_some()));
        let call = if depth == 0 && !names_any { self.on_some_communicator(call) } else { call };
        if self.uses(Feature::NonBlocking, 3) { call.non_blocking() } else { call }
    }

    /// Adds one-sided steps and a grow to some scenarios, and leaves some biases to the background.
    pub(super) fn windows_and_grows(&mut self, scenario: &mut Scenario) {
        for step in &mut scenario.steps {
            step.blocking &= !matches!(step.action, Action::Transfer(Transfer { bias: true, .. })) || self.one_in(2);
        }
        // A barrier on a window connects every pair of ranks.
        let windows = if scenario.ranks() <= WINDOW_RANKS_MAX && self.uses(Feature::Windows, 2) {
            self.random.u8(1..=2)
        } else {
            0
        };
        for _ in 0..windows {
            let mut step = OneSided::new(self.pick(&Access::ALL));
            step.bytes = if step.access == Access::Atomic { step.bytes } else { self.spread(0..=self.bytes_max) };
            step.peer = match !step.access.is_put() && self.one_in(2) {
                true => Peer::Share(self.random.u8(..=100)),
                false => Peer::Offset(self.random.i32(-3..=3)),
            };
            (step.late, step.private, step.on_stream) = (self.one_in(3), self.one_in(3), self.one_in(2));
            self.insert(scenario, [Step::new(Action::OneSided(step))]);
        }
        if scenario.ranks() > 1 && self.uses(Feature::Grow, 5) {
            let grow = Grow { joiners: self.random.usize(1..scenario.ranks()), steps: self.steps(2, scenario.ranks()) };
            self.insert(scenario, [Step::new(Action::Grow(grow))]);
        }
    }

    fn on_some_communicator(&mut self, step: Step) -> Step {
        let index = self.random.usize(..=self.named.len());
        Step { comm: self.named.get(index).cloned(), ..step }
    }

    /// Generates a split or a shrink. A child of the world communicator may get a name, and then outlives the step.
    pub(super) fn new_communicators(&mut self, depth: usize, ranks: usize, is_shrink: bool) -> Step {
        let (colors, reverse) = (if is_shrink { 1 } else { self.random.usize(1..=3) }, self.one_in(2));
        let has_steps = self.focus == Focus::Mixed || self.one_in(4);
        let steps = if has_steps { self.steps(depth + 1, (ranks - 1).div_ceil(colors).max(1)) } else { Vec::new() };
        // Only rank 0 is sure to be in every communicator that an outer split has made.
        let left_out = if depth == 0 { self.random.usize(..ranks) } else { 0 };
        let takers = if is_shrink != self.one_in(4) && ranks > 1 { Ranks::except(left_out) } else { Ranks::default() };
        let name = (depth == 0 && self.one_in(2)).then(|| format!("comm{}", self.named.len()));
        self.named.extend(name.clone());
        let step = match is_shrink {
            true => Step::new(Shrink { recover: false, steps, name }),
            false => Step::new(Split { colors, block: None, reverse, steps, name }),
        };
        step.on(takers)
    }

    /// Generates a collective whose buffers are also used by a send or a receive in the same group.
    fn dependent_collective(&mut self, depth: usize) -> Transfer {
        let transfer = self.collective();
        if !matches!(transfer.kind, Kind::Collective(_)) {
            return transfer;
        }
        let (receive_input, send_output) = self.pick(&[(true, false), (false, true), (true, true)]);
        let via_world = depth == 0 && receive_input != send_output && self.one_in(2);
        Transfer { receive_input, send_output, via_world, ..transfer }
    }

    /// Generates a group of collectives, with sends and receives anywhere among them. No order within a group may
    /// deadlock.
    fn group(&mut self) -> Vec<Step> {
        let mut steps: Vec<Step> = (0..self.random.u8(..3)).map(|_| self.collective().into()).collect();
        let pairs = if self.collective.is_some() { 0 } else { self.random.u8(1..=3) };
        let mut halves = [Vec::new(), Vec::new()];
        for _ in 0..pairs {
            let (send, offset) = (self.data(Kind::Send), self.random.i32(-3..=3));
            halves[0].push(send.peer(Peer::Offset(offset)));
            halves[1].push(Transfer { kind: Kind::Recv, ..send }.peer(Peer::Offset(-offset)));
        }
        // Sends keep their order, and so do receives, because order is what matches them between a pair of ranks.
        for half in halves {
            let mut position = 0;
            for transfer in half {
                position = self.random.usize(position..=steps.len());
                steps.insert(position, transfer.into());
                position += 1;
            }
        }
        steps
    }

    pub(super) fn data(&mut self, kind: Kind) -> Transfer {
        let bytes = match self.random.u8(..16) {
            0 => 0,
            1 | 2 => self.bytes_max,
            _ => self.spread(0..=self.bytes_max),
        };
        let stream = if self.uses(Feature::Streams, 2) { self.random.u8(..3) } else { 0 };
        Transfer { stream, ..Transfer::new(kind).bytes(bytes).of(self.pick(&DataType::ALL)) }
    }

    pub(super) fn collective(&mut self) -> Transfer {
        let kind = match (self.collective, self.random.u8(..14)) {
            (Some(collective), _) => Kind::Collective(collective),
            (None, 0) => return Transfer::new(Kind::Barrier),
            (None, 1) => return self.data(Kind::AllToAllV),
            (None, 2..=4) => Kind::Collective(Collective::AllReduce),
            (None, _) => Kind::Collective(self.pick(&Collective::ALL)),
        };
        let mut transfer = Transfer { in_place: self.one_in(3), ..self.data(kind) };
        if kind.reduces() {
            (transfer.op, transfer.inexact) = (self.pick(&Op::ALL), self.one_in(3));
        }
        if kind.has_root() {
            transfer.peer = Peer::Share(self.random.u8(..=100));
        }
        transfer
    }
}
