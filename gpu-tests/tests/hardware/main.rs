//! The suites for real GPUs. docs/reference/gpu-tests.md says how to run them.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "arguments have nccl.h's types, and ranks wait for their streams"
)]

mod collectives;
mod contract;
mod device;
mod faults;
mod features;
mod graphs;
mod one_sided;
mod order;
mod real_nccl;
mod rocm;
mod torch;
mod virtual_gpus;

use ringlab_comm::{Collective, DataType, ReduceOp, Scalar, Spec};

/// Counts on either side of the size up to which the host does the work.
const SMALL: usize = 7;
const LARGE: usize = 100_003;

fn sum(count: usize) -> Spec {
    Spec::new(Collective::AllReduce, count, DataType::I32)
}

/// Every collective with every type, and every reduction where it has one.
fn every_call(count: usize, ranks: usize) -> impl Iterator<Item = Spec> {
    let with_types = Collective::ALL.into_iter().flat_map(move |it| DataType::ALL.map(|of| Spec::new(it, count, of)));
    let with_ops = with_types.flat_map(|spec| {
        let ops = ReduceOp::BUILT_IN.into_iter().chain([ReduceOp::PreMulSum(Scalar::from_f64(spec.datatype, 2.0))]);
        ops.take(if spec.collective.reduces() { usize::MAX } else { 1 }).map(move |op| spec.with_op(op))
    });
    with_ops.enumerate().map(move |(index, spec)| spec.with_root(index % ranks))
}
