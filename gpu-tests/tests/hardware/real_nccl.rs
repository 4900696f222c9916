//! NVIDIA's NCCL: as the judge of results, and as a client of the plugin.
//!
//! It refuses two ranks of one host on one GPU, so each rank is given a host of its own.

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;

use ringlab_comm::{DataType, Spec};
use ringlab_gpu_tests::{Job, Rank, TestMachine, nccl, python_with};
use ringlab_testkit::{KnownBug, Missing, require};
use ringlab_workload::Data;

use crate::{LARGE, every_call, sum};

const SYSTEM_ERROR: i32 = 2;

/// Two ranks on the library that `RINGLAB_GPU_NCCL` names, or on the one in Python's `nvidia.nccl`.
fn on_nccl() -> Result<Job, Missing> {
    if Job::is_rank() {
        return Ok(Job::new(2));
    }
    TestMachine::nvidia()?;
    let in_wheel =
        || python_with("nvidia.nccl", "pip install nvidia-nccl-cu13").map(|it| it.1.join("lib/libnccl.so.2"));
    let library = std::env::var_os("RINGLAB_GPU_NCCL").map(PathBuf::from).map_or_else(in_wheel, Ok)?;
    Ok(Job::new(2).on_hosts_of(1).set("RINGLAB_GPU_LIBRARY", library.display()).set("NCCL_IB_DISABLE", 1))
}

fn over_our_plugin() -> Result<Job, Missing> {
    let job = on_nccl()?;
    if Job::is_rank() {
        return Ok(job);
    }
    let plugin = TestMachine::get()?.installation().join("lib/libnccl-net-ringlab.so");
    Ok(job.set("NCCL_NET_PLUGIN", plugin.display()).set("NCCL_NET", "ringlab").set("NCCL_DEBUG", "INFO"))
}

/// Prints a digest of a call's output. With two ranks there is one order of reduction, so any numbers will do.
fn print_result(rank: &mut Rank, spec: Spec) {
    let (data, own) = (Data { spec, ranks: 2 }, rank.info.rank);
    let (mut input, mut random) = (data.input(own), fastrand::Rng::with_seed(own as u64));
    for element in input.chunks_mut(spec.datatype.size_bytes()) {
        match spec.datatype.is_float() {
            // Far enough from 0 that no product or average is subnormal, where NCCL's fused operations round otherwise.
            true => spec.datatype.encode((0.25 + random.f64() * 9.0) * [-1.0, 1.0][random.usize(..2)], element),
            false => random.fill(element),
        }
    }
    rank.input.write(&rank.stream, &input).unwrap();
    rank.call(spec).unwrap();
    let mut hasher = DefaultHasher::new();
    hasher.write(rank.output.read(&rank.stream, data.output_bytes(own)).unwrap());
    println!("result of {} {} {}: {:x}", spec.collective, spec.datatype, spec.op, hasher.finish());
}

#[test]
fn every_result_has_the_same_bits_as_nccls() {
    let body = |rank: &mut Rank| every_call(5003, 2).for_each(|spec| print_result(rank, spec));
    let theirs = require!(require!(on_nccl()).part("nccl").run(body));
    for (part, host_bytes) in [("on-streams", 0), ("on-the-host", 1 << 20)] {
        let ours = require!(Job::new(2).part(part).set("RINGLAB_GPU_HOST_BYTES", host_bytes).run(body));
        for rank in 0..2 {
            let [ours, theirs] = [&ours, &theirs].map(|logs| logs.values(rank, "result of "));
            assert_eq!([ours.len(), theirs.len()], [every_call(1, 2).count(); 2]);
            let differing: Vec<_> = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).collect();
            assert!(differing.is_empty(), "rank {rank}, {part}: {differing:#?}");
        }
    }
}

#[test]
fn known_bug_nccl_accepts_ranks_whose_types_differ() {
    let logs = require!(require!(on_nccl()).run(|rank| {
        let datatype = [DataType::I32, DataType::F32][rank.info.rank];
        let spec = Spec::new(sum(LARGE).collective, LARGE, datatype);
        rank.load(spec);
        let called = rank.call(spec);
        rank.stream.synchronize().unwrap();
        println!("outcome: {}", called.and(rank.comm.status()).map_or("an error", |()| "success"));
    }));
    let pin = KnownBug {
        ticket: "docs/reference/gpu-tests.md#known-bugs",
        today: [["success"]; 2],
        right: [["an error"]; 2],
    };
    pin.pin([0, 1].map(|rank| logs.values(rank, "outcome: ").try_into().unwrap()));
}

#[test]
fn nccl_runs_over_our_plugin() {
    let logs = require!(require!(over_our_plugin()).run(|rank| {
        let calls = every_call(20_011, 2).chain(every_call(3, 2));
        calls.filter(|spec| spec.datatype == DataType::F32).for_each(|spec| rank.check(spec));
    }));
    logs.assert_all_say("via NET/ringlab/0");
}

#[test]
fn a_fault_in_our_plugin_is_nccls_error() {
    let job = require!(over_our_plugin()).set("RINGLAB_FAULTS", "net.isend@1#40+=error");
    let logs = require!(job.run(|rank| {
        let own = rank.info.rank;
        // NCCL's kernel spins after an error, so the stream is polled beside the communicator.
        let failure = (0..100).find_map(|_| {
            let mut state = rank.call(sum(LARGE));
            while state.is_ok() && !rank.stream.is_idle().unwrap() {
                state = rank.comm.status();
            }
            state.err()
        });
        println!("rank {own} got result {:?}", failure.map(|failure| failure.code));
        unsafe { nccl!(ncclCommAbort(std::mem::take(&mut rank.comm))) }.unwrap();
    }));
    assert_eq!(logs.values(1, "rank 1 got result "), [format!("Some({SYSTEM_ERROR})")], "{logs}");
    assert!(logs.ranks[1].contains("net.isend"), "{logs}");
}
