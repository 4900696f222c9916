//! The parts of the C API that treat GPU memory in a way of their own.

use std::ffi::c_int;

use ringlab_comm::{DataType, ReduceOp, Scalar};
use ringlab_gpu::{DeviceAddress, Residence};
use ringlab_gpu_tests::{Comm, Job, nccl};
use ringlab_testkit::require;
use ringlab_workload::GpuBuffer;

use crate::{LARGE, SMALL, sum};

const INT32: u32 = DataType::I32.code();
const SUM: u32 = 0;

fn bytes(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_ne_bytes()).collect()
}

#[test]
fn a_scalar_on_the_gpu_is_read_for_each_call() {
    require!(Job::new(2).run(|rank| {
        let (mut scalar, mut op, on_device) = (GpuBuffer::new(&rank.info.gpu, 4).unwrap(), 0u32, 0 as c_int);
        unsafe { nccl!(ncclRedOpCreatePreMulSum(&raw mut op, scalar.address(), INT32, on_device, rank.comm)) }.unwrap();
        for factor in [2, 4] {
            let spec = sum(LARGE).with_op(ReduceOp::PreMulSum(Scalar::from_f64(DataType::I32, factor.into())));
            rank.load(spec);
            scalar.write(&rank.stream, &bytes(&[factor])).unwrap();
            let (input, output, stream) = (rank.input.address(), rank.output.address(), rank.stream.stream().raw);
            unsafe { nccl!(ncclAllReduce(input, output, LARGE, INT32, op, rank.comm, stream)) }.unwrap();
            rank.expect(spec);
        }
    }));
}

#[test]
fn a_bias_on_the_gpu_may_be_the_output() {
    require!(Job::new(2).run(|rank| {
        let own = rank.info.rank as i32;
        rank.input.write(&rank.stream, &bytes(&[1 + own, 10])).unwrap();
        rank.output.write(&rank.stream, &bytes(&[100 * own, 7])).unwrap();
        let (input, output, stream) = (rank.input.address(), rank.output.address(), rank.stream.stream().raw);
        unsafe { nccl!(ncclAllReduceWithBias(input, output, 2usize, INT32, SUM, rank.comm, stream, output)) }.unwrap();
        assert_eq!(rank.output.read(&rank.stream, 8).unwrap(), bytes(&[3 + 100 * own, 27]));
    }));
}

#[test]
fn an_all_to_all_with_uneven_blocks_leaves_its_gaps_alone() {
    require!(Job::new(2).run(|rank| {
        let own = rank.info.rank;
        rank.input.write(&rank.stream, &bytes(&[1, 2, 3].map(|number| number + 10 * own as i32))).unwrap();
        rank.output.write(&rank.stream, &bytes(&[-1; 5])).unwrap();
        let [sent, from, received, to]: [[usize; 2]; 4] = [[1, 2], [0, 1], [own + 1; 2], [3, 0]];
        let (input, output, stream) = (rank.input.address(), rank.output.address(), rank.stream.stream().raw);
        unsafe { nccl!(ncclAlltoAllv(input, &sent, &from, output, &received, &to, INT32, rank.comm, stream)) }.unwrap();
        let right = [[11, -1, -1, 1, -1], [12, 13, -1, 2, 3]][own];
        assert_eq!(rank.output.read(&rank.stream, 20).unwrap(), bytes(&right));
    }));
}

#[test]
fn allocated_memory_is_the_gpus_and_can_be_registered() {
    require!(Job::new(2).on_hosts_of(1).run(|rank| {
        let (gpu, mut memory, mut handle) = (rank.info.gpu.clone(), DeviceAddress::NULL, 0usize);
        unsafe { nccl!(ncclMemAlloc(&raw mut memory, LARGE * 4)) }.unwrap();
        assert_eq!((gpu.runtime().residence(memory).unwrap(), memory.0 % 4096), (Residence::Device(gpu.index()), 0));
        unsafe { nccl!(ncclCommRegister(rank.comm, memory, LARGE * 4, &raw mut handle)) }.unwrap();
        rank.load(sum(LARGE));
        let stream = rank.stream.stream();
        unsafe { rank.comm.call(sum(LARGE), [rank.input.address(), memory], stream.raw) }.unwrap();
        unsafe { gpu.runtime().copy(stream, rank.output.address(), memory, LARGE * 4) }.unwrap();
        rank.expect(sum(LARGE));
        unsafe { nccl!(ncclCommDeregister(rank.comm, handle)).and(nccl!(ncclMemFree(memory))) }.unwrap();
    }));
}

#[test]
fn a_non_blocking_communicator_enqueues_in_the_background() {
    const IN_PROGRESS: c_int = 7;
    let settle = |comm: Comm, mut state: Result<(), ringlab_gpu_tests::Failure>| {
        while let Err(failure) = state {
            assert_eq!(failure.code, IN_PROGRESS, "{failure:?}");
            std::thread::yield_now();
            state = comm.status();
        }
    };
    require!(Job::new(2).run(|rank| {
        // The start of `ncclConfig_t`: its size, the magic number, the version, and not blocking.
        let (config, mut child): ([u32; 6], _) = ([20, 0, 0xcafe_beef, 22803, 0, 0], Comm::default());
        unsafe { nccl!(ncclCommSplit(rank.comm, 0 as c_int, 0 as c_int, &raw mut child, &config)) }.unwrap();
        unsafe { nccl!(ncclCommDestroy(std::mem::replace(&mut rank.comm, child))) }.unwrap();
        for (round, count) in [LARGE, SMALL].into_iter().enumerate() {
            rank.load(sum(count));
            // Rank 0's call has returned before rank 1 makes its own.
            if rank.info.rank == 1 {
                rank.info.wait_for(&format!("called-{round}"));
            }
            let called = rank.call(sum(count));
            assert!(called.is_err());
            rank.info.publish(&format!("called-{round}"), &[]);
            settle(rank.comm, called);
            rank.expect(sum(count));
        }
    }));
}

#[test]
fn host_buffers_work_beside_gpu_buffers_but_not_in_one_call() {
    let logs = require!(Job::new(2).allowing_misuse().run(|rank| {
        let mut number = 20 + rank.info.rank as i32;
        let host = DeviceAddress::of(&raw mut number);
        rank.check(sum(LARGE));
        let refusal = unsafe { rank.comm.call(sum(1), [host, rank.output.address()], 0) }.unwrap_err();
        assert!(refusal.message.contains("mix ordinary host memory"), "{refusal:?}");
        unsafe { rank.comm.call(sum(1), [host; 2], 0) }.unwrap();
        assert_eq!(number, 41);
        rank.check(sum(SMALL));
    }));
    let findings: Vec<_> =
        logs.launcher.lines().filter(|line| line.contains("misuse") || line.contains("leak")).collect();
    assert!(findings.len() == 2 && findings.iter().all(|line| line.contains("in ordinary host memory")), "{logs}");
}
