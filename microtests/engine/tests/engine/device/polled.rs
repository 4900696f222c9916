//! GPU buffers on whole ranks, in virtual time. The host path, which is tested elsewhere, gives the right results.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use ringlab_comm::polled::Member;
use ringlab_comm::{
    Block, Buffers, Collective, DataType, ErrorKind, Lifetime, Operation, Platform, ReduceOp, Result, Spec,
};
use ringlab_fake_base::FakeOs;
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_fake_gpu::{FakeGpu, Kind};
use ringlab_fake_machine::{Effect, Fault};
use ringlab_fake_rocmwrap::{FakeRocm, calls};
use ringlab_test_ranks::cluster::{Cluster, Rank, TIMEOUT, with_fake_net};
use rstest::rstest;

pub(super) const COUNT: usize = 300;
/// Room for a block of 4-byte elements from each of 4 ranks. A buffer is an input and then an output.
pub(super) const HALF: usize = COUNT * 16;

pub(super) type Group<'a> = &'a dyn Fn(*const u8, *mut u8) -> Vec<Operation<'static>>;

fn with_gpu(os: &FakeOs) -> Platform {
    let rocm = FakeRocm::new(os.process(), &*os.os().environment);
    with_fake_net(os).with_gpu_runtime(move |context| rocm.start(context))
}

pub(super) fn cluster(nodes: &[usize], settings: &str) -> Cluster {
    let words = "RINGLAB_GPU_MODE=stream RINGLAB_GPU_HOST_BYTES=0 RINGLAB_GPU_SLOT_BYTES=512".split(' ');
    let pairs = words.chain(settings.split_whitespace()).filter_map(|word| word.split_once('='));
    pairs.fold(Cluster::new(nodes).using(with_gpu), |cluster, (name, value)| cluster.set(name, value))
}

pub(super) fn work<T>(cluster: &Cluster, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<Result<T>> {
    cluster.run(async |rank| FakeGpu::new(&rank.process).drive(rank.work(&work)).await)
}

/// Runs a group on the default stream, and then on the host, and compares every byte.
pub(super) async fn compare(rank: &Rank, member: &mut Member, group: Group<'_>) -> Result<()> {
    let gpu = FakeGpu::new(&rank.process);
    let mut host: Vec<u8> = (0..2 * HALF).map(|index| (index * 7 + rank.rank * 31) as u8).collect();
    let start = gpu.allocate(0, host.len(), Kind::Device).unwrap();
    gpu.poke(start, &host);
    let ran = async {
        let _registration = unsafe { member.register(start.as_ptr(), host.len(), Lifetime::Local) }?;
        unsafe { member.enqueue(&group(start.as_ptr(), (start + HALF).as_ptr()), 0).await }?;
        let input = host.as_mut_ptr();
        member.run(&group(input, input.wrapping_add(HALF))).await
    };
    let ran = ran.await.inspect(|()| assert!(gpu.peek(start, host.len()) == host));
    gpu.free(start, &[Kind::Device]).unwrap();
    ran
}

pub(super) fn all_reduce(count: usize) -> impl Fn(*const u8, *mut u8) -> Vec<Operation<'static>> {
    let spec = Spec::new(Collective::AllReduce, count, DataType::I32);
    move |input, output| vec![Operation::collective(spec, unsafe { Buffers::raw(input, output) })]
}

#[rstest]
fn every_operation_gives_what_it_gives_on_the_host(
    #[values(&[0][..], &[0, 0, 0], &[0, 0, 1, 1])] nodes: &[usize],
    #[values("", "RINGLAB_GPU_HOST_BYTES=1200", "RINGLAB_GPU_MODE=staged CUDA_LAUNCH_BLOCKING=1")] settings: &str,
) {
    let results = work(&cluster(nodes, settings), async |rank, member| {
        for collective in Collective::ALL {
            let spec = Spec::new(collective, COUNT, DataType::I32).with_op(ReduceOp::Avg).with_root(rank.ranks - 1);
            compare(rank, member, &|input, output| {
                vec![Operation::collective(spec, unsafe { Buffers::raw(input, output) })]
            })
            .await?;
        }
        let (own, ranks) = (rank.rank, rank.ranks);
        let blocks: Vec<_> =
            (0..ranks).map(|peer| Block { offset: peer * COUNT, count: (own + peer) % 3 * 140 }).collect();
        let uneven = |input, output| {
            vec![Operation::all_to_all_v(DataType::I32, blocks.clone(), blocks.clone(), unsafe {
                Buffers::raw(input, output)
            })]
        };
        compare(rank, member, &uneven).await?;
        let transfers = |input: *const u8, output: *mut u8| unsafe {
            vec![
                Operation::recv_raw((own + ranks - 1) % ranks, DataType::U8, output, 2000),
                Operation::barrier(),
                Operation::send_raw(own, DataType::U8, input, 9),
                Operation::send_raw((own + 1) % ranks, DataType::U8, input, 2000),
                Operation::recv_raw(own, DataType::U8, output.wrapping_add(2000), 9),
            ]
        };
        if ranks > 1 { compare(rank, member, &transfers).await } else { Ok(()) }
    });
    results.into_iter().for_each(Result::unwrap);
}

#[rstest]
#[case("", 1, "ranks disagree about the count")]
#[case("RINGLAB_GPU_MODE", 0, "ranks disagree about whether a GPU stream or the host moves the data")]
fn ranks_that_disagree_are_all_told_so(#[case] staged: &str, #[case] more: usize, #[case] cause: &str) {
    let cluster = cluster(&[0, 0, 1], "").set_on(1, staged, "staged");
    for result in
        work(&cluster, async |rank, member| compare(rank, member, &all_reduce(COUNT + more * rank.rank)).await)
    {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidUsage && error.cause().starts_with(cause), "{error}");
    }
}

#[rstest]
fn a_peer_that_never_comes_is_named(#[values(0, 1)] calls_before: usize) {
    let results = work(&cluster(&[0, 0], ""), async |rank, member| {
        for _ in 0..calls_before + usize::from(rank.rank == 0) {
            compare(rank, member, &all_reduce(COUNT)).await?;
        }
        let until = rank.process.now() + TIMEOUT * 2;
        while rank.process.now() < until {
            member.service();
            rank.process.set_alarm(until);
            ringlab_base::task::pause().await;
        }
        Ok(())
    });
    let error = results[0].as_ref().unwrap_err();
    assert!(error.cause().starts_with("rank 1 is alive but absent: rank 0 waits for it in all-reduce"), "{error}");
    assert!(error.cause().contains(&format!("all-reduce #{}, after", 1 + 2 * calls_before)), "{error}");
}

#[rstest]
#[case(calls::hipModuleLoadData)]
#[case(calls::hipHostMalloc)]
#[case(calls::hipStreamWaitValue64)]
#[case(calls::hipModuleLaunchKernel)]
fn a_failing_call_of_the_runtime_is_named_on_every_rank(#[case] call: ringlab_fake_machine::Call) {
    let cluster = cluster(&[0, 0, 1], "");
    cluster.lab.plan(Fault::new(call, Effect::Error(None)).on_rank(1));
    for result in work(&cluster, async |rank, member| compare(rank, member, &all_reduce(COUNT)).await) {
        assert!(result.unwrap_err().cause().contains(call.name()));
    }
}

#[test]
fn a_stream_that_has_failed_is_blamed_after_the_timeout() {
    let results = work(&cluster(&[0], ""), async |rank, member| {
        unsafe { member.enqueue(&[Operation::barrier()], 0).await }?;
        FakeGpu::new(&rank.process).fault(0);
        member.relay().await
    });
    assert_eq!(
        results[0].as_ref().unwrap_err().cause(),
        "its GPU stream has failed or is stuck, after RINGLAB_TIMEOUT=10 s"
    );
}

pub(super) fn round_the_ring(rank: &Rank, bytes: usize) -> impl Fn(*const u8, *mut u8) -> Vec<Operation<'static>> {
    let (next, previous) = ((rank.rank + 1) % rank.ranks, (rank.rank + rank.ranks - 1) % rank.ranks);
    move |input, output| unsafe {
        vec![
            Operation::send_raw(next, DataType::U8, input, bytes),
            Operation::recv_raw(previous, DataType::U8, output, bytes),
        ]
    }
}

#[test]
fn the_chunk_size_of_sends_holds_between_hosts_only() {
    let copies = |settings| {
        let cluster = cluster(&[0, 0, 0, 1], settings);
        let results = work(&cluster, async |rank, member| compare(rank, member, &round_the_ring(rank, 4096)).await);
        results.into_iter().for_each(Result::unwrap);
        [1, 3].map(|rank| cluster.lab.calls(rank)["hipStreamWriteValue64"])
    };
    let ([near, far], [near_chunked, far_chunked]) = (copies(""), copies("NCCL_P2P_NET_CHUNKSIZE=256"));
    // Rank 3 sends and receives 16 messages in place of 8.
    assert!(near_chunked == near && far_chunked >= far + 16, "{near} {far} {near_chunked} {far_chunked}");
}

#[test]
fn the_network_hears_of_calls_that_a_stream_runs_and_of_the_hosts_transfers() {
    thread_local!(static NETS: std::cell::RefCell<Vec<std::sync::Arc<ringlab_fake_net::FakeNet>>> = Default::default());
    let cluster = cluster(&[0, 1], "").using(|os| {
        let rocm = FakeRocm::new(os.process(), &*os.os().environment);
        let net = std::sync::Arc::new(ringlab_fake_net::FakeNet::new(os.process()));
        NETS.with_borrow_mut(|nets| nets.push(net.clone()));
        Platform::new(os.context()).with_net(net).with_gpu_runtime(move |context| rocm.start(context))
    });
    let results = work(&cluster, async |rank, member| {
        let (gpu, hinted) = (FakeGpu::new(&rank.process), || NETS.with_borrow(|nets| nets[0].hints().op));
        let start = gpu.allocate(0, 2 * HALF, Kind::Device).unwrap();
        compare(rank, member, &round_the_ring(rank, 8)).await?;
        compare(rank, member, &all_reduce(COUNT)).await?;
        compare(rank, member, &round_the_ring(rank, 8)).await?;
        let after_transfers = hinted();
        unsafe { member.enqueue(&all_reduce(COUNT)(start.as_ptr(), (start + HALF).as_ptr()), 0).await }?;
        member.relay().await?;
        gpu.free(start, &[Kind::Device]).unwrap();
        Ok([after_transfers, hinted()])
    });
    assert!(results.into_iter().any(|hints| hints.unwrap() == [1 << 5, 1 << 4]));
}

#[rstest]
fn a_stream_takes_collectives_through_the_network(#[values(&[0, 1][..], &[0, 0, 1, 1])] nodes: &[usize]) {
    let cluster = with_coll_net(nodes);
    let results = work(&cluster, async |rank, member| {
        let gpu = FakeGpu::new(&rank.process);
        let start = gpu.allocate(0, 2 * HALF, Kind::Device).unwrap();
        gpu.poke(start, &[1; HALF]);
        unsafe { member.enqueue(&all_reduce(COUNT)(start.as_ptr(), (start + HALF).as_ptr()), 0).await }?;
        member.relay().await?;
        let sums = gpu.peek(start + HALF, 4 * COUNT);
        gpu.free(start, &[Kind::Device]).unwrap();
        Ok(sums)
    });
    assert!(results.into_iter().all(|sums| sums.unwrap() == [nodes.len() as u8; 4 * COUNT]));
    assert!(cluster.lab.calls(0)["coll_net.iallreduce"] > 0);
}

fn with_coll_net(nodes: &[usize]) -> Cluster {
    cluster(nodes, "NCCL_COLLNET_ENABLE=1")
        .using(|os| with_gpu(os).with_coll_net(std::sync::Arc::new(FakeCollNet::new(os.process()))))
}

#[test]
fn a_registration_that_cannot_be_closed_says_so() {
    let results = work(&cluster(&[0, 1], ""), async |rank, member| {
        let gpu = FakeGpu::new(&rank.process);
        let start = gpu.allocate(0, 2 * HALF, Kind::Device).unwrap();
        let registration = unsafe { member.register(start.as_ptr(), 2 * HALF, Lifetime::Local) }?.unwrap();
        unsafe { member.enqueue(&round_the_ring(rank, 64)(start.as_ptr(), (start + HALF).as_ptr()), 0).await }?;
        member.relay().await?;
        rank.fail_next("net.deregMr", "error");
        let closed = registration.close();
        gpu.free(start, &[Kind::Device]).unwrap();
        Ok(closed.unwrap_err())
    });
    assert!(results.into_iter().all(|error| error.unwrap().cause().contains("net.deregMr")));
}

#[test]
fn an_observer_is_shown_the_oldest_call_that_the_stream_has_not_run() {
    let results = work(&cluster(&[0, 0], ""), async |rank, member| {
        let gpu = FakeGpu::new(&rank.process);
        let start = gpu.allocate(0, 2 * HALF, Kind::Device).unwrap();
        let log = crate::observer::Log::of(member);
        for label in [[1, 1], [2, 2], [3, 3]] {
            if rank.rank == 1 {
                rank.idle(member, TIMEOUT / 10).await;
            }
            let call = all_reduce(COUNT)(start.as_ptr(), (start + HALF).as_ptr()).remove(0).labelled(label);
            unsafe { member.enqueue(&[call], 0).await }?;
        }
        member.run(&[Operation::barrier().labelled([4, 4])]).await?;
        gpu.free(start, &[Kind::Device]).unwrap();
        Ok(log.stalls())
    });
    let mut labels: Vec<_> = results[0].as_ref().unwrap().iter().map(|(label, ..)| *label).collect();
    labels.dedup();
    assert!(labels.starts_with(&[[1, 1], [2, 2]]) && labels.is_sorted(), "{labels:?}");
}

#[test]
fn a_shrink_first_serves_the_calls_that_are_on_the_stream() {
    let results = work(&cluster(&[0, 1], ""), async |rank, member| {
        let gpu = FakeGpu::new(&rank.process);
        let start = gpu.allocate(0, 2 * HALF, Kind::Device).unwrap();
        unsafe { member.enqueue(&all_reduce(COUNT)(start.as_ptr(), (start + HALF).as_ptr()), 0).await }?;
        if rank.rank == 1 {
            member.relay().await?;
        }
        member.shrink(&rank.platform, &[], ringlab_comm::AbortFlag::new()).await?.destroy().await?;
        gpu.free(start, &[Kind::Device]).unwrap();
        Ok(())
    });
    results.into_iter().for_each(Result::unwrap);
}
