//! What a `ncclWindow_t` stands for, and how a communicator does one-sided communication.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_comm::rma::{self, WindowId};
use ringlab_comm::{OneSidedOptions, OneSidedSettings, RegisteredWindow, Registration, Result, WindowMemory};
use ringlab_monitor::{OneSidedWatch, watch_fake_gpu};

use crate::PLATFORM;
use crate::arguments::{Out, invalid};
use crate::comm::Comm;
use crate::handle::Handle;

/// A communicator's windows, by their handles. That of a window on a GPU is the address of its `ncclWindow_vidmem`.
pub(crate) type Windows = Arc<Mutex<BTreeMap<Handle, Window>>>;

pub(crate) struct Window {
    pub(crate) id: WindowId,
    pub(crate) addresses: Range<usize>,
    /// Whether it has `NCCL_WIN_COLL_SYMMETRIC`.
    pub(crate) is_symmetric: bool,
    /// Whether it lies in ordinary host memory.
    pub(crate) is_on_host: bool,
    /// Lets the network use a GPU buffer in place, in sends and receives.
    pub(crate) registration: Option<Registration>,
}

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
        unsafe { comm.core.start_window(settings(&comm, None), memory, done) }?;
    }
    Ok(())
}

/// With a seed for `checks`, transfers follow OpenSHMEM's rules and are checked against them.
pub(crate) fn settings(comm: &Comm, checks: Option<u64>) -> OneSidedSettings {
    let is_fake = comm.options.gpu.is_some() && watch_fake_gpu();
    let watch = OneSidedWatch::new(&comm.watched, comm.options.gpu.is_some() && !is_fake);
    // What keeps HIP's streams from waiting by default is that no real one has been tried.
    let is_chosen = PLATFORM.context().os().environment.variable("RINGLAB_GPU_MODE").is_some();
    let endpoint =
        rma::Options { signals: comm.options.rma_contexts * comm.options.rma_signals, checks, monitor: watch.clone() };
    OneSidedSettings {
        options: OneSidedOptions { endpoint, holds_streams: (is_fake && !is_chosen).then_some(true) },
        observer: watch,
    }
}

/// The error for a handle that stands for no window of the communicator.
pub(crate) fn unknown(window: Handle) -> ringlab_comm::Error {
    invalid(if window == Handle::NULL {
        "the window is a null pointer"
    } else {
        "the window is not registered with this communicator"
    })
}
