//! GPUs, NICs and the distances between them; the choice of NIC, of GPU-direct RDMA and of a proxy.
//!
//! [`Topology::discover`] never fails. What cannot be read costs that device or that feature, and a line in the log.

mod network;
mod nic;
mod place;
mod topology;
mod visible;

pub use network::{Direction, NetDevice, Network};
pub use nic::{Nic, NicKind};
pub use place::{Distance, Place};
pub use ringlab_amdsmi::{Link, LinkKind, Seams, Source};
use ringlab_base::params::Param;
pub use topology::{Gpu, Topology};

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[GDR_LEVEL, GDR_READ, PXN_DISABLE];

const GDR_LEVEL: Param =
    Param::text("NCCL_NET_GDR_LEVEL", "The farthest NIC that may use GPU memory: LOC, PIX, PXB (if unset), PHB or SYS");
const GDR_READ: Param = Param::integer("NCCL_NET_GDR_READ", -2, "0 keeps NICs from sending out of GPU memory");
const PXN_DISABLE: Param =
    Param::integer("NCCL_PXN_DISABLE", 1, "0 lets a GPU send through a peer that is nearer the NIC");
