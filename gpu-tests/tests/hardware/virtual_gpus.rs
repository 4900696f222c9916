//! `ringlab run --gpus`: ordinary programs for four GPUs. They know nothing of ringlab.

use ringlab_comm::{Collective, DataType, Spec};
use ringlab_gpu::{DeviceIndex, Stream};
use ringlab_gpu_tests::{Job, RankMode, TestMachine, python_with};
use ringlab_testkit::{need, require};
use rstest::rstest;

use crate::{LARGE, SMALL, sum};

const GPUS: usize = 4;
const TORCHRUN: &str = "-m torch.distributed.run --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
                        --local-addr 127.0.0.1";

#[rstest]
#[case::shared("shared")]
#[case::not_shared("static")]
#[case::stripped("static -Xlinker -s")]
fn devices_behave_as_real_ones_with_a_runtime_that_is(#[case] runtime: &str) {
    require!(TestMachine::nvidia());
    let home = std::env::var("CUDA_HOME").unwrap_or_else(|_| "/usr/local/cuda".into());
    let nvcc = require!(need::program(&format!("{home}/bin/nvcc"), "install the CUDA toolkit"));
    let line = format!("{nvcc:?} -cudart {runtime} main.cu -lcuda -Xlinker -rpath={home}/lib64 && exec ./a.out");
    let job = Job::new(1).on_virtual_gpus(GPUS).with_file("main.cu", include_str!("../../programs/virtual_devices.cu"));
    require!(job.run_unpinned(&["sh", "-c", &line])).assert_all_say("four devices behave as four");
}

#[rstest]
#[case::torchrun("torch", 1, TORCHRUN, "ddp")]
#[case::set_device("torch", GPUS, "", "ddp")]
#[case::graph("torch", GPUS, "", "graph")]
#[case::compiled("torch", GPUS, "", "compiled")]
#[case::spawn("torch", 1, "", "spawn")]
#[case::data_parallel("torch", 1, "", "data_parallel")]
#[case::lightning("lightning", 1, "", "lightning")]
#[case::jax("jax", 1, "", "psum")]
fn a_program_gets_the_right_result(
    #[case] module: &str,
    #[case] ranks: usize,
    #[case] launcher: &str,
    #[case] name: &str,
) {
    require!(TestMachine::nvidia());
    let (python, _) = require!(python_with(module, &format!("pip install {module}")));
    let job = Job::new(ranks).on_virtual_gpus(GPUS).set("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    let job = job.with_file("script.py", include_str!("../../programs/many_gpus.py"));
    // A program that starts its own ranks must not take itself for one.
    let alone = "env -u RANK -u LOCAL_RANK -u WORLD_SIZE -u GROUP_RANK -u TORCHELASTIC_RUN_ID";
    let words = (ranks == 1).then_some(alone).into_iter().flat_map(str::split_whitespace).chain([&*python]);
    let words: Vec<_> = words.chain(launcher.split_whitespace()).chain(["script.py", name]).collect();
    require!(job.run_unpinned(&words)).assert_all_say("the result is right");
}

/// On one GPU each of these would hold up the other threads for good.
#[test]
fn ranks_as_threads_use_the_default_stream_and_free_memory_at_any_time() {
    require!(TestMachine::nvidia());
    let job = Job::new(GPUS).on_virtual_gpus(GPUS).with_mode(RankMode::Threads).set("CUDA_DEVICE_MAX_CONNECTIONS", 1);
    require!(job.run(|rank| {
        assert_eq!(rank.info.gpu.index().0, rank.info.rank);
        for spec in [sum(LARGE), Spec::new(Collective::Broadcast, LARGE, DataType::I32), sum(LARGE)] {
            rank.load(spec);
            unsafe { rank.comm.call(spec, [rank.input.address(), rank.output.address()], 0) }.unwrap();
            drop(rank.info.gpu.allocate_pinned(1 << 22).unwrap());
            unsafe { rank.info.gpu.runtime().synchronize(Stream { raw: 0, ..rank.stream.stream() }) }.unwrap();
            rank.expect(spec);
            rank.make_room(LARGE * 8);
        }
    }));
}

#[rstest]
fn a_stream_of_another_device_is_refused(#[values(SMALL, LARGE)] count: usize) {
    require!(TestMachine::nvidia());
    require!(Job::new(2).on_virtual_gpus(2).with_mode(RankMode::Threads).run(|rank| {
        let (runtime, buffers) = (rank.info.gpu.runtime(), [rank.input.address(), rank.output.address()]);
        let other = runtime.create_stream(DeviceIndex(1 - rank.info.rank)).unwrap();
        let failure = unsafe { rank.comm.call(sum(count), buffers, other.raw) }.unwrap_err();
        assert!(failure.message.contains("the stream is on GPU"), "{failure:?}");
        rank.check(sum(count));
    }));
}

#[rstest]
fn each_process_takes_its_device_from_the_mask(#[values(false, true)] under_mpirun: bool) {
    require!(TestMachine::nvidia());
    require!(Job::new(GPUS).on_virtual_gpus(GPUS).under_mpirun(under_mpirun).run(|rank| {
        rank.info.publish(&format!("bus-{}", rank.info.rank), rank.info.gpu.info().bus_id.as_bytes());
        let all: std::collections::BTreeSet<_> = (0..GPUS).map(|it| rank.info.wait_for(&format!("bus-{it}"))).collect();
        assert_eq!((rank.info.gpu.runtime().device_count().unwrap(), all.len()), (1, GPUS));
        rank.check(sum(LARGE));
    }));
}

/// It takes minutes, so only the label `gpu-long` has it.
#[test]
fn pytorchs_own_suite_fails_only_where_the_docs_say() {
    const BUGGY: [&str; 1] = ["test_DistributedDataParallel"];
    require!(TestMachine::nvidia());
    let (python, _) = require!(python_with("torch", "pip install torch"));
    require!(python_with("expecttest", "pip install expecttest"));
    let job = Job::new(1).on_virtual_gpus(2).with_file("suite.py", include_str!("../../programs/torch_suite.py"));
    let logs = require!(job.run_unpinned(&["env", "-u", "RANK", "-u", "LOCAL_RANK", &python, "suite.py"]));
    assert!(logs.values(0, "failed: ").iter().all(|name| BUGGY.contains(name)), "{logs}");
    assert!(logs.values(0, "passed: ").len() >= 140, "{logs}");
    assert_eq!(logs.values(0, "passed once mended: "), BUGGY, "{logs}");
}
