//! NVML, which numbers all devices whatever the mask is. What is not answered here is the whole card's.

use std::ffi::{CString, c_int};

use crate::call::Call;
use crate::hook::hooks;
use crate::layout::{ALL, DEVICES_MAX, Identity, Pci, uuid_text};
use crate::ledger;
use crate::real::{Outcome, Status, real};

const INVALID_ARGUMENT: Status = 2;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
/// `nvmlPciInfo_t` starts with a short bus id, and has the address and a long bus id at these offsets.
const PCI_INFO: (usize, usize) = (16, 36);
/// The same offsets in `nvmlPciInfoExt_t`.
const PCI_INFO_EXT: (usize, usize) = (4, 32);
const BUS_ID_BYTES: usize = 32;

/// A device's handle points to its block. The real library finds no valid device there, if it is ever given one.
type Block = [u64; 128];
static BLOCKS: [Block; DEVICES_MAX] = [[0; _]; _];

hooks! {
    6, for_all: false;
    Nvml: nvmlDeviceGetCount nvmlDeviceGetCount_v2 => |call| {
        call.forward().and_then(|()| call.write(0, 0, ALL.len() as u32))
    };
    Nvml: nvmlDeviceGetHandleByIndex nvmlDeviceGetHandleByIndex_v2 => |call| {
        give_handle(call, ALL.get(call.int(0) as u32 as usize).ok_or(INVALID_ARGUMENT)?)
    };
    Nvml: nvmlDeviceGetHandleByUUID => |call| {
        let uuid = call.text(0)?;
        give_handle(call, ALL.iter().find(|it| uuid_text(it.uuid()) == uuid).ok_or(NOT_FOUND)?)
    };
    Nvml: nvmlDeviceGetHandleByPciBusId nvmlDeviceGetHandleByPciBusId_v2 => by_bus_id;
    Nvml: nvmlDeviceGetIndex => |call| own(call, |call, identity| call.write(1, 0, identity.index as u32));
    Nvml: nvmlDeviceGetUUID => |call| own(call, uuid);
    Nvml: nvmlDeviceGetPciInfo nvmlDeviceGetPciInfo_v2 => |call| own(call, short_pci_info);
    Nvml: nvmlDeviceGetPciInfo_v3 => |call| {
        own(call, |call, identity| short_pci_info(call, identity).and_then(|()| long_bus_id(call, PCI_INFO)))
    };
    Nvml: nvmlDeviceGetPciInfoExt => |call| own(call, |call, identity| {
        call.write(1, PCI_INFO_EXT.0, identity.pci(call.read(1, PCI_INFO_EXT.0)?))?;
        long_bus_id(call, PCI_INFO_EXT)
    });
    Nvml: nvmlDeviceGetMemoryInfo => |call| own(call, |call, identity| {
        let [total, free, _]: [usize; 3] = call.read(1, 0)?;
        let (free, total) = ledger::free_and_total(identity, free, total);
        call.write(1, 0, [total, free, total - free])
    });
    Nvml: nvmlDeviceGetMemoryInfo_v2 => |call| own(call, |call, identity| {
        let [version, total, reserved, free, _]: [usize; 5] = call.read(1, 0)?;
        let (free, usable) = ledger::free_and_total(identity, free, total - reserved);
        call.write(1, 0, [version, usable + identity.share(reserved), identity.share(reserved), free, usable - free])
    });
    // Two devices of one GPU give NVML_P2P_STATUS_OK, NVML_TOPOLOGY_INTERNAL and true.
    Nvml: nvmlDeviceGetP2PStatus => |call| between(call, 3, 0);
    Nvml: nvmlDeviceGetTopologyCommonAncestor => |call| between(call, 2, 0);
    Nvml: nvmlDeviceOnSameBoard => |call| between(call, 2, 1);
}

fn real_handle(identity: &Identity) -> Outcome<usize> {
    let (uuid, mut handle) = (CString::new(uuid_text(identity.gpu)).unwrap_or_default(), 0usize);
    // SAFETY: the UUID is a C string, and the answer is a handle.
    unsafe { real!(Nvml::nvmlDeviceGetHandleByUUID(uuid.as_ptr(), &raw mut handle)) }.map(|()| handle)
}

fn give_handle(call: &Call, identity: &Identity) -> Outcome {
    real_handle(identity).and_then(|_| call.write(1, 0, &raw const BLOCKS[identity.index]))
}

/// Replaces an argument that is a virtual device's handle with that of its GPU. Any other is left alone.
fn make_real(call: &mut Call, position: usize) -> Outcome<Option<&'static Identity>> {
    let identity = ALL.iter().find(|it| (&raw const BLOCKS[it.index]).addr() == call.arguments[position]);
    call.arguments[position] = identity.map_or(Ok(call.arguments[position]), real_handle)?;
    Ok(identity)
}

/// Passes a call on to the GPU of the device that is its first argument.
pub(super) fn on_card(call: &mut Call) -> Outcome {
    own(call, |_, _| Ok(()))
}

/// As [`on_card`], and then `amend` makes the answer the device's own.
fn own(call: &mut Call, amend: impl FnOnce(&Call, &Identity) -> Outcome) -> Outcome {
    let identity = make_real(call, 0)?;
    call.forward()?;
    identity.map_or(Ok(()), |identity| amend(call, identity))
}

fn between(call: &mut Call, position: usize, on_one_gpu: c_int) -> Outcome {
    match (make_real(call, 0)?, make_real(call, 1)?) {
        (Some(one), Some(other)) if one.gpu == other.gpu && one != other => call.write(position, 0, on_one_gpu),
        _ => call.forward(),
    }
}

fn uuid(call: &Call, identity: &Identity) -> Outcome {
    let (text, room) = (uuid_text(identity.uuid()), call.int(2) as usize);
    if room <= text.len() { Err(INSUFFICIENT_SIZE) } else { call.write_text(1, 0, room, &text) }
}

fn short_pci_info(call: &Call, identity: &Identity) -> Outcome {
    let pci = identity.pci(call.read(1, PCI_INFO.0)?);
    call.write(1, PCI_INFO.0, pci).and(call.write_text(1, 0, PCI_INFO.0, &pci.text(4)))
}

fn long_bus_id(call: &Call, (address, text): (usize, usize)) -> Outcome {
    call.write_text(1, text, BUS_ID_BYTES, &call.read::<Pci>(1, address)?.text(8))
}

fn by_bus_id(call: &mut Call) -> Outcome {
    let wanted = Pci::parse(&call.text(0)?).ok_or(INVALID_ARGUMENT)?;
    for identity in ALL.iter() {
        let (handle, mut info) = (real_handle(identity)?, [0u32; 17]);
        // SAFETY: `info` has the size of an `nvmlPciInfo_t`.
        unsafe { real!(Nvml::nvmlDeviceGetPciInfo_v3(handle, &raw mut info)) }?;
        if identity.pci(Pci { domain: info[4], bus: info[5], device: info[6] }) == wanted {
            return give_handle(call, identity);
        }
    }
    Err(NOT_FOUND)
}
