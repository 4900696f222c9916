//! What send comms and receive comms have in common.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::Call;
use ringlab_net::seam::{Buffer, Comm, DmaBuf, MemoryKind, Mr, Part, Registrar, Request};

use crate::calls::{GET_DEVICE_MR, REGISTRATION, TEST};
use crate::held::Held;
use crate::nic::Nic;
use crate::registrations::Registrations;
use crate::wire::Wire;

/// What sets a sending end apart from a receiving one.
pub(crate) trait Side: Default + Send {
    const CLOSE: Call;

    /// `test`, once it has been counted.
    fn test(end: &mut End<Self>, request: Request, sizes: Option<&mut [usize]>) -> Result<bool>;

    /// Tells the other end that this one is gone.
    fn hang_up(nic: &Nic, wire: &mut Wire);
}

/// One end of a connection.
pub(crate) struct End<S: Side> {
    pub(crate) held: Held,
    pub(crate) wire: Arc<Mutex<Wire>>,
    pub(crate) retry_at: Option<Duration>,
    pub(crate) registrations: Registrations,
    pub(crate) side: S,
}

impl<S: Side> End<S> {
    pub(crate) fn new(held: Held, wire: Arc<Mutex<Wire>>) -> Self {
        let registrations = Registrations::new(&held.nic, &REGISTRATION, "net registration");
        Self { held, wire, retry_at: None, registrations, side: S::default() }
    }

    pub(crate) fn nic(&self) -> &Nic {
        &self.held.nic
    }

    /// Checks that a part is registered, and gives the way to it if it is GPU memory.
    pub(crate) fn check(&self, call: &Call, part: &Part) -> Result<Option<&Pin>> {
        self.registrations.find(call, part.buffer, part.mr)
    }
}

impl<S: Side> Registrar for End<S> {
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

impl<S: Side> Comm for End<S> {
    unsafe fn device_mr(&mut self, mr: Mr) -> Result<Option<Mr>> {
        if !self.nic().traits().unpack {
            return Ok(None);
        }
        self.nic().enter(&GET_DEVICE_MR)?;
        self.registrations.position(&GET_DEVICE_MR, mr).map(|_| Some(mr))
    }

    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        self.nic().enter(&TEST)?;
        S::test(self, request, sizes)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.held.close(&S::CLOSE)
    }
}

impl<S: Side> Drop for End<S> {
    fn drop(&mut self) {
        if self.held.hangs_up() {
            S::hang_up(self.nic(), &mut self.wire.lock());
        }
    }
}
