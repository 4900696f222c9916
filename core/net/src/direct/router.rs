//! Chooses the net device that a connection uses, and the memory that holds its slots.

use std::fmt::Display;
use std::sync::Arc;

use ringlab_base::Result;
use ringlab_base::log::Subsystem;
use ringlab_gpu::Gpu;
use ringlab_topo::{Direction, Network, Topology};

use crate::Path;
use crate::gdr::{self, Hdp, RegistrationMethod};
use crate::seam::{Offload, Properties};
use crate::transport::Shared;

#[derive(Clone)]
pub(super) struct SlotLocation {
    pub(super) device: usize,
    /// The GPU whose memory holds the slots, or that pins them.
    pub(super) gpu: Gpu,
    /// The methods by which the NIC can register the GPU's memory, best first. If there are none, the slots are pinned
    /// host memory.
    pub(super) methods: Vec<RegistrationMethod>,
    /// Whether the slots are on another GPU than the one whose streams use them (PXN).
    is_pxn: bool,
}

impl SlotLocation {
    pub(super) fn is_gdr(&self) -> bool {
        !self.methods.is_empty()
    }

    /// The GPU and the method with which slots are registered. Only the best method is tried, and its failure is final.
    pub(super) fn registration(&self) -> Option<(&Gpu, RegistrationMethod)> {
        self.methods.first().map(|&method| (&self.gpu, method))
    }

    /// Whether the CPU may map memory of the GPU whose streams use the connection.
    pub(super) fn has_gdrcopy(&self) -> bool {
        gdr::has_gdrcopy(&self.gpu) && !self.is_pxn
    }

    /// The HDP flush register that `choose` gives, if the slots lie in GPU memory.
    pub(super) fn hdp(&self, choose: fn(&Gpu) -> Result<Hdp>) -> Result<Hdp> {
        if self.is_gdr() { choose(&self.gpu) } else { Ok(Hdp::default()) }
    }

    pub(super) fn path(&self) -> Path {
        match (self.is_gdr(), self.is_pxn) {
            (false, _) => Path::PinnedSlots,
            (true, false) => Path::Gdr,
            (true, true) => Path::Pxn,
        }
    }
}

pub(super) struct Router {
    gpu: Gpu,
    /// The GPU's number in the topology. A GPU that the topology lacks uses device 0, without GDR.
    number: Option<usize>,
    network: Network,
    topology: Arc<Topology>,
}

impl Router {
    pub(super) fn new(transport: &Shared, topology: Arc<Topology>, gpu: &Gpu) -> Self {
        let describe =
            |nic: &Properties| nic.in_topology(&topology, !RegistrationMethod::all(gpu, nic.memory).is_empty());
        let network = Network::new(topology.clone(), transport.devices.iter().map(describe));
        let number = gpu.info().bus_id.parse().ok().and_then(|address| topology.gpu_at(address));
        Self { gpu: gpu.clone(), number, network, topology }
    }

    pub(super) fn to_receive(&self, nics: &[Properties]) -> SlotLocation {
        let mut location = self.own(nics, None, Direction::Receive);
        if location.is_gdr() && nics[location.device].offload == Offload::UNPACK {
            self.log(format_args!("no GDR, as {} leaves data for device code to unpack", nics[location.device].name));
            location.methods.clear();
        }
        location
    }

    /// With PXN, data leaves by the device that has the receiver's number, and so stays on one rail of the network.
    pub(super) fn to_send(&self, transport: &Shared, receivers_device: usize, is_p2p: bool) -> Result<SlotLocation> {
        let nics = &transport.devices;
        let own = self.own(nics, transport.rail(receivers_device), Direction::Send);
        let device = if receivers_device < nics.len() { receivers_device } else { own.device };
        let others = self.topology.visible().iter().copied();
        let choose = if is_p2p { Network::p2p_proxy_for } else { Network::proxy_for };
        let Some(proxy_gpu) = self.number.and_then(|gpu| choose(&self.network, gpu, device, others)) else {
            return Ok(own);
        };
        let proxy_gpu = self.gpu.runtime().device_at(&self.topology.gpus()[proxy_gpu].address.to_string())?;
        if !self.gpu.runtime().enable_peer_access(self.gpu.index(), proxy_gpu)? {
            self.log(format_args!("no PXN, as {} cannot reach the memory of {proxy_gpu}", self.gpu.index()));
            return Ok(own);
        }
        let gpu = self.gpu.sibling(proxy_gpu)?;
        Ok(SlotLocation { device, methods: RegistrationMethod::all(&gpu, nics[device].memory), gpu, is_pxn: true })
    }

    fn own(&self, nics: &[Properties], device: Option<usize>, direction: Direction) -> SlotLocation {
        let device = device.or_else(|| self.network.nic_for(self.number?, 0)).unwrap_or(0);
        let is_gdr = self.number.is_some_and(|gpu| self.network.gdr(gpu, device, direction));
        let methods = if is_gdr { RegistrationMethod::all(&self.gpu, nics[device].memory) } else { Vec::new() };
        SlotLocation { device, gpu: self.gpu.clone(), methods, is_pxn: false }
    }

    fn log(&self, text: impl Display) {
        self.gpu.context().log().info(Subsystem::Net, format_args!("NET: {text}"));
    }
}
