//! A rank with nothing to do leaves the processor alone.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ringlab_base::Context;
use ringlab_base::os::{Address, Clock, Interface, Listener, Os, Sockets, Stream, Watch};
use ringlab_comm::{Operation, Platform};

use super::{communicators, on_threads, platform};

/// Counts the polls of sockets and the readings of the clock.
struct Counter(Os, AtomicU64);

impl Counter {
    fn platform() -> (Arc<Self>, Platform) {
        let os = platform(&[]).context().os().clone();
        let counter = Arc::new(Self(os.clone(), AtomicU64::new(0)));
        (counter.clone(), Platform::new(Context::new(Os { sockets: counter.clone(), clock: counter, ..os })))
    }

    /// The count during `action`, and how long that took.
    fn during(&self, action: impl FnOnce()) -> (u64, Duration) {
        let (before, start) = (self.1.load(Ordering::Relaxed), Instant::now());
        action();
        (self.1.load(Ordering::Relaxed) - before, start.elapsed())
    }

    /// Whether some stretch of time `is_calm`. The first may not be, while what went before dies down.
    fn calms_down(&self, is_calm: impl Fn(u64, Duration) -> bool) -> bool {
        let stretch = || self.during(|| std::thread::sleep(Duration::from_millis(100)));
        std::iter::repeat_with(stretch).take(20).any(|(count, time)| is_calm(count, time))
    }
}

impl Clock for Counter {
    fn now(&self) -> Duration {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.clock.now()
    }

    fn wake_at(&self, _: Duration) {}
}

impl Sockets for Counter {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        self.0.sockets.interfaces()
    }

    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.0.sockets.resolve(host)
    }

    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        self.0.sockets.listen(address)
    }

    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        self.0.sockets.connect(address)
    }

    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.sockets.poll(watches, timeout)
    }
}

#[test]
fn ranks_in_no_call_do_nothing_at_all() {
    let (counter, platform) = Counter::platform();
    let _ranks = communicators::<2>(&platform);
    assert!(counter.calms_down(|count, _| count == 0));
}

#[test]
fn calls_that_never_wait_touch_neither_the_clock_nor_the_sockets() {
    let (counter, platform) = Counter::platform();
    let [alone] = communicators(&platform);
    let call = |_| {
        alone.run(&[Operation::barrier()]).unwrap();
        std::thread::sleep(Duration::from_millis(1));
    };
    assert!((0..20).any(|_| counter.during(|| (0..40).for_each(call)).0 == 0));
}

#[test]
fn a_rank_that_waits_long_sleeps_between_its_looks() {
    let (counter, platform) = Counter::platform();
    let ranks = communicators::<2>(&platform);
    let calm: [_; 2] = on_threads(|rank| {
        // A look reads the clock a few times, and a sleep is 2 ms.
        let is_calm = rank == 0 || counter.calms_down(|count, time| (1..10 * time.as_millis()).contains(&count.into()));
        ranks[rank].run(&[Operation::barrier()]).unwrap();
        is_calm
    });
    assert!(calm[1]);
}
