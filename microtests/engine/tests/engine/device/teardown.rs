//! A stream that is slow, or still waits when its communicator goes.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use futures_lite::future::zip;
use ringlab_fake_base::sleep;
use ringlab_fake_gpu::{FakeGpu, Kind, StreamId, Work};
use ringlab_test_ranks::cluster::{SECOND, TIMEOUT};
use rstest::rstest;

use super::polled::{COUNT, HALF, all_reduce, cluster, compare, work};

#[rstest]
fn an_abort_waits_for_the_stream_that_it_releases_and_a_drop_frees_nothing_under_it(
    #[values(true, false)] aborts: bool,
    #[values(&[0, 0], &[0, 1])] nodes: &[usize; 2],
) {
    cluster(nodes, "").run(async |rank| {
        let gpu = FakeGpu::new(&rank.process);
        let start = gpu.allocate(0, 2 * HALF, Kind::Device).unwrap();
        let story = async {
            let mut member = rank.init().await.unwrap();
            compare(rank, &mut member, &all_reduce(COUNT)).await.unwrap();
            rank.idle(&mut member, SECOND * (1 + rank.rank as u32)).await;
            if rank.rank == 0 {
                unsafe { member.enqueue(&all_reduce(COUNT)(start.as_ptr(), (start + HALF).as_ptr()), 0).await }
                    .unwrap();
                let frees = rank.uses("hipFree") + rank.uses("hipHostFree");
                if aborts {
                    member.abort().await
                } else {
                    drop(member)
                }
                assert_eq!(gpu.is_idle(StreamId::Default(0)).unwrap(), aborts);
                assert_eq!(rank.uses("hipFree") + rank.uses("hipHostFree") > frees, aborts);
                sleep(&rank.process, SECOND).await;
            }
        };
        gpu.drive(story).await;
        gpu.free(start, &[Kind::Device]).unwrap();
    });
}

#[test]
fn a_stream_may_take_longer_than_the_timeout_while_it_moves() {
    let results = work(&cluster(&[0], ""), async |rank, member| {
        // Loading the kernels waits for the stream.
        compare(rank, member, &all_reduce(1)).await?;
        let gpu = FakeGpu::new(&rank.process);
        let (gate, start) = (gpu.allocate(0, 8, Kind::Pinned).unwrap(), gpu.allocate(0, 8, Kind::Device).unwrap());
        gpu.poke(gate, &[0; 8]);
        for value in 1..=3 {
            gpu.enqueue(StreamId::Default(0), Work::WaitWord { word: gate, value }).unwrap();
            unsafe { member.enqueue(&all_reduce(1)(start.as_ptr(), (start + 4).as_ptr()), 0).await }?;
        }
        let open = async {
            for value in 1..=3_u64 {
                sleep(&rank.process, TIMEOUT - SECOND).await;
                gpu.poke(gate, &value.to_ne_bytes());
            }
        };
        let relayed = zip(open, member.relay()).await.1;
        gpu.free(gate, &[Kind::Pinned]).and(gpu.free(start, &[Kind::Device])).unwrap();
        relayed
    });
    results.into_iter().for_each(Result::unwrap);
}
