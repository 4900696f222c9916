//! A rank with nothing to do leaves the processor alone.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ringlab_base::os::{Clock, Os};
use ringlab_comm::{Buffers, Collective, Communicator, DataType, Operation, Platform, Spec};
use ringlab_test_ranks::tap::intercepting;

use super::{communicators, on_threads, platform};

/// Counts the polls of sockets and the readings of the clock.
struct Counter(Os, AtomicU64);

impl Counter {
    fn platform() -> (Arc<Self>, Platform) {
        Self::answering(|| None)
    }

    /// `answer` may stand in for a poll that would sleep.
    fn answering(answer: impl Fn() -> Option<io::Result<()>> + Send + Sync + 'static) -> (Arc<Self>, Platform) {
        let os = platform(&[("NCCL_BUFFSIZE", "512")]).context().os().clone();
        let counter = Arc::new(Self(os.clone(), AtomicU64::new(0)));
        let polls = counter.clone();
        let platform = intercepting(Os { clock: counter.clone(), ..os }, move |_, timeout| {
            polls.1.fetch_add(1, Ordering::Relaxed);
            timeout.is_none().then(&answer).flatten()
        });
        (counter, platform)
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

#[test]
fn a_long_call_that_never_waits_still_looks_at_the_sockets() {
    let (counter, platform) = Counter::platform();
    let [alone] = communicators(&platform);
    assert!(counter.calms_down(|count, _| count == 0));
    let (spec, mut output) = (Spec::new(Collective::AllReduce, 64_000, DataType::U8), vec![0; 64_000]);
    let call = || alone.run(&[Operation::collective(spec, Buffers::separate(&[1; 64_000], &mut output))]).unwrap();
    assert!(counter.during(call).0 > 0);
}

#[test]
fn sockets_that_stay_ready_after_a_failure_do_not_burn_a_core() {
    let is_stuck = Arc::new(AtomicBool::new(false));
    let switch = is_stuck.clone();
    let (counter, platform) = Counter::answering(move || switch.load(Ordering::Relaxed).then_some(Ok(())));
    let [alone] = communicators(&platform);
    is_stuck.store(true, Ordering::Relaxed);
    alone.abort_flag().raise();
    alone.run(&[Operation::barrier()]).unwrap_err();
    assert!(counter.calms_down(|count, time| (1..10 * time.as_millis()).contains(&count.into())));
}

#[test]
fn a_ranks_own_thread_comes_to_watch_a_link_that_a_call_has_made() {
    let watched = Arc::new(AtomicU64::new(0));
    let seen = watched.clone();
    let tapped = intercepting(platform(&[]).context().os().clone(), move |watches, timeout| {
        timeout.is_none().then(|| seen.store(watches.len() as u64, Ordering::Relaxed));
        None
    });
    let id = Communicator::unique_id(&platform(&[])).unwrap();
    let start = |rank| Communicator::start_init(&if rank == 0 { tapped.clone() } else { platform(&[]) }, &id, rank, 4);
    let ranks = [0, 1, 2, 3].map(|rank| start(rank).unwrap());
    ranks.iter().for_each(|rank| rank.wait().unwrap());
    let pause = || std::thread::sleep(Duration::from_millis(50));
    pause();
    let before = watched.load(Ordering::Relaxed);
    // These two are not neighbours, and the receiver dials.
    let _: [_; 2] = on_threads(|thread| match thread {
        0 => ranks[0].run(&[Operation::recv(2, DataType::U8, &mut [0])]).unwrap(),
        _ => (pause(), ranks[2].run(&[Operation::send(0, DataType::U8, &[1])]).unwrap()).1,
    });
    assert!((0..200).inspect(|_| pause()).any(|_| watched.load(Ordering::Relaxed) > before));
}
