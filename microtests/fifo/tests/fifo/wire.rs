//! The exact bytes of a message, which two hosts must agree on.

use std::sync::atomic::Ordering::Relaxed;

use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Layout, Memory, Tag};

use crate::support::{Connection, pair, receive, send};

const HEADER: &[u8] = b"\x08\0\0\0tag-low.tag-high";
/// A slot's first flag, 0x9e3779b9, mixed with the length 8.
const FLAG: &[u8] = b"\xb1\x79\x37\x9e";

fn first_message(protocol: Protocol) -> Vec<u8> {
    let mut connection = Connection::new(protocol);
    assert!(connection.producer.send(protocol, Tag([*b"tag-low.", *b"tag-high"].map(u64::from_le_bytes)), b"payload!"));
    connection.take()
}

#[test]
fn simple_pads_the_header_to_64_bytes() {
    assert_eq!(first_message(Simple), [HEADER, &[0; 44], b"payload!"].concat());
}

#[test]
fn ll_follows_every_4_bytes_with_the_flag() {
    let lines = Vec::from_iter([HEADER, b"payload!"].concat().chunks(4).flat_map(|data| [data, FLAG].concat()));
    assert_eq!(first_message(Ll), lines);
}

#[test]
fn ll128_ends_the_line_with_the_flag() {
    assert_eq!(first_message(Ll128), [HEADER, b"payload!", &[0; 84], FLAG, &[0; 4]].concat());
}

#[test]
fn a_slots_flag_wraps_round_on_its_second_use() {
    let (mut producer, mut consumer, block) = pair(Layout::single(Ll, 8));
    let doorbells = [0, 1, 2].map(|_| {
        assert!((0..8).all(|seed| send(&mut producer, Ll, seed, 8) && receive(&mut consumer, Ll, seed, 8)));
        block.load(256, Relaxed)
    });
    assert_eq!(doorbells, [0x9e37_79b9_0000_0038, 0x3c6e_f372_0000_0038, 0xdaa6_6d2b_0000_0038]);
}
