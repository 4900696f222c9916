//! PCI functions and the bridges above them.

use std::collections::BTreeMap;

use ringlab_base::pci::PciAddress;

use super::{FileTree, Node, system};
use crate::Machine;
use crate::description::host::pci_path;

const BRIDGE_CLASS: u32 = 0x06_0400;

/// What every PCI function has.
pub(super) struct Function<'a> {
    pub(super) address: PciAddress,
    pub(super) upstream: &'a [PciAddress],
    pub(super) numa: usize,
    /// Vendor, device and subsystem.
    pub(super) ids: [u16; 3],
    pub(super) class: u32,
    /// Generation and lanes.
    pub(super) link: (u8, u8),
    pub(super) driver: &'a str,
}

impl Function<'_> {
    /// Adds the function, and gives its folder.
    pub(super) fn add(&self, tree: &mut FileTree, machine: &Machine) -> String {
        let Self { address, class, driver, ids: [vendor, device, subsystem], link: (generation, width), .. } = *self;
        let folder = pci_path(self.upstream, address);
        let rate = ["2.5", "5.0", "8.0", "16.0", "32.0", "64.0"][usize::from(generation) - 1];
        let speed = format!("{rate} GT/s PCIe");
        let [_, base, sub, interface] = class.to_be_bytes();
        let alias = format!(
            "pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd{subsystem:08X}bc{base:02X}sc{sub:02X}i{interface:02X}"
        );
        let uevent = format!(
            "DRIVER={driver}\nPCI_CLASS={class:04X}\nPCI_ID={vendor:04X}:{device:04X}\n\
             PCI_SUBSYS_ID={vendor:04X}:{subsystem:04X}\nPCI_SLOT_NAME={address}\nMODALIAS={alias}"
        );
        let node = &machine.numa_nodes[self.numa];
        tree.values(
            &folder,
            &[
                ("vendor", &format_args!("{vendor:#06x}")),
                ("device", &format_args!("{device:#06x}")),
                ("subsystem_vendor", &format_args!("{vendor:#06x}")),
                ("subsystem_device", &format_args!("{subsystem:#06x}")),
                ("class", &format_args!("{class:#08x}")),
                ("revision", &"0x00"),
                ("irq", &0),
                ("resource", &"0x0000000000000000 0x0000000000000000 0x0000000000000000"),
                ("numa_node", &self.numa),
                ("local_cpulist", &node.cpus),
                ("local_cpus", &system::node_mask(node)),
                ("max_link_speed", &speed),
                ("current_link_speed", &speed),
                ("max_link_width", &width),
                ("current_link_width", &width),
                ("modalias", &alias),
                ("uevent", &uevent),
                ("power/runtime_status", &"active"),
            ],
        );
        tree.put(&format!("{folder}/config"), Node::File(self.header().into()));
        tree.link(&format!("{folder}/subsystem"), "/sys/bus/pci");
        tree.link(&format!("{folder}/driver"), &format!("/sys/bus/pci/drivers/{driver}"));
        tree.link(&format!("/sys/bus/pci/drivers/{driver}/{address}"), &folder);
        tree.link(&format!("/sys/bus/pci/devices/{address}"), &folder);
        folder
    }

    /// The 64 bytes of configuration space that an ordinary user may read.
    fn header(&self) -> [u8; 64] {
        let [vendor, device, subsystem] = self.ids.map(u16::to_le_bytes);
        let mut header = [0; 64];
        header[..4].copy_from_slice([vendor, device].as_flattened());
        header[9..12].copy_from_slice(&self.class.to_le_bytes()[..3]);
        header[0x2c..0x30].copy_from_slice([vendor, subsystem].as_flattened());
        header
    }
}

pub(super) fn add_bridges(tree: &mut FileTree, machine: &Machine) {
    let gpus = machine.gpus.iter().filter(|_| !machine.wsl2).map(|gpu| (&gpu.upstream, gpu.bdf, gpu.numa));
    let nics = machine.nics.iter().map(|nic| (&nic.upstream, nic.bdf, nic.numa));
    let mut bridges = BTreeMap::new();
    for (upstream, address, numa) in gpus.chain(nics) {
        for (depth, bridge) in upstream.iter().enumerate() {
            let secondary = upstream.get(depth + 1).unwrap_or(&address).bus();
            let (_, _, first, last) = bridges.entry(*bridge).or_insert((&upstream[..depth], numa, u8::MAX, 0));
            (*first, *last) = (secondary.min(*first), address.bus().max(*last));
        }
    }
    let root_port = if machine.cpu.vendor == "GenuineIntel" { [0x8086, 0x352a, 0] } else { [0x1022, 0x14ab, 0] };
    for (address, (upstream, numa, secondary, subordinate)) in bridges {
        let make = machine.switches.iter().find(|switch| switch.ports.contains(&address));
        let ids = make.map_or(root_port, |switch| [switch.vendor_id, switch.device_id, 0]);
        let bridge = Function { address, upstream, numa, ids, class: BRIDGE_CLASS, link: (5, 16), driver: "pcieport" };
        // The bridge's header is added first, so that it takes the place of the endpoint header that `add` writes.
        let mut header = bridge.header();
        header[0x0e] = 1;
        header[0x18..0x1b].copy_from_slice(&[address.bus(), secondary, subordinate]);
        header[0x2c..0x30].fill(0);
        tree.put(&format!("{}/config", pci_path(upstream, address)), Node::File(header.into()));
        bridge.add(tree, machine);
    }
}

/// A WSL2 guest sees Microsoft's virtual adapter, and nothing of the GPUs behind it.
pub(super) fn add_wsl2_adapter(tree: &mut FileTree, machine: &Machine) {
    let (address, ids) = (PciAddress::from_location(0x747d, 0), [0x1414, 0x008e, 0]);
    Function { address, upstream: &[], numa: 0, ids, class: 0x03_0200, link: (1, 1), driver: "dxgkrnl" }
        .add(tree, machine);
    tree.empty("/dev/dxg");
}
