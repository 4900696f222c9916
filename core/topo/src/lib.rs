//! GPUs, NICs and the distances between them; the choice of NIC, of GPU-direct RDMA and of a proxy.
//!
//! [`Topology::discover`] never fails. What cannot be read costs that device or that feature, and a line in the log.

mod dump;
mod file;
mod level;
mod network;
mod nic;
mod place;
mod topology;
mod visible;

pub use file::{FILE, check_file};
pub use network::{Direction, NetDevice, Network};
pub use nic::{Nic, NicKind, allows_rdma};
pub use place::{Distance, Place};
pub use ringlab_amdsmi::{Link, LinkKind, Seams, Source};
use ringlab_base::params::Param;
pub use topology::{Gpu, Topology};

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[
    GDR_LEVEL,
    GDR_READ,
    PXN_DISABLE,
    P2P_PXN_LEVEL,
    P2P_LEVEL,
    NVB_DISABLE,
    FILE,
    DUMP_FILE,
    DUMP_RANK,
    IB_HCA,
    IB_DISABLE,
];

const GDR_LEVEL: Param =
    Param::text("NCCL_NET_GDR_LEVEL", "The farthest NIC that may use GPU memory: LOC, PIX, PXB (if unset), PHB or SYS");
const GDR_READ: Param = Param::integer("NCCL_NET_GDR_READ", -2, "0 keeps NICs from sending out of GPU memory");
const PXN_DISABLE: Param =
    Param::integer("NCCL_PXN_DISABLE", 1, "0 lets a GPU send through a peer that is nearer the NIC");
const P2P_PXN_LEVEL: Param =
    Param::integer("NCCL_P2P_PXN_LEVEL", 1, "With PXN, 0 keeps sends off peers, and 2 prefers the NIC's nearest GPU");
const P2P_LEVEL: Param = Param::text(
    "NCCL_P2P_LEVEL",
    "The farthest GPU that writes a GPU's memory: LOC, XGMI, PIX, PXB, PHB or SYS (if unset)",
);
const NVB_DISABLE: Param = Param::integer("NCCL_NVB_DISABLE", 0, "1 counts only a direct link between GPUs as one");
const DUMP_FILE: Param = Param::text("NCCL_TOPO_DUMP_FILE", "Where init writes the topology, as XML");
const DUMP_RANK: Param = Param::integer("NCCL_TOPO_DUMP_FILE_RANK", 0, "The rank that writes it");
const IB_HCA: Param = Param::text(
    "NCCL_IB_HCA",
    "Prefixes of the RDMA NICs to count, as name:port; ^ inverts, and = asks for whole names",
);
const IB_DISABLE: Param = Param::integer("NCCL_IB_DISABLE", 0, "1 counts no RDMA NIC");
pub use ringlab_amdsmi::AmdSmi;
