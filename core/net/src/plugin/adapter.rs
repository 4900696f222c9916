//! An `ncclNet` table behind the seam.
//!
//! Each unsafe block here makes a raw call. The table is an `ncclNet` that the session has initialised. The comm is
//! live, because closing consumes the value that holds it. The seam's caller guarantees the rest.

use std::ffi::c_int;
use std::num::NonZeroUsize;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use ringlab_base::{Context, Result};

use super::abi::{self, CommConfig, OPTIONAL_COMPLETION, Pointer, Slot};
use super::raw::{Array, Failure, Outcome, Session, Table};
use super::{Plugin, PluginComm};
use crate::seam::{
    Attributes, Buffer, Comm, Completion, DeviceHandle, InitConfig, ListenComm, ListenHandle, Load, Mr, Net, Offload,
    Part, Properties, Provider, RecvComm, Request, SendComm,
};

impl Provider for Plugin {
    fn name(&self) -> &str {
        &self.name
    }

    fn init(&self, context: &Context, config: &InitConfig) -> Result<Box<dyn Net>> {
        let (comm_id, config) = (config.comm_id, CommConfig { traffic_class: config.traffic_class.unwrap_or(-1) });
        // SAFETY: the table is an `ncclNet`.
        let session = Session::start(&self.table, context, || unsafe { self.table.init_net(comm_id, config) })?;
        Ok(Box::new(PluginNet { session, config }))
    }
}

impl Request {
    /// The request that a plugin gave, unless it is null.
    pub fn from_pointer(pointer: Pointer) -> Option<Self> {
        NonZeroUsize::new(pointer.expose_provenance()).map(Self)
    }

    /// The plugin's own pointer for this request.
    pub fn pointer(self) -> Pointer {
        ptr::with_exposed_provenance_mut(self.0.get())
    }
}

struct PluginNet {
    session: Arc<Session>,
    config: CommConfig,
}

impl Net for PluginNet {
    fn devices(&self) -> Result<usize> {
        // SAFETY: see the module.
        Ok(unsafe { self.session.table().devices() }?)
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        // SAFETY: see the module.
        Ok(unsafe { self.session.table().properties(device) }?)
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        Ok(NetComm::listen(&self.session, device, handle)?)
    }

    fn connect(
        &self,
        device: usize,
        handle: &mut ListenHandle,
        offload: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>> {
        let mut lent = LentHandle::default();
        let (table, own, mut comm) = (self.session.table(), (self.session.context(), self.config), null_mut());
        // SAFETY: see the module.
        let outcome = with_device_handle(offload, &mut lent, |raw_handle| unsafe {
            table.connect(own, device, handle.as_mut_ptr(), &mut comm, raw_handle)
        });
        // SAFETY: the plugin has just made this comm.
        let end =
            (!comm.is_null()).then(|| unsafe { NetComm::new(&self.session, comm, Slot::CloseSend) }.keeping(lent));
        if let Err(failure) = outcome {
            // The first failure is the one to report.
            let _ = end.map(Comm::close);
            return Err(failure.into());
        }
        Ok(end.map(|end| end as _))
    }

    fn takes_attributes(&self) -> bool {
        self.session.table().has(Slot::SetNetAttr)
    }

    fn set_attributes(&self, &Attributes { send, recv, op, algo, proto }: &Attributes) -> Result<()> {
        let block = |load: Load| {
            [load.max_concurrent_peers, load.min_concurrent_peers, load.max_flows_per_peer, load.min_flows_per_peer]
        };
        if self.takes_attributes() {
            let attributes = abi::Attributes { send: block(send), recv: block(recv), op, algo, proto };
            // SAFETY: see the module.
            unsafe { self.session.table().set_attributes(self.session.context(), attributes) }?;
        }
        Ok(())
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        self.session.finalize()
    }
}

/// Passes a device handle to `call` in its C form. A plugin may fill in that handle, or point at one of its own.
fn with_device_handle(
    offload: Option<&mut DeviceHandle>,
    lent: &mut LentHandle,
    call: impl FnOnce(*mut *mut abi::DeviceHandle) -> Outcome,
) -> Outcome {
    let Some(own) = offload else { return call(&mut null_mut()) };
    let raw_handle = &mut **lent.0.get_or_insert_default();
    *raw_handle = abi::DeviceHandle {
        net_device_type: own.offload.kind,
        net_device_version: own.offload.version,
        handle: own.record.pointer().cast(),
        size: own.record.bytes,
        needs_proxy_progress: own.needs_proxy_progress.into(),
    };
    let mut pointer = &raw mut *raw_handle;
    call(&mut pointer)?;
    // SAFETY: the pointer is null, or points at `raw_handle` or at the plugin's own handle.
    if let Some(given) = unsafe { pointer.as_ref() } {
        *own = DeviceHandle {
            offload: Offload { kind: given.net_device_type, version: given.net_device_version },
            record: Buffer { address: given.handle.expose_provenance(), bytes: given.size },
            needs_proxy_progress: given.needs_proxy_progress != 0,
        };
    }
    Ok(())
}

/// The C form of a device handle. A plugin may keep its address, so it stays in place until the comm is closed.
#[derive(Default)]
struct LentHandle(Option<Box<abi::DeviceHandle>>);

// SAFETY: only the plugin follows the pointer in the handle, and the contract lets any thread use a comm.
unsafe impl Send for LentHandle {}

/// A listen, send or receive comm of a net plugin.
type NetComm = PluginComm<CommState>;

#[derive(Default)]
struct CommState {
    /// The number of parts in the largest request so far.
    parts_max: usize,
    device_handle: LentHandle,
}

impl NetComm {
    fn keeping(mut self: Box<Self>, device_handle: LentHandle) -> Box<Self> {
        self.parts().2.device_handle = device_handle;
        self
    }

    /// The table and the comm, for a request of so many parts.
    fn for_request(&mut self, parts: usize) -> (&Table, Pointer) {
        let (table, comm, CommState { parts_max, .. }) = self.parts();
        *parts_max = parts.max(*parts_max);
        (table, comm)
    }
}

fn preset(completion: Completion) -> Pointer {
    if completion == Completion::Optional { OPTIONAL_COMPLETION } else { null_mut() }
}

impl ListenComm for NetComm {
    fn accept(&mut self, offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        let ((table, listener, CommState { device_handle, .. }), mut comm) = (self.parts(), null_mut());
        // SAFETY: see the module.
        with_device_handle(offload, device_handle, |raw_handle| unsafe {
            table.accept(listener, &mut comm, raw_handle)
        })?;
        if comm.is_null() {
            return Ok(None);
        }
        let lent = std::mem::take(device_handle);
        // SAFETY: the plugin has just made this comm.
        Ok(Some(unsafe { Self::new(self.session(), comm, Slot::CloseRecv) }.keeping(lent)))
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.end()
    }
}

impl Comm for NetComm {
    unsafe fn device_mr(&mut self, mr: Mr) -> Result<Option<Mr>> {
        let table = self.table();
        // SAFETY: see the module.
        Ok(table.has(Slot::GetDeviceMr).then(|| unsafe { table.device_mr(self.pointer(), mr) }).transpose()?)
    }

    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        let ((table, _, &mut CommState { parts_max, .. }), mut done) = (self.parts(), 0);
        // Some plugins write the sizes without checking for null.
        let mut reported = Array::<c_int>::from_elem(0, parts_max.max(1));
        // SAFETY: see the module. No request of this comm has more parts than there are sizes.
        unsafe { table.test(request.pointer(), &mut done, reported.as_mut_ptr()) }?;
        if done != 0 {
            for (size, &given) in sizes.into_iter().flatten().zip(&reported) {
                *size = given.try_into().map_err(|_| Failure::gave(Slot::Test, format_args!("the size {given}")))?;
            }
        }
        Ok(done != 0)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.end()
    }
}

impl SendComm for NetComm {
    unsafe fn isend(&mut self, part: Part, completion: Completion) -> Result<Option<Request>> {
        let mut request = preset(completion);
        // SAFETY: see the module.
        unsafe { self.table().isend(self.pointer(), part, &mut request) }?;
        Ok(Request::from_pointer(request))
    }
}

impl RecvComm for NetComm {
    unsafe fn irecv(&mut self, parts: &[Part], completion: Completion) -> Result<Option<Request>> {
        let mut request = preset(completion);
        let (table, comm) = self.for_request(parts.len());
        // SAFETY: see the module.
        unsafe { table.irecv(comm, parts, &mut request) }?;
        Ok(Request::from_pointer(request))
    }

    unsafe fn iflush(&mut self, parts: &[Part]) -> Result<Option<Request>> {
        let mut request = null_mut();
        let (table, comm) = self.for_request(parts.len());
        // SAFETY: see the module.
        unsafe { table.iflush(comm, parts, &mut request) }?;
        Ok(Request::from_pointer(request))
    }

    unsafe fn irecv_consumed(&mut self, parts: usize, request: Request) -> Result<()> {
        if self.table().has(Slot::IrecvConsumed) {
            // SAFETY: see the module.
            unsafe { self.table().irecv_consumed(self.pointer(), parts, request.pointer()) }?;
        }
        Ok(())
    }
}
