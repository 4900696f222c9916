//! Calls of the two seams, with statuses turned into results.

use std::ffi::{CStr, c_int};

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::{DeviceIndex, Export};

use crate::hip::{self, DeviceProperties, Hip};
use crate::rocr::{self, Rocr};
use ringlab_gpu::binding::failure;

/// Calls a HIP function, and gives a `Result<()>`. It needs an `unsafe` block.
macro_rules! hip_call {
    ($hip:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::calls::check_hip(&*$hip, stringify!($name), $hip.$name($($argument),*))
    };
}

/// Calls a HIP function that writes its answer through its first argument, and gives that. It needs an `unsafe` block.
macro_rules! hip_get {
    ($hip:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let mut answer = Default::default();
        $crate::calls::hip_call!($hip, $name(&mut answer, $($argument),*)).map(|()| answer)
    }};
}

pub(crate) use {hip_call, hip_get};

#[track_caller]
pub(crate) fn check_hip(hip: &dyn Hip, call: &str, status: hip::Status) -> Result<()> {
    if status == hip::SUCCESS {
        return Ok(());
    }
    // HIP keeps the status for the thread, where the application's next check would take it for its own.
    // SAFETY: the call has no arguments.
    unsafe { hip.hipGetLastError() };
    Err(Error::new(ErrorKind::Device, failure(call, status, hip::STATUSES)))
}

/// Whether a call succeeded. `benign` is a status that means no, and is no failure.
#[track_caller]
pub(crate) fn hip_succeeded(hip: &dyn Hip, call: &str, status: hip::Status, benign: hip::Status) -> Result<bool> {
    match check_hip(hip, call, status) {
        Err(_) if status == benign => Ok(false),
        other => other.map(|()| true),
    }
}

/// Whether a query found that the work has run.
#[track_caller]
pub(crate) fn is_ready(
    hip: &dyn Hip,
    call: &str,
    status: hip::Status,
    records_not_ready: impl FnOnce() -> bool,
) -> Result<bool> {
    // Where HIP has not recorded the status as the last error, clearing it would erase an error of the application's.
    if status == hip::ERROR_NOT_READY && !records_not_ready() {
        return Ok(false);
    }
    hip_succeeded(hip, call, status, hip::ERROR_NOT_READY)
}

#[track_caller]
pub(crate) fn check_rocr(call: &str, status: rocr::Status) -> Result<()> {
    match status {
        rocr::SUCCESS => Ok(()),
        _ => Err(Error::new(ErrorKind::Device, failure(call, status, rocr::STATUSES))),
    }
}

/// HIP's number for a device. An index that does not fit becomes a number that no machine has.
pub(crate) fn ordinal(device: DeviceIndex) -> c_int {
    c_int::try_from(device.0).unwrap_or(c_int::MAX)
}

/// A count or a device's number, as HIP gave it.
pub(crate) fn unsigned(call: &str, value: c_int) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::new(ErrorKind::Device, format_args!("{call} gave {value}")))
}

pub(crate) fn current_device(hip: &dyn Hip) -> Result<DeviceIndex> {
    // SAFETY: the answer has the right type.
    unsigned("hipGetDevice", unsafe { hip_get!(hip, hipGetDevice()) }?).map(DeviceIndex)
}

pub(crate) fn properties(hip: &dyn Hip, device: DeviceIndex) -> Result<DeviceProperties> {
    // SAFETY: the answer has the right type.
    unsafe { hip_get!(hip, hipGetDevicePropertiesR0600(ordinal(device))) }
}

/// The target without its features: `gfx942` of `gfx942:sramecc+:xnack-`.
pub(crate) fn architecture(properties: &DeviceProperties) -> String {
    text(&properties.gcn_arch_name).split(':').next().unwrap_or_default().to_owned()
}

/// The text in a C array, which need not be terminated.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)).into_owned()
}

/// Exports a range through HIP.
pub(crate) fn export_range(hip: &dyn Hip, address: *mut hip::c_void, bytes: usize, flags: u64) -> Result<Export> {
    let mut descriptor: c_int = -1;
    let answer = (&raw mut descriptor).cast();
    // SAFETY: a DMA-BUF's handle is an `int`, and HIP checks the range.
    unsafe {
        hip_call!(hip, hipMemGetHandleForAddressRange(answer, address, bytes, hip::RANGE_HANDLE_TYPE_DMABUF, flags))
    }?;
    exported("hipMemGetHandleForAddressRange", descriptor, 0)
}

/// Checks an exported descriptor, because some releases report success and give no descriptor.
pub(crate) fn exported(call: &str, descriptor: c_int, offset: u64) -> Result<Export> {
    unsigned(call, descriptor).map(|_| Export { descriptor, offset })
}

/// # Safety
/// The descriptor is the caller's, and is not used again.
pub(crate) unsafe fn close_export(rocr: &dyn Rocr, export: Export) -> Result<()> {
    // SAFETY: the caller gives the descriptor up.
    check_rocr("hsa_amd_portable_close_dmabuf", unsafe { rocr.hsa_amd_portable_close_dmabuf(export.descriptor) })
}
