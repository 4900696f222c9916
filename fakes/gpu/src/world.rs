//! The state that all GPUs of a lab share, and one process's way in to it.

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

/// Why the driver turns a request down. Whatever breaks its contract is also in the ledger, as a misuse.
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
    /// The machine cannot do that.
    Unsupported,
    /// The stream is being captured.
    Capturing,
    /// Work on the GPU has failed, and nothing more will run there.
    Faulted,
    /// The call would block for ever.
    Deadlock,
}

pub(crate) type Answer<T> = Result<T, Refusal>;

type Blocks = Vec<Weak<Block>>;

#[derive(Default)]
pub(crate) struct World {
    spaces: Mutex<BTreeMap<usize, Arc<Mutex<Space>>>>,
    pub(crate) driver: OnceLock<Arc<dyn Driver>>,
    /// The blocks that have an IPC handle and have not been freed, by their serial numbers.
    pub(crate) exported: Mutex<BTreeMap<u64, Weak<Block>>>,
    /// Every block of device memory, by node and GPU, so that a flush costs no more on a large cluster.
    pub(crate) blocks_by_gpu: Mutex<BTreeMap<(usize, usize), Blocks>>,
    pub(crate) block_count: AtomicU64,
    pub(crate) write_count: AtomicU64,
}

/// What one process has.
#[derive(Default)]
pub(crate) struct Space {
    /// By address.
    pub(crate) views: BTreeMap<u64, View>,
    /// How much of its range of device addresses has been given out.
    pub(crate) addresses_used: u64,
    pub(crate) reservations: BTreeMap<u64, Reservation>,
    pub(crate) physical: BTreeMap<u64, (Arc<Block>, Resource)>,
    pub(crate) descriptors: BTreeMap<i32, Descriptor>,
    /// Pairs of a GPU and another whose memory its kernels may use.
    pub(crate) peers: BTreeSet<(usize, usize)>,
    pub(crate) queues: BTreeMap<crate::StreamId, Queue>,
    pub(crate) events: BTreeMap<u64, (Option<Position>, Resource)>,
    pub(crate) faulted: BTreeSet<usize>,
    /// The thread that runs the streams in real time, if one does.
    pub(crate) engine: Option<std::thread::Thread>,
}

/// The GPUs of a node, as one process sees them. Any number may be made for a process, and are the same.
#[derive(Clone)]
pub struct FakeGpu {
    pub(crate) process: Process,
    pub(crate) world: Arc<World>,
    space: Arc<Mutex<Space>>,
}

impl FakeGpu {
    /// The GPUs of the process's node.
    pub fn new(process: &Process) -> Self {
        let world = process.lab().shared::<World>();
        let space = world.spaces.lock().entry(process.rank()).or_default().clone();
        Self { process: process.clone(), world, space }
    }

    /// The process that it serves.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock()
    }

    /// Books a breach of the contract.
    pub(crate) fn misuse(&self, refusal: Refusal, message: impl Display) -> Refusal {
        self.process.misuse(message);
        refusal
    }
}
