//! The C types and constants of amd_smi.
#![allow(missing_docs, reason = "fields and constants have the meanings of their namesakes in amdsmi.h")]

use std::ffi::c_char;
use std::mem::offset_of;

/// `amdsmi_status_t`.
#[repr(transparent)]
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVAL: Self = Self(1);
    pub const NOT_SUPPORTED: Self = Self(2);
    /// Also what the binding gives for a function that the library lacks.
    pub const FAIL_LOAD_SYMBOL: Self = Self(5);
    pub const NOT_FOUND: Self = Self(31);
    pub const NOT_INIT: Self = Self(32);
    pub const DRIVER_NOT_LOADED: Self = Self(34);
    pub const UNEXPECTED_DATA: Self = Self(43);
}

/// A socket or a processor. The library looks it up before use, so any value is safe to pass.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(pub usize);

pub const INIT_AMD_GPUS: u64 = 2;
pub const PROCESSOR_AMD_GPU: u32 = 1;
pub const PROCESSOR_AMD_CPU: u32 = 2;
pub const LINK_INTERNAL: u32 = 0;
pub const LINK_PCIE: u32 = 1;
pub const LINK_XGMI: u32 = 2;
pub const LINK_UNKNOWN: u32 = 4;
pub const FIRMWARE_MEC: u32 = 7;
pub const TELEMETRY_CATEGORIES: usize = 7;

/// `amdsmi_version_t`.
#[repr(C)]
pub struct Version {
    /// Major, minor and release.
    pub numbers: [u32; 3],
    pub build: *const c_char,
}

/// `amdsmi_enumeration_info_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct EnumerationInfo {
    pub drm_render: u32,
    pub drm_card: u32,
    pub hsa_id: u32,
    pub hip_id: u32,
    pub hip_uuid: [u8; 256],
}

/// One entry of [`FirmwareInfo`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Firmware {
    pub id: u32,
    pub version: u64,
    pub reserved: [u64; 2],
}

/// `amdsmi_fw_info_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FirmwareInfo {
    pub count: u8,
    pub list: [Firmware; 80],
    pub reserved: [u32; 7],
}

/// Room for an `amdsmi_fabric_info_t` of any release, as the library writes its own layout whatever the caller expects.
#[repr(C, align(8))]
pub struct FabricBuffer(pub [u8; 4096]);

/// Byte offsets in `amdsmi_fabric_info_t`.
pub(crate) mod fabric {
    pub(crate) const VERSION: usize = 8;
    pub(crate) const ACCELERATOR_ID: usize = 12;
    pub(crate) const TYPE: usize = 16;
    pub(crate) const BANDWIDTH: usize = 20;
    pub(crate) const LATENCY: usize = 24;
    pub(crate) const POD_ID: usize = 28;
    pub(crate) const POD_SIZE: usize = 44;
    pub(crate) const VIRTUAL_POD_ID: usize = 48;
    pub(crate) const VIRTUAL_POD_SIZE: usize = 52;
    /// The address mode and the state, with room for 8 local GPUs.
    pub(crate) const TAIL_8: [usize; 2] = [216, 220];
    /// The offsets of the address mode and the state, with room for 16 local GPUs.
    pub(crate) const TAIL_16: [usize; 2] = [248, 252];
}

/// `amdsmi_fabric_telemetry_item_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TelemetryItem {
    pub id: u64,
    pub value: u64,
}

/// `amdsmi_fabric_telemetry_instance_t`.
#[repr(C)]
pub struct TelemetryInstance {
    pub name: [u8; 32],
    pub logical_index: u32,
    pub item_count: u32,
    pub items: *mut TelemetryItem,
}

/// `amdsmi_fabric_telemetry_dataset_t`.
#[repr(C)]
pub struct TelemetryDataset {
    pub category: u32,
    pub generation_count: u64,
    pub seconds: i64,
    pub nanoseconds: i64,
    pub instance_count: u32,
    pub instances: *mut TelemetryInstance,
}

/// `amdsmi_fabric_telemetry_t`.
#[repr(C)]
pub struct Telemetry {
    pub datasets: [*mut TelemetryDataset; TELEMETRY_CATEGORIES],
}

const _: () = {
    assert!(size_of::<Handle>() == size_of::<*mut ()>());
    assert!(size_of::<Version>() == 24 && offset_of!(Version, build) == 16);
    assert!(size_of::<EnumerationInfo>() == 272 && offset_of!(EnumerationInfo, hip_id) == 12);
    assert!(size_of::<Firmware>() == 32 && offset_of!(Firmware, version) == 8);
    assert!(size_of::<FirmwareInfo>() == 2600 && offset_of!(FirmwareInfo, list) == 8);
    assert!(size_of::<TelemetryItem>() == 16);
    assert!(size_of::<TelemetryInstance>() == 48 && offset_of!(TelemetryInstance, items) == 40);
    assert!(size_of::<TelemetryDataset>() == 48 && offset_of!(TelemetryDataset, instances) == 40);
    assert!(offset_of!(TelemetryDataset, seconds) == 16 && offset_of!(TelemetryDataset, instance_count) == 32);
    assert!(size_of::<Telemetry>() == 56);
};

/// The text in a C array, up to its terminator or its end.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
