//! An `ncclCollNet` table behind the seam.
//!
//! Each unsafe block here makes a raw call. The table is an `ncclCollNet` that the session has initialised. The comm is
//! live, because closing consumes the value that holds it. The seam's caller guarantees the rest.

use std::sync::Arc;

use ringlab_base::{Context, Result};
use ringlab_net::plugin::PluginComm;
use ringlab_net::plugin::abi::Slot;
use ringlab_net::plugin::raw::Session;
use ringlab_reduce::{DataType, ReduceOp};

use super::{CollNetPlugin, raw};
use crate::seam::{
    CollComm, CollNet, Connect, ListenComm, ListenHandle, Properties, Provider, Reduction, Region, Request, Window,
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
        Ok(<PluginComm>::listen(&self.0, device, handle)?)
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

    fn finalize(self: Box<Self>) -> Result<()> {
        // A table with no device may leave every other slot null.
        let has_finalize = self.0.table().has(Slot::Finalize);
        self.0.finalize().or_else(|error| if has_finalize { Err(error) } else { Ok(()) })
    }
}

impl ListenComm for PluginComm {
    fn connect(self: Box<Self>, handles: &[ListenHandle], rank: usize) -> Box<dyn Connect> {
        Box::new(ConnectJob { listener: *self, handles: handles.to_vec(), rank })
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.end()
    }
}

struct ConnectJob {
    listener: PluginComm,
    handles: Vec<ListenHandle>,
    rank: usize,
}

impl Connect for ConnectJob {
    fn blocks(&self) -> bool {
        true
    }

    fn advance(&mut self) -> Result<Option<Box<dyn CollComm>>> {
        let listener = &self.listener;
        let mut handles: Vec<_> = self.handles.iter_mut().map(|handle| handle.as_mut_ptr()).collect();
        // SAFETY: see the module.
        unsafe {
            let comm = raw::connect(listener.table(), &mut handles, self.rank, listener.pointer())?;
            Ok(Some(<PluginComm>::new(listener.session(), comm, Slot::CloseColl)))
        }
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.listener.end()
    }
}

impl CollComm for PluginComm {
    unsafe fn iallreduce(&mut self, send: Region, recv: Region, reduction: Reduction) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::iallreduce(self.table(), self.pointer(), send, recv, reduction) }?)
    }

    unsafe fn iallgather(&mut self, send: Region, recv: &[Region], window: Window) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::iallgather(self.table(), self.pointer(), send, recv, window) }?)
    }

    unsafe fn ireducescatter(
        &mut self,
        send: &[Region],
        recv: Region,
        window: Window,
        reduction: Reduction,
    ) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::ireducescatter(self.table(), self.pointer(), send, recv, window, reduction) }?)
    }

    unsafe fn iflush(&mut self, region: Region) -> Result<Option<Request>> {
        // SAFETY: see the module.
        Ok(unsafe { raw::iflush(self.table(), self.pointer(), region) }?)
    }

    unsafe fn test(&mut self, request: Request) -> Result<bool> {
        let (mut done, mut size) = (0, 0);
        // SAFETY: see the module.
        unsafe { self.table().test(request.pointer(), &mut done, &raw mut size) }?;
        Ok(done != 0)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.end()
    }
}
