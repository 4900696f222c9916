//! A communicator's use of the CollNet transport: whether it wants it, and which collectives take it.

mod setup;

use std::sync::Arc;
use std::time::Duration;

use ringlab_base::params::Param;
use ringlab_base::{Context, Result};
use ringlab_coll_net::seam::{Buffer, Provider, Reduction};
use ringlab_coll_net::{Algorithm, Layout, Proxy, Route};
use ringlab_gpu::{Gpu, Link, Mode, Relay};
use ringlab_net::plugin::Plugin;
use ringlab_schedule::{Selection, Step};

use crate::job::Job;
use crate::platform::Platform;
use crate::signature::Kind;

const ENABLE: Param = Param::integer("NCCL_COLLNET_ENABLE", 0, "1 lets the network compute collectives");
const NODE_THRESHOLD: Param = Param::integer("NCCL_COLLNET_NODE_THRESHOLD", 2, "The fewest hosts that use CollNet");

const GPU_SLOT_BYTES: &str = "RINGLAB_GPU_SLOT_BYTES";

pub(crate) const PARAMETERS: &[Param] = &[ENABLE, NODE_THRESHOLD];

/// That a rank wants CollNet, and what it has for that.
#[derive(Clone)]
pub(crate) struct Wish {
    provider: Option<Arc<dyn Provider>>,
    hosts_min: usize,
    /// Nothing else compares the size of the slots that streams give to the network.
    gpu_slot_bytes: i64,
}

impl Wish {
    /// `plugin` is the net plugin that serves the communicator, if one does.
    pub(crate) fn read(platform: &Platform, plugin: Option<&Plugin>) -> Option<Self> {
        let (context, sources) = (platform.context(), platform.coll_net());
        let is_wanted = if context.text(&ENABLE).is_some() { context.enabled(&ENABLE) } else { sources.is_wanted };
        is_wanted.then(|| {
            let beside = plugin.and_then(|plugin| sources.plugins.beside(plugin));
            let provider = beside.map(|plugin| Arc::new(plugin) as _).or_else(|| sources.provider.clone());
            let slots = ringlab_gpu::PARAMETERS.iter().find(|param| param.name() == GPU_SLOT_BYTES);
            let gpu_slot_bytes = slots.map_or(0, |param| context.integer(param));
            Self { provider, hosts_min: context.integer(&NODE_THRESHOLD).max(2) as usize, gpu_slot_bytes }
        })
    }

    /// What all ranks must agree on.
    pub(crate) fn term(wish: Option<&Self>) -> String {
        let Some(Self { hosts_min, gpu_slot_bytes, .. }) = wish else { return format!("{}=0", ENABLE.name()) };
        format!("{}=1 {}={hosts_min} {GPU_SLOT_BYTES}={gpu_slot_bytes}", ENABLE.name(), NODE_THRESHOLD.name())
    }
}

/// Where a platform gets CollNet from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub(crate) provider: Option<Arc<dyn Provider>>,
    /// What holds where the variable is not set.
    pub(crate) is_wanted: bool,
    plugins: ringlab_coll_net::plugin::CollNetPlugins,
}

/// CollNet, once it stands on every rank. Clones are the same.
#[derive(Clone)]
pub(crate) struct CollNet {
    pub(crate) context: Context,
    pub(crate) layout: Arc<Layout>,
    pub(crate) head: Option<Head>,
    algorithms: Selection,
    /// How long an error of the network is held back, for its true cause to arrive.
    pub(crate) patience: Duration,
}

#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) proxy: Proxy,
    /// The next member of the group. While a head waits for the network it watches that one, so someone watches each.
    pub(crate) neighbour: usize,
}

impl CollNet {
    /// How a job goes through the network, if it does. It depends only on what all ranks must agree on.
    pub(crate) fn route(&self, job: &Job) -> Option<Route<'_>> {
        let Kind::Collective(collective) = job.kind else { return None };
        let allows = |algorithm: Algorithm| {
            let index = ringlab_schedule::Algorithm::NAMES.iter().position(|&name| name == algorithm.name());
            index.is_some_and(|index| self.algorithms.allows(collective, index))
        };
        self.layout.route(
            collective,
            job.spec.count,
            Reduction { datatype: job.spec.datatype, op: job.spec.op },
            allows,
        )
    }

    /// Gives a head's stream programs their ports to the network.
    pub(crate) fn serve(&self, relay: &Relay, gpu: &Gpu, settings: &ringlab_gpu::Settings) -> Result<()> {
        let Some(head) = self.head.as_ref().filter(|_| settings.mode == Mode::Stream) else { return Ok(()) };
        for (port, receives) in head.proxy.ports(gpu, settings.slot_bytes)?.into_iter().zip([false, true]) {
            relay.connect(Link { receives, is_p2p: false, peer: self.layout.network() }, port);
        }
        Ok(())
    }

    /// A stream's steps for a job that goes through the network.
    pub(crate) fn steps_on_stream(&self, job: &Job, slot_bytes: usize) -> Option<Vec<Step>> {
        let (route, buffers) = (self.route(job)?, [job.input, job.output]);
        let buffers = buffers.map(|buffer| Buffer { address: buffer.start.addr(), bytes: buffer.bytes.unwrap_or(0) });
        Some(
            self.head
                .as_ref()
                .map_or_else(|| route.steps(slot_bytes), |head| head.proxy.plan(&route, buffers, slot_bytes)),
        )
    }

    pub(crate) fn close(self) -> Result<()> {
        self.head.map_or(Ok(()), |head| head.proxy.close())
    }
}

/// A registered GPU buffer. Dropping it deregisters it, as soon as no call is using it.
pub struct Registration {
    net: ringlab_net::Registration,
    coll_net: Option<ringlab_coll_net::Registration>,
}

impl Registration {
    /// Extends what NET has accepted to CollNet, where this rank could use it in place.
    ///
    /// # Safety
    /// As for [`Member::register`](crate::polled::Member::register).
    pub(crate) unsafe fn new(net: ringlab_net::Registration, coll_net: Option<&CollNet>, buffer: Buffer) -> Self {
        let head = coll_net.filter(|coll_net| coll_net.layout.is_alone()).and_then(|coll_net| coll_net.head.as_ref());
        // SAFETY: NET accepts only memory of the rank's GPU, and the caller keeps it.
        Self { net, coll_net: head.and_then(|head| unsafe { head.proxy.register(buffer) }) }
    }

    /// Deregisters it everywhere, whatever fails, and gives the first failure.
    pub fn close(self) -> Result<()> {
        self.net.close().and(self.coll_net.map_or(Ok(()), ringlab_coll_net::Registration::close))
    }
}
