//! The arithmetic of one element. It has no branches once compiled, so that loops over it vectorise.

use crate::narrow::{BF16, E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F16, shift_to_nearest_even};

/// A type that the processor computes in.
pub(crate) trait Number: Copy + Default {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
}

/// A type that lies in buffers.
///
/// Those narrower than `f32` compute in it. It has over twice their precision, so rounding twice does no harm.
pub(crate) trait Element {
    /// An unsigned or signed integer, so that any bytes are a valid value.
    type Bits: Copy + Default;
    type Value: Number;

    fn widen(bits: Self::Bits) -> Self::Value;

    /// Rounds to nearest even, and turns every NaN into the same one.
    fn narrow(value: Self::Value) -> Self::Bits;

    #[inline(always)]
    fn widen_all<const N: usize>(bits: &[Self::Bits; N], values: &mut [Self::Value; N]) {
        for lane in 0..N {
            values[lane] = Self::widen(bits[lane]);
        }
    }

    #[inline(always)]
    fn narrow_all<const N: usize>(values: &[Self::Value; N], bits: &mut [Self::Bits; N]) {
        for lane in 0..N {
            bits[lane] = Self::narrow(values[lane]);
        }
    }
}

/// An element whose average is a sum and then a division.
pub(crate) trait Integer: Element<Bits = Self> + Copy {
    /// Rounds towards zero. The divisor is not 0, and need not fit this type.
    fn quotient(self, divisor: u32) -> Self;
}

/// `$word` holds any magnitude and any divisor; `$double` holds the product of two of those.
macro_rules! integer {
    ($type:ty, $word:ty, $double:ty) => {
        impl Number for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn larger(self, other: Self) -> Self {
                self.max(other)
            }

            #[inline(always)]
            fn smaller(self, other: Self) -> Self {
                self.min(other)
            }
        }

        impl Element for $type {
            type Bits = Self;
            type Value = Self;

            #[inline(always)]
            fn widen(bits: Self) -> Self {
                bits
            }

            #[inline(always)]
            fn narrow(value: Self) -> Self {
                value
            }
        }

        impl Integer for $type {
            #[inline(always)]
            fn quotient(self, divisor: u32) -> Self {
                let (magnitude, divisor) = (self.abs_diff(0) as $word, divisor.max(1) as $word);
                // The reciprocal is the same for a whole buffer. It gives the quotient, or one less.
                let reciprocal = <$word>::MAX / divisor;
                let estimate = ((magnitude as $double * reciprocal as $double) >> <$word>::BITS) as $word;
                let quotient = (estimate + (magnitude - estimate * divisor >= divisor) as $word) as Self;
                if self > 0 { quotient } else { quotient.wrapping_neg() }
            }
        }
    };
}

integer!(i8, u32, u64);
integer!(u8, u32, u64);
integer!(i32, u32, u64);
integer!(u32, u32, u64);
integer!(i64, u64, u128);
integer!(u64, u64, u128);

/// `larger` and `smaller` prefer any number to a NaN, and put -0 below +0.
macro_rules! float {
    ($type:ty, $bits:ty) => {
        impl Number for $type {
            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn larger(self, other: Self) -> Self {
                let winner = if (self > other) | other.is_nan() { self } else { other };
                if self == other { Self::from_bits(self.to_bits() & other.to_bits()) } else { winner }
            }

            #[inline(always)]
            fn smaller(self, other: Self) -> Self {
                let winner = if (self < other) | other.is_nan() { self } else { other };
                if self == other { Self::from_bits(self.to_bits() | other.to_bits()) } else { winner }
            }
        }

        impl Element for $type {
            type Bits = $bits;
            type Value = Self;

            #[inline(always)]
            fn widen(bits: $bits) -> Self {
                Self::from_bits(bits)
            }

            #[inline(always)]
            fn narrow(value: Self) -> $bits {
                if value.is_nan() { <$bits>::MAX >> 1 } else { value.to_bits() }
            }
        }
    };
}

float!(f32, u32);
float!(f64, u64);

macro_rules! narrow_float {
    ($name:ident, $bits:ty, $format:expr) => {
        pub(crate) struct $name;

        impl Element for $name {
            type Bits = $bits;
            type Value = f32;

            #[inline(always)]
            fn widen(bits: $bits) -> f32 {
                $format.widen(bits.into())
            }

            #[inline(always)]
            fn narrow(value: f32) -> $bits {
                $format.narrow(value) as $bits
            }
        }
    };
}

narrow_float!(Float16, u16, F16);
narrow_float!(Float8E4M3, u8, E4M3);
narrow_float!(Float8E5M2, u8, E5M2);
narrow_float!(Float8E4M3Fnuz, u8, E4M3_FNUZ);
narrow_float!(Float8E5M2Fnuz, u8, E5M2_FNUZ);

pub(crate) struct Bfloat16;

impl Element for Bfloat16 {
    type Bits = u16;
    type Value = f32;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        let rounded = shift_to_nearest_even(value.to_bits(), 16);
        (if value.is_nan() { BF16.nan() } else { rounded }) as u16
    }
}
