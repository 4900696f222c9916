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

    /// A live communicator of which `find` gives something, with that.
    pub(crate) fn find_comm<T>(find: impl Fn(&Comm) -> Option<T>) -> Option<(Arc<Comm>, T)> {
        SHARDS
            .iter()
            .find_map(|shard| shard.0.lock().values().find_map(|comm| find(comm).map(|found| (comm.clone(), found))))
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
