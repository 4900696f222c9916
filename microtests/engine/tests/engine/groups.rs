//! Calls of one group that use each other's buffers.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the buffers outlive the group, and sharing them is the point")]

use ringlab_comm::{Buffers, Collective, DataType, Operation, Spec};
use ringlab_test_ranks::cluster::Cluster;
use rstest::rstest;

const RANKS: usize = 3;
const BYTES: usize = 700;

/// Each reads the first of a rank's buffers that it names, and writes the second.
#[derive(Clone, Copy, Debug)]
enum Call {
    Sum(usize, usize),
    /// A send to the next rank, and a receive from the previous.
    Shift(usize, usize),
    /// A receive from this rank itself, and then the send.
    ToItself(usize, usize),
}
use Call::{Shift, Sum, ToItself};

/// A byte of each buffer of each rank, after the calls have run one by one.
fn in_turn(calls: &[Call]) -> [[u8; 4]; RANKS] {
    calls.iter().fold(std::array::from_fn(start), |before, &call| {
        std::array::from_fn(|rank| {
            let mut after = before[rank];
            match call {
                Sum(from, to) => after[to] = before.iter().map(|own| own[from]).fold(0, u8::wrapping_add),
                Shift(from, to) => after[to] = before[(rank + RANKS - 1) % RANKS][from],
                ToItself(from, to) => after[to] = after[from],
            }
            after
        })
    })
}

fn start(rank: usize) -> [u8; 4] {
    [1, 5, 17, 40].map(|byte| byte + rank as u8)
}

#[rstest]
#[case::twice_in_place(&[Sum(0, 0), Sum(0, 0)])]
#[case::send_of_a_sum(&[Sum(0, 1), Shift(1, 2)])]
#[case::sum_of_what_came(&[Shift(0, 1), Sum(1, 2)])]
#[case::passed_on(&[Shift(0, 1), Shift(1, 2), Shift(2, 3)])]
#[case::overwritten_after_its_send(&[Shift(0, 1), Sum(2, 0)])]
#[case::received_over_an_input(&[Sum(0, 1), Shift(2, 0)])]
#[case::transfers_round_a_sum(&[Shift(0, 1), Sum(2, 2), Shift(2, 3)])]
#[case::transfers_that_cannot_share_a_stage(&[Shift(0, 1), Sum(1, 2), Shift(2, 3)])]
#[case::sent_and_received_in_one_buffer(&[Shift(0, 0)])]
#[case::overwritten_by_its_own_rank(&[Shift(0, 1), ToItself(2, 0)])]
#[case::a_sum_sent_to_itself(&[Sum(0, 1), ToItself(1, 2), Sum(2, 3)])]
fn a_group_gives_what_its_calls_give_in_turn(
    #[case] calls: &[Call],
    #[values(&[0, 0, 0], &[0, 1, 2])] nodes: &[usize; RANKS],
) {
    let found = Cluster::new(nodes).set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        let (own, mut buffers) = (rank.rank, start(rank.rank).map(|byte| [byte; BYTES]));
        let at = buffers.each_mut().map(|buffer| buffer.as_mut_ptr());
        let send = |peer, from: usize| unsafe { Operation::send_raw(peer, DataType::U8, at[from], BYTES) };
        let recv = |peer, to: usize| unsafe { Operation::recv_raw(peer, DataType::U8, at[to], BYTES) };
        let spec = Spec::new(Collective::AllReduce, BYTES, DataType::U8);
        let operations = calls.iter().flat_map(|&call| match call {
            Sum(from, to) => vec![Operation::collective(spec, unsafe { Buffers::raw(at[from], at[to]) })],
            Shift(from, to) => vec![send((own + 1) % RANKS, from), recv((own + RANKS - 1) % RANKS, to)],
            ToItself(from, to) => vec![recv(own, to), send(own, from)],
        });
        member.run(&operations.collect::<Vec<_>>()).await.map(|()| buffers)
    });
    assert_eq!(found, in_turn(calls).map(|own| own.map(|byte| [byte; BYTES])));
}

#[rstest]
#[case("tree", "TREE")]
#[case("^TREE,^TREE", "DIRECT")]
#[case("NVLS, Ring_Simple", "RING")]
fn a_call_s_own_selection_decides_its_algorithm(#[case] selection: &str, #[case] algorithm: &str) {
    let cluster = Cluster::new(&[0, 0, 0]).set("NCCL_DEBUG", "INFO").set("NCCL_DEBUG_SUBSYS", "TUNING");
    let sums = cluster.succeed(async |_, member| {
        let (spec, mut data) =
            (Spec::new(Collective::AllReduce, 4, DataType::U8).with_selection(selection, RANKS)?, [2; 4]);
        member.run(&[Operation::collective(spec, Buffers::in_place(&mut data))]).await.map(|()| data)
    });
    assert_eq!(sums, [[6; 4]; RANKS]);
    assert!(cluster.log(0).contains(&format!("AllReduce: 4 Bytes -> Algo {algorithm} ")), "{}", cluster.log(0));
}

#[rstest]
#[case("", "names no algorithm")]
#[case("RING,BUSH", "names no algorithm")]
#[case("NVLS", "serves this call")]
fn a_selection_that_cannot_serve_is_refused(#[case] selection: &str, #[case] cause: &str) {
    let error = Spec::new(Collective::AllReduce, 4, DataType::U8).with_selection(selection, RANKS).unwrap_err();
    assert!(error.cause().contains(cause), "{error}");
}
