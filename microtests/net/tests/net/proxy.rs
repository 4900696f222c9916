//! The host proxy, call by call.

use std::time::Duration;

use ringlab_base::{ErrorKind, Result};
use ringlab_fifo::{Consumer, Producer, Protocol, Tag};
use ringlab_net::{RecvProxy, SendProxy, Setup, Transport};
use rstest::rstest;

use crate::support::{RECEIVER, SENDER, Via, World, failure};

pub(crate) struct Connection {
    producer: Producer,
    consumer: Consumer,
    sending: SendProxy,
    receiving: RecvProxy,
    pub(crate) transports: [Transport; 2],
}

fn setup(rank: usize) -> Setup {
    Setup::new(rank, 1 - rank, Protocol::Simple, 100)
}

pub(crate) fn connect(world: &World) -> Result<Connection> {
    let transports = [world.open(SENDER, Via::Fake)?, world.open(RECEIVER, Via::Fake)?];
    let (mut accepting, handle) = transports[RECEIVER].listen(&setup(RECEIVER))?;
    assert!(handle.len() < 256 && accepting.poll()?.is_none());
    let mut connecting = transports[SENDER].connect(&setup(SENDER), handle)?;
    let (producer, sending) = world.until(|| connecting.poll())?;
    let (consumer, receiving) = world.until(|| accepting.poll())?;
    Ok(Connection { producer, consumer, sending, receiving, transports })
}

impl Connection {
    fn commit(&mut self, messages: usize) {
        (0..messages).for_each(|_| assert!(self.producer.send(Protocol::Simple, Tag::default(), b"data")));
    }
}

#[test]
fn connecting_closes_the_listener_before_it_registers() {
    let (world, mut pair) = (World::prompt(|traits| traits.hints = false), None);
    let calls = world.calls_during(RECEIVER, || pair = Some(connect(&world).unwrap()));
    assert_eq!(calls[calls.len() - 4..], ["net.accept", "net.closeListen", "mmap", "net.regMr"]);
}

#[test]
fn an_idle_proxy_makes_no_call() {
    let world = World::prompt(|_| {});
    let mut pair = connect(&world).unwrap();
    for rank in [SENDER, RECEIVER] {
        let poll = || assert!(!pair.sending.progress().unwrap() && !pair.receiving.progress().unwrap());
        assert_eq!(world.calls_during(rank, poll), [""; 0]);
    }
    assert!(pair.sending.is_idle() && pair.receiving.is_idle());
}

#[test]
fn receives_are_posted_for_what_is_expected_and_at_most_eight_ahead() {
    let world = World::prompt(|_| {});
    let mut pair = connect(&world).unwrap();
    let posted = |pair: &mut Connection| (pair.receiving.progress().unwrap(), world.count(RECEIVER, "net.irecv"));
    pair.receiving.expect(3);
    assert!(!pair.receiving.is_idle());
    assert_eq!([posted(&mut pair), posted(&mut pair)], [(true, 3), (false, 3)]);
    assert!(!pair.receiving.is_idle());
    pair.receiving.expect(7);
    assert_eq!(posted(&mut pair), (true, 8));
    pair.commit(2);
    pair.sending.progress().unwrap();
    assert_eq!((posted(&mut pair), world.count(RECEIVER, "net.irecvConsumed")), ((true, 8), 0));
    assert_eq!(pair.consumer.peek().unwrap().unwrap().payload, b"data");
    pair.consumer.release();
    assert_eq!((posted(&mut pair), world.count(RECEIVER, "net.irecvConsumed")), ((true, 9), 1));
}

#[test]
fn a_slot_goes_back_to_the_producer_only_when_its_send_is_done() {
    let world = World::prompt(|traits| traits.latency_us_max = 1000);
    let mut pair = connect(&world).unwrap();
    pair.commit(8);
    assert!(pair.sending.progress().unwrap() && !pair.sending.progress().unwrap());
    assert!(!pair.producer.has_room() && !pair.sending.is_idle());
    assert_eq!((world.count(SENDER, "net.isend"), world.count(SENDER, "net.test")), (8, 2));
    world.lab.advance(Duration::from_secs(1));
    assert!(pair.sending.progress().unwrap() && pair.producer.is_drained() && pair.sending.is_idle());
}

#[test]
fn a_refused_send_is_neither_progress_nor_idleness() {
    let world = World::prompt(|traits| traits.waits_for_receiver = Some(true));
    let mut pair = connect(&world).unwrap();
    pair.commit(1);
    assert!(!pair.sending.progress().unwrap() && !pair.sending.is_idle());
    pair.receiving.expect(1);
    assert!(pair.receiving.progress().unwrap() && pair.sending.progress().unwrap() && pair.sending.is_idle());
}

#[rstest]
#[case("net.listen@1=error", "rank 1: net.listen: ")]
#[case("net.accept@1=error", "rank 1: net.accept: ")]
#[case("net.connect@0=error", "rank 0: net.connect: ")]
#[case("net.closeListen@1=error", "rank 1: net.closeListen: ")]
#[case("net.regMr@0=error", "rank 0: net.regMr: ")]
#[case("net.regMr@1=error", "rank 1: net.regMr: ")]
#[case("mmap@0=error", "rank 0: making a connection: allocating 2304 bytes: ")]
fn a_connection_that_fails_says_where_and_leaves_nothing(#[case] fault: &str, #[case] start: &str) {
    let world = World::prompt(|_| {});
    let error = failure(connect(world.fault(fault)));
    assert!(error.kind() == ErrorKind::System && error.to_string().starts_with(start), "{error}");
    assert_eq!(error.peer(), error.rank().map(|rank| 1 - rank));
    world.lab.assert_clean();
}

#[test]
fn giving_up_closes_the_listener_and_logs_a_failure() {
    let world = World::prompt(|_| {});
    drop(world.fault("net.closeListen=error").open(1, Via::Fake).unwrap().listen(&setup(1)).unwrap());
    assert!(world.logged(1, "WARN NET/Fake: rank 1: net.closeListen: "));
    world.lab.assert_clean();
}

#[rstest]
#[case(&[], None)]
#[case(&["net.deregMr@0=error"], Some("net.deregMr"))]
#[case(&["net.closeSend@0=error"], Some("net.close"))]
#[case(&["net.closeSend@0=error", "net.deregMr@0=error"], Some("net.deregMr"))]
fn closing_releases_all_in_order_and_gives_the_first_failure(#[case] faults: &[&str], #[case] first: Option<&str>) {
    let world = World::prompt(|traits| traits.latency_us_max = 1000);
    let mut pair = connect(&world).unwrap();
    faults.iter().for_each(|fault| _ = world.fault(fault));
    pair.commit(3);
    pair.sending.progress().unwrap();
    let Connection { producer, consumer, sending, receiving, transports: [transport, other] } = pair;
    let calls = world.calls_during(SENDER, || {
        drop(producer);
        transport.close().unwrap();
        assert_eq!(sending.close().err().as_ref().and_then(|error| error.operation()), first);
    });
    assert_eq!(calls[..2], ["net.deregMr", "net.closeSend"]);
    assert!(calls.contains(&"munmap") && calls.contains(&"net.finalize"), "{calls:?}");
    drop((consumer, receiving, other));
    world.lab.assert_clean();
}

#[rstest]
fn a_receivers_failure_to_close_is_returned_or_else_logged(#[values(true, false)] is_dropped: bool) {
    let world = World::prompt(|_| {});
    let Connection { receiving, .. } = connect(world.fault("net.closeRecv=error")).unwrap();
    if is_dropped {
        drop(receiving);
    } else {
        assert_eq!(receiving.close().unwrap_err().peer(), Some(SENDER));
    }
    assert_eq!(world.logged(RECEIVER, "WARN NET/Fake: rank 1: net.close: "), is_dropped);
}

#[rstest]
#[case("net.isend@0=error:ncclInternalError", "rank 0: net.isend: net.isend failed with an injected fault")]
#[case("net.test@0=error", "rank 0: net.test: net.test failed with an injected fault")]
#[case(
    "net.irecv@1=error:ncclRemoteError",
    "rank 1: net.irecv: lost the connection to rank 0: net.irecv failed with an injected fault"
)]
fn only_a_remote_failure_is_blamed_on_the_peer(#[case] fault: &str, #[case] expected: &str) {
    let world = World::prompt(|_| {});
    let mut pair = connect(world.fault(fault)).unwrap();
    pair.commit(1);
    pair.receiving.expect(1);
    assert_eq!(pair.sending.progress().and(pair.receiving.progress()).unwrap_err().to_string(), expected);
}

#[test]
fn a_failure_to_consume_a_receive_is_an_error() {
    let world = World::prompt(|_| {});
    let mut pair = connect(world.fault("net.irecvConsumed=error")).unwrap();
    pair.commit(1);
    pair.receiving.expect(9);
    pair.sending.progress().and(pair.receiving.progress()).unwrap();
    pair.consumer.peek().unwrap().unwrap();
    pair.consumer.release();
    assert_eq!(pair.receiving.progress().unwrap_err().cause(), "net.irecvConsumed failed with an injected fault");
}

#[test]
#[should_panic = "a connection is made once"]
fn a_connection_that_was_made_is_not_polled_again() {
    let world = World::prompt(|_| {});
    let (_accepting, handle) = world.open(RECEIVER, Via::Fake).unwrap().listen(&setup(RECEIVER)).unwrap();
    let mut connecting = world.open(SENDER, Via::Fake).unwrap().connect(&setup(SENDER), handle).unwrap();
    let _made = world.until(|| connecting.poll()).unwrap();
    drop(connecting.poll());
}

#[test]
fn each_end_uses_the_device_of_its_setup_and_goes_by_its_traits() {
    let (world, mut setups) = (World::prompt(|_| {}), [SENDER, RECEIVER].map(setup));
    for (rank, device) in [(SENDER, 2), (RECEIVER, 5)] {
        ringlab_fake_net::expect_device(world.process(rank), device);
        setups[rank].device = device;
    }
    let transports = [SENDER, RECEIVER].map(|rank| world.open(rank, Via::Fake).unwrap());
    let (mut accepting, handle) = transports[RECEIVER].listen(&setups[RECEIVER]).unwrap();
    let _sending = transports[SENDER].connect(&setups[SENDER], handle).unwrap().poll().unwrap().unwrap();
    let _receiving = world.until(|| accepting.poll()).unwrap();
    assert_eq!(transports[RECEIVER].paths(), [ringlab_net::Path::Hints]);
}
