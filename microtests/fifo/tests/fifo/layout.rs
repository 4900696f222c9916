//! Sizes and offsets.

use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Capacities, Layout};
use rstest::rstest;

use crate::support::span;

#[test]
fn the_protocols_have_nccls_names_and_numbers() {
    assert_eq!(Protocol::ALL.map(|each| (each as u8, each.name())), [(0, "LL"), (1, "LL128"), (2, "Simple")]);
    assert_eq!(format!("{Ll:4}{Simple}"), "LL  Simple");
}

#[rstest]
#[case(Ll, [(0, 40), (1, 48), (4, 48), (5, 56), (8, 56)])]
#[case(Ll128, [(0, 120), (92, 120), (93, 248), (212, 248), (213, 376)])]
#[case(Simple, [(0, 64), (1, 65), (63, 127), (64, 128), (4096, 4160)])]
fn wire_sizes_grow_a_line_at_a_time(#[case] protocol: Protocol, #[case] sizes: [(usize, usize); 5]) {
    assert_eq!(sizes.map(|(payload, _)| (payload, protocol.wire_bytes(payload))), sizes);
}

#[rstest]
#[case(Ll, 40, 128)]
#[case(Ll, 41, 256)]
#[case(Ll128, 92, 128)]
#[case(Ll128, 93, 256)]
#[case(Simple, 64, 128)]
#[case(Simple, 65, 256)]
#[case(Simple, 1 << 29, (1 << 29) + 128)]
fn absent_protocols_take_no_room(#[case] protocol: Protocol, #[case] capacity: usize, #[case] slot_bytes: usize) {
    let layout = Layout::single(protocol, capacity);
    assert_eq!(layout.total_bytes(), 256 + 8 * slot_bytes);
    assert_eq!(layout.slot_area(), span(256, 8 * slot_bytes));
    assert_eq!(Vec::from_iter(layout.protocols()), [protocol]);
    assert_eq!(layout.capacity_bytes(protocol), capacity);
}

#[test]
fn each_protocol_has_its_own_slots() {
    let layout = Layout::new(Capacities { simple: 1000, ll: 40, ll128: 200 });
    assert_eq!(Protocol::ALL.map(|protocol| layout.capacity_bytes(protocol)), [40, 200, 1000]);
    assert_eq!(Vec::from_iter(layout.protocols()), Protocol::ALL);
    assert_eq!(layout.total_bytes(), 256 + 8 * (128 + 256 + 1152));
}

#[test]
fn the_largest_message_fits_a_plugins_int() {
    assert!(Protocol::ALL.iter().all(|each| i32::try_from(each.wire_bytes(Layout::CAPACITY_BYTES_MAX)).is_ok()));
}

#[test]
#[should_panic(expected = "a slot of 536870913 bytes is too large")]
fn a_capacity_past_the_limit_panics() {
    Layout::single(Ll, Layout::CAPACITY_BYTES_MAX + 1);
}
