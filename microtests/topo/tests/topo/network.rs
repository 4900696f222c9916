//! Distances, and the choice of NIC, GDR and proxy.

use std::sync::Arc;

use ringlab_fake_base::FakeOs;
use ringlab_topo::Direction::{Receive, Send};
use ringlab_topo::Distance::{Phb, Pix, Pxb, Sys};
use ringlab_topo::{NetDevice, Network, PARAMETERS};
use rstest::rstest;

use crate::{assert_logged, discover, process};

const PXN: (&str, &str) = ("NCCL_PXN_DISABLE", "0");
/// NIC 0 is on the GPU's switch, 1 on a switch below that, 2 on its CPU and 3 on the other.
const LADDER: &str = "gpus: [{bdf: '03:00.0', upstream: ['00:01.0', '01:00.0', '02:00.0']}], nics: [
    {name: a, bdf: '04:00.0', upstream: ['00:01.0', '01:00.0', '02:01.0']},
    {name: b, bdf: '07:00.0', upstream: ['00:01.0', '01:00.0', '02:02.0', '05:00.0', '06:00.0']},
    {name: c, bdf: '08:00.0', upstream: ['00:02.0']},
    {name: d, bdf: '81:00.0', upstream: ['80:01.0'], numa: 1}]";

fn devices(os: &FakeOs) -> Vec<NetDevice> {
    let nics = os.process().machine().nics.iter();
    nics.map(|nic| NetDevice { pci_path: Some(nic.pci_path().into()), speed_mbps: nic.speed_mbps, gpu_memory: true })
        .collect()
}

fn network(os: &FakeOs) -> Network {
    Network::new(Arc::new(discover(os)), devices(os))
}

#[test]
fn distance_follows_the_pci_tree() {
    let network = network(&process("mi300x-8", LADDER, &[]));
    let distances = [0, 1, 2, 3].map(|device| network.distance(0, device));
    assert_eq!(distances, [Pix, Pxb, Phb, Sys]);
    assert_eq!(distances.map(|distance| distance.to_string()), ["PIX", "PXB", "PHB", "SYS"]);
}

#[test]
fn a_device_is_found_through_a_link_and_one_with_no_place_is_far() {
    let os = process("mi300x-8", "", &[]);
    let paths = [Some("/sys/class/infiniband/mlx5_0/device"), None, Some("/sys/devices/gone")];
    let network = Network::new(
        Arc::new(discover(&os)),
        paths.map(|path| NetDevice { pci_path: path.map(Into::into), ..Default::default() }),
    );
    assert_eq!([0, 1, 2].map(|device| network.distance(0, device)), [Pxb, Sys, Sys]);
    assert_logged(&os, "WARN /sys/devices/gone: cannot be read");
}

#[test]
fn two_unknown_numa_nodes_are_not_taken_for_one() {
    let os = process("mi300x-8", LADDER, &[]);
    os.remove("/sys/bus/pci/devices/0000:03:00.0/numa_node").remove("/sys/bus/pci/devices/0000:08:00.0/numa_node");
    assert_eq!(network(&os).distance(0, 2), Sys);
}

#[rstest]
#[case("mi300x-8", &[0, 1, 2, 3, 4, 5, 6, 7])]
#[case("mi300x-8-vm", &[0, 1, 2, 3, 4, 5, 6, 7])]
#[case("mi300a-4", &[0, 1, 2, 3])]
#[case("mi250x-8", &[0, 0, 1, 1, 2, 3, 2, 3])]
fn each_gpu_gets_its_nearest_nic(#[case] preset: &str, #[case] expected: &[usize]) {
    let network = network(&process(preset, "", &[]));
    assert_eq!((0..expected.len()).map(|gpu| network.nic_for(gpu, 0).unwrap()).collect::<Vec<_>>(), expected);
}

#[test]
fn channels_take_turns_among_equal_nics_only() {
    let turns = |preset| [0, 1, 2, 3].map(|channel| network(&process(preset, "", &[])).nic_for(6, channel).unwrap());
    assert_eq!([turns("mi300x-8-vm"), turns("mi300x-8")], [[6, 7, 4, 5], [6; 4]]);
}

#[rstest]
#[case::equal_speeds([100, 100, 100, 100], 0)]
#[case::a_faster_one_on_the_same_cpu([200, 200, 400, 800], 2)]
#[case::a_far_one_is_capped([128, 1, 1, 800], 0)]
#[case::but_beats_a_slow_one([127, 1, 1, 800], 3)]
fn the_fastest_nic_from_the_gpu_wins_and_then_the_nearest(#[case] gigabits: [u64; 4], #[case] expected: usize) {
    let os = process("mi300x-8", LADDER, &[]);
    let devices =
        devices(&os).into_iter().zip(gigabits).map(|(device, speed)| NetDevice { speed_mbps: speed * 1000, ..device });
    assert_eq!(Network::new(Arc::new(discover(&os)), devices).nic_for(0, 0), Some(expected));
}

#[test]
fn a_plugin_with_no_devices_gives_no_nic() {
    assert_eq!(network(&process("mi210-8", "", &[])).nic_for(0, 0), None);
}

#[rstest]
#[case(&["0", "LOC", "XGMI", "NVL", "NVB", "C2C"], 0)]
#[case(&["1", "pix"], 1)]
#[case(&["", "2", "PXB", "P2C", "PXN"], 2)]
#[case(&["3", " Phb "], 3)]
#[case(&["4", "10", "SYS"], 4)]
fn gdr_reaches_as_far_as_its_level(#[case] levels: &[&str], #[case] reached: usize) {
    for level in levels {
        let os = process("mi300x-8", LADDER, &[("NCCL_NET_GDR_LEVEL", level)]);
        let network = network(&os);
        for device in 0..4 {
            assert_eq!(
                [Send, Receive].map(|direction| network.gdr(0, device, direction)),
                [device < reached; 2],
                "{level}"
            );
        }
        assert_eq!(os.diagnostics(), "");
    }
}

#[rstest]
fn an_unknown_level_is_logged_and_leaves_the_default(#[values("FAR", "-1")] level: &str) {
    let os = process("mi300x-8", LADDER, &[("NCCL_NET_GDR_LEVEL", level)]);
    let network = network(&os);
    assert_eq!([1, 2].map(|device| network.gdr(0, device, Send)), [true, false]);
    assert_logged(
        &os,
        &format!("ATTN NCCL_NET_GDR_LEVEL={level} is not LOC, PIX, PXB, PHB, SYS or a number; using PXB"),
    );
}

#[test]
fn gdr_can_be_forbidden_for_sends_alone() {
    let network = network(&process("mi300x-8", "", &[("NCCL_NET_GDR_READ", "0")]));
    assert_eq!([Send, Receive].map(|direction| network.gdr(0, 0, direction)), [false, true]);
}

#[test]
fn gdr_needs_a_device_that_can_register_gpu_memory() {
    let os = process("mi300x-8", "", &[]);
    let devices = devices(&os).into_iter().map(|device| NetDevice { gpu_memory: false, ..device });
    assert!(!Network::new(Arc::new(discover(&os)), devices).gdr(0, 0, Receive));
}

#[test]
fn a_gpu_sends_to_a_far_nic_through_the_peer_beside_it() {
    let network = network(&process("mi300x-8", "", &[PXN]));
    assert_eq!([0, 1, 7].map(|device| network.proxy_for(0, device, 0..8)), [None, Some(1), Some(7)]);
    assert_eq!(network.proxy_for(0, 7, 0..7), None);
}

#[rstest]
#[case::off_by_default("", &[])]
#[case::no_xgmi("links: []", &[PXN])]
#[case::no_gdr("", &[PXN, ("NCCL_NET_GDR_READ", "0")])]
#[case::no_peer_on_its_switch("gpu_count: 2, nics: [{name: a, bdf: 'f0:00.0'}, {name: b, bdf: 'f1:00.0'}]", &[PXN, ("NCCL_NET_GDR_LEVEL", "SYS")])]
fn otherwise_there_is_no_proxy(#[case] changes: &str, #[case] variables: &[(&str, &str)]) {
    assert_eq!(network(&process("mi300x-8", changes, variables)).proxy_for(0, 1, 0..2), None);
}

#[test]
fn the_nearest_peer_is_the_proxy_and_a_gpu_on_the_switch_needs_none() {
    let gpus = "gpus: [{bdf: '20:00.0'}, {bdf: '21:00.0', upstream: ['00:01.0', '01:00.0', '02:03.0', '09:00.0', '0a:00.0']}, ";
    let network = network(&process("mi300x-8", &LADDER.replace("gpus: [", gpus), &[PXN]));
    assert_eq!([0, 1].map(|gpu| network.proxy_for(gpu, 0, 0..3)), [Some(2), None]);
}

#[test]
fn the_parameters_have_upstreams_names_and_defaults() {
    let listed: Vec<_> = PARAMETERS.iter().map(|param| (param.name(), param.default_integer())).collect();
    let expected = [
        ("NCCL_NET_GDR_LEVEL", None),
        ("NCCL_NET_GDR_READ", Some(-2)),
        ("NCCL_PXN_DISABLE", Some(1)),
        ("NCCL_P2P_PXN_LEVEL", Some(1)),
        ("NCCL_P2P_LEVEL", None),
        ("NCCL_NVB_DISABLE", Some(0)),
        ("NCCL_TOPO_FILE", None),
        ("NCCL_TOPO_DUMP_FILE", None),
        ("NCCL_TOPO_DUMP_FILE_RANK", Some(0)),
        ("NCCL_IB_HCA", None),
        ("NCCL_IB_DISABLE", Some(0)),
    ];
    assert_eq!(listed, expected);
}
