//! Conflicting accesses, and what orders them.

use ringlab_rma::Completion::{Deferred, Local, Remote};
use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

/// Where ranks keep their own buffers, and the flags.
const OWN: usize = 512;
const FLAG: usize = 256;

/// Plays a story on three ranks, and gives its number of races. Each word is a rank and what it does, to bytes 0 to 16 of
/// rank 2 unless it is about a flag. `S` is a sync of all, `B` a barrier, and `T` lets time pass.
fn races(story: &str, has_other_sync: bool) -> usize {
    let mut job = Job::new(3, CHECKED);
    job.has_other_sync = has_other_sync;
    for (turn, word) in story.split_whitespace().enumerate() {
        let Ok(rank) = word[..1].parse() else {
            if word == "T" {
                [(); 2].map(|()| job.pass_time(200))[0]
            } else {
                job.meet(word == "B")
            }
            continue;
        };
        let (own, data) = (OWN + 16 * turn, at(2, 0));
        let narrow = Atomic { update: Update::Add(1), is_wide: false, fetches: true };
        let op = match &word[1..] {
            "put" => job.put(rank, own, data, 16, Local),
            "put!" => job.put(rank, own, data, 16, Remote),
            "put-first" => job.put(rank, own, data, 1, Local),
            "put-eighth" => job.put(rank, own, at(2, 7), 1, Local),
            "beside" => job.put(rank, own, at(2, 16), 16, Remote),
            "get" => job.get(rank, own, data, 16, Local),
            "get-later" => job.get(rank, own, data, 16, Deferred),
            "forward" => job.put(rank, 0, at(1, own), 16, Local),
            "forward-later" => job.put(rank, 0, at(1, own), 16, Deferred),
            "fill" => job.get(rank, 0, at(1, FLAG + 16), 16, Local),
            "fill-later" => job.get(rank, 0, at(1, FLAG + 16), 16, Deferred),
            "add" => atomic(2, 0, Update::Add(1), true),
            "add-later" => atomic(2, 0, Update::Add(1), false),
            "add-half" => Op::Atomic { at: data, atomic: narrow, completion: Local },
            "load" => atomic(2, 0, Update::None, true),
            "wait" => wait(2, 0, 0),
            "raise" => atomic(2, FLAG, Update::Add(1), true),
            "peek" => atomic(2, FLAG, Update::None, true),
            "wait-flag" => wait(2, FLAG, 1),
            "tell-0" => atomic(0, FLAG, Update::Add(1), true),
            "fence" => Op::Fence,
            "quiet" => QUIET,
            "enter" => Op::Quiet { is_barrier: true },
            other => panic!("{other}"),
        };
        job.call(rank, &[op]);
    }
    job.meet(true);
    job.races().len()
}

#[rstest]
#[case("0put 1put")]
#[case("0put 0put")]
#[case("0put 0get")]
#[case("0put 0fence 0get")]
#[case("0put 0fence 1fence 1fence 1put")]
#[case("0put S 1get")]
#[case("0put T S 1get")]
#[case("0put T 2quiet S 1get")]
#[case("0put 0fence S 2forward")]
#[case("0put 0raise 1peek 1get")]
#[case("0put T 0raise 2wait-flag 2forward")]
#[case("0get-later S 1put")]
#[case("2forward-later S 0put")]
#[case("2fill-later 2forward")]
#[case("0add-later S 1get")]
#[case("0put 0enter 1put")]
#[case("0put 1load")]
fn these_race_whatever_else_the_program_does(#[case] story: &str, #[values(false, true)] has_other_sync: bool) {
    let is_certain = !story.contains("1load");
    assert_eq!(races(story, has_other_sync), usize::from(is_certain || !has_other_sync), "{story}");
}

#[rstest]
#[case("0put 0quiet 1put")]
#[case("0put 0quiet 2put")]
#[case("0put! 2forward")]
#[case("0get 1put")]
#[case("2fill 0get")]
#[case("2forward 0put")]
#[case("0add 1add-half")]
#[case("0load 1put!")]
#[case("0put 0fence 0raise 1get")]
#[case("0put T 1put")]
#[case("0put 0quiet 0peek 1peek 1get")]
#[case("0put 0quiet S 2forward B 0put 0quiet 1put")]
fn these_race_unless_the_program_can_order_its_ranks_by_other_means(#[case] story: &str) {
    assert_eq!([false, true].map(|has_other_sync| races(story, has_other_sync)), [1, 0], "{story}");
}

#[rstest]
#[case("0put B 1put")]
#[case("0put 0quiet S 1get")]
#[case("0put 0quiet 0put")]
#[case("0put 0fence 0put")]
#[case("0put 0fence 0add")]
#[case("0put! 0get 0put")]
#[case("0put 1beside")]
#[case("1beside 0put")]
#[case("0get 1get 2forward 1load")]
#[case("0add 1add-later 2load")]
#[case("0get S 1put")]
#[case("0get-later 0quiet S 1put")]
#[case("2forward 2fill 2forward")]
#[case("2fill-later 2quiet 2forward")]
#[case("2forward-later 2quiet S 0put")]
#[case("0put 0fence 0raise 2wait-flag 2forward")]
#[case("0put 0fence 0raise 1peek 1get")]
#[case("0put 0quiet 0raise 1peek 1put")]
#[case("0put T 2wait 2forward")]
#[case("0put-first T 2wait 2forward")]
#[case("0put-eighth T 2wait 2forward")]
#[case("0put T 2put")]
#[case("0put T 2tell-0 0put")]
fn these_are_ordered_or_do_not_conflict(#[case] story: &str) {
    assert_eq!(races(story, false), 0, "{story}");
}

#[test]
fn a_race_is_reported_once_with_both_sides_and_the_bytes_that_they_share() {
    let mut job = Job::new(3, CHECKED);
    for _ in 0..2 {
        job.line = 7;
        job.call(1, &[job.put(1, OWN, at(2, 4), 16, Local)]);
        job.call(0, &[atomic(2, 16, Update::Add(1), true)]);
        job.meet(true);
    }
    let text = "rank 10 at line 8 atomically changes 4 bytes at offset 16 of rank 12's symmetric heap, which rank 11 at line 7 \
                writes, and nothing orders the two";
    assert_eq!(job.findings.take(), [(Finding::Race, vec![10, 11], text.to_owned())]);
}

#[test]
fn the_same_offset_of_another_window_is_no_conflict() {
    let mut job = Job::new(2, CHECKED);
    job.call(0, &[Op::Signal { peer: 1, index: 0 }, job.put(0, OWN, at(1, 0), 16, Local), QUIET]);
    job.assert_clean();
}

#[rstest]
#[case(4095, 1)]
#[case(4096, 0)]
fn the_oldest_of_very_many_accesses_is_forgotten_and_a_poll_counts_once(#[case] others: usize, #[case] races: usize) {
    let mut job = Job::new(3, CHECKED);
    job.call(0, &[job.put(0, OWN, at(2, 0), 8, Remote)]);
    let loads: Vec<_> = (1..=others).chain([1; 5]).map(|word| atomic(2, 8 * word, Update::None, true)).collect();
    job.submit(2, &loads, Queue::Host, None);
    job.pass(2).unwrap();
    job.call(1, &[job.get(1, OWN, at(2, 0), 8, Local)]);
    assert_eq!(job.races().len(), races);
}

#[rstest]
#[case(Deferred, PIECE_BYTES, 1)]
#[case(Deferred, PIECE_BYTES + 1, 0)]
#[case(Local, 0, 0)]
fn the_source_of_a_deferred_put_must_not_change_before_the_quiet(
    #[case] completion: Completion,
    #[case] changed: usize,
    #[case] races: usize,
) {
    let mut job = Job::new(2, CHECKED);
    job.start(0, &[job.put(0, 0, at(1, 0), PIECE_BYTES + 1, completion)]);
    job.write(0, changed, &[1]);
    job.meet(true);
    job.write(0, changed, &[2]);
    job.meet(true);
    assert_eq!(job.races(), vec!["rank 10 changed the source of its put at line 1 before a quiet or a barrier"; races]);
}

#[rstest]
#[case(1023, 1)]
#[case(1024, 0)]
fn only_so_many_sources_are_watched(#[case] changed: usize, #[case] races: usize) {
    let mut job = Job::new(2, CHECKED);
    job.call(0, &(0..1025).map(|byte| job.put(0, byte, at(1, byte), 1, Deferred)).collect::<Vec<_>>());
    job.write(0, changed, &[1]);
    job.meet(true);
    assert_eq!(job.races().len(), races);
}

#[test]
fn a_call_s_local_buffer_races_over_its_whole_length() {
    let mut job = Job::new(3, CHECKED);
    job.call(2, &[job.put(2, 8, at(1, 0), 16, Deferred)]);
    job.call(0, &[job.put(0, OWN, at(2, 0), 32, Remote)]);
    let text = "rank 10 at line 2 writes 16 bytes at offset 8 of rank 12's symmetric heap, which rank 12 at line 1 reads, \
                and nothing orders the two";
    assert_eq!(job.races(), [text]);
}

#[rstest]
fn one_side_s_other_means_are_enough_to_excuse_a_race(#[values([true, false], [false, true])] means: [bool; 2]) {
    let mut job = Job::new(3, CHECKED);
    for (rank, has_other_sync) in means.into_iter().enumerate() {
        job.has_other_sync = has_other_sync;
        job.call(rank, &[job.put(rank, OWN, at(2, 0), 8, Remote)]);
    }
    job.assert_clean();
}

#[test]
fn an_access_between_two_pieces_of_a_put_is_a_certain_race() {
    let mut job = Job::new(2, CHECKED);
    job.has_other_sync = true;
    job.submit(0, &[job.put(0, 0, at(1, 0), PIECE_BYTES + 8, Remote)], Queue::Host, None);
    job.pass(0).unwrap();
    job.carry(0);
    job.call(1, &[job.put(1, PIECE_BYTES, at(0, BYTES - 8), 8, Local)]);
    assert_eq!(job.races().len(), 1);
}

#[test]
fn a_barrier_makes_room_by_forgetting_only_what_it_has_completed() {
    let (mut job, barrier) = (Job::new(3, CHECKED), [Op::Quiet { is_barrier: true }, sync(&[0, 1, 2], "a barrier")]);
    let loads =
        |words: std::ops::Range<usize>, fetches| words.map(move |word| atomic(2, 8 * word, Update::None, fetches));
    // Another thread of rank 0 makes this put, which the barrier does not order.
    job.start(0, &barrier);
    job.call(0, &[job.put(0, OWN, at(2, 0), 8, Remote)]);
    job.start(1, &loads(1..4096, false).chain(barrier.clone()).collect::<Vec<_>>());
    job.pass_time(40);
    job.call(2, &barrier);
    job.call(2, &loads(5000..5002, true).collect::<Vec<_>>());
    job.call(1, &[job.get(1, OWN, at(2, 0), 8, Local)]);
    assert_eq!(job.races().len(), 1);
}
