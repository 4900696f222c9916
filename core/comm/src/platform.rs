//! Everything outside the core that a process's communicators use.

use std::sync::{Arc, OnceLock};

use ringlab_amdsmi::AmdSmi;
use ringlab_base::os::Os;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_gpu::{Commons, DeviceIndex, GpuRuntime};
use ringlab_net::Config;
use ringlab_net::plugin::Plugins;
use ringlab_net::seam::Provider;
use ringlab_roctx::Ranges;
use ringlab_topo::{Seams, Topology};

use crate::coll_net::Sources;
use crate::control::Siblings;
use crate::vendor;

type StartRuntime = dyn Fn(&Context) -> Result<Arc<dyn GpuRuntime>> + Send + Sync;

/// The seams of one process. Make one, and give it or its clones to each of the process's communicators.
#[derive(Clone)]
pub struct Platform {
    context: Context,
    plugins: Plugins,
    nets: Vec<Arc<dyn Provider>>,
    coll_net: Sources,
    ranges: Ranges,
    start_runtime: Arc<StartRuntime>,
    runtime: Arc<OnceLock<Result<Arc<dyn GpuRuntime>>>>,
    gpu_commons: Arc<Commons>,
    siblings: Arc<Siblings>,
    amd_smi: Option<Arc<dyn AmdSmi>>,
    topology: Arc<OnceLock<Arc<Topology>>>,
    device: Option<usize>,
    net_config: Config,
}

impl Platform {
    /// A platform with nothing but an operating system: no GPU, and sockets between hosts.
    pub fn new(context: Context) -> Self {
        Self {
            ranges: Ranges::load(&context),
            context,
            plugins: Plugins::default(),
            nets: Vec::new(),
            coll_net: Sources::default(),
            start_runtime: Arc::new(|_| Err(Error::new(ErrorKind::InvalidUsage, "this platform has no GPU runtime"))),
            runtime: Arc::default(),
            gpu_commons: Arc::default(),
            siblings: Arc::default(),
            amd_smi: None,
            topology: Arc::default(),
            device: None,
            net_config: Config::default(),
        }
    }

    /// The machine that this process runs on. Vendor libraries are loaded when they are first needed.
    pub fn real() -> Self {
        Self::new(Context::new(Os::real())).with_gpu_runtime(vendor::load)
    }

    /// Adds a network provider. They are tried after any plugin, in the order of adding, and before sockets.
    #[must_use]
    pub fn with_net(mut self, provider: Arc<dyn Provider>) -> Self {
        self.nets.push(provider);
        self
    }

    /// Sets the CollNet provider, for when no plugin brings one. It is used only where CollNet is turned on.
    #[must_use]
    pub fn with_coll_net(mut self, provider: Arc<dyn ringlab_coll_net::seam::Provider>) -> Self {
        self.coll_net.provider = Some(provider);
        self
    }

    /// Sets where range annotations go.
    #[must_use]
    pub fn with_ranges(self, ranges: Ranges) -> Self {
        Self { ranges, ..self }
    }

    /// Sets how the GPU runtime is started. That happens at most once, when it is first needed.
    #[must_use]
    pub fn with_gpu_runtime(
        self,
        start: impl Fn(&Context) -> Result<Arc<dyn GpuRuntime>> + Send + Sync + 'static,
    ) -> Self {
        Self { start_runtime: Arc::new(start), runtime: Arc::default(), topology: Arc::default(), ..self }
    }

    /// Sets the amd_smi library, in place of the one that the operating system would load.
    #[must_use]
    pub fn with_amd_smi(self, library: Arc<dyn AmdSmi>) -> Self {
        Self { amd_smi: Some(library), topology: Arc::default(), ..self }
    }

    /// The same platform, for ranks that use this device of the runtime. The device also decides a rank's NIC.
    #[must_use]
    pub fn on_device(&self, device: usize) -> Self {
        Self { device: Some(device), ..self.clone() }
    }

    /// The same platform, for ranks that use only the network provider of this name, or this traffic class.
    #[must_use]
    pub fn on_network(&self, name: Option<String>, traffic_class: Option<i32>) -> Self {
        let mut platform = self.clone();
        (platform.net_config.net_name, platform.net_config.traffic_class) = (name, traffic_class);
        platform
    }

    /// The same platform, for ranks that use CollNet or do not. `NCCL_COLLNET_ENABLE` overrides it.
    #[must_use]
    pub fn using_coll_net(mut self, is_wanted: bool) -> Self {
        self.coll_net.is_wanted = is_wanted;
        self
    }

    /// The operating system, settings and log.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The GPU runtime, or why there is none.
    pub fn gpu_runtime(&self) -> Result<Arc<dyn GpuRuntime>> {
        self.runtime.get_or_init(|| (self.start_runtime)(&self.context)).clone()
    }

    /// The device that ranks use, if one has been chosen.
    pub fn device(&self) -> Option<usize> {
        self.device
    }

    /// Where range annotations go.
    pub fn ranges(&self) -> &Ranges {
        &self.ranges
    }

    /// The machine's GPUs and NICs, discovered once.
    pub fn topology(&self) -> &Arc<Topology> {
        self.topology.get_or_init(|| {
            let seams = Seams { amd_smi: self.amd_smi.clone(), runtime: self.gpu_runtime().ok() };
            Arc::new(Topology::discover(&self.context, &seams))
        })
    }

    /// The topology's GPU behind the chosen device. The runtime knows best, and without it the variables decide.
    pub(crate) fn gpu(&self) -> Option<usize> {
        let (device, topology) = (self.device?, self.topology());
        match self.gpu_runtime().and_then(|runtime| runtime.device_info(DeviceIndex(device))) {
            Ok(info) => topology.gpu_at(info.bus_id.parse().ok()?),
            Err(_) => topology.visible().get(device).copied(),
        }
    }

    /// What the GPU paths of this process's communicators share.
    pub(crate) fn gpu_commons(&self) -> Arc<Commons> {
        self.gpu_commons.clone()
    }

    pub(crate) fn siblings(&self) -> &Arc<Siblings> {
        &self.siblings
    }

    pub(crate) fn nets(&self) -> &[Arc<dyn Provider>] {
        &self.nets
    }

    pub(crate) fn coll_net(&self) -> &Sources {
        &self.coll_net
    }

    pub(crate) fn net_config(&self) -> Config {
        self.net_config.clone()
    }

    pub(crate) fn plugins(&self) -> &Plugins {
        &self.plugins
    }
}
