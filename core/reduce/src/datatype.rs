//! The element types of a collective.

use std::fmt;

use crate::narrow::{BF16, E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F16};

/// The type of one element. The discriminants index [`Self::WITH_FNUZ`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DataType {
    /// `ncclInt8`.
    I8 = 0,
    /// `ncclUint8`.
    U8 = 1,
    /// `ncclInt32`.
    I32 = 2,
    /// `ncclUint32`.
    U32 = 3,
    /// `ncclInt64`.
    I64 = 4,
    /// `ncclUint64`.
    U64 = 5,
    /// `ncclFloat16`: IEEE half precision.
    F16 = 6,
    /// `ncclFloat32`.
    F32 = 7,
    /// `ncclFloat64`.
    F64 = 8,
    /// `ncclBfloat16`: the upper half of an `f32`.
    Bf16 = 9,
    /// `ncclFloat8e4m3`: the OCP format with no infinity, largest value 448.
    F8E4M3 = 10,
    /// `ncclFloat8e5m2`: the OCP format, largest finite value 57344.
    F8E5M2 = 11,
    /// `ncclFloat8e4m3` on MI300: no infinity, no -0, largest value 240.
    F8E4M3Fnuz = 12,
    /// `ncclFloat8e5m2` on MI300: no infinity, no -0, largest value 57344.
    F8E5M2Fnuz = 13,
}

impl DataType {
    /// A type for each `ncclDataType_t`, in order of code.
    pub const ALL: [Self; 12] = [
        Self::I8,
        Self::U8,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
        Self::F16,
        Self::F32,
        Self::F64,
        Self::Bf16,
        Self::F8E4M3,
        Self::F8E5M2,
    ];

    /// [`Self::ALL`], and then the two that share a code with one of those.
    pub const WITH_FNUZ: [Self; 14] = {
        let [a, b, c, d, e, f, g, h, i, j, k, l] = Self::ALL;
        [a, b, c, d, e, f, g, h, i, j, k, l, Self::F8E4M3Fnuz, Self::F8E5M2Fnuz]
    };

    /// The value of `ncclDataType_t`.
    #[inline]
    pub const fn code(self) -> u32 {
        match self {
            Self::F8E4M3Fnuz => Self::F8E4M3 as u32,
            Self::F8E5M2Fnuz => Self::F8E5M2 as u32,
            other => other as u32,
        }
    }

    /// The type that has this one's code where float8 is FNUZ.
    #[inline]
    #[must_use]
    pub const fn in_fnuz(self) -> Self {
        match self {
            Self::F8E4M3 => Self::F8E4M3Fnuz,
            Self::F8E5M2 => Self::F8E5M2Fnuz,
            other => other,
        }
    }

    /// The type with this `ncclDataType_t` value, if there is one.
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.get(code as usize).copied()
    }

    /// The size of one element.
    #[inline]
    pub const fn size_bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The name on command lines and in messages, such as `float32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::U32 => "uint32",
            Self::I64 => "int64",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::Bf16 => "bfloat16",
            Self::F8E4M3 => "float8e4m3",
            Self::F8E5M2 => "float8e5m2",
            Self::F8E4M3Fnuz => "float8e4m3fnuz",
            Self::F8E5M2Fnuz => "float8e5m2fnuz",
        }
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        self.code() >= Self::F16.code()
    }

    /// Writes `value` as one element at the start of `element`.
    ///
    /// Floats round once, to nearest even, and the 8-bit ones saturate. Integers drop the fraction and wrap round, as
    /// their sums do: `-1.0` is 255 as a `uint8`.
    ///
    /// # Panics
    /// If `element` is shorter than one element.
    #[inline]
    pub fn encode(self, value: f64, element: &mut [u8]) {
        match self {
            Self::I8 | Self::U8 => element[0] = value as i128 as u8,
            Self::I32 | Self::U32 => put(element, (value as i128 as u32).to_ne_bytes()),
            Self::I64 | Self::U64 => put(element, (value as i128 as u64).to_ne_bytes()),
            Self::F16 => put(element, (F16.encode(value) as u16).to_ne_bytes()),
            Self::F32 => put(element, (value as f32).to_ne_bytes()),
            Self::F64 => put(element, value.to_ne_bytes()),
            Self::Bf16 => put(element, (BF16.encode(value) as u16).to_ne_bytes()),
            Self::F8E4M3 => element[0] = E4M3.encode(value) as u8,
            Self::F8E5M2 => element[0] = E5M2.encode(value) as u8,
            Self::F8E4M3Fnuz => element[0] = E4M3_FNUZ.encode(value) as u8,
            Self::F8E5M2Fnuz => element[0] = E5M2_FNUZ.encode(value) as u8,
        }
    }

    /// Reads the element at the start of `element`. Only 64-bit integers beyond 2^53 are rounded.
    ///
    /// # Panics
    /// If `element` is shorter than one element.
    #[inline]
    pub fn decode(self, element: &[u8]) -> f64 {
        match self {
            Self::I8 => (element[0] as i8).into(),
            Self::U8 => element[0].into(),
            Self::I32 => i32::from_ne_bytes(get(element)).into(),
            Self::U32 => u32::from_ne_bytes(get(element)).into(),
            Self::I64 => i64::from_ne_bytes(get(element)) as f64,
            Self::U64 => u64::from_ne_bytes(get(element)) as f64,
            Self::F16 => F16.decode(u16::from_ne_bytes(get(element)).into()),
            Self::F32 => f32::from_ne_bytes(get(element)).into(),
            Self::F64 => f64::from_ne_bytes(get(element)),
            Self::Bf16 => BF16.decode(u16::from_ne_bytes(get(element)).into()),
            Self::F8E4M3 => E4M3.decode(element[0].into()),
            Self::F8E5M2 => E5M2.decode(element[0].into()),
            Self::F8E4M3Fnuz => E4M3_FNUZ.decode(element[0].into()),
            Self::F8E5M2Fnuz => E5M2_FNUZ.decode(element[0].into()),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[inline(always)]
fn put<const N: usize>(element: &mut [u8], bytes: [u8; N]) {
    element[..N].copy_from_slice(&bytes);
}

#[inline(always)]
fn get<const N: usize>(element: &[u8]) -> [u8; N] {
    *element.first_chunk().expect("the buffer is shorter than one element")
}
