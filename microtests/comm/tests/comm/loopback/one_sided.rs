//! Windows and one-sided calls, with the thread that serves them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use ringlab_comm::rma::{self, Blocked, Call, Comparison, Completion, Finding, Label, Op, Queue, Target, WindowId};
use ringlab_comm::{Communicator, ErrorKind, OneSidedOptions, OneSidedSettings, Reason, WindowMemory};
use ringlab_engine::{LastingWait, WaitObserver};
use ringlab_gpu::DeviceAddress;

use super::{communicators, on_threads, platform, sum};

/// Keeps the waits that it is told of, and says that the process is blocked if it `is_blocked`.
#[derive(Default)]
struct Watch {
    is_blocked: bool,
    waits: Mutex<Vec<LastingWait>>,
}

impl WaitObserver for Watch {
    fn begin_thread(&self) {}

    fn note_wait(&self, wait: Option<&LastingWait>) {
        self.waits.lock().unwrap().extend(wait.cloned());
    }

    fn blocked(&self) -> Option<Blocked> {
        self.is_blocked.then_some(Blocked { threads: 0, collective: None })
    }
}

impl rma::Monitor for Watch {
    fn describe(&self, label: Label) -> String {
        format!("at line {}", label[0])
    }

    fn report(&self, _: Finding, _: &[usize], _: &str) {}
}

fn settings(watch: &Arc<Watch>) -> OneSidedSettings {
    let endpoint = rma::Options { signals: 1, checks: None, monitor: watch.clone() };
    OneSidedSettings { options: OneSidedOptions { endpoint, holds_streams: None }, observer: watch.clone() }
}

fn call(op: Op) -> Call {
    Call { ops: vec![op], queue: Queue::Host, label: [7, 0], has_other_sync: false }
}

/// Has each rank register `bytes` of a word of its own, which no peer can map.
fn register(
    all: &[Communicator; 2],
    watch: &Arc<Watch>,
    bytes: [usize; 2],
) -> (&'static [AtomicU64; 2], Vec<WindowId>) {
    let words = &*ringlab_testkit::keep(Box::new([AtomicU64::new(10), AtomicU64::new(20)]));
    let (sender, windows) = mpsc::channel();
    for (rank, sender) in [sender.clone(), sender].into_iter().enumerate() {
        let address = DeviceAddress::of(words[rank].as_ptr());
        let memory = WindowMemory { address, bytes: bytes[rank], shared: None, size_name: Some("the size") };
        // SAFETY: the word is never freed.
        unsafe { all[rank].start_window(settings(watch), memory, move |made| sender.send(made.id).unwrap()) }.unwrap();
    }
    all.iter().for_each(|communicator| _ = communicator.wait());
    (words, windows.try_iter().collect())
}

fn start(communicator: &Communicator, watch: &Arc<Watch>, op: Op) {
    // SAFETY: the tests' operations have no buffer but the words.
    unsafe { communicator.start_one_sided(|| settings(watch), call(op)) }.unwrap();
}

const WAIT_FOR_RANK_1: Op = Op::WaitSignal { peer: 1, index: 0, count: 1 };

#[test]
fn a_target_that_is_in_no_call_is_served() {
    let (all, watch) = (communicators(&platform(&[])), Arc::default());
    let own = |window| Target { rank: 0, window, offset: 0 };
    assert_eq!(all[0].window_view(own(WindowId::SIGNALS), 1).unwrap_err().cause(), "the communicator has no window");
    let (words, windows) = register(&all, &watch, [8, 8]);
    let (to, from) = (Target { rank: 1, ..own(windows[0]) }, DeviceAddress::of(words[0].as_ptr()));
    assert!(all[0].window_view(own(windows[0]), 8).unwrap().is_some() && all[0].window_view(to, 8).unwrap().is_none());
    let put = Op::Put { to, from, bytes: 8, completion: Completion::Remote };
    // SAFETY: the source is never freed.
    unsafe {
        assert_eq!(all[0].run_one_sided_now(&[Op::Fence, put.clone()]).0 < 2, words[1].load(Ordering::SeqCst) == 20);
        all[0].run_one_sided(call(put.clone())).unwrap();
        assert_eq!(words[1].load(Ordering::SeqCst), 10);
        all[0].deregister_window(windows[0]);
        assert_eq!(all[0].run_one_sided(call(put)).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    all.into_iter().for_each(|communicator| communicator.destroy().unwrap());
}

#[test]
fn a_first_call_opens_the_one_sided_side_and_a_wait_that_lasts_is_told() {
    let ([first, second], watch) = (communicators(&platform(&[])), Arc::<Watch>::default());
    start(&first, &watch, WAIT_FOR_RANK_1);
    start(&second, &watch, Op::Fence);
    second.wait_one_sided().unwrap();
    // SAFETY: there is no buffer.
    assert_eq!(unsafe { second.run_one_sided_now(&[Op::WaitSignal { peer: 0, index: 0, count: 1 }]) }, (0, 0));
    while watch.waits.lock().unwrap().is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let wait = watch.waits.lock().unwrap()[0].clone();
    assert_eq!((wait.label, wait.awaited), ([7, 0], vec![1]));
    start(&second, &watch, Op::Signal { peer: 0, index: 0 });
    first.wait_one_sided().unwrap();
}

#[test]
fn windows_that_must_be_alike_and_are_not_fail_both_ranks() {
    let all = communicators(&platform(&[]));
    assert!(register(&all, &Arc::default(), [8, 4]).1.is_empty());
    for communicator in all {
        let cause = "ranks disagree about the size: rank 0 has 8, and rank 1 has 4";
        let error = communicator.status().unwrap_err();
        assert!(error.cause().ends_with(cause) && error.blame().unwrap().reason == Reason::Mismatch, "{error}");
    }
}

#[test]
fn waits_that_nobody_can_satisfy_fail_as_a_deadlock() {
    let (all, watch) = (communicators(&platform(&[])), Arc::new(Watch { is_blocked: true, ..Watch::default() }));
    let window = register(&all, &watch, [8, 8]).1[0];
    let errors: [_; 2] = on_threads(|rank| {
        let at = Target { rank, window, offset: 0 };
        // SAFETY: there is no buffer.
        unsafe { all[rank].run_one_sided(call(Op::Wait { at, comparison: Comparison::Equal, value: 1, sender: None })) }
    });
    for error in errors.map(Result::unwrap_err) {
        assert_eq!(error.blame().map(|blame| blame.reason), Some(Reason::Deadlock), "{error}");
        assert!(error.cause().contains("at line 7"), "{error}");
    }
}

#[test]
fn a_wait_for_a_healthy_rank_ends_at_the_deadline_and_fails_the_communicator() {
    let (all, watch) = (communicators(&platform(&[("RINGLAB_TIMEOUT", "1")])), Arc::default());
    register(&all, &watch, [8, 8]);
    start(&all[0], &watch, WAIT_FOR_RANK_1);
    let error = all[0].wait_one_sided().unwrap_err();
    assert!(error.cause().contains("RINGLAB_TIMEOUT"), "{error}");
    let later = all[0].run(&sum(&mut [1])).unwrap_err();
    assert!(later.cause().ends_with(error.cause()) && later.blame().unwrap().ranks == [1], "{later}");
}

#[test]
fn a_revoke_ends_its_own_wait_and_that_of_a_peer() {
    let (all, watch) = (communicators(&platform(&[])), Arc::default());
    register(&all, &watch, [8, 8]);
    start(&all[0], &watch, WAIT_FOR_RANK_1);
    start(&all[1], &watch, Op::WaitSignal { peer: 0, index: 0, count: 1 });
    all[1].revoke().unwrap();
    let error = all[0].wait_one_sided().unwrap_err();
    assert!(error.cause().contains("rank 1"), "{error}");
    all.iter().for_each(Communicator::abort);
}
