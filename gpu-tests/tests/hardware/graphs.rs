//! Calls that are captured into graphs.

use ringlab_comm::{Collective, DataType, Spec};
use ringlab_gpu::Graph;
use ringlab_gpu_tests::{Job, Rank, RankMode, nccl};
use ringlab_testkit::require;
use ringlab_workload::GpuBuffer;
use rstest::rstest;

use crate::{LARGE, SMALL, sum};

const INVALID_USAGE: i32 = 5;

fn capture(rank: &Rank, spec: Spec) -> Graph {
    rank.stream.capture(|| rank.call(spec).unwrap()).unwrap()
}

fn replay(rank: &mut Rank, graph: &Graph, spec: Spec) {
    rank.load(spec);
    unsafe { graph.launch(&rank.stream) }.unwrap();
    rank.expect(spec);
}

#[rstest]
#[case::alone(Job::new(1))]
#[case::processes(Job::new(3))]
#[case::threads(Job::new(2).with_mode(RankMode::Threads))]
#[case::two_hosts(Job::new(2).on_hosts_of(1))]
fn every_collective_replays_between_plain_calls_and_other_graphs(#[case] job: Job) {
    require!(job.run(|rank| {
        let calls =
            Collective::ALL.into_iter().flat_map(|it| [SMALL, LARGE / 2].map(|n| Spec::new(it, n, DataType::I32)));
        let graphs: Vec<_> = calls.map(|spec| (spec, capture(rank, spec))).collect();
        // Making a graph may wait for the device, and so for a replay of another thread.
        rank.info.barrier("captured");
        for (spec, graph) in graphs.iter().chain(graphs.iter().rev()) {
            replay(rank, graph, *spec);
            rank.check(sum(LARGE));
        }
    }));
}

#[test]
fn launches_on_several_streams_run_in_their_order_with_no_wait_between() {
    require!(Job::new(2).run(|rank| {
        let (other, buffer) = (rank.info.gpu.create_stream().unwrap(), rank.input.address());
        let call = |count, stream| unsafe { rank.comm.call(sum(count), [buffer; 2], stream) }.unwrap();
        rank.input.write(&rank.stream, &1u32.to_ne_bytes().repeat(LARGE)).unwrap();
        let twice = rank.stream.capture(|| [LARGE, SMALL].into_iter().for_each(|n| call(n, rank.stream.stream().raw)));
        // The ranks give the same launches to different streams.
        let streams = [&rank.stream, &other];
        for round in 0..5 {
            unsafe { twice.as_ref().unwrap().launch(streams[(round + rank.info.rank) % 2]) }.unwrap();
            call(LARGE, streams[round / 2 % 2].stream().raw);
        }
        let expected = [(1u32 << 15).to_ne_bytes().repeat(SMALL), (1u32 << 10).to_ne_bytes().repeat(LARGE - SMALL)];
        assert!(rank.input.read(&rank.stream, LARGE * 4).unwrap() == expected.concat());
    }));
}

#[test]
fn a_group_on_two_streams_is_captured_with_registered_buffers() {
    require!(Job::new(2).on_hosts_of(1).run(|rank| {
        let (gpu, swap) = (rank.info.gpu.clone(), Spec::new(Collective::SendRecv, LARGE, DataType::I32));
        let (other, event, spare) =
            (gpu.create_stream().unwrap(), gpu.create_event().unwrap(), GpuBuffer::new(&gpu, 64).unwrap());
        let (own, mut handle) = (rank.stream.stream(), 0usize);
        unsafe { nccl!(ncclCommRegister(rank.comm, rank.input.address(), LARGE * 4, &raw mut handle)) }.unwrap();
        let group = || unsafe {
            nccl!(ncclGroupStart()).unwrap();
            rank.comm.call(sum(SMALL), [spare.address(); 2], other.stream().raw).unwrap();
            rank.call(swap).unwrap();
            nccl!(ncclGroupEnd())
        };
        let follow = |stream, first| unsafe {
            gpu.runtime()
                .record(first, event.handle())
                .and_then(|()| gpu.runtime().wait_event(stream, event.handle()))
                .unwrap()
        };
        let graph = rank.stream.capture(|| {
            let refusal = group().unwrap_err();
            assert!(refusal.code == INVALID_USAGE && refusal.message.contains("in the same capture"), "{refusal:?}");
            follow(other.stream(), own);
            group().unwrap();
            follow(own, other.stream());
        });
        (0..2).for_each(|_| replay(rank, graph.as_ref().unwrap(), swap));
        unsafe { nccl!(ncclCommDeregister(rank.comm, handle)) }.unwrap();
    }));
}

#[test]
fn destroying_the_communicator_waits_for_launches_and_may_come_before_the_graph() {
    require!(Job::new(2).run(|rank| {
        let graph = capture(rank, sum(LARGE));
        rank.input.write(&rank.stream, &1u32.to_ne_bytes().repeat(LARGE)).unwrap();
        (0..20).for_each(|_| unsafe { graph.launch(&rank.stream) }.unwrap());
        unsafe { nccl!(ncclCommDestroy(std::mem::take(&mut rank.comm))) }.unwrap();
        assert!(rank.output.read(&rank.stream, LARGE * 4).unwrap() == 2u32.to_ne_bytes().repeat(LARGE));
    }));
}

#[test]
fn ranks_that_launch_different_graphs_are_told_at_that_replay() {
    let body = |rank: &mut Rank| {
        let graphs = [sum(SMALL), sum(SMALL + 1)].map(|spec| capture(rank, spec));
        replay(rank, &graphs[0], sum(SMALL));
        (0..2).for_each(|_| unsafe { graphs[rank.info.rank].launch(&rank.stream) }.unwrap());
        rank.stream.synchronize().unwrap();
        let failure = rank.comm.status().unwrap_err();
        assert!(["7", "8"].iter().all(|count| failure.message.contains(count)), "{failure:?}");
        unsafe { nccl!(ncclCommAbort(std::mem::take(&mut rank.comm))) }.unwrap();
    };
    let logs = require!(Job::new(2).attempt(body));
    assert!(logs.is_done(0) && logs.is_done(1), "{logs}");
}

#[rstest]
fn a_replay_that_waits_for_a_rank_ends_with(#[values("an abort", "that rank")] what: &str) {
    let body = |rank: &mut Rank| {
        let graph = capture(rank, sum(LARGE));
        replay(rank, &graph, sum(LARGE));
        if rank.info.rank == 0 {
            (0..3).for_each(|_| unsafe { graph.launch(&rank.stream) }.unwrap());
            assert!(!rank.stream.is_idle().unwrap());
        }
        rank.info.barrier("launched");
        if (rank.info.rank, what) == (0, "that rank") {
            rank.stream.synchronize().unwrap();
            assert!(rank.comm.status().unwrap_err().message.contains("rank 1"));
        } else if (rank.info.rank, what) == (1, "an abort") {
            rank.info.wait_for("aborted");
        }
        unsafe { nccl!(ncclCommAbort(std::mem::take(&mut rank.comm))) }.unwrap();
        rank.stream.synchronize().unwrap();
        rank.info.publish("aborted", &[]);
    };
    let logs = require!(Job::new(2).attempt(body));
    assert!(logs.is_done(0) && logs.is_done(1), "{logs}");
}

#[test]
fn a_graph_replays_after_a_suspend() {
    require!(Job::new(2).run(|rank| {
        const MEMORY: i32 = 1;
        let graph = capture(rank, sum(LARGE));
        rank.check(sum(LARGE));
        unsafe { nccl!(ncclCommSuspend(rank.comm, MEMORY)).and_then(|()| nccl!(ncclCommResume(rank.comm))) }.unwrap();
        replay(rank, &graph, sum(LARGE));
        rank.check(sum(LARGE));
    }));
}
