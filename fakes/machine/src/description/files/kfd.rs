//! The topology that the compute driver, KFD, publishes: a node for each NUMA node, and then one for each GPU.

use super::{FileTree, Node};
use crate::Machine;
use crate::description::{Gpu, LinkKind};

const TOPOLOGY: &str = "/sys/devices/virtual/kfd/kfd/topology";
const BETWEEN_CPUS: u64 = 1;
const PCIE: u64 = 2;
const XGMI: u64 = 11;

/// A link's type, the node that it leads to, its weight, and its least and greatest bandwidth.
type Link = [u64; 5];

pub(super) fn add(tree: &mut FileTree, machine: &Machine) {
    tree.empty("/dev/kfd");
    tree.link("/sys/class/kfd/kfd", "/sys/devices/virtual/kfd/kfd");
    tree.directory("/sys/devices/virtual/kfd/kfd/proc");
    tree.values(TOPOLOGY, &[("generation_id", &1)]);
    let platform = [("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)];
    properties(tree, &format!("{TOPOLOGY}/system_properties"), &platform);
    (0..machine.numa_nodes.len()).for_each(|numa| add_cpu(tree, machine, numa));
    (0..machine.gpus.len()).for_each(|index| add_gpu(tree, machine, index));
}

fn properties(tree: &mut FileTree, path: &str, pairs: &[(&str, u64)]) {
    let lines: String = pairs.iter().map(|(key, value)| format!("{key} {value}\n")).collect();
    tree.put(path, Node::File(lines.into_bytes()));
}

/// Direct links lie in `io_links`, and routes through a CPU in `p2p_links`.
fn add_node(tree: &mut FileTree, node: usize, [direct, routed]: [&[Link]; 2], memory: (u64, u64), own: &[(&str, u64)]) {
    let folder = format!("{TOPOLOGY}/nodes/{node}");
    let counts = [
        ("mem_banks_count", 1),
        ("caches_count", 0),
        ("io_links_count", direct.len() as u64),
        ("p2p_links_count", routed.len() as u64),
    ];
    properties(tree, &format!("{folder}/properties"), &[&own[..2], &counts, &own[2..]].concat());
    let bank = [("heap_type", memory.0), ("size_in_bytes", memory.1), ("flags", 0), ("width", 0), ("mem_clk_max", 0)];
    properties(tree, &format!("{folder}/mem_banks/0/properties"), &bank);
    tree.directory(&format!("{folder}/caches"));
    for (list, links) in [("io_links", direct), ("p2p_links", routed)] {
        tree.directory(&format!("{folder}/{list}"));
        for (number, &[kind, to, weight, least, most]) in links.iter().enumerate() {
            let link = [
                ("type", kind),
                ("version_major", 0),
                ("version_minor", 0),
                ("node_from", node as u64),
                ("node_to", to),
                ("weight", weight),
                ("min_latency", 0),
                ("max_latency", 0),
                ("min_bandwidth", least),
                ("max_bandwidth", most),
                ("recommended_transfer_size", 0),
                ("flags", 1),
            ];
            properties(tree, &format!("{folder}/{list}/{number}/properties"), &link);
        }
    }
}

/// The PCIe link between a GPU and its own CPU. A lane of generation 5 carries 4000 MB/s.
fn host_link(gpu: &Gpu, to: usize) -> Link {
    [PCIE, to as u64, 20, 0, (125 << gpu.pcie_generation) * u64::from(gpu.pcie_width)]
}

fn add_cpu(tree: &mut FileTree, machine: &Machine, numa: usize) {
    let others = (0..machine.numa_nodes.len()).filter(|&other| other != numa);
    let gpus = machine.gpus.iter().enumerate().filter(|(_, gpu)| gpu.numa == numa);
    let to_gpus = gpus.map(|(index, gpu)| host_link(gpu, machine.kfd_node(index)));
    let links: Vec<_> = others.map(|other| [BETWEEN_CPUS, other as u64, 32, 0, 0]).chain(to_gpus).collect();
    let node = &machine.numa_nodes[numa];
    let zeros = [
        "simd_count",
        "array_count",
        "simd_arrays_per_engine",
        "cu_per_simd_array",
        "gfx_target_version",
        "vendor_id",
        "device_id",
        "location_id",
        "domain",
        "drm_render_minor",
        "hive_id",
    ];
    let own: Vec<_> =
        [("cpu_cores_count", node.cpu_count() as u64)].into_iter().chain(zeros.map(|key| (key, 0))).collect();
    add_node(tree, numa, [&links, &[]], (0, node.memory), &own);
    tree.values(&format!("{TOPOLOGY}/nodes/{numa}"), &[("gpu_id", &0), ("name", &"")]);
}

fn add_gpu(tree: &mut FileTree, machine: &Machine, index: usize) {
    let gpu = &machine.gpus[index];
    let mut direct = vec![host_link(gpu, gpu.numa)];
    let far_cpus = (0..machine.numa_nodes.len()).filter(|&numa| numa != gpu.numa);
    let mut routed: Vec<_> = far_cpus.map(|numa| [PCIE, numa as u64, 52, 0, 0]).collect();
    let mut hive = None;
    for peer in (0..machine.gpus.len()).filter(|&peer| peer != index) {
        let link = machine.link(index, peer);
        let (list, kind) = match link.kind {
            LinkKind::Xgmi => (&mut direct, XGMI),
            LinkKind::Pcie => (&mut routed, PCIE),
            LinkKind::Unknown => (&mut direct, 0),
        };
        list.push([kind, machine.kfd_node(peer) as u64, link.weight, link.bandwidth_min, link.bandwidth_max]);
        hive = hive.or((kind == XGMI).then_some(peer.min(index)));
    }
    let [major, minor, stepping] = gpu.gfx_version().unwrap_or_default().map(u64::from);
    let simd_per_cu = u64::from(gpu.simds_per_unit());
    // rocm-smi does not start without the shader arrays.
    let arrays = u64::from(gpu.shader_arrays());
    let own = [
        ("cpu_cores_count", 0),
        ("simd_count", u64::from(gpu.compute_units) * simd_per_cu),
        ("lds_size_in_kb", (Gpu::LOCAL_BYTES >> 10).into()),
        ("wave_front_size", gpu.wavefront.into()),
        ("array_count", arrays),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", u64::from(gpu.compute_units).div_ceil(arrays)),
        ("simd_per_cu", simd_per_cu),
        ("gfx_target_version", major * 10_000 + minor * 100 + stepping),
        ("vendor_id", Gpu::VENDOR_ID.into()),
        ("device_id", gpu.device_id.into()),
        ("location_id", gpu.bdf.location().into()),
        ("domain", gpu.bdf.domain().into()),
        ("drm_render_minor", Machine::render_minor(index) as u64),
        ("hive_id", hive.map_or(0, |first| machine.unique_id(first))),
        ("max_engine_clk_fcompute", gpu.sensors.clock_mhz.into()),
        ("local_mem_size", 0),
        ("fw_version", gpu.firmware.mec),
        ("sdma_fw_version", gpu.firmware.sdma),
        ("unique_id", machine.unique_id(index)),
        ("num_xcc", gpu.dies.into()),
    ];
    let node = machine.kfd_node(index);
    add_node(tree, node, [&direct, &routed], (1, gpu.memory), &own);
    tree.values(&format!("{TOPOLOGY}/nodes/{node}"), &[("gpu_id", &Machine::kfd_id(index)), ("name", &"ip discovery")]);
}
