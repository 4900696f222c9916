//! Small schedules in full, for people to read.

use ringlab_schedule::Algorithm::{self, *};
use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::Shape;
use rstest::rstest;

use crate::case::{Case, InPlace};

fn listing(case: &Case) -> String {
    let heading = format!("{} by {}, hosts {:?}, count {}\n", case.collective, case.algorithm, case.hosts, case.count);
    case.schedules().enumerate().fold(heading, |text, (rank, schedule)| format!("{text}rank {rank}\n{schedule}"))
}

#[rstest]
fn every_algorithm_on_two_hosts(
    #[values(AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, AllToAll, Gather, Scatter, SendRecv)]
    collective: Collective,
) {
    let hosts = [0, 1, 0];
    let served = Algorithm::ALL.into_iter().filter(|algorithm| algorithm.serves(collective, &Shape::new(&hosts)));
    let listings: Vec<_> = served.map(|algorithm| listing(&Case::new(collective, algorithm, &hosts, 10))).collect();
    insta::assert_snapshot!(collective.name(), listings.join("\n"));
}

#[test]
fn a_direct_all_reduce_of_two_ranks_is_one_send_and_one_receive() {
    insta::assert_snapshot!(listing(&Case::new(AllReduce, Direct, &[0, 0], 4)), @r"
    all-reduce by Direct, hosts [0, 0], count 4
    rank 0
    lane 0:  4 x pre(in[0]) -> rank 1
             4 x post(rank 1 + pre(in[0])) -> out[0]
    rank 1
    lane 0:  4 x pre(in[0]) -> rank 0
             4 x post(rank 0 + pre(in[0])) -> out[0]
    ");
}

#[test]
fn in_place_a_lone_rank_only_applies_the_pre_op_and_the_post_op() {
    for collective in Collective::ALL {
        let case = Case { in_place: InPlace::Everybody, ..Case::new(collective, Ring, &[0], 4) };
        let expected = if collective.reduces() { "lane 0:  4 x post(pre(in[0])) -> out[0]\n" } else { "" };
        assert_eq!(case.schedules().map(|schedule| schedule.to_string()).collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn in_place_an_all_to_all_sends_and_receives_in_one_lane() {
    let case = Case { in_place: InPlace::Everybody, ..Case::new(AllToAll, Direct, &[0; 3], 4) };
    insta::assert_snapshot!(case.schedules().next().unwrap(), @r"
    lane 0:  4 x in[4] -> rank 1
             4 x rank 1 -> out[4]
    lane 1:  4 x in[8] -> rank 2
             4 x rank 2 -> out[8]
    ");
}
