//! The values that cross the seam.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// The size of a [`ListenHandle`]: `NCCL_NET_HANDLE_MAXSIZE`.
pub const HANDLE_BYTES: usize = 128;
/// How many requests a comm carries at once: `NCCL_NET_MAX_REQUESTS`. A send comm carries `max_recvs` times as many.
pub const REQUESTS_MAX: usize = 32;

/// What a sender needs to reach a listener. It survives a bytewise copy to another host.
pub type ListenHandle = [u8; HANDLE_BYTES];

/// What `init` is told about the communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InitConfig {
    /// An id that is the same on every rank of the communicator.
    pub comm_id: u64,
    /// The network's traffic class. `None` is -1 in C.
    pub traffic_class: Option<i32>,
    /// An address that the job is known to reach, such as its root's. The C interface has no field for this address.
    pub towards: Option<IpAddr>,
}

/// Where a buffer lies. The values are `NCCL_PTR_HOST` and `NCCL_PTR_CUDA`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Host memory.
    Host = 1,
    /// GPU memory.
    Device = 2,
}

/// The memory that a device can register: `ptrSupport`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemorySupport {
    /// Host memory.
    pub host: bool,
    /// GPU memory, by address.
    pub device: bool,
    /// GPU memory, by DMA-BUF descriptor.
    pub dma_buf: bool,
}

/// A kind of device offload, with its version: `netDeviceType` and `netDeviceVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    /// 0 for none, 1 for UNPACK.
    pub kind: i32,
    /// The version of the device code that the provider was built for.
    pub version: i32,
}

impl Offload {
    /// No offload: the host drives the network.
    pub const HOST: Self = Self { kind: 0, version: 0 };
    /// The only offload that the core accepts.
    pub const UNPACK: Self = Self { kind: 1, version: 7 };
}

/// What a provider says about one of its devices: `ncclNetProperties_v12_t`.
///
/// The default holds what an old plugin is taken to mean by the fields that it lacks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Properties {
    /// The device's name, such as `mlx5_0`.
    pub name: String,
    /// The device's directory in sysfs. A virtual interface has none.
    pub pci_path: Option<PathBuf>,
    /// The device's GUID. Devices with the same GUID share a port.
    pub guid: u64,
    /// The memory that the device can register.
    pub memory: MemorySupport,
    /// Whether registering part of a registered range, on any comm, is cheap.
    pub registration_is_global: bool,
    /// Whether a receive into GPU memory needs a flush, whatever the topology.
    pub force_flush: bool,
    /// The port's speed, in Mbit/s.
    pub speed_mbps: i32,
    /// The port's number.
    pub port: i32,
    /// The network's latency, in microseconds.
    pub latency_us: f32,
    /// The most comms that can be open.
    pub max_comms: i32,
    /// The most buffers in one receive.
    pub max_recvs: i32,
    /// The device's device offload.
    pub offload: Offload,
    /// The physical devices that make up this device: `vProps`.
    pub members: Vec<i32>,
    /// The largest send.
    pub max_p2p_bytes: usize,
    /// The largest CollNet operation.
    pub max_coll_bytes: usize,
    /// The most operations in one multi-request.
    pub max_multi_request_size: i32,
    /// The device's rail, or -1.
    pub rail_id: i16,
    /// The device's plane, or -1.
    pub plane_id: i16,
}

impl Default for Properties {
    fn default() -> Self {
        Self {
            name: String::new(),
            pci_path: None,
            guid: 0,
            memory: MemorySupport::default(),
            registration_is_global: false,
            force_flush: false,
            speed_mbps: 0,
            port: 0,
            latency_us: 0.0,
            max_comms: 0,
            max_recvs: 1,
            offload: Offload::HOST,
            members: Vec::new(),
            max_p2p_bytes: 1 << 30,
            max_coll_bytes: 1 << 29,
            max_multi_request_size: 1,
            rail_id: -1,
            plane_id: -1,
        }
    }
}

/// What a provider with offload hands to device code: `ncclNetDeviceHandle_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceHandle {
    /// The offload that the handle is for.
    pub offload: Offload,
    /// The provider's own record.
    pub record: Buffer,
    /// Whether the proxy must still make progress.
    pub needs_proxy_progress: bool,
}

/// A range of host or GPU addresses. Make the address of a pointer with `expose_provenance`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    /// The address of the first byte.
    pub address: usize,
    /// The length of the range.
    pub bytes: usize,
}

impl Buffer {
    /// The range of a slice that will only be read.
    pub fn of(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), bytes: bytes.len() }
    }

    /// The range of a slice that may be written.
    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self { address: bytes.as_mut_ptr().expose_provenance(), bytes: bytes.len() }
    }

    /// A pointer to the first byte.
    pub fn pointer(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Whether `other` lies wholly inside this range.
    pub fn contains(self, other: Self) -> bool {
        other.address.checked_sub(self.address).and_then(|start| self.bytes.checked_sub(start)) >= Some(other.bytes)
    }
}

/// A place in an exported DMA-BUF. The caller owns the descriptor, and may close it once registration returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaBuf {
    /// The file descriptor.
    pub descriptor: i32,
    /// The buffer's offset in the DMA-BUF.
    pub offset: u64,
}

/// A registration: `mhandle`. Null is a valid one, and is deregistered like any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mr(pub usize);

impl Mr {
    /// The registration that a provider returns if it needs none.
    pub const NULL: Self = Self(0);
}

/// An operation in flight, which only the comm that started it understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub NonZeroUsize);

/// One buffer of a send, a receive or a flush.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// The memory to transfer. For a receive, the length is the capacity.
    pub buffer: Buffer,
    /// Pairs a send with one buffer of a receive. A flush ignores it.
    pub tag: i32,
    /// The registration that covers the buffer.
    pub mr: Mr,
}

/// Whether the caller relies on `test` to learn that data has arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Completion {
    /// The caller relies on `test`.
    #[default]
    Required,
    /// The caller polls the buffer, so the provider may finish early: `NCCL_NET_OPTIONAL_RECV_COMPLETION`.
    Optional,
}

/// How busy one direction will be. -1 is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the fields of ncclNetCommAttr_t")]
pub struct Load {
    pub max_concurrent_peers: i32,
    pub min_concurrent_peers: i32,
    pub max_flows_per_peer: i32,
    pub min_flows_per_peer: i32,
}

/// Hints about the traffic to come: `ncclNetAttr_t`. A mask of all ones is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// Outgoing traffic.
    pub send: Load,
    /// Incoming traffic.
    pub recv: Load,
    /// A bit for each `ncclFunc_t`.
    pub op: u32,
    /// A bit for each algorithm.
    pub algo: u32,
    /// A bit for each protocol.
    pub proto: u32,
}

impl Attributes {
    /// Nothing is known.
    pub const UNKNOWN: Self = {
        let load =
            Load { max_concurrent_peers: -1, min_concurrent_peers: -1, max_flows_per_peer: -1, min_flows_per_peer: -1 };
        Self { send: load, recv: load, op: u32::MAX, algo: u32::MAX, proto: u32::MAX }
    };
}

impl Properties {
    /// The device as NIC selection sees it, with the overrides of `NCCL_TOPO_FILE` applied.
    pub fn in_topology(&self, topology: &ringlab_topo::Topology, gpu_memory: bool) -> ringlab_topo::NetDevice {
        let (pci_path, speed_mbps) = (self.pci_path.clone(), self.speed_mbps.try_into().unwrap_or(0));
        topology.amend(&self.name, ringlab_topo::NetDevice { pci_path, speed_mbps, gpu_memory })
    }
}
