//! The state that all GPUs of a lab share, the state of each process, and [`FakeGpu`], which gives access to both.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};
use ringlab_fake_machine::{Process, Resource};

use crate::Driver;
use crate::block::Block;
use crate::memory::View;
use crate::sharing::Descriptor;
use crate::stream::{Position, Queue};
use crate::virtual_memory::Reservation;

/// Why the driver refuses a request. A request that breaks the driver's contract is also recorded as a misuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// An address, a size or a flag is wrong.
    InvalidValue,
    /// A stream, an event or another handle is not, or no longer, one of this process.
    InvalidHandle,
    /// An IPC handle was made by this very process.
    OwnHandle,
    /// The GPU is full.
    OutOfMemory,
    /// The machine does not support the request.
    Unsupported,
    /// A capture does not allow the request.
    Capturing,
    /// The stream is being captured already, or is not the one on which a capture began.
    NotCapturing,
    /// The capture has seen a request that it does not allow.
    CaptureInvalidated,
    /// A capture has work on a stream for which its first stream has not waited.
    CaptureUnjoined,
    /// A captured stream was to wait for work outside its capture.
    CaptureIsolation,
    /// Work on the GPU has failed, and nothing more will run there.
    Faulted,
    /// The call would block for ever.
    Deadlock,
}

pub(crate) type DriverResult<T> = Result<T, Refusal>;

type Blocks = Vec<Weak<Block>>;

#[derive(Default)]
pub(crate) struct SharedState {
    processes: Mutex<BTreeMap<usize, Arc<Mutex<ProcessState>>>>,
    pub(crate) driver: OnceLock<Arc<dyn Driver>>,
    /// The blocks that have an IPC handle and have not been freed, by their serial numbers.
    pub(crate) exported: Mutex<BTreeMap<u64, Weak<Block>>>,
    /// Every block of device memory, by node and GPU, so that a flush costs no more on a large cluster.
    pub(crate) blocks_by_gpu: Mutex<BTreeMap<(usize, usize), Blocks>>,
    pub(crate) block_count: AtomicU64,
    pub(crate) write_count: AtomicU64,
}

/// The GPU state of one process.
#[derive(Default)]
pub(crate) struct ProcessState {
    /// The process's allocations, by start address.
    pub(crate) views: BTreeMap<u64, View>,
    /// How much of the process's range of device addresses has been given out.
    pub(crate) addresses_used: u64,
    pub(crate) reservations: BTreeMap<u64, Reservation>,
    pub(crate) physical: BTreeMap<u64, (Arc<Block>, Resource)>,
    pub(crate) descriptors: BTreeMap<i32, Descriptor>,
    /// The pairs `(gpu, owner)` for which the kernels of `gpu` may use the memory of `owner`.
    pub(crate) peers: BTreeSet<(usize, usize)>,
    pub(crate) queues: BTreeMap<crate::StreamId, Queue>,
    pub(crate) events: BTreeMap<u64, (Option<Position>, Resource)>,
    pub(crate) graphs: BTreeMap<u64, (crate::graph::Graph, Resource)>,
    pub(crate) captures: BTreeMap<u64, crate::capture::Capture>,
    pub(crate) faulted: BTreeSet<usize>,
    /// The thread that runs the streams in real time, if one does.
    pub(crate) engine: Option<std::thread::Thread>,
}

/// The GPUs of a node, as one process sees them. All values that are made for one process share their state.
#[derive(Clone)]
pub struct FakeGpu {
    pub(crate) process: Process,
    pub(crate) shared: Arc<SharedState>,
    state: Arc<Mutex<ProcessState>>,
}

impl FakeGpu {
    /// The GPUs of the process's node.
    pub fn new(process: &Process) -> Self {
        let shared = process.lab().shared::<SharedState>();
        let state = shared.processes.lock().entry(process.rank()).or_default().clone();
        Self { process: process.clone(), shared, state }
    }

    /// The process that these GPUs serve.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, ProcessState> {
        self.state.lock()
    }

    /// Records a breach of the contract, and returns `refusal`.
    pub(crate) fn misuse(&self, refusal: Refusal, message: impl Display) -> Refusal {
        self.process.misuse(message);
        refusal
    }
}
