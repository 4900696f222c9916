//! Processors, network cards and PCI switches.

use std::ops::RangeInclusive;

use ringlab_base::pci::PciAddress;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::notation::{NumberOrText, address, addresses, id, size, words};

/// The make of the processors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Cpu {
    /// The marketing name.
    pub name: String,
    /// `AuthenticAMD` or `GenuineIntel`.
    pub vendor: String,
}

impl Default for Cpu {
    fn default() -> Self {
        Self { name: "AMD EPYC Processor".into(), vendor: "AuthenticAMD".into() }
    }
}

/// One NUMA node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NumaNode {
    /// Its hardware threads, as the kernel lists them: `0-15,64-79`.
    #[schemars(with = "NumberOrText")]
    pub cpus: String,
    /// Its memory, in bytes or with a unit.
    #[serde(with = "size")]
    #[schemars(with = "NumberOrText")]
    pub memory: u64,
    /// The socket that it is part of.
    pub socket: usize,
}

impl NumaNode {
    /// The ranges in `cpus`. Only a machine that fails [`Machine::check`](super::Machine::check) has a node with
    /// `None`.
    pub fn cpu_ranges(&self) -> Option<Vec<RangeInclusive<u16>>> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
        };
        self.cpus.split(',').filter(|part| !part.trim().is_empty()).map(range).collect()
    }

    /// How many hardware threads it has.
    pub fn cpu_count(&self) -> usize {
        self.cpu_ranges().into_iter().flatten().map(|range| range.len()).sum()
    }
}

impl Default for NumaNode {
    fn default() -> Self {
        Self { cpus: "0-7".into(), memory: 32 << 30, socket: 0 }
    }
}

/// What a network card speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NicKind {
    /// RDMA over InfiniBand.
    Infiniband,
    /// RDMA over Ethernet.
    Roce,
    /// A plain network interface.
    Ethernet,
}

words!(NicKind, "kind of NIC", Infiniband = "infiniband", Roce = "roce", Ethernet = "ethernet");

/// A network card. The defaults are those of a ConnectX-7.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Nic {
    /// The name of the RDMA device or the interface, such as `mlx5_0`.
    pub name: String,
    /// Its PCI address.
    #[serde(with = "address")]
    #[schemars(with = "String")]
    pub bdf: PciAddress,
    /// Its NUMA node.
    pub numa: usize,
    /// The PCI bridges above it, from the root port down.
    #[serde(with = "addresses")]
    #[schemars(with = "Vec<String>")]
    pub upstream: Vec<PciAddress>,
    /// What it speaks.
    pub kind: NicKind,
    /// Its speed in Mb/s; 0 if it does not say.
    pub speed_mbps: u64,
    /// Whether its link is up.
    pub up: bool,
    /// The PCI vendor id.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub vendor_id: u16,
    /// The PCI device id.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub device_id: u16,
    /// The PCIe generation, from 1 to 6.
    pub pcie_generation: u8,
    /// The PCIe lanes.
    pub pcie_width: u8,
}

impl Nic {
    /// Its folder in sysfs, which a net plugin reports as `pciPath`.
    pub fn pci_path(&self) -> String {
        pci_path(&self.upstream, self.bdf)
    }
}

impl Default for Nic {
    fn default() -> Self {
        Self {
            name: String::new(),
            bdf: PciAddress::default(),
            numa: 0,
            upstream: Vec::new(),
            kind: NicKind::Infiniband,
            speed_mbps: 400_000,
            up: true,
            vendor_id: 0x15b3,
            device_id: 0x1021,
            pcie_generation: 5,
            pcie_width: 16,
        }
    }
}

/// The folder in sysfs of the device at `address`, below the bridges `upstream`.
pub(super) fn pci_path(upstream: &[PciAddress], address: PciAddress) -> String {
    let top = upstream.first().unwrap_or(&address);
    let root = format!("/sys/devices/pci{:04x}:{:02x}", top.domain(), top.bus());
    upstream.iter().chain([&address]).fold(root, |path, step| format!("{path}/{step}"))
}

/// PCI bridges of one make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Switch {
    /// The PCI vendor id.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub vendor_id: u16,
    /// The PCI device id.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub device_id: u16,
    /// Their addresses.
    #[serde(with = "addresses")]
    #[schemars(with = "Vec<String>")]
    pub ports: Vec<PciAddress>,
}
