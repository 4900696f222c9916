//! `float16`, converted eight at a time in hardware.

use super::arch::{narrow_eight, widen_eight};
use crate::element::Element;

/// On x86, only a target that has F16C may use this type.
pub(super) struct HardwareFloat16;

impl Element for HardwareFloat16 {
    type Bits = u16;
    type Value = f32;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        widen_eight([bits; 8])[0]
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        narrow_eight([value; 8])[0]
    }

    #[inline(always)]
    fn widen_all<const N: usize>(bits: &[u16; N], values: &mut [f32; N]) {
        for group in 0..N / 8 {
            values.as_chunks_mut().0[group] = widen_eight(bits.as_chunks().0[group]);
        }
        for lane in N - bits.as_chunks::<8>().1.len()..N {
            values[lane] = Self::widen(bits[lane]);
        }
    }

    #[inline(always)]
    fn narrow_all<const N: usize>(values: &[f32; N], bits: &mut [u16; N]) {
        for group in 0..N / 8 {
            bits.as_chunks_mut().0[group] = narrow_eight(values.as_chunks().0[group]);
        }
        for lane in N - bits.as_chunks::<8>().1.len()..N {
            bits[lane] = Self::narrow(values[lane]);
        }
    }
}
