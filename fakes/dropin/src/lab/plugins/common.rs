//! The functions that both tables have. `COLL` chooses CollNet's.

use std::any::Any;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_net::plugin::abi::{self, Logger, Pointer, Status, VirtualDevice};
use ringlab_net::seam::{Buffer, DmaBuf, ListenHandle, MemoryKind, Mr, Properties, Registrar};

use super::boundary::{Outcome, breach, required, serve, size};
use super::coll_net::Listener;
use super::handles::Handle;
use crate::lab::OpenLab;

/// Where a listen handle has its lab's stamp, which is after what the fakes write.
const STAMP: std::ops::Range<usize> = 32..48;

/// `int` or `size_t`.
pub(super) trait Size: TryInto<usize> + Display + Copy + Any {}

impl Size for c_int {}
impl Size for usize {}

macro_rules! named {
    ($coll:ident, $slot:literal) => {
        if $coll { concat!("coll_net.", $slot) } else { concat!("net.", $slot) }
    };
}

pub(super) fn buffer(data: Pointer, bytes: usize) -> Buffer {
    Buffer { address: data.expose_provenance(), bytes }
}

/// What marks the listen handles of a new lab and of no other: the lab's number, and then the process's.
pub(super) fn new_stamp() -> [u8; 16] {
    (u128::from(std::process::id()) << 64 | crate::lab::new_handle() as u128).to_le_bytes()
}

/// Whether a handle has the stamp of a lab that another process opened.
pub(super) fn is_from_another_process(handle: &ListenHandle) -> bool {
    let process = handle[STAMP].last_chunk().and_then(|&bytes| u32::try_from(u64::from_le_bytes(bytes)).ok());
    process.is_some_and(|process| process != 0 && process != std::process::id())
}

impl OpenLab {
    fn init(&self, is_coll_net: bool, has_finalize: bool, logger: Option<Logger>) -> Outcome<Handle> {
        let plugins = &self.plugins;
        *plugins.logger.lock() = logger;
        Ok(if is_coll_net {
            plugins.coll_contexts.give(plugins.coll_net.init_from_c(has_finalize)?)
        } else {
            plugins.net_contexts.give(plugins.net.init_from_c(has_finalize)?)
        })
    }

    /// Checks that `listen` has filled in a handle in this lab.
    pub(super) fn check_stamp(&self, handle: &ListenHandle) -> Outcome {
        match handle[STAMP] == self.plugins.stamp {
            true => Ok(()),
            false if is_from_another_process(handle) => Err(breach("a CollNet group must lie inside one process")),
            false => Err(breach("the handle did not come from listen in this lab")),
        }
    }

    fn on_registrar<T>(
        &self,
        is_coll_net: bool,
        comm: Handle,
        body: impl FnOnce(&mut dyn Registrar) -> Result<T>,
    ) -> Outcome<T> {
        if is_coll_net {
            self.plugins.coll_comms.with(comm, |member| Ok(body(&mut *member.comm)?))
        } else {
            self.plugins.net_comms.with(comm, |endpoint| Ok(body(endpoint.comm())?))
        }
    }
}

/// `init` before v11. From v10 a net plugin also gets a profiler, which is not used.
pub(super) extern "C" fn init_v6<const COLL: bool>(logger: Option<Logger>) -> Status {
    serve(named!(COLL, "init"), &[], |lab| lab.init(COLL, false, logger).map(drop))
}

pub(super) extern "C" fn net_init_v11(
    context: Option<&mut Handle>,
    id: u64,
    config: Option<&abi::CommConfig>,
    logger: Option<Logger>,
) -> Status {
    let traffic_class = config.map_or(-1, |config| config.traffic_class);
    serve("net.init", &[("commId", &id), ("trafficClass", &traffic_class)], |lab| {
        let context = required(context, "ctx")?;
        lab.init(false, true, logger).map(|handle| *context = handle)
    })
}

pub(super) extern "C" fn coll_init_v11(context: Option<&mut Handle>, id: u64, logger: Option<Logger>) -> Status {
    serve("coll_net.init", &[("commId", &id)], |lab| {
        let context = required(context, "ctx")?;
        lab.init(true, true, logger).map(|handle| *context = handle)
    })
}

pub(super) extern "C" fn finalize<const COLL: bool>(context: Handle) -> Status {
    serve(named!(COLL, "finalize"), &[], |lab| {
        let (net, coll) = (&lab.plugins.net_contexts, &lab.plugins.coll_contexts);
        Ok(if COLL { coll.take(context)?.finalize() } else { net.take(context)?.finalize() }?)
    })
}

/// Runs the same code on a context of either plugin.
macro_rules! on_context {
    ($lab:ident, $coll:ident, $given:expr, |$context:ident| $on_net:expr, $on_coll_net:expr) => {{
        let (net, coll) = (&$lab.plugins.net_contexts, &$lab.plugins.coll_contexts);
        match $coll {
            false => net.with(net.or_newest($given)?, |$context| Ok($on_net)),
            true => coll.with(coll.or_newest($given)?, |$context| Ok($on_coll_net)),
        }
    }};
}

pub(super) extern "C" fn devices<const COLL: bool>(count: Option<&mut c_int>) -> Status {
    serve(named!(COLL, "devices"), &[], |lab| {
        let count = required(count, "ndev")?;
        on_context!(lab, COLL, None, |context| context.devices()?, context.devices()?).map(|it| *count = it as c_int)
    })
}

/// `getProperties`. `FLAGS` and `MEMBERS` select a layout of which the structure of `VERSION` is a prefix.
pub(super) unsafe extern "C" fn properties<
    const COLL: bool,
    const VERSION: u32,
    const FLAGS: usize,
    const MEMBERS: usize,
>(
    device: c_int,
    out: *mut u8,
) -> Status {
    serve(named!(COLL, "getProperties"), &[("dev", &device)], |lab| {
        let (device, out) = (size(device, "dev")?, required(std::ptr::NonNull::new(out), "props")?);
        let own = on_context!(lab, COLL, None, |context| context.properties(device)?, context.properties(device)?)?;
        let whole = lay_out::<FLAGS, MEMBERS>(&own);
        // SAFETY: the caller's structure is this version's, and so a prefix of `whole` of this length.
        unsafe { out.as_ptr().copy_from_nonoverlapping((&raw const whole).cast(), abi::properties_bytes(VERSION)) };
        Ok(())
    })
}

fn lay_out<const FLAGS: usize, const MEMBERS: usize>(own: &Properties) -> abi::Properties<FLAGS, MEMBERS> {
    let bit = |is_set: bool, bit: c_int| if is_set { bit } else { 0 };
    let memory = own.memory;
    abi::Properties {
        name: lasting(own.name.as_bytes()),
        pci_path: own.pci_path.as_ref().map_or(null(), |path| lasting(path.as_os_str().as_bytes())),
        guid: own.guid,
        ptr_support: abi::PTR_HOST | bit(memory.device, abi::PTR_CUDA) | bit(memory.dma_buf, abi::PTR_DMABUF),
        flags: std::array::from_fn(|index| [own.registration_is_global, own.force_flush][index].into()),
        speed: own.speed_mbps,
        port: own.port,
        latency: own.latency_us,
        max_comms: own.max_comms,
        max_recvs: own.max_recvs,
        net_device_type: own.offload.kind,
        net_device_version: own.offload.version,
        v_props: VirtualDevice {
            ndevs: own.members.len().min(MEMBERS) as c_int,
            devs: std::array::from_fn(|index| own.members.get(index).copied().unwrap_or(0)),
        },
        max_p2p_bytes: own.max_p2p_bytes,
        max_coll_bytes: own.max_coll_bytes,
        max_multi_request_size: own.max_multi_request_size,
        rail_id: own.rail_id,
        plane_id: own.plane_id,
    }
}

pub(super) extern "C" fn make_virtual_device<const COLL: bool, const MEMBERS: usize>(
    device: Option<&mut c_int>,
    given: Option<&VirtualDevice<MEMBERS>>,
) -> Status {
    serve(named!(COLL, "makeVDevice"), &[("ndevs", &given.map_or(0, |given| given.ndevs))], |lab| {
        let (device, VirtualDevice { ndevs, devs }) = (required(device, "d")?, required(given, "props")?);
        on_context!(lab, COLL, None, |_context| (), ())?;
        let members = usize::try_from(*ndevs).ok().and_then(|count| devs.get(..count)).filter(|it| !it.is_empty());
        let members = members.ok_or_else(|| breach(format_args!("ndevs is {ndevs}, and not from 1 to {MEMBERS}")))?;
        let members = members.iter().map(|&member| size(member, "a device")).collect::<Outcome<Vec<_>>>()?;
        let (net, coll_net) = (&lab.plugins.net, &lab.plugins.coll_net);
        let made = if COLL { coll_net.make_virtual_device(&members) } else { net.make_virtual_device(&members) };
        *device = made? as c_int;
        Ok(())
    })
}

/// A C string that lasts as long as the process, since a caller may keep a device's properties beyond its lab.
fn lasting(text: &[u8]) -> *const c_char {
    static TEXTS: Mutex<BTreeSet<Box<CStr>>> = Mutex::new(BTreeSet::new());
    let (text, mut texts) = (CString::new(text).unwrap_or_default(), TEXTS.lock());
    texts.insert(text.as_c_str().into());
    texts.get(text.as_c_str()).map_or(null(), |kept| kept.as_ptr())
}

fn listen<const COLL: bool>(
    given: Option<Handle>,
    device: c_int,
    handle: Option<&mut ListenHandle>,
    listener: Option<&mut Handle>,
) -> Status {
    serve(named!(COLL, "listen"), &[("dev", &device)], |lab| {
        let (device, handle, listener) =
            (size(device, "dev")?, required(handle, "handle")?, required(listener, "listenComm")?);
        *listener = on_context!(
            lab,
            COLL,
            given,
            |context| lab.plugins.net_listeners.give(context.listen(device, handle)?),
            lab.plugins.coll_listeners.give(Listener::new(context.listen(device, handle)?))
        )?;
        handle[STAMP].copy_from_slice(&lab.plugins.stamp);
        Ok(())
    })
}

pub(super) extern "C" fn listen_v6<const COLL: bool>(
    device: c_int,
    handle: Option<&mut ListenHandle>,
    listener: Option<&mut Handle>,
) -> Status {
    listen::<COLL>(None, device, handle, listener)
}

pub(super) extern "C" fn listen_v11<const COLL: bool>(
    context: Handle,
    device: c_int,
    handle: Option<&mut ListenHandle>,
    listener: Option<&mut Handle>,
) -> Status {
    listen::<COLL>(Some(context), device, handle, listener)
}

fn memory(data: Pointer, bytes: impl Size, kind: c_int) -> Outcome<(Buffer, MemoryKind)> {
    let buffer = buffer(data, size(bytes, "size")?);
    match kind {
        _ if data.is_null() => Err(breach("data is null")),
        abi::PTR_HOST => Ok((buffer, MemoryKind::Host)),
        abi::PTR_CUDA => Ok((buffer, MemoryKind::Device)),
        _ => Err(breach(format_args!("the type {kind} is neither NCCL_PTR_HOST nor NCCL_PTR_CUDA"))),
    }
}

pub(super) unsafe extern "C" fn register<const COLL: bool, S: Size>(
    comm: Handle,
    data: Pointer,
    bytes: S,
    kind: c_int,
    mr: Option<&mut Handle>,
) -> Status {
    serve(named!(COLL, "regMr"), &[("data", &data), ("size", &bytes), ("type", &kind)], |lab| {
        let ((buffer, kind), mr) = (memory(data, bytes, kind)?, required(mr, "mhandle")?);
        // SAFETY: the caller keeps the memory until it deregisters it.
        lab.on_registrar(COLL, comm, |comm| unsafe { comm.register(buffer, kind) }).map(|made| *mr = made.0)
    })
}

pub(super) unsafe extern "C" fn register_dma_buf<const COLL: bool>(
    comm: Handle,
    data: Pointer,
    bytes: usize,
    kind: c_int,
    offset: u64,
    descriptor: c_int,
    mr: Option<&mut Handle>,
) -> Status {
    let arguments: [(_, &dyn Any); _] = [("data", &data), ("size", &bytes), ("type", &kind), ("offset", &offset)];
    serve(named!(COLL, "regMrDmaBuf"), &arguments, |lab| {
        let ((buffer, kind), mr) = (memory(data, bytes, kind)?, required(mr, "mhandle")?);
        let number = lab.fakes.started_rocm().and_then(|rocm| rocm.dma_buf_behind(descriptor));
        let descriptor = number.ok_or_else(|| breach(format_args!("descriptor {descriptor} is no open DMA-BUF")))?;
        // SAFETY: the caller keeps the memory until it deregisters it.
        let register =
            |comm: &mut dyn Registrar| unsafe { comm.register_dma_buf(buffer, kind, DmaBuf { descriptor, offset }) };
        lab.on_registrar(COLL, comm, register).map(|made| *mr = made.0)
    })
}

pub(super) extern "C" fn deregister<const COLL: bool>(comm: Handle, mr: Handle) -> Status {
    // SAFETY: the fakes check that a registration is live, here and whenever a request uses it.
    serve(named!(COLL, "deregMr"), &[], |lab| lab.on_registrar(COLL, comm, |comm| unsafe { comm.deregister(Mr(mr)) }))
}

/// `test`. A flush has no size, so `sizes` is left alone for one.
pub(super) unsafe extern "C" fn test<const COLL: bool>(
    request: Handle,
    done: Option<&mut c_int>,
    sizes: *mut c_int,
) -> Status {
    serve(named!(COLL, "test"), &[], |lab| {
        let done = required(done, "done")?;
        *done = 0;
        // SAFETY: the request is pending on this comm, and `sizes` has room for its parts.
        let finished = lab.test(request, |comm, request, sizes| unsafe {
            match COLL {
                false => lab.plugins.net_comms.with(comm, |endpoint| Ok(endpoint.comm().test(request, Some(sizes))?)),
                true => lab.plugins.coll_comms.with(comm, |member| Ok(member.comm.test(request)?)),
            }
        })?;
        *done = finished.is_some().into();
        for (index, bytes) in finished.into_iter().flatten().enumerate().filter(|_| !sizes.is_null()) {
            // SAFETY: the caller's array has an element for each part of the request.
            unsafe { sizes.add(index).write(bytes.try_into().unwrap_or(c_int::MAX)) };
        }
        Ok(())
    })
}
