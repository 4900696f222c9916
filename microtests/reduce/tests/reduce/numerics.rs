//! NCCL's numerical behaviour, as worked examples. The examples also check the reference.

use ringlab_reduce::DataType::{self, *};
use ringlab_reduce::ReduceOp::{self, *};
use ringlab_reduce::{Local, Reducer, Scalar};
use rstest::rstest;

use crate::reference::{from_bytes, to_bytes};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

/// Passes one element along a chain of ranks, each with its own operator and input.
fn chain(datatype: DataType, ranks: &[(ReduceOp, f64)]) -> f64 {
    let element = |value| Scalar::from_f64(datatype, value).to_bytes()[..datatype.size_bytes()].to_vec();
    let reducer = |op| Reducer::new(datatype, op, ranks.len());
    let mut partial = element(ranks[0].1);
    reducer(ranks[0].0).prepare_in_place(&mut partial);
    for &(op, input) in &ranks[1..] {
        let received = partial.clone();
        reducer(op).combine(&mut partial, &received, Local::Input(&element(input)));
    }
    reducer(ranks[0].0).finish(&mut partial);
    datatype.decode(&partial)
}

#[rstest]
#[case::signed_sums_wrap(I8, Sum, &[100.0, 100.0], -56.0)]
#[case::unsigned_products_wrap(U8, Prod, &[20.0, 13.0], 4.0)]
#[case::signed_max(I32, Max, &[-1.0, 1.0], 1.0)]
#[case::unsigned_max(U32, Max, &[4e9, 1.0], 4e9)]
#[case::integer_averages_round_towards_zero(I64, Avg, &[-3.0, -4.0], -3.0)]
#[case::integer_averages_divide_the_wrapped_sum(U8, Avg, &[200.0, 100.0], 22.0)]
#[case::float_averages_scale_first(F16, Avg, &[60000.0, 60000.0], 60000.0)]
#[case::the_reciprocal_is_rounded_to_the_type(F8E5M2, Avg, &[1.0, 0.0, 0.0], 0.3125)]
#[case::partial_sums_are_rounded_to_the_type(Bf16, Sum, &[256.0, 1.0, 1.0], 256.0)]
#[case::ties_go_to_even(F16, Sum, &[2050.0, 1.0], 2052.0)]
#[case::float16_overflows(F16, Sum, &[65504.0, 16.0], INFINITY)]
#[case::float16_just_fits(F16, Sum, &[65504.0, 15.0], 65504.0)]
#[case::e4m3_saturates(F8E4M3, Sum, &[448.0, 448.0], 448.0)]
#[case::e5m2_saturates(F8E5M2, Prod, &[-1024.0, 1024.0], -57344.0)]
#[case::max_ignores_nan(F32, Max, &[NAN, -5.0, NAN], -5.0)]
#[case::min_ignores_nan(F64, Min, &[NAN, INFINITY], INFINITY)]
#[case::max_prefers_positive_zero(F32, Max, &[-0.0, 0.0, -0.0], 0.0)]
#[case::min_prefers_negative_zero(Bf16, Min, &[0.0, -0.0, 0.0], -0.0)]
#[case::one_rank_keeps_its_input(I8, Avg, &[-128.0], -128.0)]
fn a_reduction_gives(#[case] datatype: DataType, #[case] op: ReduceOp, #[case] inputs: &[f64], #[case] result: f64) {
    let got = chain(datatype, &Vec::from_iter(inputs.iter().map(|&input| (op, input))));
    assert_eq!(got.to_bits(), result.to_bits(), "{got} is not {result}");
}

#[test]
fn each_rank_multiplies_by_its_own_scalar() {
    for datatype in DataType::WITH_FNUZ {
        let times = |factor| PreMulSum(Scalar::from_f64(datatype, factor));
        assert_eq!(chain(datatype, &[(times(2.0), 3.0), (times(4.0), 1.0), (times(0.0), 7.0)]), 10.0, "{datatype}");
    }
}

#[test]
fn a_pre_multiplication_is_rounded_before_it_is_added() {
    let (input, times) = (1.0 + 2f64.powi(-12), |factor| PreMulSum(Scalar::from_f64(F32, factor)));
    assert_eq!(chain(F32, &[(times(1.0), -1.0), (times(input), input)]), 2f64.powi(-11));
}

#[rstest]
#[case(F16, 0xfe01, 0x7fff)]
#[case(Bf16, 0xff81, 0x7fff)]
#[case(F32, 0xffc0_1234, 0x7fff_ffff)]
#[case(F64, 0xfff0_0000_0000_0001, 0x7fff_ffff_ffff_ffff)]
#[case(F8E4M3, 0xff, 0x7f)]
#[case(F8E5M2, 0xfd, 0x7f)]
fn every_nan_result_has_the_same_bits(#[case] datatype: DataType, #[case] nan: u64, #[case] canonical: u64) {
    for op in ReduceOp::BUILT_IN {
        let mut dst = to_bytes(datatype, &[nan]);
        Reducer::new(datatype, op, 2).combine(&mut dst, &to_bytes(datatype, &[nan]), Local::PartialInPlace);
        assert_eq!(from_bytes(datatype, &dst), [canonical], "{op}");
    }
}
