//! GPUs, their places and their links.

use ringlab_fake_machine::{Effect, Fault, Machine, Uses};
use ringlab_topo::{Link, LinkKind, Place, Source, Topology};
use rstest::rstest;

use crate::{LIBRARY, assert_logged, discover, log, process};

const VERBOSE: [(&str, &str); 2] = [("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "GRAPH")];

#[test]
fn both_backends_find_every_preset_as_it_is_described() {
    for name in Machine::preset_names().filter(|name| !["wsl2", "cpu-only"].contains(name)) {
        for (variables, source) in [(&[][..], Source::Sysfs), (&[LIBRARY], Source::Library)] {
            let os = process(name, "", variables);
            let (topology, machine) = (discover(&os), os.process().machine());
            assert_eq!(topology.source(), Some(source));
            assert!(topology.visible().iter().copied().eq(0..machine.gpu_count()), "{name}");
            for (index, (found, gpu)) in topology.gpus().iter().zip(&machine.gpus).enumerate() {
                assert_eq!((found.address, found.unique_id), (gpu.bdf, machine.unique_id(index)), "{name}");
                assert!(found.kfd_folder.as_ref().unwrap().ends_with(machine.kfd_node(index).to_string()));
                assert_eq!(
                    (topology.gpu_at(gpu.bdf), topology.firmware_version(index)),
                    (Some(index), Some(gpu.firmware.mec))
                );
                let Place { address, upstream, numa, .. } = topology.place(index).unwrap();
                assert_eq!((*address, upstream, *numa), (gpu.bus_address(), &gpu.upstream, Some(gpu.numa)), "{name}");
                if index != 1 {
                    assert_eq!(topology.link(1, index).kind.to_string(), machine.link(1, index).kind.word(), "{name}");
                }
            }
            assert_eq!(os.diagnostics(), "");
        }
    }
}

#[test]
fn a_laptop_has_an_empty_topology_and_an_empty_log_whatever_the_variables() {
    let os = process("cpu-only", "", &[("CUDA_VISIBLE_DEVICES", "0")]);
    let topology = discover(&os);
    assert_eq!((topology.gpus().len(), topology.visible().len(), topology.nics().len()), (0, 0, 0));
    assert_eq!(os.diagnostics(), "");
}

#[test]
fn an_unreadable_driver_costs_the_gpus_and_not_the_nics() {
    let os = process("mi300x-8", "", &[]);
    os.make_unreadable("/sys/class/kfd/kfd/topology/nodes");
    let topology = discover(&os);
    assert_eq!((topology.source(), topology.gpus().len(), topology.nics().len()), (None, 0, 8));
    assert_eq!(topology.gpu_at("0c:00.0".parse().unwrap()), None);
    assert_logged(&os, "WARN no GPU is known: /sys/class/kfd/kfd/topology/nodes: Permission denied");
}

#[test]
fn an_address_with_no_gpu_finds_none() {
    assert_eq!(discover(&process("radeon", "", &[])).gpu_at("0a:00.0".parse().unwrap()), None);
}

#[test]
fn f10_under_wsl2_gpus_come_from_the_runtime_already_filtered_and_with_unknown_links() {
    let os =
        process("wsl2", "gpus: [{bdf: '1:00.0'}, {bdf: '2:00.0'}, {bdf: '3:00.0'}]", &[("HIP_VISIBLE_DEVICES", "2,1")]);
    let topology = discover(&os);
    assert!(topology.gpus().iter().map(|gpu| gpu.address.bus()).eq([3, 2]));
    assert_eq!((topology.visible(), topology.link(0, 1).kind), (&[0, 1][..], LinkKind::Unknown));
    assert_eq!((topology.place(0), topology.firmware_version(0), topology.fabric(0)), (None, None, None));
    assert_eq!(os.diagnostics(), "");
}

#[test]
fn a_function_that_is_on_the_bus_has_its_own_place() {
    let topology = discover(&process("radeon", "gpus: [{bdf: '1:00.0'}, {bdf: '1:00.1'}]", &[]));
    assert_eq!(topology.place(1).unwrap().address.function(), 1);
}

#[rstest]
#[case("-1\n", Some(0))]
#[case("4294967297\n", Some(4_294_967_297))]
#[case("-2\n", None)]
#[case("", None)]
fn a_numa_node_is_read_whole_or_is_unknown(#[case] text: &str, #[case] numa: Option<usize>) {
    let os = process("mi300x-8", "", &[]);
    os.set_file("/sys/bus/pci/devices/0000:9f:00.0/numa_node", text);
    assert_eq!(discover(&os).place(4).unwrap().numa, numa);
    assert_eq!(os.diagnostics().contains("0000:9f:00.0/numa_node: expected a NUMA node"), numa.is_none());
}

#[test]
fn a_gpu_that_is_not_on_the_bus_has_no_place() {
    let os = process("radeon", "", &[]);
    os.remove("/sys/bus/pci/devices/0000:09:00.0");
    assert_eq!(discover(&os).place(0), None);
    assert_logged(&os, "WARN /sys/bus/pci/devices/0000:09:00.0: cannot be read");
}

#[test]
fn a_link_that_cannot_be_asked_for_is_unknown() {
    let os = process("mi300x-8", "", &[LIBRARY]);
    os.process().lab().plan(Fault::new(ringlab_fake_amdsmi::calls::LINK_TYPE, Effect::Error(None)));
    assert_eq!(discover(&os).link(0, 1), Link::UNKNOWN);
}

#[test]
fn discovery_and_a_log_that_is_off_read_little() {
    let os = process("mi300x-8", "", &[]);
    drop(os.context());
    let calls = || os.process().lab().calls(0).values().sum::<u64>();
    let of_a_context = calls();
    discover(&os).log_gpu(0);
    assert_eq!(
        calls() - 2 * of_a_context,
        2 + 1 + 2 * (10 + 8) + 8,
        "two looks at /dev, one list, and two files and a render node for each GPU"
    );
}

#[test]
fn the_log_describes_a_gpu_with_its_fabric() {
    let os = process("fabric-4", "gpu_count: 2", &[VERBOSE[0], VERBOSE[1], LIBRARY]);
    discover(&os).log_gpu(1);
    insta::assert_snapshot!(log(&os).join("\n").replace("INFO GPU 1 at 0000:53:00.0: ", ""), @"
    firmware 177
    to GPU 0: xgmi, hops 1, links 1
    to mlx5_0: PHB
    to mlx5_1: PIX
    to mlx5_2: SYS
    to mlx5_3: SYS
    fabric Ualoe, Active, virtual pod 1, usable bandwidth 800000
    port0 TX_BYTES = 1101
    port0 RX_BYTES = 1102
    port1 TX_BYTES = 1111
    port1 RX_BYTES = 1112
    ");
}

/// The answer to every query of the topology, as text.
fn everything(topology: &Topology) -> String {
    let gpu = |gpu| {
        topology.log_gpu(gpu);
        let (address, links) =
            (topology.gpus()[gpu].address, (0..topology.gpus().len()).map(|peer| topology.link(gpu, peer)));
        let facts =
            (topology.gpu_at(address), topology.place(gpu), topology.firmware_version(gpu), topology.fabric(gpu));
        format!("{address} {facts:?} {:?}", links.collect::<Vec<_>>())
    };
    format!("{:?} {:?}", (0..topology.gpus().len()).map(gpu).collect::<Vec<_>>(), topology.nics())
}

#[rstest]
fn any_one_failing_call_changes_nothing_or_is_logged_and_leaks_nothing(#[values("0", "1")] library: &str) {
    let start = || process("fabric-4", "gpu_count: 2", &[VERBOSE[0], VERBOSE[1], (LIBRARY.0, library)]);
    let sound = start();
    let expected = everything(&discover(&sound));
    let counts = sound.process().lab().calls(0);
    for call in ringlab_fake_base::CALLS.iter().chain(ringlab_fake_amdsmi::CALLS) {
        for nth in 1..=counts.get(call.name()).copied().unwrap_or(0) {
            let os = start();
            os.process().lab().plan(Fault::new(*call, Effect::Error(None)).at(Uses::Only(nth)));
            let found = everything(&discover(&os));
            let complained = log(&os).iter().any(|line| !line.starts_with("INFO"));
            assert!(found == expected || complained, "{}#{nth} was silent", call.name());
            os.process().lab().assert_clean();
        }
    }
}
