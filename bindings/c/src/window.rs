//! Registering windows, and how a communicator does one-sided communication.

use ringlab_comm::{OneSidedOptions, OneSidedSettings, RegisteredWindow, Result, WindowMemory, rma};
use ringlab_monitor::{OneSidedWatch, watch_fake_gpu};

use crate::PLATFORM;
use crate::arguments::{Out, invalid};
use crate::comm::{Comm, Window};
use crate::handle::Handle;

/// A window that has been asked for.
pub(crate) struct NewWindow {
    pub(crate) comm: Handle,
    pub(crate) memory: WindowMemory,
    pub(crate) is_symmetric: bool,
    pub(crate) out: Out<Handle>,
}

// SAFETY: the caller keeps the place for the handle until the registration has ended, on whichever thread.
unsafe impl Send for NewWindow {}

/// Starts to register windows, in the background.
///
/// # Safety
/// Each one's memory is valid until it has been deregistered.
pub(crate) unsafe fn start_all(windows: Vec<NewWindow>) -> Result<()> {
    // The network's registration waits for the communicator, so none comes after a window has been started.
    let prepare = |new: NewWindow| {
        let comm = new.comm.comm()?;
        let is_on_host = comm.is_ordinary_host_memory(new.memory.address)?;
        // SAFETY: the contracts are the same.
        Ok((unsafe { comm.register_with_network(new.memory.address, new.memory.bytes) }?, is_on_host, comm, new))
    };
    for (registration, is_on_host, comm, new) in windows.into_iter().map(prepare).collect::<Result<Vec<_>>>()? {
        let (list, memory) = (comm.windows.clone(), new.memory.clone());
        let done = move |RegisteredWindow { id, device_header }| {
            let (new, start) = (&new, new.memory.address.0 as usize);
            let handle = device_header.map_or_else(Handle::fresh, |address| Handle(address.0 as usize));
            let addresses = start..start + new.memory.bytes;
            list.lock()
                .insert(handle, Window { id, addresses, is_symmetric: new.is_symmetric, is_on_host, registration });
            new.out.set(handle);
        };
        // SAFETY: the contracts are the same.
        unsafe { comm.core.start_window(settings(&comm, Api::Nccl), memory, done) }?;
    }
    Ok(())
}

/// Whose calls a communicator serves.
#[derive(Clone, Copy)]
pub(crate) enum Api {
    Nccl,
    /// With a seed for `checks`, transfers land late and are checked.
    Shmem {
        checks: Option<u64>,
    },
}

pub(crate) fn settings(comm: &Comm, api: Api) -> OneSidedSettings {
    let is_fake = comm.options.gpu.is_some() && watch_fake_gpu();
    let watch = OneSidedWatch::new(&comm.watched, comm.options.gpu.is_some() && !is_fake);
    let is_chosen = PLATFORM.context().os().environment.variable("RINGLAB_GPU_MODE").is_some();
    let (checks, holds_streams) = match api {
        Api::Nccl => (None, None),
        // Its signals lie in GPU memory, so every wait needs copies, which a real GPU may keep behind a waiting stream.
        Api::Shmem { checks } => (checks, (!is_fake).then_some(false)),
    };
    // The fake's streams never hold each other up.
    let holds_streams = if is_fake && !is_chosen { Some(true) } else { holds_streams };
    let signals = comm.options.rma_contexts * comm.options.rma_signals;
    let endpoint = rma::Options { signals, checks, monitor: watch.clone() };
    OneSidedSettings { options: OneSidedOptions { endpoint, holds_streams }, observer: watch }
}

/// The error for a handle that stands for no window of the communicator.
pub(crate) fn unknown(window: Handle) -> ringlab_comm::Error {
    invalid(if window == Handle::NULL {
        "the window is a null pointer"
    } else {
        "the window is not registered with this communicator"
    })
}
