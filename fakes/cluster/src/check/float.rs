//! The checker's own encoding and decoding of the floating-point formats, for finite values well within their range.

use ringlab_reduce::DataType;

const F64_MANTISSA_BITS: u32 = 52;
const F64_BIAS: i64 = 1023;

#[derive(Clone, Copy)]
pub(super) struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// In an FNUZ format the bias is greater by one, and the bit pattern of -0 means NaN.
    is_fnuz: bool,
}

impl Format {
    /// Returns the format of a floating-point type, or `None` for an integer type.
    pub(super) fn of(datatype: DataType) -> Option<Self> {
        let (exponent_bits, mantissa_bits) = match datatype {
            DataType::F8E5M2 | DataType::F8E5M2Fnuz => (5, 2),
            DataType::F8E4M3 | DataType::F8E4M3Fnuz => (4, 3),
            DataType::Bf16 => (8, 7),
            DataType::F16 => (5, 10),
            DataType::F32 => (8, 23),
            DataType::F64 => (11, 52),
            _ => return None,
        };
        Some(Self {
            exponent_bits,
            mantissa_bits,
            is_fnuz: matches!(datatype, DataType::F8E4M3Fnuz | DataType::F8E5M2Fnuz),
        })
    }

    /// A bound up to which every whole number is exact. It is capped at 1024, because no test needs more.
    #[inline]
    pub(super) fn whole_max(self) -> usize {
        2 << self.mantissa_bits.min(9)
    }

    /// A bound on the relative error of one rounding. It is twice the true bound, to cover the checker's own rounding.
    pub(super) fn epsilon(self) -> f64 {
        power_of_two(-i64::from(self.mantissa_bits))
    }

    /// The distance between the smallest values, or the least normal `f64` if that is more.
    #[inline]
    pub(super) fn quantum(self) -> f64 {
        power_of_two((1 - self.bias() - i64::from(self.mantissa_bits)).max(1 - F64_BIAS))
    }

    /// Encodes zero or a normal value, and truncates the bits that do not fit.
    #[inline]
    pub(super) fn encode(self, value: f64) -> u64 {
        let magnitude = value.abs().to_bits().saturating_sub(self.rebias());
        let is_negative = if self.is_fnuz { value < 0.0 } else { value.is_sign_negative() };
        (u64::from(is_negative) << self.sign_bit()) | (magnitude >> (F64_MANTISSA_BITS - self.mantissa_bits))
    }

    /// Decodes an element. An infinity or a NaN decodes as itself, or as a value far beyond any expected one.
    #[inline]
    pub(super) fn decode(self, bits: u64) -> f64 {
        if self.is_fnuz && bits == 1 << self.sign_bit() {
            return f64::NAN;
        }
        let magnitude = bits & ((1 << self.sign_bit()) - 1);
        let subnormal = (magnitude as i64 as f64 * self.quantum()).to_bits();
        let normal = (magnitude << (F64_MANTISSA_BITS - self.mantissa_bits)) + self.rebias();
        let value = std::hint::select_unpredictable(magnitude >> self.mantissa_bits == 0, subnormal, normal);
        f64::from_bits(value | (u64::from(bits != magnitude) << 63))
    }

    /// The difference between the exponent fields of an `f64` and of this format for the same value.
    #[inline]
    fn rebias(self) -> u64 {
        ((F64_BIAS - self.bias()) as u64) << F64_MANTISSA_BITS
    }

    #[inline]
    fn sign_bit(self) -> u32 {
        self.exponent_bits + self.mantissa_bits
    }

    #[inline]
    fn bias(self) -> i64 {
        (1 << (self.exponent_bits - 1)) - i64::from(!self.is_fnuz)
    }
}

#[inline]
fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + F64_BIAS) as u64) << F64_MANTISSA_BITS)
}
