//! Captured calls, through a launcher.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use ringlab_base::task;
use ringlab_comm::{ErrorKind, Operation, Result};
use ringlab_engine::{Part, launch};
use ringlab_fake_gpu::{FakeGpu, Kind, StreamId};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::DeviceAddress;
use ringlab_test_ranks::cluster::Cluster;
use rstest::rstest;

use super::launch::{Bare, sum};
use super::polled::cluster;

const BYTES: usize = 2000;

/// One of two ranks, with two streams and a buffer of ones.
struct Own {
    rank: usize,
    bare: Bare,
    gpu: FakeGpu,
    streams: [u64; 2],
    buffer: DeviceAddress,
}

impl Own {
    fn sum(&self, count: usize) -> [Operation<'static>; 1] {
        [sum(self.buffer.as_ptr(), self.buffer.as_ptr(), count)]
    }

    async fn call(&self, count: usize, stream: usize) -> Result<()> {
        self.bare.launch(&self.sum(count), FakeRocm::stream_handle(self.streams[stream])).await
    }

    async fn capture(&self, work: impl Future<Output = ()>) -> u64 {
        self.gpu.begin_capture(StreamId::Created(self.streams[0])).unwrap();
        work.await;
        self.gpu.end_capture(StreamId::Created(self.streams[0])).unwrap()
    }

    fn replay(&self, graph: u64, stream: usize) {
        self.gpu.launch_graph(graph, StreamId::Created(self.streams[stream])).unwrap();
    }

    /// The first and the last byte, once the streams have run.
    async fn ends(&self) -> [u8; 2] {
        let idle = async {
            while !self.streams.iter().all(|&stream| self.gpu.is_idle(StreamId::Created(stream)).unwrap()) {
                task::pause().await;
            }
        };
        self.bare.beside(idle).await;
        [0, BYTES - 1].map(|at| self.gpu.peek(self.buffer + at, 1)[0])
    }
}

/// Runs a story that gives its graph, which is destroyed after the communicator.
fn pair(settings: &str, story: impl AsyncFn(&Own) -> u64) {
    let plain = cluster(&[0, 0], settings);
    let assemble = plain.assemble;
    Cluster { assemble: Box::new(move |os| assemble(os).on_device(0)), ..plain }.run(async |rank| {
        let gpu = FakeGpu::new(&rank.process);
        let whole = async {
            let (streams, buffer) = ([0; 2].map(|_| gpu.create_stream(0, false)), gpu.allocate(0, BYTES, Kind::Device));
            let (bare, buffer) = (Bare::new(rank.init().await.unwrap()), buffer.unwrap());
            gpu.poke(buffer, &[1; BYTES]);
            let own = Own { rank: rank.rank, bare, gpu: gpu.clone(), streams, buffer };
            let graph = story(&own).await;
            own.bare.member.into_inner().abort().await;
            gpu.destroy_graph(graph).and(gpu.free(buffer, &[Kind::Device])).unwrap();
            streams.into_iter().for_each(|stream| gpu.destroy_stream(StreamId::Created(stream)).unwrap());
        };
        gpu.drive(whole).await;
    });
}

#[rstest]
fn replays_and_plain_calls_run_in_their_order_on_any_streams(#[values("stream", "staged")] mode: &str) {
    pair(&format!("RINGLAB_GPU_MODE={mode}"), async |own| {
        own.call(BYTES, 0).await.unwrap();
        let graph = own.capture(async { own.call(7, 0).await.unwrap() }).await;
        assert!(!own.bare.launcher.has_replays());
        for round in 0..2 {
            own.replay(graph, round * own.rank);
            assert!(own.bare.launcher.has_replays());
            own.call(BYTES, 1 - round).await.unwrap();
        }
        assert_eq!((own.ends().await, own.bare.member.borrow().has_graphs()), ([32, 8], true));
        graph
    });
}

#[test]
fn a_call_on_host_memory_and_a_suspend_wait_for_replays_which_then_go_on() {
    pair("", async |own| {
        let (graph, mut host) = (own.capture(async { own.call(BYTES, 0).await.unwrap() }).await, [3]);
        own.replay(graph, 0);
        own.bare.launch(&[sum(host.as_ptr(), host.as_mut_ptr(), 1)], 0).await.unwrap();
        own.replay(graph, 0);
        own.bare.beside(own.bare.launcher.release_gpu_memory(&own.bare)).await.unwrap();
        own.replay(graph, 1);
        assert_eq!((host, own.ends().await), ([6], [8, 8]));
        graph
    });
}

#[test]
fn ranks_agree_about_each_replay() {
    pair("", async |own| {
        let graph = own.capture(async { own.call(7 + own.rank, 0).await.unwrap() }).await;
        (0..2).for_each(|_| own.replay(graph, 0));
        while !own.bare.launcher.is_relaying() {
            task::pause().await;
        }
        let mut member = ringlab_engine::Driver::try_lock(&own.bare).unwrap().unwrap();
        assert!(member.relay().await.unwrap_err().cause().contains("disagree about the count"));
        own.bare.launcher.await_replays().await.unwrap();
        graph
    });
}

#[test]
fn what_a_graph_cannot_hold_is_refused_and_leaves_the_capture_valid() {
    pair("", async |own| {
        let refused = async {
            let (streams, mut host) = (own.streams.map(FakeRocm::stream_handle), [0]);
            let mixed = [Part { driver: &own.bare, operations: &own.sum(1), streams: &streams }];
            let mixed = unsafe { launch(&mixed) }.await.unwrap_err();
            let on_host = own.bare.launch(&[sum(host.as_ptr(), host.as_mut_ptr(), 1)], streams[0]).await.unwrap_err();
            assert_eq!([mixed.kind(), on_host.kind()], [ErrorKind::InvalidUsage; 2]);
            assert!(mixed.cause().contains("in the same capture") && on_host.cause().contains("ordinary host memory"));
        };
        own.capture(refused).await
    });
}
