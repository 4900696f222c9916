//! Codes, names and scalars of the operators.

use ringlab_reduce::ReduceOp::{self, *};
use ringlab_reduce::{DataType, Scalar};
use rstest::rstest;

#[rstest]
#[case(Sum, 0, "sum")]
#[case(Prod, 1, "prod")]
#[case(Max, 2, "max")]
#[case(Min, 3, "min")]
#[case(Avg, 4, "avg")]
#[case(PreMulSum(Scalar::from_bytes(&[7])), 5, "premulsum")]
fn an_operator_has_nccls_code_and_a_name(#[case] op: ReduceOp, #[case] code: u32, #[case] name: &str) {
    assert_eq!((op.code(), op.name(), ReduceOp::name_of_code(code)), (code, name, Some(name)));
    assert_eq!(format!("{op:10}|"), format!("{name:10}|"));
}

#[test]
fn only_the_built_in_operators_can_be_made_from_a_code() {
    assert_eq!([0, 1, 2, 3, 4].map(ReduceOp::from_code), [Sum, Prod, Max, Min, Avg].map(Some));
    assert_eq!(ReduceOp::from_code(5), None);
}

#[test]
fn an_unknown_code_has_no_name() {
    assert_eq!(ReduceOp::name_of_code(6), None);
}

#[test]
fn a_scalar_is_one_element_padded_with_zeros() {
    assert_eq!(Scalar::from_bytes(&[1, 2, 3, 4]).to_bytes(), [1, 2, 3, 4, 0, 0, 0, 0]);
    assert_eq!(Scalar::from_f64(DataType::I8, -2.0).to_bytes(), [0xfe, 0, 0, 0, 0, 0, 0, 0]);
}
