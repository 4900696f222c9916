//! Calls in the order of a program's streams.

use ringlab_base::ErrorKind;
use ringlab_gpu::{DeviceAddress, OwnedStream};
use ringlab_rma::Completion::{Local, Remote};
use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

fn streams<const N: usize>(job: &Job, holds_streams: bool) -> (Streams, [OwnedStream; N]) {
    let gpu = job.ranks[0].gpu.as_ref().unwrap();
    (Streams::new(gpu, holds_streams), [(); N].map(|()| gpu.create_stream().unwrap()))
}

fn turn(streams: &mut Streams, stream: &OwnedStream) -> Turn {
    // SAFETY: the stream is one of the GPU's.
    unsafe { streams.turn(stream.stream().raw) }.unwrap()
}

fn is_idle(job: &Job, stream: &OwnedStream) -> bool {
    job.ranks[0].fake.settle();
    stream.is_idle().unwrap()
}

#[rstest]
fn a_call_starts_after_its_stream_s_earlier_work(#[values(true, false)] holds_streams: bool) {
    let mut job = Job::new(2, ON_GPU);
    let ((mut streams, [stream]), (mut other, [])) = (self::streams(&job, holds_streams), self::streams(&job, true));
    let (earlier, base) = (turn(&mut other, &stream), job.ranks[0].base);
    job.write(0, 0, &[9]);
    // SAFETY: both ranges lie in the window.
    unsafe { streams.copy(stream.stream().raw, base + 8, base, 8) }.unwrap();
    let ops = [job.put(0, 8, at(1, 0), 8, Remote), wait(0, 16, 1)];
    let ticket = job.submit(0, &ops, Queue::Stream(0), Some(turn(&mut streams, &stream)));
    job.settle();
    let endpoint = &job.ranks[0].endpoint;
    assert_eq!((job.word(1, 0), endpoint.waiting_call(), endpoint.has_host_calls()), (0, None, !holds_streams));
    drop(earlier);
    job.settle();
    assert_eq!((job.word(1, 0), ticket.result(), is_idle(&job, &stream)), (9, None, !holds_streams));
    job.call(1, &[atomic(0, 16, Update::Set(1), false)]);
    assert_eq!((ticket.result(), is_idle(&job, &stream)), (Some(0), true));
    drop((streams, other, stream));
    job.assert_clean();
}

#[test]
fn a_failure_holds_the_stream_until_the_endpoint_is_halted() {
    let mut job = Job::new(1, ON_GPU);
    let (mut streams, [stream]) = streams(&job, true);
    for _ in 0..2 {
        job.submit(0, &[wait(0, 0, 1)], Queue::Stream(0), Some(turn(&mut streams, &stream)));
    }
    plan(&job.lab, "hipMemcpyAsync=error");
    assert!(job.pass(0).is_err() && !is_idle(&job, &stream));
    job.ranks[0].endpoint.halt();
    assert!(is_idle(&job, &stream));
}

#[test]
fn streams_do_not_wait_for_each_other_and_take_over_words_that_are_free() {
    let job = Job::new(1, ON_GPU);
    let (mut streams, [first, second, third]) = streams(&job, true);
    let allocations =
        || job.lab.calls(0).iter().filter(|(name, _)| name.contains("alloc")).map(|(_, count)| count).sum::<u64>();
    let (held, free) = (turn(&mut streams, &first), turn(&mut streams, &second));
    drop(free);
    assert_eq!([&first, &second].map(|stream| is_idle(&job, stream)), [false, true]);
    let (before, again) = (allocations(), turn(&mut streams, &third));
    assert_eq!((allocations(), is_idle(&job, &third)), (before, false));
    let fresh = turn(&mut streams, &second);
    assert_eq!(allocations(), before + 2);
    drop((held, again, fresh));
}

#[test]
fn a_stream_takes_a_hundred_calls_ahead_and_none_while_it_is_captured() {
    let job = Job::new(1, ON_GPU);
    let (mut streams, [stream]) = streams(&job, true);
    let room = |streams: &Streams| {
        // SAFETY: both are streams of the GPU.
        [stream.stream().raw, 0].map(|raw| unsafe { streams.has_room(raw) }.map_err(|error| error.kind()))
    };
    let mut turns: Vec<_> = (0..100).map(|_| turn(&mut streams, &stream)).collect();
    assert_eq!(room(&streams), [Ok(false), Ok(true)]);
    turns.remove(0);
    assert_eq!(room(&streams), [Ok(true), Ok(true)]);
    // Turns may be given up in any order.
    turns.into_iter().rev().for_each(drop);
    assert!(is_idle(&job, &stream));
    stream.capture(|| assert_eq!(room(&streams)[0], Err(ErrorKind::InvalidUsage))).unwrap();
}

#[test]
fn a_stream_can_copy_by_itself_only_between_mapped_windows_on_gpus() {
    let destination = |setup, peer, from, bytes, completion| {
        let job = Job::new(2, setup);
        let (endpoint, put) = (&job.ranks[0].endpoint, job.put(0, from, at(peer, 8), bytes, completion));
        endpoint
            .stream_destination(&put)
            .inspect(|it| assert_eq!(*it, endpoint.view(at(peer, 8), 0).unwrap().unwrap().address))
            .is_some()
    };
    assert!(destination(MAPPED_GPU, 1, 0, 8, Local) && destination(ON_GPU, 0, 0, 8, Local));
    assert!(
        !destination(ON_GPU, 0, 1, 8, Local)
            && !destination(ON_GPU, 1, 0, 8, Local)
            && !destination(MAPPED, 1, 0, 8, Local)
    );
    assert!(!destination(MAPPED_GPU, 1, 0, 0, Local) && !destination(MAPPED_GPU, 1, 0, 8, Remote));
    assert!(
        !destination(MAPPED_GPU, 1, BYTES, 8, Local)
            && !destination(Setup { is_checked: true, ..MAPPED_GPU }, 1, 0, 8, Local)
    );

    let job = Job::new(2, MAPPED_GPU);
    let (endpoint, signals) = (&job.ranks[0].endpoint, Target { window: WindowId::SIGNALS, ..at(0, 0) });
    let on_host: DeviceAddress = endpoint.view(signals, 8).unwrap().unwrap().address;
    assert_eq!(
        endpoint.stream_destination(&Op::Put { to: at(1, 0), from: on_host, bytes: 8, completion: Local }),
        None
    );
    assert_eq!(endpoint.stream_destination(&job.put(0, 0, signals, 8, Local)), None);
}

#[test]
fn streams_that_have_stopped_holding_leave_the_wait_to_the_caller() {
    let job = Job::new(1, ON_GPU);
    let (mut streams, [stream]) = self::streams(&job, true);
    assert!(turn(&mut streams, &stream).holds_stream());
    streams.stop_holding();
    assert!(!turn(&mut streams, &stream).holds_stream());
}

#[rstest]
fn a_stream_that_cannot_be_marked_or_asked_is_an_error(
    #[values("hipStreamWriteValue64", "hipStreamWaitValue64", "hipStreamIsCapturing")] call: &str,
) {
    let job = Job::new(1, ON_GPU);
    let (mut streams, [stream]) = streams(&job, true);
    plan(&job.lab, &format!("{call}=error"));
    // SAFETY: the stream is one of the GPU's.
    let outcome = unsafe { streams.has_room(stream.stream().raw).and_then(|_| streams.turn(stream.stream().raw)) };
    assert!(outcome.is_err_and(|error| error.cause().contains(call)));
}

#[test]
fn a_call_whose_event_fails_does_not_wait_for_ever() {
    let mut job = Job::new(1, ON_GPU);
    let (mut streams, [stream]) = streams(&job, false);
    job.submit(0, &[Op::Fence], Queue::Stream(0), Some(turn(&mut streams, &stream)));
    plan(&job.lab, "hipEventQuery=error");
    assert!(matches!(job.pass(0), Err(Failure::Own(error)) if error.cause().contains("hipEventQuery")));
}
