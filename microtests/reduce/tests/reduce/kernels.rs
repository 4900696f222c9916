//! Every kernel, on every instruction set that this processor has, against the reference.

use fastrand::Rng;
use ringlab_reduce::DataType::{self, *};
use ringlab_reduce::{InstructionSet, Local, ReduceOp, Reducer};
use rstest::rstest;

use crate::reference::{self, float_bits, from_bytes, mask, scalar, sign, to_bytes};

const GUARD: u8 = 0xa5;

/// Runs every method on `pairs` of (received, local), with the buffers `skew`, 2 `skew` and 3 `skew` bytes off line.
fn check(datatype: DataType, op: ReduceOp, ranks: usize, pairs: &[(u64, u64)], skew: usize) {
    let expect = |formula: &dyn Fn(u64, u64) -> u64| {
        to_bytes(datatype, &pairs.iter().map(|&(received, local)| formula(received, local)).collect::<Vec<_>>())
    };
    let pre_op = |local| reference::pre_op(datatype, op, ranks, local);
    let prepared = expect(&|_, local| pre_op(local));
    let with_input = expect(&|received, local| reference::combine(datatype, op, received, pre_op(local)));
    let with_partial = expect(&|received, local| reference::combine(datatype, op, received, local));
    let finished = expect(&|_, local| reference::post_op(datatype, op, ranks, local));

    let received = [vec![GUARD; skew * 2], expect(&|received, _| received)].concat();
    let local = [vec![GUARD; skew * 3], expect(&|_, local| local)].concat();
    let (received, local) = (&received[skew * 2..], &local[skew * 3..]);
    let junk = &vec![0x5a; local.len()];

    for set in InstructionSet::available() {
        let reducer = Reducer::with_instruction_set(datatype, op, ranks, set);
        let run = |what: &str, start: &[u8], expected: &[u8], call: &dyn Fn(&mut [u8])| {
            let guarded = |bytes: &[u8]| [&vec![GUARD; skew][..], bytes, &[GUARD; 256]].concat();
            let mut buffer = guarded(start);
            call(&mut buffer[skew..][..start.len()]);
            if buffer != guarded(expected) {
                let (got, expected) = (from_bytes(datatype, &buffer[skew..]), from_bytes(datatype, expected));
                let first = (0..pairs.len()).find(|&index| got[index] != expected[index]);
                let first = first.expect("bytes outside the buffer changed");
                let (pair, got, expected) = (pairs[first], got[first], expected[first]);
                panic!("{set:?} {datatype} {op:?} {what}: element {first} {pair:x?} gave {got:x}, not {expected:x}");
            }
        };
        run("prepare", junk, &prepared, &|dst| reducer.prepare(dst, local));
        run("prepare in place", local, &prepared, &|dst| reducer.prepare_in_place(dst));
        run("input", junk, &with_input, &|dst| reducer.combine(dst, received, Local::Input(local)));
        run("input in place", local, &with_input, &|dst| reducer.combine(dst, received, Local::InputInPlace));
        run("partial", junk, &with_partial, &|dst| reducer.combine(dst, received, Local::Partial(local)));
        run("swapped", junk, &with_partial, &|dst| reducer.combine(dst, local, Local::Partial(received)));
        run("partial in place", local, &with_partial, &|dst| reducer.combine(dst, received, Local::PartialInPlace));
        run("finish", local, &finished, &|dst| reducer.finish(dst));
    }
}

fn all_ops(datatype: DataType) -> impl Iterator<Item = ReduceOp> {
    let factor = if datatype.is_float() { float_bits(datatype, -1.75) } else { mask(datatype) - 2 };
    ReduceOp::BUILT_IN.into_iter().chain([ReduceOp::PreMulSum(scalar(datatype, factor))])
}

fn all_pairs(elements: &[u64]) -> Vec<(u64, u64)> {
    elements.iter().flat_map(|&left| elements.iter().map(move |&right| (left, right))).collect()
}

/// Zeros, subnormals, ones, the largest values, infinities and NaNs, each with its neighbours and of both signs.
fn edges(datatype: DataType) -> Vec<u64> {
    let mut centres = vec![0, 3, sign(datatype) / 2];
    if datatype.is_float() {
        let values = [0.5, 1.0, f64::INFINITY, 2f64.powi(-14), f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE];
        centres.extend(values.map(|value| float_bits(datatype, value)));
    }
    let around = |centre: u64| [centre.wrapping_sub(1), centre, centre + 1];
    let both_signs = |bits| [bits & mask(datatype), (bits ^ sign(datatype)) & mask(datatype)];
    centres.into_iter().flat_map(around).flat_map(both_signs).collect()
}

/// Half of the pairs are close in magnitude, since those are the ones whose sums round and cancel.
fn random_pair(datatype: DataType, random: &mut Rng, left: u64) -> (u64, u64) {
    let close = (mask(datatype) >> 3 >> random.u32(..8)) | sign(datatype);
    (left, left ^ (random.u64(..) & if random.bool() { close } else { mask(datatype) }))
}

fn random_pairs(datatype: DataType, count: usize) -> Vec<(u64, u64)> {
    let mut random = Rng::with_seed(count as u64);
    let pair = |_| {
        let left = random.u64(..=mask(datatype));
        random_pair(datatype, &mut random, left)
    };
    (0..count).map(pair).collect()
}

#[rstest]
fn every_pair_of_8_bit_elements_matches(#[values(I8, U8, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz)] datatype: DataType) {
    let pairs = all_pairs(&Vec::from_iter(0..256));
    all_ops(datatype).for_each(|op| check(datatype, op, 3, &pairs, 0));
}

#[rstest]
fn every_8_bit_factor_matches_on_every_input(
    #[values(I8, U8, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz)] datatype: DataType,
) {
    let pairs = Vec::from_iter((0..256).map(|input| (input * 7 % 256, input)));
    (0..256).for_each(|factor| check(datatype, ReduceOp::PreMulSum(scalar(datatype, factor)), 2, &pairs, 0));
}

#[rstest]
fn every_16_bit_element_matches_with_a_random_partner(#[values(F16, Bf16)] datatype: DataType) {
    let mut random = Rng::with_seed(16);
    let pairs = Vec::from_iter((0..1 << 16).map(|left| random_pair(datatype, &mut random, left)));
    all_ops(datatype).for_each(|op| check(datatype, op, 3, &pairs, 0));
}

#[rstest]
fn random_wide_elements_match(#[values(I32, U32, I64, U64, F32, F64)] datatype: DataType) {
    let pairs = random_pairs(datatype, 4099);
    all_ops(datatype).for_each(|op| check(datatype, op, 7, &pairs, 0));
}

#[test]
fn edge_values_match_in_long_buffers_and_in_short_ones() {
    for datatype in DataType::WITH_FNUZ {
        let pairs = all_pairs(&edges(datatype));
        for op in all_ops(datatype) {
            check(datatype, op, 2, &pairs, 0);
            pairs.chunks(31).for_each(|short| check(datatype, op, 2, short, 0));
        }
    }
}

#[test]
fn any_length_and_alignment_matches_and_touches_nothing_outside() {
    for datatype in DataType::WITH_FNUZ {
        for count in (0..=67).chain([127, 128, 129]) {
            let pairs = random_pairs(datatype, count);
            all_ops(datatype).for_each(|op| check(datatype, op, 5, &pairs, count % 23));
        }
    }
}

#[test]
fn averages_match_for_any_number_of_ranks() {
    for datatype in DataType::WITH_FNUZ {
        for ranks in [1, 2, 3, 7, 8, 127, 128, 129, 255, 256, 257, 1024, 1280, 65_537, 1 << 31, u32::MAX as usize] {
            let multiples = (1..4).flat_map(|times| [times * ranks as u64 - 1, times * ranks as u64]);
            let totals = (0..256).chain(multiples).chain(edges(datatype)).map(|total| (0, total & mask(datatype)));
            check(datatype, ReduceOp::Avg, ranks, &Vec::from_iter(totals.chain(random_pairs(datatype, 99))), 0);
        }
    }
}
