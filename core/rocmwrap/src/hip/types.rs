//! HIP's statuses, constants and structures. The numbers are those of `hip_runtime_api.h` in HIP 7.1.

#![allow(missing_docs, reason = "each item is the one of that name in HIP's header")]

use std::ffi::{c_int, c_uint, c_void};
use std::mem::offset_of;

/// `hipError_t`.
pub type Status = c_int;
/// A stream, an event, a module, a function or a physical allocation. Each is a pointer that only HIP follows.
pub type Handle = usize;

pub const SUCCESS: Status = 0;
pub const ERROR_INVALID_VALUE: Status = 1;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_INVALID_CONFIGURATION: Status = 9;
pub const ERROR_NO_DEVICE: Status = 100;
pub const ERROR_INVALID_DEVICE: Status = 101;
pub const ERROR_INVALID_IMAGE: Status = 200;
pub const ERROR_INVALID_CONTEXT: Status = 201;
pub const ERROR_SYMBOL_NOT_FOUND: Status = 302;
pub const ERROR_INVALID_HANDLE: Status = 400;
pub const ERROR_NOT_FOUND: Status = 500;
pub const ERROR_ILLEGAL_STATE: Status = 401;
pub const ERROR_NOT_READY: Status = 600;
pub const ERROR_ILLEGAL_ADDRESS: Status = 700;
pub const ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;
pub const ERROR_LAUNCH_FAILURE: Status = 719;
pub const ERROR_NOT_SUPPORTED: Status = 801;
pub const ERROR_STREAM_CAPTURE_UNSUPPORTED: Status = 900;
pub const ERROR_STREAM_CAPTURE_INVALIDATED: Status = 901;
pub const ERROR_STREAM_CAPTURE_UNJOINED: Status = 904;
pub const ERROR_STREAM_CAPTURE_ISOLATION: Status = 905;
pub const ERROR_STREAM_CAPTURE_IMPLICIT: Status = 906;
pub const ERROR_UNKNOWN: Status = 999;

/// The failures that these calls are known to give, by name.
pub const STATUSES: &[(&str, Status)] = &[
    ("hipErrorInvalidValue", ERROR_INVALID_VALUE),
    ("hipErrorOutOfMemory", ERROR_OUT_OF_MEMORY),
    ("hipErrorNotInitialized", 3),
    ("hipErrorDeinitialized", 4),
    ("hipErrorInvalidConfiguration", ERROR_INVALID_CONFIGURATION),
    ("hipErrorInvalidDevicePointer", 17),
    ("hipErrorInsufficientDriver", 35),
    ("hipErrorInvalidDeviceFunction", 98),
    ("hipErrorNoDevice", ERROR_NO_DEVICE),
    ("hipErrorInvalidDevice", ERROR_INVALID_DEVICE),
    ("hipErrorInvalidImage", ERROR_INVALID_IMAGE),
    ("hipErrorInvalidContext", ERROR_INVALID_CONTEXT),
    ("hipErrorMapFailed", 205),
    ("hipErrorNoBinaryForGpu", 209),
    ("hipErrorECCNotCorrectable", 214),
    ("hipErrorPeerAccessUnsupported", 217),
    ("hipErrorSharedObjectSymbolNotFound", ERROR_SYMBOL_NOT_FOUND),
    ("hipErrorOperatingSystem", 304),
    ("hipErrorInvalidHandle", ERROR_INVALID_HANDLE),
    ("hipErrorIllegalState", ERROR_ILLEGAL_STATE),
    ("hipErrorNotFound", ERROR_NOT_FOUND),
    ("hipErrorNotReady", ERROR_NOT_READY),
    ("hipErrorIllegalAddress", ERROR_ILLEGAL_ADDRESS),
    ("hipErrorLaunchOutOfResources", 701),
    ("hipErrorLaunchTimeOut", 702),
    ("hipErrorPeerAccessAlreadyEnabled", ERROR_PEER_ACCESS_ALREADY_ENABLED),
    ("hipErrorContextIsDestroyed", 709),
    ("hipErrorLaunchFailure", ERROR_LAUNCH_FAILURE),
    ("hipErrorNotSupported", ERROR_NOT_SUPPORTED),
    ("hipErrorStreamCaptureUnsupported", ERROR_STREAM_CAPTURE_UNSUPPORTED),
    ("hipErrorStreamCaptureInvalidated", ERROR_STREAM_CAPTURE_INVALIDATED),
    ("hipErrorStreamCaptureUnjoined", ERROR_STREAM_CAPTURE_UNJOINED),
    ("hipErrorStreamCaptureIsolation", ERROR_STREAM_CAPTURE_ISOLATION),
    ("hipErrorStreamCaptureImplicit", ERROR_STREAM_CAPTURE_IMPLICIT),
    ("hipErrorUnknown", ERROR_UNKNOWN),
];

pub const ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_int = 89;
pub const ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE: c_int = 10013;

pub const MEMORY_TYPE_UNREGISTERED: c_int = 0;
pub const MEMORY_TYPE_HOST: c_int = 1;
pub const MEMORY_TYPE_DEVICE: c_int = 2;
pub const MEMORY_TYPE_MANAGED: c_int = 3;
pub const POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
pub const POINTER_ATTRIBUTE_IS_LEGACY_IPC_CAPABLE: c_int = 10;

pub const DEVICE_MALLOC_DEFAULT: c_uint = 0;
pub const DEVICE_MALLOC_FINEGRAINED: c_uint = 1;
pub const MALLOC_SIGNAL_MEMORY: c_uint = 2;
pub const DEVICE_MALLOC_UNCACHED: c_uint = 3;
pub const DEVICE_MALLOC_CONTIGUOUS: c_uint = 4;
/// `hipHostMallocPortable`, `hipHostMallocMapped` and `hipHostMallocCoherent`.
pub const HOST_MALLOC_SHARED: c_uint = 0x4000_0003;
pub const IPC_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const RANGE_HANDLE_TYPE_DMABUF: c_int = 1;
pub const RANGE_FLAG_DMABUF_PCIE: u64 = 1;

pub const ALLOCATION_TYPE_PINNED: c_int = 1;
pub const HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
pub const LOCATION_TYPE_DEVICE: c_int = 1;
pub const LOCATION_TYPE_HOST: c_int = 2;
pub const ACCESS_READ_WRITE: c_int = 3;
pub const GRANULARITY_MINIMUM: c_int = 0;

/// Handles up to this one, `hipStreamPerThread`, name a default stream of the current device.
pub const DEFAULT_STREAM_LAST: Handle = 2;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const STREAM_WAIT_VALUE_GTE: c_uint = 0;
pub const CAPTURE_STATUS_NONE: c_int = 0;
pub const CAPTURE_STATUS_ACTIVE: c_int = 1;
pub const CAPTURE_MODE_RELAXED: c_int = 2;
pub const SET_CAPTURE_DEPENDENCIES: c_uint = 1;
pub const USER_OBJECT_NO_DESTRUCTOR_SYNC: c_uint = 1;
pub const GRAPH_USER_OBJECT_MOVE: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const MEMCPY_DEFAULT: c_int = 4;

/// `hipDeviceProp_tR0600`, with a name for each field that is used.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeviceProperties {
    pub name: [u8; 256],
    pub uuid: [u8; 16],
    _luid: [u8; 16],
    pub total_global_mem: usize,
    _block_limits: [u8; 12],
    pub warp_size: c_int,
    _grid_limits: [u8; 48],
    pub major: c_int,
    pub minor: c_int,
    _alignments: [u8; 20],
    pub multi_processor_count: c_int,
    _kernel_timeout: c_int,
    pub integrated: c_int,
    _texture_limits: [u8; 184],
    pub pci_bus_id: c_int,
    pub pci_device_id: c_int,
    pub pci_domain_id: c_int,
    _engines_and_caches: [u8; 112],
    pub direct_managed_mem_access_from_host: c_int,
    _reserved: [u8; 448],
    pub gcn_arch_name: [u8; 256],
    _clocks: [u8; 16],
    pub hdp_mem_flush_cntl: *mut c_uint,
    _cooperative_launch: [u8; 24],
    pub is_large_bar: c_int,
    pub asic_revision: c_int,
}

impl Default for DeviceProperties {
    fn default() -> Self {
        // SAFETY: every field is a number, an array of them or a raw pointer.
        unsafe { std::mem::zeroed() }
    }
}

/// `hipPointerAttribute_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PointerAttributes {
    pub memory_type: c_int,
    pub device: c_int,
    pub device_pointer: *mut c_void,
    pub host_pointer: *mut c_void,
    pub is_managed: c_int,
    pub allocation_flags: c_uint,
}

/// `hipMemLocation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Location {
    pub kind: c_int,
    pub id: c_int,
}

/// `hipMemAllocationProp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct AllocationProperties {
    pub kind: c_int,
    pub requested_handle_type: c_int,
    pub location: Location,
    pub win32_metadata: usize,
    pub flags: [u8; 4],
}

/// `hipMemAccessDesc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: c_int,
}

macro_rules! assert_layout {
    ($type:ty = $bytes:literal: $($field:ident $offset:literal),*) => {
        const _: () = assert!(size_of::<$type>() == $bytes $(&& offset_of!($type, $field) == $offset)*);
    };
}

assert_layout!(DeviceProperties = 1472: uuid 256, total_global_mem 288, warp_size 308, major 360, minor 364,
    multi_processor_count 388, integrated 396, pci_bus_id 584, pci_device_id 588, pci_domain_id 592,
    direct_managed_mem_access_from_host 708, gcn_arch_name 1160, hdp_mem_flush_cntl 1432, is_large_bar 1464,
    asic_revision 1468);
assert_layout!(PointerAttributes = 32: device 4, device_pointer 8, host_pointer 16, is_managed 24, allocation_flags 28);
assert_layout!(AllocationProperties = 32: requested_handle_type 4, location 8, win32_metadata 16, flags 24);
assert_layout!(Access = 12: flags 8);
assert_layout!(ringlab_gpu::IpcHandle = 64:);
