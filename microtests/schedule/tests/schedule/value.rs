//! Symbolic elements, which remember where they came from and what was done to them.

use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    /// Memory that holds nothing yet.
    Unset,
    /// Element `index` of the input of `rank`, as the caller gave it.
    Raw { rank: usize, index: usize },
    /// A reduction of element `index` of several inputs, each after its pre-op.
    Sum {
        index: usize,
        /// The sum of the contributors' marks, which a missing or doubled one changes.
        marks: u64,
        /// A digest of the expression: the same for `a + b` and `b + a`, but not for other brackets.
        association: u64,
        finished: bool,
    },
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The marks of a reduction over all of `ranks` ranks.
pub(crate) fn all_marks(ranks: usize) -> u64 {
    (0..ranks).map(digest).fold(0, u64::wrapping_add)
}

impl Value {
    pub(crate) fn pre_op(self) -> Result<Self, String> {
        let Self::Raw { rank, index } = self else { return Err(format!("pre-op of {self:?}")) };
        Ok(Self::Sum { index, marks: digest(rank), association: digest(rank), finished: false })
    }

    pub(crate) fn post_op(self) -> Result<Self, String> {
        let (index, marks, association) = self.partial().ok_or_else(|| format!("post-op of {self:?}"))?;
        Ok(Self::Sum { index, marks, association, finished: true })
    }

    pub(crate) fn reduce(self, other: Self) -> Result<Self, String> {
        match (self.partial(), other.partial()) {
            (Some((index, marks, a)), Some((other_index, other_marks, b))) if index == other_index => Ok(Self::Sum {
                index,
                marks: marks.wrapping_add(other_marks),
                association: digest((a.min(b), a.max(b))),
                finished: false,
            }),
            _ => Err(format!("reduction of {self:?} and {other:?}")),
        }
    }

    fn partial(self) -> Option<(usize, u64, u64)> {
        match self {
            Self::Sum { index, marks, association, finished: false } => Some((index, marks, association)),
            _ => None,
        }
    }
}
