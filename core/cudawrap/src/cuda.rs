//! Starting the driver, and calling it in the right context.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::params::Param;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_gpu::binding::failure;
use ringlab_gpu::{DeviceIndex, Features};

use crate::driver::{self, Driver, DriverLibrary, Handle, Status};
use crate::words::WordPool;

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[ringlab_gpu::DMABUF_ENABLE, ringlab_gpu::LAUNCH_BLOCKING];

/// Calls the driver, and gives a `Result<()>`. It needs an `unsafe` block.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $cuda.check(stringify!($name), $cuda.driver.$name($($argument),*))
    };
}

/// Calls a function that writes its answer through its first argument, and gives that. It needs an `unsafe` block.
macro_rules! get {
    ($cuda:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let mut answer = Default::default();
        $crate::cuda::call!($cuda, $name(&mut answer, $($argument),*)).map(|()| answer)
    }};
}

pub(crate) use {call, get};

/// CUDA as a [`GpuRuntime`](ringlab_gpu::GpuRuntime). A device gets a context only when work is put on it.
pub struct Cuda {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) features: Features,
    pub(crate) devices: Vec<Device>,
    pub(crate) words: Mutex<WordPool>,
    context: Context,
}

pub(crate) struct Device {
    /// The `CUdevice`.
    pub(crate) handle: c_int,
    primary: Mutex<Option<Handle>>,
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "answers have the right types, and the driver checks handles")]
impl Cuda {
    /// Loads the real driver and starts it. A missing driver is an [`ErrorKind::System`] error.
    pub fn load(context: &Context) -> Result<Self> {
        Self::new(context, Arc::new(DriverLibrary::load(&*context.os().libraries)?))
    }

    /// Starts a driver. Having no device is no error.
    pub fn new(context: &Context, driver: Arc<dyn Driver>) -> Result<Self> {
        let mut features = Features::default();
        features.stream_programs_verified = true;
        features.launch_blocking = context.text(&ringlab_gpu::LAUNCH_BLOCKING).is_some_and(|value| value != "0");
        let mut cuda =
            Self { driver, features, devices: Vec::new(), words: Mutex::default(), context: context.clone() };
        if !cuda.succeeded("cuInit", unsafe { cuda.driver.cuInit(0) }, driver::CUDA_ERROR_NO_DEVICE)? {
            return Ok(cuda);
        }
        let mut dmabuf = context.enabled(&ringlab_gpu::DMABUF_ENABLE);
        for ordinal in 0..unsafe { get!(cuda, cuDeviceGetCount()) }? {
            let handle = unsafe { get!(cuda, cuDeviceGet(ordinal)) }?;
            cuda.devices.push(Device { handle, primary: Mutex::new(None) });
            dmabuf &= cuda.attribute(handle, driver::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)? != 0;
        }
        // The one exporter works on any allocation, with virtual memory management or without.
        (cuda.features.dmabuf, cuda.features.cumem) = (dmabuf, dmabuf);
        Ok(cuda)
    }

    #[track_caller]
    pub(crate) fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == driver::CUDA_SUCCESS {
            return Ok(());
        }
        // For a status that it does not know, the driver gives null.
        let name = self.driver_name(status);
        let names: Vec<_> = name.iter().map(|name| (name.as_str(), status)).collect();
        Err(Error::new(ErrorKind::Device, failure(function.trim_end_matches("_v2"), status, &names)))
    }

    /// Whether a call succeeded. `benign` is a status that means no, and is no failure.
    #[track_caller]
    pub(crate) fn succeeded(&self, function: &str, status: Status, benign: Status) -> Result<bool> {
        if status == benign { Ok(false) } else { self.check(function, status).map(|()| true) }
    }

    pub(crate) fn attribute(&self, device: c_int, attribute: c_int) -> Result<c_int> {
        unsafe { get!(self, cuDeviceGetAttribute(attribute, device)) }
    }

    pub(crate) fn device(&self, device: DeviceIndex) -> Result<&Device> {
        let absent = || format!("there is no {device}: this process sees {}", self.devices.len());
        self.devices.get(device.0).ok_or_else(|| Error::new(ErrorKind::Device, absent()))
    }

    /// The number of a `CUdevice`.
    pub(crate) fn index_of(&self, handle: c_int) -> Result<DeviceIndex> {
        let index = self.devices.iter().position(|device| device.handle == handle);
        index.map(DeviceIndex).ok_or_else(|| Error::new(ErrorKind::Device, format_args!("CUDA named device {handle}")))
    }

    pub(crate) fn primary(&self, device: DeviceIndex) -> Result<Handle> {
        let device = self.device(device)?;
        let mut primary = device.primary.lock();
        let handle = primary.map_or_else(|| unsafe { get!(self, cuDevicePrimaryCtxRetain(device.handle)) }, Ok)?;
        Ok(*primary.insert(handle))
    }

    /// Runs `work` in a device's primary context, and then gives the thread its own back.
    pub(crate) fn on<T>(&self, device: DeviceIndex, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within(self.primary(device)?, device, work)
    }

    /// As [`Self::on`], in any context. `device` is the one that the work is for.
    pub(crate) fn within<T>(
        &self,
        context: Handle,
        device: DeviceIndex,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let current: Handle = unsafe { get!(self, cuCtxGetCurrent()) }?;
        if current == context {
            return work();
        }
        unsafe { call!(self, cuCtxPushCurrent_v2(context)) }?;
        let outcome = work();
        // The result of `work` is returned even if the pop fails, or what `work` allocated would leak.
        if let Err(error) = unsafe { call!(self, cuCtxPopCurrent_v2(&mut 0)) } {
            self.context.log().warn(format_args!("this thread's device stays {device}: {error}"));
        }
        outcome
    }

    fn driver_name(&self, status: Status) -> Option<String> {
        let mut name = std::ptr::null();
        unsafe { self.driver.cuGetErrorName(status, &mut name) };
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        for device in self.devices.iter().filter(|device| device.primary.lock().is_some()) {
            // SAFETY: the context was retained once. At exit the driver may have gone first, and then nothing is left
            // to release.
            unsafe { self.driver.cuDevicePrimaryCtxRelease_v2(device.handle) };
        }
    }
}
