//! How a thread passes the time between polls.

use std::time::{Duration, Instant};

use ringlab_base::backoff::{Backoff, Rest};

/// A thread keeps a record of its waits, so each test needs a new one.
fn on_a_new_thread(body: impl FnOnce() + Send + 'static) {
    std::thread::spawn(body).join().unwrap();
}

/// A wait that ends after this many empty polls. Gives how many of them were followed by another at once.
fn spins(polls: usize) -> usize {
    let mut backoff = Backoff::default();
    let spins = (0..polls).filter(|_| backoff.spin()).count();
    backoff.end();
    spins
}

#[test]
fn a_wait_spins_then_yields_then_sleeps_a_bounded_share_of_its_time() {
    on_a_new_thread(|| {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        assert!((0..65).all(|_| backoff.rest(|| panic!("spinning reads no clock")) == Rest::None));
        let rests = [0, 1999, 2000, 32_000, 1_000_000].map(|us| backoff.rest(|| start + Duration::from_micros(us)));
        let sleep = |ns| Rest::Sleep(Duration::from_nanos(ns));
        assert_eq!(rests, [Rest::Yield, Rest::Yield, sleep(62_500), sleep(1_000_000), sleep(2_000_000)]);
        backoff.end();
        assert!(backoff.spin());
    });
}

#[test]
fn a_thread_that_spun_in_vain_twice_tries_again_only_after_32_waits() {
    on_a_new_thread(|| {
        assert_eq!([spins(100), spins(100)], [65, 65]);
        for _ in 0..2 {
            assert!((0..32).all(|_| spins(100) == 0));
            assert_eq!(spins(100), 65);
        }
    });
}

#[test]
fn a_spin_in_vain_is_forgotten_after_seven_that_were_not() {
    for (successes, goes_on) in [(6, false), (7, true)] {
        on_a_new_thread(move || {
            spins(100);
            assert!((0..successes).all(|_| spins(3) == 3));
            spins(100);
            assert_eq!(spins(1) == 1, goes_on);
        });
    }
}

/// Whether a new wait yields `at` so many µs. Its yield, if any, takes `takes` µs.
fn yields(mut backoff: Backoff, start: Instant, at: u64, takes: u64) -> bool {
    let time = |us| move || start + Duration::from_micros(us);
    let rest = std::iter::repeat_with(|| backoff.rest(time(at))).find(|&rest| rest != Rest::None).unwrap();
    match rest {
        Rest::Yield => backoff.end_yield(time(at + takes)),
        other => assert_eq!(other, Rest::Sleep(Duration::from_micros(1))),
    }
    rest == Rest::Yield
}

#[test]
fn beside_spinners_two_slow_yields_bring_short_sleeps_for_a_while() {
    on_a_new_thread(|| {
        let start = Instant::now();
        let beside = |(at, takes)| yields(Backoff::beside_spinners(), start, at, takes);
        assert!([(0, 499), (500, 500), (1000, 499), (1500, 500)].into_iter().all(beside));
        assert_eq!([(2000, 0), (101_999, 0), (102_000, 1), (102_001, 1)].map(beside), [false, false, true, true]);
        assert_eq!([(103_000, 500), (104_000, 0)].map(beside), [true, false]);
        assert!(yields(Backoff::default(), start, 104_000, 0));
    });
}

#[test]
fn a_slow_yield_is_forgotten_after_eight_quick_ones_and_counts_only_beside_spinners() {
    for (quick, goes_on) in [(7, false), (8, true)] {
        on_a_new_thread(move || {
            let start = Instant::now();
            let beside = |takes| yields(Backoff::beside_spinners(), start, 0, takes);
            assert!(beside(500) && yields(Backoff::default(), start, 0, 500));
            assert!((0..quick).all(|_| beside(1)) && beside(500));
            assert_eq!(beside(1), goes_on);
        });
    }
}
