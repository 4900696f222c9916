//! The resources of an established connection, and the order in which they are released.

use std::sync::Arc;

use ringlab_base::{Error, Result};
use ringlab_gpu::Gpu;

use crate::Setup;
use crate::gdr::RegistrationMethod;
use crate::seam::{Buffer, Comm, DeviceHandle, MemoryKind, Mr};
use crate::transport::Shared;

/// A comm with its registrations.
pub(crate) struct Connection<C: Comm + ?Sized> {
    pub(crate) setup: Setup,
    comm: Option<Box<C>>,
    /// The registrations of the connection's own memory.
    own_mrs: Vec<Mr>,
    /// The registrations of user buffers, by the buffer's number. `None` means that the provider refused the buffer.
    pub(crate) user_mrs: Vec<(u64, Option<Mr>)>,
    /// The device handle that a provider with offload filled in. The handle is kept until after the comm is closed.
    pub(crate) offload: Option<Box<DeviceHandle>>,
    /// Memory that the provider may touch for as long as the comm is open, since requests may be pending.
    kept: Vec<Box<dyn Send>>,
    pub(crate) transport: Arc<Shared>,
}

impl<C: Comm + ?Sized> Connection<C> {
    pub(crate) fn new(transport: &Arc<Shared>, setup: &Setup, comm: Box<C>) -> Self {
        let (own_mrs, user_mrs, kept) = Default::default();
        Self {
            setup: setup.clone(),
            comm: Some(comm),
            own_mrs,
            user_mrs,
            offload: None,
            kept,
            transport: transport.clone(),
        }
    }

    pub(crate) fn comm(&mut self) -> &mut C {
        self.comm.as_mut().expect("a released connection is not used")
    }

    /// Keeps `value` alive until after the comm is closed.
    pub(crate) fn keep(&mut self, value: impl Send + 'static) {
        self.kept.push(Box::new(value));
    }

    /// Allocates and registers zeroed host memory, which is kept until after the comm is closed.
    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<(Arc<dyn ringlab_base::os::Mapping>, Mr)> {
        let mapping = self.transport.context.os().memory.allocate(bytes);
        let mapping = mapping.map_err(|error| Error::system(format_args!("allocating {bytes} bytes"), error))?;
        self.keep(mapping.clone());
        let buffer = Buffer { address: mapping.bytes().expose_provenance().get(), bytes };
        // SAFETY: the buffer is host memory, and the connection keeps it alive.
        Ok((mapping, unsafe { self.register(buffer, None) }?))
    }

    /// Registers the connection's own memory: as GPU memory by the method in `by`, or else as host memory.
    ///
    /// # Safety
    /// The memory is of the kind that `by` says, and stays allocated until the connection is released.
    pub(crate) unsafe fn register(&mut self, buffer: Buffer, by: Option<(&Gpu, RegistrationMethod)>) -> Result<Mr> {
        // SAFETY: the caller vouches for the memory.
        let mr = unsafe {
            match by {
                Some((gpu, method)) => self.register_gpu(buffer, gpu, method),
                None => self.comm().register(buffer, MemoryKind::Host),
            }
        };
        let mr = mr.map_err(|error| self.setup.blame("net.regMr", error))?;
        self.own_mrs.push(mr);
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
    /// The memory belongs to `gpu`, and stays allocated until it is deregistered.
    pub(crate) unsafe fn register_gpu(&mut self, buffer: Buffer, gpu: &Gpu, method: RegistrationMethod) -> Result<Mr> {
        // SAFETY: the caller vouches for the memory, and the export is of that memory.
        let mr = method.register(gpu, buffer, |dma_buf| unsafe {
            match dma_buf {
                Some(dma_buf) => self.comm().register_dma_buf(buffer, MemoryKind::Device, dma_buf),
                None => self.comm().register(buffer, MemoryKind::Device),
            }
        });
        mr.inspect(|_| self.transport.record_path(method.path()))
    }

    /// Deregisters a user's buffer, if it is registered here. No request may be using it.
    pub(crate) fn deregister_user_buffer(&mut self, number: u64) -> Result<()> {
        let Some(position) = self.user_mrs.iter().position(|&(known, _)| known == number) else { return Ok(()) };
        self.user_mrs.remove(position).1.map_or(Ok(()), |mr| self.deregister(mr))
    }

    pub(crate) fn deregister(&mut self, mr: Mr) -> Result<()> {
        // SAFETY: each registration is passed here once, when it is idle or when nothing is tested any more.
        unsafe { self.comm().deregister(mr) }.map_err(|error| self.setup.blame("net.deregMr", error))
    }

    /// Deregisters the user buffers, then the connection's own memory, and closes the comm. Every step runs even after
    /// a failure, and the first failure is returned.
    pub(crate) fn release(&mut self) -> Result<()> {
        let user_mrs = std::mem::take(&mut self.user_mrs).into_iter().filter_map(|(_, mr)| mr);
        let all = user_mrs.chain(std::mem::take(&mut self.own_mrs));
        let deregistered = all.map(|mr| self.deregister(mr)).fold(Ok(()), Result::and);
        let closed = self.comm.take().map_or(Ok(()), |comm| comm.close());
        deregistered.and(closed.map_err(|error| self.setup.blame("net.close", error)))
    }
}

impl<C: Comm + ?Sized> Drop for Connection<C> {
    fn drop(&mut self) {
        let outcome = self.release();
        self.transport.warn_if_failed(outcome);
    }
}
