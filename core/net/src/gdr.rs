//! GPU-direct RDMA: the methods of registering GPU memory with a NIC, and the flushes that let NIC and GPU see each
//! other's writes.

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use ringlab_base::Result;
use ringlab_gpu::{DeviceAddress, Exporter, Gpu};

use crate::seam::{Buffer, DmaBuf, MemorySupport, Mr, Properties};
use crate::{Path, params};

/// The page size. A DMA-BUF export is made of whole pages.
pub const PAGE_BYTES: usize = 4096;
/// GPUs whose writes reach a NIC with no flush of the host data path.
const COHERENT: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1250"];

/// A method of registering GPU memory with a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegistrationMethod {
    /// The memory is registered as a DMA-BUF from this exporter.
    Export(Exporter),
    /// The memory is registered by its address, through the kernel's peer-memory interface.
    Address,
}

impl RegistrationMethod {
    /// The methods that both the GPU and the NIC support, best first. If there are none, there is no GDR.
    ///
    /// A DMA-BUF is preferred to an address only under cuMem, or if the user asks.
    pub fn all(gpu: &Gpu, nic: MemorySupport) -> Vec<Self> {
        let features = gpu.runtime().features();
        let exports = features.dmabuf && nic.dma_buf && (features.cumem || features.dmabuf_forced || !nic.device);
        let methods = [
            (Self::Export(Exporter::AddressRange { over_pcie: false }), exports && features.cumem),
            (Self::Export(Exporter::Hsa), exports && features.hsa_exporter),
            (Self::Address, nic.device),
        ];
        methods.into_iter().filter_map(|(method, is_open)| is_open.then_some(method)).collect()
    }

    /// Calls `register`. If this method exports a DMA-BUF, the call gets the buffer's place in a new export, whose
    /// descriptor is closed afterwards.
    pub fn register(
        self,
        gpu: &Gpu,
        buffer: Buffer,
        register: impl FnOnce(Option<DmaBuf>) -> Result<Mr>,
    ) -> Result<Mr> {
        let Self::Export(exporter) = self else { return register(None) };
        let (lead_bytes, bytes) = match exporter {
            Exporter::Hsa => (0, buffer.bytes),
            Exporter::AddressRange { .. } => {
                let lead_bytes = buffer.address % PAGE_BYTES;
                (lead_bytes, (lead_bytes + buffer.bytes).next_multiple_of(PAGE_BYTES))
            }
        };
        let exported = gpu.export_dmabuf(DeviceAddress((buffer.address - lead_bytes) as u64), bytes, exporter)?;
        let export = exported.export();
        register(Some(DmaBuf { descriptor: export.descriptor, offset: export.offset + lead_bytes as u64 }))
    }

    pub(crate) fn path(self) -> Path {
        match self {
            Self::Export(Exporter::AddressRange { .. }) => Path::DmaBufCuMem,
            Self::Export(Exporter::Hsa) => Path::DmaBufHsa,
            Self::Address => Path::PeerMemory,
        }
    }
}

/// Whether this NIC's writes to the GPU's memory must be flushed before the GPU reads them.
pub fn needs_flush(gpu: &Gpu, nic: &Properties) -> bool {
    nic.force_flush || gpu.context().enabled(&params::FORCE_FLUSH) || gpu.info().needs_flush
}

/// Whether a GPU of this architecture waits for a flag from the NIC in place of a flush, if the provider can write one.
pub fn wants_flush_flag(context: &ringlab_base::Context, architecture: &str) -> bool {
    // Only these see a NIC's writes in the order in which they were made.
    context.enabled(&params::FLUSH_FLAG) && ["gfx942", "gfx950"].contains(&architecture)
}

/// Whether a receive is flushed by a CPU read of the GPU's memory (GDRCOPY).
pub fn flushes_by_read(gpu: &Gpu) -> bool {
    has_gdrcopy(gpu) && gpu.context().enabled(&params::GDRCOPY_FLUSH)
}

pub(crate) fn has_gdrcopy(gpu: &Gpu) -> bool {
    gpu.context().enabled(&params::GDRCOPY) && gpu.info().cpu_mapping
}

/// The register that flushes a GPU's host data path. The default value has no register, and does nothing.
#[derive(Default)]
pub struct Hdp(Option<NonNull<u32>>);

// SAFETY: the register is mapped for the whole process.
unsafe impl Send for Hdp {}

impl Hdp {
    /// The GPU's flush register, if a NIC would not see the GPU's writes without a flush.
    pub fn of_sender(gpu: &Gpu) -> Result<Self> {
        Self::new(gpu, !COHERENT.contains(&&*gpu.info().architecture))
    }

    pub(crate) fn of_receiver(gpu: &Gpu) -> Result<Self> {
        Self::new(gpu, gpu.context().enabled(&params::HDP_FLUSH))
    }

    /// Flushes the host data path. Returns false if there is no register.
    pub fn flush(&self) -> bool {
        let Some(register) = self.0 else { return false };
        // SAFETY: the runtime gave this register, for this write.
        unsafe { register.write_volatile(1) };
        fence(Ordering::SeqCst);
        true
    }

    fn new(gpu: &Gpu, is_needed: bool) -> Result<Self> {
        if is_needed { gpu.runtime().hdp_flush_register(gpu.index()).map(Self) } else { Ok(Self(None)) }
    }
}
