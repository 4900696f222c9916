//! What one node of a cluster is made of.
//!
//! Every fake answers from one [`Machine`], so sysfs, amd_smi, ROCr and HIP agree. `docs/reference/machines.md`
//! describes the file.

mod check;
mod files;
mod gpu;
mod host;
mod link;
mod load;
pub mod network;
mod notation;
mod software;
mod xml;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use check::{CPUS_MAX, GPUS_MAX, NICS_MAX, NUMA_NODES_MAX};
pub use files::{FileTree, Node};
pub use gpu::{Fabric, Firmware, Gpu, Sensors};
pub use host::{Cpu, Nic, NicKind, NumaNode, Switch};
pub use link::{Link, LinkKind, LinkRule};
pub use software::{AmdSmi, FabricLayout, Hip, Kernel, Rocr, Software};

/// The version of the machine file that this build reads.
pub const VERSION: u32 = 1;

/// One node.
///
/// Start from [`Machine::load`] or the default, `mi300x-8`, and change any field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default = "Machine::bare", deny_unknown_fields)]
#[non_exhaustive]
pub struct Machine {
    /// The version of this format: 1.
    version: u32,
    /// The preset to start from. Maps are merged into it key by key, and lists replace its lists.
    extends: Option<String>,
    /// A short name. It defaults to that of the file.
    pub name: String,
    /// One line on what it is.
    pub summary: String,
    /// Whether it is made up, rather than modelled on a real machine.
    pub invented: bool,
    /// Whether it is a WSL2 guest, with `/dev/dxg` and no amdgpu driver.
    pub wsl2: bool,
    /// The processors.
    pub cpu: Cpu,
    /// The NUMA nodes, numbered from 0.
    pub numa_nodes: Vec<NumaNode>,
    /// Values for the keys that an entry of `gpus` leaves out.
    gpu_defaults: Option<Gpu>,
    /// The GPUs, in the order of the runtime. Each partition is one.
    pub gpus: Vec<Gpu>,
    /// Keeps only the first so many GPUs.
    gpu_count: Option<usize>,
    /// Links between GPUs. The last rule that covers a pair decides, and other pairs go over PCIe.
    pub links: Vec<LinkRule>,
    /// Values for the keys that an entry of `nics` leaves out.
    nic_defaults: Option<Nic>,
    /// The network cards.
    pub nics: Vec<Nic>,
    /// The makes of the bridges that devices name in `upstream`. The others are plain root ports and bridges.
    pub switches: Vec<Switch>,
    /// The kernel.
    pub kernel: Kernel,
    /// The libraries and modules that are installed.
    pub software: Software,
    /// How the fake network plugins behave.
    pub network: network::Network,
    #[serde(skip)]
    files: files::Cache,
}

impl Machine {
    /// The version of the amdgpu driver.
    pub const DRIVER_VERSION: &str = "6.14.14";

    /// A small computer with no GPU and no NIC: what a file that extends nothing starts from.
    pub fn bare() -> Self {
        Self {
            version: VERSION,
            extends: None,
            name: String::new(),
            summary: String::new(),
            invented: false,
            wsl2: false,
            cpu: Cpu::default(),
            numa_nodes: vec![NumaNode::default()],
            gpu_defaults: None,
            gpus: Vec::new(),
            gpu_count: None,
            links: Vec::new(),
            nic_defaults: None,
            nics: Vec::new(),
            switches: Vec::new(),
            kernel: Kernel::default(),
            software: Software::default(),
            network: network::Network::default(),
            files: files::Cache::default(),
        }
    }

    /// How many GPUs the runtime sees.
    pub fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    /// The same machine with at most its first `count` GPUs.
    #[must_use]
    pub fn with_gpus(&self, count: usize) -> Self {
        let mut machine = self.clone();
        machine.gpus.truncate(count);
        for among in machine.links.iter_mut().filter_map(|rule| rule.among.as_mut()) {
            among.retain(|&gpu| gpu < count);
        }
        machine
    }

    /// The id that the partitions of a GPU's package share: the one given, or else one made from its address.
    ///
    /// # Panics
    /// If there is no such GPU.
    pub fn unique_id(&self, gpu: usize) -> u64 {
        let gpu = &self.gpus[gpu];
        // An odd factor keeps different addresses apart, and makes them look like serial numbers.
        gpu.unique_id.unwrap_or_else(|| (gpu.bus_address().to_smi_id() + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// A GPU's node in KFD, which is also its agent's in ROCr. The NUMA nodes come first.
    pub fn kfd_node(&self, gpu: usize) -> usize {
        self.numa_nodes.len() + gpu
    }

    /// A GPU's `gpu_id` in KFD.
    pub fn kfd_id(gpu: usize) -> usize {
        10_000 + gpu
    }

    /// The number of a GPU's render node, as in `renderD128`. Its card has the GPU's own number.
    pub fn render_minor(gpu: usize) -> usize {
        128 + gpu
    }

    /// The JSON Schema of the machine file.
    pub fn schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Self).as_value())
    }
}
