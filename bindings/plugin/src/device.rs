//! Contexts and devices.

use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::LazyLock;

use ringlab_base::os::Os;
use ringlab_base::{Context, Result};
use ringlab_net::SocketProvider;
use ringlab_net::plugin::abi::{self, CommConfig, Logger, Pointer, Profiler, Status, VirtualDevice};
use ringlab_net::seam::{InitConfig, Net, Properties, Provider};

use crate::boundary::{self, INFO, LOGGER, give, misuse, non_negative, release, run, take};

/// The state of the calls that take no context. It is made once, because C keeps pointers to the devices' strings.
struct Shared {
    context: Context,
    net: Box<dyn Net>,
    devices: Vec<Device>,
}

struct Device {
    properties: Properties,
    name: CString,
    pci_path: Option<CString>,
}

static SHARED: LazyLock<Result<Shared>> = LazyLock::new(|| {
    let context = Context::new(Os::real());
    let net = SocketProvider.init(&context, &InitConfig::default())?;
    let describe = |device| {
        let properties = net.properties(device)?;
        boundary::log(INFO, format_args!("device {device} is {}", properties.name));
        let pci_path = properties.pci_path.as_ref().and_then(|path| CString::new(path.as_os_str().as_bytes()).ok());
        Ok(Device { name: CString::new(properties.name.as_str()).unwrap_or_default(), pci_path, properties })
    };
    let devices = (0..net.devices()?).map(describe).collect::<Result<_>>()?;
    Ok(Shared { context, net, devices })
});

fn shared() -> Result<&'static Shared> {
    SHARED.as_ref().map_err(Clone::clone)
}

/// A communicator's provider, or the process's if the context is null, as it is before v11.
///
/// # Safety
/// The context is null, or came from [`init_v11`] and is not finalised during `'a`.
pub(crate) unsafe fn net_of<'a>(context: Pointer) -> Result<&'a dyn Net> {
    // SAFETY: the caller's promise.
    match unsafe { context.cast::<Box<dyn Net>>().as_ref() } {
        Some(net) => Ok(&**net),
        None => Ok(&*shared()?.net),
    }
}

pub(crate) extern "C" fn init_v6(logger: Option<Logger>) -> Status {
    *LOGGER.lock() = logger;
    run("net.init", || shared().map(drop))
}

pub(crate) extern "C" fn init_v10(logger: Option<Logger>, _: Option<Profiler>) -> Status {
    init_v6(logger)
}

pub(crate) extern "C" fn init_v11(
    context: &mut Pointer,
    _comm_id: u64,
    _: *const CommConfig,
    logger: Option<Logger>,
    _: Option<Profiler>,
) -> Status {
    *LOGGER.lock() = logger;
    run("net.init", || SocketProvider.init(&shared()?.context, &InitConfig::default()).map(|net| *context = give(net)))
}

pub(crate) unsafe extern "C" fn finalize(context: Pointer) -> Status {
    // SAFETY: the context came from `init_v11`, and is finalised once.
    release("net.finalize", || unsafe { take::<Box<dyn Net>>(context) }?.finalize())
}

pub(crate) extern "C" fn devices(count: &mut c_int) -> Status {
    run("net.devices", || shared().map(|shared| *count = shared.devices.len() as c_int))
}

/// `getProperties`. `FLAGS` and `MEMBERS` select a layout of which the structure of `VERSION` is a prefix.
pub(crate) unsafe extern "C" fn properties<const VERSION: u32, const FLAGS: usize, const MEMBERS: usize>(
    index: c_int,
    out: *mut u8,
) -> Status {
    run("net.getProperties", || {
        let device =
            shared()?.devices.get(non_negative(index)?).ok_or_else(|| misuse(format_args!("no device {index}")))?;
        let own = &device.properties;
        let mut v_props = VirtualDevice { ndevs: 1, devs: [0; MEMBERS] };
        v_props.devs[0] = index;
        let whole = abi::Properties {
            name: device.name.as_ptr(),
            pci_path: device.pci_path.as_deref().map_or(ptr::null(), |path| path.as_ptr()),
            guid: own.guid,
            ptr_support: abi::PTR_HOST,
            flags: [0; FLAGS],
            speed: own.speed_mbps,
            port: own.port,
            latency: own.latency_us,
            max_comms: own.max_comms,
            max_recvs: own.max_recvs,
            net_device_type: own.offload.kind,
            net_device_version: own.offload.version,
            v_props,
            max_p2p_bytes: own.max_p2p_bytes,
            max_coll_bytes: own.max_coll_bytes,
            max_multi_request_size: own.max_multi_request_size,
            rail_id: own.rail_id,
            plane_id: own.plane_id,
        };
        // SAFETY: the caller's structure is this version's, and so a prefix of `whole` of this length.
        unsafe { out.copy_from_nonoverlapping((&raw const whole).cast(), abi::properties_bytes(VERSION)) };
        Ok(())
    })
}
