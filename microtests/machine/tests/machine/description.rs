//! The machine description: presets, files as people write them, limits, and the file tree.

use std::fs;
use std::io::Read;
use std::path::Path;

use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::{LinkKind, NicKind, Node};
use rstest::rstest;

fn read(text: &str) -> Machine {
    Machine::from_yaml(text, "mine.yaml").unwrap()
}

fn preset(name: &str) -> Machine {
    Machine::load(name).unwrap()
}

fn refusal(text: &str) -> String {
    Machine::from_yaml(text, "mine.yaml").unwrap_err().to_string()
}

/// A machine's tree on disk, where the kernel follows its links.
fn on_disk(machine: &Machine) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    machine.files().write_to(root.path()).unwrap();
    root
}

#[test]
fn the_presets_have_their_gpus_and_only_the_fabric_is_invented() {
    let listed: Vec<_> =
        Machine::preset_names().map(preset).map(|m| (m.name.clone(), m.gpu_count(), m.invented)).collect();
    let expected = [
        ("mi300x-8", 8, false),
        ("mi300x-8-cpx", 64, false),
        ("mi300x-8-vm", 8, false),
        ("mi325x-8", 8, false),
        ("mi355x-8", 8, false),
        ("mi300a-4", 4, false),
        ("mi250x-8", 8, false),
        ("mi210-8", 8, false),
        ("radeon", 2, false),
        ("wsl2", 1, false),
        ("fabric-4", 4, true),
        ("cpu-only", 0, false),
    ];
    assert_eq!(listed, expected.map(|(name, count, invented)| (name.to_owned(), count, invented)));
    assert_eq!(Machine::default(), preset(" MI300X_8 "));
}

#[test]
fn the_presets_links_have_the_weights_of_the_public_dumps() {
    let weights =
        |name, peers: &[usize]| peers.iter().map(|&peer| preset(name).link(0, peer).weight).collect::<Vec<_>>();
    assert_eq!(weights("mi250x-8", &[1, 2, 3, 4, 5, 6, 7]), [15, 15, 30, 30, 30, 15, 30]);
    assert_eq!(weights("mi210-8", &[3, 4]), [15, 72]);
    assert_eq!(weights("mi300x-8-cpx", &[7, 8]), [13, 41]);
    assert_eq!(weights("radeon", &[1]), [40]);
    assert_eq!([3, 4].map(|peer| preset("mi210-8").link(0, peer).hops), [1, 3]);
}

#[test]
fn a_name_that_is_no_preset_gets_a_suggestion_and_a_path_is_read() {
    assert!(
        Machine::load("mi300x8")
            .unwrap_err()
            .to_string()
            .starts_with("unknown preset `mi300x8`; did you mean `mi300x-8`?")
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rack.yaml");
    assert!(Machine::load(&path).unwrap_err().to_string().contains("rack.yaml: cannot be read"));
    fs::write(&path, "\u{feff}version: 1  \r\n\r\nextends: Radeon \r\n").unwrap();
    let machine = Machine::load(&path).unwrap();
    assert_eq!((machine.name.as_str(), machine.summary.as_str(), &machine.gpus), ("rack", "", &preset("radeon").gpus));
}

#[test]
fn maps_are_merged_into_the_preset_and_lists_replace_its_lists() {
    let machine = read(
        "extends: mi250x-8\ngpu_defaults: {memory: 1 gib, firmware: {mec: 1}}\nkernel: {release: 6.10, symbols: null}\n\
         gpus: [{bdf: 1:0.0}, {bdf: 2:0.0, memory: 4096}]\nnics: [{name: 7, bdf: 3:0.0, kind: RoCE}]",
    );
    let gpu = &machine.gpus[0];
    assert_eq!((gpu.memory, machine.gpus[1].memory, gpu.architecture.as_str()), (1 << 30, 4096, "gfx90a"));
    assert_eq!((gpu.firmware.mec, gpu.firmware.rlc), (1, 17));
    assert_eq!((machine.kernel.release.as_str(), &machine.kernel.symbols), ("6.10", &None));
    assert_eq!(
        (machine.nics[0].name.as_str(), machine.nics[0].kind, machine.nics[0].speed_mbps),
        ("7", NicKind::Roce, 200_000)
    );
    assert_eq!(machine.link(0, 1).bandwidth_max, 200_000);
}

#[test]
fn a_machine_with_fewer_gpus_keeps_the_links_between_them() {
    let (mut small, derived) = (read("extends: mi210-8\ngpu_count: 5"), preset("mi210-8").with_gpus(5));
    derived.check().unwrap();
    assert_eq!([3, 4].map(|peer| derived.link(0, peer).kind), [LinkKind::Xgmi, LinkKind::Pcie]);
    (small.name, small.summary) = (derived.name.clone(), derived.summary.clone());
    assert_eq!(small, derived);
    assert_eq!(read("extends: radeon\ngpu_count: 2").with_gpus(9).gpu_count(), 2);
}

#[test]
fn partitions_become_gpus_that_share_a_package() {
    let machine = read("gpus: [{bdf: 3:0.0, partitions: 3}, {bdf: 4:0.0, partitions: 1}]");
    assert!(machine.gpus.iter().map(|gpu| (gpu.bdf.location(), gpu.partition)).eq([
        (0x300, 0),
        (0x301, 1),
        (0x302, 2),
        (0x400, 0)
    ]));
    assert_eq!([2, 3].map(|gpu| machine.unique_id(gpu) == machine.unique_id(0)), [true, false]);
}

#[test]
fn a_target_has_a_version_and_perhaps_features() {
    let gpus = ["mi250x-8", "radeon"].map(|name| preset(name).gpus.remove(0));
    assert_eq!(gpus.each_ref().map(|gpu| gpu.gfx_version()), [Some([9, 0, 10]), Some([11, 0, 0])]);
    assert_eq!(gpus.map(|gpu| gpu.full_architecture()), ["gfx90a:sramecc+:xnack-", "gfx1100"]);
}

#[rstest]
#[case("", "a machine file is a map of keys")]
#[case("\nversion: 2\nnew: 1", "line 2, column 10: version: this build reads version 1, not 2")]
#[case("extends: radon", "line 1, column 10: extends: unknown preset `radon`; did you mean `radeon`?")]
#[case("kernel:\n  relase: x", "line 2, column 3: unknown key `relase`; did you mean `release`?")]
#[case(
    "gpus:\n- {bdf: 1:0.0, partitions: 8}\n- {bdf: 1:0.7}",
    "line 3, column 3: gpus[1]: the address 0000:01:00.7 is used twice"
)]
#[case("gpus: [{bdf: 1:20.0}]", "`1:20.0` is not a PCI address")]
#[case("gpus: [{numa: 0}]", "gpus[0]: it needs a `bdf`")]
#[case("gpus: [{bdf: 1:0.0, numa: 1}]", "there is no NUMA node 1 among 1")]
#[case("gpus: [{bdf: 1:0.0, device_id: 0x10000}]", "is not an id of 16 bits")]
#[case("gpus: [{bdf: 1:0.0, class: 0x1000000}]", "class 0x1000000 has more than 24 bits")]
#[case("gpus: [{bdf: 1:0.0, architecture: mi300}]", "`mi300` is not an architecture")]
#[case("gpus: [{bdf: 1:0.0, memory: 1025T}]", "the limit on memory is 1024T")]
#[case("gpus: [{bdf: 1:0.0, pcie_generation: 7}]", "pcie_generation is 7, not from 1 to 6")]
#[case("gpus: [{bdf: 1:0.0, pcie_width: 0}]", "pcie_width is 0, not from 1 to 32")]
#[case("gpus: [{bdf: 1:0.0, name: \"a\\nb\"}]", "name `a\\nb` is not one line")]
#[case("gpus: [{bdf: 1:0.0, partitions: 9}]", "`partitions` is from 1 to 8, at function 0")]
#[case("gpus: [{bdf: 1:0.1, partitions: 2}]", "`partitions` is from 1 to 8, at function 0")]
#[case("gpus: [{bdf: 1:0.1, partition: 2}]", "partition 2 must have that number as its function")]
#[case("gpus: [{bdf: 1:0.1, partition: 1}]", "0000:01:00.1 has no partition 0 in the same slot")]
#[case("gpus: [{bdf: 1:0.0, upstream: [1:0.0]}]", "the address 0000:01:00.0 is used twice")]
#[case("gpus: [{bdf: 1:0.0}, {bdf: 2:0.0, upstream: [1:0.0]}]", "the address 0000:01:00.0 is used twice")]
#[case(
    "gpus: [{bdf: 3:0.0, upstream: [1:0.0, 2:0.0]}, {bdf: 4:0.0, upstream: [2:0.0]}]",
    "the bridge 0000:02:00.0 is in two places"
)]
#[case("extends: radeon\ngpu_count: 3", "line 2, column 12: gpu_count: 3 is more than the 2 in `gpus`")]
#[case("extends: radeon\nlinks: [{among: [0, 2]}]", "links[0]: there is no GPU 2 among 2")]
#[case("links: [{bandwidth_min: 50001}]", "bandwidth_min is above bandwidth_max")]
#[case("links: [{kind: xgml}]", "did you mean `xgmi`?")]
#[case("nics: [{name: a, bdf: 1:0.0}, {name: a, bdf: 2:0.0}]", "nics[1]: the name `a` is used twice")]
#[case("nics: [{name: ../a, bdf: 1:0.0}]", "name `../a` cannot be the name of a file")]
#[case("kernel: {release: ..}", "kernel: release `..` cannot be the name of a file")]
#[case("kernel: {config_path: /boot/../../x}", "is not a plain absolute path")]
#[case("kernel: {config_path: boot/x}", "is not a plain absolute path")]
#[case("numa_nodes: []", "a machine needs at least one")]
#[case("numa_nodes: [{cpus: 3-1}]", "`3-1` is not a list of CPUs")]
#[case("numa_nodes: [{cpus: 0-3}, {cpus: 3}]", "numa_nodes[1]: CPU 3 is listed twice")]
#[case("numa_nodes: [{cpus: 0-8192}]", "CPU 8192 is past the limit of 8192 CPUs")]
fn a_mistake_is_refused_with_its_file_and_cause(#[case] text: &str, #[case] part: &str) {
    let message = refusal(text);
    assert!(message.starts_with("mine.yaml: ") && message.contains(part), "{message}");
    assert!(text.is_empty() || message.starts_with("mine.yaml: line "), "{message}");
}

#[test]
fn the_limit_on_gpus_counts_partitions() {
    let packages =
        |count| (1..=count).map(|bus| format!("- {{bdf: '{bus:x}:0.0', partitions: 8}}\n")).collect::<String>();
    assert_eq!(read(&format!("gpus:\n{}", packages(32))).gpu_count(), 256);
    assert!(refusal(&format!("gpus:\n{}", packages(33))).ends_with("gpus: there are 264, and the limit is 256"));
}

#[test]
fn a_machine_that_is_written_reads_back_the_same() {
    for machine in Machine::preset_names().map(preset) {
        assert_eq!(read(&machine.to_yaml()), machine);
    }
    let text = "version: 1\nname: mine\ngpu_defaults:\n  memory: 1G\ngpus:\n- bdf: 0000:0a:00.0\n- bdf: 0000:0b:00.0\n";
    assert_eq!(read(text).to_yaml(), text);
}

#[test]
fn the_published_schema_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/machine.schema.json");
    if std::env::var_os("RINGLAB_UPDATE_SCHEMA").is_some() {
        fs::write(&path, Machine::schema()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == Machine::schema(), "run this test with RINGLAB_UPDATE_SCHEMA=1");
}

#[test]
fn every_link_in_a_tree_leads_to_something_inside_it() {
    for machine in Machine::preset_names().map(preset) {
        let files = machine.files();
        for (path, node) in files.iter() {
            let Node::Link(target) = node else { continue };
            let mut real = path.parent().unwrap().to_owned();
            target.iter().for_each(|part| if part == ".." { assert!(real.pop()) } else { real.push(part) });
            assert!(matches!(files.get(&real), Some(Node::Directory(_))), "{} leads nowhere", path.display());
        }
    }
}

#[test]
fn the_tree_has_what_amds_tools_and_libibverbs_read() {
    let root = on_disk(&read("extends: mi300x-8\ngpu_count: 2\nnuma_nodes: [{cpus: '0-1,33'}, {cpus: 2}]"));
    let text = |path: &str| fs::read_to_string(root.path().join(path)).unwrap();
    let node = text("sys/class/kfd/kfd/topology/nodes/2/properties");
    for line in [
        "simd_count 1216",
        "array_count 32",
        "cu_per_simd_array 10",
        "gfx_target_version 90402",
        "location_id 3072",
        "drm_render_minor 128",
        "io_links_count 2",
    ] {
        assert!(node.lines().any(|own| own == line), "{line} is not in {node}");
    }
    for (path, value) in [
        ("sys/module/amdgpu/initstate", "live"),
        ("sys/devices/system/cpu/online", "0-1,2-2,33-33"),
        ("sys/class/drm/renderD129/device/device", "0x74a1"),
        ("sys/class/drm/card1/device/mem_info_vram_total", "206141652992"),
        ("sys/class/drm/card1/device/hwmon/hwmon1/power1_cap", "750000000"),
        ("sys/bus/pci/drivers/amdgpu/0000:0c:00.0/local_cpus", "00000002,00000003"),
        ("sys/bus/pci/devices/0000:0a:00.0/device", "0x1500"),
        ("sys/class/infiniband/mlx5_7/ports/1/rate", "400 Gb/sec (4X NDR)"),
        ("sys/class/infiniband_verbs/uverbs7/ibdev", "mlx5_7"),
        ("proc/sys/kernel/osrelease", "6.8.0-60-generic"),
    ] {
        assert_eq!(text(path), format!("{value}\n"));
    }
    let bridge = fs::read(root.path().join("sys/bus/pci/devices/0000:05:00.0/config")).unwrap();
    assert_eq!(
        (&bridge[..4], bridge[0x0e], &bridge[0x18..0x1b]),
        (&[0xb3, 0x15, 0x79, 0x19][..], 1, &[5, 6, 0x0c][..])
    );
    assert!(text("boot/config-6.8.0-60-generic").contains("\nCONFIG_PCI_P2PDMA=y\n"));
}

#[test]
fn partitions_are_not_on_the_bus_and_wsl2_has_no_driver() {
    let has = |name, path: &str| preset(name).files().get(path.as_ref()).is_some();
    assert_eq!(
        ["0", "1"].map(|function| has("mi300x-8-cpx", &format!("/sys/bus/pci/devices/0000:05:00.{function}"))),
        [true, false]
    );
    assert_eq!(["/dev/dxg", "/dev/kfd", "/sys/module/amdgpu"].map(|path| has("wsl2", path)), [true, false, false]);
}

#[test]
fn a_gz_configuration_is_really_compressed_and_a_clone_has_files_of_its_own() {
    let first = preset("radeon");
    let Some(Node::File(bytes)) = first.files().get("/proc/config.gz".as_ref()) else {
        panic!("there is no configuration")
    };
    let mut text = String::new();
    flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
    assert!(text.contains("CONFIG_PCI_P2PDMA=y") && !String::from_utf8_lossy(bytes).contains("CONFIG_"));
    let mut second = first.clone();
    second.kernel.config_path = None;
    assert_eq!(second.files().get("/proc/config.gz".as_ref()), None);
}
