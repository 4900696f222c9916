//! The stand-in for NVML, for code that NCCL wrote against it: an AMD machine has no NVIDIA device, and says so calmly.
//!
//! Calls that have a harmless answer give it. The others are a [`System`](ErrorKind::System) error, and clear what a caller
//! might go on to print.

use ringlab_base::pci::PciAddress;
use ringlab_base::{Error, ErrorKind, Result};

/// `NVML_ERROR_NOT_SUPPORTED`.
pub const NOT_SUPPORTED: u32 = 3;

/// An `nvmlDevice_t`. No call gives one out, so a caller has only the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device;

/// One request of [`Device::field_values`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Field {
    /// What is asked for.
    pub id: u32,
    /// An `nvmlReturn_t`.
    pub status: u32,
}

#[track_caller]
fn absent<T>(function: &str) -> Result<T> {
    Err(Error::new(ErrorKind::System, format_args!("{function}: there is no NVML on this platform")))
}

#[track_caller]
fn absent_text(function: &str, buffer: &mut [u8]) -> Result<()> {
    buffer.iter_mut().take(1).for_each(|first| *first = 0);
    absent(function)
}

/// NVML. Starting and stopping it always succeed, so it is a plain value.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Nvml;

impl Nvml {
    /// How many NVIDIA devices there are.
    pub const DEVICE_COUNT: u32 = 0;

    /// Fails.
    pub fn device_at(self, _address: PciAddress) -> Result<Device> {
        absent("nvmlDeviceGetHandleByPciBusId")
    }

    /// Fails.
    pub fn device(self, _index: u32) -> Result<Device> {
        absent("nvmlDeviceGetHandleByIndex")
    }

    /// Fails, and leaves an empty C string.
    pub fn driver_version(self, buffer: &mut [u8]) -> Result<()> {
        absent_text("nvmlSystemGetDriverVersion", buffer)
    }
}

impl Device {
    /// The index of every device.
    pub const INDEX: u32 = 0;
    /// The minor number of every device.
    pub const MINOR_NUMBER: u32 = 0;
    /// The compute capability of every device.
    pub const COMPUTE_CAPABILITY: (u32, u32) = (1, 1);

    /// Fails, and leaves an empty C string.
    pub fn name(self, buffer: &mut [u8]) -> Result<()> {
        absent_text("nvmlDeviceGetName", buffer)
    }

    /// Fails.
    pub fn pci_info(self) -> Result<PciAddress> {
        absent("nvmlDeviceGetPciInfo")
    }

    /// Fails.
    pub fn pcie_generation(self) -> Result<u32> {
        absent("nvmlDeviceGetCurrPcieLinkGeneration")
    }

    /// Fails.
    pub fn pcie_width(self) -> Result<u32> {
        absent("nvmlDeviceGetCurrPcieLinkWidth")
    }

    /// Fails.
    pub fn nvlink_state(self, _link: u32) -> Result<bool> {
        absent("nvmlDeviceGetNvLinkState")
    }

    /// Fails.
    pub fn nvlink_remote(self, _link: u32) -> Result<PciAddress> {
        absent("nvmlDeviceGetNvLinkRemotePciInfo")
    }

    /// Fails.
    pub fn nvlink_capability(self, _link: u32, _capability: u32) -> Result<bool> {
        absent("nvmlDeviceGetNvLinkCapability")
    }

    /// Fails, and leaves a count of 0.
    pub fn memory_errors(self, count: &mut u64) -> Result<()> {
        *count = 0;
        absent("nvmlDeviceGetMemoryErrorCounter")
    }

    /// Fails, and marks each field as [`NOT_SUPPORTED`].
    pub fn field_values(self, fields: &mut [Field]) -> Result<()> {
        fields.iter_mut().for_each(|field| field.status = NOT_SUPPORTED);
        absent("nvmlDeviceGetFieldValues")
    }
}
