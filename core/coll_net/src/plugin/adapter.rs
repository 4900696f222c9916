//! An `ncclCollNet` table behind the seam.
//!
//! Each unsafe block here makes a raw call. Its table is an `ncclCollNet` that the session has initialised, its comm is
//! live because closing consumes the value that holds it, and the seam's caller answers for the rest.

use std::sync::Arc;

use ringlab_base::{Context, Result};
use ringlab_net::plugin::abi::{Pointer, Slot};
use ringlab_net::plugin::raw::Session;
use ringlab_reduce::{DataType, ReduceOp};

use super::{CollNetPlugin, raw};
use crate::seam::{
    Buffer, CollComm, CollNet, Connect, DmaBuf, ListenComm, ListenHandle, MemoryKind, Mr, Properties, Provider,
    Reduction, Region, Request, Window,
};

impl Provider for CollNetPlugin {
    fn name(&self) -> &str {
        &self.name
    }

    fn init(&self, context: &Context, comm_id: u64) -> Result<Box<dyn CollNet>> {
        // SAFETY: the table is an `ncclCollNet`.
        let session = Session::start(&self.table, context, || unsafe { raw::init(&self.table, comm_id) })?;
        Ok(Box::new(PluginCollNet(session)))
    }
}

struct PluginCollNet(Arc<Session>);

impl CollNet for PluginCollNet {
    fn devices(&self) -> Result<usize> {
        // SAFETY: see the module.
        Ok(unsafe { self.0.table().devices() }?)
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        // SAFETY: see the module.
        Ok(unsafe { self.0.table().properties(device) }?)
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        // SAFETY: see the module.
        let comm = unsafe { self.0.table().listen(self.0.context(), device, handle.as_mut_ptr()) }?;
        Ok(Box::new(End { session: self.0.clone(), comm }))
    }

    fn supports(&self, datatype: DataType, op: ReduceOp) -> Result<bool> {
        let mut answer = 0;
        // SAFETY: see the module.
        unsafe { raw::reduce_support(self.0.table(), Reduction { datatype, op }, &mut answer) }?;
        Ok(answer != 0)
    }

    fn has_windows(&self) -> bool {
        self.0.table().has(Slot::Iallgather) && self.0.table().has(Slot::Ireducescatter)
    }

    fn make_virtual_device(&self, members: &[i32]) -> Result<usize> {
        // SAFETY: see the module.
        Ok(unsafe { self.0.table().make_virtual_device(members) }?)
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        // A table with no device may leave every other slot null.
        let has_finalize = self.0.table().has(Slot::Finalize);
        self.0.finalize().or_else(|error| if has_finalize { Err(error) } else { Ok(()) })
    }
}

/// A listen comm or a collective comm.
struct End {
    session: Arc<Session>,
    comm: Pointer,
}

// SAFETY: the contract lets any thread use a comm.
unsafe impl Send for End {}

impl End {
    fn close(self, closer: Slot) -> Result<()> {
        // SAFETY: see the module.
        Ok(unsafe { self.session.table().close(closer, self.comm) }?)
    }
}

impl ListenComm for End {
    fn connect(self: Box<Self>, handles: &[ListenHandle], rank: usize) -> Box<dyn Connect> {
        Box::new(Job { listener: *self, handles: handles.to_vec(), rank })
    }

    fn close(self: Box<Self>) -> Result<()> {
        End::close(*self, Slot::CloseListen)
    }
}

struct Job {
    listener: End,
    handles: Vec<ListenHandle>,
    rank: usize,
}

impl Connect for Job {
    fn blocks(&self) -> bool {
        true
    }

    fn advance(&mut self) -> Result<Option<Box<dyn CollComm>>> {
        let End { session, comm: listener } = &self.listener;
        let mut handles: Vec<_> = self.handles.iter_mut().map(|handle| handle.as_mut_ptr()).collect();
        // SAFETY: see the module.
        let comm = unsafe { raw::connect(session.table(), &mut handles, self.rank, *listener) }?;
        Ok(Some(Box::new(End { session: session.clone(), comm })))
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.listener.close(Slot::CloseListen)
    }
}

impl CollComm for End {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        // SAFETY: see the module.
        Ok(unsafe { self.session.table().register(self.comm, buffer, kind) }?)
    }

    unsafe fn register_dma_buf(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: DmaBuf) -> Result<Mr> {
        // SAFETY: see the module.
        Ok(unsafe { self.session.table().register_dma_buf(self.comm, buffer, kind, dma_buf) }?)
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        // SAFETY: see the module.
        Ok(unsafe { self.session.table().deregister(self.comm, mr) }?)
    }

    unsafe fn iallreduce(&mut self, send: Region, recv: Region, reduction: Reduction) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::iallreduce(self.session.table(), self.comm, send, recv, reduction) }?)
    }

    unsafe fn iallgather(&mut self, send: Region, recv: &[Region], window: Window) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::iallgather(self.session.table(), self.comm, send, recv, window) }?)
    }

    unsafe fn ireducescatter(
        &mut self,
        send: &[Region],
        recv: Region,
        window: Window,
        reduction: Reduction,
    ) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::ireducescatter(self.session.table(), self.comm, send, recv, window, reduction) }?)
    }

    unsafe fn iflush(&mut self, region: Region) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::iflush(self.session.table(), self.comm, region) }?)
    }

    unsafe fn test(&mut self, request: Request) -> Result<bool> {
        let (mut done, mut size) = (0, 0);
        // SAFETY: see the module.
        unsafe { self.session.table().test(request.pointer(), &mut done, &raw mut size) }?;
        Ok(done != 0)
    }

    fn close(self: Box<Self>) -> Result<()> {
        End::close(*self, Slot::CloseColl)
    }
}
