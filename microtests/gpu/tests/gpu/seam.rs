use ringlab_fake_machine::{Lab, Machine};
use ringlab_gpu::kernel::{self, Arguments, Reduction};
use ringlab_gpu::{DeviceAddress, Placement};
use ringlab_reduce::{DataType, ReduceOp};

use crate::fixture::process;

#[test]
fn the_owning_types_keep_the_contract_and_release_everything() {
    let lab = Lab::new(Machine::default(), 0);
    let gpu = process(&lab, "", 3).1;
    assert!(ringlab_contracts::gpu::CHECKS.iter().all(|(_, check)| check(&gpu).is_ok()));
    assert_eq!(gpu.allocate_pinned(3).unwrap().bytes().len(), 3);
    drop(gpu);
    lab.assert_clean();
}

#[test]
fn a_release_that_fails_is_a_warning() {
    let (os, gpu) = process(&Lab::new(Machine::default(), 0), "hipFree=error", 2);
    drop(gpu.allocate(1, Placement::Ordinary).unwrap());
    assert!(os.diagnostics().ends_with("WARN GPU 2: hipFree failed with hipErrorUnknown (999)\n"));
}

#[test]
fn the_kernel_is_told_of_a_pre_op_or_a_post_op_only_where_one_applies() {
    let [received, local, store, send, guard] = [1, 2, 3, 4, 5].map(|address| Some(DeviceAddress(address)));
    let (datatype, op, operand_is_input, finishes) = (DataType::F32, ReduceOp::Avg, true, true);
    let whole =
        Reduction { datatype, op, ranks: 4, count: 1, received, local, operand_is_input, finishes, store, send, guard };
    let told = |reduction: Reduction| (reduction.arguments().op, reduction.arguments().flags);
    assert_eq!((told(whole), &whole.arguments().scalar[..4]), ((0, Arguments::PRE_OP), &0.25f32.to_ne_bytes()[..]));
    assert_eq!(told(Reduction { operand_is_input: false, ..whole }), (0, 0));
    assert_eq!(told(Reduction { datatype: DataType::I8, ..whole }), (0, Arguments::POST_OP));
    assert_eq!(told(Reduction { datatype: DataType::I8, finishes: false, ..whole }), (0, 0));
    assert_eq!(told(Reduction { op: ReduceOp::Min, ..whole }), (3, 0));
    let blocks = |guard| [1, 1024, 1025, 1 << 30].map(|count| Reduction { count, guard, ..whole }.grid_blocks());
    assert_eq!([blocks(None), blocks(guard)], [[1, 1, 2, 2048], [1, 1, 2, 64]]);
    assert_eq!(
        (kernel::name(datatype), DeviceAddress(255).to_string()),
        ("ringlab_reduce_float32".into(), "0xff".into())
    );
}
