//! Device communicators. The test stands in for the kernels, and follows the layout of `ringlab_device.h`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ringlab_comm::{DeviceComm, ErrorKind, Result};
use ringlab_gpu::DeviceAddress;
use ringlab_gpu::library::{Descriptor, Needs};
use rstest::rstest;

use super::loopback::{Rank, ranks, ranks_with};

fn needs() -> Needs {
    let mut needs = Needs::default();
    (needs.window_bytes, needs.local_barriers, needs.network_barriers) = (21, 3, 2);
    needs
}

/// Each item does its part on a thread of its own.
fn all<T: Send, R: Send>(items: impl IntoIterator<Item = T>, part: impl Fn(usize, T) -> R + Sync) -> Vec<R> {
    let part = &part;
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            items.into_iter().enumerate().map(|(index, item)| scope.spawn(move || part(index, item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn try_open(ranks: &[Rank], needs: impl Fn(usize) -> Needs + Sync) -> Vec<Result<DeviceComm>> {
    all(ranks.iter().map(|rank| &rank.communicator), |rank, communicator| communicator.device_comm(needs(rank)))
}

fn open(ranks: &[Rank]) -> Vec<DeviceComm> {
    try_open(ranks, |_| needs()).into_iter().map(Result::unwrap).collect()
}

fn word<'a>(address: DeviceAddress) -> &'a AtomicU64 {
    // SAFETY: it is pinned memory of a device communicator, which the test keeps.
    unsafe { AtomicU64::from_ptr(address.as_ptr()) }
}

/// How often a barrier has signalled a peer, and how many of the peer's signals have come.
fn counters<'a>(of: &DeviceComm, is_local: bool, index: usize, peer: usize) -> [&'a AtomicU64; 2] {
    let Descriptor { ranks, local_counters, network_counters, .. } = of.descriptor();
    let start = if is_local { local_counters } else { network_counters };
    [0, 8].map(|offset| word(start + (index * ranks as usize + peer) * 16 + offset))
}

fn wait_for(word: &AtomicU64, value: u64) {
    let slept = (0..60_000).take_while(|_| word.load(SeqCst) != value);
    slept.for_each(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
    assert_eq!(word.load(SeqCst), value);
}

#[rstest]
#[case(["a", "a", "a", "a"], "0", 4)]
#[case(["a", "a", "b", "b"], "0", 2)]
#[case(["a", "a", "a", "b"], "0", 1)]
#[case(["a", "b", "a", "b"], "0", 1)]
#[case(["a", "a", "a", "a"], "1", 1)]
fn local_ranks_reach_each_others_zeroed_windows(#[case] hosts: [&str; 4], #[case] no_shm: &str, #[case] local: usize) {
    let ranks: [_; 4] = ranks_with(|rank| vec![("NCCL_HOSTID", hosts[rank]), ("NCCL_SHM_DISABLE", no_shm)]);
    let opened = open(&ranks);
    let read = |rank: usize, address, words: usize| -> Vec<u64> {
        ranks[rank]
            .rocm
            .gpu()
            .peek(address, words * 8)
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_le_bytes(word))
            .collect()
    };
    let bases = [0, 1, 2, 3].map(|rank| {
        let it = opened[rank].descriptor();
        assert_eq!(
            [it.rank, it.ranks, it.local_rank, it.local_ranks],
            [rank, 4, rank % local, local].map(|n| n as u32)
        );
        let header = read(rank, it.window, 3);
        let bases: Vec<_> = read(rank, DeviceAddress(header[1]), local).into_iter().map(DeviceAddress).collect();
        let (own, words) = (bases[rank % local], 3 + 3 * local);
        assert_eq!((header[0], header[2], it.inbox_offset), (0, (rank % local) as u64, 24));
        assert_eq!((read(rank, own, words), own + words * 8), (vec![0; words], it.window));
        bases
    });
    (0..4).for_each(|rank| ranks[rank].rocm.gpu().poke(bases[rank][rank % local], &[rank as u8 + 1]));
    for (rank, bases) in bases.iter().enumerate() {
        let seen = bases.iter().map(|&base| read(rank, base, 1)[0] as usize - 1);
        assert!(seen.eq((rank / local * local..).take(local)));
    }
    all(opened, |_, it| it.destroy().unwrap());
}

#[test]
fn a_signal_reaches_its_own_barrier_on_its_own_peer() {
    let ranks: [_; 3] = ranks_with(|rank| vec![("NCCL_HOSTID", ["a", "b", "c"][rank])]);
    let opened = open(&ranks);
    counters(&opened[0], true, 2, 2).iter().for_each(|counter| counter.store(9, SeqCst));
    for count in 1..=3 {
        [(0, 2), (2, 0)]
            .into_iter()
            .for_each(|(from, to)| counters(&opened[from], false, 1, to)[0].store(count, SeqCst));
        [(0, 2), (2, 0)].into_iter().for_each(|(from, to)| wait_for(counters(&opened[to], false, 1, from)[1], count));
    }
    let untouched = [(2, true, 2, 0), (2, false, 0, 0), (2, false, 1, 1), (1, false, 1, 0), (0, true, 1, 2)];
    assert_eq!(
        untouched.map(|(on, is_local, index, peer)| counters(&opened[on], is_local, index, peer)[1].load(SeqCst)),
        [0; 5]
    );
    assert!(opened.iter().all(|it| it.status().is_ok() && word(it.descriptor().abort_flag).load(SeqCst) == 0));
    all(opened, |_, it| it.destroy().unwrap());
}

#[rstest]
#[case::leaves(true, "rank 1 aborted the communicator")]
#[case::never_comes(false, "rank 1 is alive but absent: rank 0 waits for it in a kernel's barrier")]
fn a_wait_that_cannot_end_is_released_with_its_cause(
    #[case] leaves: bool,
    #[case] cause: &str,
    #[values(false, true)] is_local: bool,
) {
    let ranks = ranks(&[("RINGLAB_TIMEOUT", if leaves { "60" } else { "3" })]);
    let mut opened = open(&ranks);
    counters(&opened[0], is_local, 1, 1)[0].store(1, SeqCst);
    if leaves {
        opened.truncate(1)
    } else {
        ranks[0].clock.skip(std::time::Duration::from_secs(3))
    }
    wait_for(word(opened[0].descriptor().abort_flag), 1);
    let error = opened[0].status().unwrap_err();
    assert!(error.cause().starts_with(cause), "{error}");
    assert!(opened.remove(0).destroy().is_err());
}

#[test]
fn an_interrupt_releases_the_kernels() {
    let ranks = ranks(&[]);
    let opened = open(&ranks);
    opened[1].interrupt();
    opened.iter().for_each(|it| wait_for(word(it.descriptor().abort_flag), 1));
    assert_eq!(opened[0].status().unwrap_err().kind(), ErrorKind::Remote);
}

#[test]
fn needs_that_differ_or_pass_a_limit_are_refused() {
    let ranks = ranks(&[]);
    let with = |window_bytes, local_barriers, network_barriers| {
        let mut needs = Needs::default();
        (needs.window_bytes, needs.local_barriers, needs.network_barriers) =
            (window_bytes, local_barriers, network_barriers);
        needs
    };
    for beyond in [with((1 << 40) + 1, 0, 0), with(0, 1025, 0), with(0, 0, 1025)] {
        assert_eq!(ranks[0].communicator.device_comm(beyond).err().unwrap().kind(), ErrorKind::InvalidArgument);
    }
    assert!(
        try_open(&ranks, |_| with(1 << 40, 0, 0)).into_iter().all(|it| it.err().unwrap().cause().contains("hipMalloc"))
    );
    for opened in try_open(&ranks, |rank| with(0, 1024, 1024 - rank)) {
        assert!(opened.err().unwrap().cause().contains("have other needs"));
    }
}

#[test]
fn time_in_which_no_kernel_waited_does_not_count_against_a_wait() {
    let ranks = ranks(&[]);
    let (opened, second) = (open(&ranks), std::time::Duration::from_secs(1));
    ranks[0].clock.skip(3600 * second);
    ranks[0].clock.skip(second);
    counters(&opened[0], false, 1, 1)[0].store(1, SeqCst);
    (0..8).for_each(|_| ranks[0].clock.skip(second));
    assert!(opened.iter().all(|it| it.status().is_ok()));
}
