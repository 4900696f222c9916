//! The memory behind a device communicator, as `ringlab_device.h` lays it out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_gpu::library::{Descriptor, Needs, Window};
use ringlab_gpu::{DeviceAddress, Gpu, Key, ProcessResources};

use crate::fixture::{poll, process};

const RANKS: usize = 6;
const LOCAL_RANKS: usize = 3;

fn finish<T>(os: &FakeOs, future: impl Future<Output = T>) -> T {
    let mut future = Box::pin(future);
    let ready = (0..10).find_map(|_| match poll(&mut future) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => {
            FakeGpu::new(os.process()).settle();
            None
        }
    });
    ready.expect("it waits only for its stream")
}

/// A window of 21 bytes, with 4 local barriers and 2 others.
fn window(os: &FakeOs, gpu: &Gpu, rank: usize) -> Window {
    let mut needs = Needs::default();
    (needs.window_bytes, needs.local_barriers, needs.network_barriers) = (21, 4, 2);
    finish(os, Window::new(gpu, needs, [rank, RANKS, LOCAL_RANKS])).unwrap()
}

fn word<'a>(address: DeviceAddress) -> &'a AtomicU64 {
    // SAFETY: it is pinned memory of a window, which the test keeps.
    unsafe { AtomicU64::from_ptr(address.as_ptr()) }
}

#[test]
fn a_window_is_zeroed_and_its_header_leads_to_each_local_ranks_copy() {
    let lab = Lab::new(Machine::default(), 0);
    let ((os, gpu), (other_os, other_gpu)) = (process(&lab, "", 0), process(&lab, "", 1));
    let (resources, other_commons, fake) =
        (ProcessResources::default(), ProcessResources::default(), FakeGpu::new(os.process()));
    // Rank 3 is another process, and rank 5 another thread of this one.
    let mut windows = [window(&other_os, &other_gpu, 3), window(&os, &gpu, 4), window(&os, &gpu, 5)];
    let keys = [(0, &other_commons), (1, &resources), (2, &resources)]
        .map(|(at, resources)| windows[at].expose(resources).unwrap());
    finish(&os, windows[1].join(&resources, &keys)).unwrap();

    let read = |address, words: usize| -> Vec<u64> {
        fake.peek(address, words * 8).as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    };
    let own = windows[1].descriptor();
    assert_eq!([own.rank, own.ranks, own.local_rank, own.local_ranks], [4, 6, 1, 3]);
    // The program's bytes take 3 words, and the inboxes 12.
    let starts = windows.each_ref().map(|window| window.descriptor().window.0 - 15 * 8);
    let header = read(own.window, 6);
    assert_eq!((own.inbox_offset, &header[..3], &header[4..]), (24, &[0, own.window.0 + 24, 1][..], &starts[1..]));
    assert_eq!(read(DeviceAddress(starts[1]), 15), [0; 15]);
    assert_eq!(gpu.runtime().allocation_of(own.window).unwrap(), (DeviceAddress(starts[1]), 21 * 8));
    FakeGpu::new(other_os.process()).poke(DeviceAddress(starts[0]), &[7]);
    assert_eq!(read(DeviceAddress(header[3]), 1), [7]);

    let refusal = finish(&os, windows[2].join(&resources, &[keys[1], Key { handle: None, ..keys[0] }])).unwrap_err();
    assert_eq!(refusal.cause(), "the GPU memory of rank 4 cannot be mapped");
    let [lent, first, second] = windows;
    drop((first, second, lent, gpu, other_gpu));
    lab.assert_clean();
}

#[test]
fn the_board_carries_only_network_signals_and_sees_waits_of_both_kinds() {
    let lab = Lab::new(Machine::default(), 0);
    let (os, gpu) = process(&lab, "", 0);
    let window = window(&os, &gpu, 0);
    let (signals, Descriptor { local_counters, network_counters, abort_flag, .. }) =
        (window.signals().clone(), window.descriptor());
    let counters = |start: DeviceAddress, index: usize, peer: usize| {
        [0, 8].map(|at| word(start + (index * RANKS + peer) * 16 + at))
    };
    let awaited = || (0..RANKS).filter(|&peer| signals.awaits(peer)).collect::<Vec<_>>();
    assert_eq!((awaited(), signals.progress()), (vec![], 0));

    counters(local_counters, 3, 2)[0].store(4, SeqCst);
    counters(network_counters, 1, 5)[0].store(2, SeqCst);
    assert_eq!([2, 5].map(|peer| signals.signals_for(peer).collect::<Vec<_>>()), [[0, 0], [0, 2]]);
    assert_eq!(awaited(), [2, 5]);
    signals.deliver(5, &[7, 2]);
    assert_eq!(
        (awaited(), [0, 1].map(|index| counters(network_counters, index, 5)[1].load(SeqCst))),
        (vec![2], [7, 2])
    );
    counters(local_counters, 3, 2)[1].store(4, SeqCst);
    assert_eq!((awaited(), signals.progress(), word(abort_flag).load(SeqCst)), (vec![], 13, 0));

    drop(window);
    assert_eq!(word(abort_flag).load(SeqCst), 1);
}
