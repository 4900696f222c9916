//! The arguments of a collective.

use ringlab_base::Result;
use ringlab_fifo::Protocol;
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::{Algorithm, Algorithms, Collective, Shape};

use crate::errors::invalid;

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

/// The arguments of a collective that all ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spec {
    /// What to do.
    pub collective: Collective,
    /// NCCL's count: the elements in one rank's block, where a buffer holds a block for each rank.
    pub count: usize,
    /// The type of the elements.
    pub datatype: DataType,
    /// The reduction, if the collective has one. Ranks may differ in the scalar of a pre-multiplied sum.
    pub op: ReduceOp,
    /// The root, if the collective has one.
    pub root: usize,
    /// See [`Self::with_selection`].
    pub(crate) algorithms: Option<Algorithms>,
}

impl Spec {
    /// A collective that sums, and whose root is rank 0.
    pub fn new(collective: Collective, count: usize, datatype: DataType) -> Self {
        Self { collective, count, datatype, op: ReduceOp::Sum, root: 0, algorithms: None }
    }

    /// Sets the reduction.
    #[must_use]
    pub fn with_op(self, op: ReduceOp) -> Self {
        Self { op, ..self }
    }

    /// Sets the root.
    #[must_use]
    pub fn with_root(self, root: usize) -> Self {
        Self { root, ..self }
    }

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
