//! The live communicators, by their handles.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_comm::Result;

use super::Comm;
use crate::handle::Handle;

const SHARD_COUNT: usize = 64;

static SHARDS: [Shard; SHARD_COUNT] = [const { Shard(Mutex::new(BTreeMap::new())) }; SHARD_COUNT];

/// Some of the live communicators. Ranks that are threads find theirs on different cache lines.
#[repr(align(128))]
struct Shard(Mutex<BTreeMap<Handle, Arc<Comm>>>);

impl Handle {
    pub(crate) fn of(comm: Arc<Comm>) -> Self {
        let handle = Self::fresh();
        comm.watched.set_prompt(move || handle.comm().iter().for_each(|comm| comm.core.prompt_observer()));
        handle.shard().0.lock().insert(handle, comm);
        handle
    }

    /// Whether `holds` is true of any live communicator.
    pub(crate) fn any_comm(holds: impl Fn(&Comm) -> bool) -> bool {
        SHARDS.iter().any(|shard| shard.0.lock().values().any(|comm| holds(comm)))
    }

    #[inline]
    pub(crate) fn comm(self) -> Result<Arc<Comm>> {
        self.check_process()?;
        self.shard().0.lock().get(&self).cloned().ok_or_else(|| self.unknown())
    }

    /// Ends the handle's life. Calls that are under way keep the communicator until they return.
    pub(crate) fn retire(self) -> Result<Arc<Comm>> {
        self.check_process()?;
        self.shard().0.lock().remove(&self).ok_or_else(|| self.unknown())
    }

    #[inline]
    fn shard(self) -> &'static Shard {
        &SHARDS[self.serial() % SHARD_COUNT]
    }
}
