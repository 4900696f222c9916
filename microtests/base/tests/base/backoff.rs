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
