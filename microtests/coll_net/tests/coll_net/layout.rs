//! Heads, the support matrix, and the choice of a route.

use ringlab_coll_net::Algorithm::{self, Chain, Direct};
use ringlab_coll_net::seam::{Reduction, Window};
use ringlab_coll_net::{Capabilities, Layout};
use ringlab_reduce::{DataType, ReduceOp, Scalar};
use ringlab_schedule::Collective::{self, AllGather, AllReduce, ReduceScatter};

use crate::world::{SLOT_BYTES, SUM, capabilities};

const ALL: u64 = u64::MAX;

/// Ranks that can do everything, each with its host and device.
fn layout(rank: usize, places: &[(u64, usize)]) -> Layout {
    Layout::new(
        rank,
        &places.iter().map(|&(host, device)| (host, capabilities(device, ALL, true, 64))).collect::<Vec<_>>(),
    )
}

/// Two hosts of two ranks, of which the first is the head. One rank has the capabilities `odd`.
fn with_odd(rank: usize, odd: Capabilities) -> Layout {
    let mut capabilities = [0, 0, 1, 1].map(|host| (host, capabilities(0, ALL, true, 64)));
    capabilities[rank].1 = odd;
    Layout::new(1, &capabilities)
}

fn choice(layout: &Layout, collective: Collective, reduction: Reduction) -> Option<Algorithm> {
    layout.route(collective, 1, reduction, |_| true).map(|route| route.algorithm())
}

#[test]
fn the_lowest_rank_of_each_device_is_a_head_up_to_as_many_as_the_poorest_host_has() {
    let places = [(9, 3), (4, 0), (9, 3), (9, 1), (4, 1), (9, 2)];
    let seats: Vec<_> =
        (0..6).map(|rank| layout(rank, &places).position().map(|position| (position.group, position.member))).collect();
    assert_eq!(seats, [Some((0, 0)), Some((0, 1)), None, Some((1, 0)), Some((1, 1)), None]);
    let layout = layout(5, &places);
    assert_eq!((layout.groups(), layout.network()), (2, 6));
    assert_eq!([layout.members(0), layout.members(1)], [[0, 1], [3, 4]]);
}

#[test]
fn only_three_collectives_have_a_route_and_only_with_data() {
    let layout = layout(0, &[(0, 0), (1, 0)]);
    let routed: Vec<_> = Collective::ALL.into_iter().filter(|&it| choice(&layout, it, SUM).is_some()).collect();
    assert_eq!(routed, [AllReduce, AllGather, ReduceScatter]);
    assert!(layout.route(AllReduce, 0, SUM, |_| true).is_none());
}

#[test]
fn what_any_head_lacks_is_not_used_and_other_ranks_have_no_say() {
    let routes = |layout: Layout| [AllReduce, AllGather, ReduceScatter].map(|it| choice(&layout, it, SUM).is_some());
    assert_eq!(routes(with_odd(2, capabilities(0, 0, true, 64))), [false, true, false]);
    assert_eq!(routes(with_odd(2, capabilities(0, ALL, false, 64))), [true, false, false]);
    assert_eq!(routes(with_odd(0, capabilities(0, ALL, false, 64))), [true, false, false]);
    assert_eq!(routes(with_odd(2, capabilities(0, ALL, true, 4))), [true; 3]);
    assert_eq!(routes(with_odd(2, capabilities(0, ALL, true, 3))), [false; 3]);
    assert_eq!(routes(with_odd(3, capabilities(0, 0, false, 1))), [true; 3]);
}

#[test]
fn an_average_or_a_scaled_sum_needs_only_a_sum() {
    // Each type has four bits, from sum to min.
    let layout = with_odd(0, capabilities(0, 0b0101 << (4 * DataType::F32.code()), true, 64));
    let ops = [ReduceOp::BUILT_IN.to_vec(), vec![ReduceOp::PreMulSum(Scalar::default())]].concat();
    let has = |datatype| {
        ops.iter().map(|&op| choice(&layout, AllReduce, Reduction { datatype, op }).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(has(DataType::F32), [true, false, true, false, true, true]);
    assert_eq!(has(DataType::F64), [false; 6]);
}

#[test]
fn an_all_reduce_prefers_the_chain_once_a_host_has_more_than_eight_ranks() {
    for (ranks, preferred, other) in [(8, Direct, Chain), (9, Chain, Direct)] {
        let layout = layout(0, &[vec![(0, 0)], vec![(1, 0); ranks]].concat());
        let with = |collective, allowed: &[Algorithm]| {
            layout.route(collective, 1, SUM, |it| allowed.contains(&it)).map(|route| route.algorithm())
        };
        assert_eq!(with(AllReduce, &[Chain, Direct]), Some(preferred));
        assert_eq!(with(AllReduce, &[other]), Some(other));
        assert_eq!([with(AllReduce, &[]), with(AllGather, &[Chain]), with(ReduceScatter, &[Chain])], [None; 3]);
    }
    assert_eq!([Chain.name(), Direct.name()], ["CollNetChain", "CollNetDirect"]);
}

#[test]
fn the_steps_of_a_host_of_three_ranks_read_as_they_should() {
    let steps = |rank, algorithm| -> Vec<String> {
        let layout = layout(rank, &[(0, 0), (0, 0), (0, 0), (1, 0)]);
        let route = layout.route(AllReduce, 2, SUM, |allowed| allowed == algorithm).unwrap();
        route.steps(SLOT_BYTES).iter().map(ToString::to_string).collect()
    };
    let direct = [
        "2 x rank 1 + pre(in[0]) -> scratch",
        "2 x rank 2 + scratch -> rank 4",
        "2 x post(rank 4) -> out[0], rank 1",
        "2 x out[0] -> rank 2",
    ];
    assert_eq!(steps(0, Direct), direct);
    assert_eq!(steps(1, Direct), ["2 x pre(in[0]) -> rank 0", "2 x rank 0 -> out[0]"]);
    assert_eq!(steps(0, Chain), ["2 x rank 1 + pre(in[0]) -> rank 4", "2 x post(rank 4) -> out[0], rank 1"]);
    assert_eq!(steps(1, Chain), ["2 x rank 2 + pre(in[0]) -> rank 0", "2 x rank 0 -> out[0], rank 2"]);
    assert_eq!(steps(2, Chain), ["2 x pre(in[0]) -> rank 1", "2 x rank 1 -> out[0]"]);
}

#[test]
fn a_head_sends_eight_blocks_before_it_waits_for_one() {
    let layout = layout(0, &[(0, 0), (1, 0)]);
    let steps = layout.route(AllReduce, 1000, SUM, |_| true).unwrap().steps(SLOT_BYTES);
    assert_eq!(steps.iter().map(|step| step.send.is_some()).collect::<Vec<_>>(), [[true; 8], [false; 8]].concat());
    assert_eq!(
        steps.iter().take(8).map(|step| step.count).collect::<Vec<_>>(),
        [128, 128, 128, 128, 128, 128, 128, 104]
    );
}

#[test]
fn a_members_piece_of_a_window_is_what_lies_in_both() {
    let window = Window { bytes_per_rank: 10, offset: 15, bytes: 18 };
    assert_eq!([0, 1, 2, 3, 4].map(|member| window.piece(member)), [0..0, 0..5, 5..15, 15..18, 18..18]);
}

#[test]
fn a_rank_is_alone_by_its_own_host() {
    let places = [(0, 0), (1, 0), (1, 0), (2, 0)];
    assert_eq!([0, 1, 2, 3].map(|rank| layout(rank, &places).is_alone()), [true, false, false, true]);
}
