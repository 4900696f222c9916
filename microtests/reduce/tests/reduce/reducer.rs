//! What a reducer says about itself, what it refuses, and which instruction sets it finds.

use ringlab_reduce::DataType::{self, *};
use ringlab_reduce::ReduceOp::{self, *};
use ringlab_reduce::{InstructionSet, Local, Reducer, Scalar};
use rstest::rstest;

#[rstest]
#[case(F32, Sum, None, false)]
#[case(F32, Avg, Some(0.25), false)]
#[case(I32, Avg, None, true)]
#[case(I32, PreMulSum(Scalar::from_f64(I32, 3.0)), Some(3.0), false)]
fn a_reducer_tells_its_pre_op_and_post_op(
    #[case] datatype: DataType,
    #[case] op: ReduceOp,
    #[case] factor: Option<f64>,
    #[case] has_post_op: bool,
) {
    let reducer = Reducer::new(datatype, op, 4);
    assert_eq!(reducer.datatype(), datatype);
    assert_eq!(reducer.pre_op_factor(), factor.map(|factor| Scalar::from_f64(datatype, factor)));
    assert_eq!(reducer.has_post_op(), has_post_op);
}

#[rstest]
#[case(0)]
#[case((1 << 32) + 1)]
#[should_panic(expected = "the rank count is out of range")]
fn an_impossible_rank_count_panics(#[case] ranks: usize) {
    Reducer::new(F32, Sum, ranks);
}

#[rstest]
#[case::input(|reducer: Reducer| reducer.prepare(&mut [0; 8], &[0; 4]))]
#[case::received(|reducer: Reducer| reducer.combine(&mut [0; 8], &[0; 4], Local::InputInPlace))]
#[case::local(|reducer: Reducer| reducer.combine(&mut [0; 8], &[0; 8], Local::Partial(&[0; 12])))]
#[should_panic(expected = "the buffers differ in length")]
fn buffers_of_different_lengths_panic(#[case] call: fn(Reducer)) {
    call(Reducer::new(F32, Sum, 2));
}

#[rstest]
#[case::prepare(|reducer: Reducer| reducer.prepare(&mut [0; 6], &[0; 6]))]
#[case::combine(|reducer: Reducer| reducer.combine(&mut [0; 6], &[0; 6], Local::InputInPlace))]
#[case::finish(|reducer: Reducer| reducer.finish(&mut [0; 6]))]
#[should_panic(expected = "6 bytes are not whole float32 elements")]
fn a_partial_element_panics(#[case] call: fn(Reducer)) {
    call(Reducer::new(F32, Sum, 2));
}

#[cfg(target_arch = "x86_64")]
fn sets_of_this_processor() -> Vec<&'static str> {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c");
    let avx512 = is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl");
    [avx512.then_some("avx512"), avx2.then_some("avx2"), Some("portable")].into_iter().flatten().collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn sets_of_this_processor() -> Vec<&'static str> {
    if cfg!(target_arch = "aarch64") { vec!["neon", "portable"] } else { vec!["portable"] }
}

#[test]
fn the_instruction_sets_are_those_of_the_processor_with_the_best_first() {
    let expected = sets_of_this_processor();
    assert_eq!(Vec::from_iter(InstructionSet::available().map(InstructionSet::name)), expected);
    assert_eq!(format!("{:?}", InstructionSet::best()), expected[0]);
}
