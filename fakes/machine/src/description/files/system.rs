//! The kernel's own files, processors and NUMA nodes.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{FileTree, Node};
use crate::Machine;
use crate::description::NumaNode;

pub(super) fn add(tree: &mut FileTree, machine: &Machine) {
    ["/boot", "/dev", "/sys/class/net", "/sys/bus/pci/devices"].into_iter().for_each(|path| tree.directory(path));
    add_kernel(tree, machine);
    add_numa_nodes(tree, machine);
    add_cpus(tree, machine);
}

fn add_kernel(tree: &mut FileTree, machine: &Machine) {
    let kernel = &machine.kernel;
    tree.values("/proc", &[("sys/kernel/osrelease", &kernel.release), ("cmdline", &kernel.command_line)]);
    if let Some(symbols) = &kernel.symbols {
        // An ordinary user sees no addresses.
        let names = std::iter::once("_text").chain(symbols.iter().map(String::as_str));
        let lines: String = names.map(|name| format!("0000000000000000 T {name}\n")).collect();
        tree.put("/proc/kallsyms", Node::File(lines.into_bytes()));
    }
    if let Some(path) = &kernel.config_path {
        let text = kernel.configuration();
        let bytes = if path.ends_with(".gz") { gzip(text.as_bytes()) } else { text.into_bytes() };
        tree.put(&path.replace("{release}", &kernel.release), Node::File(bytes));
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes any bytes")
}

fn cpus(node: &NumaNode) -> impl Iterator<Item = usize> + use<> {
    node.cpu_ranges().into_iter().flatten().flatten().map(usize::from)
}

/// A set of CPUs as the kernel prints it: words of 32 bits, the highest first.
fn mask(members: impl IntoIterator<Item = usize>) -> String {
    let mut words = vec![0u32];
    for cpu in members {
        words.resize(words.len().max(cpu / 32 + 1), 0);
        words[cpu / 32] |= 1 << (cpu % 32);
    }
    words.iter().rev().map(|word| format!("{word:08x}")).collect::<Vec<_>>().join(",")
}

pub(super) fn node_mask(node: &NumaNode) -> String {
    mask(cpus(node))
}

fn add_numa_nodes(tree: &mut FileTree, machine: &Machine) {
    let all = format!("0-{}", machine.numa_nodes.len() - 1);
    tree.values("/sys/devices/system/node", &[("online", &all), ("possible", &all)]);
    for (index, node) in machine.numa_nodes.iter().enumerate() {
        let distance = |(other, far): (usize, &NumaNode)| match (other == index, far.socket == node.socket) {
            (true, _) => "10",
            (false, true) => "12",
            (false, false) => "32",
        };
        let distances: Vec<_> = machine.numa_nodes.iter().enumerate().map(distance).collect();
        // libnuma complains unless it finds `MemTotal` and `MemFree`.
        let amounts = [("MemTotal:", node.memory), ("MemFree: ", node.memory), ("MemUsed: ", 0)];
        let meminfo = amounts.map(|(name, bytes)| format!("Node {index} {name}       {} kB", bytes >> 10));
        tree.values(
            &format!("/sys/devices/system/node/node{index}"),
            &[
                ("cpulist", &node.cpus),
                ("cpumap", &node_mask(node)),
                ("distance", &distances.join(" ")),
                ("meminfo", &meminfo.join("\n")),
            ],
        );
    }
}

/// Each hardware thread is shown as a core of its own.
fn add_cpus(tree: &mut FileTree, machine: &Machine) {
    // hwloc relies on the kernel's ascending order.
    let mut ranges: Vec<_> = machine.numa_nodes.iter().filter_map(NumaNode::cpu_ranges).flatten().collect();
    ranges.sort_by_key(|range| *range.start());
    let all = ranges.iter().map(|range| format!("{}-{}", range.start(), range.end())).collect::<Vec<_>>().join(",");
    tree.values("/sys/devices/system/cpu", &[("online", &all), ("possible", &all), ("present", &all)]);
    let mut records = Vec::new();
    for node in &machine.numa_nodes {
        let package = mask(machine.numa_nodes.iter().filter(|other| other.socket == node.socket).flat_map(cpus));
        for cpu in cpus(node) {
            tree.values(
                &format!("/sys/devices/system/cpu/cpu{cpu}/topology"),
                &[
                    ("physical_package_id", &node.socket),
                    ("core_id", &cpu),
                    ("thread_siblings", &mask([cpu])),
                    ("core_siblings", &package),
                ],
            );
            records.push((cpu, node.socket));
        }
    }
    records.sort_unstable();
    let (vendor, name) = (&machine.cpu.vendor, &machine.cpu.name);
    let record = |(cpu, socket)| {
        format!("processor\t: {cpu}\nvendor_id\t: {vendor}\nmodel name\t: {name}\nphysical id\t: {socket}\n\n")
    };
    tree.put("/proc/cpuinfo", Node::File(records.into_iter().map(record).collect::<String>().into_bytes()));
}
