//! What follows from a collective's arguments, whatever its buffers.
//!
//! Working that out takes longer than a small collective does, so it is kept for as long as calls repeat the arguments.

use ringlab_net::Traffic;
use ringlab_reduce::DataType;
use ringlab_schedule::{Algorithm, Request, Schedule, Shape, choose};

use super::coll_net::GATE;
use crate::job::Job;
use crate::network::PeerCounter;
use crate::operation::{Call, Spec};
use crate::settings::Settings;
use crate::signature::Kind;

/// All that a recipe depends on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Order {
    kind: Kind,
    spec: Spec,
    /// Those of the input and of the output.
    buffer_bytes: [usize; 2],
    in_place: bool,
    is_shadow: bool,
    /// CollNet moves the data, and the schedule is only its gate.
    pub(super) is_gated: bool,
}

impl Order {
    #[inline]
    pub(super) fn new(job: &Job, is_gated: bool) -> Self {
        let &Job { kind, spec, input, output, in_place, is_shadow, .. } = job;
        Self { kind, spec, buffer_bytes: [input.len(), output.len()], in_place, is_shadow, is_gated }
    }
}

#[derive(Default)]
pub(super) struct Recipe {
    /// There is none where the schedule also depends on lists of blocks.
    order: Option<Order>,
    pub(super) schedule: Schedule,
    pub(super) method: Option<Algorithm>,
    /// What the network's provider is to be told of each call, if anything.
    pub(super) traffic: Option<Traffic>,
    peer_counter: PeerCounter,
}

impl Recipe {
    #[inline]
    pub(super) fn is_for(&self, order: &Order) -> bool {
        self.order.as_ref() == Some(order)
    }

    pub(super) fn write(&mut self, order: Order, call: &Call<'_>, shape: &Shape, rank: usize, settings: &Settings) {
        let Order { spec, in_place, is_shadow, is_gated, .. } = order;
        let pick = |spec: &Spec| {
            let allowed = settings.algorithms.for_call(spec, shape.ranks());
            choose(spec.collective, spec.count * spec.datatype.size_bytes(), shape, allowed)
        };
        (self.order, self.method) = (Some(order), None);
        if let Call::AllToAllV { send, recv, .. } = call {
            self.order = None;
            self.schedule.build_all_to_all_v(shape, rank, send, recv);
        } else if is_gated {
            self.schedule.build(shape, rank, &GATE, pick(&Spec::new(GATE.collective, GATE.count, DataType::U8)));
        } else if is_shadow {
            self.schedule.clear();
        } else {
            let algorithm = pick(&spec);
            let request = Request { collective: spec.collective, count: spec.count, root: spec.root, in_place };
            self.schedule.build(shape, rank, &request, algorithm);
            self.method = Some(algorithm);
        }
        let steps = self.schedule.steps().iter().copied();
        self.traffic = (shape.hosts() > 1 && !is_shadow).then(|| self.peer_counter.traffic(spec.collective, steps));
    }
}
