//! The two ways to copy, and the choice between them.

use std::time::Duration;

use ringlab_fifo::SlotCopier;
use ringlab_fifo::Stores::{self, Cached, Streaming};
use rstest::rstest;

use crate::support::payload;

const LARGE: usize = 2048;
/// The nanoseconds of a cached and of a streaming copy, for a reader that shares no cache and for one that does.
const FAR: [u64; 2] = [300, 100];
const NEAR: [u64; 2] = [100, 300];

/// Fills a slot on a machine where copies take these times, and says whether the fill was a trial.
fn fill(filler: &mut SlotCopier, bytes: usize, [cached, streaming]: [u64; 2]) -> bool {
    let mut clock = [1000, 1000 + cached, 5000, 5000 + streaming].map(Duration::from_nanos).into_iter();
    let (mut slot, data) = (vec![0; bytes], payload(1, bytes));
    filler.fill(&mut slot, &data, || clock.next().unwrap());
    assert_eq!(slot, data);
    clock.len() == 0
}

/// Fills until there has been a trial, and gives the choice after it.
fn trial(filler: &mut SlotCopier, times: [u64; 2]) -> Stores {
    assert!((0..100).any(|_| fill(filler, LARGE + 1, times)));
    filler.stores(LARGE)
}

#[rstest]
fn a_copy_is_exact_at_any_alignment_and_length(#[values(Cached, Streaming)] stores: Stores) {
    let data = payload(0, 400);
    for (offset, bytes) in (0..65).flat_map(|offset| [0, 1, 63, 64, 127, 128, 300].map(|bytes| (offset, bytes))) {
        let (mut buffer, from) = (vec![0xee; 400], &data[offset / 2..][..bytes]);
        stores.copy(&mut buffer[offset..][..bytes], from);
        assert_eq!(buffer, [&vec![0xee; offset], from, &vec![0xee; 400 - offset - bytes]].concat());
    }
}

#[rstest]
#[should_panic(expected = "length")]
fn a_copy_between_different_lengths_panics(#[values(Cached, Streaming)] stores: Stores) {
    stores.copy(&mut [0; 256], &[0; 257]);
}

#[test]
fn small_payloads_are_never_timed_or_streamed() {
    let mut filler = SlotCopier::default();
    assert!(!fill(&mut filler, LARGE - 1, FAR));
    assert!((0..3).all(|_| fill(&mut filler, LARGE, FAR)));
    assert_eq!([LARGE - 1, LARGE].map(|bytes| filler.stores(bytes)), [Cached, Streaming]);
}

#[rstest]
#[case::agreeing(NEAR, &[0, 65, 130])]
#[case::dissenting_at_first(FAR, &[0, 1, 2, 67, 132])]
fn trials_are_rare_unless_the_last_one_dissented(#[case] times: [u64; 2], #[case] trials: &[usize]) {
    let mut filler = SlotCopier::default();
    assert_eq!(Vec::from_iter((0..140).filter(|_| fill(&mut filler, LARGE, times))), trials);
}

#[test]
fn it_takes_three_trials_in_a_row_to_change_the_choice() {
    let mut filler = SlotCopier::default();
    let choices = [FAR, FAR, NEAR, FAR, FAR, FAR, NEAR, NEAR, NEAR].map(|times| trial(&mut filler, times));
    assert_eq!(choices, [Cached, Cached, Cached, Cached, Cached, Streaming, Streaming, Streaming, Cached]);
}

#[rstest]
#[case([301, 200], Streaming)]
#[case([300, 200], Cached)]
#[case::a_clock_that_stands_still([0, 0], Cached)]
fn streaming_has_to_be_more_than_half_as_fast_again(#[case] times: [u64; 2], #[case] choice: Stores) {
    let mut filler = SlotCopier::default();
    assert_eq!([(); 3].map(|()| trial(&mut filler, times))[2], choice);
}

#[test]
fn a_trial_times_equal_halves() {
    let (mut slot, payload) = (vec![0; LARGE], vec![1; LARGE]);
    let mut readings = 0;
    // The clock breaks off the first trial at its second reading, when one way of copying has been timed.
    let clock = &mut || {
        readings += 1;
        assert!(readings < 2, "the first part has been copied");
        Duration::ZERO
    };
    let mut filler = SlotCopier::default();
    let fills = || {
        for _ in 0..140 {
            slot.fill(0);
            filler.fill(&mut slot, &payload, &mut *clock);
        }
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(fills)).is_err());
    assert_eq!(slot.iter().filter(|&&byte| byte == 1).count(), LARGE / 2);
}
