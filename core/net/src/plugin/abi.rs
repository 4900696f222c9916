//! The C types of `ncclNet` and `ncclCollNet`, versions 6 to 12.
#![allow(missing_docs, reason = "the fields are those of the C structures that each type names")]

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::mem::offset_of;
use std::ops::RangeInclusive;

/// The versions that can be loaded.
pub const VERSIONS: RangeInclusive<u32> = 6..=12;

/// A `void *`: a context, a comm, a registration, a request or data.
pub type Pointer = *mut c_void;
/// `ncclResult_t`.
pub type Status = c_int;
/// `ncclDebugLogger_t`: level, subsystems, file, line, and then as `printf`.
pub type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);
/// `ncclProfilerCallback_t`.
pub type Profiler = unsafe extern "C" fn(*mut Pointer, c_int, Pointer, i64, Pointer) -> Status;

/// `NCCL_PTR_HOST`.
pub const PTR_HOST: c_int = 1;
/// `NCCL_PTR_CUDA`.
pub const PTR_CUDA: c_int = 2;
/// `NCCL_PTR_DMABUF`.
pub const PTR_DMABUF: c_int = 4;
/// `NCCL_NET_OPTIONAL_RECV_COMPLETION`, which a request may be preset to.
pub const OPTIONAL_COMPLETION: Pointer = std::ptr::without_provenance_mut(1);

/// A kind of table. Each is a name and then function pointers, and a new version only adds slots.
#[derive(Debug)]
pub struct Interface {
    /// The name of the data symbol, without its version number.
    pub symbol: &'static str,
    /// Every slot after the name, in order, with the first version that has it.
    pub slots: &'static [(Slot, u32)],
}

impl Interface {
    /// The slots that a version has, in order.
    pub fn slots_of(&self, version: u32) -> impl Iterator<Item = Slot> {
        self.slots.iter().filter(move |(_, since)| *since <= version).map(|(slot, _)| *slot)
    }
}

/// `ncclNet_vN_t`.
pub const NET: Interface = Interface {
    symbol: "ncclNetPlugin_v",
    slots: &[
        (Slot::Init, 6),
        (Slot::Devices, 6),
        (Slot::GetProperties, 6),
        (Slot::Listen, 6),
        (Slot::Connect, 6),
        (Slot::Accept, 6),
        (Slot::RegMr, 6),
        (Slot::RegMrDmaBuf, 6),
        (Slot::DeregMr, 6),
        (Slot::Isend, 6),
        (Slot::Irecv, 6),
        (Slot::Iflush, 6),
        (Slot::Test, 6),
        (Slot::CloseSend, 6),
        (Slot::CloseRecv, 6),
        (Slot::CloseListen, 6),
        (Slot::GetDeviceMr, 7),
        (Slot::IrecvConsumed, 7),
        (Slot::MakeVDevice, 9),
        (Slot::Finalize, 11),
        (Slot::SetNetAttr, 11),
    ],
};

/// A function of either kind of table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Slot {
    Init,
    Devices,
    GetProperties,
    Listen,
    Connect,
    Accept,
    RegMr,
    RegMrDmaBuf,
    DeregMr,
    Isend,
    Irecv,
    Iflush,
    Test,
    CloseSend,
    CloseRecv,
    CloseListen,
    GetDeviceMr,
    IrecvConsumed,
    MakeVDevice,
    Finalize,
    SetNetAttr,
    ReduceSupport,
    Iallreduce,
    Iallgather,
    Ireducescatter,
    CloseColl,
}

impl Slot {
    /// The number of slots.
    pub const COUNT: usize = Self::CloseColl as usize + 1;

    /// Every slot, in the order of the discriminants.
    pub(super) const ALL: [Self; Self::COUNT] = {
        use Slot::*;
        [
            Init,
            Devices,
            GetProperties,
            Listen,
            Connect,
            Accept,
            RegMr,
            RegMrDmaBuf,
            DeregMr,
            Isend,
            Irecv,
            Iflush,
            Test,
            CloseSend,
            CloseRecv,
            CloseListen,
            GetDeviceMr,
            IrecvConsumed,
            MakeVDevice,
            Finalize,
            SetNetAttr,
            ReduceSupport,
            Iallreduce,
            Iallgather,
            Ireducescatter,
            CloseColl,
        ]
    };
}

/// Writes the slot's name in C.
impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut name = format!("{self:?}");
        name[..1].make_ascii_lowercase();
        f.write_str(&name)
    }
}

/// `ncclNetProperties_vN_t`. Each version is the first [`properties_bytes`] of one of the four aliases below.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Properties<const FLAGS: usize, const MEMBERS: usize> {
    pub name: *const c_char,
    pub pci_path: *const c_char,
    pub guid: u64,
    pub ptr_support: c_int,
    /// `regIsGlobal` from v8, and then `forceFlush` from v9.
    pub flags: [c_int; FLAGS],
    pub speed: c_int,
    pub port: c_int,
    pub latency: f32,
    pub max_comms: c_int,
    pub max_recvs: c_int,
    /// From v7.
    pub net_device_type: c_int,
    pub net_device_version: c_int,
    /// From v9.
    pub v_props: VirtualDevice<MEMBERS>,
    pub max_p2p_bytes: usize,
    pub max_coll_bytes: usize,
    /// From v11.
    pub max_multi_request_size: c_int,
    /// From v12.
    pub rail_id: i16,
    pub plane_id: i16,
}

/// The properties of v6 and v7.
pub type PropertiesV6 = Properties<0, 4>;
/// The properties of v8.
pub type PropertiesV8 = Properties<1, 4>;
/// The properties of v9 to v11.
pub type PropertiesV9 = Properties<2, 4>;
/// The properties of v12, which are the largest.
pub type PropertiesV12 = Properties<2, 8>;

/// The size of a version's `ncclNetProperties_t`.
pub fn properties_bytes(version: u32) -> usize {
    let end = match version {
        ..=6 => offset_of!(PropertiesV6, net_device_type),
        7 => offset_of!(PropertiesV6, v_props),
        8 => offset_of!(PropertiesV8, v_props),
        9 | 10 => offset_of!(PropertiesV9, max_multi_request_size),
        11 => offset_of!(PropertiesV9, rail_id),
        _ => size_of::<PropertiesV12>(),
    };
    end.next_multiple_of(align_of::<PropertiesV12>())
}

/// `ncclNetVDeviceProps_vN_t`. It holds 4 members, or 8 from v12.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct VirtualDevice<const MEMBERS: usize> {
    pub ndevs: c_int,
    pub devs: [c_int; MEMBERS],
}

/// `ncclNetCommConfig_vN_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CommConfig {
    /// The traffic class, or -1 if it is unset.
    pub traffic_class: c_int,
}

/// `ncclNetDeviceHandle_vN_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DeviceHandle {
    pub net_device_type: c_int,
    pub net_device_version: c_int,
    pub handle: Pointer,
    pub size: usize,
    pub needs_proxy_progress: c_int,
}

/// `ncclNetAttr_vN_t`. Each direction has the most and fewest concurrent peers, then the most and fewest flows to each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Attributes {
    pub send: [i32; 4],
    pub recv: [i32; 4],
    pub op: u32,
    pub algo: u32,
    pub proto: u32,
}
