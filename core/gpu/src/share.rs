//! Letting other ranks of the host use a rank's device memory.

use std::any::Any;
use std::sync::Arc;

use ringlab_base::{Error, Result};

use crate::{DeviceAddress, DeviceMemory, Gpu, IpcHandle, ProcessResources};

/// What a rank needs to reach another's allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The allocation's name among the ranks of one process, which cannot open each other's handles.
    pub name: u128,
    /// The allocation's handle for other processes, if the runtime gave one.
    pub handle: Option<IpcHandle>,
}

/// The address of another rank's allocation in this process, and the owner that keeps the address valid.
pub(crate) type PeerMapping = (DeviceAddress, Arc<dyn Any + Send + Sync>);

pub(crate) fn expose(gpu: &Gpu, resources: &ProcessResources, memory: &Arc<DeviceMemory>) -> Result<Key> {
    let mut name = [0; _];
    gpu.context().os().entropy.fill(&mut name).map_err(|error| Error::system("naming GPU memory", error))?;
    let name = u128::from_le_bytes(name);
    resources.expose(name, gpu.index(), memory);
    Ok(Key { name, handle: ok_or_warn(gpu, memory.ipc_export()) })
}

pub(crate) fn map_peer(gpu: &Gpu, resources: &ProcessResources, key: Key) -> Option<PeerMapping> {
    if let Some((owner, memory)) = resources.find(key.name) {
        let can = ok_or_warn(gpu, gpu.runtime().enable_peer_access(gpu.index(), owner))?;
        return can.then(|| (memory.address(), memory as _));
    }
    let mapping = ok_or_warn(gpu, gpu.ipc_open(&key.handle?))?;
    Some((mapping.address(), Arc::new(mapping)))
}

pub(crate) fn ok_or_warn<T>(gpu: &Gpu, outcome: Result<T>) -> Option<T> {
    let warn = |error: &Error| gpu.context().log().warn(format_args!("{}: no shared GPU slots: {error}", gpu.index()));
    outcome.inspect_err(warn).ok()
}
