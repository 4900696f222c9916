//! The kernel and the libraries. The defaults are a recent ROCm on a kernel that supports all of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::notation::words;

/// The kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
    /// The lines of its configuration.
    pub config: Vec<String>,
    /// Where the configuration lies, or null for nowhere. `{release}` is filled in, and a `.gz` file is compressed.
    pub config_path: Option<String>,
    /// The names in `/proc/kallsyms`, or null if there is no such file.
    pub symbols: Option<Vec<String>>,
    /// Its command line.
    pub command_line: String,
}

impl Kernel {
    /// The text of its configuration.
    pub fn configuration(&self) -> String {
        // The usual lines make the text compressible. A very short text would be stored uncompressed, and a plain
        // search of the `.gz` file would still find it.
        let usual = ["64BIT", "SMP", "NUMA", "MMU", "MODULES", "NET", "PCI", "SYSFS", "PROC_FS", "DMA_SHARED_BUFFER"];
        let lines: Vec<_> = usual.iter().map(|name| format!("CONFIG_{name}=y")).chain(self.config.clone()).collect();
        format!("#\n# Linux/x86 {} Kernel Configuration\n#\n{}\n", self.release, lines.join("\n"))
    }
}

impl Default for Kernel {
    fn default() -> Self {
        Self {
            release: "6.8.0-60-generic".into(),
            config: ["CONFIG_DMABUF_MOVE_NOTIFY=y", "CONFIG_PCI_P2PDMA=y"].map(String::from).into(),
            config_path: Some("/boot/config-{release}".into()),
            symbols: Some(["dma_buf_move_notify", "pci_p2pdma_add_resource"].map(String::from).into()),
            command_line: "root=/dev/nvme0n1p2 ro iommu=pt".into(),
        }
    }
}

/// The libraries and modules that are installed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Software {
    /// The management library.
    pub amd_smi: AmdSmi,
    /// The HIP runtime.
    pub hip: Hip,
    /// The HSA runtime.
    pub rocr: Rocr,
    /// Whether the ROCTx library is installed.
    pub roctx: bool,
    /// Whether NICs can register GPU memory through the kernel's peer-memory interface, without DMA-BUF.
    pub peer_memory: bool,
    /// Whether the CPU can map GPU memory, as GDRCOPY needs.
    pub gdrcopy: bool,
}

impl Default for Software {
    fn default() -> Self {
        let (amd_smi, hip, rocr) = Default::default();
        Self { amd_smi, hip, rocr, roctx: true, peer_memory: true, gdrcopy: true }
    }
}

/// How a release of amd_smi lays out `amdsmi_fabric_info_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FabricLayout {
    /// It has no fabric calls.
    Absent,
    /// With room for 8 local GPUs: 288 bytes.
    Gpus8,
    /// With room for 16: 320 bytes.
    Gpus16,
    /// The larger union of release 27, of which 256 bytes are written.
    Extended,
}

words!(FabricLayout, "fabric layout", Absent = "absent", Gpus8 = "8-gpu", Gpus16 = "16-gpu", Extended = "extended");

/// The amd_smi library.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AmdSmi {
    /// Whether it is installed.
    pub installed: bool,
    /// The library's own major version, minor version and release. ROCm 7.0 has 26.0.
    pub version: [u32; 3],
    /// How it lays out fabric information.
    pub fabric_layout: FabricLayout,
    /// Whether it has CPU sockets too, as on hosts with HSMP. An init must ask for them.
    pub lists_cpus: bool,
}

impl Default for AmdSmi {
    fn default() -> Self {
        Self { installed: true, version: [26, 0, 2], fabric_layout: FabricLayout::Absent, lists_cpus: false }
    }
}

/// The HIP runtime. A version is major * 10000000 + minor * 100000 + patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Hip {
    /// Whether it is installed.
    pub installed: bool,
    /// What `hipRuntimeGetVersion` gives.
    pub runtime_version: i32,
    /// What `hipDriverGetVersion` gives.
    pub driver_version: i32,
    /// Whether devices have virtual memory management (`hipMemCreate` and its kin).
    pub virtual_memory: bool,
    /// Whether that also serves pinned host memory.
    pub host_virtual_memory: bool,
    /// Whether streams can wait on and write values.
    pub stream_memory_ops: bool,
    /// Whether device memory can be shared between processes.
    pub ipc: bool,
}

impl Default for Hip {
    fn default() -> Self {
        Self {
            installed: true,
            runtime_version: 70_051_831,
            driver_version: 70_051_831,
            virtual_memory: true,
            host_virtual_memory: true,
            stream_memory_ops: true,
            ipc: true,
        }
    }
}

/// The HSA runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rocr {
    /// Whether it is installed.
    pub installed: bool,
    /// Its major and minor version.
    pub version: [u16; 2],
    /// Whether it reports support for DMA-BUF.
    pub dmabuf: bool,
    /// Whether it has `hsa_amd_portable_export_dmabuf`.
    pub dmabuf_export: bool,
}

impl Default for Rocr {
    fn default() -> Self {
        Self { installed: true, version: [1, 18], dmabuf: true, dmabuf_export: true }
    }
}
