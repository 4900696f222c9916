//! What a connection holds, and the order in which it lets go.

use std::sync::Arc;

use ringlab_base::{Error, Result};
use ringlab_gpu::Gpu;

use crate::Setup;
use crate::gdr::Way;
use crate::seam::{Buffer, Comm, DeviceHandle, MemoryKind, Mr};
use crate::transport::Shared;

/// A comm with its registrations.
pub(crate) struct Link<C: Comm + ?Sized> {
    pub(crate) setup: Setup,
    comm: Option<Box<C>>,
    /// The registrations of the connection's own memory.
    own: Vec<Mr>,
    /// Those of users' buffers, by the buffer's number. `None` is a refusal.
    pub(crate) users: Vec<(u64, Option<Mr>)>,
    /// What the provider filled in for device code, if it has offload. It is kept until after the comm is closed.
    pub(crate) offload: Option<Box<DeviceHandle>>,
    /// Memory that the provider may touch for as long as the comm is open, since requests may be pending.
    kept: Vec<Box<dyn Send>>,
    pub(crate) transport: Arc<Shared>,
}

impl<C: Comm + ?Sized> Link<C> {
    pub(crate) fn new(transport: &Arc<Shared>, setup: &Setup, comm: Box<C>) -> Self {
        let (own, users, kept) = Default::default();
        Self { setup: setup.clone(), comm: Some(comm), own, users, offload: None, kept, transport: transport.clone() }
    }

    pub(crate) fn comm(&mut self) -> &mut C {
        self.comm.as_mut().expect("a released link is not used")
    }

    /// Keeps something alive until after the comm is closed.
    pub(crate) fn keep(&mut self, value: impl Send + 'static) {
        self.kept.push(Box::new(value));
    }

    /// Zeroed host memory, which is registered and kept.
    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<(Arc<dyn ringlab_base::os::Mapping>, Mr)> {
        let mapping = self.transport.context.os().memory.allocate(bytes);
        let mapping = mapping.map_err(|error| Error::system(format_args!("allocating {bytes} bytes"), error))?;
        self.keep(mapping.clone());
        let buffer = Buffer { address: mapping.bytes().expose_provenance().get(), bytes };
        // SAFETY: it is host memory, and is kept.
        Ok((mapping, unsafe { self.register(buffer, None) }?))
    }

    /// Registers memory of the connection's own: GPU memory in one way, or else host memory.
    ///
    /// # Safety
    /// The memory is of that kind, and stays allocated until the link is released.
    pub(crate) unsafe fn register(&mut self, buffer: Buffer, by: Option<(&Gpu, Way)>) -> Result<Mr> {
        // SAFETY: the caller vouches for the memory.
        let mr = unsafe {
            match by {
                Some((gpu, way)) => self.register_gpu(buffer, gpu, way),
                None => self.comm().register(buffer, MemoryKind::Host),
            }
        };
        let mr = mr.map_err(|error| self.setup.blame("net.regMr", error))?;
        self.own.push(mr);
        if self.offload.is_some() {
            // No device code takes the result, but a plugin may finish its registration here.
            // SAFETY: the registration is live.
            unsafe { self.comm().device_mr(mr) }.map_err(|error| self.setup.blame("net.getDeviceMr", error))?;
        }
        Ok(mr)
    }

    /// Registers GPU memory, and leaves it to the caller to track the result.
    ///
    /// # Safety
    /// The memory is that GPU's, and stays allocated until it is deregistered.
    pub(crate) unsafe fn register_gpu(&mut self, buffer: Buffer, gpu: &Gpu, way: Way) -> Result<Mr> {
        // SAFETY: the caller vouches for the memory, and the export is of that memory.
        let mr = way.register(gpu, buffer, |dma_buf| unsafe {
            match dma_buf {
                Some(dma_buf) => self.comm().register_dma_buf(buffer, MemoryKind::Device, dma_buf),
                None => self.comm().register(buffer, MemoryKind::Device),
            }
        });
        mr.inspect(|_| self.transport.take(way.path()))
    }

    /// Deregisters a user's buffer, if it is registered here. No request may be using it.
    pub(crate) fn forget(&mut self, number: u64) -> Result<()> {
        let Some(position) = self.users.iter().position(|&(own, _)| own == number) else { return Ok(()) };
        self.users.remove(position).1.map_or(Ok(()), |mr| self.deregister(mr))
    }

    pub(crate) fn deregister(&mut self, mr: Mr) -> Result<()> {
        // SAFETY: each registration is passed here once, when it is idle or when nothing is tested any more.
        unsafe { self.comm().deregister(mr) }.map_err(|error| self.setup.blame("net.deregMr", error))
    }

    /// Deregisters users' buffers, then its own, and closes the comm. It does all of that, and gives the first failure.
    pub(crate) fn release(&mut self) -> Result<()> {
        let users = std::mem::take(&mut self.users).into_iter().filter_map(|(_, mr)| mr);
        let all = users.chain(std::mem::take(&mut self.own));
        let deregistered = all.map(|mr| self.deregister(mr)).fold(Ok(()), Result::and);
        let closed = self.comm.take().map_or(Ok(()), |comm| comm.close());
        deregistered.and(closed.map_err(|error| self.setup.blame("net.close", error)))
    }
}

impl<C: Comm + ?Sized> Drop for Link<C> {
    fn drop(&mut self) {
        let outcome = self.release();
        self.transport.warn_if_failed(outcome);
    }
}
