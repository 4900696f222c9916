//! Atomics.

use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

const OLD: u64 = 0x1111_2222_ffff_000c;

#[rstest]
#[case(Update::None, OLD, OLD)]
#[case(Update::Set(0x7_0000_0005), 0x7_0000_0005, 0x1111_2222_0000_0005)]
#[case(Update::Add(0x1_0004), 0x1111_2223_0000_0010, 0x1111_2222_0000_0010)]
#[case(Update::And(0xa), 0x8, 0x1111_2222_0000_0008)]
#[case(Update::Or(0xa), OLD + 2, OLD + 2)]
#[case(Update::Xor(0xa), OLD - 6, OLD - 6)]
#[case(Update::CompareSwap { expected: OLD, value: 1 }, 1, 0x1111_2222_0000_0001)]
#[case(Update::CompareSwap { expected: 0xffff_000c, value: 1 }, OLD, 0x1111_2222_0000_0001)]
#[case(Update::CompareSwap { expected: 0xc, value: 1 }, OLD, OLD)]
fn an_atomic_changes_its_own_word_and_gives_the_old_value(
    #[case] update: Update,
    #[case] wide: u64,
    #[case] narrow: u64,
) {
    for setup in [PLAIN, MAPPED, MAPPED_GPU, CHECKED] {
        let mut job = Job::new(2, setup);
        for (is_wide, old, new) in [(true, OLD, wide), (false, OLD & 0xffff_ffff, narrow)] {
            job.write(1, 8, &OLD.to_le_bytes());
            let op = Op::Atomic {
                at: at(1, 8),
                atomic: Atomic { update, is_wide, fetches: true },
                completion: Completion::Local,
            };
            assert_eq!((job.call(0, &[op]), job.word(1, 8), job.word(1, 16)), (old, new, 0), "{setup:?}");
        }
        job.assert_clean();
    }
}

#[rstest]
#[case(false, Completion::Local, true)]
#[case(false, Completion::Remote, false)]
#[case(true, Completion::Local, false)]
fn only_a_fetch_or_a_remote_completion_waits(
    #[case] fetches: bool,
    #[case] completion: Completion,
    #[case] ends: bool,
) {
    let mut job = Job::new(2, PLAIN);
    let op = Op::Atomic { at: at(1, 0), atomic: Atomic { update: Update::Add(3), is_wide: true, fetches }, completion };
    let ticket = job.submit(0, &[op], Queue::Host, None);
    job.pass(0).unwrap();
    assert_eq!(ticket.result().is_some(), ends);
    job.settle();
    assert_eq!((ticket.result(), job.word(1, 0)), (Some(0), 3));
}

#[test]
fn a_word_must_be_aligned_in_memory_and_not_only_in_its_window() {
    let mut job = Job::new(2, PLAIN);
    for (own, rank) in job.ranks.iter_mut().enumerate() {
        let views = (0..2).map(|peer| (peer == own).then_some(View { address: rank.base + 4, is_on_device: false }));
        let window = Window { sizes: vec![64; 2], views: views.collect(), owners: Vec::new() };
        // SAFETY: the memory is part of the job's.
        assert_eq!(unsafe { rank.endpoint.add_window(window) }, WindowId(2));
    }
    let atomic = Atomic { update: Update::Add(1), is_wide: true, fetches: false };
    let op = Op::Atomic { at: Target { window: WindowId(2), ..at(1, 0) }, atomic, completion: Completion::Local };
    assert!(job.ranks[1].endpoint.check(&op).is_err());
    job.submit(0, &[op], Queue::Host, None);
    job.pass(0).unwrap();
    job.carry(0);
    assert!(matches!(job.pass(1), Err(Failure::Peer(0, error)) if error.cause().contains("not aligned")));
}
