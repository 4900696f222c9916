//! GPU-direct RDMA: the ways in which a NIC can be given GPU memory.

use ringlab_base::Result;
use ringlab_gpu::{DeviceAddress, Exporter, Gpu};

use crate::Path;
use crate::seam::{Buffer, DmaBuf, MemorySupport, Mr};

/// Exports are made of whole pages.
pub const PAGE_BYTES: usize = 4096;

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
