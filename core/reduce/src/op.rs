//! The reduction operators.

use std::fmt;

use crate::DataType;

/// The bytes of one element of any type, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(align(8))]
pub struct Scalar([u8; 8]);

impl Scalar {
    /// Holds these bytes.
    ///
    /// # Panics
    /// If there are more than 8 bytes.
    pub fn from_bytes(element: &[u8]) -> Self {
        let mut bytes = [0; 8];
        bytes[..element.len()].copy_from_slice(element);
        Self(bytes)
    }

    /// Holds `value` as [`DataType::encode`] writes it.
    #[inline]
    pub fn from_f64(datatype: DataType, value: f64) -> Self {
        let mut bytes = [0; 8];
        datatype.encode(value, &mut bytes);
        Self(bytes)
    }

    /// The element's bytes, then the padding.
    #[inline]
    pub const fn to_bytes(self) -> [u8; 8] {
        self.0
    }
}

/// How the ranks' elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// `ncclSum`. Integers wrap round.
    Sum,
    /// `ncclProd`. Integers wrap round.
    Prod,
    /// `ncclMax`. A NaN loses to any number.
    Max,
    /// `ncclMin`. A NaN loses to any number.
    Min,
    /// `ncclAvg`. Floats are multiplied by 1/ranks before the sum; integers are divided after it.
    Avg,
    /// A sum in which each rank first multiplies its input by a scalar of its own.
    PreMulSum(Scalar),
}

const NAMES: [&str; 6] = ["sum", "prod", "max", "min", "avg", "premulsum"];

impl ReduceOp {
    /// The operators that take no scalar, in order of code.
    pub const BUILT_IN: [Self; 5] = [Self::Sum, Self::Prod, Self::Max, Self::Min, Self::Avg];

    /// The value of `ncclRedOp_t` for a built-in operator, and 5 for a pre-multiplied sum, whatever its scalar.
    #[inline]
    pub const fn code(self) -> u32 {
        match self {
            Self::Sum => 0,
            Self::Prod => 1,
            Self::Max => 2,
            Self::Min => 3,
            Self::Avg => 4,
            Self::PreMulSum(_) => 5,
        }
    }

    /// The built-in operator with this `ncclRedOp_t` value, if there is one.
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        Self::BUILT_IN.get(code as usize).copied()
    }

    /// The name on command lines and in messages, such as `sum`.
    pub const fn name(self) -> &'static str {
        NAMES[self.code() as usize]
    }

    /// The name of the operator with this [`code`](Self::code), if there is one.
    pub fn name_of_code(code: u32) -> Option<&'static str> {
        NAMES.get(code as usize).copied()
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
