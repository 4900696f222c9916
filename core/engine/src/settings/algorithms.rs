//! Which algorithms a collective may use, and the log's line on the one that it does.

use std::fmt::Display;

use ringlab_base::log::{Logger, Subsystem};
use ringlab_base::params::Param;
use ringlab_base::{Context, Result};
use ringlab_fifo::Protocol;
use ringlab_schedule::{Algorithm, Algorithms, Collective, Selection};

use super::selection;
use crate::operation::Spec;

pub(crate) const PARAMETERS: &[Param] = &[ALGO, OVERRIDE, DIRECT[0][0], DIRECT[0][1], DIRECT[1][0], DIRECT[1][1]];

const ALGO: Param = Param::text("NCCL_ALGO", "The algorithms to choose from: Ring, Tree, Direct");
const OVERRIDE: Param = Param::text("RCCL_OVERRIDE_ALGO", "One algorithm, which overrides NCCL_ALGO");
const DIRECT: [[Param; 2]; 2] = [
    [
        Param::integer("RCCL_DIRECT_ALLGATHER_DISABLE", 0, "1 keeps an all-gather off the direct algorithm"),
        Param::integer("RCCL_DIRECT_ALLGATHER_THRESHOLD", i64::MAX, "The most bytes that a direct all-gather gives"),
    ],
    [
        Param::integer("RCCL_DIRECT_REDUCE_SCATTER_DISABLE", 0, "1 keeps a reduce-scatter off the direct algorithm"),
        Param::integer("RCCL_DIRECT_REDUCE_SCATTER_THRESHOLD", i64::MAX, "The most bytes that a direct one takes"),
    ],
];

/// What the settings allow.
#[derive(Clone, Copy)]
pub(crate) struct Allowed {
    pub(crate) selection: Selection,
    /// The largest direct all-gather, and the largest direct reduce-scatter.
    direct_bytes_max: [i64; 2],
}

impl Allowed {
    /// Reads the settings. The text describes them, for ranks to agree on.
    pub(crate) fn read(context: &Context) -> Result<(Self, String)> {
        let (selection, mut term) = selection(context, [OVERRIDE, ALGO], &Algorithm::NAMES)?;
        let direct_bytes_max = DIRECT.map(|[disable, threshold]| {
            let bytes = if context.integer(&disable) > 0 { -1 } else { context.integer(&threshold) };
            if bytes != i64::MAX {
                term += &format!(" and {}={bytes}", threshold.name());
            }
            bytes
        });
        Ok((Self { selection, direct_bytes_max }, term))
    }

    /// The algorithms that a call may use. The call's own selection overrides the settings.
    pub(crate) fn for_call(&self, spec: &Spec, ranks: usize) -> Algorithms {
        let allowed = self.selection.algorithms(spec.collective);
        let exceeds = |limit: i64| (spec.count * spec.datatype.size_bytes() * ranks) as i64 > limit;
        spec.algorithms.unwrap_or(match spec.collective {
            Collective::AllGather if exceeds(self.direct_bytes_max[0]) => allowed.without(Algorithm::Direct),
            Collective::ReduceScatter if exceeds(self.direct_bytes_max[1]) => allowed.without(Algorithm::Direct),
            _ => allowed,
        })
    }
}

/// Writes NCCL's `TUNING` line.
#[cold]
pub(crate) fn log_choice(log: &Logger, spec: &Spec, algorithm: impl Display, protocol: Protocol) {
    let (function, bytes) = (spec.function(), spec.count * spec.datatype.size_bytes());
    let (algorithm, protocol) = (algorithm.to_string().to_uppercase(), protocol.name().to_uppercase());
    let line =
        format_args!("{function}: {bytes} Bytes -> Algo {algorithm} proto {protocol} channel{{Lo..Hi}}={{0..0}}");
    log.info(Subsystem::Tuning, line);
}
