//! What the communicators of one process share.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, ReentrantMutex};
use ringlab_base::Result;

use crate::{DeviceIndex, DeviceMemory, Gpu, Kernels, Relay, Stream};

/// The GPU resources that a process's communicators share. Each process has one such value.
///
/// Loading kernels and freeing memory both wait for every stream of a device, and another communicator's stream may be
/// waiting for a peer that never comes. So kernels are loaded once, and nothing is freed while a stream program runs.
#[derive(Default)]
pub struct ProcessResources {
    kernels: Mutex<BTreeMap<DeviceIndex, Weak<Kernels>>>,
    /// Each communicator's relay, with the stream of its last call.
    relays: Mutex<Vec<(Weak<Relay>, Option<Stream>)>>,
    /// This lock is held while memory is freed. CUDA keeps other threads out of the driver meanwhile, so a wait that
    /// was enqueued just before could never end.
    freeing: ReentrantMutex<()>,
    deferred: Mutex<Vec<Box<dyn Send>>>,
    /// Memory that ranks of this process have exposed, which a rank of the same process cannot open through IPC.
    exposed: Mutex<BTreeMap<u128, (DeviceIndex, Weak<DeviceMemory>)>>,
}

impl ProcessResources {
    /// Frees a communicator's resources, along with those deferred earlier. If a stream program is still running, all
    /// of them are deferred until the next call or the end of the process.
    pub fn dispose(&self, deferred: Box<dyn Send>) {
        let _freeing = self.freeing.lock();
        let mut all = std::mem::take(&mut *self.deferred.lock());
        all.push(deferred);
        if self.is_running() {
            self.deferred.lock().append(&mut all);
        }
    }

    /// Drops `value` now, or, if a stream program is running, when [`Self::dispose`] next frees resources.
    pub(crate) fn defer(&self, value: impl Send + 'static) {
        let _freeing = self.freeing.lock();
        if self.is_running() { self.deferred.lock().push(Box::new(value)) } else { drop(value) }
    }

    /// Counts a command that is about to be enqueued, once no other thread is freeing memory.
    pub(crate) fn count_command(&self, relay: &Relay) {
        let _freeing = self.freeing.lock();
        relay.enqueued.fetch_add(1, Ordering::Release);
    }

    fn is_running(&self) -> bool {
        let relays: Vec<_> = self.relays.lock().iter().filter_map(|(relay, _)| relay.upgrade()).collect();
        relays.iter().any(|relay| relay.is_in_use())
    }

    pub(crate) fn watch(&self, relay: &Arc<Relay>) {
        let mut relays = self.relays.lock();
        relays.retain(|(relay, _)| relay.strong_count() != 0);
        relays.push((Arc::downgrade(relay), None));
    }

    /// Notes that a relay's next call goes on a stream. Gives the other relays whose last calls did, each with the count
    /// that it has reached once the stream has run them.
    pub(crate) fn ahead_on(&self, stream: Stream, own: &Arc<Relay>) -> Vec<(Arc<Relay>, u64)> {
        let mut ahead = Vec::new();
        for (relay, last_stream) in self.relays.lock().iter_mut() {
            if relay.as_ptr() == Arc::as_ptr(own) {
                *last_stream = Some(stream);
            } else if *last_stream == Some(stream) {
                ahead.extend(relay.upgrade().map(|relay| (relay.clone(), relay.enqueued.load(Ordering::Acquire))));
            }
        }
        ahead
    }

    pub(crate) fn kernels(&self, gpu: &Gpu) -> Result<Arc<Kernels>> {
        let mut loaded = self.kernels.lock();
        let shared = loaded.get(&gpu.index()).and_then(Weak::upgrade);
        let kernels = shared.map_or_else(|| gpu.load_kernels().map(Arc::new), Ok)?;
        loaded.insert(gpu.index(), Arc::downgrade(&kernels));
        Ok(kernels)
    }

    pub(crate) fn expose(&self, name: u128, device: DeviceIndex, memory: &Arc<DeviceMemory>) {
        let mut exposed = self.exposed.lock();
        exposed.retain(|_, (_, memory)| memory.strong_count() != 0);
        exposed.insert(name, (device, Arc::downgrade(memory)));
    }

    pub(crate) fn find(&self, name: u128) -> Option<(DeviceIndex, Arc<DeviceMemory>)> {
        self.exposed.lock().get(&name).and_then(|(device, memory)| Some((*device, memory.upgrade()?)))
    }
}
