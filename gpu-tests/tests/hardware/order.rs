//! A call takes its place in its stream.

use ringlab_comm::{Collective, DataType, Spec};
use ringlab_gpu::{Stream, Word};
use ringlab_gpu_tests::{Comm, Job, Rank, RankMode, nccl};
use ringlab_testkit::require;
use ringlab_workload::{Data, GpuBuffer};
use rstest::rstest;

use crate::{LARGE, SMALL, sum};

fn job(ranks: usize) -> Job {
    Job::new(ranks).set("RINGLAB_GPU_MODE", "stream")
}

/// Spoils the input, and has `stream` fill it again only when the word is set.
fn load_late(rank: &mut Rank, spec: Spec, stream: Stream) -> (Word, GpuBuffer) {
    let (gpu, input) = (rank.info.gpu.clone(), Data { spec, ranks: rank.info.ranks }.input(rank.info.rank));
    let (go, mut source) = (gpu.allocate_word().unwrap(), GpuBuffer::new(&gpu, input.len()).unwrap());
    // The first call makes the connections, for which a caller waits.
    rank.check(spec);
    rank.load(spec);
    source.write(&rank.stream, &input).unwrap();
    rank.input.write(&rank.stream, &vec![0x55; input.len()]).unwrap();
    unsafe { gpu.runtime().wait_word(stream, go.handle(), 1) }.unwrap();
    unsafe { gpu.runtime().copy(stream, rank.input.address(), source.address(), input.len()) }.unwrap();
    (go, source)
}

#[rstest]
fn a_call_returns_at_once_and_runs_between_its_neighbours(#[values(SMALL, LARGE)] count: usize) {
    require!(job(2).run(|rank| {
        let stream = rank.stream.stream();
        let (go, _source) = load_late(rank, sum(count), stream);
        rank.call(sum(count)).unwrap();
        unsafe { rank.info.gpu.runtime().fill(stream, rank.input.address(), 0x55, count * 4) }.unwrap();
        rank.info.barrier("enqueued");
        assert!(!rank.stream.is_idle().unwrap());
        go.store(1);
        rank.expect(sum(count));
    }));
}

#[rstest]
fn calls_on_two_streams_run_in_the_order_of_their_calling(#[values(SMALL, LARGE)] count: usize) {
    require!(job(2).run(|rank| {
        let other = rank.info.gpu.create_stream().unwrap();
        let (go, source) = load_late(rank, sum(count), other.stream());
        // The first call only passes the time on the stream that fills the input of the second.
        unsafe { rank.comm.call(sum(count), [source.address(); 2], other.stream().raw) }.unwrap();
        rank.call(sum(count)).unwrap();
        go.store(1);
        rank.expect(sum(count));
    }));
}

#[test]
fn a_group_on_two_streams_waits_for_both_and_holds_both() {
    require!(job(2).run(|rank| {
        let (other, spare) = (rank.info.gpu.create_stream().unwrap(), GpuBuffer::new(&rank.info.gpu, 64).unwrap());
        let stream = rank.stream.stream();
        let (go, _source) = load_late(rank, sum(LARGE), stream);
        unsafe { nccl!(ncclGroupStart()) }.unwrap();
        unsafe { rank.comm.call(sum(SMALL), [spare.address(); 2], other.stream().raw) }.unwrap();
        rank.call(sum(LARGE)).unwrap();
        unsafe { nccl!(ncclGroupEnd()) }.unwrap();
        assert!(!other.is_idle().unwrap());
        go.store(1);
        rank.expect(sum(LARGE));
    }));
}

#[rstest]
fn more_calls_than_a_stream_holds_run_with_no_wait_between(#[values(SMALL, LARGE)] count: usize) {
    const CALLS: u32 = 601;
    require!(job(2).run(|rank| {
        // Most calls swap the ranks' buffers, and the rest add them. Each reads what the one before wrote.
        let swap = Spec::new(Collective::SendRecv, count, DataType::I32);
        let (own, stream) = (rank.info.rank as u32 + 1, rank.stream.stream().raw);
        rank.input.write(&rank.stream, &own.to_ne_bytes().repeat(count)).unwrap();
        let (mut buffers, mut values) = ([rank.input.address(), rank.output.address()], [1u32, 2]);
        for call in 0..CALLS {
            let adds = call % 50 == 49;
            unsafe { rank.comm.call(if adds { sum(count) } else { swap }, buffers, stream) }.unwrap();
            values = if adds { [values[0] + values[1]; 2] } else { [values[1], values[0]] };
            buffers.reverse();
        }
        let output = rank.output.read(&rank.stream, count * 4).unwrap();
        assert!(output == values[rank.info.rank].to_ne_bytes().repeat(count));
    }));
}

#[rstest]
fn the_default_stream_takes_calls_too(#[values(RankMode::Processes, RankMode::Threads)] mode: RankMode) {
    require!(job(2).with_mode(mode).on_one_gpu().run(|rank| {
        rank.load(sum(LARGE));
        unsafe { rank.comm.call(sum(LARGE), [rank.input.address(), rank.output.address()], 0) }.unwrap();
        unsafe { rank.info.gpu.runtime().synchronize(Stream { raw: 0, ..rank.stream.stream() }) }.unwrap();
        rank.expect(sum(LARGE));
    }));
}

#[rstest]
fn one_thread_drives_two_ranks_on_one_gpu(#[values("own", "one", "default")] streams: &str) {
    require!(job(1).run_bare(|info| {
        let (gpu, mut comms) = (&info.gpu, [Comm::default(); 2]);
        unsafe { nccl!(ncclCommInitAll(comms.as_mut_ptr(), 2i32, &[0i32; 2])) }.unwrap();
        let owned = [(); 2].map(|()| gpu.create_stream().unwrap());
        let mut buffers = [(); 2].map(|()| GpuBuffer::new(gpu, LARGE * 4).unwrap());
        let stream = |rank: usize| match streams {
            "default" => Stream { raw: 0, ..owned[0].stream() },
            _ => owned[rank * usize::from(streams == "own")].stream(),
        };
        for count in [SMALL, LARGE] {
            unsafe { nccl!(ncclGroupStart()) }.unwrap();
            for (rank, address) in buffers.iter().map(GpuBuffer::address).enumerate() {
                unsafe { gpu.runtime().fill(stream(rank), address, rank as u8 + 1, count * 4) }.unwrap();
                unsafe { comms[rank].call(sum(count), [address; 2], stream(rank).raw) }.unwrap();
            }
            unsafe { nccl!(ncclGroupEnd()) }.unwrap();
            for (rank, buffer) in buffers.iter_mut().enumerate() {
                unsafe { gpu.runtime().synchronize(stream(rank)) }.unwrap();
                assert!(buffer.read(&owned[rank], count * 4).unwrap().iter().all(|&byte| byte == 3));
            }
        }
        comms.into_iter().for_each(|comm| unsafe { nccl!(ncclCommDestroy(comm)) }.unwrap());
        Ok(())
    }));
}
