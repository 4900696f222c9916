//! The plain values by which a runtime names things. No handle owns the resource that it names.

use std::fmt;
use std::ops::Add;
use std::ptr::NonNull;

/// A device's number in this process, after the visible-device variables have been applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceIndex(pub usize);

impl fmt::Display for DeviceIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.0)
    }
}

/// An address that a device can use. Host and devices share one address space, so it may lie in pinned host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct DeviceAddress(pub u64);

impl DeviceAddress {
    /// No address.
    pub const NULL: Self = Self(0);

    /// The address that a C caller gave as a pointer.
    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance() as u64)
    }

    /// The address as C wants it. The host must not follow a pointer to device memory.
    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }
}

impl Add<usize> for DeviceAddress {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl fmt::Display for DeviceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A queue of work on a device, which runs in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    /// The device that runs the stream.
    pub device: DeviceIndex,
    /// The `hipStream_t` or `CUstream`. 0 is the device's default stream.
    pub raw: usize,
}

/// A mark in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventHandle {
    /// The device whose streams can record the event.
    pub device: DeviceIndex,
    /// The `hipEvent_t` or `CUevent`.
    pub raw: usize,
}

/// A graph that can be launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphHandle {
    /// The device whose stream was captured.
    pub device: DeviceIndex,
    /// The `hipGraphExec_t` or `CUgraphExec`.
    pub raw: usize,
}

/// The reduction kernels, loaded on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelsHandle {
    /// The device that the kernels are loaded on.
    pub device: DeviceIndex,
    /// The `hipModule_t` or `CUmodule`.
    pub module: usize,
    /// The `hipFunction_t` or `CUfunction` for each data type, by its discriminant.
    pub functions: [usize; ringlab_reduce::DataType::WITH_FNUZ.len()],
}

/// A 64-bit word that the host reads and writes directly, and that a stream can wait on and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WordHandle {
    /// The word's address for the host.
    pub host: NonNull<u64>,
    /// The word's address for streams.
    pub address: DeviceAddress,
}

// SAFETY: the handle is only two addresses, and dereferencing either one needs `unsafe`.
unsafe impl Send for WordHandle {}
// SAFETY: as above.
unsafe impl Sync for WordHandle {}

/// The handle that lets another process of the host map an allocation: a `hipIpcMemHandle_t` or `CUipcMemHandle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);
