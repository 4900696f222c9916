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
use ringlab_gpu::DeviceAddress;
use ringlab_net::seam::{Buffer, DmaBuf, MemoryKind, Mr, Part, Request};

use crate::calls::{DEREG_MR, REG_MR, REG_MR_DMA_BUF};
use crate::nic::Nic;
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

struct Registration {
    mr: Mr,
    buffer: Buffer,
    pin: Option<Pin>,
    resource: Resource,
}

/// One end of a connection.
pub(crate) struct End {
    pub(crate) member: Member,
    pub(crate) wire: Arc<Mutex<Wire>>,
    pub(crate) retry_at: Option<Duration>,
    gives_null_handles: bool,
    registrations: Vec<Registration>,
    request_last: NonZeroUsize,
}

impl End {
    pub(crate) fn new(member: Member, wire: Arc<Mutex<Wire>>) -> Self {
        let gives_null_handles = member.nic.choose(member.nic.traits().null_handles);
        // Each comm has its own range of requests, so that one comm's is never taken for another's.
        let request_last = NonZeroUsize::MIN.saturating_add((member.number() as usize) << 32);
        Self { member, wire, retry_at: None, gives_null_handles, registrations: Vec::new(), request_last }
    }

    pub(crate) fn nic(&self) -> &Nic {
        &self.member.nic
    }

    pub(crate) fn next_request(&mut self) -> Request {
        self.request_last = self.request_last.saturating_add(1);
        Request(self.request_last)
    }

    pub(crate) fn register(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: Option<DmaBuf>) -> Result<Mr> {
        let (nic, call) = (self.nic(), if dma_buf.is_some() { &REG_MR_DMA_BUF } else { &REG_MR });
        nic.enter(call)?;
        let pin = pin(nic, buffer, kind, dma_buf).map_err(|breach| nic.misuse(call, breach))?;
        let is_null = if pin.is_some() { nic.traits().null_handles == Some(true) } else { self.gives_null_handles };
        let resource = nic.process.acquire("net registration");
        let mr = if is_null { Mr::NULL } else { Mr(resource.serial() as usize) };
        self.registrations.push(Registration { mr, buffer, pin, resource });
        Ok(mr)
    }

    pub(crate) fn deregister(&mut self, mr: Mr) -> Result<()> {
        let outcome = self.nic().enter(&DEREG_MR);
        if self.nic().ignores(&DEREG_MR) {
            return outcome;
        }
        let position = self.registrations.iter().rposition(|registration| registration.mr == mr);
        let position = position.ok_or_else(|| self.nic().misuse(&DEREG_MR, "the handle is not live on this comm"))?;
        let registration = self.registrations.remove(position);
        self.nic().process.release(registration.resource);
        outcome
    }

    /// Checks that a part is registered, and gives the way to it if it is GPU memory.
    pub(crate) fn check(&self, call: &Call, part: &Part) -> Result<Option<&Pin>> {
        let found = self.registrations.iter().find(|own| own.mr == part.mr && own.buffer.contains(part.buffer));
        let unknown = || self.nic().misuse(call, "the buffer is not registered on this comm under that handle");
        Ok(found.ok_or_else(unknown)?.pin.as_ref())
    }

    /// A registration that is left stays in the ledger, as a leak.
    pub(crate) fn close(&mut self, call: &Call) -> Result<()> {
        self.member.close(call)
    }
}

pub(crate) fn on_gpu(buffer: Buffer) -> DeviceAddress {
    DeviceAddress(buffer.address as u64)
}

fn pin(nic: &Nic, buffer: Buffer, kind: MemoryKind, dma_buf: Option<DmaBuf>) -> Result<Option<Pin>, String> {
    let (address, memory) = (on_gpu(buffer), nic.memory());
    match (kind, dma_buf) {
        (MemoryKind::Host, None) if nic.dma.is_device(address) => Err("GPU memory is not host memory".into()),
        (MemoryKind::Host, None) => Ok(None),
        (MemoryKind::Device, None) if memory.device => nic.dma.pin(address, buffer.bytes).map(Some),
        (MemoryKind::Device, Some(DmaBuf { descriptor, offset })) if memory.dma_buf => {
            nic.dma.pin_dmabuf(descriptor, offset, address, buffer.bytes).map(Some)
        }
        _ => Err("the device does not offer that kind of memory".into()),
    }
}
