//! GPU-direct RDMA: the ways in which a NIC can be given GPU memory, and what each must do to see the other's writes.

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use ringlab_base::Result;
use ringlab_gpu::{DeviceAddress, Exporter, Gpu};

use crate::seam::{Buffer, DmaBuf, MemorySupport, Mr, Properties};
use crate::{Path, params};

/// Exports are made of whole pages.
pub const PAGE_BYTES: usize = 4096;
/// GPUs whose writes reach a NIC with no flush of the host data path.
const COHERENT: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1250"];

/// One way to register GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// As a DMA-BUF from this exporter.
    Export(Exporter),
    /// By its address, through the kernel's peer-memory interface.
    Address,
}

impl Way {
    /// The ways that this GPU and this NIC have in common, best first. With none, there is no GDR.
    ///
    /// A DMA-BUF is preferred to an address only under cuMem, or if the user asks.
    pub fn all(gpu: &Gpu, nic: MemorySupport) -> Vec<Self> {
        let features = gpu.runtime().features();
        let exports = features.dmabuf && nic.dma_buf && (features.cumem || features.dmabuf_forced || !nic.device);
        let ways = [
            (Self::Export(Exporter::AddressRange { over_pcie: false }), exports && features.cumem),
            (Self::Export(Exporter::Hsa), exports && features.hsa_exporter),
            (Self::Address, nic.device),
        ];
        ways.into_iter().filter_map(|(way, is_open)| is_open.then_some(way)).collect()
    }

    /// Calls `register` with the buffer's place in a new DMA-BUF, if this way has one, and then closes the descriptor.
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

/// Whether what this NIC writes to the GPU's memory is flushed before the GPU reads it.
pub fn needs_flush(gpu: &Gpu, nic: &Properties) -> bool {
    nic.force_flush || gpu.context().enabled(&params::FORCE_FLUSH) || gpu.info().needs_flush
}

/// Whether that flush is a read of the GPU's memory by the CPU.
pub fn flushes_by_read(gpu: &Gpu) -> bool {
    has_gdrcopy(gpu) && gpu.context().enabled(&params::GDRCOPY_FLUSH)
}

pub(crate) fn has_gdrcopy(gpu: &Gpu) -> bool {
    gpu.context().enabled(&params::GDRCOPY) && gpu.info().cpu_mapping
}

/// The register that flushes a GPU's host data path. The default is none, and does nothing.
#[derive(Default)]
pub struct Hdp(Option<NonNull<u32>>);

// SAFETY: the register is mapped for the whole process.
unsafe impl Send for Hdp {}

impl Hdp {
    /// The register, if a NIC would not see this GPU's writes without it.
    pub fn of_sender(gpu: &Gpu) -> Result<Self> {
        Self::new(gpu, !COHERENT.contains(&&*gpu.info().architecture))
    }

    pub(crate) fn of_receiver(gpu: &Gpu) -> Result<Self> {
        Self::new(gpu, gpu.context().enabled(&params::HDP_FLUSH))
    }

    /// Flushes, and says whether there was anything to flush with.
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
