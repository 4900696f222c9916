//! The plain reference: one element at a time, sharing no arithmetic with the kernels.
//!
//! An element is its bits in a `u64`. Integers compute in `i128` and floats in `f64`. A narrow float rounds by looking
//! up its two neighbours in a list of all its values.

use std::sync::LazyLock;

use ringlab_reduce::DataType::{self, *};
use ringlab_reduce::{ReduceOp, Scalar};

pub(crate) fn to_bytes(datatype: DataType, elements: &[u64]) -> Vec<u8> {
    elements.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(datatype.size_bytes())).collect()
}

pub(crate) fn from_bytes(datatype: DataType, bytes: &[u8]) -> Vec<u64> {
    let element = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(datatype.size_bytes()).map(element).collect()
}

pub(crate) fn scalar(datatype: DataType, bits: u64) -> Scalar {
    Scalar::from_bytes(&to_bytes(datatype, &[bits]))
}

pub(crate) fn mask(datatype: DataType) -> u64 {
    u64::MAX >> (64 - 8 * datatype.size_bytes())
}

pub(crate) fn sign(datatype: DataType) -> u64 {
    mask(datatype) / 2 + 1
}

/// Every finite value of a narrow float from 0 up, indexed by its bits.
pub(crate) fn finite_values(datatype: DataType) -> &'static [f64] {
    fn list(fraction_bits: u32, bias: i32, count: u32) -> Vec<f64> {
        let value = |bits: u32| {
            let exponent = (bits >> fraction_bits) as i32;
            let fraction = f64::from(bits % (1 << fraction_bits)) / f64::from(1 << fraction_bits);
            if exponent == 0 { fraction * 2f64.powi(1 - bias) } else { (1.0 + fraction) * 2f64.powi(exponent - bias) }
        };
        (0..count).map(value).collect()
    }
    static LISTS: LazyLock<[Vec<f64>; 6]> = LazyLock::new(|| {
        [
            list(10, 15, 31 << 10),
            list(7, 127, 255 << 7),
            list(3, 7, 127),
            list(2, 15, 31 << 2),
            list(3, 8, 128),
            list(2, 16, 128),
        ]
    });
    &LISTS[[F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz].iter().position(|&narrow| narrow == datatype).unwrap()]
}

pub(crate) fn float_value(datatype: DataType, bits: u64) -> f64 {
    match datatype {
        F32 => f32::from_bits(bits as u32).into(),
        F64 => f64::from_bits(bits),
        F8E4M3Fnuz | F8E5M2Fnuz if bits == 0x80 => f64::NAN,
        _ => {
            let (values, index) = (finite_values(datatype), (bits % sign(datatype)) as usize);
            let beyond = if index == values.len() && datatype != F8E4M3 { f64::INFINITY } else { f64::NAN };
            values.get(index).unwrap_or(&beyond).copysign(if bits < sign(datatype) { 1.0 } else { -1.0 })
        }
    }
}

pub(crate) fn float_bits(datatype: DataType, value: f64) -> u64 {
    match datatype {
        F8E4M3Fnuz | F8E5M2Fnuz if value.is_nan() => 0x80,
        F8E4M3Fnuz | F8E5M2Fnuz if nearest(datatype, value.abs()) == 0 => 0,
        _ if value.is_nan() => sign(datatype) - 1,
        F32 => (value as f32).to_bits().into(),
        F64 => value.to_bits(),
        _ => nearest(datatype, value.abs()) as u64 + if value.is_sign_negative() { sign(datatype) } else { 0 },
    }
}

fn nearest(datatype: DataType, magnitude: f64) -> usize {
    let values = finite_values(datatype);
    let below = values.partition_point(|&value| value <= magnitude) - 1;
    let above = match values.get(below + 1) {
        Some(&above) => above,
        None if datatype.size_bytes() == 1 => return below,
        // Infinity stands where the next value would.
        None => 2.0 * values[below] - values[below - 1],
    };
    let middle = (values[below] + above) / 2.0;
    if magnitude == middle { below + below % 2 } else { below + usize::from(magnitude > middle) }
}

fn integer_value(datatype: DataType, bits: u64) -> i128 {
    let is_negative = matches!(datatype, I8 | I32 | I64) && bits >= sign(datatype);
    i128::from(bits) - if is_negative { 2 * i128::from(sign(datatype)) } else { 0 }
}

pub(crate) fn combine(datatype: DataType, op: ReduceOp, left: u64, right: u64) -> u64 {
    if datatype.is_float() {
        let (left, right) = (float_value(datatype, left), float_value(datatype, right));
        let numbers = [left, right].into_iter().filter(|value| !value.is_nan());
        let result = match op {
            ReduceOp::Prod => left * right,
            ReduceOp::Max => numbers.max_by(f64::total_cmp).unwrap_or(f64::NAN),
            ReduceOp::Min => numbers.min_by(f64::total_cmp).unwrap_or(f64::NAN),
            _ => left + right,
        };
        float_bits(datatype, result)
    } else {
        let (left, right) = (integer_value(datatype, left), integer_value(datatype, right));
        let result = match op {
            ReduceOp::Prod => left.wrapping_mul(right),
            ReduceOp::Max => left.max(right),
            ReduceOp::Min => left.min(right),
            _ => left + right,
        };
        result as u64 & mask(datatype)
    }
}

pub(crate) fn pre_op(datatype: DataType, op: ReduceOp, ranks: usize, input: u64) -> u64 {
    let factor = match op {
        ReduceOp::PreMulSum(factor) => u64::from_le_bytes(factor.to_bytes()),
        ReduceOp::Avg if datatype == F64 => (1.0 / ranks as f64).to_bits(),
        ReduceOp::Avg if datatype.is_float() => float_bits(datatype, ((1.0 / ranks as f64) as f32).into()),
        _ => return input,
    };
    combine(datatype, ReduceOp::Prod, input, factor)
}

pub(crate) fn post_op(datatype: DataType, op: ReduceOp, ranks: usize, total: u64) -> u64 {
    if op == ReduceOp::Avg && !datatype.is_float() {
        (integer_value(datatype, total) / ranks as i128) as u64 & mask(datatype)
    } else {
        total
    }
}
