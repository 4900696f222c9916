//! How late transfers land while checks are on.

use std::time::Duration;

use ringlab_rma::Completion::{Deferred, Local, Remote};
use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

/// A job of three in which rank 0 has ones to send.
fn job() -> Job {
    let job = Job::new(3, CHECKED);
    job.write(0, 0, &[1; 64]);
    job
}

fn put(job: &Job, peer: usize, offset: usize) -> Op {
    job.put(0, 0, at(peer, offset), 8, Local)
}

fn landed<const N: usize>(job: &Job, places: [(usize, usize); N]) -> [bool; N] {
    places.map(|(rank, offset)| job.word(rank, offset) != 0)
}

/// After how many milliseconds a put lands by itself.
fn hold(job: &mut Job) -> u64 {
    job.write(1, 0, &[0; 8]);
    job.call(0, &[put(job, 1, 0), Op::Fence]);
    (1..3000).find(|_| (job.pass_time(1), job.word(1, 0) != 0).1).unwrap()
}

#[test]
fn a_put_outlasts_a_fence_and_a_sync_but_not_a_quiet() {
    let mut job = job();
    job.call(0, &[put(&job, 1, 0), atomic(2, 0, Update::Add(1), false), Op::Fence]);
    job.meet(false);
    assert_eq!(landed(&job, [(1, 0), (2, 0)]), [false; 2]);
    job.meet(true);
    assert_eq!(landed(&job, [(1, 0), (2, 0)]), [true; 2]);
    job.assert_clean();
}

#[test]
fn a_line_s_first_three_puts_are_held_for_long_as_the_seed_decides() {
    let holds = |seed| {
        let mut job = Job::seeded(2, CHECKED, seed);
        job.write(0, 0, &[1]);
        job.repeats_line = true;
        [(); 4].map(|()| hold(&mut job))
    };
    assert!(holds(1) == holds(1) && holds(1) != holds(2));
    assert!(holds(1)[..3].iter().all(|hold| (100..=200).contains(hold)) && holds(1)[3] == 1, "{:?}", holds(1));
}

#[test]
fn a_rank_in_a_sync_holds_on_for_ten_times_as_long_and_for_a_while_after() {
    let (mut waiting, mut leaving, usual) = (job(), job(), hold(&mut job()));
    waiting.start(0, &[put(&waiting, 1, 0), sync(&[0, 1], "")]);
    let long = (1..3000).find(|_| (waiting.pass_time(1), waiting.word(1, 0) != 0).1).unwrap();
    assert!((10 * usual - 9..=10 * usual).contains(&long), "{long} and {usual}");

    leaving.start(0, &[put(&leaving, 1, 0), sync(&[0, 1], "")]);
    leaving.pass_time(300);
    leaving.call(1, &[sync(&[0, 1], "")]);
    assert_eq!([usual - 1, 1].map(|time| (leaving.pass_time(time), leaving.word(1, 0) != 0).1), [false, true]);
}

#[test]
fn the_newest_lands_first_behind_only_what_a_fence_has_put_before_it() {
    let (mut job, places) = (job(), [(1, 0), (2, 0), (1, 8), (1, 16), (1, 24)]);
    job.call(0, &[put(&job, 1, 0), put(&job, 2, 0), Op::Fence, put(&job, 1, 8), put(&job, 1, 16), put(&job, 1, 24)]);
    job.pass_time(200);
    assert_eq!(landed(&job, places), [true, false, false, false, true]);
    job.pass_time(99);
    assert!(!landed(&job, places)[3]);
    job.pass_time(101);
    assert_eq!(landed(&job, places), [true; 5]);
}

#[rstest]
#[case::no_fence(false, 1, 8, true)]
#[case::a_fence_for_another_rank(true, 2, 8, true)]
#[case::a_fence(true, 1, 8, false)]
#[case::no_flag(false, 1, 9, false)]
fn in_a_quiet_a_flag_gets_a_head_start(
    #[case] fences: bool,
    #[case] peer: usize,
    #[case] bytes: usize,
    #[case] overtakes: bool,
) {
    let mut job = job();
    job.repeats_line = true;
    for round in 0..4 {
        let (data, flag) = (64 * round, 64 * round + 16);
        let ops = [put(&job, 1, data), Op::Fence, job.put(0, 0, at(peer, flag), bytes, Local), QUIET];
        let ticket = job.start(0, &ops.into_iter().filter(|op| fences || *op != Op::Fence).collect::<Vec<_>>());
        job.pass_time(19);
        let is_ahead = overtakes && round < 3;
        assert_eq!((landed(&job, [(1, data), (peer, flag)]), ticket.result().is_none()), ([!is_ahead, true], is_ahead));
        job.pass_time(21);
        assert!(landed(&job, [(1, data)])[0] && ticket.result().is_some());
    }
}

#[test]
fn what_is_waited_for_goes_at_once_behind_what_must_come_first() {
    let (mut job, add) = (job(), |offset| atomic(1, offset, Update::Add(1), false));
    job.call(
        0,
        &[
            put(&job, 1, 0),
            put(&job, 2, 0),
            Op::Fence,
            put(&job, 1, 8),
            add(16),
            add(24),
            atomic(2, 16, Update::Add(1), false),
        ],
    );
    assert_eq!(job.call(0, &[atomic(1, 16, Update::None, true)]), 1);
    assert_eq!(landed(&job, [(1, 0), (2, 0), (1, 8), (1, 24), (2, 16)]), [true, false, false, false, false]);
    job.call(0, &[job.put(0, 0, at(1, 32), 8, Remote)]);
    assert_eq!(landed(&job, [(1, 8), (1, 32)]), [false, true]);
}

#[test]
fn atomics_on_one_word_keep_their_order_and_puts_do_not() {
    let mut job = job();
    job.write(0, 8, &[2; 8]);
    job.call(0, &[atomic(1, 0, Update::Set(5), false), atomic(1, 0, Update::Add(1), false)]);
    job.call(0, &[job.put(0, 0, at(1, 16), 9, Local), job.put(0, 8, at(1, 16), 9, Local), QUIET]);
    assert_eq!((job.word(1, 0), job.read(1, 16, 1)), (6, vec![1]));
}

#[rstest]
#[case(1, 4096)]
#[case(PIECE_BYTES, 256)]
fn only_so_much_is_held(#[case] bytes: usize, #[case] puts: usize) {
    let (mut job, source) = (job(), pattern(bytes));
    let put = Op::Put { to: at(1, 0), from: ringlab_gpu::DeviceAddress::of(source.as_ptr()), bytes, completion: Local };
    // What has landed does not count.
    job.call(0, &[put.clone(), QUIET]);
    for (count, released) in [(puts, 0), (1, puts)] {
        job.submit(0, &vec![put.clone(); count], Queue::Host, None);
        job.pass(0).unwrap();
        assert_eq!(job.sent(0).len(), released);
    }
}

#[test]
fn a_deferred_get_hands_its_data_over_at_the_quiet_unless_there_are_too_many() {
    let mut job = job();
    job.call(1, &[job.get(1, 0, at(0, 0), 8, Local)]);
    for index in 1..=1025 {
        job.call(1, &[job.get(1, 8 * index, at(0, 0), 8, Deferred)]);
    }
    assert_eq!(landed(&job, [(1, 0), (1, 8), (1, 8 * 1024), (1, 8 * 1025)]), [true, false, false, true]);
    job.call(1, &[QUIET]);
    assert_eq!(landed(&job, [(1, 8), (1, 8 * 1024)]), [true; 2]);
    job.assert_clean();
}

#[test]
fn a_line_s_first_three_transfers_on_a_stream_start_late() {
    let mut job = job();
    job.repeats_line = true;
    let mut is_late = |op: Op, queue| {
        let ticket = job.submit(0, &[op], queue, None);
        job.lab.advance(Duration::from_millis(19));
        job.settle();
        (ticket.result().is_none(), job.pass_time(21), assert!(ticket.result().is_some())).0
    };
    let (get, stream) =
        (Op::Get { to: Default::default(), from: at(1, 0), bytes: 0, completion: Local }, Queue::Stream(0));
    assert!(!is_late(Op::Fence, stream) && !is_late(get.clone(), Queue::Host));
    assert_eq!([(); 4].map(|()| is_late(get.clone(), stream)), [true, true, true, false]);
}

#[test]
fn a_rank_is_woken_when_a_put_is_due_and_not_again() {
    let mut job = job();
    job.call(0, &[put(&job, 1, 0)]);
    assert!(job.wake().is_some_and(|time| (100..200).contains(&time.as_millis())));
    job.settle();
    assert_eq!((landed(&job, [(1, 0)]), job.wake()), ([true], None));
}

#[test]
fn a_quiet_is_woken_when_the_head_start_is_over_and_not_again() {
    let mut job = job();
    job.start(0, &[put(&job, 1, 0), put(&job, 1, 8), QUIET]);
    assert!(job.wake().is_some_and(|time| (20..40).contains(&time.as_millis())));
    assert!(job.pass(0).unwrap().has_advanced);
    job.settle();
    assert_eq!((landed(&job, [(1, 0)]), job.wake()), ([true], None));
}
