//! The four floating-point formats narrower than `f32`, and conversions to and from them.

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
}

pub(crate) const F16: Format =
    Format { bits: 16, fraction_bits: 10, largest: 0x7bff, has_infinity: true, saturates: false };
pub(crate) const BF16: Format =
    Format { bits: 16, fraction_bits: 7, largest: 0x7f7f, has_infinity: true, saturates: false };
pub(crate) const E4M3: Format =
    Format { bits: 8, fraction_bits: 3, largest: 0x7e, has_infinity: false, saturates: true };
pub(crate) const E5M2: Format =
    Format { bits: 8, fraction_bits: 2, largest: 0x7b, has_infinity: true, saturates: true };

impl Format {
    const fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The one NaN that a reduction produces: every bit but the sign.
    pub(crate) const fn nan(self) -> u32 {
        self.sign() - 1
    }

    const fn bias(self) -> i32 {
        (1 << (self.bits - self.fraction_bits - 2)) - 1
    }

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
        magnitude.min(self.overflow()) + if value.is_sign_negative() { self.sign() } else { 0 }
    }

    pub(crate) fn decode(self, bits: u32) -> f64 {
        let magnitude = bits & self.nan();
        let value = if magnitude <= self.largest {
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
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
