//! The sysfs backend, on sound and on damaged files.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringlab_amdsmi::{Link, LinkKind};
use ringlab_base::ErrorKind;
use rstest::rstest;

use crate::fixture::{Fixture, NODES, addresses, at};

/// This machine's nodes are 0 and 1 for the CPUs, then 2 to 4. Link 1 of node 2 leads to node 3.
const THREE: &str = "{extends: mi300x-8, gpu_count: 3}";
const WITHOUT_THE_SECOND: [&str; 2] = ["0000:0c:00.0", "0000:1e:00.0"];

fn summary(link: Link) -> (LinkKind, u64, u64, u64) {
    (link.kind, link.hops, link.count, link.weight)
}

#[test]
fn a_machine_with_no_driver_has_no_gpus_and_no_warning() {
    let fixture = Fixture::sysfs("cpu-only");
    assert_eq!(fixture.open().devices(), []);
    fixture.assert_quiet();
}

#[test]
fn a_driver_with_no_nodes_is_a_warning_and_unreadable_nodes_are_an_error() {
    let fixture = Fixture::sysfs(THREE);
    fixture.os.remove(NODES);
    assert_eq!(fixture.open().devices(), []);
    fixture.assert_logged(&format!("WARN {NODES}: cannot be read: No such file"));
    fixture.os.add_directory(NODES).make_unreadable(NODES);
    let error = fixture.try_open().err().unwrap();
    assert!(error.kind() == ErrorKind::Internal && error.cause().starts_with(NODES), "{error}");
}

#[test]
fn gpus_come_by_address_with_each_package_together_and_know_the_runtimes_order() {
    let fixture = Fixture::sysfs(
        "gpus: [{bdf: '1:01:00.0', unique_id: 0}, {bdf: '50:00.0', unique_id: 9}, {bdf: '30:00.0', unique_id: 1},
                {bdf: '20:00.0', unique_id: 9}, {bdf: '10:00.0', unique_id: 0}]",
    );
    fixture.os.set_variable("HIP_VISIBLE_DEVICES", "0");
    let smi = fixture.open();
    assert_eq!(addresses(&smi), ["0000:10:00.0", "0000:20:00.0", "0000:50:00.0", "0000:30:00.0", "0001:01:00.0"]);
    assert!(smi.devices().iter().map(|device| device.runtime_index).eq([4, 3, 1, 2, 0]));
    assert_eq!(smi.devices()[0].kfd_folder().unwrap(), Path::new(NODES).join("5"));
}

#[test]
fn only_the_list_is_read_at_first_and_a_gpus_links_only_once() {
    let fixture = Fixture::sysfs("mi300x-8");
    let smi = fixture.open();
    assert_eq!((fixture.calls("opendir"), fixture.calls("read")), (1, 10 + 8));
    (1..8).for_each(|peer| assert_eq!(smi.link(0, peer).unwrap().kind, LinkKind::Xgmi));
    assert_eq!((fixture.calls("opendir"), fixture.calls("read")), (3, 10 + 8 + 9));
}

#[test]
fn a_partition_in_the_high_bits_is_no_part_of_the_address() {
    let fixture = Fixture::sysfs(THREE);
    fixture.set_line(&format!("{NODES}/3/properties"), "location_id", &format!("location_id {}", 0x3000_c3db));
    fixture.set_line(&format!("{NODES}/3/properties"), "domain", "domain 4294967295");
    assert_eq!(fixture.open().index_of(at("ffffffff:c3:1b.3")).unwrap(), 2);
}

#[test]
fn another_vendors_gpu_is_left_out_quietly() {
    let fixture = Fixture::sysfs(THREE);
    fixture.set_line(&format!("{NODES}/3/properties"), "vendor_id", "vendor_id 4318");
    assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
    fixture.assert_quiet();
}

#[rstest]
#[case("vendor_id", "")]
#[case("vendor_id", "vendor_id 4294971394")]
#[case("unique_id", "unique_id none")]
#[case("unique_id", "unique_id 18446744073709551616")]
#[case("location_id", "location_id")]
#[case("location_id", "location_id 0x1500")]
#[case("location_id", "location_id 4294972672")]
#[case("location_id", "location_id 5376\nlocation_id 5377")]
#[case("domain", "domain -1")]
#[case("domain", "domain 4294967296")]
fn a_damaged_identity_costs_that_gpu_and_names_the_file_and_key(#[case] key: &str, #[case] line: &str) {
    let (fixture, path) = (Fixture::sysfs(THREE), format!("{NODES}/3/properties"));
    fixture.set_line(&path, key, line);
    assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
    fixture.assert_logged(&format!("WARN {path}: expected one number in range for {key}, found "));
}

#[rstest]
#[case("gpu_id")]
#[case("properties")]
fn a_file_of_a_node_that_cannot_be_used_costs_that_gpu(#[case] name: &str) {
    let path = format!("{NODES}/3/{name}");
    let damages: [&dyn Fn(&Fixture); 5] = [
        &|fixture| _ = fixture.os.remove(&path),
        &|fixture| _ = fixture.os.make_unreadable(&path),
        &|fixture| _ = fixture.os.set_file(&path, ""),
        &|fixture| _ = fixture.os.set_file(&path, b"\xff\0junk"),
        &|fixture| _ = fixture.os.remove(&path).add_directory(&path),
    ];
    // A dump may lack `gpu_id`, which has a test of its own.
    for damage in &damages[usize::from(name == "gpu_id")..] {
        let fixture = Fixture::sysfs(THREE);
        damage(&fixture);
        assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
        fixture.assert_logged(&format!("WARN {path}: "));
        assert_eq!(fixture.log().len(), 1, "{:?}", fixture.log());
    }
}

#[test]
fn stray_entries_and_lines_cost_nothing() {
    let (fixture, path) = (Fixture::sysfs(THREE), format!("{NODES}/3/properties"));
    let text = fixture.os.file(&path).unwrap().replace('\n', " \r\n").replace("domain ", "  domain\t");
    fixture
        .os
        .set_file(&path, format!("{text}name some words\ndomain_count 7\n\n\n"))
        .add_directory(format!("{NODES}/old"));
    assert_eq!(addresses(&fixture.open())[1], "0000:15:00.0");
    assert_eq!(fixture.log(), [format!("WARN {NODES}/old: expected a node's number as the name, found \"old\"")]);
}

#[rstest]
#[case("{weight: 13, bandwidth_min: 50, bandwidth_max: 200}", (LinkKind::Xgmi, 1, 4, 13))]
#[case("{weight: 15, bandwidth_min: 0, bandwidth_max: 200}", (LinkKind::Xgmi, 1, 1, 15))]
#[case("{weight: 41, bandwidth_min: 0, bandwidth_max: 0}", (LinkKind::Xgmi, 1, 1, 41))]
#[case("{weight: 16, bandwidth_min: 50, bandwidth_max: 200}", (LinkKind::Xgmi, 2, 1, 16))]
#[case("{kind: unknown, bandwidth_min: 50, bandwidth_max: 200}", (LinkKind::Unknown, 2, 1, 15))]
#[case("{kind: pcie, weight: 44}", (LinkKind::Pcie, 2, 1, 44))]
fn only_xgmi_of_a_direct_weight_is_one_hop(#[case] rule: &str, #[case] expected: (LinkKind, u64, u64, u64)) {
    assert_eq!(
        summary(Fixture::sysfs(&format!("{{extends: radeon, links: [{rule}]}}")).open().link(0, 1).unwrap()),
        expected
    );
}

#[test]
fn links_are_directional_and_a_gpu_has_none_recorded_to_itself() {
    let fixture = Fixture::sysfs(THREE);
    fixture.set_line(&format!("{NODES}/2/io_links/1/properties"), "type", "type 2");
    fixture.set_line(&format!("{NODES}/3/io_links/1/properties"), "max_bandwidth", "max_bandwidth 0");
    let smi = fixture.open();
    let links = [(0, 1), (1, 0), (0, 0)].map(|(from, to)| summary(smi.link(from, to).unwrap()));
    assert_eq!(links, [(LinkKind::Pcie, 2, 1, 15), (LinkKind::Xgmi, 1, 1, 15), (LinkKind::Pcie, 2, 1, 40)]);
}

#[rstest]
fn a_damaged_link_is_unknown_and_never_taken_for_pcie(
    #[values("node_to", "type", "weight", "min_bandwidth", "max_bandwidth", "")] key: &str,
) {
    let (fixture, path) = (Fixture::sysfs(THREE), format!("{NODES}/2/io_links/1/properties"));
    if key.is_empty() {
        _ = fixture.os.remove(&path)
    } else {
        fixture.set_line(&path, key, "")
    }
    let smi = fixture.open();
    assert_eq!((smi.link(0, 1).unwrap(), smi.link(0, 2).unwrap().kind), (Link::UNKNOWN, LinkKind::Xgmi));
    fixture.assert_logged(&format!("WARN {path}: "));
}

#[test]
fn a_missing_folder_of_links_costs_those_links() {
    let fixture = Fixture::sysfs(THREE);
    fixture.os.remove(format!("{NODES}/2/io_links"));
    let smi = fixture.open();
    assert_eq!(
        (summary(smi.link(0, 2).unwrap()), smi.link(2, 0).unwrap().kind),
        ((LinkKind::Unknown, 2, 1, 0), LinkKind::Xgmi)
    );
    fixture.assert_logged(&format!("WARN {NODES}/2/io_links: cannot be read"));
}

#[test]
fn each_gpu_has_its_own_cards_firmware_and_connectors_are_no_cards() {
    let fixture = Fixture::sysfs("radeon");
    fixture.os.add_directory("/sys/class/drm/card0-DP-1").set_file("/sys/class/drm/version", "drm 1.1.0\n");
    let smi = fixture.open();
    assert_eq!([0, 1].map(|gpu| smi.firmware_version(gpu).unwrap()), [2550, 22]);
    fixture.assert_quiet();
}

#[rstest]
#[case(
    "fw_version/mec_fw_version",
    "new",
    "/sys/class/drm/card0/device/fw_version/mec_fw_version: expected a hex number"
)]
#[case("uevent", "PCI_SLOT_NAME=09", "/sys/class/drm/card0/device/uevent: expected a PCI address, found \"09\"")]
#[case("uevent", "DRIVER=amdgpu", "/sys/class/drm: no card is at 0000:09:00.0")]
fn firmware_that_cannot_be_found_is_0_and_not_another_cards(
    #[case] name: &str,
    #[case] text: &str,
    #[case] line: &str,
) {
    let fixture = Fixture::sysfs("radeon");
    fixture.os.set_file(format!("/sys/class/drm/card0/device/{name}"), text);
    assert_eq!(fixture.open().firmware_version(0).unwrap(), 0);
    assert!(fixture.log()[0].contains(line), "{:?}", fixture.log());
}

#[test]
fn a_card_with_no_uevent_costs_only_itself() {
    let fixture = Fixture::sysfs("radeon");
    fixture.os.remove("/sys/class/drm/card0/device/uevent");
    let smi = fixture.open();
    assert_eq!([0, 1].map(|gpu| smi.firmware_version(gpu).unwrap()), [0, 22]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_in_a_node_leave_the_other_gpus_as_they_are(
        name in prop::sample::select(vec!["gpu_id", "properties", "io_links/1/properties"]),
        bytes in prop::collection::vec(any::<u8>(), 0..200),
    ) {
        let fixture = Fixture::sysfs(THREE);
        fixture.os.set_file(format!("{NODES}/3/{name}"), bytes);
        let smi = fixture.open();
        let [first, last] = WITHOUT_THE_SECOND.map(|address| smi.index_of(at(address)).unwrap());
        prop_assert_eq!(smi.link(first, last).unwrap().kind, LinkKind::Xgmi);
        prop_assert!(smi.link(1, 0).is_ok());
    }
}

#[test]
fn a_dump_of_an_older_kernel_has_the_same_gpus() {
    let fixture = Fixture::sysfs(THREE);
    let expected = addresses(&fixture.open());
    for node in 0..5 {
        fixture.os.remove(format!("{NODES}/{node}/gpu_id"));
    }
    ["unique_id", "domain"].iter().for_each(|key| fixture.set_line(&format!("{NODES}/3/properties"), key, ""));
    assert_eq!(addresses(&fixture.open()), expected);
    fixture.assert_quiet();
}

#[rstest]
fn a_gpu_whose_render_node_is_absent_or_forbidden_is_left_out(#[values(true, false)] is_absent: bool) {
    let (fixture, path) =
        (Fixture::sysfs(THREE), format!("/dev/dri/renderD{}", ringlab_fake_machine::Machine::render_minor(1)));
    if is_absent {
        fixture.os.remove(&path)
    } else {
        fixture.os.make_unreadable(&path)
    };
    fixture.os.set_variable("NCCL_DEBUG", "ATTN");
    assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
    assert!(matches!(&fixture.log()[..], [line] if line.contains(&path) && line.ends_with("its GPU is left out")));
}

#[rstest]
#[case::a_container_with_no_render_node(&["/dev/dri"], 0)]
#[case::a_container_with_no_kfd(&["/dev/kfd", "/dev/dri/renderD129"], 2)]
#[case::a_copy_of_a_machine(&["/dev/kfd", "/dev/dri"], 3)]
fn render_nodes_count_wherever_there_is_any_device_node(#[case] absent: &[&str], #[case] gpus: usize) {
    let fixture = Fixture::sysfs(THREE);
    absent.iter().for_each(|path| _ = fixture.os.remove(path));
    assert_eq!(fixture.open().devices().len(), gpus);
}

#[test]
fn only_a_node_with_no_id_must_have_simds_and_a_cpus_other_lines_are_not_read() {
    let (fixture, path) = (Fixture::sysfs(THREE), format!("{NODES}/3/properties"));
    fixture.set_line(&path, "simd_count", "simd_count 0");
    assert_eq!(fixture.open().devices().len(), 3);
    fixture.os.remove(format!("{NODES}/3/gpu_id"));
    assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
    fixture.set_line(&path, "vendor_id", "");
    assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
    fixture.assert_quiet();
}

#[test]
fn another_vendors_render_node_is_not_looked_for() {
    let fixture = Fixture::sysfs(THREE);
    fixture.set_line(&format!("{NODES}/3/properties"), "vendor_id", "vendor_id 4318");
    fixture.os.remove("/dev/dri/renderD129").set_variable("NCCL_DEBUG", "ATTN");
    assert_eq!(addresses(&fixture.open()), WITHOUT_THE_SECOND);
    fixture.assert_quiet();
}

#[test]
fn a_direct_link_wins_over_a_route_through_the_cpu_to_the_same_gpu() {
    let fixture = Fixture::sysfs(THREE);
    fixture.set_line(&format!("{NODES}/2/p2p_links/0/properties"), "node_to", "node_to 3");
    assert_eq!(summary(fixture.open().link(0, 1).unwrap()), (LinkKind::Xgmi, 1, 1, 15));
}

#[test]
fn a_function_with_a_card_of_its_own_does_not_get_that_of_function_0() {
    let fixture = Fixture::sysfs("radeon");
    fixture.set_line(&format!("{NODES}/2/properties"), "location_id", &format!("location_id {}", 0x0901));
    assert_eq!(fixture.open().firmware_version(1).unwrap(), 2550);
    fixture.os.set_file("/sys/class/drm/card1/device/uevent", "PCI_SLOT_NAME=0000:09:00.1\n");
    assert_eq!(fixture.open().firmware_version(1).unwrap(), 22);
}

#[test]
fn a_card_with_no_slot_is_not_at_address_0() {
    let fixture = Fixture::sysfs("radeon");
    fixture.set_line(&format!("{NODES}/1/properties"), "location_id", "location_id 0");
    fixture.os.set_file("/sys/class/drm/card0/device/uevent", "DRIVER=amdgpu");
    assert_eq!(fixture.open().firmware_version(0).unwrap(), 0);
}
