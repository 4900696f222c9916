//! Puts and gets.

use ringlab_base::ErrorKind;
use ringlab_gpu::DeviceAddress;
use ringlab_rma::Completion::{Deferred, Local, Remote};
use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

/// More than one piece.
const LONG: usize = PIECE_BYTES + 5;

#[rstest]
fn exactly_the_bytes_that_are_named_move(
    #[values(PLAIN, MAPPED, ON_GPU, MAPPED_GPU, CHECKED, Setup { is_checked: true, ..ON_GPU })] setup: Setup,
    #[values(Deferred, Local, Remote)] completion: Completion,
) {
    for (peer, bytes) in [(1, 0), (1, 3), (1, LONG), (0, LONG)] {
        let (mut job, right) = (Job::new(2, setup), [vec![0], pattern(bytes), vec![0]].concat());
        job.write(0, 3, &pattern(bytes + 1));
        job.start(0, &[job.put(0, 3, at(peer, LONG + 9), bytes, completion), QUIET]);
        job.pass_time(40);
        assert!(job.read(peer, LONG + 8, bytes + 2) == right, "a put of {bytes}");
        job.call(0, &[job.get(0, 2 * LONG + 21, at(peer, LONG + 9), bytes, completion), QUIET]);
        assert!(job.read(0, 2 * LONG + 20, bytes + 2) == right, "a get of {bytes}");
        job.assert_clean();
    }
}

#[rstest]
fn a_local_buffer_may_lie_outside_every_window(#[values(MAPPED, ON_GPU, MAPPED_GPU, CHECKED)] setup: Setup) {
    let (mut job, source, mut copy) = (Job::new(2, setup), pattern(LONG), vec![0; LONG + 1]);
    job.call(0, &[Op::Put { to: at(1, 1), from: DeviceAddress::of(source.as_ptr()), bytes: LONG, completion: Remote }]);
    job.call(
        0,
        &[Op::Get { to: DeviceAddress::of(copy.as_mut_ptr()), from: at(1, 1), bytes: LONG, completion: Local }],
    );
    assert!(copy == [source, vec![0]].concat());
    job.assert_clean();
}

#[rstest]
fn ranges_of_one_rank_may_overlap(#[values(PLAIN, ON_GPU)] setup: Setup) {
    let mut job = Job::new(1, setup);
    job.write(0, 0, &[1, 2, 3]);
    job.call(0, &[job.put(0, 0, at(0, 2), 3, Local), Op::Zero { at: at(0, 1), bytes: 2 }]);
    assert_eq!(job.read(0, 0, 6), [1, 0, 0, 2, 3, 0]);
    job.assert_clean();
}

#[rstest]
#[case(MAPPED_GPU, 1)]
#[case(ON_GPU, 2)]
fn a_mapped_gpu_takes_one_copy_and_another_one_for_each_piece(#[case] setup: Setup, #[case] copies: u64) {
    let mut job = Job::new(2, setup);
    job.call(0, &[job.put(0, 0, at(1, 0), LONG, Local)]);
    assert_eq!(job.lab.calls(0)["hipMemcpyAsync"], copies);
}

#[rstest]
#[case(Local, Some(0))]
#[case(Remote, None)]
fn only_a_remote_completion_waits_for_the_target(#[case] completion: Completion, #[case] result: Option<u64>) {
    let mut job = Job::new(2, PLAIN);
    let ticket = job.submit(0, &[job.put(0, 0, at(1, 0), 8, completion)], Queue::Host, None);
    assert!(job.ranks[0].endpoint.has_host_calls() && !job.ranks[0].endpoint.is_idle());
    assert_eq!(job.pass(0).unwrap(), Motion { has_served: false, has_advanced: true });
    assert_eq!((ticket.result(), job.carry(0)), (result, 1));
    assert_eq!(job.pass(0).unwrap(), Motion::default());
    assert_eq!(job.pass(1).unwrap(), Motion { has_served: true, has_advanced: false });
    assert_eq!(job.carry(1), usize::from(result.is_none()));
    job.pass(0).unwrap();
    assert!(ticket.result().is_some() && job.ranks[0].endpoint.is_idle() && !job.ranks[0].endpoint.has_host_calls());
}

#[test]
fn puts_wait_for_a_network_that_is_behind() {
    let mut job = Job::new(2, PLAIN);
    let ticket = job.submit(0, &vec![job.put(0, 0, at(1, 0), 8, Local); 17], Queue::Host, None);
    job.pass(0).unwrap();
    assert_eq!((ticket.result(), job.carry(0)), (None, 16));
    job.pass(0).unwrap();
    assert_eq!((ticket.result(), job.carry(0)), (Some(0), 1));
}

#[test]
fn a_quiet_waits_for_each_target_that_has_had_a_put_since_the_last() {
    let mut job = Job::new(3, PLAIN);
    let puts = [1, 2].map(|peer| job.put(0, 0, at(peer, 0), 8, Local));
    job.call(0, &puts);
    let quiet = job.submit(0, &[QUIET], Queue::Alone, None);
    job.pass(0).unwrap();
    assert_eq!((job.ranks[0].endpoint.awaited().collect::<Vec<_>>(), job.carry(0)), (vec![1, 2], 2));
    // This put comes after the flush, so the reply says nothing of it.
    job.submit(0, &puts[..1], Queue::Alone, None);
    job.pass(0).unwrap();
    job.pass(1).unwrap();
    job.carry(1);
    job.pass(0).unwrap();
    assert_eq!((quiet.result(), job.ranks[0].endpoint.awaited().collect()), (None, vec![2]));
    job.settle();
    assert_eq!(job.run_now(0, &QUIET), None);
    job.submit(0, &[QUIET], Queue::Alone, None);
    job.pass(0).unwrap();
    assert_eq!(job.ranks[0].endpoint.awaited().collect::<Vec<_>>(), [1]);
    job.settle();
    assert_eq!((quiet.result(), job.run_now(0, &QUIET)), (Some(0), Some(0)));
}

#[test]
fn mapped_host_memory_needs_no_lane_and_no_message() {
    let mut job = Job::new(2, MAPPED);
    job.write(0, 0, &[5]);
    let ops = [job.put(0, 0, at(1, 8), 8, Local), Op::Fence, QUIET, job.get(0, 16, at(1, 8), 8, Local), wait(0, 16, 5)];
    assert_eq!(ops.map(|op| job.run_now(0, &op)), [Some(0); 5]);
    assert_eq!(job.run_now(0, &atomic(1, 8, Update::Add(2), true)), Some(5));
    assert_eq!((job.word(1, 8), job.word(0, 16), job.carry(0)), (7, 5, 0));
    let empty = [job.put(0, 0, at(1, 0), 0, Local), job.get(0, 0, at(1, 0), 0, Local)];
    let others =
        [wait(0, 16, 6), sync(&[0], ""), job.put(0, 0, at(1, BYTES - 7), 8, Local), atomic(1, 4, Update::None, true)];
    assert!(empty.iter().chain(&others).all(|op| job.run_now(0, op).is_none()));
    job.start(0, &[wait(0, 16, 6)]);
    assert_eq!(job.run_now(0, &Op::Fence), None, "it would overtake a call");
}

#[rstest]
fn nothing_else_runs_at_once(#[values(PLAIN, MAPPED_GPU, CHECKED)] setup: Setup) {
    let mut job = Job::new(2, setup);
    let ops = [job.put(0, 0, at(1, 8), 8, Local), job.get(0, 0, at(1, 8), 8, Local), atomic(1, 0, Update::None, true)];
    assert_eq!(ops.map(|op| job.run_now(0, &op)), [None; 3]);
    assert_eq!(job.run_now(0, &wait(0, 0, 0)).is_some(), !setup.is_mapped);
}

#[test]
fn a_signal_does_not_overtake_a_message_although_its_counter_is_mapped() {
    let mut job = Job::new(2, MAPPED_GPU);
    let (signal, await_signal) = (Op::Signal { peer: 1, index: 0 }, Op::WaitSignal { peer: 0, index: 0, count: 1 });
    job.submit(0, &[atomic(1, 0, Update::Set(4), false)], Queue::Host, None);
    job.pass(0).unwrap();
    assert_eq!(job.run_now(0, &signal), None);
    job.submit(0, &[signal], Queue::Host, None);
    job.pass(0).unwrap();
    assert_eq!((job.run_now(1, &await_signal), job.carry(0)), (None, 2));
    job.call(1, &[await_signal]);
    assert_eq!(job.word(1, 0), 4);
}

#[test]
fn what_is_not_there_is_refused() {
    let job = Job::new(2, PLAIN);
    let cause = |op: Op| job.ranks[0].endpoint.check(&op).map_err(|error| (error.kind(), error.cause().to_owned()));
    let refused = |text: &str| Err((ErrorKind::InvalidArgument, text.to_owned()));
    assert_eq!(cause(job.put(0, 0, at(1, BYTES - 8), 8, Local)), Ok(()));
    let past = "8 bytes at offset 1048569 pass the end of rank 1's window, which has 1048576";
    assert_eq!(cause(job.put(0, 0, at(1, BYTES - 7), 8, Local)), refused(past));
    assert!(
        cause(job.get(0, 0, at(1, usize::MAX), 8, Local)).is_err()
            && cause(Op::Zero { at: at(0, BYTES), bytes: 1 }).is_err()
    );
    assert_eq!(cause(job.get(0, 0, at(2, 0), 8, Local)), refused("rank 2 does not exist among 2 ranks"));
    assert_eq!(cause(atomic(1, 4, Update::None, true)), refused("the word is not aligned to 8 bytes"));
    assert!(cause(atomic(1, BYTES, Update::None, true)).is_err());
    assert_eq!(cause(wait(0, 4, 0)), refused("the word is not aligned to 8 bytes"));
    assert_eq!(cause(Op::Signal { peer: 2, index: 0 }), refused("rank 2 does not exist among 2 ranks"));
    assert_eq!(cause(Op::WaitSignal { peer: 1, index: 2, count: 1 }), refused("there is no signal 2 among 2"));
}

#[test]
fn a_window_that_is_gone_fails_its_users() {
    let mut job = Job::new(2, PLAIN);
    let view = job.ranks[1].endpoint.view(at(1, 8), 1).unwrap().unwrap();
    assert_eq!((view.address, job.ranks[1].endpoint.view(at(0, 8), 1).unwrap()), (job.ranks[1].base + 8, None));
    job.submit(1, &[wait(1, 0, 1)], Queue::Host, None);
    assert!(job.ranks[1].endpoint.remove_window(HEAP).is_empty(), "a call may be using it");
    assert!(matches!(job.pass(1), Err(Failure::Own(error)) if error.cause() == "the window has been deregistered"));
    job.ranks[1].endpoint.halt();
    assert_eq!(job.ranks[1].endpoint.remove_window(HEAP).len(), 1);

    job.submit(0, &[job.put(0, 0, at(1, 0), 8, Local)], Queue::Host, None);
    job.pass(0).unwrap();
    job.carry(0);
    let cause = "an operation of rank 0 cannot be served: the window has been deregistered";
    assert!(matches!(job.pass(1), Err(Failure::Peer(0, error)) if error.cause() == cause));
    let found = job.findings.take();
    assert!(found.len() == 1 && format!("{found:?}").contains("cannot serve an operation of rank"), "{found:?}");
}

#[test]
fn a_damaged_message_names_its_sender() {
    let mut job = Job::new(2, PLAIN);
    let is_damaged = |failure, peer| matches!(failure, Failure::Peer(its, error) if its == peer && error.cause().contains("damaged"));
    assert!(is_damaged(job.ranks[1].endpoint.deliver(0, &[99]).unwrap_err(), 0));
    // A get's request ends with its size, its number and the lack of a trace.
    for (bytes, asked) in [(8, 7), (PIECE_BYTES, 0x81)] {
        let mut job = Job::new(2, PLAIN);
        job.submit(0, &[job.get(0, 0, at(1, 0), bytes, Local)], Queue::Host, None);
        job.pass(0).unwrap();
        let (_, mut request) = job.sent(0).remove(0);
        request[4] = asked;
        job.ranks[1].endpoint.deliver(0, &request).unwrap();
        match job.pass(1) {
            Err(failure) => assert!(bytes == PIECE_BYTES && is_damaged(failure, 0)),
            Ok(_) => assert!(bytes == 8 && job.carry(1) == 1 && is_damaged(job.pass(0).unwrap_err(), 1)),
        }
    }
}

#[rstest]
fn a_failure_of_the_gpu_is_the_rank_s_own(#[values("hipMemcpyAsync", "hipStreamQuery", "hipMemsetAsync")] call: &str) {
    let mut job = Job::new(2, ON_GPU);
    plan(&job.lab, &format!("{call}@0=error"));
    job.submit(0, &[Op::Zero { at: at(0, 0), bytes: 8 }, job.put(0, 0, at(1, 0), 8, Local)], Queue::Host, None);
    assert!(matches!(job.pass(0), Err(Failure::Own(error)) if error.cause().contains(call)));
    job.assert_clean();
}

#[test]
fn a_copy_between_the_host_and_a_gpu_ends_with_its_last_byte() {
    let (mut job, source, bytes) = (Job::new(2, MAPPED_GPU), pattern(2 * PIECE_BYTES), PIECE_BYTES + 1);
    let put = Op::Put { to: at(1, 0), from: DeviceAddress::of(source.as_ptr()), bytes, completion: Local };
    assert_eq!(job.run_now(0, &put), None, "the host cannot write to the GPU");
    job.call(0, &[put]);
    assert!(job.read(1, 0, bytes + 1) == [&source[..bytes], &[0]].concat());
}

#[test]
fn a_get_from_a_mapped_window_sends_nothing() {
    let mut job = Job::new(2, MAPPED_GPU);
    let ticket = job.submit(0, &[job.get(0, 0, at(1, 0), 8, Local)], Queue::Host, None);
    job.pass(0).unwrap();
    assert_eq!((ticket.result(), job.carry(0)), (Some(0), 0));
}

#[rstest]
fn a_transfer_that_began_with_a_message_goes_on_directly_once_a_quiet_allows(#[values(true, false)] is_put: bool) {
    let (mut job, (source, target)) = (Job::new(2, MAPPED_GPU), if is_put { (0, 1) } else { (1, 0) });
    job.write(source, 0, &pattern(LONG + 1));
    job.call(0, &[atomic(1, BYTES - 8, Update::Add(1), false)]);
    let op = if is_put { job.put(0, 0, at(1, 0), LONG, Remote) } else { job.get(0, 0, at(1, 0), LONG, Local) };
    let tickets = [QUIET, op].map(|op| job.submit(0, &[op], Queue::Alone, None));
    for rank in [0, 1] {
        job.pass(rank).unwrap();
        assert_eq!(job.carry(rank), 2);
    }
    job.pass(0).unwrap();
    assert_eq!(tickets.map(|ticket| ticket.result()), [Some(0); 2]);
    assert!(job.read(target, 0, LONG + 1) == [pattern(LONG), vec![0]].concat());
}

#[test]
fn a_call_with_nothing_to_do_still_counts_as_progress() {
    let mut job = Job::new(1, PLAIN);
    let ticket = job.submit(0, &[], Queue::Host, None);
    assert_eq!((job.pass(0).unwrap().has_advanced, ticket.result()), (true, Some(0)));
}

#[test]
fn a_rank_clears_only_its_own_memory() {
    let mut job = Job::new(2, MAPPED);
    [0, 1].into_iter().for_each(|rank| job.write(rank, 0, &[7]));
    job.call(0, &[Op::Zero { at: at(1, 0), bytes: 8 }]);
    assert_eq!([0, 1].map(|rank| job.word(rank, 0)), [0, 7]);
}

#[test]
fn a_signal_that_does_not_exist_is_not_taken_for_the_first() {
    let mut job = Job::new(2, MAPPED);
    let ops = [Op::Signal { peer: 1, index: 2 }, Op::WaitSignal { peer: 2, index: 0, count: 0 }];
    assert_eq!(ops.map(|op| job.run_now(0, &op)), [None; 2]);
}
