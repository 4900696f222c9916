//! All-to-all with a count and an offset for each peer.

use proptest::prelude::*;
use ringlab_schedule::{Block, Schedule, Shape};

use crate::case::repeatable;
use crate::interpreter::{Executor, Rank, run};
use crate::value::Value;

/// Blocks of these counts in a random order, with gaps between them, and the size of the buffer.
fn scattered(counts: Vec<usize>, random: &mut fastrand::Rng) -> (Vec<Block>, usize) {
    let mut blocks: Vec<_> = counts.into_iter().map(|count| Block { offset: 0, count }).collect();
    let mut order: Vec<_> = blocks.iter_mut().collect();
    random.shuffle(&mut order);
    let mut end = 0;
    for block in order {
        block.offset = end + random.usize(..3);
        end = block.offset + block.count;
    }
    (blocks, end)
}

fn build(hosts: &[u64], rank: usize, send: &[Block], recv: &[Block]) -> Schedule {
    let mut schedule = Schedule::default();
    schedule.build_all_to_all_v(&Shape::new(hosts), rank, send, recv);
    schedule
}

fn blocks<const N: usize>(pairs: [(usize, usize); N]) -> [Block; N] {
    pairs.map(|(offset, count)| Block { offset, count })
}

proptest! {
    #![proptest_config(repeatable(200))]

    #[test]
    fn each_block_arrives_and_the_gaps_are_untouched(
        hosts in prop::collection::vec(0..4u64, 1..=17),
        (chunk, depth, seed) in (1..5usize, 1..=8usize, any::<u64>()),
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let all = 0..hosts.len();
        let counts: Vec<Vec<_>> =
            all.clone().map(|_| all.clone().map(|_| random.usize(..12).saturating_sub(3)).collect()).collect();
        let sends: Vec<_> = counts.iter().map(|row| scattered(row.clone(), &mut random)).collect();
        let recvs: Vec<_> =
            all.clone().map(|to| scattered(counts.iter().map(|row| row[to]).collect(), &mut random)).collect();
        let load = |rank: usize| {
            let ((send, input), (recv, output)) = (&sends[rank], &recvs[rank]);
            Rank::new(rank, &build(&hosts, rank, send, recv), 0..*input, *input..input + output)
        };
        let mut ranks: Vec<_> = all.map(load).collect();

        prop_assert_eq!(run(&mut ranks, Executor { chunk, depth, seed }), Ok(()));

        for (to, (recv, output)) in recvs.iter().enumerate() {
            let mut expected = vec![Value::Unset; *output];
            for (from, block) in recv.iter().enumerate() {
                for at in 0..block.count {
                    expected[block.offset + at] = Value::Raw { rank: from, index: sends[from].0[to].offset + at };
                }
            }
            prop_assert_eq!(ranks[to].output(), expected);
        }
    }
}

#[test]
fn an_empty_block_still_makes_a_message_unless_it_is_the_ranks_own() {
    let schedule = build(&[0; 3], 1, &blocks([(0, 0), (0, 0), (0, 4)]), &blocks([(5, 1 << 40), (0, 0), (2, 0)]));
    insta::assert_snapshot!(schedule, @r"
    lane 0:  4 x in[0] -> rank 2
    lane 1:  0 x in[0] -> rank 0
    lane 2:  1099511627776 x rank 0 -> out[5]
    lane 3:  0 x rank 2 -> out[2]
    ");
}

#[test]
fn a_sender_of_nothing_meets_a_receiver_that_expects_something() {
    let nothing = blocks([(0, 0); 2]);
    let mut ranks = [
        Rank::new(0, &build(&[0, 0], 0, &nothing, &nothing), 0..0, 0..0),
        Rank::new(1, &build(&[0, 0], 1, &nothing, &blocks([(0, 1), (0, 0)])), 0..0, 0..1),
    ];
    let outcome = run(&mut ranks, Executor { chunk: 4, depth: 1, seed: 0 });
    assert_eq!(outcome.unwrap_err(), "rank 1, `1 x rank 0 -> out[0]`: 0 elements, not 1");
}

#[test]
#[should_panic = "each side needs a block for each rank"]
fn too_few_blocks_are_refused() {
    build(&[0, 0], 0, &blocks([(0, 1); 2]), &blocks([(0, 1)]));
}

#[test]
#[should_panic = "a rank must receive from itself what it sends to itself"]
fn a_rank_that_disagrees_with_itself_is_refused() {
    build(&[0], 0, &blocks([(0, 1)]), &blocks([(0, 2)]));
}
