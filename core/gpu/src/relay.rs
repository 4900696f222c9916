//! What a rank's calling thread, its stream and its progress thread have in common.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use ringlab_base::{Error, Result};

use crate::kernel::RELEASED;
use crate::{ConnectionId, DeviceAddress, Gpu, LaunchOrder, Mode, Port, Replays, SlotAccess, SlotOwner, Word};

/// A number that only grows. Where streams cannot use words, the calling thread stands in for its stream.
pub(crate) enum Counter {
    Word(Word),
    Host(AtomicU64),
}

impl Counter {
    fn new(gpu: &Gpu, mode: Mode) -> Result<Self> {
        Ok(if mode == Mode::Stream { Self::Word(gpu.allocate_word()?) } else { Self::Host(AtomicU64::new(0)) })
    }

    pub(crate) fn load(&self) -> u64 {
        match self {
            Self::Word(word) => word.load(),
            Self::Host(value) => value.load(Acquire),
        }
    }

    pub(crate) fn store(&self, value: u64) {
        match self {
            Self::Word(word) => word.store(value),
            Self::Host(own) => own.store(value, Release),
        }
    }
}

struct SharedPort {
    port: Mutex<Box<dyn Port>>,
    /// This flag lets the progress thread skip an idle port, and leave the port's lock to the calling thread.
    is_busy: AtomicBool,
}

/// One communicator's ports, and the two words that pace its calls. No method but [`Self::is_in_use`] and dropping calls the GPU runtime.
pub struct Relay {
    /// The counter in which the stream writes how many commands it has run.
    pub(crate) reached: Counter,
    /// The counter in which the host writes for how many calls it has done its part.
    pub(crate) released: Counter,
    /// How many commands have been enqueued.
    pub(crate) enqueued: AtomicU64,
    /// The ports, in the order of [`ConnectionId`], which puts the sending ports first.
    ports: RwLock<BTreeMap<ConnectionId, SharedPort>>,
    failure: OnceLock<Error>,
    /// The graphs' replays and the order of their launches, once a call has been captured.
    pub(crate) graphs: RwLock<Option<(Arc<Replays>, Arc<LaunchOrder>)>>,
}

impl Relay {
    pub(crate) fn new(gpu: &Gpu, mode: Mode) -> Result<Arc<Self>> {
        let (reached, released) = (Counter::new(gpu, mode)?, Counter::new(gpu, mode)?);
        let (enqueued, ports, failure, graphs) = Default::default();
        Ok(Arc::new(Self { reached, released, enqueued, ports, failure, graphs }))
    }

    /// The last mark that the stream has passed.
    pub fn reached(&self) -> u64 {
        self.reached.load()
    }

    /// Whether the stream has run all that was enqueued, and so uses nothing of this communicator's.
    pub fn is_drained(&self) -> bool {
        self.reached() >= self.enqueued.load(Acquire)
    }

    /// Whether a stream or a graph that has been launched may still use something of this communicator's.
    ///
    /// Once a call has been captured this asks the runtime, so it is not for a thread that relays.
    pub fn is_in_use(&self) -> bool {
        let order = self.graphs.read().as_ref().map(|(_, order)| order.clone());
        !self.is_drained() || order.is_some_and(|order| !order.is_idle().unwrap_or(false))
    }

    /// Whether the stream has run all its work, every port has moved all its messages, and no replay is held.
    pub fn is_idle(&self) -> bool {
        self.is_drained()
            && !self.ports.read().values().any(|shared| shared.is_busy.load(Acquire))
            && self.replays().is_none_or(|replays| replays.held().is_none())
    }

    /// The replays of the communicator's graphs, once a call has been captured.
    pub fn replays(&self) -> Option<Arc<Replays>> {
        self.graphs.read().as_ref().map(|(replays, _)| replays.clone())
    }

    /// Records that the host has done its part of the first `calls` calls. Call it only from the thread that would call
    /// [`Self::halt`].
    pub fn release(&self, calls: u64) {
        if self.failure.get().is_none() {
            self.released.store(calls);
        }
    }

    /// Whether this connection has its port.
    pub fn is_connected(&self, connection: ConnectionId) -> bool {
        self.ports.read().contains_key(&connection)
    }

    /// Gives a connection its port.
    pub fn connect(&self, connection: ConnectionId, port: Box<dyn Port>) {
        self.ports.write().insert(connection, SharedPort { port: Mutex::new(port), is_busy: AtomicBool::new(false) });
    }

    /// Relays what it can, says whether anything moved, and names the peers that it waits for. An error names its peer.
    pub fn progress(&self, mut awaits: impl FnMut(usize)) -> Result<bool> {
        let mut moved = false;
        for (connection, shared) in self.ports.read().iter().filter(|(_, shared)| shared.is_busy.load(Acquire)) {
            // The calling thread may hold a port while it allocates, and the others must go on meanwhile.
            let Some(mut port) = shared.port.try_lock() else { continue };
            moved |= port.progress().map_err(|error| error.with_peer(connection.peer))?;
            shared.is_busy.store(!port.is_idle(), Release);
            if port.awaits_peer() {
                awaits(connection.peer);
            }
        }
        Ok(moved)
    }

    /// Ends the communicator's GPU path. The first error stays.
    ///
    /// The order matters. The error is stored before anyone can see the stream end. A stream that is released from a
    /// receive works on garbage, so by then no port may be left that could forward the garbage.
    pub fn halt(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.ports.read().values().for_each(|shared| shared.port.lock().abort());
        self.released.store(RELEASED);
        self.replays().inspect(|replays| replays.halt());
    }

    /// Returns the error with which the relay was halted, if any.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Plans a message on a connection that has its port. Also returns whose memory the slot is.
    pub(crate) fn plan(
        &self,
        connection: ConnectionId,
        tag: [u64; 2],
        bytes: usize,
        user: Option<DeviceAddress>,
    ) -> Result<(SlotAccess, SlotOwner)> {
        let ports = self.ports.read();
        let shared = &ports[&connection];
        let mut port = shared.port.lock();
        // The check is made under the lock, so that a halt either comes first or finds this plan.
        self.check()?;
        let access = port.plan(tag, bytes, user)?;
        shared.is_busy.store(true, Release);
        Ok((access, port.slot_owner()))
    }
}
