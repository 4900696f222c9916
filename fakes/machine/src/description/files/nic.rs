//! RDMA devices and network interfaces.

use super::FileTree;
use super::pci::Function;
use crate::Machine;
use crate::description::{Nic, NicKind};

pub(super) fn add(tree: &mut FileTree, machine: &Machine) {
    for (index, nic) in machine.nics.iter().enumerate() {
        let function = Function {
            address: nic.bdf,
            upstream: &nic.upstream,
            numa: nic.numa,
            ids: [nic.vendor_id, nic.device_id, 0],
            class: if nic.kind == NicKind::Infiniband { 0x02_0700 } else { 0x02_0000 },
            link: (nic.pcie_generation, nic.pcie_width),
            driver: if nic.vendor_id == 0x15b3 { "mlx5_core" } else { "nic" },
        };
        let device = function.add(tree, machine);
        match nic.kind {
            NicKind::Infiniband => add_rdma(tree, &device, nic, index, "InfiniBand"),
            NicKind::Roce => add_rdma(tree, &device, nic, index, "Ethernet"),
            NicKind::Ethernet => add_interface(tree, &device, nic, index),
        }
    }
}

fn add_rdma(tree: &mut FileTree, device: &str, nic: &Nic, index: usize, link_layer: &str) {
    let folder = tree.class_device(device, "infiniband", &nic.name);
    let guid = format!("0200:0000:0000:{:04x}", index + 1);
    let gigabits = format!("{}.{:03}", nic.speed_mbps / 1000, nic.speed_mbps % 1000);
    let lanes = match nic.speed_mbps {
        ..200_000 => "4X EDR",
        200_000..400_000 => "4X HDR",
        400_000.. => "4X NDR",
    };
    tree.values(
        &folder,
        &[
            ("node_type", &"1: CA"),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("ports/1/state", &if nic.up { "4: ACTIVE" } else { "1: DOWN" }),
            ("ports/1/phys_state", &if nic.up { "5: LinkUp" } else { "3: Disabled" }),
            (
                "ports/1/rate",
                &format_args!("{} Gb/sec ({lanes})", gigabits.trim_end_matches('0').trim_end_matches('.')),
            ),
            ("ports/1/link_layer", &link_layer),
        ],
    );
    let verbs = format!("uverbs{index}");
    let folder = tree.class_device(device, "infiniband_verbs", &verbs);
    tree.values(&folder, &[("ibdev", &nic.name), ("dev", &format_args!("231:{}", 192 + index)), ("abi_version", &1)]);
    tree.values("/sys/class/infiniband_verbs", &[("abi_version", &6)]);
    tree.empty(&format!("/dev/infiniband/{verbs}"));
}

fn add_interface(tree: &mut FileTree, device: &str, nic: &Nic, index: usize) {
    let folder = tree.class_device(device, "net", &nic.name);
    let speed = if nic.speed_mbps == 0 { "-1".to_owned() } else { nic.speed_mbps.to_string() };
    tree.values(
        &folder,
        &[
            ("speed", &speed),
            ("operstate", &if nic.up { "up" } else { "down" }),
            ("address", &format_args!("02:00:00:00:01:{index:02x}")),
            ("mtu", &1500),
        ],
    );
}
