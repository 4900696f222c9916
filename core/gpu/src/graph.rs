//! Calls that are captured into a graph.
//!
//! A replay repeats its commands exactly, so it cannot use the growing counters of a stream program. A captured call
//! goes through the host instead: copies to pinned memory, a [`HostNode`], and copies back. The node hands the call's
//! plan to the progress thread, and holds the replay until that thread has run the plan.
//!
//! Every replay, and every plain call after the first capture, waits for one event and then records it. So the calls of
//! a communicator run one at a time in the order of their launches, and can share one word and one staging buffer.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringlab_base::Result;

use crate::host_node::HostNode;
use crate::program::Staging;
use crate::{DeviceAddress, Event, EventHandle, Gpu, PinnedMemory, Stream};

/// What the host runs at each replay of one captured call.
pub type ReplayPlan = Arc<dyn Any + Send + Sync>;
/// Has the progress thread look for a replay. It is called on a thread of the runtime.
pub type Wake = Arc<dyn Fn() + Send + Sync>;
/// A copy on a stream: to, from, and how many bytes.
pub type Copy = (DeviceAddress, DeviceAddress, usize);

/// What a communicator's graphs share with its progress thread. It holds nothing of the runtime's, as a graph may
/// outlive the communicator.
pub struct Replays {
    state: Mutex<State>,
    wake: Wake,
}

struct State {
    /// The pinned word that is 0 while a replay is held. There is none once the communicator's memory has been freed.
    word: Option<DeviceAddress>,
    /// The plan of the replay that is held.
    held: Option<ReplayPlan>,
    is_halted: bool,
}

impl State {
    fn hold(&mut self, plan: Option<ReplayPlan>) {
        if let Some(word) = self.word {
            // SAFETY: the word is pinned memory that lives while it is named here, and is only touched atomically.
            unsafe { AtomicU64::from_ptr(word.as_ptr()) }.store(plan.is_none().into(), Ordering::Release);
        }
        self.held = plan;
    }
}

impl Replays {
    /// The plan of the replay that waits for the host, if one does.
    pub fn held(&self) -> Option<ReplayPlan> {
        self.state.lock().held.clone()
    }

    /// Lets the replay that is held go on.
    pub fn release(&self) {
        self.state.lock().hold(None);
    }

    /// Lets this replay and all later ones go on, with garbage.
    pub(crate) fn halt(&self) {
        let mut state = self.state.lock();
        state.is_halted = true;
        state.hold(None);
    }
}

struct Node {
    replays: Arc<Replays>,
    plan: ReplayPlan,
}

impl HostNode for Node {
    fn begin(&self) {
        let mut state = self.replays.state.lock();
        // The replay would go on to copy from freed memory.
        assert!(state.word.is_some(), "a graph was launched after the communicator that it calls had been destroyed");
        let plan = (!state.is_halted).then(|| self.plan.clone());
        state.hold(plan);
        drop(state);
        (self.replays.wake)();
    }

    fn is_done(&self) -> bool {
        self.replays.held().is_none()
    }
}

/// The event that puts a communicator's launches in order.
pub struct LaunchOrder {
    gpu: Gpu,
    event: Event,
}

impl LaunchOrder {
    /// Whether every replay that has been launched has ended.
    pub fn is_idle(&self) -> Result<bool> {
        self.gpu.relaxed(|| self.event.has_happened())
    }

    pub(crate) fn event(&self) -> EventHandle {
        self.event.handle()
    }
}

/// The calling thread's side of one communicator's graphs.
pub struct GraphWriter {
    pub(crate) replays: Arc<Replays>,
    pub(crate) order: Arc<LaunchOrder>,
    word: PinnedMemory,
    staging: Staging,
    captures: Vec<Capture>,
}

/// The last call of one capture, which its next call must follow on whichever stream.
struct Capture {
    id: u64,
    stream: Stream,
    end: Event,
    /// The graph keeps its nodes alive, so this shows whether the graph still exists.
    node: Weak<Node>,
}

impl GraphWriter {
    pub(crate) fn new(gpu: &Gpu, wake: Wake) -> Result<Self> {
        let (word, event) = (gpu.relaxed(|| gpu.allocate_pinned(size_of::<u64>()))?, gpu.create_event()?);
        let state = Mutex::new(State { word: Some(word.address()), held: None, is_halted: false });
        let (replays, order) = (Arc::new(Replays { state, wake }), Arc::new(LaunchOrder { gpu: gpu.clone(), event }));
        Ok(Self { replays, order, word, staging: Staging::default(), captures: Vec::new() })
    }

    /// The event that shows whether replays are under way.
    pub fn order(&self) -> &Arc<LaunchOrder> {
        &self.order
    }

    /// Pinned memory for a captured call's copies, which stays until the communicator ends.
    pub fn staging(&mut self, bytes: usize) -> Result<DeviceAddress> {
        let gpu = &self.order.gpu;
        self.staging.current(bytes).map_or_else(|| gpu.relaxed(|| self.staging.grow(gpu, bytes)), Ok)
    }

    /// Adds a call to the capture of a stream: the copies `before`, the host's work on `plan`, and the copies `after`.
    ///
    /// # Safety
    /// The stream is one of this GPU's. The ranges are memory that the GPU can use, whenever the graph is launched.
    pub unsafe fn capture(&mut self, stream: usize, before: &[Copy], plan: ReplayPlan, after: &[Copy]) -> Result<()> {
        let (gpu, order) = (&self.order.gpu, self.order.event());
        let (runtime, stream) = (gpu.runtime(), Stream { device: gpu.index(), raw: stream });
        let node = Arc::new(Node { replays: self.replays.clone(), plan });
        self.captures.retain(|capture| capture.node.strong_count() != 0);
        // SAFETY: the caller vouches for the stream and the ranges. The events and the word live as long as `self`.
        unsafe {
            let copy = |copies: &[Copy]| {
                let mut needed = copies.iter().filter(|(to, from, bytes)| to != from && *bytes != 0);
                needed.try_for_each(|&(to, from, bytes)| runtime.copy(stream, to, from, bytes))
            };
            let id = runtime.capture_id(stream)?;
            let end = match self.captures.extract_if(.., |capture| capture.id == id).next() {
                Some(last) if last.stream == stream => last.end,
                Some(last) => runtime.wait_event(stream, last.end.handle()).map(|()| last.end)?,
                None => runtime.capture_wait_event(stream, order).and_then(|()| gpu.create_event())?,
            };
            copy(before)?;
            runtime.capture_host_node(stream, node.clone(), self.word.address())?;
            copy(after)?;
            runtime.capture_record(stream, order)?;
            runtime.record(stream, end.handle())?;
            self.captures.push(Capture { id, stream, end, node: Arc::downgrade(&node) });
        }
        Ok(())
    }
}

impl Drop for GraphWriter {
    fn drop(&mut self) {
        // Freeing waits for the replays that are still queued, and they need the word.
        drop(std::mem::take(&mut self.staging));
        self.replays.state.lock().word = None;
    }
}
