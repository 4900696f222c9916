//! AVX2 and AVX-512, both with F16C's conversions.

use std::arch::x86_64::{
    __m128i, __m256, _CMP_UNORD_Q, _MM_FROUND_TO_NEAREST_INT, _mm256_blendv_ps, _mm256_cmp_ps, _mm256_cvtph_ps,
    _mm256_cvtps_ph, _mm256_set1_ps,
};
use std::mem::transmute;

use super::InstructionSet;
use super::float16::HardwareFloat16;
use crate::element::Element;

target!(AVX2, Avx2, HardwareFloat16, "avx2,f16c");
target!(AVX512, Avx512, HardwareFloat16, "avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl");

#[inline]
pub(super) fn detect() -> [Option<InstructionSet>; 2] {
    let avx2 = [is_x86_feature_detected!("avx2"), is_x86_feature_detected!("f16c")] == [true; 2];
    let avx512 = [
        avx2,
        is_x86_feature_detected!("avx512f"),
        is_x86_feature_detected!("avx512bw"),
        is_x86_feature_detected!("avx512dq"),
        is_x86_feature_detected!("avx512vl"),
    ];
    [
        (avx512 == [true; 5]).then_some(InstructionSet { name: "avx512", kernels: &AVX512 }),
        avx2.then_some(InstructionSet { name: "avx2", kernels: &AVX2 }),
    ]
}

#[inline(always)]
pub(super) fn widen_eight(bits: [u16; 8]) -> [f32; 8] {
    // SAFETY: only kernels that need F16C come here, and a vector is its lanes.
    unsafe { transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(transmute::<[u16; 8], __m128i>(bits))) }
}

#[inline(always)]
pub(super) fn narrow_eight(values: [f32; 8]) -> [u16; 8] {
    // SAFETY: only kernels that need F16C come here, and a vector is its lanes.
    unsafe {
        let values = transmute::<[f32; 8], __m256>(values);
        // The conversion keeps the top bits of a NaN, so the one `f32` NaN becomes the one `float16` NaN.
        let nan = _mm256_set1_ps(f32::from_bits(f32::narrow(f32::NAN)));
        let values = _mm256_blendv_ps(values, nan, _mm256_cmp_ps::<_CMP_UNORD_Q>(values, values));
        transmute::<__m128i, [u16; 8]>(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values))
    }
}
