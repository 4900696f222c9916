use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ringlab_base::{Error, ErrorKind};
use ringlab_gpu::host_node::{self, HostNode};
use ringlab_gpu::{DeviceMemory, Graph, Wake};

use crate::fixture::{Call, Fixture, Rank, poll};

/// Captures a call whose plan is `name`, and which copies `buffer` to the host and the bytes behind those back.
fn capture(rank: &mut Rank, name: &'static str, buffer: &DeviceMemory, wake: &Wake) -> Graph {
    let (stream, at, bytes) = (rank.stream.stream().raw, buffer.address(), buffer.size_bytes());
    let call = || {
        let graphs = rank.writer.open_graphs(wake).unwrap();
        let staging = graphs.staging(2 * bytes).unwrap();
        let (before, after) = ([(staging, at, bytes), (at, at, 1), (at, staging, 0)], [(at, staging + bytes, bytes)]);
        unsafe { graphs.capture(stream, &before, Arc::new(name), &after) }.unwrap();
    };
    rank.stream.capture(call).unwrap()
}

fn held(rank: &Rank) -> Option<&'static str> {
    rank.fake().settle();
    rank.writer.relay().replays().unwrap().held().map(|plan| *plan.downcast_ref().unwrap())
}

fn release(rank: &Rank) {
    rank.writer.relay().replays().unwrap().release();
}

fn no_wake() -> Wake {
    Arc::new(|| ())
}

#[test]
fn each_replay_wakes_the_host_and_waits_for_it_in_the_order_of_the_launches() {
    let mut fixture = Fixture::new(1, "");
    let (rank, wakes) = (&mut fixture.ranks[0], Arc::new(AtomicUsize::new(0)));
    let (buffer, other, counted) = (rank.buffer(&[1, 2]), rank.gpu.create_stream().unwrap(), wakes.clone());
    let wake: Wake = Arc::new(move || _ = counted.fetch_add(1, SeqCst));
    let [first, second] = ["first", "second"].map(|name| capture(rank, name, &buffer, &wake));
    let staging = rank.writer.open_graphs(&wake).unwrap().staging(4).unwrap();
    assert!(held(rank).is_none() && rank.writer.relay().is_idle() && !rank.writer.relay().is_in_use());

    let launches = [(&second, &other), (&first, &rank.stream), (&second, &rank.stream)];
    launches.into_iter().for_each(|(graph, stream)| unsafe { graph.launch(stream) }.unwrap());
    assert!(rank.writer.relay().is_in_use() && !rank.writer.graphs().unwrap().order().is_idle().unwrap());
    for (index, name) in ["second", "first", "second"].into_iter().enumerate() {
        assert_eq!((held(rank), wakes.load(SeqCst), rank.writer.relay().is_idle()), (Some(name), index + 1, false));
        assert_eq!(rank.fake().peek(staging, 2), [index as u8 + 1, 2]);
        rank.fake().poke(staging + 2, &[index as u8 + 2, 2]);
        release(rank);
    }
    assert_eq!((held(rank), rank.read(&buffer), rank.writer.relay().is_in_use()), (None, vec![4, 2], false));
    drop((first, second, buffer, other));
    fixture.assert_clean();
}

#[test]
fn calls_on_two_branches_of_one_capture_run_one_after_the_other() {
    let mut fixture = Fixture::new(1, "");
    let rank = &mut fixture.ranks[0];
    let (gpu, own) = (rank.gpu.clone(), rank.stream.stream());
    let (other, event) = (gpu.create_stream().unwrap(), gpu.create_event().unwrap());
    let follow = |stream, first| unsafe {
        gpu.runtime().record(first, event.handle()).and(gpu.runtime().wait_event(stream, event.handle())).unwrap()
    };
    let graph = rank.stream.capture(|| {
        follow(other.stream(), own);
        for (name, stream) in [("a", other.stream()), ("b", own), ("c", own)] {
            unsafe { rank.writer.open_graphs(&no_wake()).unwrap().capture(stream.raw, &[], Arc::new(name), &[]) }
                .unwrap();
        }
    });
    unsafe { graph.unwrap().launch(&rank.stream) }.unwrap();
    for name in [Some("a"), Some("b"), Some("c"), None] {
        assert_eq!(held(rank), name);
        release(rank);
    }
}

#[test]
fn a_plain_call_runs_between_the_replays_that_are_launched_before_and_after_it() {
    let mut fixture = Fixture::new(1, "");
    let rank = &mut fixture.ranks[0];
    let (buffer, other) = (rank.buffer(&[0]), rank.gpu.create_stream().unwrap());
    let plain = |rank: &mut Rank, has_graphs: bool| {
        let mut call: Call = Box::pin(async {
            let while_waiting = &mut || Ok(false);
            let mut program = unsafe { rank.writer.begin(other.stream().raw, while_waiting) };
            assert_eq!(program.follow_replays().await?, has_graphs);
            program.mark().await?;
            program.await_host().await.and_then(|()| program.hold_replays())
        });
        assert!(matches!(poll(&mut call), std::task::Poll::Ready(Ok(()))));
    };
    plain(rank, false);
    rank.writer.relay().release(1);
    let graph = capture(rank, "replay", &buffer, &no_wake());
    unsafe { graph.launch(&rank.stream) }.unwrap();
    plain(rank, true);
    unsafe { graph.launch(&rank.stream) }.unwrap();
    let reached = (held(rank), rank.writer.relay().reached()).1;
    release(rank);
    assert!(held(rank).is_none() && rank.writer.relay().reached() > reached);
    rank.writer.relay().release(2);
    assert_eq!(held(rank), Some("replay"));
    release(rank);
}

#[test]
fn a_halt_lets_every_replay_go_and_the_graph_may_outlive_the_writer() {
    [false, true].into_iter().for_each(check_halt);
}

fn check_halt(halts_first: bool) {
    let mut fixture = Fixture::new(1, "");
    let rank = &mut fixture.ranks[0];
    let (buffer, relay) = (rank.buffer(&[0; 600_000]), rank.writer.relay().clone());
    let halt = || relay.halt(Error::new(ErrorKind::Remote, "a peer has died"));
    halts_first.then(halt);
    let graph = capture(rank, "replay", &buffer, &no_wake());
    (0..2).for_each(|_| unsafe { graph.launch(&rank.stream) }.unwrap());
    assert_eq!(held(rank).is_none(), halts_first);
    halt();
    rank.stream.synchronize().unwrap();
    drop((relay, buffer));
    let Fixture { ranks, lab, progress } = fixture;
    drop((progress, ranks, graph));
    lab.assert_clean();
}

#[test]
fn replays_that_are_queued_when_the_last_communicator_is_aborted_run_out() {
    ["RINGLAB_GPU_MODE=stream", "RINGLAB_GPU_MODE=staged"].into_iter().for_each(check_abort);
}

fn check_abort(mode: &str) {
    let Fixture { mut ranks, lab, progress } = Fixture::new(1, mode);
    let mut rank = ranks.remove(0);
    let buffer = rank.buffer(&[0]);
    let graph = capture(&mut rank, "replay", &buffer, &no_wake());
    (0..3).for_each(|_| unsafe { graph.launch(&rank.stream) }.unwrap());
    assert_eq!(held(&rank), Some("replay"));
    let Rank { writer, stream, resources, settings: _, gpu, os } = rank;
    drop((progress, resources, writer));
    stream.synchronize().unwrap();
    drop((graph, buffer, stream, gpu, os));
    lab.assert_clean();
}

#[test]
fn a_host_function_begins_a_replay_and_one_kind_waits_for_it() {
    /// It is done once it has been asked three times.
    struct Node([AtomicUsize; 2]);
    impl HostNode for Node {
        fn begin(&self) {
            self.0[0].fetch_add(1, SeqCst);
        }
        fn is_done(&self) -> bool {
            self.0[1].fetch_add(1, SeqCst) == 2
        }
    }
    let node = Arc::new(Node(Default::default()));
    let (raw, counts) = (host_node::into_raw(node.clone()), || node.0.each_ref().map(|count| count.load(SeqCst)));
    unsafe { host_node::begin(raw) };
    assert_eq!(counts(), [1, 0]);
    unsafe { host_node::begin_and_wait(raw) };
    unsafe { host_node::release(raw) };
    assert_eq!((counts(), Arc::strong_count(&node)), ([2, 3], 1));
}
