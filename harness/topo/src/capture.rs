//! A machine description made from what was discovered.
//!
//! It holds no host name, and of the kernel's command line only what concerns the IOMMU.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_amdsmi::host::HostPath;
use ringlab_amdsmi::{AddressMode, Fabric, FabricKind};
use ringlab_base::pci::PciAddress;
use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::{self, Gpu, LinkKind, LinkRule, NUMA_NODES_MAX, NicKind, NumaNode, Switch};
use ringlab_input::Invalid;
use ringlab_rocmwrap::kernel;
use ringlab_topo::Nic;

use crate::Discovery;
use crate::report::word;

/// The architecture of a GPU that reports none. Its version in KFD is 0.
const NO_ARCHITECTURE: &str = "gfx000";
/// The PCI domain that is given to a NIC which is no PCI device.
const SPARE_DOMAIN: u32 = 0xffff_ffff;

impl Discovery {
    /// A machine on which discovery gives the same result. Hidden GPUs are part of it, and sensors keep their defaults.
    pub fn capture(&self) -> Result<Machine, Invalid> {
        let mut machine = Machine::bare();
        machine.summary = "Captured by `ringlab topo`".into();
        machine.wsl2 = self.file("/dev/dxg").exists();
        machine.gpus = (0..self.topology.gpus().len()).map(|gpu| self.capture_gpu(gpu)).collect();
        machine.nics = self.topology.nics().iter().zip(0..).map(|(nic, index)| self.capture_nic(nic, index)).collect();
        if !machine.wsl2 {
            machine.links = self.capture_links();
        }
        self.capture_processors(&mut machine);
        self.capture_switches(&mut machine);
        self.capture_software(&mut machine);
        let unfit = |error| Invalid::new(format!("this machine cannot be described in a machine file: {error}"));
        machine.check().map(|()| machine).map_err(unfit)
    }

    fn file(&self, path: &str) -> HostPath<'_> {
        HostPath::new(&self.context, path).optional()
    }

    fn capture_gpu(&self, index: usize) -> Gpu {
        let (known, place, details) = (&self.topology.gpus()[index], self.topology.place(index), self.details(index));
        let mut gpu = Gpu::default();
        (gpu.bdf, gpu.unique_id) = (known.address, Some(known.unique_id));
        gpu.name = details.name.unwrap_or_default();
        gpu.architecture = details.architecture.unwrap_or_default();
        if gpu.gfx_version().is_none() {
            gpu.architecture = NO_ARCHITECTURE.into();
        }
        if !gpu.architecture.starts_with("gfx9") {
            gpu.features.clear();
        }
        gpu.compute_units = details.compute_units.unwrap_or(0);
        gpu.memory = details.memory_bytes.unwrap_or(0);
        gpu.dies = details.dies.unwrap_or(1);
        gpu.wavefront = details.wavefront.unwrap_or(gpu.wavefront);
        gpu.device_id = details.device_id.unwrap_or(0);
        gpu.firmware.mec = self.topology.firmware_version(index).unwrap_or(0);
        gpu.firmware.vbios = self.gpu_text(index, "vbios_version").unwrap_or_default();
        gpu.compute_partition = self.gpu_text(index, "current_compute_partition").unwrap_or_default();
        gpu.memory_partition = self.gpu_text(index, "current_memory_partition").unwrap_or_default();
        // The runtime cannot be asked about a hidden GPU, so a visible GPU of the same model answers for it.
        let visible = self.topology.visible().iter().copied();
        let same_model = visible.filter(|&other| self.details(other).device_id == details.device_id);
        let needs_flush =
            [index].into_iter().chain(same_model).find_map(|gpu| Some(self.runtime_info_of(gpu)?.needs_flush));
        gpu.needs_flush = needs_flush.unwrap_or(gpu.needs_flush);
        gpu.fabric = self.topology.fabric(index).map(capture_fabric);
        if let Some(place) = place {
            let has_package = self.topology.gpus().iter().any(|other| other.address == place.address);
            gpu.partition = if has_package && place.address != known.address { known.address.function() } else { 0 };
            (gpu.upstream, gpu.numa) = (place.upstream.clone(), place.numa.unwrap_or(0));
            gpu.subsystem_id = self.pci_file(place.address, "subsystem_device").hex().unwrap_or(0);
            gpu.class = self.pci_file(place.address, "class").hex().unwrap_or(gpu.class);
            (gpu.pcie_generation, gpu.pcie_width) = self.pcie(place.address);
        }
        gpu
    }

    fn capture_nic(&self, known: &Nic, index: u16) -> description::Nic {
        let mut nic = description::Nic::default();
        (nic.name, nic.speed_mbps, nic.up) = (known.name.clone(), known.speed_mbps.unwrap_or(0), known.up);
        nic.kind = word(known.kind).parse().unwrap_or(NicKind::Ethernet);
        let Some(place) = &known.place else {
            nic.bdf = PciAddress::from_location(SPARE_DOMAIN, index);
            self.context.log().warn(format_args!("{} has no PCI address, so it is captured at {}", nic.name, nic.bdf));
            return nic;
        };
        (nic.bdf, nic.upstream, nic.numa) = (place.address, place.upstream.clone(), place.numa.unwrap_or(0));
        [nic.vendor_id, nic.device_id] = self.pci_ids(place.address);
        (nic.pcie_generation, nic.pcie_width) = self.pcie(place.address);
        nic
    }

    fn pci_ids(&self, address: PciAddress) -> [u16; 2] {
        ["vendor", "device"].map(|name| self.pci_file(address, name).hex().unwrap_or(0))
    }

    /// The generation and width of a device's link. A virtual device, which has neither, keeps the defaults.
    fn pcie(&self, address: PciAddress) -> (u8, u8) {
        let [speed, width] =
            ["max_link_speed", "max_link_width"].map(|name| self.pci_file(address, name).text().unwrap_or_default());
        let generation =
            (1..).zip(["2", "5", "8", "16", "32", "64"]).find(|(_, rate)| speed.split(['.', ' ']).next() == Some(rate));
        let width = width.parse().ok().filter(|width| (1..=32).contains(width));
        let default = Gpu::default();
        (generation.map_or(default.pcie_generation, |(generation, _)| generation), width.unwrap_or(default.pcie_width))
    }

    /// The commonest link becomes a rule for all, and each other kind is covered by groups that are as large as can be.
    fn capture_links(&self) -> Vec<LinkRule> {
        let count = self.topology.gpus().len();
        // `None` is PCIe, which needs no rule.
        let class = |a: usize, b: usize| {
            let link = self.topology.link(a.min(b), a.max(b));
            let is_xgmi = link.kind == ringlab_topo::LinkKind::Xgmi;
            (link.kind != ringlab_topo::LinkKind::Pcie).then_some((is_xgmi, link.weight, link.bandwidth))
        };
        let rule = |class: Option<(bool, u64, (u64, u64))>, among| {
            let mut rule = LinkRule::default();
            let (is_xgmi, weight, (least, most)) = class.unwrap_or((false, 40, (0, 0)));
            rule.kind = if is_xgmi { LinkKind::Xgmi } else { class.map_or(LinkKind::Pcie, |_| LinkKind::Unknown) };
            (rule.among, rule.weight, rule.bandwidth_min, rule.bandwidth_max) = (among, weight, least.min(most), most);
            rule
        };
        let mut left: BTreeSet<_> = (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b))).collect();
        let mut tally = BTreeMap::<_, usize>::new();
        left.iter().for_each(|&(a, b)| *tally.entry(class(a, b)).or_default() += 1);
        let usual = tally.into_iter().max_by_key(|&(_, pairs)| pairs).and_then(|(class, _)| class);
        let mut rules: Vec<_> = usual.map(|_| rule(usual, None)).into_iter().collect();
        left.retain(|&(a, b)| class(a, b) != usual);
        while let Some((a, b)) = left.pop_first() {
            let mut group = vec![a, b];
            for next in b + 1..count {
                if group.iter().all(|&member| class(member, next) == class(a, b)) {
                    group.iter().for_each(|&member| _ = left.remove(&(member, next)));
                    group.push(next);
                }
            }
            rules.push(rule(class(a, b), Some(group)));
        }
        rules
    }

    fn capture_processors(&self, machine: &mut Machine) {
        let listed = self.file("/sys/devices/system/node").list().unwrap_or_default();
        let listed = listed.iter().filter_map(|name| name.strip_prefix("node")?.parse().ok());
        let used = machine.gpus.iter().map(|gpu| gpu.numa).chain(machine.nics.iter().map(|nic| nic.numa));
        let last = listed.chain(used).max().unwrap_or(0).min(NUMA_NODES_MAX);
        machine.numa_nodes = (0..=last).map(|numa| self.capture_numa_node(numa)).collect();
        // The file has a record for each thread, so on a large machine it is far longer than any in sysfs.
        let records = self.context.os().files.read("/proc/cpuinfo".as_ref(), 32 << 20).unwrap_or_default();
        let records = String::from_utf8_lossy(&records);
        let field =
            |key| records.lines().find_map(|line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim().to_owned()));
        (machine.cpu.name, machine.cpu.vendor) =
            (field("model name").unwrap_or_default(), field("vendor_id").unwrap_or_default());
    }

    fn capture_numa_node(&self, numa: usize) -> NumaNode {
        let file = |name| self.file(&format!("/sys/devices/system/node/node{numa}/{name}"));
        let total = |text: &str| {
            text.split_once("MemTotal:")?.1.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
        };
        let mut node = NumaNode::default();
        node.cpus = file("cpulist").text().unwrap_or_default();
        node.memory = file("meminfo").parsed("a MemTotal", total).unwrap_or(node.memory);
        let first = node.cpu_ranges().and_then(|ranges| Some(*ranges.first()?.start()));
        let package =
            first.map(|cpu| self.file(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id")));
        node.socket = package.and_then(|file| file.number()).filter(|&socket| socket < NUMA_NODES_MAX).unwrap_or(0);
        node
    }

    fn capture_switches(&self, machine: &mut Machine) {
        let chains = machine.gpus.iter().map(|gpu| &gpu.upstream).chain(machine.nics.iter().map(|nic| &nic.upstream));
        let mut makes = BTreeMap::<_, Switch>::new();
        for &bridge in chains.flatten().collect::<BTreeSet<_>>() {
            let ids = self.pci_ids(bridge);
            let switch = makes.entry(ids).or_default();
            [switch.vendor_id, switch.device_id] = ids;
            switch.ports.push(bridge);
        }
        machine.switches = makes.into_values().collect();
    }

    fn capture_software(&self, machine: &mut Machine) {
        let (described, software) = (&mut machine.kernel, &mut machine.software);
        described.release = self.file("/proc/sys/kernel/osrelease").text().unwrap_or_else(|_| "unknown".into());
        described.command_line = if kernel::has_iommu_passthrough(&self.context) { "iommu=pt" } else { "" }.into();
        if kernel::supports_dmabuf(&self.context) {
            software.rocr.dmabuf = self.dmabuf;
        } else {
            (described.config, described.symbols) = (vec!["# CONFIG_PCI_P2PDMA is not set".into()], Some(Vec::new()));
        }
        let has_rocm = self.runtime.is_some() || !self.tried_libraries;
        (software.hip.installed, software.rocr.installed, software.amd_smi.installed) = (has_rocm, has_rocm, has_rocm);
        software.peer_memory = self.file("/sys/kernel/mm/memory_peers/amdkfd").exists();
        if machine.gpus.iter().any(|gpu| gpu.fabric.is_some()) {
            software.amd_smi.fabric_layout = description::FabricLayout::Gpus16;
        }
    }
}

fn capture_fabric(known: Fabric) -> description::Fabric {
    let mut fabric = description::Fabric::default();
    let link_type = match known.kind {
        FabricKind::Ualoe => "UALoE",
        FabricKind::Ualink => "UALink",
        _ => "unknown",
    };
    let address_mode = match known.address_mode {
        AddressMode::SourceAliasing => "source-aliasing",
        AddressMode::SourceIdentification => "source-identification",
        _ => "unknown",
    };
    (fabric.link_type, fabric.address_mode, fabric.state) = (link_type.into(), address_mode.into(), word(known.state));
    (fabric.accelerator_id, fabric.bandwidth, fabric.latency_ns) =
        (known.accelerator_id, known.bandwidth, known.latency_ns);
    (fabric.pod_size, fabric.virtual_pod_id, fabric.virtual_pod_size) =
        (known.pod_size, known.virtual_pod_id, known.virtual_pod_size);
    fabric.pod_id = format!("{:032x}", u128::from_be_bytes(known.pod_id));
    [20, 16, 12, 8].into_iter().for_each(|at| fabric.pod_id.insert(at, '-'));
    fabric
}
