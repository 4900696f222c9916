//! Stream capture: work is noted and not run.
//!
//! A capture starts on one stream, and spreads to each stream that waits for an event which was recorded in it. Each of
//! those streams is a *branch* of the graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::state::{DriverResult, ProcessState};
use crate::{FakeGpu, Refusal, StreamId, Work};

/// One node of a graph.
#[derive(Clone)]
pub(crate) enum Node {
    Work(Work),
    /// A function of the host, which may block.
    Host(Arc<dyn Fn() + Send + Sync>),
    /// A quick function, and then a wait until the second says so.
    Polled(Arc<dyn Fn() + Send + Sync>, Arc<dyn Fn() -> bool + Send + Sync>),
    /// The branch waits for the branch of the node at this position to have run that node.
    Follow(usize),
    /// A place that other branches can follow.
    Mark,
    /// A launch waits for an event, or records it, as a stream would.
    WaitEvent(u64),
    Record(u64),
}

/// A capture that is under way. Its number is that of its graph.
pub(crate) struct Capture {
    origin: StreamId,
    /// Each stream that takes part, with the position of its last node that the origin has yet to wait for.
    streams: BTreeMap<StreamId, Option<usize>>,
    /// The position of each event's last recording.
    events: BTreeMap<u64, usize>,
    is_invalid: bool,
}

impl ProcessState {
    pub(crate) fn capture_of(&self, stream: StreamId) -> Option<u64> {
        self.captures.iter().find(|(_, capture)| capture.streams.contains_key(&stream)).map(|(&graph, _)| graph)
    }

    pub(crate) fn is_captured(&self, event: u64) -> bool {
        self.captures.values().any(|capture| capture.events.contains_key(&event))
    }

    pub(crate) fn invalidate(&mut self, graph: u64) {
        self.captures.get_mut(&graph).into_iter().for_each(|capture| capture.is_invalid = true);
    }

    /// Adds a node to the capture of a stream, and gives its position.
    fn add_node(&mut self, stream: StreamId, node: Node) -> DriverResult<usize> {
        let graph = self.capture_of(stream).ok_or(Refusal::NotCapturing)?;
        let capture = self.captures.get_mut(&graph).filter(|it| !it.is_invalid).ok_or(Refusal::CaptureInvalidated)?;
        let nodes = &mut self.graphs.get_mut(&graph).expect("a capture has its graph").0.nodes;
        match node {
            Node::Mark => {}
            Node::Follow(position) => {
                let unjoined = capture.streams.entry(nodes[position].0).or_default();
                if unjoined.take_if(|last| *last < position).is_some() {
                    capture.streams.insert(stream, Some(nodes.len()));
                }
            }
            _ => _ = capture.streams.insert(stream, Some(nodes.len())),
        }
        nodes.push((stream, node));
        Ok(nodes.len() - 1)
    }
}

impl FakeGpu {
    /// Starts to capture a stream that was created, and gives the graph.
    pub fn begin_capture(&self, stream: StreamId) -> DriverResult<u64> {
        self.gpu_of(stream)?;
        match stream {
            StreamId::Default(_) => return Err(Refusal::Capturing),
            _ if self.capture_of(stream).is_some() => return Err(Refusal::NotCapturing),
            _ => {}
        }
        let (graph, streams) = (self.create_graph(stream), BTreeMap::from([(stream, None)]));
        let capture = Capture { origin: stream, streams, events: BTreeMap::new(), is_invalid: false };
        self.state().captures.insert(graph, capture);
        Ok(graph)
    }

    /// Ends the capture that began on a stream, and gives its graph. After an error there is no graph.
    pub fn end_capture(&self, stream: StreamId) -> DriverResult<u64> {
        let mut state = self.state();
        let graph = state.capture_of(stream).filter(|graph| state.captures[graph].origin == stream);
        let (graph, capture) = graph.and_then(|it| state.captures.remove_entry(&it)).ok_or(Refusal::NotCapturing)?;
        drop(state);
        let is_unjoined = capture.streams.iter().any(|(&other, last)| other != stream && last.is_some());
        match (capture.is_invalid, is_unjoined) {
            (false, false) => Ok(graph),
            (true, _) => self.destroy_graph(graph).and(Err(Refusal::CaptureInvalidated)),
            (_, true) => self.destroy_graph(graph).and(Err(Refusal::CaptureUnjoined)),
        }
    }

    /// The graph into which a stream's work is being captured.
    pub fn capture_of(&self, stream: StreamId) -> Option<u64> {
        self.state().capture_of(stream)
    }

    /// Whether a capture has seen a call that it forbids. It then takes no more work, and ends with an error.
    pub fn is_invalidated(&self, graph: u64) -> bool {
        self.state().captures.get(&graph).is_some_and(|capture| capture.is_invalid)
    }

    /// Records that a call was made which a capture forbids.
    pub fn invalidate(&self, graph: u64) {
        self.state().invalidate(graph);
    }

    /// Has each launch of the captured graph wait for an event, or record it, at this point.
    pub fn capture_event(&self, stream: StreamId, event: u64, records: bool) -> DriverResult<()> {
        self.position_of(event)?;
        self.capture(stream, if records { Node::Record(event) } else { Node::WaitEvent(event) })
    }

    /// Has each launch of the captured graph call `begin` at this point, and then wait until `is_done`. Both must be
    /// quick, and must not use the GPUs. This stands for a host function that blocks, and works in virtual time.
    pub fn capture_polled(
        &self,
        stream: StreamId,
        begin: impl Fn() + Send + Sync + 'static,
        is_done: impl Fn() -> bool + Send + Sync + 'static,
    ) -> DriverResult<()> {
        self.capture(stream, Node::Polled(Arc::new(begin), Arc::new(is_done)))
    }

    pub(crate) fn capture(&self, stream: StreamId, node: Node) -> DriverResult<()> {
        self.state().add_node(stream, node).map(drop)
    }

    /// Records an event, if the stream is being captured. Otherwise the event leaves any capture, and the result is `None`.
    pub(crate) fn record_in_capture(&self, stream: StreamId, event: u64) -> Option<DriverResult<()>> {
        let state = &mut *self.state();
        state.captures.values_mut().for_each(|capture| _ = capture.events.remove(&event));
        let graph = state.capture_of(stream)?;
        let position = state.add_node(stream, Node::Mark);
        Some(position.map(|position| _ = state.captures.get_mut(&graph).map(|it| it.events.insert(event, position))))
    }

    /// Has a stream wait for an event, if either is part of a capture. Otherwise the result is `None`.
    pub(crate) fn wait_in_capture(&self, stream: StreamId, event: u64) -> Option<DriverResult<()>> {
        let state = &mut *self.state();
        let own = state.capture_of(stream);
        let recorded = state.captures.iter_mut().find_map(|(&graph, it)| Some((graph, *it.events.get(&event)?, it)));
        match (own, recorded) {
            (None, None) => None,
            (_, Some((graph, position, capture))) if own.is_none_or(|own| own == graph) => {
                capture.streams.entry(stream).or_default();
                Some(state.add_node(stream, Node::Follow(position)).map(drop))
            }
            // An event that was never recorded stands for no work.
            (Some(_), None) if state.events.get(&event).is_some_and(|event| event.0.is_none()) => Some(Ok(())),
            _ => {
                own.into_iter().for_each(|own| state.invalidate(own));
                Some(Err(
                    self.misuse(Refusal::CaptureIsolation, "had a captured stream wait for work outside its capture")
                ))
            }
        }
    }
}
