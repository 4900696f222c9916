//! The floating-point formats narrower than `f32`, and conversions to and from them.

const F32_FRACTION_BITS: u32 = 23;

/// A binary floating-point format of at most 16 bits.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    bits: u32,
    fraction_bits: u32,
    /// The magnitude bits of the largest finite value.
    largest: u32,
    /// Whether the pattern after `largest` is infinity. Every later one is NaN.
    has_infinity: bool,
    /// Whether a result that is too large, even an infinite one, becomes `largest`.
    saturates: bool,
    /// Whether the pattern of -0 is the only NaN, and the exponent's bias one more.
    is_fnuz: bool,
}

pub(crate) const F16: Format =
    Format { bits: 16, fraction_bits: 10, largest: 0x7bff, has_infinity: true, saturates: false, is_fnuz: false };
pub(crate) const BF16: Format =
    Format { bits: 16, fraction_bits: 7, largest: 0x7f7f, has_infinity: true, saturates: false, is_fnuz: false };
pub(crate) const E4M3: Format =
    Format { bits: 8, fraction_bits: 3, largest: 0x7e, has_infinity: false, saturates: true, is_fnuz: false };
pub(crate) const E5M2: Format =
    Format { bits: 8, fraction_bits: 2, largest: 0x7b, has_infinity: true, saturates: true, is_fnuz: false };
pub(crate) const E4M3_FNUZ: Format = Format { largest: 0x7f, is_fnuz: true, ..E4M3 };
pub(crate) const E5M2_FNUZ: Format = Format { fraction_bits: 2, ..E4M3_FNUZ };

impl Format {
    #[inline(always)]
    const fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The one NaN that a reduction produces: every bit but the sign, or in FNUZ only that.
    #[inline(always)]
    pub(crate) const fn nan(self) -> u32 {
        self.sign() - !self.is_fnuz as u32
    }

    /// Adds a sign, which is that bit or 0.
    #[inline(always)]
    const fn signed(self, magnitude: u32, sign: u32) -> u32 {
        if self.is_fnuz && magnitude == 0 { 0 } else { magnitude + sign }
    }

    #[inline(always)]
    const fn bias(self) -> i32 {
        (1 << (self.bits - self.fraction_bits - 2)) - !self.is_fnuz as i32
    }

    #[inline(always)]
    const fn overflow(self) -> u32 {
        self.largest + !self.saturates as u32
    }

    /// Rounds once, to nearest even.
    pub(crate) fn encode(self, value: f64) -> u32 {
        if value.is_nan() {
            return self.nan();
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - self.bias(), self.bias() + 1);
        let steps = (value.abs() * power_of_two(self.fraction_bits as i32 - exponent)).round_ties_even() as u32;
        let magnitude = steps.saturating_add(((exponent + self.bias() - 1) as u32) << self.fraction_bits);
        self.signed(magnitude.min(self.overflow()), if value.is_sign_negative() { self.sign() } else { 0 })
    }

    pub(crate) fn decode(self, bits: u32) -> f64 {
        let magnitude = bits % self.sign();
        let value = if magnitude <= self.largest && bits != self.nan() {
            let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
            let steps = magnitude - (binade << self.fraction_bits);
            f64::from(steps) * power_of_two(binade as i32 + 1 - self.bias() - self.fraction_bits as i32)
        } else if self.has_infinity && magnitude == self.largest + 1 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits == magnitude { value } else { -value }
    }

    /// [`Self::decode`] without branches, so that it vectorises. For formats with a shorter exponent than `f32`.
    #[inline(always)]
    pub(crate) fn widen(self, bits: u32) -> f32 {
        let magnitude = bits % self.sign();
        let normal = (magnitude << self.dropped_bits()) + self.rebias();
        let subnormal = (f32::from_bits(self.rounder().to_bits() + magnitude) - self.rounder()).to_bits();
        let finite = if magnitude >> self.fraction_bits == 0 { subnormal } else { normal };
        let special = if self.has_infinity && magnitude == self.largest + 1 { f32::INFINITY } else { f32::NAN };
        let is_finite = if self.is_fnuz { bits != self.nan() } else { magnitude <= self.largest };
        let unsigned = if is_finite { finite } else { special.to_bits() };
        f32::from_bits(unsigned + ((bits & self.sign()) << (32 - self.bits)))
    }

    /// [`Self::encode`] without branches, so that it vectorises. For formats with a shorter exponent than `f32`.
    #[inline(always)]
    pub(crate) fn narrow(self, value: f32) -> u32 {
        let magnitude = value.abs().to_bits();
        let normal = shift_to_nearest_even(magnitude.wrapping_sub(self.rebias()), self.dropped_bits());
        let subnormal = (value.abs() + self.rounder()).to_bits().wrapping_sub(self.rounder().to_bits());
        let is_normal = magnitude >= self.rebias() + (1 << F32_FRACTION_BITS);
        let unsigned = if is_normal { normal.min(self.overflow()) } else { subnormal };
        let signed = self.signed(unsigned, (value.to_bits() >> (32 - self.bits)) & self.sign());
        if value.is_nan() { self.nan() } else { signed }
    }

    #[inline(always)]
    const fn dropped_bits(self) -> u32 {
        F32_FRACTION_BITS - self.fraction_bits
    }

    /// What to add to this format's exponent, once it stands where an `f32` has its own.
    #[inline(always)]
    const fn rebias(self) -> u32 {
        ((127 - self.bias()) as u32) << F32_FRACTION_BITS
    }

    /// The power of two at which `f32` values are spaced as this format's subnormals are. Adding it rounds to one of
    /// them, and leaves its bits at the bottom of the sum.
    #[inline(always)]
    const fn rounder(self) -> f32 {
        f32::from_bits(self.rebias() + ((self.dropped_bits() + 1) << F32_FRACTION_BITS))
    }
}

#[inline(always)]
pub(crate) fn shift_to_nearest_even(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
