use ringlab_testkit::{KnownBug, Note, is_pin_name};

use crate::{fails_with, in_child};

const BUG: KnownBug<u32> = KnownBug { ticket: "LAB-1", today: 2, right: 3 };

/// Pins from a thread that is named as the harness would name a pin's.
fn pin_as(test: &str, bug: KnownBug<'static, u32>, actual: u32) {
    std::thread::Builder::new().name(test.to_owned()).spawn(move || bug.pin(actual)).unwrap().join().unwrap();
}

#[test]
fn todays_result_leaves_a_note_and_tells_people() {
    in_child(
        &[],
        || pin_as("tail::known_bug_dropped", BUG, 2),
        |child| {
            assert!(child.passed);
            assert_eq!(child.notes, [Note::KnownBug("LAB-1: gives 2, should give 3".to_owned())]);
            assert_eq!(child.stderr, "KNOWN BUG tail::known_bug_dropped: LAB-1: gives 2, should give 3\n");
        },
    );
}

#[test]
fn the_right_result_fails_and_asks_for_promotion() {
    fails_with(&[], "LAB-1 is fixed: the result is now 3. Promote this pin", || pin_as("known_bug_a", BUG, 3));
}

#[test]
fn a_third_result_fails_and_shows_all_three() {
    let message = "LAB-1 has changed: got 7, but today's result is 2 and the right one 3";
    fails_with(&[], message, || pin_as("known_bug_a", BUG, 7));
}

#[test]
fn a_pin_needs_a_ticket() {
    fails_with(&[], "a pin needs a ticket", || pin_as("known_bug_a", KnownBug { ticket: " ", ..BUG }, 2));
}

#[test]
fn a_pin_needs_two_different_results() {
    fails_with(&[], "LAB-1 pins nothing", || pin_as("known_bug_a", KnownBug { right: 2, ..BUG }, 2));
}

#[test]
fn a_pin_needs_a_pins_name() {
    fails_with(&[], "so its name must start with `known_bug_`", || BUG.pin(2));
}

#[test]
fn a_pins_name_has_the_prefix_at_the_start_of_a_part() {
    for name in ["known_bug_a", "m::known_bug_a", "m.known_bug_a.case_1"] {
        assert!(is_pin_name(name), "{name}");
    }
    for name in ["known_bug::a", "m::a_known_bug_counts", "known_bugs_count"] {
        assert!(!is_pin_name(name), "{name}");
    }
}
