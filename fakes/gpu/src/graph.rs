//! Graphs: what a capture leaves, and launching it.
//!
//! A launch puts the first branch on its stream, and each other branch on a stream of its own. A graph can be launched
//! as it is, so an executable graph is only a copy.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use ringlab_findings::GpuEvent;

use crate::capture::Node;
use crate::state::{DriverResult, ProcessState};
use crate::stream::{Position, Queue};
use crate::work::{Command, check, host_function};
use crate::{FakeGpu, Refusal, StreamId};

#[derive(Clone)]
pub(crate) struct Graph {
    origin: StreamId,
    /// Each node with the stream that it was captured on, in the order of their capture.
    pub(crate) nodes: Vec<(StreamId, Node)>,
    /// What lives as long as the graph, its copies and their launches.
    kept: Vec<Arc<dyn Any + Send + Sync>>,
}

impl FakeGpu {
    pub(crate) fn create_graph(&self, origin: StreamId) -> u64 {
        self.add_graph("graph", Graph { origin, nodes: Vec::new(), kept: Vec::new() })
    }

    /// Makes an executable graph, which does not depend on the original.
    pub fn instantiate(&self, graph: u64) -> DriverResult<u64> {
        Ok(self.add_graph("executable graph", self.graph(graph)?))
    }

    /// Destroys a graph. Its launches still run.
    pub fn destroy_graph(&self, graph: u64) -> DriverResult<()> {
        self.graph(graph)?;
        let removed = self.state().graphs.remove(&graph);
        removed.into_iter().for_each(|(_, resource)| self.process.release(resource));
        Ok(())
    }

    /// Has a graph keep a value. Dropping the value must be quick, and must not use the GPUs.
    pub fn keep_in_graph(&self, graph: u64, value: Arc<dyn Any + Send + Sync>) -> DriverResult<()> {
        self.state().graphs.get_mut(&graph).map(|it| it.0.kept.push(value)).ok_or_else(|| self.no_such("a graph"))
    }

    /// Puts a graph's work on a stream. It never blocks, and it checks the work's addresses and events anew.
    pub fn launch_graph(&self, graph: u64, stream: StreamId) -> DriverResult<()> {
        let (graph, gpu) = (self.graph(graph)?, self.gpu_of(stream)?);
        let mut state = self.state();
        let commands = graph.nodes.iter().map(|(_, node)| commands_of(&state, gpu, node));
        let commands = commands.collect::<Result<Vec<_>, _>>();
        let commands = commands
            .map_err(|what| self.misuse(Refusal::InvalidValue, format_args!("launched a graph with {what}")))?;
        self.wait_implicitly(&mut state, stream)?;
        let (mut branches, mut ends) = (BTreeMap::from([(graph.origin, stream)]), Vec::<Position>::new());
        for ((captured_on, node), mut commands) in graph.nodes.iter().zip(commands) {
            let branch = *branches.entry(*captured_on).or_insert_with(|| self.add_branch(&mut state, gpu));
            match *node {
                Node::Follow(position) => commands.push(Command::WaitFor(ends[position])),
                Node::WaitEvent(event) => commands.extend(state.events[&event].0.map(Command::WaitFor)),
                _ => {}
            }
            let queue = state.queues.get_mut(&branch).expect("the branch has just been found");
            queue.commands.extend(commands);
            ends.push((branch, queue.end()));
            if let Node::Record(event) = node {
                state.events.get_mut(event).expect("the event has been checked").0 = ends.last().copied();
            }
        }
        let Graph { nodes, kept, .. } = graph;
        self.wait_implicitly(&mut state, stream)?.commands.push_back(Command::Call(Box::new(move || drop(kept))));
        drop(state);
        // The observer hears only that the stream now follows work that it does not know. What a graph itself reads and
        // writes is not checked for races.
        if nodes.iter().any(|(_, node)| !matches!(node, Node::Work(_) | Node::Mark | Node::Follow(_))) {
            self.tell_of(stream, GpuEvent::WaitWord);
        }
        for (_, node) in nodes {
            if let Node::Record(event) = node {
                self.tell_of(stream, |stream| GpuEvent::Record(stream, event));
            }
        }
        Ok(())
    }

    /// A stream that nobody else can name, and that goes with the next stream that is destroyed once it is idle.
    fn add_branch(&self, state: &mut ProcessState, gpu: usize) -> StreamId {
        let resource = self.process.acquire("stream");
        self.process.release(resource);
        state.queues.insert(StreamId::Created(resource.serial()), Queue::on(gpu));
        StreamId::Created(resource.serial())
    }

    fn add_graph(&self, kind: &'static str, graph: Graph) -> u64 {
        let resource = self.process.acquire(kind);
        self.state().graphs.insert(resource.serial(), (graph, resource));
        resource.serial()
    }

    /// A graph whose capture has ended.
    fn graph(&self, graph: u64) -> DriverResult<Graph> {
        let state = self.state();
        let found = state.graphs.get(&graph).filter(|_| !state.captures.contains_key(&graph));
        found.map(|(graph, _)| graph.clone()).ok_or_else(|| self.no_such("a graph"))
    }
}

/// The commands of a node, apart from its waits for other streams. The error says what is wrong with the node.
fn commands_of(state: &ProcessState, gpu: usize, node: &Node) -> Result<Vec<Command>, String> {
    Ok(match node.clone() {
        Node::Work(work) => vec![check(state, gpu, work)?],
        Node::Host(function) if state.engine.is_some() => host_function(move || function()).into(),
        Node::Host(function) => vec![Command::Call(Box::new(move || function()))],
        Node::Polled(begin, is_done) => vec![Command::Call(Box::new(move || begin())), Command::WaitUntil(is_done)],
        Node::WaitEvent(event) | Node::Record(event) if !state.events.contains_key(&event) => {
            return Err("an event that has been destroyed".into());
        }
        Node::WaitEvent(_) | Node::Record(_) | Node::Follow(_) | Node::Mark => Vec::new(),
    })
}
