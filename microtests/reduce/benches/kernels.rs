//! The kernels against a plain copy. Throughput counts every byte read or written, so the figures compare directly.
//!
//! `cargo bench -p ringlab-microtests-reduce --features bench`
#![allow(missing_docs, reason = "criterion's macros define public functions")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use ringlab_reduce::{DataType, InstructionSet, Local, ReduceOp, Reducer};

/// A collective works through its buffers a slot at a time.
const SLOT_BYTES: usize = 256 << 10;

fn numbers(datatype: DataType, bytes: usize) -> Vec<u8> {
    let mut pattern = vec![0; 1024];
    let mut random = fastrand::Rng::with_seed(1);
    for element in pattern.chunks_mut(datatype.size_bytes()) {
        datatype.encode(random.f64() * 16.0 - 8.0, element);
    }
    pattern.repeat(bytes / pattern.len())
}

fn throughput(criterion: &mut Criterion, name: &str, bytes: usize) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Bytes(3 * bytes as u64));

    // A sum reads two buffers and writes one, so a copy with the same traffic is half as long again.
    let source = numbers(DataType::U8, bytes * 3 / 2);
    let mut dst = source.clone();
    group.bench_function("copy", |bencher| {
        bencher.iter(|| {
            for (dst, source) in dst.chunks_mut(SLOT_BYTES).zip(source.chunks(SLOT_BYTES)) {
                black_box(dst).copy_from_slice(source);
            }
        });
    });
    group.bench_function("copy_at_once", |bencher| bencher.iter(|| black_box(&mut dst).copy_from_slice(&source)));
    drop(source);

    for datatype in [DataType::F32, DataType::F16, DataType::Bf16, DataType::F8E4M3] {
        let (received, input) = (numbers(datatype, bytes), numbers(datatype, bytes));
        for set in InstructionSet::available() {
            let reducer = Reducer::with_instruction_set(datatype, ReduceOp::Sum, 2, set);
            group.bench_function(format!("{datatype}/{}", set.name()), |bencher| {
                bencher.iter(|| {
                    let sources = received.chunks(SLOT_BYTES).zip(input.chunks(SLOT_BYTES));
                    for (dst, (received, input)) in dst[..bytes].chunks_mut(SLOT_BYTES).zip(sources) {
                        reducer.combine(dst, received, Local::Input(input));
                    }
                });
            });
        }
    }
}

fn overhead(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("overhead");
    for op in [ReduceOp::Sum, ReduceOp::Avg] {
        group.bench_function(format!("new/{op}"), |bencher| {
            bencher.iter(|| Reducer::new(black_box(DataType::Bf16), black_box(op), black_box(8)));
        });
    }
    for datatype in [DataType::F32, DataType::F16] {
        let (reducer, input) = (Reducer::new(datatype, ReduceOp::Sum, 2), numbers(datatype, 1024));
        for bytes in [8, 60] {
            let (mut dst, input) = (vec![0; bytes], &input[..bytes]);
            group.bench_function(format!("{datatype}/{bytes}"), |bencher| {
                bencher.iter(|| black_box(&reducer).combine(&mut dst, black_box(input), Local::Input(input)));
            });
        }
    }
}

fn all(criterion: &mut Criterion) {
    throughput(criterion, "out_of_cache", 128 << 20);
    throughput(criterion, "in_cache", 64 << 10);
    overhead(criterion);
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400));
    targets = all
}
criterion_main!(benches);
