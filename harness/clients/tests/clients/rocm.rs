//! AMD's own tools and packages, hwloc, libibverbs and CuPy, on a fake machine.
//!
//! Each client's view is compared with the machine's description, key by key. So they agree with each other too.

use std::path::Path;
use std::process::Command;

use ringlab_clients::{Lab, installed, program, python};
use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::{LinkKind, NicKind};
use ringlab_testkit::require;
use serde_json::{Value, json};

/// No sensor reads as it does on a preset.
const HOT: &str = "version: 1\nextends: mi250x-8\ngpu_defaults:\n  sensors: {temperature_c: 93, power_w: 501, \
                   busy_percent: 87, correctable_errors: 12, uncorrectable_errors: 3}\n";
const COMMON: [&str; 4] = ["mi300x-8", "mi300x-8 --files preload", "hot.yaml", "radeon"];

/// `ringlab run --machine OPTIONS -- PYTHON PROGRAM`, with rocm-smi on the path if it is installed.
fn on(lab: &Lab, options: &str, python: &Path, name: &str) -> Command {
    let mut command = lab.ringlab();
    command.args(["run", "--machine"]).args(options.split(' ')).arg("--");
    if let Ok(folder) = installed("rocm-smi") {
        command.args(["sh", "-c", r#"PATH=$0/bin:$PATH exec "$@""#]).arg(folder);
    }
    command.arg(python).arg(program(name));
    command
}

fn describe(machine: &Machine, index: usize) -> Value {
    let (gpu, gpus) = (&machine.gpus[index], &machine.gpus);
    let linked = (0..gpus.len()).filter(|&peer| peer != index && machine.link(index, peer).kind == LinkKind::Xgmi);
    let mut xgmi: Vec<_> = linked.map(|peer| gpus[peer].bdf.to_string()).collect();
    xgmi.sort();
    json!({
        "index": index, "name": gpu.name, "gfx": gpu.architecture, "device_id": gpu.device_id, "numa": gpu.numa,
        "unique_id": machine.unique_id(index), "location": gpu.bdf.location(), "node": machine.kfd_node(index),
        "compute_units": gpu.compute_units, "wavefront": gpu.wavefront, "memory": gpu.memory, "xgmi": xgmi,
        "partition": gpu.compute_partition, "pcie": [gpu.pcie_generation, gpu.pcie_width],
        "vbios": gpu.firmware.vbios, "mec": gpu.firmware.mec, "busy": gpu.sensors.busy_percent,
        "temperature": gpu.sensors.temperature_c, "power": gpu.sensors.power_w, "power_cap": gpu.sensors.power_cap_w,
        "clock": gpu.sensors.clock_mhz, "memory_clock": gpu.sensors.memory_clock_mhz,
        "errors": [gpu.sensors.correctable_errors, gpu.sensors.uncorrectable_errors],
    })
}

/// Checks all that a client says of each machine.
fn sees(client: &str, machines: &[&str]) {
    let (python, lab) = (require!(python("rocm")), require!(Lab::new()));
    std::fs::write(lab.folder().join("hot.yaml"), HOT).unwrap();
    for options in machines {
        let name = options.split(' ').next().unwrap();
        let machine = if name == "hot.yaml" { Machine::from_yaml(HOT, name) } else { Machine::load(name) }.unwrap();
        let output = lab.succeed(on(&lab, &format!("{options} --strict"), &python, "rocm_views.py").arg(client));
        let view: Value = serde_json::from_str(output.lines().find(|line| line.starts_with('{')).unwrap()).unwrap();
        let names = |wanted: fn(NicKind) -> bool| {
            json!(machine.nics.iter().filter(|nic| wanted(nic.kind)).map(|nic| &nic.name).collect::<Vec<_>>())
        };
        for (key, seen) in view.as_object().unwrap() {
            let expected = match key.as_str() {
                "cpus" => json!(machine.numa_nodes.iter().map(|node| node.cpu_count()).sum::<usize>()),
                "nics" => names(|_| true),
                "rdma" => names(|kind| kind != NicKind::Ethernet),
                _ => json!(machine.gpus.len()),
            };
            assert_eq!(seen.as_object().map_or(seen.clone(), |gpus| json!(gpus.len())), expected, "{key} of {options}");
        }
        for (place, seen) in view["gpus"].as_object().into_iter().flatten() {
            let index =
                place.parse().ok().or_else(|| machine.gpus.iter().position(|gpu| gpu.bdf.to_string() == *place));
            let expected = describe(&machine, index.unwrap_or_else(|| panic!("{options} has no GPU at {place}")));
            for (key, value) in seen.as_object().unwrap() {
                assert_eq!(*value, expected[key], "{key} of {place} on {options}");
            }
        }
    }
}

#[test]
fn amdsmi_sees_the_machine() {
    sees("amdsmi", &[&COMMON[..], &["mi210-8", "mi300x-8-vm"]].concat());
}

#[test]
fn hip_python_sees_the_machine() {
    sees("hip", &[&COMMON[..], &["mi300x-8-cpx", "wsl2"]].concat());
}

#[test]
fn rocminfo_sees_the_machine() {
    sees("rocminfo", &[&COMMON[..], &["mi300a-4"]].concat());
}

#[test]
fn rocm_smi_sees_the_machine() {
    require!(installed("rocm-smi"));
    sees("rocm-smi", &COMMON);
}

#[test]
fn lstopo_sees_the_machine() {
    sees("lstopo", &[&COMMON[..], &["mi300a-4"]].concat());
}

#[test]
fn ibv_devices_sees_the_machine() {
    sees("ibv_devices", &["mi300x-8", "mi300x-8 --files preload", "fabric-4"]);
}

#[test]
fn memory_in_use_shows_in_every_tool() {
    let (python, lab, _) = (require!(python("rocm")), require!(Lab::new()), require!(installed("rocm-smi")));
    lab.all_ranks_are_right(1, &mut on(&lab, "mi210-8 --strict", &python, "rocm_memory.py"));
}

#[test]
fn an_injected_failure_is_amdsmis_own_exception() {
    let (python, lab) = (require!(python("rocm")), require!(Lab::new()));
    let options = "mi300x-8 --fault amdsmi_get_power_info#2=error:AMDSMI_STATUS_DRM_ERROR";
    let output = lab.succeed(&mut on(&lab, options, &python, "amdsmi_faults.py"));
    let expected =
        "140\nAmdSmiLibraryException 6\n140\nAmdSmiLibraryException 2\nringlab: not modelled: amdsmi_reset_gpu\n";
    assert!(output.ends_with(expected), "{output}");
}

#[test]
fn amds_newer_bindings_read_release_27() {
    let (python, lab) = (require!(python("rocm")), require!(Lab::new()));
    lab.all_ranks_are_right(1, &mut on(&lab, "mi300x-8 --amd-smi 27 --strict", &python, "amdsmi_27.py"));
}

#[test]
fn cupy_all_reduces_across_two_ranks() {
    let (python, lab) = (require!(python("rocm")), require!(Lab::new()));
    for (mode, launches_kernels) in [("staged", false), ("stream", true)] {
        let mut command = on(&lab, "mi300x-8 -n 2 --shared-id --json", &python, "cupy_all_reduce.py");
        let output = lab.all_ranks_are_right(2, command.env("RINGLAB_GPU_MODE", mode));
        let report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
        assert_eq!(report["calls"]["hipModuleLaunchKernel"].is_u64(), launches_kernels, "{output}");
        assert_eq!([&report["misuses"], &report["unmodelled"]], [&json!([]); 2]);
    }
}
