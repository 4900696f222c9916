//! A producer and a consumer on one block.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Capacities, Consumer, Layout, Memory, Producer, STEPS};
use rstest::rstest;

use crate::support::{CAPACITY, block, mixed, pair, payload, receive, send, span, tag};

#[rstest]
fn every_length_from_empty_to_full_arrives_intact(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let (mut producer, mut consumer, _) = pair(Layout::single(protocol, CAPACITY));
    for (seed, len) in (0..).zip((0..=CAPACITY).chain((0..CAPACITY).rev())) {
        assert_eq!(consumer.peek(), Ok(None));
        assert!(send(&mut producer, protocol, seed, len));
        assert!(receive(&mut consumer, protocol, seed, len));
    }
}

#[rstest]
fn full_slots_of_any_capacity_do_not_overlap(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    for capacity in 1..220 {
        let (mut producer, mut consumer, _) = pair(Layout::single(protocol, capacity));
        assert!((0..8).all(|seed| send(&mut producer, protocol, seed, capacity)));
        assert!((0..8).all(|seed| receive(&mut consumer, protocol, seed, capacity)));
    }
}

#[test]
fn the_producer_runs_eight_messages_ahead_over_all_protocols() {
    let (mut producer, mut consumer, _) = pair(mixed());
    for seed in 0..8 {
        assert!(producer.has_room());
        assert!(send(&mut producer, Protocol::ALL[seed as usize % 3], seed, 5));
    }
    assert!(!producer.has_room());
    assert!(producer.reserve(Simple, 0).is_none());

    assert!(consumer.peek().unwrap().is_some());
    assert!(!send(&mut producer, Ll, 8, 5), "a peek gives no credit");
    consumer.release();
    assert!(send(&mut producer, Ll, 8, 5));
    assert!(!producer.has_room());
}

#[test]
fn the_fifo_is_drained_once_every_message_is_released() {
    let (mut producer, mut consumer, _) = pair(mixed());
    assert!(producer.is_drained());
    assert!(send(&mut producer, Ll, 0, 1));
    assert!(!producer.is_drained());
    assert!(receive(&mut consumer, Ll, 0, 1));
    assert!(producer.is_drained());
}

#[rstest]
fn peeking_again_gives_the_same_message(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let (mut producer, mut consumer, _) = pair(mixed());
    assert!(send(&mut producer, protocol, 0, 30) && send(&mut producer, protocol, 1, 9));
    assert_eq!(consumer.peek().unwrap().unwrap().payload, payload(0, 30));
    assert!(receive(&mut consumer, protocol, 0, 30) && receive(&mut consumer, protocol, 1, 9));
}

#[rstest]
fn a_slot_reads_back_and_is_not_sent_until_committed(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let (mut producer, mut consumer, _) = pair(mixed());
    producer.reserve(protocol, 99).unwrap().fill(0xff);
    assert_eq!(consumer.peek(), Ok(None));

    let mut slot = producer.reserve(protocol, 20).unwrap();
    slot.copy_from_slice(&payload(4, 20));
    assert_eq!(*slot, payload(4, 20));
    slot.commit(tag(4));
    assert!(receive(&mut consumer, protocol, 4, 20));
}

#[test]
fn both_ends_use_a_simple_payload_in_place_and_aligned() {
    let (mut producer, mut consumer, _) = pair(mixed());
    for _ in 0..STEPS {
        let slot = producer.reserve(Simple, 3).unwrap();
        let address = slot.as_ptr();
        slot.commit(tag(0));
        assert_eq!((consumer.peek().unwrap().unwrap().payload.as_ptr(), address.addr() % 64), (address, 0));
        consumer.release();
    }
}

#[rstest]
fn a_message_left_in_an_idle_protocol_never_comes_back(#[values(Ll, Ll128, Simple)] idle: Protocol) {
    let (mut producer, mut consumer, _) = pair(mixed());
    let busy = Protocol::ALL[(idle as usize + 1) % 3];
    for seed in 0..3000 {
        let protocol = if seed % 1000 < 8 { idle } else { busy };
        assert!(send(&mut producer, protocol, seed, 12) && receive(&mut consumer, protocol, seed, 12));
        assert_eq!(consumer.peek(), Ok(None));
    }
}

#[test]
fn a_payload_that_imitates_a_later_message_is_only_a_payload() {
    let (mut producer, _, model) = pair(Layout::single(Ll, 8));
    assert!(send(&mut producer, Ll, 0, 8));
    let imitation = model.bytes(span(256, 64)).repeat(6);

    let (mut producer, mut consumer, _) = pair(mixed());
    for protocol in [[Simple; STEPS], [Ll128; STEPS], [Ll; STEPS]].concat() {
        assert!(producer.send(protocol, tag(1), &imitation));
        assert_eq!(consumer.peek().unwrap().unwrap().payload, imitation);
        consumer.release();
        assert_eq!(consumer.peek(), Ok(None));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_sends_and_receives_behaves_as_a_bounded_queue(
        moves in prop::collection::vec(prop::option::of((0..3usize, 0..=CAPACITY)), 0..300),
    ) {
        let (mut producer, mut consumer, _) = pair(mixed());
        let mut queue = VecDeque::new();
        for (seed, next) in (0..).zip(moves) {
            if let Some((protocol, len)) = next {
                let sent = send(&mut producer, Protocol::ALL[protocol], seed, len);
                prop_assert_eq!(sent, queue.len() < STEPS);
                queue.extend(sent.then_some((Protocol::ALL[protocol], seed, len)));
            } else if let Some((protocol, seed, len)) = queue.pop_front() {
                prop_assert!(receive(&mut consumer, protocol, seed, len));
            } else {
                prop_assert_eq!(consumer.peek(), Ok(None));
            }
        }
    }
}

#[test]
fn both_ends_tell_their_layout() {
    let (producer, consumer, _) = pair(mixed());
    assert_eq!([producer.layout(), consumer.layout()], [&mixed(); 2]);
}

#[test]
#[should_panic(expected = "401 bytes do not fit a 400-byte LL128 slot")]
fn reserving_more_than_the_capacity_panics() {
    let _ = pair(mixed()).0.reserve(Ll128, CAPACITY + 1);
}

#[test]
#[should_panic(expected = "this FIFO has no LL slots")]
fn reserving_in_an_absent_protocol_panics() {
    let _ = pair(Layout::single(Simple, 8)).0.reserve(Ll, 0);
}

#[test]
#[should_panic(expected = "there is no message to release")]
fn releasing_a_message_that_was_not_peeked_panics() {
    let (mut producer, mut consumer, _) = pair(mixed());
    assert!(send(&mut producer, Ll, 0, 0));
    consumer.release();
}

#[rstest]
#[case::producer(|layout| drop(Producer::new(block(255), layout)))]
#[case::consumer(|layout| drop(Consumer::new(block(255), layout)))]
#[should_panic(expected = "the FIFO needs 256 bytes, but its block has 255")]
fn a_block_smaller_than_the_layout_panics(#[case] make: fn(Layout)) {
    make(Layout::new(Capacities::default()));
}
