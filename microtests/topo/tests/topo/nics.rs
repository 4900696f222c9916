//! NICs, on sound and on damaged files.

use ringlab_fake_machine::Machine;
use ringlab_topo::NicKind;
use rstest::rstest;

use crate::{assert_logged, discover, process};

const PORTS: &str = "/sys/class/infiniband/mlx5_0/ports";
const INTERFACE: &str = "/sys/class/net/enp11s0";

#[test]
fn the_nics_of_every_preset_are_found_as_they_are_described() {
    for name in Machine::preset_names() {
        let os = process(name, "", &[]);
        let (topology, described) = (discover(&os), &os.process().machine().nics);
        assert_eq!(topology.nics().len(), described.len(), "{name}");
        for (found, nic) in topology.nics().iter().zip(described) {
            assert_eq!((&found.name, found.speed_mbps, found.up), (&nic.name, Some(nic.speed_mbps), true));
            assert_eq!(format!("{:?}", found.kind), format!("{:?}", nic.kind));
            let place = found.place.as_ref().unwrap();
            assert_eq!((place.address, &place.upstream, place.numa), (nic.bdf, &nic.upstream, Some(nic.numa)));
        }
        assert_eq!(os.diagnostics(), "");
    }
}

#[test]
fn virtual_interfaces_and_those_of_rdma_devices_are_not_listed() {
    let nics = "nics: [{name: a0, bdf: '1:00.0', kind: ethernet}, {name: ib0, bdf: '2:00.0', kind: ethernet},
                       {name: mlx5_10, bdf: '2:00.0'}, {name: mlx5_2, bdf: '3:00.0'}]";
    let os = process("cpu-only", nics, &[]);
    os.add_directory("/sys/class/net/lo").set_file("/sys/class/net/bonding_masters", "");
    assert!(discover(&os).nics().iter().map(|nic| &nic.name).eq(["mlx5_2", "mlx5_10", "a0"]));
}

#[test]
fn an_interface_has_the_place_of_the_pci_device_above_it_if_there_is_one() {
    let os = process("radeon", "", &[]);
    let virtio = format!("{}/virtio0", os.process().machine().nics[0].pci_path());
    os.add_directory(&virtio).set_link("/sys/class/net/eth0/device", &virtio);
    os.add_directory("/sys/devices/vmbus").set_link("/sys/class/net/eth1/device", "/sys/devices/vmbus");
    let topology = discover(&os);
    assert!(topology.nics().iter().map(|nic| nic.place.as_ref().map(|place| place.address.bus())).eq([
        Some(11),
        Some(11),
        None
    ]));
}

#[rstest]
#[case("2.5 Gb/sec (1X SDR)\n", Some(2_500), false)]
#[case("25.781 Gb/sec", Some(25_781), false)]
#[case("5000000 Gb/sec", Some(5_000_000_000), false)]
#[case("0 Gb/sec (4X SDR)", None, false)]
#[case("1.2345 Gb/sec", None, true)]
#[case(" Gb/sec", None, true)]
#[case(".5 Gb/sec", None, true)]
#[case("400", None, true)]
#[case("-1 Gb/sec", None, true)]
#[case("99999999999999999 Gb/sec", None, true)]
fn a_rate_is_read_exactly_or_is_unknown(#[case] text: &str, #[case] speed: Option<u64>, #[case] warned: bool) {
    let os = process("mi300x-8", "", &[]);
    os.set_file(format!("{PORTS}/1/rate"), text);
    assert_eq!(discover(&os).nics()[0].speed_mbps, speed);
    assert_eq!(os.diagnostics().contains(&format!("{PORTS}/1/rate: expected a rate")), warned);
}

#[rstest]
#[case("4: ACTIVE", (true, Some(100_000), NicKind::Roce))]
#[case("2: INIT", (false, Some(400_000), NicKind::Infiniband))]
#[case("ACTIVE", (false, Some(400_000), NicKind::Infiniband))]
fn the_first_active_port_describes_a_device(#[case] second: &str, #[case] expected: (bool, Option<u64>, NicKind)) {
    let os = process("mi300x-8", "nic_defaults: {up: false}", &[]);
    for (name, text) in [("state", second), ("rate", "100 Gb/sec"), ("link_layer", "Ethernet")] {
        os.set_file(format!("{PORTS}/2/{name}"), text);
    }
    let topology = discover(&os);
    let nic = &topology.nics()[0];
    assert_eq!((nic.up, nic.speed_mbps, nic.kind), expected);
}

#[test]
fn an_unknown_link_layer_is_logged() {
    let os = process("mi300x-8", "", &[]);
    os.set_file(format!("{PORTS}/1/link_layer"), "Unknown\n");
    assert_eq!(discover(&os).nics()[0].kind, NicKind::Infiniband);
    assert_logged(&os, &format!("WARN {PORTS}/1/link_layer: expected InfiniBand or Ethernet"));
}

#[test]
fn a_device_with_no_ports_is_down_and_one_with_no_list_of_them_is_left_out() {
    let os = process("mi300x-8", "", &[]);
    os.remove(format!("{PORTS}/1"));
    assert!(!discover(&os).nics()[0].up);
    os.remove(PORTS);
    assert_eq!(discover(&os).nics()[0].name, "mlx5_1");
    assert_logged(&os, &format!("WARN {PORTS}: cannot be read"));
}

#[rstest]
#[case("up", "5000000000", (true, Some(5_000_000_000)), false)]
#[case("unknown", "1000", (true, Some(1000)), false)]
#[case("dormant", "1000", (false, Some(1000)), false)]
#[case("up", "-1", (true, None), false)]
#[case("up", "4294967295", (true, None), false)]
#[case("down", "junk", (false, None), false)]
#[case("up", "junk", (true, None), true)]
fn an_interface_has_a_state_and_perhaps_a_speed(
    #[case] state: &str,
    #[case] speed: &str,
    #[case] expected: (bool, Option<u64>),
    #[case] warned: bool,
) {
    let os = process("radeon", "", &[]);
    os.set_file(format!("{INTERFACE}/operstate"), state).set_file(format!("{INTERFACE}/speed"), speed);
    let topology = discover(&os);
    assert_eq!((topology.nics()[0].up, topology.nics()[0].speed_mbps), expected);
    assert_eq!(os.diagnostics().contains(&format!("{INTERFACE}/speed: expected a speed")), warned);
}

#[test]
fn a_wireless_interface_is_not_asked_for_its_speed() {
    let os = process("radeon", "", &[]);
    os.add_directory(format!("{INTERFACE}/wireless")).make_unreadable(format!("{INTERFACE}/speed"));
    assert_eq!((discover(&os).nics()[0].speed_mbps, os.diagnostics()), (None, String::new()));
}
