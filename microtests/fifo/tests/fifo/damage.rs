//! What a faulty peer or transport can do to a FIFO: an error at worst, and never a panic.

use std::sync::atomic::Ordering::Relaxed;

use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Corrupt, Damage, Layout, Memory};
use rstest::rstest;

use crate::support::{CAPACITY, Connection, pair, payload, receive, send, span, tag};

/// What the consumer makes of a message that `spoil` changed on its way.
fn spoiled(protocol: Protocol, len: usize, spoil: impl FnOnce(&mut Vec<u8>)) -> Result<usize, Corrupt> {
    let mut connection = Connection::new(protocol);
    assert!(send(&mut connection.producer, protocol, 0, len));
    let mut wire = connection.take();
    spoil(&mut wire);
    connection.deliver(&wire);
    connection.consumer.peek().map(|message| message.unwrap().payload.len())
}

fn doorbell_offset(protocol: Protocol) -> usize {
    if protocol == Simple { 128 } else { 256 }
}

#[rstest]
#[case::ll(Ll, |byte| byte % 8 >= 4)]
#[case::ll128(Ll128, |byte| byte % 128 >= 112 && byte % 128 < 120)]
#[case::simple(Simple, |_| false)]
fn a_flipped_bit_is_corrupt_in_the_length_or_a_flag_and_nowhere_else(
    #[case] protocol: Protocol,
    #[case] is_flag: fn(usize) -> bool,
) {
    for bit in 0..protocol.wire_bytes(222) * 8 {
        let result = spoiled(protocol, 222, |wire| wire[bit / 8] ^= 1 << (bit % 8));
        let result = result.map_err(|corrupt| corrupt.damage);
        if bit < 32 {
            assert!(matches!(result, Err(Damage::Length(_) | Damage::Flag)), "bit {bit}");
        } else {
            assert_eq!(result, if is_flag(bit / 8) { Err(Damage::Flag) } else { Ok(222) }, "bit {bit}");
        }
    }
}

#[rstest]
fn any_wrong_received_size_is_corrupt(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let (least, right, most) = (protocol.wire_bytes(0), protocol.wire_bytes(100), protocol.wire_bytes(CAPACITY));
    for size in (0..most + 9).chain([(1 << 32) + right, usize::MAX]) {
        let mut connection = Connection::new(protocol);
        assert!(send(&mut connection.producer, protocol, 0, 100));
        let wire = connection.take();
        connection.arrive(&wire);
        connection.inbound.publish(size);
        let expected = match size {
            _ if size == right => None,
            _ if size < least || size > most => Some(Damage::Size(size.min(u32::MAX as usize))),
            _ => Some(Damage::Length(100)),
        };
        assert_eq!(connection.consumer.peek().err().map(|corrupt| corrupt.damage), expected, "size {size}");
    }
}

#[test]
fn a_length_past_the_capacity_is_corrupt_even_if_the_last_line_could_hold_it() {
    let result = spoiled(Ll128, CAPACITY, |wire| wire[0] += 1);
    assert_eq!(result.unwrap_err().damage, Damage::Length(CAPACITY + 1));
}

#[rstest]
fn a_message_published_before_it_all_arrived_is_corrupt(#[values(Ll, Ll128)] protocol: Protocol) {
    let mut connection = Connection::new(protocol);
    for seed in 0..8 {
        assert!(send(&mut connection.producer, protocol, seed, 300));
        let wire = connection.take();
        connection.deliver(&wire);
        assert!(receive(&mut connection.consumer, protocol, seed, 300));
    }
    assert!(send(&mut connection.producer, protocol, 8, 300));
    let wire = connection.take();
    connection.arrive(&wire[..wire.len() - 8]);
    connection.inbound.publish(wire.len());

    let corrupt = connection.consumer.peek().unwrap_err();
    assert_eq!((corrupt.step, corrupt.protocol, corrupt.damage), (8, protocol, Damage::Flag));
    assert_eq!(connection.consumer.peek(), Err(corrupt), "the error stays");
}

#[rstest]
fn any_flipped_bit_in_a_rung_doorbell_is_corrupt(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    for bit in 0..64 {
        let (mut producer, mut consumer, block) = pair(Layout::single(protocol, CAPACITY));
        assert!(send(&mut producer, protocol, 0, 100));
        block.store(doorbell_offset(protocol), block.load(doorbell_offset(protocol), Relaxed) ^ 1 << bit, Relaxed);
        assert_eq!(consumer.peek().unwrap_err().damage == Damage::Doorbell, bit >= 32, "bit {bit}");
    }
}

#[rstest]
fn the_proxy_sends_nothing_for_a_damaged_doorbell(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let mut connection = Connection::new(protocol);
    connection.near.store(doorbell_offset(protocol), 1 << 32, Relaxed);
    assert_eq!(connection.outbound.next_ready().unwrap_err().damage, Damage::Doorbell);
    connection.near.store(doorbell_offset(protocol), 0x9e37_79b9_0010_0000, Relaxed);
    assert_eq!(connection.outbound.next_ready().unwrap_err().damage, Damage::Size(1 << 20));
}

#[test]
fn damage_after_a_peek_cannot_widen_the_payload() {
    let (mut producer, mut consumer, mut block) = pair(Layout::single(Simple, CAPACITY));
    assert!(send(&mut producer, Simple, 0, 10));
    assert!(consumer.peek().unwrap().is_some());
    block.bytes_mut(span(256, 20)).fill(0xff);
    let message = consumer.peek().unwrap().unwrap();
    assert_eq!((message.tag, message.payload), (tag(0), &payload(0, 10)[..]));
}

#[test]
fn a_head_that_is_ahead_of_the_producer_gives_no_credit() {
    let (mut producer, _, block) = pair(Layout::single(Ll, 8));
    assert!((0..8).all(|seed| send(&mut producer, Ll, seed, 8)));
    block.store(0, 9, Relaxed);
    assert!(!producer.has_room());
}

#[test]
fn each_kind_of_damage_explains_itself() {
    let (_, mut consumer, block) = pair(Layout::single(Simple, 8));
    block.store(128, u64::MAX, Relaxed);
    let errors = [
        consumer.peek().unwrap_err(),
        spoiled(Ll128, 8, |wire| wire.truncate(3)).unwrap_err(),
        spoiled(Simple, 8, |wire| wire[0] = 9).unwrap_err(),
        spoiled(Ll, 8, |wire| wire[4] = 0).unwrap_err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.to_string()).join("\n"), @r"
    Simple message 0 is corrupt: its doorbell is out of sequence
    LL128 message 0 is corrupt: no message is 3 bytes on the wire
    Simple message 0 is corrupt: its header claims 9 bytes, which is not what arrived
    LL message 0 is corrupt: a line has the wrong flag
    ");
}
