//! Waits for words, for signals and for teams.

use std::time::Duration;

use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

#[test]
fn each_comparison_holds_on_its_side_of_the_value() {
    let mut job = Job::new(1, PLAIN);
    job.write(0, 0, &[5]);
    let mut holds = |comparison| {
        [4, 5, 6].map(|value| job.run_now(0, &Op::Wait { at: at(0, 0), comparison, value, sender: None }).is_some())
    };
    let (y, n) = (true, false);
    assert_eq!(Comparison::ALL.map(&mut holds), [[n, y, n], [y, n, y], [y, n, n], [y, y, n], [n, n, y], [n, y, y]]);
}

#[rstest]
fn a_wait_uses_up_the_signals_of_its_own_sender_and_index(#[values(PLAIN, MAPPED)] setup: Setup) {
    let mut job = Job::new(3, setup);
    let (signal, wait) =
        (|index| Op::Signal { peer: 0, index }, |peer, index, count| Op::WaitSignal { peer, index, count });
    job.call(1, &[signal(0), signal(0), signal(1)]);
    job.call(2, &[signal(1)]);
    assert_eq!(
        [wait(1, 0, 3), wait(2, 0, 1), wait(0, 1, 1), wait(1, 0, 1)].map(|op| job.run_now(0, &op)),
        [None, None, None, Some(0)]
    );
    let ticket = job.start(0, &[wait(1, 1, 1), wait(2, 1, 1), wait(1, 0, 2)]);
    assert_eq!((ticket.result(), job.ranks[0].endpoint.awaited().collect()), (None, vec![1]));
    job.call(1, &[signal(0)]);
    assert_eq!((ticket.result(), job.run_now(0, &wait(1, 0, 1))), (Some(0), None));
}

#[rstest]
#[case(Queue::Host, Queue::Host, false)]
#[case(Queue::Stream(1), Queue::Stream(1), false)]
#[case(Queue::Stream(1), Queue::Stream(2), true)]
#[case(Queue::Alone, Queue::Alone, true)]
fn a_call_waits_only_for_those_of_its_queue(#[case] first: Queue, #[case] second: Queue, #[case] ends: bool) {
    let mut job = Job::new(3, PLAIN);
    job.submit(1, &[wait(1, 0, 1)], first, None);
    assert_eq!(job.ranks[1].endpoint.waiting_call(), None);
    let ticket = job.submit(1, &[Op::Fence], second, None);
    job.settle();
    let endpoint = &job.ranks[1].endpoint;
    assert_eq!(
        (ticket.result().is_some(), endpoint.waiting_call(), endpoint.awaited().collect()),
        (ends, Some([1, 0]), vec![0, 2])
    );
}

#[test]
fn a_word_on_a_gpu_is_read_when_a_write_lands_and_else_ever_less_often() {
    let mut job = Job::new(2, ON_GPU);
    job.pass_time(1000);
    let ticket = job.start(0, &[wait(0, 0, 2)]);
    let mut reads_after = |micros| {
        job.lab.advance(Duration::from_micros(micros));
        job.settle();
        job.lab.calls(0)["hipMemcpyAsync"]
    };
    assert_eq!([19, 1, 15_980, 999, 1, 100_000_000, 499_999, 1].map(&mut reads_after), [1, 2, 3, 3, 4, 5, 5, 6]);
    job.call(1, &[job.get(1, 0, at(0, 8), 8, Completion::Local)]);
    assert_eq!(job.lab.calls(0)["hipMemcpyAsync"], 7, "a get changes no word");
    job.call(1, &[atomic(0, 0, Update::Set(2), false)]);
    assert_eq!(ticket.result(), Some(0));
}

#[test]
fn a_sync_waits_for_exactly_the_members_that_have_yet_to_make_the_same_one() {
    let mut job = Job::new(4, PLAIN);
    let team = [sync(&[3, 0, 1], "a sync")];
    let (first, second) = (job.start(0, &team), job.start(0, &team));
    job.start(1, &team);
    // These are other syncs: of another team, and on a stream.
    job.start(3, &[sync(&[3, 0], "a sync")]);
    job.submit(3, &team, Queue::Stream(0), None);
    job.settle();
    assert_eq!(job.ranks[0].endpoint.awaited().collect::<Vec<_>>(), [3, 3, 1]);
    job.call(3, &team);
    assert_eq!((first.result(), second.result()), (Some(0), None));
}

#[test]
fn members_that_disagree_give_one_text_although_another_is_missing() {
    let mut job = Job::new(3, PLAIN);
    for (rank, signature) in [(0, "a free"), (2, "a barrier")] {
        job.submit(rank, &[sync(&[0, 1, 2], signature)], Queue::Alone, None);
        job.pass(rank).unwrap();
    }
    job.carry(0);
    job.carry(2);
    let text = "ranks disagree: rank 10 at line 1 calls a free, and rank 12 at line 2 calls a barrier";
    assert!(matches!(job.pass(0), Err(Failure::Mismatch(2, cause)) if cause == text));
    assert!(matches!(job.pass(2), Err(Failure::Mismatch(0, cause)) if cause == text));
}

#[test]
fn a_wait_on_a_gpu_asks_to_be_woken_for_its_next_look() {
    // The word is only said to be on a GPU, so that no stream wakes the rank.
    let mut job = Job::new(1, PLAIN);
    let views = vec![Some(View { address: job.ranks[0].base, is_on_device: true })];
    // SAFETY: the memory is part of the job's.
    let window = unsafe { job.ranks[0].endpoint.add_window(Window { sizes: vec![8], views, owners: Vec::new() }) };
    let wait = Op::Wait { at: Target { window, ..at(0, 0) }, comparison: Comparison::Equal, value: 1, sender: None };
    job.submit(0, &[wait], Queue::Host, None);
    job.pass(0).unwrap();
    assert_eq!(job.wake(), Some(Duration::from_micros(20)));
    job.pass(0).unwrap();
    // Something else wakes the rank, which cancels its alarm.
    job.lab.wake(0, Duration::from_micros(25));
    job.wake();
    job.pass(0).unwrap();
    assert_eq!(job.wake(), Some(Duration::from_micros(40)));
}
