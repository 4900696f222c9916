//! Putting together the seams of a process.

use std::ops::Deref;
use std::sync::Arc;

use ringlab_amdsmi::AmdSmi;
use ringlab_base::os::Os;
use ringlab_base::{Context, Result};
use ringlab_engine::Seams;
use ringlab_gpu::{DeviceIndex, GpuRuntime, Stream};
use ringlab_net::seam::Provider;
use ringlab_roctx::Ranges;

use crate::shared::{Registry, spawn};
use crate::vendor;
use crate::wait::block_on;

/// Everything outside the core that a process's communicators use. Make one, and give it or its clones to each of them.
///
/// It dereferences to the engine's [`Seams`], which give the context, the GPU runtime and the topology.
#[derive(Clone)]
pub struct Platform {
    seams: Seams,
    pub(crate) communicators: Arc<Registry>,
}

impl Platform {
    /// A platform with nothing but an operating system: no GPU, and sockets between hosts.
    pub fn new(context: Context) -> Self {
        let seams = Seams::new(context, |call| spawn("ringlab-collnet", call).map(drop));
        Self { seams, communicators: Arc::default() }
    }

    /// The machine that this process runs on. Vendor libraries are loaded when they are first needed.
    pub fn real() -> Self {
        Self::real_on(Os::real())
    }

    /// As [`Self::real`], with an operating system of which some seams have been replaced.
    pub fn real_on(os: Os) -> Self {
        Self::new(Context::new(os)).with_gpu_runtime(vendor::load)
    }

    /// Adds a network provider. Providers are tried after any plugin, in the order of adding, and before sockets.
    #[must_use]
    pub fn with_net(mut self, provider: Arc<dyn Provider>) -> Self {
        self.seams.nets.push(provider);
        self
    }

    /// Sets the CollNet provider, for when no plugin brings one. It is used only where CollNet is turned on.
    #[must_use]
    pub fn with_coll_net(mut self, provider: Arc<dyn ringlab_coll_net::seam::Provider>) -> Self {
        self.seams.coll_net = Some(provider);
        self
    }

    /// Sets where range annotations go.
    #[must_use]
    pub fn with_ranges(mut self, ranges: Ranges) -> Self {
        self.seams.ranges = ranges;
        self
    }

    /// Sets how the GPU runtime is started. That happens at most once, when the runtime is first needed.
    #[must_use]
    pub fn with_gpu_runtime(
        mut self,
        start: impl Fn(&Context) -> Result<Arc<dyn GpuRuntime>> + Send + Sync + 'static,
    ) -> Self {
        self.seams.set_gpu_runtime(Arc::new(start));
        self
    }

    /// Sets the amd_smi library, in place of the one that the operating system would load.
    #[must_use]
    pub fn with_amd_smi(mut self, library: Arc<dyn AmdSmi>) -> Self {
        self.seams.set_amd_smi(library);
        self
    }

    /// The same platform, for ranks that use this device of the runtime. The device also decides a rank's NIC.
    #[must_use]
    pub fn on_device(&self, device: usize) -> Self {
        let mut platform = self.clone();
        platform.seams.device = Some(device);
        platform
    }

    /// The same platform, for ranks that use only the network provider of this name, or this traffic class.
    #[must_use]
    pub fn on_network(&self, name: Option<String>, traffic_class: Option<i32>) -> Self {
        let mut platform = self.clone();
        (platform.seams.net_config.net_name, platform.seams.net_config.traffic_class) = (name, traffic_class);
        platform
    }

    /// The same platform, for ranks that use CollNet or do not. `NCCL_COLLNET_ENABLE` overrides the choice.
    #[must_use]
    pub fn using_coll_net(mut self, is_wanted: bool) -> Self {
        self.seams.wants_coll_net = is_wanted;
        self
    }

    /// Reads memory of any kind, once a stream of the chosen device has run all its work.
    ///
    /// # Safety
    /// `from` is valid for the bytes of `to`, and the stream is 0 or one of that device.
    pub unsafe fn read_after(&self, stream: usize, from: *const u8, to: &mut [u8]) -> Result<()> {
        let (runtime, stream) = (
            self.device.and_then(|_| self.gpu_runtime().ok()),
            Stream { device: DeviceIndex(self.device.unwrap_or(0)), raw: stream },
        );
        let gpu = runtime.as_deref().map(|runtime| (runtime, stream));
        // SAFETY: the caller vouches for the stream and the source.
        block_on(unsafe { ringlab_engine::copy_in_stream_order(gpu, to.as_mut_ptr(), from, to.len()) })
    }

    /// The platform on the calling thread's device, unless it has a device already or there is no GPU.
    pub(crate) fn on_current_device(&self) -> Self {
        let current = || self.gpu_runtime().and_then(|runtime| runtime.current_device()).ok().map(|device| device.0);
        self.device.or_else(current).map_or_else(|| self.clone(), |device| self.on_device(device))
    }
}

impl Deref for Platform {
    type Target = Seams;

    fn deref(&self) -> &Seams {
        &self.seams
    }
}
