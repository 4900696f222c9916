//! The production memory.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_fifo::{Consumer, Inbound, Memory, Outbound, Producer, Region, Span};
use rstest::rstest;

use crate::support::{block, span};

const _: () = {
    const fn can_move_between_threads<T: Send>() {}
    can_move_between_threads::<(Region, Producer, Consumer, Outbound, Inbound)>();
};

#[test]
fn clones_see_the_same_words_and_bytes() {
    let (mut region, value) = (block(32), u64::from_ne_bytes(*b"one word"));
    let clone = region.clone();
    region.store(24, value, Relaxed);
    region.bytes_mut(span(21, 3)).copy_from_slice(b"is ");
    assert_eq!((clone.size_bytes(), clone.load(24, Relaxed)), (32, value));
    assert_eq!(clone.bytes(span(20, 12)), b"\0is one word");
    assert_eq!(clone.address(span(32, 0)).addr().get(), clone.address(span(0, 32)).addr().get() + 32);
}

#[test]
fn the_owner_of_the_block_lives_as_long_as_any_clone() {
    let owner = Arc::new(AtomicU64::new(0));
    let watcher = Arc::downgrade(&owner);
    // SAFETY: the word is the whole block, and no end is made.
    let region = unsafe { Region::new(NonNull::from(&*owner).cast(), 8, owner) };
    let clone = region.clone();
    drop(region);
    assert_eq!(watcher.strong_count(), 1);
    drop(clone);
    assert_eq!(watcher.strong_count(), 0);
}

#[rstest]
#[case(span(30, 3))]
#[case(span(33, 0))]
#[case(span(8, usize::MAX))]
#[should_panic(expected = "the span is outside the FIFO's block")]
fn a_span_outside_the_block_panics(#[case] span: Span) {
    block(32).bytes(span);
}

#[test]
#[should_panic(expected = "a control word must be 8-byte aligned")]
fn a_misaligned_word_panics() {
    block(32).load(4, Relaxed);
}

#[test]
#[should_panic(expected = "a FIFO's block must be 8-byte aligned")]
fn a_misaligned_block_panics() {
    let whole = block(32);
    // SAFETY: the bytes lie inside `whole`, and no end is made.
    unsafe { Region::new(whole.address(span(4, 8)), 8, Arc::new(whole)) };
}
