//! Windows and barriers for kernels. The test stands in for the kernels, and follows the layout of `ringlab_device.h`.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures_lite::future::zip;
use ringlab_comm::ErrorKind;
use ringlab_fake_base::sleep;
use ringlab_gpu::library::{Descriptor, Needs};
use ringlab_test_ranks::cluster::{SECOND, TIMEOUT};
use rstest::rstest;

use super::polled::{cluster, work};

fn needs(window_bytes: usize) -> Needs {
    let mut needs = Needs::default();
    (needs.window_bytes, needs.network_barriers) = (window_bytes, 1);
    needs
}

/// How often the barrier has signalled a peer, and how many of the peer's signals have come.
fn counters<'a>(descriptor: Descriptor, peer: usize) -> [&'a AtomicU64; 2] {
    // SAFETY: it is pinned memory of a window, which the test keeps.
    [0, 8].map(|offset| unsafe { AtomicU64::from_ptr((descriptor.network_counters + peer * 16 + offset).as_ptr()) })
}

#[rstest]
#[case(&[0, 0], 2)]
#[case(&[0, 1], 1)]
fn every_signal_reaches_the_peer(#[case] nodes: &[usize], #[case] local_ranks: usize) {
    let results = work(&cluster(nodes, ""), async |rank, member| {
        let (window, is_closing) = (member.open_window(needs(8)).await?, AtomicBool::new(false));
        let [sent, came] = counters(window.descriptor(), 1 - rank.rank);
        let kernel = async {
            for round in 1..=3 {
                sent.store(round, SeqCst);
                sleep(&rank.process, SECOND / 10).await;
                assert!(came.load(SeqCst) >= round);
            }
            is_closing.store(true, SeqCst);
        };
        zip(kernel, member.carry_signals(window.signals(), &is_closing)).await.1?;
        Ok((came.load(SeqCst), window.descriptor().local_ranks as usize))
    });
    assert!(results.into_iter().all(|result| result.unwrap() == (3, local_ranks)));
}

#[test]
fn a_peer_whose_kernel_never_comes_to_the_barrier_is_named() {
    let results = work(&cluster(&[0, 1], ""), async |rank, member| {
        let window = member.open_window(needs(8)).await?;
        counters(window.descriptor(), 1)[0].store(u64::from(rank.rank == 0), SeqCst);
        let carried = member.carry_signals(window.signals(), &AtomicBool::new(false)).await;
        assert!(rank.process.now() > TIMEOUT);
        carried
    });
    assert!(results.into_iter().all(|result| result.unwrap_err().cause().starts_with("rank 1 is alive but absent")));
}

#[test]
fn ranks_with_other_needs_get_no_window() {
    let results =
        work(&cluster(&[0, 0], ""), async |rank, member| member.open_window(needs(8 + rank.rank)).await.map(drop));
    let errors: Vec<_> = results.into_iter().map(Result::unwrap_err).collect();
    assert!(errors.iter().all(|error| error.cause().contains("have other needs")), "{errors:?}");
    assert!(errors.iter().any(|error| error.kind() == ErrorKind::InvalidUsage));
}
