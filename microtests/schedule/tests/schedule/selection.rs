//! The syntax of `NCCL_ALGO` and `NCCL_PROTO`.

use ringlab_schedule::Algorithm::{self, *};
use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::{Algorithms, Selection};
use rstest::rstest;

const PROTOCOLS: &[&str] = &["LL", "LL128", "Simple"];

fn parse(text: &str) -> Selection {
    Selection::parse(text, &Algorithm::NAMES).unwrap()
}

fn allowed(text: &str, collective: Collective) -> Vec<Algorithm> {
    let set = parse(text).algorithms(collective);
    Algorithm::ALL.into_iter().filter(|&algorithm| set.contains(algorithm)).collect()
}

#[rstest]
#[case::blank(" ", &[Ring, Tree, Direct])]
#[case::one("Tree", &[Tree])]
#[case::any_case("rInG,DIRECT", &[Ring, Direct])]
#[case::repeated("ring,ring", &[Ring])]
#[case::excluded("^Ring", &[Tree, Direct])]
#[case::all_of_a_list_excluded("^ring,tree", &[Direct])]
#[case::nothing_excluded("^", &[Ring, Tree, Direct])]
#[case::only_upstreams("NVLS,NVLSTree,PAT,Collnet,CollnetChain,CollnetDirect", &[])]
#[case::upstreams_beside_ours("CollnetDirect,Tree", &[Tree])]
#[case::upstreams_excluded("^NVLS,NVLSTree", &[Ring, Tree, Direct])]
#[case::as_an_editor_saves_it(" ring , tree\t\r\n", &[Ring, Tree])]
#[case::stray_separators(";,ring,,tree,;", &[Ring, Tree])]
fn a_bare_list_is_for_every_collective(#[case] text: &str, #[case] expected: &[Algorithm]) {
    for collective in Collective::ALL {
        assert_eq!(allowed(text, collective), expected, "{collective}");
    }
}

#[rstest]
#[case("ring;allreduce:tree,direct;broadcast:^direct", AllReduce, &[Tree, Direct])]
#[case("ring;allreduce:tree,direct;broadcast:^direct", Broadcast, &[Ring, Tree])]
#[case("ring;allreduce:tree,direct;broadcast:^direct", Reduce, &[Ring])]
#[case("AllGather:tree", AllGather, &[Tree])]
#[case("AllGather:tree", Gather, &[Ring, Tree, Direct])]
#[case("reduce:tree;reduce:ring", Reduce, &[Ring])]
#[case("tree ; reduce-scatter : ^ tree", ReduceScatter, &[Ring, Direct])]
fn an_entry_replaces_the_list_of_its_collective(
    #[case] text: &str,
    #[case] collective: Collective,
    #[case] expected: &[Algorithm],
) {
    assert_eq!(allowed(text, collective), expected);
}

#[test]
fn another_table_reads_the_same_way() {
    let selection = Selection::parse("^LL128;allreduce:LL128", PROTOCOLS).unwrap();
    assert_eq!([0, 1, 2].map(|index| selection.allows(Broadcast, index)), [true, false, true]);
    assert_eq!([0, 1, 2].map(|index| selection.allows(AllReduce, index)), [false, true, false]);
}

#[test]
fn texts_that_mean_the_same_are_equal() {
    let parse = |text| Selection::parse(text, PROTOCOLS).unwrap();
    assert_eq!(parse("simple,ll"), parse("^LL128"));
    assert_eq!(parse("ll,ll128,simple"), Selection::default());
    assert_ne!(parse("ll"), parse("ll128"));
}

#[test]
fn an_error_names_the_cause_and_what_is_valid() {
    let texts = ["rung", "ring,^tree", "ring tree", "allreduce:a:b", "allreduse :ring", "reduce:", ",", "ring;tree"];
    let errors = texts.map(|text| format!("{text:18}{}", Selection::parse(text, &Algorithm::NAMES).unwrap_err()));
    insta::assert_snapshot!(errors.join("\n"));
}

#[test]
fn a_table_may_have_32_names() {
    const NAMES: [&str; 32] = {
        let mut names = ["other"; 32];
        names[31] = "last";
        names
    };
    let selection = Selection::parse("last", &NAMES).unwrap();
    assert_eq!((0..32).filter(|&index| selection.allows(Reduce, index)).collect::<Vec<_>>(), [31]);
}

#[test]
#[should_panic = "a selection has room for 32 names"]
fn a_table_of_33_names_is_refused() {
    let _ = Selection::parse("", &["name"; 33]);
}

#[test]
fn an_algorithm_prints_as_nccl_algo_spells_it() {
    assert_eq!(Algorithm::ALL.map(|algorithm| format!("{algorithm:5}")), ["Ring ", "Tree ", "Direct"]);
    for algorithm in Algorithm::ALL {
        assert_eq!(parse(algorithm.name()).algorithms(AllReduce), Algorithms::only(algorithm));
    }
}

#[test]
fn a_set_holds_what_was_put_in() {
    let members = |set: Algorithms| Algorithm::ALL.map(|algorithm| set.contains(algorithm));
    assert_eq!(members(Algorithms::NONE), [false; 3]);
    assert_eq!(members(Algorithms::ALL), [true; 3]);
    assert_eq!(members(Algorithms::only(Ring).with(Direct).with(Ring)), [true, false, true]);
}
