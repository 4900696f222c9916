//! Checks that a machine description is consistent and within the size limits.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_base::pci::PciAddress;
use ringlab_input::{Invalid, quoted};

use super::{Gpu, Machine, Nic};

/// The most GPUs in a machine, counting each partition.
pub const GPUS_MAX: usize = 256;
/// The most NICs in a machine.
pub const NICS_MAX: usize = 256;
/// The most NUMA nodes in a machine.
pub const NUMA_NODES_MAX: usize = 64;
/// The most hardware threads in a machine.
pub const CPUS_MAX: usize = 8192;
const BRIDGES_MAX: usize = 16;
const RULES_MAX: usize = 8192;
const NAME_BYTES_MAX: usize = 255;
const MEMORY_MAX: u64 = 1 << 50;

/// What is wrong, and in which part of the file.
pub(super) struct CheckError {
    pub(super) section: &'static str,
    pub(super) index: Option<usize>,
    cause: String,
}

impl CheckError {
    pub(super) fn new(section: &'static str, index: Option<usize>, cause: impl Into<String>) -> Self {
        Self { section, index, cause: cause.into() }
    }

    pub(super) fn invalid(&self) -> Invalid {
        let index = self.index.map(|index| format!("[{index}]")).unwrap_or_default();
        Invalid::new(format!("{}{index}: {}", self.section, self.cause))
    }
}

type CheckResult = Result<(), String>;

fn require(holds: bool, cause: impl FnOnce() -> String) -> CheckResult {
    if holds { Ok(()) } else { Err(cause()) }
}

pub(super) fn at_most(section: &'static str, count: usize, limit: usize) -> Result<(), CheckError> {
    require(count <= limit, || format!("there are {count}, and the limit is {limit}"))
        .map_err(|cause| CheckError::new(section, None, cause))
}

fn each<'a, T>(
    section: &'static str,
    items: &'a [T],
    mut check: impl FnMut(&'a T) -> CheckResult,
) -> Result<(), CheckError> {
    let mut numbered = items.iter().enumerate();
    numbered.try_for_each(|(index, item)| check(item).map_err(|cause| CheckError::new(section, Some(index), cause)))
}

impl Machine {
    /// Checks a machine that was changed in code. [`Machine::load`] has already checked the machines that it returns.
    pub fn check(&self) -> Result<(), Invalid> {
        self.validate().map_err(|error| error.invalid())
    }

    pub(super) fn validate(&self) -> Result<(), CheckError> {
        at_most("numa_nodes", self.numa_nodes.len(), NUMA_NODES_MAX)?;
        at_most("gpus", self.gpus.len(), GPUS_MAX)?;
        at_most("nics", self.nics.len(), NICS_MAX)?;
        at_most("links", self.links.len(), RULES_MAX)?;
        at_most("switches", self.switches.len(), RULES_MAX)?;
        line("name", &self.name).map_err(|cause| CheckError::new("name", None, cause))?;
        self.check_processors()?;
        let mut bus = Bus { numa_count: self.numa_nodes.len(), ..Bus::default() };
        each("gpus", &self.gpus, |gpu| check_gpu(gpu).and_then(|()| bus.add(gpu.bdf, &gpu.upstream, gpu.numa)))?;
        each("gpus", &self.gpus, |gpu| {
            let is_first = |other: &Gpu| other.bdf == gpu.bus_address() && other.upstream == gpu.upstream;
            require(self.gpus.iter().any(is_first), || format!("{} has no partition 0 in the same slot", gpu.bdf))
        })?;
        let mut names = BTreeSet::new();
        each("nics", &self.nics, |nic| {
            check_nic(nic)?;
            require(names.insert(&nic.name), || format!("the name {} is used twice", quoted(&nic.name)))?;
            bus.add_port(nic)
        })?;
        each("links", &self.links, |rule| {
            let (among, count) = (rule.among.as_deref().unwrap_or_default(), self.gpus.len());
            require(among.len() <= GPUS_MAX, || format!("`among` is too long: the limit is {GPUS_MAX}"))?;
            among
                .iter()
                .chain(&rule.from)
                .try_for_each(|&gpu| require(gpu < count, || format!("there is no GPU {gpu} among {count}")))?;
            require(rule.bandwidth_min <= rule.bandwidth_max, || "bandwidth_min is above bandwidth_max".into())
        })?;
        let has_room = require(self.network.net.recvs_per_request > 0, || "recvs_per_request is at least 1".into());
        has_room.map_err(|cause| CheckError::new("network", None, cause))?;
        self.check_kernel().map_err(|cause| CheckError::new("kernel", None, cause))
    }

    fn check_processors(&self) -> Result<(), CheckError> {
        if self.numa_nodes.is_empty() {
            return Err(CheckError::new("numa_nodes", None, "a machine needs at least one"));
        }
        line("name", &self.cpu.name)
            .and(line("vendor", &self.cpu.vendor))
            .map_err(|cause| CheckError::new("cpu", None, cause))?;
        let mut seen = BTreeSet::new();
        each("numa_nodes", &self.numa_nodes, |node| {
            let form = || format!("{} is not a list of CPUs: write it as in 0-15,64-79", quoted(&node.cpus));
            node.cpu_ranges().ok_or_else(form)?.into_iter().flatten().try_for_each(|cpu| {
                require(usize::from(cpu) < CPUS_MAX, || format!("CPU {cpu} is past the limit of {CPUS_MAX} CPUs"))?;
                require(seen.insert(cpu), || format!("CPU {cpu} is listed twice"))
            })?;
            require(node.socket < NUMA_NODES_MAX, || format!("the limit is {NUMA_NODES_MAX} sockets"))?;
            memory(node.memory)
        })
    }

    fn check_kernel(&self) -> CheckResult {
        file_name("release", &self.kernel.release)?;
        self.kernel.config_path.as_deref().map_or(Ok(()), |path| {
            let plain =
                path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| file_name("", part).is_ok()));
            require(plain && path.len() <= NAME_BYTES_MAX, || {
                format!("config_path {} is not a plain absolute path of up to {NAME_BYTES_MAX} bytes", quoted(path))
            })
        })
    }
}

fn line(key: &str, text: &str) -> CheckResult {
    require(text.len() <= NAME_BYTES_MAX && !text.contains(char::is_control), || {
        format!("{key} {} is not one line of up to {NAME_BYTES_MAX} bytes", quoted(text))
    })
}

/// Checks text that becomes a file name, so that it cannot lead out of the file tree.
fn file_name(key: &str, text: &str) -> CheckResult {
    line(key, text)?;
    require(!["", ".", ".."].contains(&text) && !text.contains('/'), || {
        format!("{key} {} cannot be the name of a file", quoted(text))
    })
}

fn memory(bytes: u64) -> CheckResult {
    require(bytes <= MEMORY_MAX, || "the limit on memory is 1024T".into())
}

fn pcie(generation: u8, width: u8) -> CheckResult {
    require((1..=6).contains(&generation), || format!("pcie_generation is {generation}, not from 1 to 6"))?;
    require((1..=32).contains(&width), || format!("pcie_width is {width}, not from 1 to 32"))
}

fn check_gpu(gpu: &Gpu) -> CheckResult {
    require(gpu.gfx_version().is_some(), || {
        format!("{} is not an architecture: write it as in gfx942", quoted(&gpu.architecture))
    })?;
    let (compute, memory_mode) = (&gpu.compute_partition, &gpu.memory_partition);
    line("name", &gpu.name)?;
    line("features", &gpu.features)?;
    line("compute_partition", compute)?;
    line("memory_partition", memory_mode)?;
    line("vbios", &gpu.firmware.vbios)?;
    if let Some(fabric) = &gpu.fabric {
        let words = [&fabric.link_type, &fabric.state, &fabric.address_mode, &fabric.pod_id];
        words.into_iter().try_for_each(|word| line("the fabric's", word))?;
    }
    require(gpu.wavefront <= 1024, || format!("a wavefront of {} is past the limit of 1024", gpu.wavefront))?;
    require(gpu.class < 1 << 24, || format!("class {:#x} has more than 24 bits", gpu.class))?;
    require(gpu.partition == 0 || gpu.partition == gpu.bdf.function(), || {
        format!("partition {} must have that number as its function, unlike {}", gpu.partition, gpu.bdf)
    })?;
    memory(gpu.memory).and(pcie(gpu.pcie_generation, gpu.pcie_width))
}

fn check_nic(nic: &Nic) -> CheckResult {
    file_name("name", &nic.name).and(pcie(nic.pcie_generation, nic.pcie_width))
}

/// The part of the PCI tree that has been checked so far.
#[derive(Default)]
struct Bus<'a> {
    numa_count: usize,
    devices: BTreeSet<PciAddress>,
    bridges: BTreeMap<PciAddress, &'a [PciAddress]>,
    nics: BTreeMap<PciAddress, &'a Nic>,
}

impl<'a> Bus<'a> {
    fn add(&mut self, address: PciAddress, upstream: &'a [PciAddress], numa: usize) -> CheckResult {
        require(address != PciAddress::default(), || "it needs a `bdf`, other than the host bridge's 00:00.0".into())?;
        require(numa < self.numa_count, || format!("there is no NUMA node {numa} among {}", self.numa_count))?;
        require(upstream.len() <= BRIDGES_MAX, || format!("`upstream` is too long: the limit is {BRIDGES_MAX}"))?;
        for (depth, bridge) in upstream.iter().enumerate() {
            let above = *self.bridges.entry(*bridge).or_insert(&upstream[..depth]);
            require(above == &upstream[..depth], || format!("the bridge {bridge} is in two places"))?;
            require(!self.devices.contains(bridge), || format!("the address {bridge} is used twice"))?;
        }
        let free = !self.bridges.contains_key(&address) && self.devices.insert(address);
        require(free, || format!("the address {address} is used twice"))
    }

    /// One PCI function may have several interfaces, if they agree on where it is.
    fn add_port(&mut self, nic: &'a Nic) -> CheckResult {
        match self.nics.insert(nic.bdf, nic) {
            Some(other) if (&other.upstream, other.numa) == (&nic.upstream, nic.numa) => Ok(()),
            _ => self.add(nic.bdf, &nic.upstream, nic.numa),
        }
    }
}
