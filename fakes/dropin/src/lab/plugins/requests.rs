//! The requests that are pending. C's `test` is given no comm, so each request remembers its own.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ringlab_gpu::DeviceAddress;
use ringlab_net::seam::{Buffer, Request};

use super::boundary::{Outcome, breach};
use super::handles::Handle;
use crate::lab::OpenLab;
use crate::lab::flushes::Delivery;
use crate::lab::record::{Record, Use};

#[derive(Default)]
pub(super) struct Requests(Mutex<BTreeMap<Handle, Pending>>);

struct Pending {
    comm: Handle,
    request: Request,
    origin: Option<Use>,
    work: Work,
}

pub(super) enum Work {
    Send,
    Receive(Vec<Buffer>),
    /// The buffers that get the result.
    Collective(Vec<Buffer>),
    /// A buffer on the GPU that is flushed.
    Flush(Buffer),
}

impl Work {
    /// How many sizes `test` reports.
    fn size_count(&self) -> usize {
        match self {
            Self::Receive(buffers) => buffers.len(),
            Self::Send | Self::Collective(_) => 1,
            Self::Flush(_) => 0,
        }
    }

    fn awaited(&self) -> &'static str {
        match self {
            Self::Send => "the receiver to take earlier sends",
            Self::Receive(_) => "a send with the receive's tag to be posted and tested",
            Self::Collective(_) => "every member to connect, start the collective and test it",
            Self::Flush(_) => "a flush",
        }
    }
}

impl Requests {
    /// Remembers the request that this thread's latest call has started, and gives its handle.
    pub(super) fn add(&self, comm: Handle, request: Request, work: Work) -> Handle {
        self.0.lock().insert(request.0.get(), Pending { comm, request, origin: Record::latest(), work });
        request.0.get()
    }

    pub(super) fn forget_comm(&self, comm: Handle) {
        self.0.lock().retain(|_, pending| pending.comm != comm);
    }
}

impl OpenLab {
    /// `test`. `poll` gets the request's comm and room for its sizes. Gives those sizes once the request is done.
    pub(super) fn test(
        &self,
        handle: Handle,
        poll: impl FnOnce(Handle, Request, &mut [usize]) -> Outcome<bool>,
    ) -> Outcome<Option<Vec<usize>>> {
        let requests = &self.plugins.requests.0;
        let unknown = || breach("the request is null, was reported done, or belongs to a closed comm");
        let found =
            requests.lock().get(&handle).map(|it| (it.comm, it.request, it.work.size_count(), it.work.awaited()));
        let (comm, request, size_count, awaited) = found.ok_or_else(unknown)?;
        let mut sizes = vec![0; size_count];
        let is_done = poll(comm, request, &mut sizes)?;
        self.polled(is_done, awaited)?;
        if !is_done {
            return Ok(None);
        }
        let Pending { origin, work, .. } = requests.lock().remove(&handle).ok_or_else(unknown)?;
        let origin = origin.map(|used| used.to_string()).unwrap_or_default();
        match work {
            Work::Send => {}
            Work::Receive(buffers) => {
                let filled = buffers.iter().zip(&sizes).map(|(&buffer, &bytes)| Buffer { bytes, ..buffer });
                filled.for_each(|buffer| self.delivered(buffer, &origin, "net.iflush"));
            }
            Work::Collective(buffers) => {
                sizes[0] = buffers.iter().map(|buffer| buffer.bytes).sum();
                buffers.into_iter().for_each(|buffer| self.delivered(buffer, &origin, "coll_net.iflush"));
            }
            Work::Flush(buffer) => self.flushed(buffer),
        }
        Ok(Some(sizes))
    }

    /// Follows `iflush`, and gives the handle of its request. With no request, the flush is done already.
    pub(super) fn flush_started(&self, comm: Handle, request: Option<Request>, buffer: Buffer) -> Handle {
        let Some(request) = request else {
            self.flushed(buffer);
            return 0;
        };
        self.plugins.requests.add(comm, request, Work::Flush(buffer))
    }

    fn delivered(&self, buffer: Buffer, origin: &str, flush: &'static str) {
        if let Some(allocation) = self.plugins.gpu.allocation_at(DeviceAddress(buffer.address as u64))
            && allocation.kind.is_on_device()
            && self.lab().machine().gpus[allocation.gpu].needs_flush
        {
            self.record.unflushed().add(Delivery { buffer, allocation, origin: origin.to_owned(), flush });
        }
    }

    fn flushed(&self, buffer: Buffer) {
        let allocation = self.plugins.gpu.allocation_at(DeviceAddress(buffer.address as u64));
        allocation.filter(|found| found.kind.is_on_device()).inspect(|found| self.record.unflushed().flush(found.gpu));
    }
}
