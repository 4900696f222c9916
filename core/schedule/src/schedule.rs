//! A rank's schedule, and the entry point to the algorithms that write it.

use std::fmt;
use std::ops::{Index, Range};

use crate::plan::Plan;
use crate::{Algorithm, Collective, Place, Shape, Step, direct, ring, tree};

/// One call of a collective, as one rank sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// What to do.
    pub collective: Collective,
    /// NCCL's count: the elements in one block, where a buffer holds a block for each rank.
    pub count: usize,
    /// Ignored unless the collective has a root.
    pub root: usize,
    /// This rank's input and output are the same memory, or the smaller is this rank's block of the larger.
    pub in_place: bool,
}

/// A range of elements in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// The first element.
    pub offset: usize,
    /// The number of elements.
    pub count: usize,
}

/// What one rank does for one collective: lanes that run concurrently, each a list of steps.
///
/// Building again reuses the memory. Indexing gives a lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    steps: Vec<Step>,
    lanes: Vec<Range<usize>>,
}

impl Schedule {
    /// Replaces the contents with `rank`'s part of `request`. A count of 0 leaves no lane.
    ///
    /// An algorithm that does not [serve](Algorithm::serves) the collective gives way to `Direct`, or else to `Tree`.
    ///
    /// # Panics
    /// If the rank or the root is not in the shape, or if the size of one of the rank's buffers overflows.
    pub fn build(&mut self, shape: &Shape, rank: usize, request: &Request, algorithm: Algorithm) {
        let &Request { collective, count, root, in_place } = request;
        let ranks = shape.ranks();
        assert!(rank < ranks, "rank {rank} is not one of {ranks} ranks");
        assert!(root < ranks || !collective.has_root(), "root {root} is not one of {ranks} ranks");
        let is_root = rank == root;
        let sizes = collective.input_count(count, ranks, is_root).and(collective.output_count(count, ranks, is_root));
        assert!(sizes.is_some(), "{ranks} blocks of {count} elements overflow");

        self.clear();
        let plan = &mut Plan { schedule: self, shape, rank, count, root, in_place };
        match (ranks, collective) {
            (1, _) if collective.reduces() => plan.push(Step::contribute(count, 0).finished().stored(Place::Output(0))),
            (1, _) => plan.copy(0, 0),
            _ => writer(collective, shape, algorithm)(plan),
        }
        self.end_lane();
    }

    /// Replaces the contents with `rank`'s part of an out-of-place all-to-all with a block of its own for each peer.
    ///
    /// `send[peer]` lies in the input and `recv[peer]` in the output. Every pair of ranks exchanges at least one
    /// message each way, if only an empty one, so that the executor sees counts that disagree.
    ///
    /// # Panics
    /// Unless there is one block for each rank on both sides, and the rank's own two blocks have the same count.
    pub fn build_all_to_all_v(&mut self, shape: &Shape, rank: usize, send: &[Block], recv: &[Block]) {
        let ranks = shape.ranks();
        assert_eq!((send.len(), recv.len()), (ranks, ranks), "each side needs a block for each rank");
        assert_eq!(send[rank].count, recv[rank].count, "a rank must receive from itself what it sends to itself");

        self.clear();
        for peer in (1..ranks).map(|distance| shape.ahead(rank, distance)) {
            self.push(Step::read(send[peer].count, Place::Input(send[peer].offset)).sent(peer));
            self.end_lane();
        }
        if send[rank].count > 0 {
            let own = Step::read(send[rank].count, Place::Input(send[rank].offset));
            self.push(own.stored(Place::Output(recv[rank].offset)));
            self.end_lane();
        }
        for peer in (1..ranks).map(|distance| shape.behind(rank, distance)) {
            self.push(Step::receive(recv[peer].count, peer).stored(Place::Output(recv[peer].offset)));
            self.end_lane();
        }
    }

    /// The lanes. No lane is empty.
    pub fn lanes(&self) -> impl ExactSizeIterator<Item = &[Step]> + Clone {
        self.lanes.iter().map(|range| &self.steps[range.clone()])
    }

    /// The lane at `index`, which must be less than `lanes().len()`.
    pub fn lane(&self, index: usize) -> &[Step] {
        &self.steps[self.lanes[index].clone()]
    }

    /// The steps of all lanes, one lane after another.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether the steps use [`Place::Scratch`].
    pub fn needs_scratch(&self) -> bool {
        self.steps.iter().any(|step| step.store == Some(Place::Scratch))
    }

    /// Removes all lanes, and keeps the memory.
    pub fn clear(&mut self) {
        self.steps.clear();
        self.lanes.clear();
    }

    pub(crate) fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Makes a lane of the steps pushed since the last lane, if there are any.
    pub(crate) fn end_lane(&mut self) {
        let lane = self.lanes.last().map_or(0, |last| last.end)..self.steps.len();
        if !lane.is_empty() {
            self.lanes.push(lane);
        }
    }
}

/// The function that writes the steps, for two ranks or more.
fn writer(collective: Collective, shape: &Shape, algorithm: Algorithm) -> fn(&mut Plan<'_>) {
    use Algorithm::*;
    use Collective::*;
    let served = [algorithm, Direct].into_iter().find(|algorithm| algorithm.serves(collective, shape));
    match (collective, served.unwrap_or(Tree)) {
        (AllReduce, Ring) => ring::all_reduce,
        (AllReduce, Tree) => tree::all_reduce,
        (AllReduce, Direct) => direct::all_reduce,
        (AllGather, Ring) => ring::all_gather,
        (AllGather, Tree) => tree::all_gather,
        (AllGather, Direct) => direct::all_gather,
        (ReduceScatter, Ring) => ring::reduce_scatter,
        (ReduceScatter, Tree) => tree::reduce_scatter,
        (ReduceScatter, Direct) => direct::reduce_scatter,
        (Broadcast, Ring) => ring::broadcast,
        (Broadcast, Tree) => tree::broadcast,
        (Broadcast, Direct) => direct::broadcast,
        (Reduce, Ring) => ring::reduce,
        (Reduce, Tree) => tree::reduce,
        (Reduce, Direct) => direct::reduce,
        (Gather, Tree) => tree::gather,
        (Gather, _) => direct::gather,
        (Scatter, Tree) => tree::scatter,
        (Scatter, _) => direct::scatter,
        (AllToAll, _) => direct::all_to_all,
        (SendRecv, _) => direct::send_recv,
    }
}

impl Index<usize> for Schedule {
    type Output = [Step];

    fn index(&self, index: usize) -> &[Step] {
        self.lane(index)
    }
}

/// One step a line, with the lane's number in front of its first.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, lane) in self.lanes().enumerate() {
            let mut label = format!("lane {index}:");
            for step in lane {
                writeln!(f, "{:9}{step}", std::mem::take(&mut label))?;
            }
        }
        Ok(())
    }
}
