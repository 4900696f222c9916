//! Whether to use virtual memory management, which NCCL calls cuMem.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::ptr::null_mut;

use ringlab_base::log::Subsystem;
use ringlab_base::{Context, Error, ErrorKind, Result};

use crate::calls::{self, hip_call, hip_get};
use crate::hip::{self, Access, AllocationProperties, Handle, Hip, Location};
use crate::kernel::{self, Version};
use crate::params;
use crate::rocr::Rocr;

const AUTOMATIC_ARCHITECTURE: &str = "gfx1250";
const KERNEL_MIN: Version = Version { major: 6, minor: 8 };
const NATIVE_MIN: c_int = 71_260_540;
/// ROCm 7.0.2.x.
const BACKPORT: std::ops::Range<c_int> = 70_051_831..70_060_000;
/// From HIP 7.12, a pointer can be asked whether legacy IPC serves it.
const LEGACY_IPC_QUERY_MIN: c_int = 71_200_000;

fn has_cumem(version: c_int) -> bool {
    version >= NATIVE_MIN || BACKPORT.contains(&version)
}

/// The cuMem gates, for the calling thread's device.
pub(crate) struct Gates<'a> {
    pub(crate) context: &'a Context,
    pub(crate) hip: &'a dyn Hip,
    /// ROCr, if it can close a DMA-BUF.
    pub(crate) dmabuf_rocr: Option<&'a dyn Rocr>,
}

impl Gates<'_> {
    /// Whether cuMem is on. `may_be_automatic` is false when ROCr has not answered.
    pub(crate) fn is_enabled(&self, may_be_automatic: bool) -> bool {
        let setting = self.context.integer(&params::CUMEM);
        let forced = setting > 0;
        let wanted = forced || (setting == params::CUMEM_AUTOMATIC && may_be_automatic);
        wanted && self.or_off("cuMem", self.decide(forced))
    }

    /// Whether cuMem serves host memory too. A container may forbid that, so it is tried.
    pub(crate) fn is_enabled_for_host(&self) -> bool {
        self.context.enabled(&params::CUMEM_HOST) && self.or_off("cuMem for host memory", self.try_host())
    }

    fn decide(&self, forced: bool) -> Result<bool> {
        let hip = self.hip;
        // SAFETY: the answer has the right type.
        let runtime = unsafe { hip_get!(hip, hipRuntimeGetVersion()) }?;
        if !has_cumem(runtime) {
            if forced {
                self.warn(format_args!("{} is set, but HIP {runtime} has no cuMem", params::CUMEM.name()));
            }
            return Ok(false);
        }
        let device = calls::current_device(hip)?;
        if !forced {
            let architecture = calls::architecture(&calls::properties(hip, device)?);
            if architecture != AUTOMATIC_ARCHITECTURE {
                self.info(format_args!(
                    "cuMem is off: it is automatic on {AUTOMATIC_ARCHITECTURE}, not {architecture}"
                ));
                return Ok(false);
            }
        }
        let ordinal = calls::ordinal(device);
        Ok(self.passes_cheap_gates(ordinal)?
            && self.or_off(format_args!("cuMem on {device}"), self.probe(ordinal, runtime).map(|()| true)))
    }

    /// All three gates are checked, so that one run names everything that is in the way.
    fn passes_cheap_gates(&self, ordinal: c_int) -> Result<bool> {
        let hip = self.hip;
        let mut passes = true;
        let mut require = |holds: bool, need: &dyn Display| {
            if !holds {
                self.warn(format_args!("cuMem needs {need}"));
                passes = false;
            }
        };
        require(kernel::version(self.context) >= Some(KERNEL_MIN), &format_args!("Linux {KERNEL_MIN} or later"));
        // SAFETY: the answer has the right type.
        let driver = unsafe { hip_get!(hip, hipDriverGetVersion()) }?;
        require(has_cumem(driver), &format_args!("a HIP driver from {NATIVE_MIN} or of ROCm 7.0.2, not {driver}"));
        // SAFETY: the answers have the right type.
        let supported: c_int = unsafe {
            let handle = hip_get!(hip, hipDeviceGet(ordinal))?;
            hip_get!(hip, hipDeviceGetAttribute(hip::ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, handle))?
        };
        require(supported != 0, &format_args!("virtual memory management, which GPU {ordinal} lacks"));
        Ok(passes)
    }

    /// Takes one granule through its whole life. Each step that succeeds is undone, newest first.
    fn probe(&self, ordinal: c_int, runtime: c_int) -> Result<()> {
        let hip = self.hip;
        let location = Location { kind: hip::LOCATION_TYPE_DEVICE, id: ordinal };
        // SAFETY: the range is reserved and mapped here, and each step's undoing runs before that of the step before.
        self.with_granule(location, |handle, bytes| unsafe {
            let address = hip_get!(hip, hipMemAddressReserve(bytes, 0, null_mut(), 0))?;
            let mapped = hip_call!(hip, hipMemMap(address, bytes, 0, handle, 0)).and_then(|()| {
                let used = self.use_mapping(address, bytes, location, runtime);
                self.warn_if_failed(hip_call!(hip, hipMemUnmap(address, bytes)));
                used
            });
            self.warn_if_failed(hip_call!(hip, hipMemAddressFree(address, bytes)));
            mapped
        })
    }

    /// # Safety
    /// The range is mapped.
    unsafe fn use_mapping(&self, address: *mut c_void, bytes: usize, location: Location, runtime: c_int) -> Result<()> {
        let hip = self.hip;
        let (mut range_bytes, mut attribute) = (0, 0u64);
        let attribute = (&raw mut attribute).cast();
        // SAFETY: the range is mapped, and both attributes fit 8 bytes.
        unsafe {
            hip_call!(hip, hipMemSetAccess(address, bytes, &Access { location, flags: hip::ACCESS_READ_WRITE }, 1))?;
            hip_get!(hip, hipMemGetAddressRange(&mut range_bytes, address))?;
            hip_call!(hip, hipPointerGetAttribute(attribute, hip::POINTER_ATTRIBUTE_MEMORY_TYPE, address))?;
            if runtime >= LEGACY_IPC_QUERY_MIN {
                hip_call!(
                    hip,
                    hipPointerGetAttribute(attribute, hip::POINTER_ATTRIBUTE_IS_LEGACY_IPC_CAPABLE, address)
                )?;
            }
        }
        let dmabuf_rocr =
            self.dmabuf_rocr.ok_or_else(|| Error::new(ErrorKind::Device, "ROCr has no DMA-BUF functions"))?;
        let export = calls::export_range(hip, address, bytes, 0)?;
        // SAFETY: the descriptor was made just now.
        self.warn_if_failed(unsafe { calls::close_export(dmabuf_rocr, export) });
        Ok(())
    }

    fn try_host(&self) -> Result<bool> {
        // HIP takes no NUMA node here, and wants the id to be 0.
        self.with_granule(Location { kind: hip::LOCATION_TYPE_HOST, id: 0 }, |_, _| Ok(())).map(|()| true)
    }

    /// Lends `body` the smallest physical allocation at `location`, with its size.
    fn with_granule(&self, location: Location, body: impl FnOnce(Handle, usize) -> Result<()>) -> Result<()> {
        let hip = self.hip;
        let properties = AllocationProperties {
            kind: hip::ALLOCATION_TYPE_PINNED,
            requested_handle_type: hip::HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            location,
            win32_metadata: 0,
            flags: [0; 4],
        };
        // SAFETY: the answers have the right types, and the handle is released once, when `body` is done with it.
        unsafe {
            let bytes = hip_get!(hip, hipMemGetAllocationGranularity(&properties, hip::GRANULARITY_MINIMUM))?;
            if bytes == 0 {
                return Err(Error::new(ErrorKind::Device, "hipMemGetAllocationGranularity gave 0"));
            }
            let handle = hip_get!(hip, hipMemCreate(bytes, &properties, 0))?;
            let outcome = body(handle, bytes);
            self.warn_if_failed(hip_call!(hip, hipMemRelease(handle)));
            outcome
        }
    }

    fn or_off(&self, feature: impl Display, answer: Result<bool>) -> bool {
        answer.inspect_err(|error| self.info(format_args!("{feature} is off: {error}"))).unwrap_or(false)
    }

    /// Logs a failure to clean up, which does not change the result of the probe.
    fn warn_if_failed(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.warn(format_args!("after the cuMem probe, {error}"));
        }
    }

    fn info(&self, text: impl Display) {
        self.context.log().info(Subsystem::Init, text);
    }

    fn warn(&self, text: impl Display) {
        self.context.log().warn(text);
    }
}
