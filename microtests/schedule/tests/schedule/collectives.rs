//! Names, codes and buffer sizes.

use ringlab_schedule::Collective::{self, *};
use rstest::rstest;

#[rstest]
#[case(AllReduce, 0, "all-reduce", [5, 5], [5, 5])]
#[case(AllGather, 1, "all-gather", [5, 15], [5, 15])]
#[case(ReduceScatter, 2, "reduce-scatter", [15, 5], [15, 5])]
#[case(Broadcast, 3, "broadcast", [5, 5], [0, 5])]
#[case(Reduce, 4, "reduce", [5, 5], [5, 0])]
#[case(AllToAll, 5, "all-to-all", [15, 15], [15, 15])]
#[case(Gather, 6, "gather", [5, 15], [5, 0])]
#[case(Scatter, 7, "scatter", [15, 5], [0, 5])]
#[case(SendRecv, 8, "send-recv", [5, 5], [5, 5])]
fn each_has_a_code_a_name_and_nccls_buffer_sizes(
    #[case] collective: Collective,
    #[case] code: u8,
    #[case] name: &str,
    #[case] at_root: [usize; 2],
    #[case] elsewhere: [usize; 2],
) {
    assert_eq!((collective.code(), Collective::from_code(code)), (code, Some(collective)));
    assert_eq!((collective.name(), Collective::from_name(name)), (name, Some(collective)));
    assert_eq!(format!("{collective:>15}"), format!("{name:>15}"));
    let sizes = |is_root| [collective.input_count(5, 3, is_root), collective.output_count(5, 3, is_root)];
    assert_eq!((sizes(true), sizes(false)), (at_root.map(Some), elsewhere.map(Some)));
}

#[test]
fn a_code_past_the_last_is_no_collective() {
    assert_eq!(Collective::from_code(9), None);
}

#[rstest]
#[case("AllReduce", Some(AllReduce))]
#[case("REDUCE_SCATTER", Some(ReduceScatter))]
#[case("AlltoAll", Some(AllToAll))]
#[case("allreduc", None)]
#[case("reduces", None)]
#[case("", None)]
fn a_name_is_read_in_any_case_and_punctuation(#[case] name: &str, #[case] expected: Option<Collective>) {
    assert_eq!(Collective::from_name(name), expected);
}

#[test]
fn three_reduce_and_four_have_a_root() {
    let those = |test: fn(Collective) -> bool| Collective::ALL.into_iter().filter(|&c| test(c)).collect::<Vec<_>>();
    assert_eq!(those(Collective::reduces), [AllReduce, ReduceScatter, Reduce]);
    assert_eq!(those(Collective::has_root), [Broadcast, Reduce, Gather, Scatter]);
}

#[test]
fn a_size_that_overflows_is_none() {
    let most = usize::MAX / 3;
    assert_eq!(AllToAll.input_count(most, 3, false), Some(usize::MAX));
    assert_eq!(AllToAll.output_count(most, 3, false), Some(usize::MAX));
    assert_eq!(AllToAll.input_count(most + 1, 3, false), None);
    assert_eq!(AllToAll.output_count(most + 1, 3, false), None);
}
