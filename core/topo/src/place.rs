//! Where a device sits in the PCI tree, and how far that is from another.

use std::fmt;
use std::path::Path;

use ringlab_amdsmi::host::HostPath;
use ringlab_base::pci::PciAddress;

/// What lies between two devices, under NCCL's names. Nearer is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Distance {
    /// At most one PCI switch.
    Pix,
    /// Several switches, but no CPU.
    Pxb,
    /// The CPU of one NUMA node.
    Phb,
    /// The link between NUMA nodes, or something unknown.
    Sys,
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["PIX", "PXB", "PHB", "SYS"][*self as usize])
    }
}

/// A PCI device's place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The device's address on the bus. A partition has the address of its package.
    pub address: PciAddress,
    /// The bridges above the device, from the root port down.
    pub upstream: Vec<PciAddress>,
    /// The device's NUMA node, if it is known. A kernel that reports no node has only node 0.
    pub numa: Option<usize>,
}

impl Place {
    /// The place of the PCI device that `folder` is, or lies in.
    pub(crate) fn of(folder: &HostPath<'_>) -> Option<Self> {
        let real = folder.resolve()?;
        let address = |folder: &Path| folder.file_name()?.to_str()?.parse::<PciAddress>().ok();
        let mut chain = real.ancestors().filter_map(|folder| Some((folder, address(folder)?)));
        let (own, address) = chain.next()?;
        let mut upstream: Vec<_> = chain.map(|(_, bridge)| bridge).collect();
        upstream.reverse();
        let node = |text: &str| if text == "-1" { Some(0) } else { text.parse().ok() };
        Some(Self { address, upstream, numa: folder.join(own).join("numa_node").parsed("a NUMA node", node) })
    }

    /// How far apart two places are. An unknown place is at the greatest distance.
    pub fn distance(a: Option<&Self>, b: Option<&Self>) -> Distance {
        let Some((a, b)) = a.zip(b) else { return Distance::Sys };
        let shared = a.upstream.iter().zip(&b.upstream).take_while(|(a, b)| a == b).count();
        // Below the last bridge that they share, devices on one switch have only a port of that switch each.
        match (shared, a.upstream.len().max(b.upstream.len()) - shared) {
            (1.., ..=1) => Distance::Pix,
            (1.., _) => Distance::Pxb,
            _ if a.numa.is_some() && a.numa == b.numa => Distance::Phb,
            _ => Distance::Sys,
        }
    }
}
