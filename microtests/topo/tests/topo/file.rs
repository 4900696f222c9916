//! `NCCL_TOPO_FILE` and `NCCL_TOPO_DUMP_FILE`.

use std::sync::Arc;

use ringlab_fake_base::FakeOs;
use ringlab_topo::{Direction, Distance, LinkKind, NetDevice, Network, Place, Topology, check_file};
use rstest::rstest;

use crate::{assert_logged, discover, process};

/// The flat virtual machine, whose GPU 0 is at 0011:00:00.0 and whose first NIC is at 0010:00:00.0.
fn with_file(text: &str) -> FakeOs {
    let os = process("mi300x-8-vm", "", &[("NCCL_TOPO_FILE", "/topo.xml")]);
    os.set_file("/topo.xml", text);
    os
}

fn under_cpu(body: &str) -> String {
    format!("<system version=\"1\">\n<cpu numaid=\"1\">{body}</cpu></system>")
}

fn distance(topology: &Topology) -> Distance {
    Place::distance(topology.place(0), topology.nics()[0].place.as_ref())
}

const GPU: &str = r#"<pci busid="0011:00:00.0"/>"#;
const NIC: &str = r#"<pci busid="0010:00:00.0"/>"#;

#[rstest]
#[case(format!(r#"<pci busid="ffff:ff:01.0">{GPU}{NIC}</pci>"#), Distance::Pix)]
#[case(format!(r#"<pci busid="ffff:ff:01.0">{GPU}<pci busid="ffff:ff:02.0">{NIC}</pci></pci>"#), Distance::Pxb)]
#[case(format!("{GPU}{NIC}"), Distance::Phb)]
fn the_file_says_where_devices_are(#[case] body: String, #[case] expected: Distance) {
    let topology = discover(&with_file(&format!("\u{feff}\r\n<!-- a maker's -->{}\r\n", under_cpu(&body))));
    assert_eq!((distance(&topology), topology.place(0).unwrap().numa, topology.gpus().len()), (expected, Some(1), 8));
}

#[test]
fn it_overrides_links_speeds_and_gdr() {
    let links = r#"<xgmi target="0021:00:00.0" count="3"/><nvlink target="0021:00:00.0" count="0x1"/>"#;
    let nets = r#"<nic><net name="mlx5_0" speed="0"/><net name="mlx5_1" speed="25000" gdr="0"/></nic>"#;
    let body = format!(
        r#"<pci busid="ffff:ff:01.0"><pci busid="0011:00:00.0"><gpu gdr="0">{links}</gpu></pci><pci busid="0010:00:00.0">{nets}</pci></pci>"#
    );
    let topology = Arc::new(discover(&with_file(&under_cpu(&body))));
    assert_eq!((topology.link(0, 1).count, topology.link(0, 1).kind), (4, LinkKind::Xgmi));
    assert_ne!(topology.link(0, 2).kind, LinkKind::Xgmi);
    let found = NetDevice { pci_path: None, speed_mbps: 1, gpu_memory: true };
    let devices = ["mlx5_0", "mlx5_1", "other"].map(|name| topology.amend(name, found.clone()));
    assert_eq!(
        devices.each_ref().map(|it| (it.speed_mbps, it.gpu_memory)),
        [(10_000, true), (25_000, false), (1, true)]
    );
    assert_eq!(topology.nics()[1].speed_mbps, Some(25_000));
    let network = Network::new(topology, devices);
    assert_eq!((network.distance(0, 0), network.gdr(0, 0, Direction::Receive)), (Distance::Pix, false));
}

#[rstest]
#[case("<system".into(), "/topo.xml: ")]
#[case("<graphs/>".into(), "not <system>")]
#[case(r#"<system version="3"/>"#.into(), "line 1: the version of <system> must be 1 or 2")]
#[case(under_cpu(r#"<pci busid="here"/>"#), "line 2: the busid of <pci> must be a PCI address")]
#[case(under_cpu(r#"<nic><net name="a" speed="fast"/></nic>"#), "the speed of <net> must be a number")]
#[case("<a>".repeat(65), "nested more than 64 deep")]
#[case(" ".repeat(1_048_577), "/topo.xml: ")]
fn a_file_that_is_no_topology_is_refused(#[case] text: String, #[case] cause: &str) {
    let os = with_file(&text);
    let error = check_file(&os.context()).unwrap_err();
    assert!(error.cause().contains(cause), "{error}");
    assert_eq!(discover(&os).place(0).unwrap().numa, Some(0));
    assert_logged(&os, cause);
}

#[test]
fn an_empty_or_missing_file_changes_nothing_and_a_missing_one_is_logged() {
    let plain = distance(&discover(&process("mi300x-8-vm", "", &[])));
    let os = with_file(" \n");
    assert_eq!(distance(&discover(&os)), plain);
    assert!(check_file(&os.remove("/topo.xml").context()).is_ok());
    assert_logged(&os, "ERROR NCCL_TOPO_FILE=/topo.xml is not read");
}

#[test]
fn a_device_that_the_file_lacks_moves_with_its_switch() {
    let os = process("mi300x-8", "", &[("NCCL_TOPO_FILE", "/topo.xml")]);
    let before = discover(&process("mi300x-8", "", &[])).place(0).unwrap().clone();
    os.set_file("/topo.xml", under_cpu(&format!(r#"<pci busid="{}"/>"#, before.upstream[1])));
    let topology = discover(&os);
    let after = topology.place(0).unwrap();
    assert_eq!(
        (after.address, after.numa, distance(&topology)),
        (before.address, Some(1), distance(&discover(&process("mi300x-8", "", &[]))))
    );
}

#[rstest]
fn a_dump_reads_back_with_the_same_distances_and_links(#[values("mi300x-8", "mi250x-8", "radeon")] preset: &str) {
    let os = process(preset, "", &[("NCCL_TOPO_DUMP_FILE", "/topo.xml"), ("NCCL_TOPO_DUMP_FILE_RANK", "2")]);
    let detected = discover(&os);
    Topology::dump_for(&os.context(), 0, || &detected);
    assert_eq!(os.file("/topo.xml"), None);
    Topology::dump_for(&os.context(), 2, || &detected);
    assert!(check_file(&os.set_variable("NCCL_TOPO_FILE", "/topo.xml").context()).is_ok());
    assert_eq!(os.file("/topo.xml").unwrap().matches("<gpu ").count(), detected.gpus().len());
    let facts = |topology: &Topology| {
        let of = |gpu| {
            let nics = topology
                .nics()
                .iter()
                .map(|nic| (Place::distance(topology.place(gpu), nic.place.as_ref()), nic.speed_mbps));
            (nics.collect::<Vec<_>>(), topology.link(gpu, (gpu + 1) % topology.gpus().len()).kind)
        };
        (0..topology.gpus().len()).map(of).collect::<Vec<_>>()
    };
    assert_eq!(facts(&discover(&os)), facts(&detected));
}

#[test]
fn a_dump_that_cannot_be_written_is_an_error_in_the_log() {
    let os = process("radeon", "", &[("NCCL_TOPO_DUMP_FILE", "/no/such/topo.xml")]);
    let detected = discover(&os);
    Topology::dump_for(&os.context(), 0, || &detected);
    assert_logged(&os, "ERROR NCCL_TOPO_DUMP_FILE=/no/such/topo.xml is not written");
}
