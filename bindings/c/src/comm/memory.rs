//! What a communicator knows of the program's memory.

use ringlab_comm::rma::shmem::Shmem;
use ringlab_comm::{Lifetime, Registration, Result};
use ringlab_gpu::{DeviceAddress, DeviceMemory, Residence};

use super::Comm;
use crate::arguments::invalid;

/// The heap of `ringlab.shmem`.
pub(crate) struct SymmetricHeap {
    pub(crate) calls: Shmem,
    /// Whether the program has asked for the address of a peer's memory, through which it can synchronise unseen.
    pub(crate) has_peer_pointers: bool,
    /// The memory, if it is on a GPU. The window keeps host memory.
    pub(crate) _memory: Option<DeviceMemory>,
}

impl Comm {
    /// Lets the network use a buffer in place, if it is on this rank's GPU and the network can.
    ///
    /// # Safety
    /// The buffer lives until it has been deregistered, and the calls that use it have run.
    pub(crate) unsafe fn register_with_network(
        &self,
        address: DeviceAddress,
        bytes: usize,
    ) -> Result<Option<Registration>> {
        match (&self.options.gpu, self.residence(address)?) {
            // SAFETY: the contracts are the same.
            (Some(gpu), Residence::Device(own)) if own == gpu.index() => unsafe {
                self.core.register(address.as_ptr(), bytes, Lifetime::Local)
            },
            _ => Ok(None),
        }
    }

    pub(crate) fn deregister_from_network(&self, registration: Option<Registration>) -> Result<()> {
        // PyTorch deregisters before it aborts a communicator that has failed, and stops at an error.
        registration.map_or(Ok(()), Registration::close).or_else(|error| self.status().map_or(Ok(()), |_| Err(error)))
    }

    pub(crate) fn is_ordinary_host_memory(&self, address: DeviceAddress) -> Result<bool> {
        self.residence(address).map(|residence| residence == Residence::Host)
    }

    /// Refuses the memory of a window if there is none, or if it is on another GPU.
    pub(crate) fn check_allocated(&self, address: DeviceAddress, bytes: usize) -> Result<()> {
        if bytes == 0 || address.0.checked_add(bytes as u64).is_none() {
            return Err(invalid(format_args!("a window cannot have {bytes} bytes")));
        }
        match (&self.options.gpu, self.residence(address)?) {
            (Some(gpu), Residence::Device(other)) if other != gpu.index() => {
                Err(invalid(format_args!("the buffer is on {other}, but the communicator is on {}", gpu.index())))
            }
            _ => Ok(()),
        }
    }

    fn residence(&self, address: DeviceAddress) -> Result<Residence> {
        self.options.gpu.as_ref().map_or(Ok(Residence::Host), |gpu| gpu.runtime().residence(address))
    }
}
