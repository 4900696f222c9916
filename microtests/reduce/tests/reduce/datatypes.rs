//! Codes, names and the scalar conversions.

use ringlab_reduce::DataType::{self, *};
use rstest::rstest;

use crate::reference::{finite_values, float_bits, float_value, from_bytes, mask, to_bytes};

fn encode(datatype: DataType, value: f64) -> u64 {
    let mut bytes = [0xa5; 9];
    datatype.encode(value, &mut bytes);
    let (element, rest) = bytes.split_at(datatype.size_bytes());
    assert!(rest.iter().all(|&byte| byte == 0xa5), "bytes after the element changed");
    from_bytes(datatype, element)[0]
}

#[test]
fn the_types_have_nccls_codes_and_sizes() {
    let expected = [
        (I8, "int8", 1, false),
        (U8, "uint8", 1, false),
        (I32, "int32", 4, false),
        (U32, "uint32", 4, false),
        (I64, "int64", 8, false),
        (U64, "uint64", 8, false),
        (F16, "float16", 2, true),
        (F32, "float32", 4, true),
        (F64, "float64", 8, true),
        (Bf16, "bfloat16", 2, true),
        (F8E4M3, "float8e4m3", 1, true),
        (F8E5M2, "float8e5m2", 1, true),
    ];
    assert_eq!(DataType::ALL.map(|each| (each, each.name(), each.size_bytes(), each.is_float())), expected);
    for (code, datatype) in (0..).zip(DataType::ALL) {
        assert_eq!((datatype.code(), DataType::from_code(code)), (code, Some(datatype)));
    }
    assert_eq!([12, u32::MAX].map(DataType::from_code), [None, None]);
}

#[test]
fn a_type_displays_as_its_name_and_can_be_padded() {
    assert_eq!(format!("{Bf16} {I8:>6}"), "bfloat16   int8");
}

#[rstest]
#[case(I8, -128.0, 0x80)]
#[case(U8, 255.0, 0xff)]
#[case(I32, -2.0, 0xffff_fffe)]
#[case(U32, 4_294_967_294.0, 0xffff_fffe)]
#[case(I64, -2.0, 0xffff_ffff_ffff_fffe)]
#[case(U64, 2f64.powi(63), 1 << 63)]
#[case(F16, -65504.0, 0xfbff)]
#[case(F32, 1.5, 0x3fc0_0000)]
#[case(F64, 0.1, 0x3fb9_9999_9999_999a)]
#[case(Bf16, 1.5, 0x3fc0)]
#[case(F8E4M3, 448.0, 0x7e)]
#[case(F8E4M3, 2f64.powi(-9), 0x01)]
#[case(F8E4M3Fnuz, -240.0, 0xff)]
#[case(F8E4M3Fnuz, 1.0, 0x40)]
#[case(F8E5M2Fnuz, 57344.0, 0x7f)]
#[case(F8E5M2Fnuz, 2f64.powi(-17), 0x01)]
#[case(F8E5M2, 57344.0, 0x7b)]
#[case(F8E5M2, -(2f64.powi(-16)), 0x81)]
fn a_value_and_its_bits_convert_both_ways(#[case] datatype: DataType, #[case] value: f64, #[case] bits: u64) {
    assert_eq!(encode(datatype, value), bits);
    assert_eq!(datatype.decode(&to_bytes(datatype, &[bits, 1])), value);
}

#[rstest]
#[case(I8, 200.0, 200)]
#[case(U8, -1.0, 255)]
#[case(U8, 258.9, 2)]
#[case(I32, -1.9, 0xffff_ffff)]
#[case(U64, -1.0, u64::MAX)]
fn integers_drop_the_fraction_and_wrap(#[case] datatype: DataType, #[case] value: f64, #[case] bits: u64) {
    assert_eq!(encode(datatype, value), bits);
}

#[rstest]
fn every_narrow_float_decodes_exactly(#[values(F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz)] datatype: DataType) {
    for bits in 0..=mask(datatype) {
        let (got, expected) = (datatype.decode(&to_bytes(datatype, &[bits])), float_value(datatype, bits));
        assert!(got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan(), "{bits:x} gave {got}");
    }
}

#[rstest]
fn narrow_floats_round_once_around_every_midpoint(
    #[values(F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz)] datatype: DataType,
) {
    let around = |pair: &[f64]| {
        let (below, above) = ((pair[0] + pair[1]) / 2.0, pair[1] + (pair[1] - pair[0]) / 2.0);
        [pair[0], pair[1], below.next_down(), below, below.next_up(), above.next_down(), above]
    };
    let extremes = [5e-324, 1e5, 1e39, f64::MAX, f64::INFINITY, f64::NAN];
    for value in finite_values(datatype).windows(2).flat_map(around).chain(extremes) {
        for value in [value, -value] {
            assert_eq!(encode(datatype, value), float_bits(datatype, value), "{value:e}");
        }
    }
}

#[test]
fn the_reference_agrees_with_the_half_crate() {
    for bits in 0..=u16::MAX {
        // An E5M2 value is the top byte of a float16.
        let expected = [
            (F16, bits, half::f16::from_bits(bits).to_f64()),
            (Bf16, bits, half::bf16::from_bits(bits).to_f64()),
            (F8E5M2, bits >> 8, half::f16::from_bits(bits & 0xff00).to_f64()),
        ];
        for (datatype, bits, expected) in expected {
            let got = float_value(datatype, bits.into());
            assert!(got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan(), "{datatype} {bits:x}");
        }
    }
}

#[test]
#[should_panic(expected = "shorter than one element")]
fn decoding_half_an_element_panics() {
    F32.decode(&[0; 2]);
}

#[test]
fn the_fnuz_types_share_their_codes_with_the_ocp_ones() {
    let changed = DataType::ALL.into_iter().filter(|datatype| datatype.in_fnuz() != *datatype).map(DataType::in_fnuz);
    let described: Vec<_> =
        changed.map(|each| (each.name(), each.code(), each.size_bytes(), each.is_float())).collect();
    assert_eq!(described, [("float8e4m3fnuz", 10, 1, true), ("float8e5m2fnuz", 11, 1, true)]);
    assert!(DataType::WITH_FNUZ.into_iter().map(|datatype| datatype as usize).eq(0..14));
}
