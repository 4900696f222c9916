//! The transport's parameters.

use ringlab_base::params::Param;

/// The parameters that the transport reads.
pub const PARAMETERS: &[Param] = &[
    NET,
    CROSS_NIC,
    AINIC_ROCE,
    SHARED_BUFFERS,
    SHARED_COMMS,
    P2P_CHUNK_BYTES,
    CONTIGUOUS_MEM,
    FORCE_FLUSH,
    HDP_FLUSH,
    FLUSH_FLAG,
    GDRCOPY,
    GDRCOPY_SYNC,
    GDRCOPY_FLUSH,
    LOCAL_REGISTER,
    GRAPH_REGISTER,
    MULTI_SEGMENT_REGISTER,
];

pub(crate) const NET: Param = Param::text("NCCL_NET", "The name of the only net provider to try, such as Socket");
pub(crate) const CROSS_NIC: Param =
    Param::integer("NCCL_CROSS_NIC", 2, "0 sends by the NIC that has the number of the receiver's");
pub(crate) const AINIC_ROCE: Param =
    Param::integer("RCCL_AINIC_ROCE", -1, "0 takes AINICs for NICs of no known make, and 1 all the others");
pub(crate) const SHARED_BUFFERS: Param =
    Param::integer("NCCL_NET_SHARED_BUFFERS", -2, "0 gives each GPU send and receive connection its own slots");
pub(crate) const SHARED_COMMS: Param =
    Param::integer("NCCL_NET_SHARED_COMMS", 1, "0 receives a GPU step's header and payload with two requests");
pub(crate) const P2P_CHUNK_BYTES: Param =
    Param::integer("NCCL_P2P_NET_CHUNKSIZE", 0, "The slot size of GPU sends between hosts; 0 is that of collectives");
pub(crate) const CONTIGUOUS_MEM: Param =
    Param::integer("RCCL_NET_CONTIGUOUS_MEM", 0, "1 makes slots in GPU memory physically contiguous");
/// The setting that has every receive under GDR flushed.
pub const FORCE_FLUSH: Param = Param::integer("NCCL_NET_FORCE_FLUSH", 0, "1 flushes every receive under GDR");
pub(crate) const HDP_FLUSH: Param =
    Param::integer("RCCL_NET_HDP_FLUSH", 0, "1 writes the GPU's HDP register before each flush");
pub(crate) const FLUSH_FLAG: Param =
    Param::integer("RCCL_IB_GDR_FLUSH_FLAG", 0, "1 has the GPU wait for a flag from the NIC, in place of a flush");
pub(crate) const GDRCOPY: Param = Param::integer("NCCL_GDRCOPY_ENABLE", 0, "1 lets the CPU map GPU memory");
pub(crate) const GDRCOPY_SYNC: Param =
    Param::integer("NCCL_GDRCOPY_SYNC_ENABLE", 1, "With GDRCOPY, keep the word that a stream waits on in GPU memory");
pub(crate) const GDRCOPY_FLUSH: Param =
    Param::integer("NCCL_GDRCOPY_FLUSH_ENABLE", 0, "With GDRCOPY, flush by reading GPU memory");
pub(crate) const LOCAL_REGISTER: Param = Param::integer("NCCL_LOCAL_REGISTER", 1, "0 ignores registered buffers");
pub(crate) const GRAPH_REGISTER: Param =
    Param::integer("NCCL_GRAPH_REGISTER", 1, "0 ignores buffers that are registered for a graph");
pub(crate) const MULTI_SEGMENT_REGISTER: Param =
    Param::integer("NCCL_MULTI_SEGMENT_REGISTER", 0, "1 registers buffers of several segments, as DMA-BUFs");
