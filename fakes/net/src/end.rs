//! What listeners, send comms and receive comms have in common.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fake_machine::{Call, Resource};
use ringlab_net::seam::{Buffer, MemoryKind, Mr, Part, Request};

use crate::calls::{DEREG_MR, REG_MR};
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

    pub(crate) fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        self.nic().enter(&REG_MR)?;
        if kind == MemoryKind::Device {
            return Err(self.nic().misuse(&REG_MR, "the device does not offer GPU memory"));
        }
        let resource = self.nic().process.acquire("net registration");
        let mr = if self.gives_null_handles { Mr::NULL } else { Mr(resource.serial() as usize) };
        self.registrations.push(Registration { mr, buffer, resource });
        Ok(mr)
    }

    pub(crate) fn deregister(&mut self, mr: Mr) -> Result<()> {
        let outcome = self.nic().enter(&DEREG_MR);
        let position = self.registrations.iter().rposition(|registration| registration.mr == mr);
        let position = position.ok_or_else(|| self.nic().misuse(&DEREG_MR, "the handle is not live on this comm"))?;
        let registration = self.registrations.remove(position);
        self.nic().process.release(registration.resource);
        outcome
    }

    pub(crate) fn check(&self, call: &Call, part: &Part) -> Result<()> {
        let covers = |own: &Registration| own.mr == part.mr && own.buffer.contains(part.buffer);
        if self.registrations.iter().any(covers) {
            return Ok(());
        }
        Err(self.nic().misuse(call, "the buffer is not registered on this comm under that handle"))
    }

    /// A registration that is left stays in the ledger, as a leak.
    pub(crate) fn close(&mut self, call: &Call) -> Result<()> {
        self.member.close(call)
    }
}
