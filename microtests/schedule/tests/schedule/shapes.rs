//! The ring and the tree of a shape.

use std::collections::BTreeSet;
use std::iter::successors;

use proptest::prelude::*;
use ringlab_schedule::Shape;

use crate::case::{grid, repeatable};

fn ring(shape: &Shape) -> Vec<usize> {
    successors(Some(0), |&rank| Some(shape.ring_next(rank))).take(shape.ranks()).collect()
}

fn children(shape: &Shape) -> Vec<Vec<usize>> {
    (0..shape.ranks()).map(|rank| shape.tree_children(rank).collect()).collect()
}

#[test]
fn the_ring_takes_hosts_in_the_order_of_their_lowest_ranks() {
    let shape = Shape::new(&[90, 20, 90, 50, 20, 90]);
    assert_eq!((shape.ranks(), shape.hosts()), (6, 3));
    assert_eq!(ring(&shape), [0, 2, 5, 1, 4, 3]);
    assert_eq!(shape, Shape::new(&[1, 2, 1, 3, 2, 1]));
}

#[test]
fn a_lone_rank_is_its_own_neighbour() {
    let shape = Shape::new(&[4]);
    assert_eq!((shape.ring_next(0), shape.ring_prev(0), shape.tree_parent(0)), (0, 0, None));
    assert_eq!(shape.tree_children(0).count(), 0);
}

#[test]
fn the_tree_joins_each_hosts_ranks_and_then_their_lowest() {
    assert_eq!(children(&Shape::new(&grid(1, 6))), [&[1][..], &[2, 3], &[4, 5], &[], &[], &[]]);
    assert_eq!(children(&Shape::new(&grid(4, 2))), [&[1, 2][..], &[], &[3, 4, 6], &[], &[5], &[], &[7], &[]]);
}

#[test]
#[should_panic = "a shape needs at least one rank"]
fn no_ranks_are_refused() {
    Shape::new(&[]);
}

proptest! {
    #![proptest_config(repeatable(200))]

    #[test]
    fn the_ring_visits_every_rank_and_leaves_each_host_once(hosts in prop::collection::vec(0..9u64, 1..60)) {
        let shape = Shape::new(&hosts);
        let mut order = ring(&shape);
        prop_assert!(order.iter().all(|&rank| shape.ring_prev(shape.ring_next(rank)) == rank));
        prop_assert_eq!(BTreeSet::from_iter(&order).len(), hosts.len());
        order.dedup_by_key(|rank| hosts[*rank]);
        prop_assert_eq!((order.len(), BTreeSet::from_iter(&hosts).len()), (shape.hosts(), shape.hosts()));
    }

    #[test]
    fn the_tree_spans_the_ranks_with_the_fewest_links_between_hosts(hosts in prop::collection::vec(0..9u64, 1..60)) {
        let shape = Shape::new(&hosts);
        let children = children(&shape);
        prop_assert_eq!(children.concat().len(), hosts.len() - 1);
        let mut crossings = 0;
        for rank in 1..hosts.len() {
            let parent = shape.tree_parent(rank).expect("only rank 0 has no parent");
            prop_assert!(parent < rank && children[parent].contains(&rank));
            crossings += usize::from(hosts[parent] != hosts[rank]);
        }
        prop_assert_eq!(crossings, shape.hosts() - 1);
    }
}
