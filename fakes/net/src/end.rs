//! What listeners, send comms and receive comms have in common.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::{Call, Resource};
use ringlab_net::seam::{Buffer, Comm, DmaBuf, MemoryKind, Mr, Part, Registrar, Request};

use crate::calls::{GET_DEVICE_MR, REGISTRATION, TEST};
use crate::nic::Nic;
use crate::registrations::Registrations;
use crate::wire::Wire;

/// Something that must be closed before its context is finalised.
pub(crate) struct Member {
    pub(crate) nic: Nic,
    open: Arc<AtomicUsize>,
    resource: Resource,
    is_closed: bool,
}

impl Member {
    pub(crate) fn new(nic: &Nic, open: &Arc<AtomicUsize>, kind: &'static str) -> Self {
        open.fetch_add(1, Relaxed);
        Self { nic: nic.clone(), open: open.clone(), resource: nic.process.acquire(kind), is_closed: false }
    }

    pub(crate) fn sibling(&self, kind: &'static str) -> Self {
        Self::new(&self.nic, &self.open, kind)
    }

    pub(crate) fn number(&self) -> u64 {
        self.resource.serial()
    }

    pub(crate) fn close(&mut self, call: &Call) -> Result<()> {
        let outcome = self.nic.enter(call);
        self.nic.process.release(self.resource);
        self.open.fetch_sub(1, Relaxed);
        self.is_closed = true;
        outcome
    }

    pub(crate) fn hangs_up(&self) -> bool {
        self.nic.hangs_up(self.is_closed)
    }
}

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
    pub(crate) member: Member,
    pub(crate) wire: Arc<Mutex<Wire>>,
    pub(crate) retry_at: Option<Duration>,
    pub(crate) registrations: Registrations,
    request_last: NonZeroUsize,
    pub(crate) side: S,
}

impl<S: Side> End<S> {
    pub(crate) fn new(member: Member, wire: Arc<Mutex<Wire>>) -> Self {
        let registrations = Registrations::new(&member.nic, &REGISTRATION, "net registration");
        // Each comm has its own range of requests, so that one comm's is never taken for another's.
        let request_last = NonZeroUsize::MIN.saturating_add((member.number() as usize) << 32);
        Self { member, wire, retry_at: None, registrations, request_last, side: S::default() }
    }

    pub(crate) fn nic(&self) -> &Nic {
        &self.member.nic
    }

    pub(crate) fn next_request(&mut self) -> Request {
        self.request_last = self.request_last.saturating_add(1);
        Request(self.request_last)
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
        self.member.close(&S::CLOSE)
    }
}

impl<S: Side> Drop for End<S> {
    fn drop(&mut self) {
        if self.member.hangs_up() {
            S::hang_up(self.nic(), &mut self.wire.lock());
        }
    }
}
