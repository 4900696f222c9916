//! The choice of network interfaces.

use ringlab_base::interface::{NameFilter, choose};
use ringlab_base::os::{Address, Interface};
use ringlab_base::{ErrorKind, Result};
use ringlab_fake_base::FakeOs;
use rstest::rstest;

const LO: &str = "lo 127.0.0.1/8";
const ETH0: &str = "eth0 10.0.0.1/24";
const ETH1: &str = "eth1 10.0.1.1/24";
const IB0: &str = "ib0 10.9.0.1/16";
const DOCKER: &str = "docker0 172.17.0.1/16";
const VIRBR: &str = "virbr0 192.168.122.1/24";
const ETH0_GLOBAL: &str = "eth0 fd00::1/64";
const ETH0_LINK: &str = "eth0 fe80::1/64";

fn interface(text: &str) -> Interface {
    let (name, rest) = text.split_once(' ').unwrap();
    let (address, bits) = rest.split_once('/').unwrap();
    Interface { name: name.into(), index: 7, address: address.parse().unwrap(), prefix_bits: bits.parse().unwrap() }
}

fn chosen(all: &[&str], variables: &[(&str, &str)], towards: Option<&str>) -> Result<Vec<String>> {
    let context = crate::process_with(variables).set_interfaces(all.iter().map(|text| interface(text))).context();
    let chosen = choose(&context, towards.map(|address| address.parse().unwrap()))?;
    Ok(chosen.iter().map(|one| format!("{} {}/{}", one.name, one.address, one.prefix_bits)).collect())
}

#[rstest]
#[case::infiniband_first(&[LO, ETH0, IB0], None, &[IB0])]
#[case::even_before_the_roots_subnet(&[LO, ETH0, IB0], Some("10.0.0.9"), &[IB0])]
#[case::then_the_roots_subnet(&[LO, ETH0, ETH1], Some("10.0.1.255"), &[ETH1])]
#[case::then_any_real_one(&[LO, DOCKER, ETH0, VIRBR, ETH1], Some("10.0.2.1"), &[ETH0, ETH1])]
#[case::then_docker(&[LO, VIRBR, DOCKER], None, &[DOCKER])]
#[case::then_loopback(&[VIRBR, LO], None, &[LO])]
#[case::then_a_bridge(&[VIRBR], None, &[VIRBR])]
#[case::a_root_on_loopback_keeps_the_job_there(&[LO, ETH0, IB0], Some("127.0.0.2"), &[LO])]
#[case::ipv4_first(&[ETH0_LINK, ETH0_GLOBAL, ETH0], None, &[ETH0])]
#[case::link_local_last(&[ETH0_LINK, ETH0_GLOBAL], None, &[ETH0_GLOBAL])]
#[case::an_ipv6_subnet(&[ETH0, ETH0_GLOBAL], Some("fd00::8000:0:0:0"), &[ETH0_GLOBAL])]
#[case::just_outside_it(&[ETH0, ETH0_GLOBAL], Some("fd00:0:0:1::1"), &[ETH0])]
fn with_no_setting(#[case] all: &[&str], #[case] towards: Option<&str>, #[case] expected: &[&str]) {
    assert_eq!(chosen(all, &[], towards).unwrap(), expected);
}

/// NVIDIA/nccl#177.
#[rstest]
#[case("bond0", 3)]
#[case("=bond0", 1)]
#[case("^bond0.100", 1)]
fn one_of_three_bonds_can_be_asked_for(#[case] setting: &str, #[case] count: usize) {
    let bonds = ["bond0 10.0.0.1/24", "bond0.100 10.0.100.1/24", "bond0.100.1 fe80::1/64"];
    assert_eq!(chosen(&bonds, &[("NCCL_SOCKET_IFNAME", setting)], Some("10.0.100.2")).unwrap(), bonds[..count]);
}

#[rstest]
#[case("", [true, true, true])]
#[case("^", [true, true, true])]
#[case(" ib , ,eth1:2 ", [true, true, true])]
#[case("=eth1,ib", [true, false, false])]
#[case(" ^eth", [false, false, true])]
#[case("^=eth1", [false, true, true])]
#[case("th", [false, false, false])]
fn a_filter_takes_prefixes_or_whole_names(#[case] list: &str, #[case] expected: [bool; 3]) {
    assert_eq!(["eth1", "eth10", "ib0"].map(|name| NameFilter::new(list).allows(name)), expected);
}

#[rstest]
#[case("AF_INET", ETH1)]
#[case("af_inet6", ETH0_GLOBAL)]
fn a_family_can_be_asked_for(#[case] family: &str, #[case] expected: &str) {
    assert_eq!(chosen(&[ETH0_GLOBAL, ETH1], &[("NCCL_SOCKET_FAMILY", family)], None).unwrap(), [expected]);
}

#[test]
fn having_no_interface_is_an_error_that_says_why() {
    let unlisted = FakeOs::new(&crate::lab(0, &["getifaddrs=error"]).spawn(0));
    let errors = [
        chosen(&[LO, ETH0], &[("NCCL_SOCKET_IFNAME", "ib")], None).unwrap_err(),
        chosen(&[LO], &[("NCCL_SOCKET_FAMILY", "ipx")], None).unwrap_err(),
        chosen(&[], &[], None).unwrap_err(),
        choose(&unlisted.context(), None).unwrap_err(),
    ];
    let (usage, system) = (ErrorKind::InvalidUsage, ErrorKind::System);
    assert_eq!(errors.each_ref().map(|error| error.kind()), [usage, usage, system, system]);
    insta::assert_snapshot!(errors.map(|error| error.to_string()).join("\n"), @r"
    NCCL_SOCKET_IFNAME=ib matches no running interface; there are: lo (127.0.0.1), eth0 (10.0.0.1)
    NCCL_SOCKET_FAMILY=IPX is neither AF_INET nor AF_INET6
    no network interface is running, not even loopback
    listing interfaces: Cannot allocate memory (os error 12)
    ");
}

#[test]
fn only_a_link_local_address_is_scoped_to_the_interface() {
    let with_port = [ETH0, ETH0_GLOBAL, ETH0_LINK].map(|text| Address::Tcp(interface(text).with_port(80)).to_string());
    assert_eq!(with_port, ["10.0.0.1:80", "[fd00::1]:80", "[fe80::1%7]:80"]);
    assert_eq!(interface(ETH0_LINK).route_to("[fe80::2%3]:9".parse().unwrap()).to_string(), "[fe80::2%7]:9");
    assert_eq!(Address::Local("name".into()).to_string(), "@name");
}
