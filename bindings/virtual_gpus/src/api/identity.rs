//! How many devices there are, and what each one is.

use std::ffi::c_int;

use super::on_gpu;
use crate::call::Call;
use crate::devices::{PCI_BUS_ID, PCI_DOMAIN_ID};
use crate::hook::hooks;
use crate::layout::Pci;
use crate::real::{INVALID_DEVICE, INVALID_VALUE, Outcome};

const MULTICAST_SUPPORTED: c_int = 132;
/// The first and the last `CU_DEVICE_P2P_ATTRIBUTE_*`, and those that two devices of one GPU answer with 1.
const P2P_ATTRIBUTES: std::ops::RangeInclusive<c_int> = 1..=5;
const P2P_SUPPORTED: std::ops::RangeInclusive<c_int> = 2..=4;
/// Offsets in `cudaDeviceProp`.
const UUID_OFFSET: usize = 256;
const MEMORY_OFFSET: usize = 288;
const PCI_OFFSET_FROM_13: usize = 568;
const PCI_OFFSET_BEFORE_13: usize = 584;

hooks! {
    1, for_all: false;
    Driver: cuInit => |call| call.forward().and_then(|()| call.devices()).map(drop);
    Driver: cuDeviceGetCount => count;
    Runtime: cudaGetDeviceCount => count;
    Driver: cuDeviceGet => |call| call.write(0, 0, call.device(1)?.ordinal);
    Driver: cuDeviceGetUuid cuDeviceGetUuid_v2 => |call| call.write(0, 0, call.device(1)?.identity.uuid());
    Driver: cuDeviceTotalMem_v2 => |call| call.write(0, 0, call.device(1)?.memory_bytes);
    Driver: cuDeviceGetAttribute => attribute;
    Runtime: cudaDeviceGetAttribute => attribute;
    Runtime: cudaGetDeviceProperties cudaGetDeviceProperties_v2 => properties;
    Driver: cuDeviceGetPCIBusId => bus_id;
    Runtime: cudaDeviceGetPCIBusId => bus_id;
    Driver: cuDeviceGetByPCIBusId => by_bus_id;
    Runtime: cudaDeviceGetByPCIBusId => by_bus_id;
    Runtime: cudaChooseDevice => |call| {
        call.forward()?;
        call.write(0, 0, call.devices().and_then(|_| crate::devices::first_on(call.read(0, 0)?))?.ordinal)
    };
    Driver: cuDeviceCanAccessPeer => can_access_peer;
    Runtime: cudaDeviceCanAccessPeer => can_access_peer;
    Driver: cuDeviceGetP2PAttribute => p2p_attribute;
    Runtime: cudaDeviceGetP2PAttribute => p2p_attribute;

    Driver: cuDeviceRegisterAsyncNotification cuDeviceUnregisterAsyncNotification cuDeviceGraphMemTrim
        cuDeviceGetGraphMemAttribute cuDeviceSetGraphMemAttribute => on_gpu::<0>;
    Runtime: cudaDeviceRegisterAsyncNotification cudaDeviceUnregisterAsyncNotification cudaDeviceGraphMemTrim
        cudaDeviceGetGraphMemAttribute cudaDeviceSetGraphMemAttribute => on_gpu::<0>;
    Driver: cuDeviceGetProperties cuDeviceGetNvSciSyncAttributes cuDeviceGetMemPool cuDeviceGetDefaultMemPool
        => on_gpu::<1>;
    Runtime: cudaDeviceGetNvSciSyncAttributes cudaDeviceGetMemPool cudaDeviceGetDefaultMemPool => on_gpu::<1>;
    Driver: cuDeviceGetName cuDeviceGetLuid cuDeviceComputeCapability cuDeviceGetExecAffinitySupport
        cuKernelSetCacheConfig cuArrayGetMemoryRequirements cuMipmappedArrayGetMemoryRequirements => on_gpu::<2>;
    Runtime: cudaDeviceGetTexture1DLinearMaxWidth cudaArrayGetMemoryRequirements
        cudaMipmappedArrayGetMemoryRequirements => on_gpu::<2>;
    Driver: cuDeviceGetTexture1DLinearMaxWidth cuDeviceGetHostAtomicCapabilities cuKernelGetAttribute
        cuKernelSetAttribute => on_gpu::<3>;
    Runtime: cudaDeviceGetHostAtomicCapabilities cudaKernelSetAttributeForDevice => on_gpu::<3>;
}

fn count(call: &mut Call) -> Outcome {
    call.forward()?;
    let devices = call.devices();
    call.write(0, 0, devices.map_or(0, <[_]>::len) as c_int).and(devices.map(drop))
}

fn attribute(call: &mut Call) -> Outcome {
    let device = call.make_real(2)?;
    call.forward()?;
    match call.int(1) {
        PCI_BUS_ID => call.write(0, 0, device.pci.bus),
        PCI_DOMAIN_ID => call.write(0, 0, device.pci.domain),
        MULTICAST_SUPPORTED => call.write(0, 0, 0u32),
        _ => Ok(()),
    }
}

fn properties(call: &mut Call) -> Outcome {
    let device = call.make_real(1)?;
    call.forward()?;
    let is_from_13 = !call.function.name.to_bytes().ends_with(b"_v2") && call.is_from_13();
    let pci_offset = if is_from_13 { PCI_OFFSET_FROM_13 } else { PCI_OFFSET_BEFORE_13 };
    call.write(0, UUID_OFFSET, device.identity.uuid())?;
    call.write(0, MEMORY_OFFSET, device.memory_bytes)?;
    call.write(0, pci_offset, [device.pci.bus, device.pci.device, device.pci.domain])
}

fn bus_id(call: &mut Call) -> Outcome {
    let device = call.make_real(2)?;
    call.forward()?;
    call.write_text(0, 0, call.int(1) as usize, &device.pci.text(4))
}

fn by_bus_id(call: &mut Call) -> Outcome {
    let (devices, pci) = (call.devices()?, Pci::parse(&call.text(1)?).ok_or(INVALID_VALUE)?);
    call.write(0, 0, devices.iter().find(|device| device.pci == pci).ok_or(INVALID_DEVICE)?.ordinal)
}

fn can_access_peer(call: &mut Call) -> Outcome {
    let (own, peer) = (call.make_real(1)?, call.make_real(2)?);
    if own.real == peer.real { call.write(0, 0, c_int::from(own.ordinal != peer.ordinal)) } else { call.forward() }
}

fn p2p_attribute(call: &mut Call) -> Outcome {
    match (call.make_real(2)?, call.make_real(3)?) {
        (own, peer) if own.real != peer.real || own.ordinal == peer.ordinal => call.forward(),
        _ if !P2P_ATTRIBUTES.contains(&call.int(1)) => Err(INVALID_VALUE),
        _ => call.write(0, 0, c_int::from(P2P_SUPPORTED.contains(&call.int(1)))),
    }
}
