//! The ends that a proxy holds.

use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Capacities, Inbound, Layout, Outbound};
use rstest::rstest;

use crate::support::{CAPACITY, Connection, block, mixed, receive, send, span};

#[rstest]
fn a_message_of_any_length_crosses_a_link_but_only_once_published(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let mut connection = Connection::new(protocol);
    for (seed, len) in (0..).zip((0..=CAPACITY).chain([0, 1])) {
        assert_eq!(connection.outbound.next_ready(), Ok(None));
        assert!(send(&mut connection.producer, protocol, seed, len));
        let wire = connection.take();
        connection.arrive(&wire);
        assert_eq!(connection.consumer.peek(), Ok(None));
        connection.inbound.publish(wire.len());
        assert!(receive(&mut connection.consumer, protocol, seed, len));
    }
}

#[rstest]
#[case(Ll, 264, 896, 56)]
#[case(Ll128, 264, 512, 120)]
#[case(Simple, 256, 512, 72)]
fn eight_sends_can_be_in_flight(
    #[case] protocol: Protocol,
    #[case] first: usize,
    #[case] stride: usize,
    #[case] wire_bytes: usize,
) {
    let Connection { mut producer, mut outbound, .. } = Connection::new(protocol);
    assert!((0..8).all(|seed| send(&mut producer, protocol, seed, 8)));
    for index in 0..8 {
        assert_eq!(outbound.in_flight(), index);
        let ready = Ok(Some(span(first + index * stride, wire_bytes)));
        assert_eq!([outbound.next_ready(), outbound.next_ready()], [ready; 2]);
        outbound.advance();
    }
    assert_eq!(outbound.next_ready(), Ok(None));
    assert!(!producer.has_room());

    outbound.release();
    assert_eq!(outbound.in_flight(), 7);
    assert!(send(&mut producer, protocol, 8, 8) && !producer.has_room());
    assert_eq!(outbound.next_ready(), Ok(Some(span(first, wire_bytes))));
}

#[rstest]
#[case(Ll, 264, 896, 840)]
#[case(Ll128, 264, 512, 504)]
#[case(Simple, 256, 512, 464)]
fn eight_receives_can_be_posted(
    #[case] protocol: Protocol,
    #[case] first: usize,
    #[case] stride: usize,
    #[case] room_bytes: usize,
) {
    let mut connection = Connection::new(protocol);
    for index in 0..8 {
        assert_eq!(connection.inbound.in_flight(), index);
        let free = Some(span(first + index * stride, room_bytes));
        assert_eq!([connection.inbound.next_free(), connection.inbound.next_free()], [free; 2]);
        assert!(send(&mut connection.producer, protocol, index as u64, 8));
        let wire = connection.take();
        connection.arrive(&wire);
    }
    connection.inbound.publish(protocol.wire_bytes(8));
    assert_eq!((connection.inbound.in_flight(), connection.inbound.next_free()), (7, None));

    assert!(receive(&mut connection.consumer, protocol, 0, 8));
    assert_eq!(connection.consumer.peek(), Ok(None));
    assert_eq!(connection.inbound.next_free(), Some(span(first, room_bytes)));
}

#[rstest]
#[should_panic(expected = "no message is ready")]
#[case::advancing_past_nothing(|mut connection: Connection| {
    assert_eq!(connection.outbound.next_ready(), Ok(None));
    connection.outbound.advance();
})]
#[should_panic(expected = "no message is ready")]
#[case::advancing_twice(|mut connection: Connection| {
    assert!(send(&mut connection.producer, Ll, 0, 0));
    connection.take();
    connection.outbound.advance();
})]
#[should_panic(expected = "there is no message to release")]
#[case::releasing_nothing(|mut connection: Connection| connection.outbound.release())]
#[should_panic(expected = "no slot is free")]
#[case::posting_a_ninth_receive(|mut connection: Connection| (0..9).for_each(|_| connection.inbound.advance()))]
#[should_panic(expected = "no receive is posted")]
#[case::publishing_nothing(|mut connection: Connection| connection.inbound.publish(40))]
fn a_call_out_of_turn_panics(#[case] call: fn(Connection)) {
    call(Connection::new(Ll));
}

#[test]
#[should_panic(expected = "exactly one protocol")]
fn a_proxy_refuses_several_protocols() {
    Outbound::new(block(mixed().total_bytes()), mixed());
}

#[test]
#[should_panic(expected = "exactly one protocol")]
fn a_proxy_refuses_no_protocol() {
    Inbound::new(block(256), Layout::new(Capacities::default()));
}
