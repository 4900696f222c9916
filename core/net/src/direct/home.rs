//! Which device a connection uses, and where its slots lie.

use std::fmt::Display;
use std::sync::Arc;

use ringlab_base::Result;
use ringlab_base::log::Subsystem;
use ringlab_gpu::Gpu;
use ringlab_topo::{Direction, Network, Topology};

use crate::Path;
use crate::gdr::{self, Hdp, Way};
use crate::seam::{Offload, Properties};
use crate::transport::Shared;

#[derive(Clone)]
pub(super) struct Home {
    pub(super) device: usize,
    /// The GPU whose memory holds the slots, or that pins them.
    pub(super) gpu: Gpu,
    /// How the NIC can be given that GPU's memory, best first. With no way, the slots are pinned host memory.
    pub(super) ways: Vec<Way>,
    /// Whether that GPU is not the one whose streams use the slots.
    is_relay: bool,
}

impl Home {
    pub(super) fn is_gdr(&self) -> bool {
        !self.ways.is_empty()
    }

    /// How slots are registered. There is one try, and its failure is final.
    pub(super) fn registration(&self) -> Option<(&Gpu, Way)> {
        self.ways.first().map(|&way| (&self.gpu, way))
    }

    /// Whether the CPU may map memory of the GPU whose streams use the connection.
    pub(super) fn has_gdrcopy(&self) -> bool {
        gdr::has_gdrcopy(&self.gpu) && !self.is_relay
    }

    /// The register that `choose` gives, if the slots lie in GPU memory.
    pub(super) fn hdp(&self, choose: fn(&Gpu) -> Result<Hdp>) -> Result<Hdp> {
        if self.is_gdr() { choose(&self.gpu) } else { Ok(Hdp::default()) }
    }

    pub(super) fn path(&self) -> Path {
        match (self.is_gdr(), self.is_relay) {
            (false, _) => Path::PinnedSlots,
            (true, false) => Path::Gdr,
            (true, true) => Path::Pxn,
        }
    }
}

pub(super) struct Router {
    gpu: Gpu,
    /// The GPU's number in the topology. One that is not in it uses device 0, without GDR.
    number: Option<usize>,
    network: Network,
    topology: Arc<Topology>,
}

impl Router {
    pub(super) fn new(transport: &Shared, topology: Arc<Topology>, gpu: &Gpu) -> Self {
        let describe = |nic: &Properties| nic.in_topology(&topology, !Way::all(gpu, nic.memory).is_empty());
        let network = Network::new(topology.clone(), transport.devices.iter().map(describe));
        let number = gpu.info().bus_id.parse().ok().and_then(|address| topology.gpu_at(address));
        Self { gpu: gpu.clone(), number, network, topology }
    }

    pub(super) fn to_receive(&self, nics: &[Properties]) -> Home {
        let mut home = self.own(nics, None, Direction::Receive);
        if home.is_gdr() && nics[home.device].offload == Offload::UNPACK {
            self.log(format_args!("no GDR, as {} leaves data for device code to unpack", nics[home.device].name));
            home.ways.clear();
        }
        home
    }

    /// With PXN, data leaves by the device that has the receiver's number, and so stays on one rail of the network.
    pub(super) fn to_send(&self, transport: &Shared, receivers_device: usize, is_p2p: bool) -> Result<Home> {
        let nics = &transport.devices;
        let own = self.own(nics, transport.rail(receivers_device), Direction::Send);
        let device = if receivers_device < nics.len() { receivers_device } else { own.device };
        let others = self.topology.visible().iter().copied();
        let choose = if is_p2p { Network::p2p_proxy_for } else { Network::proxy_for };
        let Some(relay) = self.number.and_then(|gpu| choose(&self.network, gpu, device, others)) else {
            return Ok(own);
        };
        let relay = self.gpu.runtime().device_at(&self.topology.gpus()[relay].address.to_string())?;
        if !self.gpu.runtime().enable_peer_access(self.gpu.index(), relay)? {
            self.log(format_args!("no PXN, as {} cannot reach the memory of {relay}", self.gpu.index()));
            return Ok(own);
        }
        let gpu = self.gpu.sibling(relay)?;
        Ok(Home { device, ways: Way::all(&gpu, nics[device].memory), gpu, is_relay: true })
    }

    fn own(&self, nics: &[Properties], device: Option<usize>, direction: Direction) -> Home {
        let device = device.or_else(|| self.network.nic_for(self.number?, 0)).unwrap_or(0);
        let is_gdr = self.number.is_some_and(|gpu| self.network.gdr(gpu, device, direction));
        let ways = if is_gdr { Way::all(&self.gpu, nics[device].memory) } else { Vec::new() };
        Home { device, gpu: self.gpu.clone(), ways, is_relay: false }
    }

    fn log(&self, text: impl Display) {
        self.gpu.context().log().info(Subsystem::Net, format_args!("NET: {text}"));
    }
}
