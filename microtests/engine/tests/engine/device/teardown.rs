//! A stream that is slow, or still waits when its communicator goes.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use std::sync::{Arc, Mutex};

use futures_lite::future::zip;
use ringlab_comm::{Buffers, Collective, DataType, Operation, Spec};
use ringlab_engine::{Activity, Label, Member, Observer};
use ringlab_fake_base::sleep;
use ringlab_fake_gpu::{FakeGpu, Kind, StreamId, Work};
use ringlab_test_ranks::cluster::{Rank, SECOND, TIMEOUT};
use rstest::rstest;

use super::polled::{COUNT, HALF, all_reduce, cluster, compare, work};

const HOSTED: &str = "RINGLAB_GPU_HOST_BYTES=4096";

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

/// Keeps the peers of the unmatched calls that it hears of, and says what it was made to.
struct Reporter(bool, Mutex<Vec<usize>>);

impl Observer for Reporter {
    fn observe(&self, _: &mut Member, _: Activity) {}

    fn report_unmatched(&self, _: Label, peer: usize) -> bool {
        self.1.lock().unwrap().push(peer);
        self.0
    }
}

#[rstest]
#[case::needs_nothing(&[0, 0], HOSTED, Collective::Broadcast, true, true)]
#[case::is_not_reported(&[0, 0], HOSTED, Collective::Broadcast, false, true)]
#[case::needs_the_peers_data(&[0, 0], HOSTED, Collective::AllReduce, true, false)]
#[case::is_on_the_stream(&[0, 0], "", Collective::Broadcast, true, false)]
#[case::might_still_hear(&[0, 1], HOSTED, Collective::Broadcast, true, false)]
fn a_call_that_a_peer_never_makes_succeeds_only_with_its_result_and_a_report(
    #[case] nodes: &[usize],
    #[case] settings: &str,
    #[case] collective: Collective,
    #[case] reports: bool,
    #[case] is_heard_of: bool,
) {
    let reporter = Arc::new(Reporter(reports, Mutex::default()));
    let story = async |rank: &Rank| {
        let mut member = rank.init().await?;
        compare(rank, &mut member, &all_reduce(COUNT)).await?;
        if rank.rank == 1 {
            rank.idle(&mut member, SECOND).await;
            return member.destroy().await;
        }
        member.set_observer(reporter.clone());
        let gpu = FakeGpu::new(&rank.process);
        let start = gpu.allocate(0, 8, Kind::Device).unwrap();
        gpu.poke(start, &[1, 2, 3, 4, 0, 0, 0, 0]);
        let buffers = unsafe { Buffers::raw(start.as_ptr(), (start + 4).as_ptr()) };
        let call = [Operation::collective(Spec::new(collective, 1, DataType::I32), buffers)];
        let result = unsafe { member.enqueue(&call, 0).await }.and(member.relay().await);
        sleep(&rank.process, SECOND).await;
        assert!(result.is_err() || gpu.peek(start + 4, 4) == [1, 2, 3, 4]);
        gpu.free(start, &[Kind::Device]).unwrap();
        member.abort().await;
        result
    };
    let results = cluster(nodes, settings).run(async |rank| FakeGpu::new(&rank.process).drive(story(rank)).await);
    let cause = results[0].as_ref().err().map(|error| error.cause());
    assert_eq!(cause.is_none(), reports && is_heard_of, "{cause:?}");
    assert!(cause.is_none_or(|cause| cause.starts_with("rank 1 destroyed its communicator too early")), "{cause:?}");
    assert_eq!(reporter.1.lock().unwrap().first(), is_heard_of.then_some(&1));
}
