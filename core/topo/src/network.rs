//! A net plugin's devices as the GPUs see them.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;

use crate::level::PathType;
use crate::{Distance, GDR_LEVEL, GDR_READ, LinkKind, P2P_PXN_LEVEL, PXN_DISABLE, Place, Topology};

/// What the link between NUMA nodes is taken to carry, so that a far NIC beats a near one only if that one is slow.
const ACROSS_NUMA_MBPS: u64 = 128_000;

/// One device of a net plugin, from its properties.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetDevice {
    /// The device's folder in sysfs. A virtual interface has none.
    pub pci_path: Option<PathBuf>,
    /// The device's speed in Mb/s.
    pub speed_mbps: u64,
    /// Whether the device can register GPU memory here, directly or as a DMA-BUF.
    pub gpu_memory: bool,
}

/// Which way data passes through a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The NIC reads.
    Send,
    /// The NIC writes.
    Receive,
}

/// Chooses among a plugin's devices. They keep the plugin's numbers, and GPUs those of the [`Topology`].
pub struct Network {
    topology: Arc<Topology>,
    devices: Vec<(NetDevice, Option<Place>)>,
    /// The farthest that GDR reaches.
    gdr_level: PathType,
}

impl Network {
    /// Finds where each device is.
    pub fn new(topology: Arc<Topology>, devices: impl IntoIterator<Item = NetDevice>) -> Self {
        let gdr_level = PathType::read(topology.context(), &GDR_LEVEL, Distance::Pxb);
        let locate = |device: NetDevice| {
            let place = device.pci_path.as_ref().and_then(|path| topology.locate(path));
            (device, place)
        };
        Self { devices: devices.into_iter().map(locate).collect(), gdr_level, topology }
    }

    /// How far a device is from a GPU.
    pub fn distance(&self, gpu: usize, device: usize) -> Distance {
        Place::distance(self.topology.place(gpu), self.devices[device].1.as_ref())
    }

    /// The device for one of a GPU's channels: the fastest from there, and of those the nearest. GPUs and channels take
    /// turns among equals. The result is `None` only if the plugin has no device.
    pub fn nic_for(&self, gpu: usize, channel: usize) -> Option<usize> {
        let cost = |&device: &usize| {
            let (distance, speed) = (self.distance(gpu, device), self.devices[device].0.speed_mbps);
            (Reverse(if distance == Distance::Sys { speed.min(ACROSS_NUMA_MBPS) } else { speed }), distance)
        };
        let least = (0..self.devices.len()).map(|device| cost(&device)).min()?;
        let equals: Vec<_> = (0..self.devices.len()).filter(|device| cost(device) == least).collect();
        Some(equals[(gpu + channel) % equals.len()])
    }

    /// Whether a device should read or write a GPU's memory itself (GDR).
    pub fn gdr(&self, gpu: usize, device: usize, direction: Direction) -> bool {
        let allowed = direction == Direction::Receive || self.topology.context().enabled(&GDR_READ);
        let is_able = self.devices[device].0.gpu_memory && self.topology.allows_gdr(gpu);
        allowed && is_able && PathType::Pci(self.distance(gpu, device)) <= self.gdr_level
    }

    /// The peer through which a GPU should send to a device that is behind a CPU (PXN): the nearest of `peers` that
    /// shares a switch with the device, can use GDR with it, and has XGMI from the GPU.
    pub fn proxy_for(&self, gpu: usize, device: usize, peers: impl IntoIterator<Item = usize>) -> Option<usize> {
        let is_far = self.distance(gpu, device) > Distance::Pxb;
        is_far.then(|| self.nearest_proxy(gpu, device, peers)).flatten()
    }

    /// As [`Self::proxy_for`], for a send that is no part of a collective.
    pub fn p2p_proxy_for(&self, gpu: usize, device: usize, peers: impl IntoIterator<Item = usize>) -> Option<usize> {
        match self.topology.context().integer(&P2P_PXN_LEVEL) {
            0 => None,
            1 => self.proxy_for(gpu, device, peers),
            _ => {
                let is_nearer = |&peer: &usize| self.distance(peer, device) < self.distance(gpu, device);
                self.nearest_proxy(gpu, device, peers).filter(is_nearer)
            }
        }
    }

    fn nearest_proxy(&self, gpu: usize, device: usize, peers: impl IntoIterator<Item = usize>) -> Option<usize> {
        if self.topology.context().enabled(&PXN_DISABLE) {
            return None;
        }
        let serves = |&peer: &usize| {
            self.distance(peer, device) <= Distance::Pxb
                && self.gdr(peer, device, Direction::Send)
                && self.topology.link(gpu, peer).kind == LinkKind::Xgmi
        };
        peers.into_iter().filter(serves).min_by_key(|&peer| self.distance(peer, device))
    }
}
