//! The code that the comms of `ncclNet` and `ncclCollNet` share.

use std::sync::Arc;

use ringlab_base::Result;

use super::abi::{Pointer, Slot};
use super::raw::{Session, Table};
use crate::seam::{Buffer, DmaBuf, ListenHandle, MemoryKind, Mr, Registrar};

/// A plugin's comm of any kind, which keeps its session alive. `S` is the adapter's state for the comm.
pub struct PluginComm<S = ()> {
    session: Arc<Session>,
    pointer: Pointer,
    closer: Slot,
    state: S,
}

// SAFETY: the contract lets any thread use a comm.
unsafe impl<S: Send> Send for PluginComm<S> {}

impl<S: Default> PluginComm<S> {
    /// Starts to listen on a device.
    pub fn listen(session: &Arc<Session>, device: usize, handle: &mut ListenHandle) -> Result<Box<Self>> {
        // SAFETY: the session has initialised its table, and the handle has the size that the contract asks for.
        unsafe {
            let pointer = session.table().listen(session.context(), device, handle.as_mut_ptr())?;
            Ok(Self::new(session, pointer, Slot::CloseListen))
        }
    }

    /// Takes ownership of a comm.
    ///
    /// # Safety
    /// `pointer` is a live comm of this session, and `closer` is the slot that closes that kind of comm.
    pub unsafe fn new(session: &Arc<Session>, pointer: Pointer, closer: Slot) -> Box<Self> {
        Box::new(Self { session: session.clone(), pointer, closer, state: S::default() })
    }
}

impl<S> PluginComm<S> {
    /// The session that the comm belongs to.
    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// The plugin's table of functions.
    pub fn table(&self) -> &Table {
        self.session.table()
    }

    /// The plugin's own pointer for the comm.
    pub fn pointer(&self) -> Pointer {
        self.pointer
    }

    /// Closes the comm, which is gone even if the call fails.
    pub fn end(self) -> Result<()> {
        // SAFETY: the comm is live, because closing consumes it.
        Ok(unsafe { self.table().close(self.closer, self.pointer) }?)
    }

    pub(super) fn parts(&mut self) -> (&Table, Pointer, &mut S) {
        (self.session.table(), self.pointer, &mut self.state)
    }
}

impl<S: Send> Registrar for PluginComm<S> {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        // SAFETY: the comm is live, and the caller answers for the rest.
        Ok(unsafe { self.table().register(self.pointer, buffer, kind) }?)
    }

    unsafe fn register_dma_buf(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: DmaBuf) -> Result<Mr> {
        // SAFETY: as above.
        Ok(unsafe { self.table().register_dma_buf(self.pointer, buffer, kind, dma_buf) }?)
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        // SAFETY: as above.
        Ok(unsafe { self.table().deregister(self.pointer, mr) }?)
    }
}
