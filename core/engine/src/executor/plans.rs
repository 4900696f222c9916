//! What follows from a collective's arguments, whatever its buffers.
//!
//! Working that out takes longer than a small collective does, and programs come back to the same few calls. So plans are kept.

use ringlab_base::{Result, bytes};
use ringlab_net::Traffic;
use ringlab_reduce::{DataType, Reducer};
use ringlab_schedule::{Algorithm, Block, Request, Schedule, Shape, choose};

use super::coll_net::AGREEMENT;
use super::collective::Steps;
use super::step::Work;
use crate::network::PeerCounter;
use crate::operation::{Buffer, CheckedOp, Kind, Spec};
use crate::settings::Settings;
use crate::signature::Signature;

const PLANS_MAX: usize = 32;
/// Of the plans with more steps than this only the last is kept. They take room, and are for calls that take long anyway.
const SMALL_STEPS_MAX: usize = 32;

/// All that a plan depends on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct PlanKey {
    /// The sizes of the input and of the output.
    buffer_bytes: [usize; 2],
    kind: Kind,
    spec: Spec,
    in_place: bool,
    is_on_stream: bool,
    /// Whether CollNet moves the data, so that the schedule only makes sure that the ranks agree.
    pub(super) uses_coll_net: bool,
}

impl PlanKey {
    #[inline]
    pub(super) fn new(op: &CheckedOp, uses_coll_net: bool) -> Self {
        let &CheckedOp { kind, spec, input, output, in_place, is_on_stream, .. } = op;
        Self { kind, spec, buffer_bytes: [input.len(), output.len()], in_place, is_on_stream, uses_coll_net }
    }
}

/// How one collective is done. Each call puts its own number and its buffers' addresses in `work`.
pub(super) struct Plan {
    /// There is no key where the plan also depends on lists of blocks.
    key: Option<PlanKey>,
    pub(super) work: Work,
    pub(super) steps: Steps,
    pub(super) method: Option<Algorithm>,
    /// What the network's provider is to be told of each call, if anything.
    pub(super) traffic: Option<Traffic>,
}

#[derive(Default)]
pub(super) struct Plans {
    kept: Vec<Plan>,
    /// The plan of the last collective to start.
    current: usize,
    /// The plan that was last replaced for want of room.
    replaced: usize,
    schedule: Schedule,
    /// The memory for partial results, and the pointer to it that all plans share.
    scratch: Option<(Vec<u8>, Buffer)>,
    peer_counter: PeerCounter,
}

impl Plans {
    /// The plan of the last collective to start. There must have been one.
    #[inline]
    pub(super) fn current(&self) -> &Plan {
        &self.kept[self.current]
    }

    #[inline]
    pub(super) fn current_mut(&mut self) -> &mut Plan {
        &mut self.kept[self.current]
    }

    /// Makes the plan with this key the current one, and says whether there is one.
    #[inline]
    pub(super) fn select(&mut self, key: &PlanKey) -> bool {
        // Calls tend to come back in the same order, so the search goes on from the last plan.
        let mut indices = (self.current..self.kept.len()).chain(0..self.current);
        indices.find(|&index| self.kept[index].key.as_ref() == Some(key)).map(|index| self.current = index).is_some()
    }

    /// Works out a new current plan.
    #[inline(never)]
    pub(super) fn add(
        &mut self,
        op: &CheckedOp,
        key: PlanKey,
        blocks: Option<[&[Block]; 2]>,
        (shape, rank): (&Shape, usize),
        settings: &Settings,
    ) -> Result<()> {
        let (spec, method) = (op.spec, self.write_schedule(key, blocks, shape, rank, settings));
        if self.scratch.is_none() && self.schedule.needs_scratch() {
            let mut memory = bytes::zeros(settings.slot_bytes, "a collective's partial results")?;
            let buffer = Buffer::writing(&mut memory);
            self.scratch = Some((memory, buffer));
        }
        let work = Work {
            signature: Signature::of(op, 0),
            pairwise: op.kind == Kind::AllToAllV,
            protocols: settings.protocols(spec.collective),
            reducer: Reducer::new(spec.datatype, spec.op, shape.ranks()),
            chunk_bytes: settings.slot_bytes,
            // Where a stream moves the data, a message only carries the count to the peer.
            element_bytes: if op.is_on_stream || key.uses_coll_net { 0 } else { spec.datatype.size_bytes() },
            buffers: [op.input, op.output, self.scratch.as_ref().map_or(Buffer::NONE, |(_, buffer)| *buffer)],
        };
        let traffic = (shape.hosts() > 1 && !op.is_on_stream)
            .then(|| self.peer_counter.traffic(spec.collective, self.schedule.steps().iter().copied()));
        let key = blocks.is_none().then_some(key);
        self.current = self.place_for(key.is_some() && self.schedule.steps().len() <= SMALL_STEPS_MAX);
        let mut steps = self.kept.get_mut(self.current).map(|old| std::mem::take(&mut old.steps)).unwrap_or_default();
        steps.write(&self.schedule, &work, shape, rank);
        let plan = Plan { key, work, steps, method, traffic };
        match self.kept.get_mut(self.current) {
            Some(old) => *old = plan,
            None => self.kept.push(plan),
        }
        Ok(())
    }

    /// Where a new plan goes. The first place is for those that are not worth one of their own.
    fn place_for(&mut self, has_own: bool) -> usize {
        match self.kept.len() {
            _ if !has_own => 0,
            PLANS_MAX => {
                self.replaced = self.replaced % (PLANS_MAX - 1) + 1;
                self.replaced
            }
            free => free,
        }
    }

    /// Gives the algorithm, if the call has one of the three.
    fn write_schedule(
        &mut self,
        key: PlanKey,
        blocks: Option<[&[Block]; 2]>,
        shape: &Shape,
        rank: usize,
        settings: &Settings,
    ) -> Option<Algorithm> {
        let PlanKey { spec, in_place, is_on_stream, uses_coll_net, .. } = key;
        let pick = |spec: &Spec| {
            let allowed = settings.algorithms.for_call(spec, shape.ranks());
            choose(spec.collective, spec.count * spec.datatype.size_bytes(), shape, allowed)
        };
        if let Some([send, recv]) = blocks {
            self.schedule.build_all_to_all_v(shape, rank, send, recv);
        } else if uses_coll_net {
            let algorithm = pick(&Spec::new(AGREEMENT.collective, AGREEMENT.count, DataType::U8));
            self.schedule.build(shape, rank, &AGREEMENT, algorithm);
        } else if is_on_stream {
            self.schedule.clear();
        } else {
            let algorithm = pick(&spec);
            let request = Request { collective: spec.collective, count: spec.count, root: spec.root, in_place };
            self.schedule.build(shape, rank, &request, algorithm);
            return Some(algorithm);
        }
        None
    }
}
