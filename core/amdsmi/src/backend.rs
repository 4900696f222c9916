//! The interface that the three backends share.

use ringlab_base::pci::PciAddress;
use ringlab_base::{Error, ErrorKind, Result};

use crate::library::Library;
use crate::{Device, Fabric, Link};

/// A source of facts about GPUs. Every index that a backend is given is that of one of its devices.
pub(crate) trait Backend: Send + Sync {
    fn devices(&self) -> &[Device];
    fn link(&self, from: usize, to: usize) -> Result<Link>;
    fn firmware_version(&self, index: usize) -> Result<u64>;
    /// An entry for each device.
    fn fabrics(&self) -> Vec<Option<Fabric>>;

    fn index_of(&self, address: PciAddress) -> Result<usize> {
        self.devices().iter().position(|device| device.address == address).ok_or_else(|| no_gpu_at(address))
    }

    fn library(&self) -> Option<&Library> {
        None
    }
}

pub(crate) fn no_gpu_at(address: PciAddress) -> Error {
    Error::new(ErrorKind::Internal, format_args!("there is no GPU at {address}"))
}
