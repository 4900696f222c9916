//! Everything outside the engine that a process's communicators use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_coll_net::plugin::CollNetPlugins;
use ringlab_control::ProcessComms;
use ringlab_gpu::{DeviceIndex, GpuRuntime, ProcessResources};
use ringlab_net::Config;
use ringlab_net::plugin::Plugins;
use ringlab_net::seam::Provider;
use ringlab_roctx::Ranges;
use ringlab_topo::{AmdSmi, Topology};

type StartRuntime = dyn Fn(&Context) -> Result<Arc<dyn GpuRuntime>> + Send + Sync;
/// Runs a plugin's call that may block, where it holds up no rank.
pub type Spawn = fn(Box<dyn FnOnce() + Send>) -> Result<()>;
/// The ranks of one communicator that this process has on one GPU. Splits and shrinks keep their parent's.
pub(crate) type ColocatedRanks = Mutex<BTreeSet<usize>>;
/// The public number of a unique id, and a device.
type IdAndDevice = (u64, Option<usize>);

/// The seams of one process. Its clones share all that has been loaded or discovered.
#[derive(Clone)]
pub struct Seams {
    /// Network providers. They are tried in order, after any plugin and before sockets.
    pub nets: Vec<Arc<dyn Provider>>,
    /// What a communicator asks of the network.
    pub net_config: Config,
    /// The CollNet provider, for when no plugin brings one.
    pub coll_net: Option<Arc<dyn ringlab_coll_net::seam::Provider>>,
    /// Whether ranks use CollNet where `NCCL_COLLNET_ENABLE` is not set.
    pub wants_coll_net: bool,
    /// Where range annotations go.
    pub ranges: Ranges,
    /// The device that ranks use, if one has been chosen.
    pub device: Option<usize>,
    pub(crate) spawn: Spawn,
    pub(crate) plugins: Plugins,
    pub(crate) coll_net_plugins: CollNetPlugins,
    pub(crate) gpu_resources: Arc<ProcessResources>,
    pub(crate) process: Arc<ProcessComms>,
    context: Context,
    start_runtime: Arc<StartRuntime>,
    runtime: Arc<OnceLock<Result<Arc<dyn GpuRuntime>>>>,
    amd_smi: Option<Arc<dyn AmdSmi>>,
    topology: Arc<OnceLock<Arc<Topology>>>,
    colocated: Arc<Mutex<BTreeMap<IdAndDevice, Weak<ColocatedRanks>>>>,
}

impl Seams {
    /// Nothing but an operating system: no GPU, and sockets between hosts.
    pub fn new(context: Context, spawn: Spawn) -> Self {
        Self {
            nets: Vec::new(),
            net_config: Config::default(),
            coll_net: None,
            wants_coll_net: false,
            ranges: Ranges::load(&context),
            device: None,
            spawn,
            plugins: Plugins::default(),
            coll_net_plugins: CollNetPlugins::default(),
            gpu_resources: Arc::default(),
            process: Arc::default(),
            context,
            start_runtime: Arc::new(|_| Err(Error::new(ErrorKind::InvalidUsage, "this platform has no GPU runtime"))),
            runtime: Arc::default(),
            amd_smi: None,
            topology: Arc::default(),
            colocated: Arc::default(),
        }
    }

    /// Sets how the GPU runtime is started. That happens at most once, when the runtime is first needed.
    pub fn set_gpu_runtime(&mut self, start: Arc<StartRuntime>) {
        (self.start_runtime, self.runtime, self.topology) = (start, Arc::default(), Arc::default());
    }

    /// Sets the amd_smi library, in place of the one that the operating system would load.
    pub fn set_amd_smi(&mut self, library: Arc<dyn AmdSmi>) {
        (self.amd_smi, self.topology) = (Some(library), Arc::default());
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

    /// The machine's GPUs and NICs, discovered once.
    pub fn topology(&self) -> &Arc<Topology> {
        self.topology.get_or_init(|| {
            let seams = ringlab_topo::Seams { amd_smi: self.amd_smi.clone(), runtime: self.gpu_runtime().ok() };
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

    /// Enters a rank among those of its unique id that are on the chosen device, and gives them all.
    pub(crate) fn colocate(&self, id_number: u64, rank: usize) -> Arc<ColocatedRanks> {
        let mut all = self.colocated.lock();
        all.retain(|_, ranks| ranks.strong_count() != 0);
        let known = all.entry((id_number, self.device)).or_default();
        let ranks = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&ranks);
        ranks.lock().insert(rank);
        ranks
    }
}
