//! Machines from the topology files of RCCL and NCCL.

use std::fs;

use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::{LinkKind, NicKind};
use rstest::rstest;

fn load(text: &str) -> Result<Machine, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("node.xml");
    fs::write(&path, text).unwrap();
    Machine::load(&path).map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

/// A file of one NUMA node. `devices` starts on line 3.
fn on_one_cpu(devices: &str) -> String {
    format!("<system version=\"2\">\n<cpu numaid=\"0\">\n{devices}\n</cpu>\n</system>")
}

/// As RCCL dumps it: a chain of three GPUs, a fourth alone, and three kinds of network device.
const DUMP: &str = r#"
<!-- A node. -->
<system version="2">
  <cpu numaid="2" affinity="00000003,000000f0" vendor="GenuineIntel">
    <pci busid="0000:41:00.0" class="0x060400" vendor="0x1000" device="0xc010">
      <pci busid="0000:43:00.0" class="0x038000" vendor="0x1002" device="0x740f" link_speed="8 GT/s" link_width="8">
        <gpu dev="1" sm="96" gcn="910" gdr="1">
          <xgmi target="0000:44:00.0" count="4"/>
          <xgmi target="0000:03:00.0" count="1"/>
          <xgmi target="0000:99:00.0" count="1"/>
        </gpu>
      </pci>
      <pci busid="0000:44:00.0" class="0x038000" vendor="0x1002" device="0x740c" link_speed="16.0 GT/s PCIe">
        <gpu dev="0" sm="104" gcn="gfx90a:sramecc+:xnack-" gdr="1"><xgmi target="0000:43:00.0" count="4"/></gpu>
      </pci>
      <pci busid="0000:42:00.0" class="0x020700" vendor="0x15b3" device="0x101b">
        <nic>
          <net name="mlx5_1" dev="1" speed="200000" port="1" gdr="1" coll="1"/>
          <net name="mlx5_2" dev="2" speed="100000" port="2" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="0" affinity="00000000,0000000f" vendor="GenuineIntel">
    <pci busid="0000:03:00.0" class="0x038000" link_speed="Unknown" link_width="0"><gpu dev="2" gcn="908"/></pci>
    <pci busid="0000:05:00.0" class="0x030000" link_width=""><gpu dev="3" gcn="1030"/></pci>
    <pci busid="0000:06:00.0" class="0x020000"><nic><net name="roce0" dev="0" port="1"/></nic></pci>
    <pci busid="0000:07:00.0" class="0x020000"><nic><net name="eth0" dev="3" port="0" speed="-1"/></nic></pci>
    <nic><net name="virbr0" dev="4"/></nic>
  </cpu>
</system>"#;

#[test]
fn gpus_are_in_the_runtimes_order_and_take_what_is_missing_from_a_known_model() {
    let machine = load(DUMP).unwrap();
    let described = machine.gpus.iter().map(|gpu| {
        let (bus, gigabytes) = (gpu.bdf.bus(), gpu.memory.div_ceil(1 << 30));
        let pcie = format!("gen{}x{}", gpu.pcie_generation, gpu.pcie_width);
        format!(
            "{bus:02x} {} {} {gigabytes}G {pcie} wave{} numa{}",
            gpu.name, gpu.architecture, gpu.wavefront, gpu.numa
        )
    });
    let expected = [
        "44 AMD gfx90a gfx90a 64G gen4x16 wave64 numa2",
        "43 AMD Instinct MI210 gfx90a 64G gen3x8 wave64 numa2",
        "03 AMD gfx908 gfx908 32G gen5x16 wave64 numa0",
        "05 AMD gfx1030 gfx1030 32G gen5x16 wave32 numa0",
    ];
    assert_eq!(described.collect::<Vec<_>>(), expected);
    assert_eq!((machine.gpus[0].device_id, machine.gpus[1].compute_units), (0x740c, 96));
    assert_eq!((machine.name.as_str(), machine.cpu.vendor.as_str()), ("node", "GenuineIntel"));
    assert_eq!(Machine::from_yaml(&machine.to_yaml(), "other.yaml"), Ok(machine));
}

#[test]
fn gpus_that_reach_each_other_through_a_third_are_in_one_hive() {
    let machine = load(DUMP).unwrap();
    let links = [(0, 1), (2, 1), (0, 2), (2, 3)].map(|(from, to)| machine.link(from, to));
    let expected = [(LinkKind::Xgmi, 200_000), (LinkKind::Xgmi, 50_000), (LinkKind::Xgmi, 0), (LinkKind::Pcie, 0)];
    assert_eq!(links.map(|link| (link.kind, link.bandwidth_max)), expected);
}

#[test]
fn each_port_on_the_bus_is_a_nic() {
    let machine = load(DUMP).unwrap();
    let nics: Vec<_> = machine.nics.iter().map(|nic| (nic.name.as_str(), nic.kind, nic.speed_mbps)).collect();
    let expected = [
        ("roce0", NicKind::Roce, 400_000),
        ("mlx5_1", NicKind::Infiniband, 200_000),
        ("mlx5_2", NicKind::Infiniband, 100_000),
        ("eth0", NicKind::Ethernet, 0),
    ];
    assert_eq!(nics, expected);
}

#[rstest]
#[case::as_dumped("", "", (true, true))]
#[case::no_coll_net(r#"coll="1""#, "", (true, false))]
#[case::no_gpu_has_gdr("<gpu ", r#"<gpu gdr="0" "#, (false, true))]
#[case::no_nic_has_gdr("<net ", r#"<net gdr="0" "#, (false, true))]
fn the_network_can_do_what_the_file_says(#[case] old: &str, #[case] new: &str, #[case] expected: (bool, bool)) {
    let network = load(&DUMP.replace(r#" gdr="1""#, "").replace(old, new)).unwrap().network;
    assert_eq!((network.net.gpu_memory, network.coll_net.present), expected);
    assert_eq!(network.net.dma_buf, network.net.gpu_memory);
}

#[test]
fn numa_nodes_keep_their_numbers_and_share_no_cpu() {
    let cpus = |text: &str| load(text).unwrap().numa_nodes.into_iter().map(|node| node.cpus).collect::<Vec<_>>();
    assert_eq!(cpus(DUMP), ["0-3", "8-15", "4-7,32-33"]);
    let same = r#"<system version="1"><cpu numaid="-1" affinity="ff"/><cpu numaid="1" affinity="ff"/></system>"#;
    assert_eq!(cpus(same), ["0-7", "8-15"]);
}

#[test]
fn the_ports_that_nccl_leaves_out_are_put_back() {
    let machine = load(DUMP).unwrap();
    assert_eq!(
        machine.nics[1].pci_path(),
        "/sys/devices/pci0000:40/0000:40:00.0/0000:41:00.0/0000:42:03.0/0000:42:00.0"
    );
    assert_eq!(machine.gpus[0].upstream[..2], machine.nics[1].upstream[..2]);
    assert_eq!((machine.switches[0].device_id, machine.switches[0].ports.len()), (0xc010, 4));
}

#[test]
fn two_switches_with_one_address_stay_two() {
    let switch = |bus| format!(r#"<pci busid="10:00.0"><pci busid="{bus}:00.0" class="0x120000"/></pci>"#);
    let gpus = load(&on_one_cpu(&(switch(10) + &switch(20)))).unwrap().gpus;
    assert_eq!(gpus.iter().map(|gpu| gpu.bdf.to_string()).collect::<Vec<_>>(), ["0000:10:00.0", "0000:20:00.0"]);
    assert!(gpus[0].upstream.iter().all(|bridge| !gpus[1].upstream.contains(bridge)));
}

#[test]
fn a_file_for_a_virtual_machine_needs_only_classes() {
    let devices = r#"<pci busid="ffff:ff:01.0" class="0x060400">
        <pci busid="0002:00:00.0" class="0x120000"/><pci busid="0101:00:00.0" class="0x020700"/></pci>"#;
    let machine = load(&on_one_cpu(devices)).unwrap();
    assert_eq!((machine.gpus[0].architecture.as_str(), machine.nics[0].name.as_str()), ("gfx942", "nic0"));
    assert_eq!(machine.gpus[0].upstream[1].to_string(), "ffff:ff:01.0");
}

#[test]
fn nvidias_gpus_become_the_default_gpu_and_keep_their_links() {
    let gpu = |bus| {
        let link = |switch| format!(r#"<nvlink target="{switch}:00.0" count="2" tclass="0x068000"/>"#);
        let links = link("c0") + &link("c1");
        format!(r#"<pci busid="{bus}:00.0" vendor="0x10de" device="0x20b2"><gpu sm="80">{links}</gpu></pci>"#)
    };
    let machine = load(&on_one_cpu(&(gpu(10) + &gpu(20)))).unwrap();
    assert_eq!((machine.gpus[1].device_id, machine.gpus[1].compute_units), (0x74a1, 304));
    assert_eq!((machine.link(0, 1).kind, machine.link(0, 1).bandwidth_max), (LinkKind::Xgmi, 200_000));
}

#[rstest]
#[case("<graphs/>".into(), "node.xml: line 1: a topology file starts with <system>")]
#[case("<system version='3'/>".into(), "node.xml: line 1: the version of <system> is `3`, not 1 or 2")]
#[case("<system version='1'/>".into(), "node.xml: line 1: <system> has no <cpu>")]
#[case("<system version='1'><cpu numaid='64'/></system>".into(), "is `64`, not from -1 to 63")]
#[case("<system version='1'><cpu numaid='0' affinity='all'/></system>".into(), "is `all`, not a mask in hex")]
#[case(on_one_cpu("</cpu><cpu numaid='1' host_hash='0x1'>"), "node.xml: line 3: this <cpu> has another host_hash")]
#[case(on_one_cpu("<pci>"), "node.xml: expected 'pci' tag, not 'cpu' at 4:1")]
#[case(on_one_cpu("<pci/>"), "node.xml: line 3: <pci> has no busid")]
#[case(on_one_cpu("<pci busid='5'/>"), "node.xml: line 3: the busid of <pci> is `5`, not a PCI address")]
#[case(on_one_cpu("<pci busid='5:0.0' device='0x10000'><gpu/></pci>"), "is `0x10000`, not a number of 16 bits")]
#[case(on_one_cpu("<pci busid='5:0.0'>\n<gpu gcn='vega'/></pci>"), "node.xml: line 4: gpus[0]: `gfxvega` is not an")]
#[case(on_one_cpu(&"<pci busid='5:0.0'><gpu/></pci>\n".repeat(2)), "node.xml: line 4: gpus[1]: the address 0000:05:00.0 is")]
#[case(on_one_cpu(&"<pci busid='5:0.0'><gpu/></pci>".repeat(257)), "there are 257, and the limit is 256")]
#[case(on_one_cpu(&"<pci busid='5:0.0'/>".repeat(2049)), "the limit is 2048 <pci> elements")]
#[case("<pci>".repeat(100_000), "node.xml: its elements are nested more than 64 deep")]
fn a_bad_file_is_refused_with_its_cause(#[case] text: String, #[case] cause: &str) {
    let refusal = load(&text).unwrap_err();
    assert!(refusal.contains(cause), "{refusal}");
}
