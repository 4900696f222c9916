//! A communicator's use of the CollNet transport: whether it wants it, and which collectives take it.

use std::sync::Arc;
use std::time::Duration;

use ringlab_base::params::Param;
use ringlab_base::{Context, Result};
use ringlab_coll_net::seam::{Buffer, Provider, Reduction};
use ringlab_coll_net::{Algorithm, Layout, Proxy, Route};
use ringlab_gpu::{ConnectionId, Gpu, Mode, Relay};
use ringlab_net::plugin::Plugin;
use ringlab_schedule::{Selection, Step};

use crate::operation::{CheckedOp, Kind};
use crate::seams::Seams;

const ENABLE: Param = Param::integer("NCCL_COLLNET_ENABLE", 0, "1 lets the network compute collectives");
const NODE_THRESHOLD: Param = Param::integer("NCCL_COLLNET_NODE_THRESHOLD", 2, "The fewest hosts that use CollNet");

const GPU_SLOT_BYTES: &str = "RINGLAB_GPU_SLOT_BYTES";

pub(crate) const PARAMETERS: &[Param] = &[ENABLE, NODE_THRESHOLD];

/// A rank's request for CollNet, with the provider that it can use.
#[derive(Clone)]
pub(crate) struct CollNetRequest {
    pub(crate) provider: Option<Arc<dyn Provider>>,
    pub(crate) hosts_min: usize,
    /// The size of the slots that streams give to the network, which nothing else compares between ranks.
    gpu_slot_bytes: i64,
}

impl CollNetRequest {
    /// The request of a rank that wants CollNet. `plugin` is the net plugin that serves the communicator, if one does.
    pub(crate) fn read(seams: &Seams, plugin: Option<&Plugin>) -> Option<Self> {
        let context = seams.context();
        let is_wanted = if context.text(&ENABLE).is_some() { context.enabled(&ENABLE) } else { seams.wants_coll_net };
        is_wanted.then(|| {
            let beside = plugin.and_then(|plugin| seams.coll_net_plugins.beside(plugin));
            let provider = beside.map(|plugin| Arc::new(plugin) as _).or_else(|| seams.coll_net.clone());
            let slots = ringlab_gpu::PARAMETERS.iter().find(|param| param.name() == GPU_SLOT_BYTES);
            let gpu_slot_bytes = slots.map_or(0, |param| context.integer(param));
            Self { provider, hosts_min: context.integer(&NODE_THRESHOLD).max(2) as usize, gpu_slot_bytes }
        })
    }

    /// The request, or its absence, as text for all ranks to agree on.
    pub(crate) fn term(request: Option<&Self>) -> String {
        let Some(Self { hosts_min, gpu_slot_bytes, .. }) = request else { return format!("{}=0", ENABLE.name()) };
        format!("{}=1 {}={hosts_min} {GPU_SLOT_BYTES}={gpu_slot_bytes}", ENABLE.name(), NODE_THRESHOLD.name())
    }
}

/// CollNet, once it stands on every rank. Clones are the same.
#[derive(Clone)]
pub(crate) struct CollNet {
    pub(crate) context: Context,
    pub(crate) layout: Arc<Layout>,
    pub(crate) head: Option<Head>,
    pub(crate) algorithms: Selection,
    /// How long an error of the network is held back, for its true cause to arrive.
    pub(crate) error_delay: Duration,
}

/// A rank that talks to the network's switches for its host.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) proxy: Proxy,
    /// The next member of the group. While a head waits for the network it watches that one, so someone watches each.
    pub(crate) neighbour: usize,
}

impl CollNet {
    /// How an operation goes through the network, if it does. It depends only on what all ranks must agree on.
    pub(crate) fn route(&self, op: &CheckedOp) -> Option<Route<'_>> {
        let Kind::Collective(collective) = op.kind else { return None };
        let allows = |algorithm: Algorithm| {
            let index = ringlab_schedule::Algorithm::NAMES.iter().position(|&name| name == algorithm.name());
            index.is_some_and(|index| self.algorithms.allows(collective, index))
        };
        self.layout.route(collective, op.spec.count, Reduction { datatype: op.spec.datatype, op: op.spec.op }, allows)
    }

    /// Gives a head's stream programs their ports to the network.
    pub(crate) fn serve(&self, relay: &Relay, gpu: &Gpu, settings: &ringlab_gpu::Settings) -> Result<()> {
        let Some(head) = self.head.as_ref().filter(|_| settings.mode == Mode::Stream) else { return Ok(()) };
        for (port, receives) in head.proxy.ports(gpu, settings.slot_bytes)?.into_iter().zip([false, true]) {
            relay.connect(ConnectionId { receives, is_p2p: false, peer: self.layout.network() }, port);
        }
        Ok(())
    }

    /// A stream's steps for an operation that goes through the network.
    pub(crate) fn steps_on_stream(&self, op: &CheckedOp, slot_bytes: usize) -> Option<Vec<Step>> {
        let (route, buffers) = (self.route(op)?, [op.input, op.output]);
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
    /// As for `Member::register`.
    pub(crate) unsafe fn new(net: ringlab_net::Registration, coll_net: Option<&CollNet>, buffer: Buffer) -> Self {
        let head = coll_net.filter(|coll_net| coll_net.layout.is_alone()).and_then(|coll_net| coll_net.head.as_ref());
        // SAFETY: NET accepts only memory of the rank's GPU, and the caller keeps it.
        Self { net, coll_net: head.and_then(|head| unsafe { head.proxy.register(buffer) }) }
    }

    /// Deregisters the buffer everywhere, whatever fails, and gives the first failure.
    pub fn close(self) -> Result<()> {
        self.net.close().and(self.coll_net.map_or(Ok(()), ringlab_coll_net::Registration::close))
    }
}
