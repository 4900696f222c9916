//! A net plugin's devices as the GPUs see them.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;

use ringlab_amdsmi::host::HostPath;
use ringlab_base::Context;
use ringlab_base::log::{Level, Subsystem};

use crate::{Distance, GDR_LEVEL, GDR_READ, LinkKind, PXN_DISABLE, Place, Topology};

/// What the link between NUMA nodes is taken to carry, so that a far NIC beats a near one only if that one is slow.
const ACROSS_NUMA_MBPS: u64 = 128_000;

/// One device of a net plugin, from its properties.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetDevice {
    /// Its folder in sysfs. A virtual interface has none.
    pub pci_path: Option<PathBuf>,
    /// Its speed in Mb/s.
    pub speed_mbps: u64,
    /// Whether it can register GPU memory here, directly or as a DMA-BUF.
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
    /// The farthest that GDR reaches, if it is allowed at all.
    gdr_level: Option<Distance>,
}

impl Network {
    /// Finds where each device is.
    pub fn new(topology: Arc<Topology>, devices: impl IntoIterator<Item = NetDevice>) -> Self {
        let context = topology.context();
        let locate = |device: NetDevice| {
            let place = device.pci_path.as_ref().and_then(|path| Place::of(&HostPath::new(context, path)));
            (device, place)
        };
        Self { devices: devices.into_iter().map(locate).collect(), gdr_level: gdr_level(context), topology }
    }

    /// How far a device is from a GPU.
    pub fn distance(&self, gpu: usize, device: usize) -> Distance {
        Place::distance(self.topology.place(gpu), self.devices[device].1.as_ref())
    }

    /// The device for one of a GPU's channels: the fastest from there, and of those the nearest. GPUs and channels take
    /// turns among equals. There is none only if the plugin has none.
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
        allowed && self.devices[device].0.gpu_memory && Some(self.distance(gpu, device)) <= self.gdr_level
    }

    /// The peer through which a GPU should send to a device that is behind a CPU (PXN): the nearest of `peers` that shares a
    /// switch with the device, can use GDR with it, and has XGMI from the GPU.
    pub fn proxy_for(&self, gpu: usize, device: usize, peers: impl IntoIterator<Item = usize>) -> Option<usize> {
        let near = |gpu| self.distance(gpu, device) <= Distance::Pxb;
        if self.topology.context().enabled(&PXN_DISABLE) || near(gpu) {
            return None;
        }
        let serves = |&peer: &usize| {
            near(peer)
                && self.gdr(peer, device, Direction::Send)
                && self.topology.link(gpu, peer).kind == LinkKind::Xgmi
        };
        peers.into_iter().filter(serves).min_by_key(|&peer| self.distance(peer, device))
    }
}

/// NCCL's names for distances that no NIC has here count as the next nearer one that it can have.
fn gdr_level(context: &Context) -> Option<Distance> {
    let text = context.text(&GDR_LEVEL).unwrap_or_else(|| "PXB".to_owned());
    match text.trim().to_ascii_uppercase().as_str() {
        "0" | "LOC" | "XGMI" | "NVL" | "NVB" | "C2C" => None,
        "1" | "PIX" => Some(Distance::Pix),
        "2" | "PXB" | "P2C" | "PXN" => Some(Distance::Pxb),
        "3" | "PHB" => Some(Distance::Phb),
        far if far == "SYS" || far.parse::<u64>().is_ok_and(|number| number >= 4) => Some(Distance::Sys),
        _ => {
            let line =
                format_args!("{}={text} is not LOC, PIX, PXB, PHB, SYS or a number; using PXB", GDR_LEVEL.name());
            context.log().write(Level::Attention, Subsystem::Env, line);
            Some(Distance::Pxb)
        }
    }
}
