//! GPU buffers, through the thread driver. The ranks are threads on the real operating system, with fake GPUs.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_comm::{
    Buffers, Collective, Communicator, DataType, ErrorKind, Group, Lifetime, Operation, Platform, Progress, Spec,
};
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::Engine;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::{DeviceIndex, DeviceMemory, Gpu, OwnedStream, Placement, Stream};
use rstest::rstest;

use crate::skipping::Skipping;

const BYTES: usize = 100_000;

/// A simulated process on GPU 0, with a buffer that holds its rank plus 1.
pub(super) struct Rank {
    pub(super) communicator: Communicator,
    stream: OwnedStream,
    buffer: DeviceMemory,
    gpu: Gpu,
    pub(super) rocm: FakeRocm,
    pub(super) clock: Arc<Skipping>,
    _engine: Engine,
}

pub(super) fn ranks(settings: &[(&str, &str)]) -> [Rank; 2] {
    ranks_with(|_| settings.to_vec())
}

pub(super) fn ranks_with<'a, const N: usize>(settings: impl Fn(usize) -> Vec<(&'a str, &'a str)>) -> [Rank; N] {
    let lab = Lab::new(Machine::default().with_gpus(2), 0);
    let clock = Skipping::new();
    let seams: [_; N] = std::array::from_fn(|rank| {
        let os = FakeOs::new(&lab.spawn(0));
        let usual = [("NCCL_SOCKET_IFNAME", "=lo"), ("RINGLAB_TIMEOUT", "60"), ("RINGLAB_GPU_MODE", "stream")];
        usual.iter().chain(&settings(rank)).for_each(|(name, value)| _ = os.set_variable(*name, *value));
        let context = Context::new(Os { environment: os.os().environment, clock: clock.clone(), ..Os::real() });
        let rocm = FakeRocm::new(os.process(), &*context.os().environment);
        let for_platform = rocm.clone();
        (Platform::new(context).with_gpu_runtime(move |context| for_platform.start(context)), rocm)
    });
    let id = Communicator::unique_id(&seams[0].0).unwrap();
    let ranks: [_; N] = std::array::from_fn(|rank| {
        let (platform, rocm) = seams[rank].clone();
        let gpu = Gpu::new(platform.context(), Arc::clone(&platform.gpu_runtime().unwrap()), DeviceIndex(0)).unwrap();
        let buffer = gpu.allocate(BYTES, Placement::Ordinary).unwrap();
        rocm.gpu().poke(buffer.address(), &[rank as u8 + 1; BYTES]);
        let communicator = Communicator::start_init(&platform, &id, rank, N).unwrap();
        let (stream, _engine) = (gpu.create_stream().unwrap(), rocm.gpu().start_engine());
        Rank { communicator, stream, buffer, gpu, rocm, clock: clock.clone(), _engine }
    });
    ranks.iter().for_each(|rank| rank.communicator.wait().unwrap());
    ranks
}

impl Rank {
    fn sum(&self, count: usize) -> [Operation<'static>; 1] {
        let (spec, start) = (Spec::new(Collective::AllReduce, count, DataType::U8), self.buffer.address());
        [Operation::collective(spec, unsafe { Buffers::raw(start.as_ptr(), start.as_ptr()) })]
    }

    fn launch(&self, operations: &[Operation<'_>]) -> ringlab_comm::Result<()> {
        unsafe { self.communicator.launch(operations, self.stream.stream().raw) }
    }

    fn result(&self) -> Vec<u8> {
        self.stream.synchronize().unwrap();
        self.rocm.gpu().peek(self.buffer.address(), BYTES)
    }
}

fn together(ranks: &[Rank; 2], counts: [usize; 2]) -> ringlab_comm::Result<()> {
    let operations = [0, 1].map(|rank| ranks[rank].sum(counts[rank]));
    let groups = [0, 1].map(|rank| (&ranks[rank].communicator, &operations[rank][..], ranks[rank].stream.stream().raw));
    unsafe { Communicator::launch_together(&groups) }
}

#[rstest]
#[case::through_the_host(&[])]
#[case::in_windows(&[("RINGLAB_GPU_HOST_BYTES", "0"), ("RINGLAB_GPU_SLOT_BYTES", "512")])]
#[case::over_sockets(&[("RINGLAB_GPU_HOST_BYTES", "0"), ("NCCL_SHM_DISABLE", "1")])]
#[case::staged(&[("RINGLAB_GPU_MODE", "staged")])]
fn one_thread_drives_two_ranks_on_one_gpu(#[case] settings: &[(&str, &str)]) {
    let ranks = ranks(settings);
    (0..3).for_each(|_| together(&ranks, [BYTES; 2]).unwrap());
    assert!(ranks.iter().all(|rank| rank.result() == [12; BYTES]));
    for Rank { communicator, .. } in ranks {
        communicator.destroy().unwrap();
    }
}

#[rstest]
fn a_call_returns_before_its_peer_comes_and_an_abort_releases_its_stream(#[values("0", "262144")] host: &str) {
    let ranks = ranks(&[("RINGLAB_GPU_HOST_BYTES", host)]);
    together(&ranks, [BYTES; 2]).unwrap();
    ranks[0].launch(&ranks[0].sum(BYTES)).unwrap();
    assert_eq!((ranks[0].stream.is_idle().unwrap(), ranks[0].communicator.status().unwrap()), (false, Progress::Idle));
    ranks[1].result();
    ranks[1].communicator.abort();
    ranks[0].result();
    let error = ranks[0].communicator.status().unwrap_err();
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Remote, "rank 1 aborted the communicator"));
    assert!(ranks.iter().all(|rank| rank.launch(&rank.sum(1)).is_err()));
}

#[test]
fn a_replay_wakes_the_progress_thread_and_whatever_uses_no_stream_waits_for_it() {
    std::thread::scope(|scope| {
        for rank in ranks(&[]) {
            scope.spawn(move || {
                let graph = rank.stream.capture(|| rank.launch(&rank.sum(BYTES)).unwrap()).unwrap();
                let replay = || unsafe { graph.launch(&rank.stream) }.unwrap();
                replay();
                assert!(rank.result() == [3; BYTES]);
                replay();
                rank.communicator.run(&[Operation::barrier()]).unwrap();
                replay();
                rank.communicator.submit(vec![Operation::barrier()]);
                rank.communicator.wait().unwrap();
                replay();
                rank.communicator.split(Some(0), 0).unwrap().unwrap().destroy().unwrap();
                replay();
                rank.communicator.destroy().unwrap();
                assert!(rank.rocm.gpu().peek(rank.buffer.address(), BYTES) == [48; BYTES]);
            });
        }
    });
}

#[rstest]
fn a_rank_is_only_deserted_if_none_of_its_own_calls_was_lost(#[values(false, true)] calls_again: bool) {
    let ranks = ranks(&[]);
    ranks[1].launch(&ranks[1].sum(4)).unwrap();
    assert!(!ranks[0].communicator.is_only_deserted());
    ranks[1].communicator.abort();
    while !ranks[0].communicator.is_only_deserted() {
        std::thread::yield_now();
    }
    calls_again.then(|| ranks[0].launch(&ranks[0].sum(4)).unwrap_err());
    assert_eq!(ranks[0].communicator.is_only_deserted(), !calls_again);
}

#[test]
fn ranks_that_disagree_have_the_error_by_the_time_their_streams_end() {
    let ranks = ranks(&[("RINGLAB_GPU_HOST_BYTES", "8")]);
    let _ = together(&ranks, [8, 9]);
    for rank in &ranks {
        rank.result();
        let error = rank.communicator.status().unwrap_err().to_string();
        assert!(error.contains("rank 1 called all-reduce #1 (count 9, uint8, sum, on a GPU stream)"), "{error}");
    }
}

#[test]
fn a_refused_call_leaves_the_communicator_usable() {
    let ranks = ranks(&[]);
    let (rank, mut host) = (&ranks[0], [0; 4]);
    let refusal = |datatype, input: *const u8, output| {
        let operation = Operation::collective(Spec::new(Collective::AllReduce, 1, datatype), unsafe {
            Buffers::raw(input, output)
        });
        rank.launch(&[operation]).unwrap_err().cause().to_owned()
    };
    let (start, askew) = (rank.buffer.address().as_ptr(), (rank.buffer.address() + 9).as_ptr());
    assert_eq!(
        refusal(DataType::U8, start, host.as_mut_ptr()),
        "the buffers mix ordinary host memory with memory of a GPU"
    );
    assert_eq!(refusal(DataType::F32, start, askew), "a GPU buffer is not aligned for float32");
    rank.launch(&rank.sum(4)).unwrap();
    let spec = Spec::new(Collective::AllReduce, 4, DataType::U8);
    let on_host = [Operation::collective(spec, Buffers::in_place(&mut host))];
    ranks[1].launch(&on_host).unwrap();
    drop(on_host);
    assert_eq!((host, &rank.result()[..5]), ([1; 4], &[1; 5][..]));
}

#[test]
fn a_launch_in_the_background_returns_before_the_ranks_have_met() {
    let ranks = ranks(&[("RINGLAB_GPU_HOST_BYTES", "0")]);
    let start =
        |rank: &Rank| unsafe { rank.communicator.start_launch(rank.sum(BYTES).into(), rank.stream.stream().raw) };
    start(&ranks[0]).unwrap();
    assert_eq!(ranks[0].communicator.status().unwrap(), Progress::InProgress);
    for rank in [1, 0, 1] {
        start(&ranks[rank]).unwrap();
    }
    ranks.iter().for_each(|rank| rank.communicator.wait().unwrap());
    assert!(ranks.iter().all(|rank| rank.result() == [6; BYTES]));
}

#[test]
fn a_launch_that_is_refused_in_the_background_fails_the_peer_too() {
    let [rank, peer] = ranks(&[("RINGLAB_GPU_HOST_BYTES", "0")]);
    let fault = ringlab_fake_machine::Fault::parse("hipStreamIsCapturing@0=error", ringlab_fake_rocmwrap::CALLS);
    rank.rocm.gpu().process().lab().plan(fault.unwrap());
    unsafe { rank.communicator.start_launch(rank.sum(BYTES).into(), rank.stream.stream().raw) }.unwrap();
    let (own, heard) = (rank.communicator.wait().unwrap_err(), peer.launch(&peer.sum(BYTES)).unwrap_err());
    assert_eq!(heard.cause(), format!("rank 0 failed: {}", own.cause()));
}

#[test]
fn an_abort_ends_a_launch_in_the_background() {
    let [rank, _peer] = ranks(&[("RINGLAB_GPU_HOST_BYTES", "0")]);
    unsafe { rank.communicator.start_launch(rank.sum(BYTES).into(), rank.stream.stream().raw) }.unwrap();
    rank.communicator.abort();
    assert_eq!(rank.communicator.status().unwrap_err().kind(), ErrorKind::InvalidUsage);
    rank.stream.synchronize().unwrap();
}

#[rstest]
fn pinned_buffers_with_no_stream_are_the_hosts_once_the_default_stream_has_run(#[values(false, true)] later: bool) {
    let ranks = ranks(&[]);
    let pinned = ranks[0].gpu.allocate_pinned(4).unwrap();
    let (default, start) = (Stream { device: DeviceIndex(0), raw: 0 }, pinned.address());
    unsafe { ranks[0].gpu.runtime().copy(default, start, ranks[0].buffer.address(), 4) }.unwrap();
    let (spec, mut host) = (Spec::new(Collective::AllReduce, 4, DataType::U8), [5; 4]);
    let on_host = Operation::collective(spec, unsafe { Buffers::raw(host.as_ptr(), host.as_mut_ptr()) });
    unsafe { ranks[1].communicator.start_launch(vec![on_host], 0) }.unwrap();
    let on_pinned = [Operation::collective(spec, unsafe { Buffers::raw(start.as_ptr(), start.as_ptr()) })];
    match later {
        true => unsafe { ranks[0].communicator.start_launch(on_pinned.into(), 0) }.unwrap(),
        false => unsafe { ranks[0].communicator.launch(&on_pinned, 0) }.unwrap(),
    }
    ranks.iter().for_each(|rank| rank.communicator.wait().unwrap());
    assert_eq!((unsafe { pinned.bytes().as_ref() }, host), (&[6; 4][..], [6; 4]));
}

#[test]
fn a_buffer_on_another_gpu_is_refused() {
    let [rank] = ranks_with(|_| Vec::new());
    let other = Gpu::new(rank.gpu.context(), rank.rocm.start(rank.gpu.context()).unwrap(), DeviceIndex(1)).unwrap();
    let (buffer, spec) =
        (other.allocate(4, Placement::Ordinary).unwrap(), Spec::new(Collective::AllReduce, 4, DataType::U8));
    let buffers = unsafe { Buffers::raw(buffer.address().as_ptr(), buffer.address().as_ptr()) };
    let error = rank.launch(&[Operation::collective(spec, buffers)]).unwrap_err();
    assert_eq!(error.cause(), "a buffer is on GPU 1, but the communicator is on GPU 0");
}

/// Runs a body for each rank at once.
fn on_both(ranks: &[Rank; 2], body: impl Fn(&Rank) + Sync) {
    std::thread::scope(|scope| ranks.iter().for_each(|rank| _ = scope.spawn(|| body(rank))));
}

#[rstest]
fn a_group_runs_on_all_its_communicators(#[values(true, false)] is_blocking: bool) {
    let (ranks, mut group) = (ranks(&[]), Group::default());
    for (key, rank) in ranks.iter().enumerate() {
        let [sum] = rank.sum(BYTES);
        group.push(key, is_blocking, sum, rank.stream.stream().raw).unwrap();
    }
    let progress = unsafe { Communicator::run_group(&mut group, &ranks.each_ref().map(|rank| &rank.communicator)) };
    assert_eq!(progress.unwrap(), if is_blocking { Progress::Idle } else { Progress::InProgress });
    ranks.iter().for_each(|rank| rank.communicator.wait().unwrap());
    assert!(ranks.iter().all(|rank| rank.result() == [3; BYTES]));
}

#[test]
fn a_bias_is_added_on_each_rank() {
    let ranks = ranks(&[]);
    on_both(&ranks, |rank| {
        let (spec, start) = (Spec::new(Collective::AllReduce, BYTES, DataType::U8), rank.buffer.address().as_ptr());
        unsafe { rank.communicator.all_reduce_with_bias(spec, start, start, start, rank.stream.stream().raw) }.unwrap();
    });
    assert!(ranks[0].result() == [4; BYTES] && ranks[1].result() == [5; BYTES]);
}

#[test]
fn released_gpu_memory_comes_back_with_the_next_call() {
    let ranks = ranks(&[("RINGLAB_GPU_HOST_BYTES", "0")]);
    let holds_memory = || ranks.each_ref().map(|rank| rank.communicator.gpu_bytes().releasable > 0);
    for sum in [3, 6] {
        assert_eq!(holds_memory(), [false; 2]);
        together(&ranks, [BYTES; 2]).unwrap();
        assert!(ranks.iter().all(|rank| rank.result() == [sum; BYTES]));
        assert_eq!(holds_memory(), [true; 2]);
        on_both(&ranks, |rank| {
            rank.communicator.run(&[Operation::barrier()]).unwrap();
            rank.communicator.release_gpu_memory().unwrap();
        });
    }
}

#[test]
fn a_buffer_cannot_be_registered_after_an_abort() {
    let [rank] = ranks_with(|_| Vec::new());
    let register = || unsafe { rank.communicator.register(rank.buffer.address().as_ptr(), BYTES, Lifetime::Local) };
    assert!(register().is_ok());
    rank.communicator.abort();
    assert_eq!(register().err().unwrap().kind(), ErrorKind::InvalidUsage);
}

#[test]
fn a_read_waits_for_the_stream() {
    let (ranks, mut read) = (ranks(&[]), [0; 4]);
    together(&ranks, [BYTES; 2]).unwrap();
    let (rank, rocm) = (&ranks[0], ranks[0].rocm.clone());
    let platform = Platform::new(rank.gpu.context().clone()).with_gpu_runtime(move |context| rocm.start(context));
    unsafe { platform.on_device(0).read_after(rank.stream.stream().raw, rank.buffer.address().as_ptr(), &mut read) }
        .unwrap();
    assert_eq!(read, [3; 4]);
}
