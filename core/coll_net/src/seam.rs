//! The CollNet seam: `ncclCollNet_v12_t`, with a trait for each kind of object that the C interface passes as `void *`.
//!
//! Only a [`Connect`] job may block. Where C says "try again" with a null request, a method returns `Ok(None)`. A slot
//! that a plugin may lack has a default here. Each object is closed by a call that consumes it and returns a result; to
//! drop one instead may leak it.

use ringlab_base::{Context, Error, ErrorKind, Result};
pub use ringlab_net::seam::{
    Buffer, DmaBuf, HANDLE_BYTES, ListenHandle, MemoryKind, MemorySupport, Mr, Properties, Registrar, Request,
};
use ringlab_reduce::{DataType, ReduceOp};

/// A plugin's CollNet side.
pub trait Provider: Send + Sync {
    /// The name in logs.
    fn name(&self) -> &str;

    /// Starts the provider for one communicator. `comm_id` is the same on every rank. A failure turns off CollNet only.
    fn init(&self, context: &Context, comm_id: u64) -> Result<Box<dyn CollNet>>;
}

/// A provider's context for one communicator.
pub trait CollNet: Send + Sync {
    /// How many devices there are. With none, only [`CollNet::finalize`] may follow.
    fn devices(&self) -> Result<usize>;

    /// Describes a device.
    fn properties(&self, device: usize) -> Result<Properties>;

    /// Starts to listen, and fills in the handle that every member of the group needs.
    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>>;

    /// Whether the network can reduce this type in this way: `reduceSupport`. `op` is sum, prod, max or min.
    fn supports(&self, datatype: DataType, op: ReduceOp) -> Result<bool>;

    /// Whether the provider's comms have [`CollComm::iallgather`] and [`CollComm::ireducescatter`], which came with v8.
    fn has_windows(&self) -> bool;

    /// Ends the context, which is gone even if the call fails. Every comm is closed by now. An abandoned [`Connect`]
    /// job delays this call.
    fn finalize(self: Box<Self>) -> Result<()>;
}

/// A member of a group that is not formed yet.
pub trait ListenComm: Send {
    /// Makes the job that forms the group, and hands the listener to it. `handles` has every member's handle, in rank
    /// order.
    fn connect(self: Box<Self>, handles: &[ListenHandle], rank: usize) -> Box<dyn Connect>;

    /// `closeListen`: stops listening. The listener is gone even if the call fails.
    fn close(self: Box<Self>) -> Result<()>;
}

/// A job that makes the one call of `connect`. The job owns all that it needs, so it may outlive its communicator.
///
/// A driver moves a job that [blocks](Connect::blocks) to a thread of its own, and may abandon it there. That thread
/// then closes whatever the job returns.
pub trait Connect: Send {
    /// Whether [`Connect::advance`] waits for the other members, as a C plugin's does.
    fn blocks(&self) -> bool;

    /// Gives the comm once the group exists. A job that blocks never gives `None`. A comm or an error ends the job.
    fn advance(&mut self) -> Result<Option<Box<dyn CollComm>>>;

    /// Closes the listener, whether the job succeeded, failed or never ended: `closeListen`. The comm outlives the
    /// listener.
    fn close(self: Box<Self>) -> Result<()>;
}

/// One member's end of a group. All members start the same collectives in the same order.
pub trait CollComm: Registrar {
    /// Starts to reduce every member's `send` into every member's `recv`. The two regions hold the same whole number of
    /// elements.
    ///
    /// # Safety
    /// Each region's registration covers its buffer. The buffers are left to the provider until the request is done or
    /// the comm is closed.
    unsafe fn iallreduce(&mut self, send: Region, recv: Region, reduction: Reduction) -> Result<Option<Request>>;

    /// Starts to gather a window of the members' shares into `recv`, whose parts are `window.bytes` long in all.
    ///
    /// `send` holds the [piece](Window::piece) of this member's share that lies in the window. If that piece is empty,
    /// the call is still made, and the address means nothing.
    ///
    /// # Safety
    /// As [`CollComm::iallreduce`].
    unsafe fn iallgather(&mut self, _send: Region, _recv: &[Region], _window: Window) -> Result<Option<Request>> {
        Err(absent("iallgather"))
    }

    /// Starts to reduce a window, which each member gives in `send`. `recv` gets this member's piece of the result.
    ///
    /// # Safety
    /// As [`CollComm::iallreduce`].
    unsafe fn ireducescatter(
        &mut self,
        _send: &[Region],
        _recv: Region,
        _window: Window,
        _reduction: Reduction,
    ) -> Result<Option<Request>> {
        Err(absent("ireducescatter"))
    }

    /// Makes received data visible to the GPU. `None` means that the data is already visible, so the call is not
    /// retried.
    ///
    /// # Safety
    /// The region's registration covers its buffer.
    unsafe fn iflush(&mut self, region: Region) -> Result<Option<Request>>;

    /// Whether a request is done. Completion is reported only once. A provider may do all its work here.
    ///
    /// # Safety
    /// `request` is this comm's, and has not been reported done.
    unsafe fn test(&mut self, request: Request) -> Result<bool>;

    /// `closeColl`: closes the comm, which is gone even if the call fails. Requests may still be pending, but no
    /// registration may remain.
    fn close(self: Box<Self>) -> Result<()>;
}

/// A buffer with the registration that covers it: `ncclNetSGE_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// The bytes.
    pub buffer: Buffer,
    /// The registration.
    pub mr: Mr,
}

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// The type of an element.
    pub datatype: DataType,
    /// Sum, prod, max or min.
    pub op: ReduceOp,
}

/// A range of all members' shares, laid end to end in rank order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The size of one share.
    pub bytes_per_rank: usize,
    /// Where the range starts.
    pub offset: usize,
    /// The length of the range.
    pub bytes: usize,
}

impl Window {
    /// The part of a member's share that lies in the window, counted from the window's start. It may be empty.
    pub fn piece(self, rank: usize) -> std::ops::Range<usize> {
        let edge = |rank: usize| (rank * self.bytes_per_rank).saturating_sub(self.offset).min(self.bytes);
        edge(rank)..edge(rank + 1)
    }
}

fn absent(call: &str) -> Error {
    Error::new(ErrorKind::Internal, format_args!("the CollNet provider has no {call}"))
}
