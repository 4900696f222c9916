//! Tree algorithms.
//!
//! All of these algorithms use the edges of the shape's one tree. A collective with a root hangs that tree from the
//! root, so a rank has the same few peers whatever the roots are. The others go up to rank 0 in one lane and come down
//! in a second, so that the halves overlap. In place that is safe, because nothing comes down before the input that it
//! overwrites has gone up. Where each rank has a block, the blocks travel one behind another, in the order of
//! [`Node::walk`].

use crate::Place;
use crate::Place::Output;
use crate::Shape;
use crate::plan::Plan;

pub(crate) fn all_reduce(plan: &mut Plan<'_>) {
    let node = Node::new(plan, 0);
    if node.parent.is_some() {
        plan.reduce(0, node.parent, node.children());
        plan.end_lane();
        plan.broadcast(node.parent, node.children().rev());
    } else {
        let total = plan.combine(0, node.children(), Output(0));
        plan.spread(total.finished().stored(Output(0)), node.children().rev());
    }
}

pub(crate) fn all_gather(plan: &mut Plan<'_>) {
    let node = Node::new(plan, 0);
    let pass_down = |plan: &mut Plan<'_>, from, owner| {
        plan.spread(plan.receive(from).stored(Output(plan.block(owner))), node.children().rev());
    };
    if let Some(parent) = node.parent {
        gather_up(plan, node, parent);
        plan.end_lane();
        Node { rank: 0, parent: None, ..node }.walk(&mut |owner| pass_down(plan, parent, owner));
    } else {
        plan.spread(plan.input_kept_at(0), node.children().rev());
        node.for_each_below(|child, owner| pass_down(plan, child, owner));
    }
}

pub(crate) fn reduce_scatter(plan: &mut Plan<'_>) {
    let node = Node::new(plan, 0);
    if let Some(parent) = node.parent {
        let top = Node { rank: 0, parent: None, ..node };
        top.walk(&mut |owner| plan.reduce(plan.block(owner), node.parent, node.children()));
        plan.end_lane();
        scatter_down(plan, node, parent);
    } else {
        plan.reduce(0, None, node.children());
        node.for_each_below(|child, owner| {
            let total = plan.combine(plan.block(owner), node.children(), Place::Scratch);
            plan.push(total.finished().sent(child));
        });
    }
}

pub(crate) fn broadcast(plan: &mut Plan<'_>) {
    let node = Node::new(plan, plan.root);
    plan.broadcast(node.parent, node.children().rev());
}

pub(crate) fn reduce(plan: &mut Plan<'_>) {
    let node = Node::new(plan, plan.root);
    plan.reduce(0, node.parent, node.children());
}

pub(crate) fn gather(plan: &mut Plan<'_>) {
    let node = Node::new(plan, plan.root);
    if let Some(parent) = node.parent {
        return gather_up(plan, node, parent);
    }
    for child in node.children() {
        node.child(child).walk(&mut |owner| plan.push(plan.receive(child).stored(Output(plan.block(owner)))));
        plan.end_lane();
    }
    plan.copy(0, plan.block(plan.rank));
}

pub(crate) fn scatter(plan: &mut Plan<'_>) {
    let node = Node::new(plan, plan.root);
    if let Some(parent) = node.parent {
        return scatter_down(plan, node, parent);
    }
    for child in node.children() {
        node.child(child).walk(&mut |owner| plan.push(plan.input(plan.block(owner)).sent(child)));
        plan.end_lane();
    }
    plan.copy(plan.block(plan.rank), 0);
}

/// Sends the rank's own block up, and then those from below.
fn gather_up(plan: &mut Plan<'_>, node: Node<'_>, parent: usize) {
    plan.push(plan.input(0).sent(parent));
    node.for_each_below(|child, _| plan.push(plan.receive(child).sent(parent)));
}

/// Keeps the first block from above, and passes the others down.
fn scatter_down(plan: &mut Plan<'_>, node: Node<'_>, parent: usize) {
    plan.push(plan.receive(parent).stored(Output(0)));
    node.for_each_below(|child, _| plan.push(plan.receive(parent).sent(child)));
}

/// A rank in the tree as it hangs from some root.
#[derive(Clone, Copy)]
struct Node<'a> {
    shape: &'a Shape,
    rank: usize,
    /// The neighbour on the way to the root.
    parent: Option<usize>,
}

impl<'a> Node<'a> {
    fn new(plan: &Plan<'a>, root: usize) -> Self {
        let (shape, rank) = (plan.shape, plan.rank);
        let mut root_and_above = std::iter::successors(Some(root), |&at| shape.tree_parent(at));
        let child_over_root = root_and_above.find(|&at| shape.tree_parent(at) == Some(rank));
        let parent = child_over_root.or(shape.tree_parent(rank)).filter(|_| rank != root);
        Self { shape, rank, parent }
    }

    /// The neighbours other than the parent. Data tends to arrive first from the first one, and has furthest to travel
    /// beyond the last one.
    fn children(self) -> impl DoubleEndedIterator<Item = usize> + 'a {
        let neighbours = self.shape.tree_children(self.rank).chain(self.shape.tree_parent(self.rank));
        neighbours.filter(move |&neighbour| Some(neighbour) != self.parent)
    }

    fn child(self, rank: usize) -> Self {
        Self { rank, parent: Some(self.rank), ..self }
    }

    /// Visits this rank and then each child's subtree in turn.
    fn walk(self, visit: &mut dyn FnMut(usize)) {
        visit(self.rank);
        self.children().for_each(|child| self.child(child).walk(visit));
    }

    /// Visits each rank below this one in the order of [`walk`](Self::walk), with the child that leads to it first.
    fn for_each_below(self, mut visit: impl FnMut(usize, usize)) {
        self.children().for_each(|child| self.child(child).walk(&mut |rank| visit(child, rank)));
    }
}
