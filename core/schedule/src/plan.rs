//! A schedule being written, and the patterns of steps that the algorithms share.

use crate::Place::{Input, Output};
use crate::{Place, Schedule, Shape, Step};

/// One rank's view of a request, and the schedule that its steps go to.
pub(crate) struct Plan<'a> {
    pub(crate) schedule: &'a mut Schedule,
    pub(crate) shape: &'a Shape,
    pub(crate) rank: usize,
    pub(crate) count: usize,
    pub(crate) root: usize,
    pub(crate) in_place: bool,
}

impl Plan<'_> {
    /// Adds a step to the current lane, unless it is empty.
    pub(crate) fn push(&mut self, step: Step) {
        if step.count > 0 {
            self.schedule.push(step);
        }
    }

    /// Adds a step and ends the lane.
    pub(crate) fn push_last(&mut self, step: Step) {
        self.push(step);
        self.end_lane();
    }

    pub(crate) fn end_lane(&mut self) {
        self.schedule.end_lane();
    }

    /// Where the block of `rank` starts, in a buffer that has one for each rank.
    pub(crate) fn block(&self, rank: usize) -> usize {
        rank * self.count
    }

    /// Reads a block of the input.
    pub(crate) fn input(&self, offset: usize) -> Step {
        Step::read(self.count, Input(offset))
    }

    /// Receives a block.
    pub(crate) fn receive(&self, peer: usize) -> Step {
        Step::receive(self.count, peer)
    }

    /// Reads the input, and copies it to `offset` of the output unless it is there already.
    pub(crate) fn input_kept_at(&self, offset: usize) -> Step {
        Step { store: (!self.in_place).then_some(Output(offset)), ..self.input(0) }
    }

    /// Copies the rank's own block from the input to the output, unless it is there already.
    pub(crate) fn copy(&mut self, input_offset: usize, output_offset: usize) {
        if !self.in_place {
            self.push(self.input(input_offset).stored(Output(output_offset)));
        }
    }

    /// Reduces the input at `offset` with a message from each of `peers`, keeping partial results in `partial`.
    /// Returns the step that makes the total, for the caller to direct and push.
    pub(crate) fn combine(&mut self, offset: usize, peers: impl Iterator<Item = usize>, partial: Place) -> Step {
        let mut step = Step::contribute(self.count, offset);
        for peer in peers {
            if step.recv.is_some() {
                self.push(step.stored(partial));
                step = Step::read(self.count, partial);
            }
            step = step.reduced_with(peer);
        }
        step
    }

    /// Pushes `step`, which stores its value or only reads it, and sends that value to each of `peers`.
    pub(crate) fn spread(&mut self, step: Step, mut peers: impl Iterator<Item = usize>) {
        self.push(Step { send: peers.next(), ..step });
        let again = Step { count: step.count, local: step.store.or(step.local), ..Step::default() };
        peers.for_each(|peer| self.push(again.sent(peer)));
    }

    /// A rank's part in a broadcast along any tree. The root has no `parent`.
    pub(crate) fn broadcast(&mut self, parent: Option<usize>, children: impl Iterator<Item = usize>) {
        let step = parent.map_or(self.input_kept_at(0), |parent| self.receive(parent).stored(Output(0)));
        self.spread(step, children);
    }

    /// A rank's part in reducing the input at `offset` along any tree, to the output of the rank with no `parent`.
    pub(crate) fn reduce(&mut self, offset: usize, parent: Option<usize>, children: impl Iterator<Item = usize>) {
        let step = match parent {
            Some(parent) => self.combine(offset, children, Place::Scratch).sent(parent),
            None => self.combine(offset, children, Output(0)).finished().stored(Output(0)),
        };
        self.push(step);
    }
}
