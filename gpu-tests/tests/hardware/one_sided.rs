//! Windows, puts and signals on GPU memory, and the elastic calls with work on a stream.

use std::ffi::c_int;
use std::ptr::null;

use ringlab_gpu::DeviceAddress;
use ringlab_gpu_tests::{Comm, Job, Rank, RankMode, TestMachine, nccl, python_with};
use ringlab_testkit::require;
use ringlab_workload::GpuBuffer;
use rstest::rstest;

use crate::{LARGE, sum};

const UINT8: c_int = 1;
const SYMMETRIC: c_int = 1;
const INVALID_ARGUMENT: c_int = 4;
/// More than one piece of a transfer between hosts.
const BYTES: usize = 300_001;
/// A window of whole pages, so that a GPU aligns it.
const WINDOW_BYTES: usize = 2 << 20;

/// Makes windows of the input and of the output.
fn windows(rank: &mut Rank) -> [usize; 2] {
    rank.make_room(WINDOW_BYTES);
    rank.info.barrier("room");
    [&rank.input, &rank.output].map(GpuBuffer::address).map(|buffer| {
        let mut window = 0usize;
        unsafe { nccl!(ncclCommWindowRegister(rank.comm, buffer, WINDOW_BYTES, &raw mut window, SYMMETRIC)) }.unwrap();
        window
    })
}

fn put(rank: &Rank, peer: usize, window: usize, offset: usize) -> Result<(), ringlab_gpu_tests::Failure> {
    let (input, peer, zero, stream) = (rank.input.address(), peer as c_int, 0 as c_int, rank.stream.stream().raw);
    unsafe { nccl!(ncclPutSignal(input, BYTES, UINT8, peer, window, offset, zero, zero, 0u32, rank.comm, stream)) }
}

fn wait(rank: &Rank, count: c_int, peer: usize) {
    let signals = [count, peer as c_int, 0, 0];
    unsafe { nccl!(ncclWaitSignal(1 as c_int, &signals, rank.comm, rank.stream.stream().raw)) }.unwrap();
}

fn data(rank: usize, round: usize) -> Vec<u8> {
    (0..BYTES).map(|index| (index % 251 + 7 * rank + round) as u8).collect()
}

#[rstest]
#[case::processes(Job::new(3))]
#[case::threads(Job::new(2).with_mode(RankMode::Threads))]
#[case::two_hosts(Job::new(2).on_hosts_of(1))]
#[case::not_mapped(Job::new(2).set("NCCL_P2P_DISABLE", 1))]
fn a_signal_brings_its_put_in_the_order_of_both_streams(#[case] job: Job) {
    require!(job.run(|rank| {
        let ([_, window], own, ranks) = (windows(rank), rank.info.rank, rank.info.ranks);
        let (next, previous) = ((own + 1) % ranks, (own + ranks - 1) % ranks);
        for round in 0..4 {
            rank.input.write(&rank.stream, &data(own, round)).unwrap();
            put(rank, next, window, round * BYTES).unwrap();
            wait(rank, 1, previous);
            let found = rank.output.read(&rank.stream, (round + 1) * BYTES).unwrap();
            assert!(found[round * BYTES..] == data(previous, round), "round {round}");
        }
        assert_eq!(put(rank, next, window, WINDOW_BYTES - BYTES + 1).unwrap_err().code, INVALID_ARGUMENT);
        // More calls than a stream may be ahead by.
        for _ in 0..150 {
            let (zero, stream) = (0 as c_int, rank.stream.stream().raw);
            unsafe { nccl!(ncclSignal(next as c_int, zero, zero, 0u32, rank.comm, stream)) }.unwrap();
        }
        wait(rank, 150, previous);
        rank.check(sum(LARGE));
    }));
}

#[test]
fn a_peer_pointer_and_a_window_s_header_lead_to_the_peer_s_memory() {
    require!(Job::new(2).run(|rank| {
        let ([window, _], peer, mut pointer) = (windows(rank), 1 - rank.info.rank, DeviceAddress::NULL);
        rank.input.write(&rank.stream, &data(rank.info.rank, 0)).unwrap();
        rank.stream.synchronize().unwrap();
        rank.info.barrier("written");
        unsafe { nccl!(ncclGetPeerDevicePointer(window, 8usize, peer as c_int, &raw mut pointer)) }.unwrap();
        // `ncclGetPeerPointerTeam` reads `lsaBases` and `lsaRank` from there.
        let [_, bases, lsa_rank] = unsafe { (window as *const [u64; 3]).read() };
        assert_eq!((unsafe { (bases as *const u64).add(peer).read() } + 8, lsa_rank), (pointer.0, 1 - peer as u64));
        unsafe { rank.info.gpu.runtime().copy(rank.stream.stream(), rank.output.address(), pointer, 100) }.unwrap();
        assert_eq!(rank.output.read(&rank.stream, 100).unwrap(), &data(peer, 0)[8..108]);
        rank.info.barrier("read");
    }));
}

#[rstest]
fn work_on_a_stream_ends_with_a_revoke_or_a_shrink_that_aborts(#[values(true, false)] revokes: bool) {
    require!(Job::new(3).set("RINGLAB_GPU_MODE", "stream").run(|rank| {
        let (parent, mut child, lost) = (rank.comm, Comm::default(), 2 as c_int);
        windows(rank);
        rank.check(sum(LARGE));
        rank.info.barrier("connected");
        if rank.info.rank == 2 {
            return rank.info.barrier("done");
        }
        // Rank 2 makes neither call.
        wait(rank, 1, 2);
        rank.call(sum(LARGE)).unwrap();
        assert!(!rank.stream.is_idle().unwrap());
        rank.info.publish(&format!("enqueued-{}", rank.info.rank), &[]);
        rank.info.wait_for(&format!("enqueued-{}", 1 - rank.info.rank));
        unsafe {
            revokes.then(|| nccl!(ncclCommRevoke(parent, 0 as c_int)).unwrap());
            nccl!(ncclCommShrink(parent, &lost, 1 as c_int, &raw mut child, null::<u8>(), c_int::from(!revokes)))
                .unwrap();
            rank.stream.synchronize().unwrap();
            nccl!(ncclCommAbort(parent)).unwrap();
        }
        (rank.comm, rank.info.ranks) = (child, 2);
        rank.check(sum(LARGE));
        rank.info.ranks = 3;
        rank.info.barrier("done");
    }));
}

#[test]
fn a_shrink_waits_for_the_work_on_a_stream() {
    require!(Job::new(2).run(|rank| {
        let (parent, mut child) = (rank.comm, Comm::default());
        rank.load(sum(LARGE));
        rank.call(sum(LARGE)).unwrap();
        unsafe { nccl!(ncclCommShrink(parent, null::<u8>(), 0 as c_int, &raw mut child, null::<u8>(), 0 as c_int)) }
            .unwrap();
        rank.expect(sum(LARGE));
        unsafe { nccl!(ncclCommDestroy(parent)) }.unwrap();
        rank.comm = child;
        rank.check(sum(LARGE));
    }));
}

#[rstest]
#[case::checked("on")]
#[case::unchecked("off")]
fn rocshmem4py_s_calls_work_on_a_heap_in_gpu_memory(#[case] checks: &str) {
    let vendor = if require!(TestMachine::get()).architecture.starts_with("gfx") { "ON_HIP" } else { "ON_CUDA" };
    let (python, _) = require!(python_with("ctypes", "apt-get install python3"));
    let job = Job::new(2).set("RINGLAB_CHECKS", checks).set(vendor, 1).set("ROCSHMEM_HEAP_SIZE", "64M");
    let job = job.with_file("programs.py", include_str!("../../../bindings/python/tests/shmem_programs.py"));
    let cases = ["transfers", "atomics", "lock", "streams", "waits_on_many_streams"];
    require!(job.run_unpinned(&[&[&python, "programs.py"], &cases[..]].concat())).assert_all_say("is right");
}

#[rstest]
#[case::one_device(Job::new(2))]
#[case::a_device_each(Job::new(3).on_virtual_gpus(3))]
fn rocshmem4py_s_tensors_lie_on_the_gpu_and_move(#[case] job: Job) {
    require!(TestMachine::nvidia());
    let (python, _) = require!(python_with("torch", "pip install torch"));
    let job = job.with_file("paths.py", include_str!("../../../harness/clients/programs/shmem_paths.py"));
    let job = job.set("ROCSHMEM_HEAP_SIZE", "64M").set("GLOO_SOCKET_IFNAME", "lo");
    require!(job.run_unpinned(&[&python, "paths.py", "torch"])).assert_all_say("is right");
}
