//! Which algorithms a collective may use, and the log's line on the one that it does.

use std::fmt::Display;

use ringlab_base::log::{Logger, Subsystem};
use ringlab_base::params::Param;
use ringlab_base::{Context, Result};
use ringlab_fifo::Protocol;
use ringlab_schedule::{Algorithm, Algorithms, Collective, Selection, Shape};

use crate::job::invalid;
use crate::operation::Spec;
use crate::settings::selection;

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
/// The names in a call's own selection that stand for nothing here. Those that start `SYMK_` are many.
const OTHER_NAMES: [&str; 7] = [
    "COLLNET_DIRECT_SIMPLE",
    "COLLNET_CHAIN_SIMPLE",
    "NVLS_SIMPLE",
    "NVLS_TREE",
    "NVLSTREE_SIMPLE",
    "PAT_SIMPLE",
    "SYMK_",
];

/// What the settings allow.
#[derive(Clone, Copy)]
pub(crate) struct Allowed {
    pub(crate) selection: Selection,
    /// For an all-gather, and for a reduce-scatter.
    direct_bytes_max: [i64; 2],
}

impl Allowed {
    /// The text is a term for ranks to agree on.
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

    /// A call's own selection overrides the settings.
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

impl Spec {
    /// Limits the algorithms, as `algSelection` does in `ncclCollConfig_t`. All ranks must do the same.
    ///
    /// The text is starts of names such as `RING_SIMPLE`, with commas between. One with `^` in front means all others.
    /// It is refused if none of them serves the collective on so many ranks.
    pub fn with_selection(self, text: &str, ranks: usize) -> Result<Self> {
        let own = Algorithm::ALL.into_iter().flat_map(|algorithm| {
            Protocol::ALL.map(|protocol| (format!("{algorithm}_{protocol}").to_uppercase(), Some(algorithm)))
        });
        let names: Vec<_> = own.chain(OTHER_NAMES.map(|name| (name.to_owned(), None))).collect();
        let (shape, mut algorithms) = (Shape::new(&vec![0; ranks]), Algorithms::NONE);
        for entry in text.to_uppercase().split(',').map(str::trim) {
            let (inverted, start) = entry.strip_prefix('^').map_or((false, entry), |start| (true, start));
            if start.is_empty() || !(start.starts_with("SYMK_") || names.iter().any(|name| name.0.starts_with(start))) {
                return Err(invalid(format_args!("{entry:?} in the selection {text:?} names no algorithm")));
            }
            let chosen = names.iter().filter(|name| name.0.starts_with(start) != inverted).filter_map(|name| name.1);
            algorithms = chosen.filter(|it| it.serves(self.collective, &shape)).fold(algorithms, Algorithms::with);
        }
        if algorithms == Algorithms::NONE {
            return Err(invalid(format_args!("no algorithm of the selection {text:?} serves this call here")));
        }
        Ok(Self { algorithms: Some(algorithms), ..self })
    }

    /// The name of its function in NCCL, without `nccl`.
    pub fn function(&self) -> String {
        format!("{:?}", self.collective).replace("ToAll", "toAll")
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
