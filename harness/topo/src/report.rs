//! What was discovered, as plain data for the table, the picture and JSON.

use ringlab_amdsmi::sort_by_package;
use ringlab_topo::{Nic, Place, Source};
use serde::Serialize;

use crate::{Discovery, Selection, TelemetryReport};

/// A machine as a process sees it. It displays as tables.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// What listed the GPUs: `sysfs`, `library` or `runtime`.
    pub source: Option<String>,
    /// The visible GPUs: by address or, if a variable picks or reorders them, in its order.
    pub gpus: Vec<GpuReport>,
    /// The addresses of the GPUs that a variable hides.
    pub hidden_gpus: Vec<String>,
    /// The link between each ordered pair of visible GPUs.
    pub links: Vec<LinkReport>,
    /// The network cards.
    pub nics: Vec<NicReport>,
    /// Whether NICs can take GPU memory as a DMA-BUF.
    pub dmabuf: bool,
    /// Whether NVML knows the GPUs, or `None` if it was not asked. The core asks only about GPUs that the runtime
    /// listed, and its stand-in for NVML knows no device.
    pub nvml: Option<bool>,
    /// What the settings select, for each entry of `gpus`.
    pub selected: Vec<Selection>,
}

/// A visible GPU. What the machine does not say is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GpuReport {
    /// The runtime's number for the GPU.
    pub device: usize,
    /// The GPU's PCI address.
    pub bdf: String,
    /// The address of the package that the GPU is, or is a partition of.
    pub package: String,
    /// The marketing name.
    pub name: Option<String>,
    /// The target, such as `gfx942`.
    pub architecture: Option<String>,
    /// The compute units of this GPU or partition.
    pub compute_units: Option<u32>,
    /// The memory of this GPU or partition.
    pub memory_bytes: Option<u64>,
    /// The device's NUMA node.
    pub numa: Option<usize>,
    /// The version of the GPU's compute firmware.
    pub firmware: Option<u64>,
    /// The kind, state and virtual pod of the GPU's fabric.
    pub fabric: Option<String>,
    /// The GPU's fabric counters, if it is in a fabric.
    pub fabric_telemetry: Option<TelemetryReport>,
}

/// The link from one GPU to another.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LinkReport {
    /// The `device` of the source GPU.
    pub from: usize,
    /// The `device` of the destination GPU.
    pub to: usize,
    /// `xgmi`, `pcie` or `unknown`.
    pub kind: String,
    /// How many links join the two GPUs directly, or 0 if the route is indirect.
    pub direct_links: u64,
}

/// A network card.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NicReport {
    /// The NIC's name, such as `mlx5_0`.
    pub name: String,
    /// `infiniband`, `roce` or `ethernet`.
    pub kind: String,
    /// The NIC's PCI address, if it has one.
    pub bdf: Option<String>,
    /// The NIC's speed in Mb/s, or 0 if it reports none.
    pub speed_mbps: u64,
    /// Whether the NIC is up.
    pub up: bool,
    /// Whether `NCCL_IB_HCA`, `NCCL_IB_DISABLE` and `NCCL_SOCKET_IFNAME` let the NIC be used.
    pub allowed: bool,
    /// The device's NUMA node.
    pub numa: Option<usize>,
    /// `PIX`, `PXB`, `PHB` or `SYS`, for each entry of `gpus`.
    pub distances: Vec<String>,
}

/// The word for a value of a plain enum.
pub(crate) fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

impl Discovery {
    /// Reads all that there is to show.
    pub fn report(&self) -> Report {
        let (gpus, visible) = (self.topology.gpus(), self.topology.visible());
        let mut shown: Vec<_> = visible.iter().copied().enumerate().collect();
        if visible.iter().copied().eq(0..gpus.len()) {
            sort_by_package(&mut shown, |&(_, gpu)| (gpus[gpu].address, gpus[gpu].unique_id));
        }
        let pairs = shown.iter().flat_map(|&from| shown.iter().map(move |&to| (from, to)));
        let hidden = (0..gpus.len()).filter(|gpu| !visible.contains(gpu));
        Report {
            source: self.topology.source().map(word),
            gpus: shown.iter().map(|&(device, gpu)| self.gpu_report(device, gpu)).collect(),
            hidden_gpus: hidden.map(|gpu| gpus[gpu].address.to_string()).collect(),
            links: pairs.filter(|(from, to)| from != to).map(|(from, to)| self.link_report(from, to)).collect(),
            nics: self.topology.nics().iter().map(|nic| self.nic_report(nic, &shown)).collect(),
            dmabuf: self.dmabuf,
            nvml: (self.topology.source() == Some(Source::Runtime) && !gpus.is_empty()).then_some(false),
            selected: self.selections(&shown),
        }
    }

    fn gpu_report(&self, device: usize, gpu: usize) -> GpuReport {
        let (address, place, details) =
            (self.topology.gpus()[gpu].address, self.topology.place(gpu), self.details(gpu));
        GpuReport {
            device,
            bdf: address.to_string(),
            package: place.map_or(address, |place| place.address).to_string(),
            name: details.name,
            architecture: details.architecture,
            compute_units: details.compute_units,
            memory_bytes: details.memory_bytes,
            numa: place.and_then(|place| place.numa),
            firmware: self.topology.firmware_version(gpu),
            fabric_telemetry: self.telemetry.get(gpu).cloned().flatten(),
            fabric: self.topology.fabric(gpu).map(|fabric| {
                format!("{} {}, virtual pod {}", word(fabric.kind), word(fabric.state), fabric.virtual_pod_id)
            }),
        }
    }

    fn link_report(&self, (from, from_gpu): (usize, usize), (to, to_gpu): (usize, usize)) -> LinkReport {
        let link = self.topology.link(from_gpu, to_gpu);
        let direct = link.kind == ringlab_topo::LinkKind::Xgmi && link.bandwidth.1 != 0;
        LinkReport { from, to, kind: link.kind.to_string(), direct_links: if direct { link.count } else { 0 } }
    }

    fn nic_report(&self, nic: &Nic, shown: &[(usize, usize)]) -> NicReport {
        let place = nic.place.as_ref();
        NicReport {
            name: nic.name.clone(),
            kind: word(nic.kind),
            bdf: place.map(|place| place.address.to_string()),
            speed_mbps: nic.speed_mbps.unwrap_or(0),
            up: nic.up,
            allowed: self.allows(nic),
            numa: place.and_then(|place| place.numa),
            distances: shown
                .iter()
                .map(|&(_, gpu)| Place::distance(self.topology.place(gpu), place).to_string())
                .collect(),
        }
    }
}

impl NicReport {
    /// The NIC's speed as text.
    pub(crate) fn speed(&self) -> String {
        if self.speed_mbps == 0 {
            "unknown speed".to_owned()
        } else {
            format!("{} Gb/s", self.speed_mbps as f64 / 1000.0)
        }
    }
}

/// Numbers with their runs joined: `0-3,6`.
pub(crate) fn ranges(numbers: impl IntoIterator<Item = usize>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(",")
}
