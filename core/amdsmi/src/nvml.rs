//! The stand-in for NVML, which NCCL asks about the links and firmware of a GPU that only its runtime has listed.
//!
//! The stand-in knows no device, and returns an ordinary error. NVML's other calls each need a device, so none of them
//! can be made.

use ringlab_base::pci::PciAddress;
use ringlab_base::{Error, ErrorKind, Result};

/// An `nvmlDevice_t`. There is none.
pub(crate) enum Device {}

/// `nvmlDeviceGetHandleByPciBusId`.
pub(crate) fn device_at(address: PciAddress) -> Result<Device> {
    let cause = format_args!("nvmlDeviceGetHandleByPciBusId({address}): there is no NVML on this platform");
    Err(Error::new(ErrorKind::System, cause))
}
