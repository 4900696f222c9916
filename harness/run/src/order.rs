//! Finds operations that ranks make in different orders. They can deadlock on NCCL, where each holds its GPU until all ranks
//! have made it.
//!
//! Each operation is one point for all its ranks, and each thread puts its points in a row. The ranks agree if one order fits
//! all rows, which is so unless the rows form a cycle.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringlab_findings::{Finding, Kind, Step};

/// A communicator, the ends of a transfer, and the operation's number.
type Point = (u64, Option<(usize, usize)>, u64);

/// Two operations that one thread made one after the other. Two collectives of one communicator need no thread for that.
type Pair<'a> = Option<[&'a Step; 2]>;

fn point(step: &Step) -> Point {
    (step.comm, step.ends, step.nth)
}

/// The first disagreement among these rows of operations, if there is one.
pub(crate) fn disagreement<'a>(rows: impl Iterator<Item = &'a [Step]>) -> Option<Finding> {
    let mut next = BTreeMap::<Point, Vec<(Point, Pair<'_>)>>::new();
    for pair in rows.flat_map(|row| row.windows(2)) {
        next.entry(point(&pair[0])).or_default().push((point(&pair[1]), Some([&pair[0], &pair[1]])));
        next.entry(point(&pair[1])).or_default();
    }
    let collectives: Vec<_> = next.keys().copied().filter(|point| point.1.is_none()).collect();
    for pair in collectives.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        next.entry(pair[0]).or_default().push((pair[1], None));
    }
    let cycle = shortest_cycle(&next, on_a_cycle(&next)?);
    // A thread's operations between the two that matter are left out.
    let runs = cycle.chunk_by(|one, other| one[1].waiter.rank == other[0].waiter.rank);
    let mut pairs: Vec<_> = runs.map(|run| [&run[0][0].waiter, &run[run.len() - 1][1].waiter]).collect();
    pairs.sort_by_key(|pair| pair[0].rank);
    let parts = pairs
        .iter()
        .map(|[first, then]| format!("rank {} is first {} and then {}", first.rank, first.place, then.place));
    let (parts, comms) =
        (parts.collect::<Vec<_>>().join("; "), BTreeSet::from_iter(cycle.iter().flatten().map(|it| it.comm)));
    let (kind, what) = match comms.len() {
        1 => (Kind::Misuse, "sends and receives outside a group are in different orders"),
        _ => (Kind::Order, "ranks use communicators in different orders"),
    };
    Some(Finding::new(
        kind,
        pairs.iter().map(|pair| pair[0].rank),
        format_args!("{what}, which can deadlock on NCCL: {parts}"),
    ))
}

/// A point that lies on a cycle.
fn on_a_cycle(next: &BTreeMap<Point, Vec<(Point, Pair<'_>)>>) -> Option<Point> {
    // A point is open while the search is below it.
    let mut is_open = BTreeMap::new();
    for &root in next.keys() {
        let Entry::Vacant(entry) = is_open.entry(root) else { continue };
        entry.insert(true);
        let mut path = vec![(root, next[&root].iter())];
        while let Some((point, edges)) = path.last_mut() {
            let Some(&(to, _)) = edges.next() else {
                is_open.insert(*point, false);
                path.pop();
                continue;
            };
            match is_open.get(&to) {
                Some(true) => return Some(to),
                Some(false) => {}
                None => {
                    is_open.insert(to, true);
                    path.push((to, next[&to].iter()));
                }
            }
        }
    }
    None
}

/// The threads' steps on the shortest way from a point on a cycle back to it.
fn shortest_cycle<'a>(next: &BTreeMap<Point, Vec<(Point, Pair<'a>)>>, start: Point) -> Vec<[&'a Step; 2]> {
    let (mut came_from, mut todo) = (BTreeMap::new(), VecDeque::from([start]));
    while let Some(from) = todo.pop_front().filter(|_| !came_from.contains_key(&start)) {
        for &(to, pair) in &next[&from] {
            came_from.entry(to).or_insert_with(|| {
                todo.push_back(to);
                (from, pair)
            });
        }
    }
    let back = std::iter::successors(Some(came_from[&start]), |(from, _)| (*from != start).then(|| came_from[from]));
    let mut cycle: Vec<_> = back.filter_map(|(_, pair)| pair).collect();
    cycle.reverse();
    cycle
}
