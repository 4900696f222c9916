//! NEON, which every 64-bit Arm processor has.

use std::arch::aarch64::{float16x4_t, float32x4_t, vbslq_f32, vceqq_f32, vcvt_f16_f32, vcvt_f32_f16, vdupq_n_f32};
use std::mem::transmute;

use super::InstructionSet;
use super::float16::HardwareFloat16;
use crate::element::Element;

target!(NEON, Neon, HardwareFloat16, "neon");

#[inline]
pub(super) fn detect() -> [Option<InstructionSet>; 1] {
    [Some(InstructionSet { name: "neon", kernels: &NEON })]
}

#[inline(always)]
pub(super) fn widen_eight(bits: [u16; 8]) -> [f32; 8] {
    // SAFETY: the processor has NEON, and a vector is its lanes.
    unsafe {
        let [low, high] = transmute::<[u16; 8], [float16x4_t; 2]>(bits);
        transmute::<[float32x4_t; 2], [f32; 8]>([vcvt_f32_f16(low), vcvt_f32_f16(high)])
    }
}

#[inline(always)]
pub(super) fn narrow_eight(values: [f32; 8]) -> [u16; 8] {
    // SAFETY: the processor has NEON, and a vector is its lanes.
    unsafe {
        let [low, high] = transmute::<[f32; 8], [float32x4_t; 2]>(values);
        // The conversion keeps the top bits of a NaN, so the one `f32` NaN becomes the one `float16` NaN.
        let nan = vdupq_n_f32(f32::from_bits(f32::narrow(f32::NAN)));
        let (low, high) = (vbslq_f32(vceqq_f32(low, low), low, nan), vbslq_f32(vceqq_f32(high, high), high, nan));
        transmute::<[float16x4_t; 2], [u16; 8]>([vcvt_f16_f32(low), vcvt_f16_f32(high)])
    }
}
