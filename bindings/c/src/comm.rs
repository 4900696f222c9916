//! What a `ncclComm_t` stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_comm::{Communicator, Operation, Progress, Result};

use crate::arguments::{invalid, misuse};
use crate::config::Options;
use crate::handle::Handle;
use crate::work::Operator;

/// How often a destroy looks whether other threads' calls have returned.
const DESTROY_POLL: Duration = Duration::from_micros(200);

/// A communicator, and what the C API adds to it.
pub(crate) struct Comm {
    pub(crate) core: Communicator,
    pub(crate) options: Options,
    pub(crate) device: c_int,
    pub(crate) operators: Mutex<BTreeMap<c_int, Operator>>,
    pub(crate) registrations: Mutex<BTreeSet<Handle>>,
    pub(crate) windows: Mutex<BTreeSet<Handle>>,
    pub(crate) failure_logged: AtomicBool,
    finalized: AtomicBool,
}

impl Comm {
    pub(crate) fn new(core: Communicator, options: Options, device: c_int) -> Arc<Self> {
        Arc::new(Self {
            core,
            options,
            device,
            operators: Mutex::default(),
            registrations: Mutex::default(),
            windows: Mutex::default(),
            failure_logged: AtomicBool::new(false),
            finalized: AtomicBool::new(false),
        })
    }

    /// This rank's number and the number of ranks.
    pub(crate) fn identity(&self) -> Result<(usize, usize)> {
        match self.core.identity() {
            Some(identity) => Ok(identity),
            None => {
                self.core.status().and_then(|_| Err(invalid("the split that makes this communicator has not ended")))
            }
        }
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.finalized.load(Ordering::Relaxed) { Err(misuse("the communicator has been finalized")) } else { Ok(()) }
    }

    /// Refuses an operation that is to run later, while its caller is still there to be told.
    pub(crate) fn check(&self, operation: &Operation<'_>) -> Result<()> {
        self.core.identity().map_or(Ok(()), |(rank, ranks)| operation.check(rank, ranks))
    }

    /// Queues operations for the communicator's own thread.
    pub(crate) fn submit(&self, operations: Vec<Operation<'static>>) -> Result<Progress> {
        self.core.status()?;
        self.core.submit(operations);
        Ok(Progress::InProgress)
    }

    /// Waits for the work in the background if this communicator blocks.
    pub(crate) fn settle(&self) -> Result<Progress> {
        if self.options.blocking { self.core.wait().map(|()| Progress::Idle) } else { self.core.status() }
    }

    pub(crate) fn finalize(&self) -> Result<Progress> {
        if self.finalized.swap(true, Ordering::Relaxed) {
            return Err(invalid("the communicator has been finalized already"));
        }
        self.settle()
    }

    /// Destroys it once every other thread's call on it has returned.
    pub(crate) fn destroy(mut self: Arc<Self>) -> Result<()> {
        loop {
            match Arc::try_unwrap(self) {
                Ok(comm) => return comm.core.destroy(),
                Err(shared) => self = shared,
            }
            std::thread::sleep(DESTROY_POLL);
        }
    }
}
