//! The devices that this process sees, once the driver has started.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::layout::{self, Identity, Pci, Uuid};
use crate::real::{INVALID_DEVICE, Outcome, Status, ask, real, say};

const NO_DEVICE: Status = 100;

/// `CU_DEVICE_ATTRIBUTE_*`. The runtime's `cudaDevAttr*` have the same values.
pub(crate) const PCI_BUS_ID: c_int = 33;
pub(crate) const PCI_DEVICE_ID: c_int = 34;
pub(crate) const PCI_DOMAIN_ID: c_int = 50;

pub(crate) struct Device {
    pub(crate) identity: Identity,
    /// The device's number in this process.
    pub(crate) ordinal: c_int,
    /// The driver's number of the real GPU.
    pub(crate) real: c_int,
    /// Whether this is the first visible device of its GPU, which gets the GPU's real primary context.
    pub(crate) is_first: bool,
    pub(crate) pci: Pci,
    pub(crate) memory_bytes: usize,
}

static VISIBLE: OnceLock<Vec<Device>> = OnceLock::new();

/// The visible devices. The error is the driver's, for example if it has not been started.
pub(crate) fn visible() -> Outcome<&'static [Device]> {
    VISIBLE.get().map_or_else(|| find().map(|found| VISIBLE.get_or_init(|| found)), Ok).map(Vec::as_slice)
}

/// Starts the driver if need be, and gives the visible devices.
pub(crate) fn start() -> Outcome<&'static [Device]> {
    // SAFETY: the function takes flags.
    VISIBLE.get().map_or_else(|| unsafe { real!(Driver::cuInit(0)) }, |_| Ok(())).and_then(|()| visible())
}

pub(crate) fn numbered(ordinal: c_int) -> Outcome<&'static Device> {
    visible()?.get(usize::try_from(ordinal).unwrap_or(usize::MAX)).ok_or(INVALID_DEVICE)
}

/// The first visible device of a real GPU.
pub(crate) fn first_on(real: c_int) -> Outcome<&'static Device> {
    visible()?.iter().find(|device| device.real == real).ok_or(INVALID_DEVICE)
}

fn find() -> Outcome<Vec<Device>> {
    // SAFETY: each answer has the type that the function writes.
    unsafe {
        let count = ask!(c_int, Driver::cuDeviceGetCount())?;
        let gpus = (0..count).map(|real| ask!(Uuid, Driver::cuDeviceGetUuid(real))).collect::<Outcome<Vec<_>>>()?;
        let mut devices: Vec<Device> = Vec::new();
        for identity in layout::selected() {
            // The driver refuses a mask that lists a GPU twice.
            if devices.iter().any(|device| device.identity == identity) {
                return Err(INVALID_DEVICE);
            }
            let Some(real) = gpus.iter().position(|&gpu| gpu == identity.gpu).map(|real| real as c_int) else {
                say(format!("the driver does not have {}", layout::uuid_text(identity.gpu)));
                return Err(NO_DEVICE);
            };
            let part = |attribute: c_int| ask!(u32, Driver::cuDeviceGetAttribute(attribute, real));
            let pci = Pci { domain: part(PCI_DOMAIN_ID)?, bus: part(PCI_BUS_ID)?, device: part(PCI_DEVICE_ID)? };
            devices.push(Device {
                identity,
                ordinal: devices.len() as c_int,
                real,
                is_first: devices.iter().all(|device| device.real != real),
                pci: identity.pci(pci),
                memory_bytes: identity.share(ask!(usize, Driver::cuDeviceTotalMem_v2(real))?),
            });
        }
        if devices.is_empty() { Err(NO_DEVICE) } else { Ok(devices) }
    }
}
