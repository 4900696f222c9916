//! What send comms and receive comms have in common.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::Call;
use ringlab_net::seam::{Buffer, Comm, DmaBuf, MemoryKind, Mr, Part, Registrar, Request};

use crate::calls::{GET_DEVICE_MR, REGISTRATION, TEST};
use crate::connection::Connection;
use crate::env::PluginEnv;
use crate::object::PluginObject;
use crate::registrations::Registrations;

/// What sets a sending end apart from a receiving one.
pub(crate) trait Side: Default + Send {
    const CLOSE: Call;

    /// Implements the plugin's `test`. The call has already been counted.
    fn test(endpoint: &mut Endpoint<Self>, request: Request, sizes: Option<&mut [usize]>) -> Result<bool>;

    /// Tells the other end that this one is gone.
    fn disconnect(env: &PluginEnv, connection: &mut Connection);
}

/// One end of a connection.
pub(crate) struct Endpoint<S: Side> {
    pub(crate) object: PluginObject,
    pub(crate) connection: Arc<Mutex<Connection>>,
    pub(crate) retry_at: Option<Duration>,
    pub(crate) registrations: Registrations,
    pub(crate) side: S,
}

impl<S: Side> Endpoint<S> {
    pub(crate) fn new(object: PluginObject, connection: Arc<Mutex<Connection>>) -> Self {
        let registrations = Registrations::new(&object.env, &REGISTRATION, "net registration");
        Self { object, connection, retry_at: None, registrations, side: S::default() }
    }

    pub(crate) fn env(&self) -> &PluginEnv {
        &self.object.env
    }

    /// Checks that a part is registered, and returns its pin if it is GPU memory.
    pub(crate) fn check(&self, call: &Call, part: &Part) -> Result<Option<&Pin>> {
        self.registrations.find(call, part.buffer, part.mr)
    }
}

impl<S: Side> Registrar for Endpoint<S> {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        self.registrations.add(buffer, kind, None)
    }

    unsafe fn register_dma_buf(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: DmaBuf) -> Result<Mr> {
        self.registrations.add(buffer, kind, Some(dma_buf))
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        self.registrations.remove(mr)
    }
}

impl<S: Side> Comm for Endpoint<S> {
    unsafe fn device_mr(&mut self, mr: Mr) -> Result<Option<Mr>> {
        if !self.env().traits().unpack {
            return Ok(None);
        }
        self.env().enter(&GET_DEVICE_MR)?;
        self.registrations.position(&GET_DEVICE_MR, mr).map(|_| Some(mr))
    }

    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        let outcome = self.env().enter(&TEST).and_then(|()| S::test(self, request, sizes));
        // SAFETY: the caller leaves a request's buffers to the plugin until this call says that it is done.
        unsafe { self.registrations.after_test(&TEST, request, outcome) }
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.object.close(&S::CLOSE)
    }
}

impl<S: Side> Drop for Endpoint<S> {
    fn drop(&mut self) {
        if self.object.disconnects_on_drop() {
            let connection = &mut *self.connection.lock();
            connection.link = None;
            S::disconnect(self.env(), connection);
        }
    }
}
