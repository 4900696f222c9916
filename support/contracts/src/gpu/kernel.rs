//! The checks of the reduction kernel, against the host's arithmetic.

use ringlab_gpu::Gpu;
use ringlab_gpu::kernel::{RELEASED, Reduction};
use ringlab_reduce::{DataType, Local, ReduceOp, Reducer, Scalar};

use super::{BYTES, Fixture, Ran};

/// Numbers of both signs that round when they are multiplied.
pub(super) fn elements(datatype: DataType, count: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; count * datatype.size_bytes()];
    for (index, element) in bytes.chunks_mut(datatype.size_bytes()).enumerate() {
        datatype.encode(((index * 37 + seed * 11) % 101) as f64 / 3.0 - 12.0, element);
    }
    bytes
}

/// Runs a reduction whose addresses are the fixture's, and compares every destination with the host's arithmetic.
fn check_reduction(fixture: &Fixture<'_>, kernels: &ringlab_gpu::Kernels, reduction: &Reduction) {
    let Reduction { datatype, count, .. } = *reduction;
    check_reduction_of(fixture, kernels, reduction, [1, 2].map(|seed| elements(datatype, count, seed)));
}

fn check_reduction_of(
    fixture: &Fixture<'_>,
    kernels: &ringlab_gpu::Kernels,
    reduction: &Reduction,
    operands: [Vec<u8>; 2],
) {
    let (datatype, [received, mut expected]) = (reduction.datatype, operands);
    let reducer = Reducer::new(datatype, reduction.op, reduction.ranks);
    let targets = || reduction.store.into_iter().chain(reduction.send);
    targets().for_each(|target| fixture.upload(target + expected.len(), &[0x5a]));
    reduction.received.inspect(|&address| fixture.upload(address, &received));
    reduction.local.inspect(|&address| fixture.upload(address, &expected));
    if reduction.operand_is_input {
        reducer.prepare_in_place(&mut expected);
    }
    match (reduction.received, reduction.local) {
        (Some(_), Some(_)) => reducer.combine(&mut expected, &received, Local::PartialInPlace),
        (_, None) => expected = received,
        (None, _) => {}
    }
    if reduction.finishes {
        reducer.finish(&mut expected);
    }
    expected.push(0x5a);
    unsafe { fixture.runtime.reduce(fixture.stream, kernels.handle(), reduction) }.unwrap();
    targets().for_each(|target| assert!(fixture.download(target, expected.len()) == expected, "{reduction:?}"));
}

pub(super) fn whole_reduction(
    fixture: &Fixture<'_>,
    datatype: DataType,
    op: ReduceOp,
    count: usize,
    skews: [usize; 4],
) -> Reduction {
    let [received, local, store, send] =
        std::array::from_fn(|index| Some(fixture.at(index * BYTES / 4 + skews[index] * datatype.size_bytes())));
    let (operand_is_input, finishes) = (true, true);
    Reduction { datatype, op, ranks: 3, count, received, local, operand_is_input, finishes, store, send, guard: None }
}

pub(super) fn the_kernel_matches_the_host_for_every_type_and_operator(gpu: &Gpu) -> Ran {
    let (fixture, kernels) = (Fixture::new(gpu), gpu.load_kernels().unwrap());
    for datatype in DataType::WITH_FNUZ {
        for op in ReduceOp::BUILT_IN.into_iter().chain([ReduceOp::PreMulSum(Scalar::from_f64(datatype, 3.0))]) {
            check_reduction(&fixture, &kernels, &whole_reduction(&fixture, datatype, op, 1031, [0; 4]));
        }
    }
    Ok(())
}

/// Every pair of 8-bit elements, and as many pairs of wider ones: zeros, subnormals, infinities and NaNs among them.
pub(super) fn the_kernel_matches_the_host_on_any_bits(gpu: &Gpu) -> Ran {
    const PART_BYTES: usize = 8192;
    const EDGES: [f64; 8] = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -1.0, 1e-40, 65504.0];
    let (fixture, kernels) = (Fixture::new(gpu), gpu.load_kernels().unwrap());
    for datatype in DataType::WITH_FNUZ {
        let size = datatype.size_bytes();
        let operand = |side: usize| {
            let noise =
                |at: usize| ((at * 2 + side + 1) as u64).wrapping_pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
            let byte = |at: usize| if size == 1 { (at >> (8 * side)) as u8 } else { noise(at) as u8 };
            let mut bytes: Vec<u8> = (0..1 << 16).map(byte).collect();
            for (index, element) in bytes.chunks_mut(size).enumerate().take(if size == 1 { 0 } else { 64 }) {
                datatype.encode(EDGES[index >> (3 * side) & 7], element);
            }
            bytes
        };
        for (received, local) in operand(0).chunks(PART_BYTES).zip(operand(1).chunks(PART_BYTES)) {
            for op in ReduceOp::BUILT_IN {
                let reduction =
                    Reduction { send: None, ..whole_reduction(&fixture, datatype, op, PART_BYTES / size, [0; 4]) };
                check_reduction_of(&fixture, &kernels, &reduction, [received.into(), local.into()]);
            }
        }
    }
    Ok(())
}

pub(super) fn the_kernel_takes_any_operands_at_any_alignment(gpu: &Gpu) -> Ran {
    let (fixture, kernels) = (Fixture::new(gpu), gpu.load_kernels().unwrap());
    for datatype in [DataType::I8, DataType::Bf16, DataType::I32, DataType::F64] {
        for (count, skews) in [(1, [0; 4]), (17, [1; 4]), (515, [0, 1, 2, 3])] {
            let whole = whole_reduction(&fixture, datatype, ReduceOp::Avg, count, skews);
            let variants = [
                Reduction { received: None, ..whole },
                Reduction { local: None, operand_is_input: false, ..whole },
                Reduction { operand_is_input: false, finishes: false, ..whole },
                Reduction { store: whole.local, send: None, ..whole },
                Reduction { store: None, ..whole },
            ];
            variants.iter().for_each(|reduction| check_reduction(&fixture, &kernels, reduction));
        }
    }
    Ok(())
}

pub(super) fn a_released_guard_calls_the_kernel_off(gpu: &Gpu) -> Ran {
    let (fixture, kernels, word) = (Fixture::new(gpu), gpu.load_kernels().unwrap(), gpu.allocate_word().unwrap());
    let whole = whole_reduction(&fixture, DataType::U8, ReduceOp::Sum, 9000, [0; 4]);
    let guarded = Reduction { guard: Some(word.handle().address), ..whole };
    word.store(RELEASED - 1);
    check_reduction(&fixture, &kernels, &guarded);
    let before = fixture.download(fixture.at(0), BYTES);
    word.store(RELEASED);
    unsafe { fixture.runtime.reduce(fixture.stream, kernels.handle(), &Reduction { op: ReduceOp::Prod, ..guarded }) }
        .unwrap();
    assert!(fixture.download(fixture.at(0), BYTES) == before);
    Ok(())
}
