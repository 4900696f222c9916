//! The NVML stand-in.

use ringlab_amdsmi::nvml::{Device, Field, Nvml};
use ringlab_base::{ErrorKind, Result};

use crate::rig::at;

#[track_caller]
fn assert_absent<T: std::fmt::Debug>(result: Result<T>, function: &str) {
    let error = result.unwrap_err();
    assert_eq!(
        (error.kind(), error.cause()),
        (ErrorKind::System, &*format!("nvml{function}: there is no NVML on this platform"))
    );
}

#[test]
fn the_harmless_answers_are_fixed() {
    assert_eq!(
        (Nvml::DEVICE_COUNT, Device::INDEX, Device::MINOR_NUMBER, Device::COMPUTE_CAPABILITY),
        (0, 0, 0, (1, 1))
    );
}

#[test]
fn no_device_or_link_is_ever_found() {
    let (nvml, device) = (Nvml::default(), Device::default());
    assert_absent(nvml.device_at(at("0c:00.0")), "DeviceGetHandleByPciBusId");
    assert_absent(nvml.device(0), "DeviceGetHandleByIndex");
    assert_absent(device.pci_info(), "DeviceGetPciInfo");
    assert_absent(device.pcie_generation(), "DeviceGetCurrPcieLinkGeneration");
    assert_absent(device.pcie_width(), "DeviceGetCurrPcieLinkWidth");
    assert_absent(device.nvlink_state(0), "DeviceGetNvLinkState");
    assert_absent(device.nvlink_remote(0), "DeviceGetNvLinkRemotePciInfo");
    assert_absent(device.nvlink_capability(0, 0), "DeviceGetNvLinkCapability");
}

#[test]
fn texts_are_left_empty_unless_there_is_no_room() {
    let (mut name, mut version) = (*b"ab", *b"cd");
    assert_absent(Device::default().name(&mut name), "DeviceGetName");
    assert_absent(Nvml::default().driver_version(&mut version), "SystemGetDriverVersion");
    assert_absent(Device::default().name(&mut []), "DeviceGetName");
    assert_eq!([&name, &version], [b"\0b", b"\0d"]);
}

#[test]
fn counters_are_left_at_0_and_fields_unsupported() {
    let (mut count, mut fields) = (9, [Field { id: 5, status: 0 }; 3]);
    assert_absent(Device::default().memory_errors(&mut count), "DeviceGetMemoryErrorCounter");
    assert_absent(Device::default().field_values(&mut fields[..2]), "DeviceGetFieldValues");
    assert_eq!((count, fields.map(|field| (field.id, field.status))), (0, [(5, 3), (5, 3), (5, 0)]));
}
