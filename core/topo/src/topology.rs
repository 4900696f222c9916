//! What a process knows of its machine.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ringlab_amdsmi::host::HostPath;
use ringlab_amdsmi::telemetry::Category;
use ringlab_amdsmi::{Fabric, Smi};
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::pci::PciAddress;
use ringlab_base::{Context, Result};

use crate::file::{File, GpuEntry};
use crate::level::PathType;
use crate::{Distance, Link, LinkKind, NVB_DISABLE, NetDevice, Nic, P2P_LEVEL, Place, Seams, Source, nic, visible};

/// A GPU, or a partition of one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Gpu {
    /// The GPU's PCI address, as the runtime gives it.
    pub address: PciAddress,
    /// The serial number of the GPU's package, or 0 if it has none.
    pub unique_id: u64,
    /// The GPU's folder among the compute driver's nodes in sysfs.
    pub kfd_folder: Option<PathBuf>,
    smi_index: usize,
    place: OnceLock<Option<Place>>,
}

/// The machine's GPUs and NICs.
///
/// GPUs are numbered as the runtime would if none were hidden, whatever the backend. Only their list is read at once;
/// places, links and NICs are read when they are first asked for. Methods panic on a number that is no GPU's.
pub struct Topology {
    context: Context,
    smi: Option<Smi>,
    gpus: Vec<Gpu>,
    visible: Vec<usize>,
    nics: OnceLock<Vec<Nic>>,
    file: OnceLock<File>,
}

impl Topology {
    /// Looks at the machine. One with no GPU driver gives no GPUs, and no warning.
    pub fn discover(context: &Context, seams: &Seams) -> Self {
        let smi = Smi::open(context, seams);
        let smi = smi.inspect_err(|error| context.log().warn(format_args!("no GPU is known: {error}"))).ok();
        let mut devices: Vec<_> = smi.iter().flat_map(Smi::devices).enumerate().collect();
        devices.sort_by_key(|(_, device)| device.runtime_index);
        let gpu = |(smi_index, device): (usize, &ringlab_amdsmi::Device)| Gpu {
            address: device.address,
            unique_id: device.unique_id,
            kfd_folder: device.kfd_folder(),
            smi_index,
            place: OnceLock::new(),
        };
        let gpus: Vec<_> = devices.into_iter().map(gpu).collect();
        // The runtime has applied the variables itself.
        let unfiltered = gpus.is_empty() || smi.as_ref().map(Smi::source) == Some(Source::Runtime);
        let visible = if unfiltered { (0..gpus.len()).collect() } else { visible::visible(context, &gpus) };
        Self { context: context.clone(), smi, gpus, visible, nics: OnceLock::new(), file: OnceLock::new() }
    }

    /// The backend that listed the GPUs, unless none could.
    pub fn source(&self) -> Option<Source> {
        self.smi.as_ref().map(Smi::source)
    }

    /// Every GPU, hidden or not.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The GPU behind each of the runtime's devices.
    pub fn visible(&self) -> &[usize] {
        &self.visible
    }

    /// The GPU at an address. This is the sure way from a runtime's device, or a peer's, to a GPU.
    pub fn gpu_at(&self, address: PciAddress) -> Option<usize> {
        let smi_index = self.smi.as_ref()?.index_of(address).ok()?;
        self.gpus.iter().position(|gpu| gpu.smi_index == smi_index)
    }

    /// Where a GPU is, if the topology file or sysfs says.
    pub fn place(&self, gpu: usize) -> Option<&Place> {
        let Gpu { address, place, .. } = &self.gpus[gpu];
        let find = || {
            let folder = |address: PciAddress| HostPath::new(&self.context, format!("/sys/bus/pci/devices/{address}"));
            // A partition's function is not on the bus, and under WSL2 no GPU is.
            let on_bus = address.function() == 0 || folder(*address).exists();
            let folder = folder(if on_bus { *address } else { address.first_function() });
            Place::of(&if self.source() == Some(Source::Runtime) { folder.optional() } else { folder })
        };
        let listed = || self.file().place(*address).or_else(|| self.file().place(address.first_function()));
        place.get_or_init(|| listed().or_else(|| Some(self.file().amend(find()?)))).as_ref()
    }

    /// A net provider's device, with what the topology file says about the device of this name.
    pub fn amend(&self, name: &str, found: NetDevice) -> NetDevice {
        let Some(entry) = self.file().nets.get(name) else { return found };
        NetDevice {
            pci_path: entry.address.map(|address| format!("/sys/bus/pci/devices/{address}").into()).or(found.pci_path),
            speed_mbps: entry.speed_mbps.unwrap_or(found.speed_mbps),
            gpu_memory: found.gpu_memory && !entry.bars_gdr,
        }
    }

    /// Whether `NCCL_P2P_LEVEL` lets one GPU write to another's memory. GPUs that are not known are far apart.
    pub fn allows_p2p(&self, gpus: Option<(usize, usize)>) -> bool {
        let path = |from, to| match self.link(from, to) {
            _ if from == to => PathType::Nvl,
            Link { kind: LinkKind::Xgmi, hops: ..=1, .. } => PathType::Nvl,
            Link { kind: LinkKind::Xgmi, .. } if !self.context.enabled(&NVB_DISABLE) => PathType::Nvb,
            _ => PathType::Pci(Place::distance(self.place(from), self.place(to))),
        };
        let level = PathType::read(&self.context, &P2P_LEVEL, Distance::Sys);
        level == PathType::Pci(Distance::Sys) || gpus.is_some_and(|(from, to)| path(from, to) <= level)
    }

    /// The link from one GPU to another.
    pub fn link(&self, from: usize, to: usize) -> Link {
        let mut link = self.ask(from, |smi, from| smi.link(from, self.gpus[to].smi_index)).unwrap_or(Link::UNKNOWN);
        let links_of = |gpu| self.entry(gpu).map(|entry| &entry.links).filter(|links| !links.is_empty());
        if let Some(links) = links_of(from).filter(|_| from != to) {
            let switched = links.get(&None).filter(|_| links_of(to).is_some_and(|links| links.contains_key(&None)));
            match links.get(&Some(self.gpus[to].address)).or(switched) {
                Some(&count) => (link.kind, link.hops, link.count) = (LinkKind::Xgmi, 1, count as _),
                None if link.hops > 1 => {}
                None => (link.kind, link.hops, link.count) = (LinkKind::Pcie, Link::UNKNOWN.hops, Link::UNKNOWN.count),
            }
        }
        link
    }

    /// The version of a GPU's compute firmware, if it is known.
    pub fn firmware_version(&self, gpu: usize) -> Option<u64> {
        self.ask(gpu, Smi::firmware_version).filter(|&version| version != 0)
    }

    /// A GPU's place in a fabric, if it has one.
    pub fn fabric(&self, gpu: usize) -> Option<Fabric> {
        self.ask(gpu, Smi::fabric).flatten()
    }

    /// The RDMA devices and then the other interfaces, each by name.
    pub fn nics(&self) -> &[Nic] {
        let amend = |mut nic: Nic| {
            let entry = self.file().nets.get(&nic.name);
            let listed = entry.and_then(|entry| self.file().place(entry.address?));
            nic.place = listed.or_else(|| Some(self.file().amend(nic.place.take()?)));
            Nic { speed_mbps: entry.and_then(|entry| entry.speed_mbps).or(nic.speed_mbps), ..nic }
        };
        self.nics.get_or_init(|| nic::discover(&self.context).into_iter().map(amend).collect())
    }

    /// Logs what is known of a GPU, at INFO under `GRAPH`. If that is off, nothing is read.
    pub fn log_gpu(&self, gpu: usize) {
        let log = self.context.log();
        if !log.enabled(Level::Info, Subsystem::Graph) {
            return;
        }
        let say =
            |text: String| log.info(Subsystem::Graph, format_args!("GPU {gpu} at {}: {text}", self.gpus[gpu].address));
        say(format!("firmware {}", self.firmware_version(gpu).unwrap_or(0)));
        for peer in (0..self.gpus.len()).filter(|&peer| peer != gpu) {
            let Link { kind, hops, count, .. } = self.link(gpu, peer);
            say(format!("to GPU {peer}: {kind}, hops {hops}, links {count}"));
        }
        for nic in self.nics() {
            say(format!("to {}: {}", nic.name, Place::distance(self.place(gpu), nic.place.as_ref())));
        }
        if let Some(Fabric { kind, state, virtual_pod_id, .. }) = self.fabric(gpu) {
            let bandwidth = self.ask(gpu, Smi::fabric_bandwidth).unwrap_or(0);
            say(format!("fabric {kind:?}, {state:?}, virtual pod {virtual_pod_id}, usable bandwidth {bandwidth}"));
            self.ask(gpu, counters).into_iter().flatten().for_each(say);
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// The place of the device that has this folder in sysfs. The topology file may know a device that sysfs lacks.
    pub(crate) fn locate(&self, folder: &Path) -> Option<Place> {
        let listed = folder.file_name().and_then(|name| self.file().place(name.to_str()?.parse().ok()?));
        listed.or_else(|| Some(self.file().amend(Place::of(&HostPath::new(&self.context, folder))?)))
    }

    pub(crate) fn allows_gdr(&self, gpu: usize) -> bool {
        self.entry(gpu).is_none_or(|entry| !entry.bars_gdr)
    }

    fn entry(&self, gpu: usize) -> Option<&GpuEntry> {
        self.file().gpus.get(&self.gpus[gpu].address)
    }

    fn file(&self) -> &File {
        let read = || File::read(&self.context).inspect_err(|error| self.context.log().warn(error));
        self.file.get_or_init(|| read().unwrap_or_default())
    }

    /// Queries the backend about a GPU. A failure is dropped, because the backend has logged any that matters.
    fn ask<T>(&self, gpu: usize, question: impl FnOnce(&Smi, usize) -> Result<T>) -> Option<T> {
        question(self.smi.as_ref()?, self.gpus[gpu].smi_index).ok()
    }
}

/// A line for each counter of a GPU's fabric links.
fn counters(smi: &Smi, index: usize) -> Result<Vec<String>> {
    let mut telemetry = smi.telemetry(index, &[Category::Ualoe])?;
    let mut lines = Vec::new();
    for instance in telemetry.fetch()?.into_iter().flat_map(|dataset| dataset.instances) {
        let line = |item: &ringlab_amdsmi::sys::TelemetryItem| {
            format!("{} {} = {}", instance.name, telemetry.name_of(item.id), item.value)
        };
        lines.extend(instance.items.iter().map(line));
    }
    telemetry.free().map(|()| lines)
}
