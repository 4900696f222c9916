//! Planning and progress, step by step.

use ringlab_base::ErrorKind;
use ringlab_gpu::{Mark, SlotAccess};
use ringlab_net::{Path, Setup};
use rstest::rstest;

use super::{CAPACITY, Fixture, TAG, setup, world};
use crate::support::{RECEIVER, SENDER, failure};

fn value(mark: Option<Mark>) -> Option<u64> {
    mark.map(|mark| mark.value)
}

#[test]
fn a_sender_waits_only_for_a_slot_that_is_not_known_to_be_free() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    assert_eq!((ports.0.capacity_bytes(), ports.1.capacity_bytes()), (CAPACITY, CAPACITY));
    let waits = |accesses: &[SlotAccess]| {
        accesses.iter().map(|access| access.waits.map(value)[0].unwrap_or(0)).collect::<Vec<_>>()
    };
    let [sent, received] = fixture.transfer(&mut ports, &[1; 10]).unwrap();
    assert_eq!(waits(&sent), [0, 0, 0, 0, 0, 0, 0, 0, 1, 2]);
    assert_eq!(waits(&received), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
    assert!(
        sent.iter()
            .chain(&received)
            .all(|access| (access.announce, access.settle, access.waits[1]) == (None, None, None))
    );
    let [sent, _] = fixture.transfer(&mut ports, &[1; 9]).unwrap();
    assert_eq!(waits(&sent), [0, 0, 0, 0, 0, 0, 0, 0, 11]);
}

#[test]
fn nothing_is_sent_before_the_stream_has_filled_it() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, _receiving) = fixture.connect(false).unwrap();
    let accesses = [5, 6].map(|bytes| sending.plan(TAG, bytes, None).unwrap());
    assert!(!sending.progress().unwrap() && !sending.is_idle());
    assert_eq!(world.count(SENDER, "net.isend"), 0);
    fixture.sender.write(accesses[0].done).unwrap();
    fixture.sender.fake.settle();
    assert!(sending.progress().unwrap() && !sending.is_idle() && !sending.progress().unwrap());
    assert_eq!(world.count(SENDER, "net.isend"), 2);
}

#[rstest]
fn a_sender_has_moved_if_it_has_posted_or_completed(#[values(0, 1000)] latency_us: u32) {
    let world = world(|machine| machine.network.net.latency_us_max = latency_us);
    let fixture = Fixture::new(&world);
    let (mut sending, _receiving) = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *sending, &[1]).unwrap();
    fixture.sender.fake.settle();
    assert!(sending.progress().unwrap());
    assert_eq!(sending.is_idle(), latency_us == 0);
    world.lab.advance(std::time::Duration::from_secs(1));
    assert_eq!(sending.progress().unwrap(), latency_us != 0);
    assert!(sending.is_idle() && !sending.progress().unwrap());
}

#[rstest]
#[case(8, "1", 8, true)]
#[case(2, "1", 8, true)]
#[case(1, "1", 16, false)]
#[case(8, "0", 16, false)]
fn eight_steps_are_posted_ahead_and_grouped_where_the_provider_can(
    #[case] max_recvs: u8,
    #[case] shared_comms: &str,
    #[case] receives: u64,
    #[case] is_grouped: bool,
) {
    let world = world(|machine| machine.network.net.recvs_per_request = max_recvs);
    let fixture = Fixture::new(world.set("NCCL_NET_SHARED_COMMS", shared_comms));
    let mut ports = fixture.connect(false).unwrap();
    assert!(!ports.1.progress().unwrap());
    fixture.receiver.receive(&mut *ports.1, &[1; 9]).unwrap();
    assert!(ports.1.progress().unwrap() && !ports.1.progress().unwrap());
    assert_eq!(world.count(RECEIVER, "net.irecv"), receives);
    fixture.sender.send(&mut *ports.0, &[1; 9]).unwrap();
    fixture.run(&mut ports).unwrap();
    assert_eq!(world.count(RECEIVER, "net.irecvConsumed"), receives / 8 * 9);
    assert_eq!(fixture.receiver.took(Path::GroupedReceive), is_grouped);
}

#[test]
fn a_receive_is_consumed_only_once_the_stream_has_drained_it() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, mut receiving) = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *sending, &[4]).unwrap();
    fixture.sender.fake.settle();
    fixture.receiver.receive(&mut *receiving, &[4]).unwrap();
    assert!(sending.progress().unwrap() && receiving.progress().unwrap() && !receiving.progress().unwrap());
    assert_eq!((receiving.is_idle(), world.count(RECEIVER, "net.irecvConsumed")), (false, 0));
    fixture.receiver.fake.settle();
    assert!(receiving.progress().unwrap());
    assert_eq!((receiving.is_idle(), world.count(RECEIVER, "net.irecvConsumed")), (true, 1));
}

#[rstest]
#[case([0xa, 0xb], 9, "9 bytes tagged a:b")]
#[case([0xa, 0xb], 0, "0 bytes tagged a:b")]
#[case([0xc, 0xb], 10, "10 bytes tagged c:b")]
#[case([0xa, 0xff], 10, "10 bytes tagged a:ff")]
fn a_step_that_the_ends_disagree_about_never_reaches_the_stream(
    #[case] tag: [u64; 2],
    #[case] bytes: usize,
    #[case] expected: &str,
) {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *ports.0, &[10]).unwrap();
    let access = ports.1.plan(tag, bytes, None).unwrap();
    fixture.receiver.wait(access.waits[0].unwrap()).unwrap();
    let error = fixture.run(&mut ports).unwrap_err();
    assert_eq!((error.kind(), error.peer()), (ErrorKind::InvalidUsage, Some(SENDER)));
    assert_eq!(error.cause(), format!("rank 0 sent 10 bytes tagged a:b, but rank 1 expects {expected}"));
    fixture.receiver.fake.settle();
    assert!(!fixture.receiver.stream.is_idle().unwrap() && world.count(RECEIVER, "net.iflush") == 0);
}

#[test]
fn a_step_larger_than_a_slot_is_refused() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, _receiving) = fixture.connect(false).unwrap();
    let error = sending.plan(TAG, CAPACITY + 1, None).unwrap_err();
    assert_eq!(error.to_string(), "rank 0: planning a step: 1001 bytes do not fit a slot of 1000");
    assert!(sending.is_idle());
}

#[test]
fn the_ends_must_agree_on_the_kind_and_size_of_slots() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (_accepting, handle) = fixture.receiver.transport.listen(&setup(RECEIVER, false)).unwrap();
    let error = failure(fixture.sender.net.connect(&setup(SENDER, false), handle));
    let expected =
        "rank 0 sends GPU slots of 1000 bytes over Fake, but rank 1 receives Simple slots of 1000 bytes over Fake";
    assert_eq!((error.kind(), error.cause()), (ErrorKind::InvalidUsage, expected));
    assert_eq!(
        failure(fixture.sender.net.connect(&setup(SENDER, false), [])).cause(),
        "the handle from rank 1 is damaged"
    );
}

#[rstest]
#[case(1000, 1000, None)]
#[case(999, 1000, Some(1000))]
#[case(24, 1, None)]
#[case(23, 1, Some(24))]
fn a_slot_and_a_header_must_fit_the_providers_largest_send(
    #[case] bytes_max: usize,
    #[case] capacity: usize,
    #[case] needed: Option<usize>,
) {
    let world = world(|machine| machine.network.net.message_bytes_max = bytes_max);
    let fixture = Fixture::new(&world);
    let outcome = fixture.receiver.net.listen(&Setup::new(1, 0, ringlab_fifo::Protocol::Ll, capacity));
    let expected = needed.map(|bytes| format!("a slot takes {bytes} bytes, but Fake sends at most {bytes_max}"));
    assert_eq!(outcome.err().map(|error| error.cause().to_owned()), expected);
}

#[rstest]
fn abort_releases_every_wait_and_sends_nothing_more(#[values("0", "1")] flag: &str) {
    let world = world(|machine| machine.network.net.waits_for_receiver = Some(true));
    let fixture = Fixture::new(world.set("RCCL_IB_GDR_FLUSH_FLAG", flag));
    let (mut sending, mut receiving) = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *sending, &[1; 12]).unwrap();
    fixture.receiver.receive(&mut *receiving, &[1; 12]).unwrap();
    for (rank, own, port) in [(SENDER, &fixture.sender, &mut sending), (RECEIVER, &fixture.receiver, &mut receiving)] {
        own.fake.settle();
        assert!(!own.stream.is_idle().unwrap());
        port.abort();
        let calls = world.calls_during(rank, || {
            own.fake.settle();
            port.abort();
            assert!(!port.progress().unwrap() && port.is_idle());
            assert_eq!(port.plan(TAG, 1, None).unwrap_err().cause(), "the connection was aborted");
        });
        assert!(calls.is_empty() && own.stream.is_idle().unwrap(), "{calls:?}");
    }
    drop((sending, receiving));
    fixture.finish();
}

#[test]
fn dropping_a_port_releases_its_stream_and_logs_what_fails() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, mut receiving) = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *sending, &[1; 9]).unwrap();
    fixture.receiver.receive(&mut *receiving, &[1]).unwrap();
    fixture.fail_next(SENDER, "net.closeSend");
    drop((sending, receiving));
    assert!(world.logged(SENDER, "WARN NET/Fake: rank 0: net.close: net.closeSend failed"));
    fixture.finish();
}

#[rstest]
#[case(SENDER, "net.isend")]
#[case(SENDER, "net.test")]
#[case(RECEIVER, "net.irecv")]
#[case(RECEIVER, "net.test")]
#[case(RECEIVER, "net.iflush")]
#[case(RECEIVER, "net.irecvConsumed")]
fn a_failure_in_progress_names_the_call_and_the_peer(#[case] rank: usize, #[case] call: &str) {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    let error = fixture.fail_next(rank, call).transfer(&mut ports, &[1]).unwrap_err();
    assert_eq!((error.rank(), error.peer(), error.operation()), (Some(rank), Some(1 - rank), Some(call)));
}

#[test]
fn a_payload_of_another_length_than_its_header_says_is_damage() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut pending, handle) = fixture.receiver.net.listen(&setup(RECEIVER, false)).unwrap();
    let mut sender = crate::support::raw_sender(&world, &handle);
    let mut receiving = world.until(|| pending.poll()).unwrap();
    sender.arena[..24].copy_from_slice([0xa_u64, 0xb, 5].map(u64::to_le_bytes).as_flattened());
    receiving.plan(TAG, 5, None).unwrap();
    for (bytes, tag) in [(24, 0), (4, 1)] {
        let request = sender.send(0, bytes, tag).unwrap().unwrap();
        // SAFETY: the request is pending.
        assert!(unsafe { sender.test(request, 1) }.unwrap().is_some());
    }
    let expected = "step 0 from rank 0 is damaged: 5 bytes tagged a:b came as messages of [24, 4] bytes";
    assert_eq!(receiving.progress().unwrap_err().cause(), expected);
    sender.close();
}

#[test]
fn a_port_awaits_its_peer_only_while_its_own_stream_is_not_what_is_behind() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, mut receiving) = fixture.connect(false).unwrap();
    let accesses = [(); 2].map(|()| sending.plan(TAG, 1, None).unwrap());
    assert!(!sending.awaits_peer() && !receiving.awaits_peer());
    fixture.receiver.receive(&mut *receiving, &[1, 1]).unwrap();
    for access in accesses {
        fixture.sender.write(access.done).unwrap();
        fixture.sender.fake.settle();
        assert!(sending.awaits_peer() && receiving.awaits_peer());
        assert!(sending.progress().unwrap() && receiving.progress().unwrap() && !sending.awaits_peer());
    }
    assert!(!receiving.awaits_peer() && !receiving.is_idle());
    fixture.sender.send(&mut *sending, &[1]).unwrap();
    fixture.sender.fake.settle();
    sending.abort();
    assert!(!sending.awaits_peer());
}

#[test]
fn a_slot_that_the_stream_has_drained_is_posted_again_in_the_same_pass() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, mut receiving) = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *sending, &[1]).and(fixture.receiver.receive(&mut *receiving, &[1; 9])).unwrap();
    fixture.sender.fake.settle();
    sending.progress().and(receiving.progress()).unwrap();
    fixture.receiver.fake.settle();
    assert_eq!((receiving.progress().unwrap(), world.count(RECEIVER, "net.irecv")), (true, 9));
}

#[rstest]
#[case(SENDER, "net.connect")]
#[case(RECEIVER, "net.accept")]
fn a_failure_to_connect_names_the_call(#[case] rank: usize, #[case] call: &str) {
    let world = world(|_| {});
    assert_eq!(failure(Fixture::new(&world).fail_next(rank, call).connect(false)).operation(), Some(call));
}
