//! The Net seam: `ncclNet_v12_t`, with a trait for each kind of object that the C interface passes as `void *`.
//!
//! No call blocks. Where C says "call again" with a null comm or request, a method returns `Ok(None)`. A slot that C
//! lets a plugin leave null has a default here. Each object is closed by a call that consumes it and returns a result;
//! to drop one instead may leak it. The profiler's handles are not passed.

mod types;

use ringlab_base::{Context, Error, ErrorKind, Result};
pub use types::{
    Attributes, Buffer, Completion, DeviceHandle, DmaBuf, HANDLE_BYTES, InitConfig, ListenHandle, Load, MemoryKind,
    MemorySupport, Mr, Offload, Part, Properties, REQUESTS_MAX, Request,
};

/// A plugin, or the built-in socket provider.
pub trait Provider: Send + Sync {
    /// The name by which `NCCL_NET` selects the provider.
    fn name(&self) -> &str;

    /// Starts the provider for one communicator. The call fails if there is no usable device.
    fn init(&self, context: &Context, config: &InitConfig) -> Result<Box<dyn Net>>;
}

/// A provider's context for one communicator. It is finalised after all its comms are closed.
pub trait Net: Send + Sync {
    /// How many devices there are: at least one.
    fn devices(&self) -> Result<usize>;

    /// Describes a device.
    fn properties(&self, device: usize) -> Result<Properties>;

    /// Starts to listen for one connection, and fills in the handle that its sender needs.
    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>>;

    /// Advances a connection. Every retry gets the same `handle` and `offload`, so progress may be kept in them.
    ///
    /// `offload` is `None` where the caller wants no device handle. An attempt that is never finished ends with
    /// [`Net::finalize`]. A comm that a C plugin set before it failed is closed by its binding.
    fn connect(
        &self,
        device: usize,
        handle: &mut ListenHandle,
        offload: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>>;

    /// Whether [`Net::set_attributes`] does anything.
    fn takes_attributes(&self) -> bool {
        false
    }

    /// Passes hints: `setNetAttr`. The core ignores the result.
    fn set_attributes(&self, _attributes: &Attributes) -> Result<()> {
        Ok(())
    }

    /// Ends the context, which is gone even if the call fails.
    fn finalize(self: Box<Self>) -> Result<()>;
}

/// The receiver's side of a connection that is not made yet.
pub trait ListenComm: Send {
    /// Advances the connection. The comm outlives the listener. `offload` is as in [`Net::connect`].
    fn accept(&mut self, offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>>;

    /// `closeListen`: stops listening, with or without a connection. The listener is gone even if the call fails.
    fn close(self: Box<Self>) -> Result<()>;
}

/// Registration, which NET's comms and CollNet's have in common. The defaults suit a provider of host memory alone.
pub trait Registrar: Send {
    /// Makes a buffer usable in this comm's transfers: `regMr`.
    ///
    /// # Safety
    /// The buffer is memory of that kind, and stays allocated until it is deregistered.
    unsafe fn register(&mut self, _buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        if kind == MemoryKind::Host { Ok(Mr::NULL) } else { Err(absent("way to GPU memory")) }
    }

    /// Registers a buffer through a DMA-BUF: `regMrDmaBuf`. A device that reports [`MemorySupport::dma_buf`] has this
    /// call.
    ///
    /// # Safety
    /// As [`Registrar::register`], and `dma_buf` is an export of that buffer.
    unsafe fn register_dma_buf(&mut self, _buffer: Buffer, _kind: MemoryKind, _dma_buf: DmaBuf) -> Result<Mr> {
        Err(absent("regMrDmaBuf"))
    }

    /// `deregMr`: ends a registration of either kind. The registration is gone even if the call fails.
    ///
    /// # Safety
    /// `mr` is a live registration of this comm. If a pending request uses `mr`, no request is tested again.
    unsafe fn deregister(&mut self, _mr: Mr) -> Result<()> {
        Ok(())
    }
}

/// The calls that the sending and the receiving comm both have.
pub trait Comm: Registrar {
    /// The form of a registration that device code uses: `getDeviceMr`. `None` if the provider has no such call.
    ///
    /// # Safety
    /// `mr` is a live registration of this comm.
    unsafe fn device_mr(&mut self, _mr: Mr) -> Result<Option<Mr>> {
        Ok(None)
    }

    /// Whether a request is done. Completion is reported only once, and the true size of each part is then written into
    /// `sizes`.
    ///
    /// A provider may do all its work here, and testing only the oldest request is enough.
    ///
    /// # Safety
    /// `request` is this comm's, and has not been reported done. `sizes` has an element for each of its parts.
    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool>;

    /// `closeSend` or `closeRecv`: closes the comm, which is gone even if the call fails. Requests may still be
    /// pending, but no registration may remain.
    fn close(self: Box<Self>) -> Result<()>;
}

/// The sender's end of a connection.
pub trait SendComm: Comm {
    /// Starts a send. Sends and receives pair up in the order of posting.
    ///
    /// # Safety
    /// The part's registration covers its buffer, which stays readable and unchanged until the request is done or the
    /// comm is closed.
    unsafe fn isend(&mut self, part: Part, completion: Completion) -> Result<Option<Request>>;
}

/// The receiver's end of a connection.
pub trait RecvComm: Comm {
    /// Starts a receive of 1 to `max_recvs` parts, all or none. It is done when each part has had its send.
    ///
    /// # Safety
    /// Each part's registration covers its buffer, which stays writable and is left to the provider until the request
    /// is done or the comm is closed.
    unsafe fn irecv(&mut self, parts: &[Part], completion: Completion) -> Result<Option<Request>>;

    /// Makes received data visible to the GPU. `None` means that the data is already visible, so the call is not
    /// retried.
    ///
    /// # Safety
    /// Each part's registration covers its buffer, which may be empty.
    unsafe fn iflush(&mut self, parts: &[Part]) -> Result<Option<Request>>;

    /// Says that the rank has drained a receive of `parts` parts: `irecvConsumed`.
    ///
    /// # Safety
    /// `request` is a receive of this comm that was reported done, and has not been passed here before.
    unsafe fn irecv_consumed(&mut self, _parts: usize, _request: Request) -> Result<()> {
        Ok(())
    }

    /// Whether the comm supports [`RecvComm::flag_next_receive`]. The C interface has no place for either call.
    fn writes_flags(&self) -> bool {
        false
    }

    /// Has the NIC write `value` to `flag` behind the data of the next receive that starts. A GPU that sees the value
    /// sees the data, with no flush.
    ///
    /// # Safety
    /// The part is an aligned 64-bit word of GPU memory, which its registration covers until the comm is closed.
    unsafe fn flag_next_receive(&mut self, _flag: Part, _value: u64) -> Result<()> {
        Err(absent("flush flag"))
    }
}

fn absent(call: &str) -> Error {
    Error::new(ErrorKind::Internal, format_args!("the net provider has no {call}"))
}
