//! What the amdgpu driver shows: DRM devices, firmware, sensors and the fabric.

use super::pci::Function;
use super::{FileTree, Node};
use crate::Machine;
use crate::description::{Fabric, Gpu};

pub(super) fn add(tree: &mut FileTree, machine: &Machine) {
    tree.values("/sys/module/amdgpu", &[("initstate", &"live"), ("version", &Machine::DRIVER_VERSION)]);
    if machine.software.peer_memory {
        tree.values("/sys/kernel/mm/memory_peers/amdkfd", &[("version", &"1.0")]);
    }
    for (index, gpu) in machine.gpus.iter().enumerate() {
        // Partitions after the first are not on the bus, and the driver makes a platform device for each.
        let device = if gpu.partition == 0 {
            add_package(tree, machine, index)
        } else {
            let device = format!("/sys/devices/platform/amdgpu_xcp_{index}");
            tree.values(&device, &[("uevent", &format_args!("MODALIAS=platform:amdgpu_xcp_{index}"))]);
            device
        };
        let render = Machine::render_minor(index);
        for (name, minor) in [(format!("card{index}"), index), (format!("renderD{render}"), render)] {
            let folder = tree.class_device(&device, "drm", &name);
            tree.values(&folder, &[("dev", &format_args!("226:{minor}"))]);
            tree.empty(&format!("/dev/dri/{name}"));
        }
    }
}

fn add_package(tree: &mut FileTree, machine: &Machine, index: usize) -> String {
    let gpu = &machine.gpus[index];
    let function = Function {
        address: gpu.bdf,
        upstream: &gpu.upstream,
        numa: gpu.numa,
        ids: [Gpu::VENDOR_ID, gpu.device_id, gpu.subsystem_id],
        class: gpu.class,
        link: (gpu.pcie_generation, gpu.pcie_width),
        driver: "amdgpu",
    };
    let device = function.add(tree, machine);
    let memory: u64 = machine.gpus.iter().filter(|part| part.bus_address() == gpu.bdf).map(|part| part.memory).sum();
    let (firmware, sensors) = (&gpu.firmware, &gpu.sensors);
    tree.values(
        &device,
        &[
            ("unique_id", &format_args!("{:016x}", machine.unique_id(index))),
            ("vbios_version", &firmware.vbios),
            ("fw_version/mec_fw_version", &format_args!("{:#010x}", firmware.mec)),
            ("fw_version/rlc_fw_version", &format_args!("{:#010x}", firmware.rlc)),
            ("fw_version/sdma_fw_version", &format_args!("{:#010x}", firmware.sdma)),
            ("fw_version/smc_fw_version", &format_args!("{:#010x}", firmware.smc)),
            ("gpu_busy_percent", &sensors.busy_percent),
            ("mem_info_vram_total", &memory),
            ("mem_info_vram_used", &0),
            ("mem_info_vis_vram_total", &memory),
            ("mem_info_vis_vram_used", &0),
            ("pp_dpm_sclk", &format_args!("0: {}Mhz *", sensors.clock_mhz)),
            ("pp_dpm_mclk", &format_args!("0: {}Mhz *", sensors.memory_clock_mhz)),
            ("power_dpm_force_performance_level", &"auto"),
            (
                "ras/umc_err_count",
                &format_args!("ue: {}\nce: {}", sensors.uncorrectable_errors, sensors.correctable_errors),
            ),
        ],
    );
    let texts = [
        ("product_name", &gpu.name),
        ("current_compute_partition", &gpu.compute_partition),
        ("current_memory_partition", &gpu.memory_partition),
    ];
    for (name, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        tree.values(&device, &[(name, text)]);
    }
    // Older rocm-smi fails without the sums of activity and the temperatures of the memory stacks.
    let stacks = [u16::try_from(sensors.temperature_c).unwrap_or(u16::MAX); 4];
    let metrics = gpu.metrics(120, [1, 3]).with(80, [0u32; 2]).with(88, stacks);
    tree.put(&format!("{device}/gpu_metrics"), Node::File(metrics.bytes().to_vec()));
    add_sensors(tree, &device, gpu, index);
    if let Some(fabric) = &gpu.fabric {
        add_fabric(tree, &device, fabric);
    }
    device
}

fn add_sensors(tree: &mut FileTree, device: &str, gpu: &Gpu, index: usize) {
    let folder = tree.class_device(device, "hwmon", &format!("hwmon{index}"));
    let sensors = &gpu.sensors;
    let millionths = |value: u32| u64::from(value) * 1_000_000;
    tree.values(
        &folder,
        &[
            ("name", &"amdgpu"),
            ("in0_label", &"vddgfx"),
            ("in0_input", &800),
            ("power1_average", &millionths(sensors.power_w)),
            ("power1_cap", &millionths(sensors.power_cap_w)),
            ("freq1_label", &"sclk"),
            ("freq1_input", &millionths(sensors.clock_mhz)),
            ("freq2_label", &"mclk"),
            ("freq2_input", &millionths(sensors.memory_clock_mhz)),
        ],
    );
    let millidegrees = u64::from(sensors.temperature_c) * 1000;
    for (number, label) in (1..).zip(["edge", "junction", "mem"]) {
        tree.values(
            &folder,
            &[(&format!("temp{number}_label"), &label), (&format!("temp{number}_input"), &millidegrees)],
        );
    }
}

fn add_fabric(tree: &mut FileTree, device: &str, fabric: &Fabric) {
    tree.values(
        &format!("{device}/ualink"),
        &[
            ("link_type", &fabric.link_type),
            ("accel_state", &fabric.state),
            ("addr_mode", &fabric.address_mode),
            ("accel_id", &fabric.accelerator_id),
            ("bandwidth", &fabric.bandwidth),
            ("latency", &fabric.latency_ns),
            ("ppod_id", &fabric.pod_id),
            ("ppod_size", &fabric.pod_size),
            ("vpod_id", &fabric.virtual_pod_id),
            ("vpod_size", &fabric.virtual_pod_size),
        ],
    );
}
