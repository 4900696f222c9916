//! What follows from a collective's arguments, whatever its buffers.
//!
//! Working that out takes longer than a small collective does, so it is kept for as long as calls repeat the arguments.

use ringlab_net::Traffic;
use ringlab_reduce::DataType;
use ringlab_schedule::{Algorithm, Block, Request, Schedule, Shape, choose};

use super::coll_net::AGREEMENT;
use crate::network::PeerCounter;
use crate::operation::{CheckedOp, Kind, Spec};
use crate::settings::Settings;

/// All that a schedule depends on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ScheduleKey {
    kind: Kind,
    spec: Spec,
    /// The sizes of the input and of the output.
    buffer_bytes: [usize; 2],
    in_place: bool,
    is_on_stream: bool,
    /// Whether CollNet moves the data, so that the schedule only makes sure that the ranks agree.
    pub(super) uses_coll_net: bool,
}

impl ScheduleKey {
    #[inline]
    pub(super) fn new(op: &CheckedOp, uses_coll_net: bool) -> Self {
        let &CheckedOp { kind, spec, input, output, in_place, is_on_stream, .. } = op;
        Self { kind, spec, buffer_bytes: [input.len(), output.len()], in_place, is_on_stream, uses_coll_net }
    }
}

#[derive(Default)]
pub(super) struct CachedSchedule {
    /// What the schedule was made for. There is no key where the schedule also depends on lists of blocks.
    key: Option<ScheduleKey>,
    pub(super) schedule: Schedule,
    pub(super) method: Option<Algorithm>,
    /// What the network's provider is to be told of each call, if anything.
    pub(super) traffic: Option<Traffic>,
    peer_counter: PeerCounter,
}

impl CachedSchedule {
    #[inline]
    pub(super) fn is_for(&self, key: &ScheduleKey) -> bool {
        self.key.as_ref() == Some(key)
    }

    pub(super) fn write(
        &mut self,
        key: ScheduleKey,
        blocks: Option<[&[Block]; 2]>,
        shape: &Shape,
        rank: usize,
        settings: &Settings,
    ) {
        let ScheduleKey { spec, in_place, is_on_stream, uses_coll_net, .. } = key;
        let pick = |spec: &Spec| {
            let allowed = settings.algorithms.for_call(spec, shape.ranks());
            choose(spec.collective, spec.count * spec.datatype.size_bytes(), shape, allowed)
        };
        (self.key, self.method) = (Some(key), None);
        if let Some([send, recv]) = blocks {
            self.key = None;
            self.schedule.build_all_to_all_v(shape, rank, send, recv);
        } else if uses_coll_net {
            self.schedule.build(
                shape,
                rank,
                &AGREEMENT,
                pick(&Spec::new(AGREEMENT.collective, AGREEMENT.count, DataType::U8)),
            );
        } else if is_on_stream {
            self.schedule.clear();
        } else {
            let algorithm = pick(&spec);
            let request = Request { collective: spec.collective, count: spec.count, root: spec.root, in_place };
            self.schedule.build(shape, rank, &request, algorithm);
            self.method = Some(algorithm);
        }
        let steps = self.schedule.steps().iter().copied();
        self.traffic = (shape.hosts() > 1 && !is_on_stream).then(|| self.peer_counter.traffic(spec.collective, steps));
    }
}
