//! A machine from the topology XML of RCCL or NCCL: a dump, a model of `topo_expl`, or a cloud's `NCCL_TOPO_FILE`.
//!
//! The file says where the devices are and how they are linked. The rest, such as a GPU's memory, has defaults.

mod bus;
mod devices;
mod element;

use std::collections::BTreeSet;
use std::path::Path;

use ringlab_input::Invalid;
use roxmltree::Document;

use self::bus::Bus;
use self::element::Element;
use super::{Cpu, Machine, NUMA_NODES_MAX, NumaNode};

/// The parser recurses for each level.
const DEPTH_MAX: usize = 64;
/// The hardware threads of a NUMA node whose own are not known.
const CPUS_PER_NODE: usize = 8;

/// Reads the text of a topology file. Errors name `origin`, which also names the machine.
pub(super) fn read(text: &str, origin: &str) -> Result<Machine, Invalid> {
    let name = Path::new(origin).file_stem().unwrap_or_default().to_string_lossy();
    check_depth(text)
        .and_then(|()| Document::parse(text).map_err(Invalid::new))
        .and_then(|document| machine(Element::root(&document), &name))
        .map_err(|error| error.in_file(origin))
}

fn check_depth(text: &str) -> Result<(), Invalid> {
    let mut depth = 0usize;
    for tag in text.split('<').skip(1).map(str::trim_end) {
        match tag.chars().next() {
            Some('/') => depth = depth.saturating_sub(1),
            Some('!' | '?') => {}
            _ => depth += usize::from(!tag.ends_with("/>")),
        }
        if depth > DEPTH_MAX {
            return Err(Invalid::new(format!("its elements are nested more than {DEPTH_MAX} deep")));
        }
    }
    Ok(())
}

fn machine(system: Element<'_>, name: &str) -> Result<Machine, Invalid> {
    if system.name() != "system" {
        return Err(system.refuse("a topology file starts with <system>"));
    }
    // NCCL writes version 1, and RCCL version 2.
    system.required("version", "1 or 2", |text| ["1", "2"].contains(&text).then_some(()))?;
    let cpus = cpus(system)?;
    let bus = Bus::read(&cpus)?;
    let (gpus, nics) = (devices::gpus(&bus.gpus)?, devices::nics(&bus.nics)?);

    let mut machine = Machine::bare();
    machine.name = name.into();
    machine.summary = "Read from a topology file".into();
    if cpus.iter().any(|(_, cpu)| cpu.text("vendor") == Some("GenuineIntel")) {
        machine.cpu = Cpu { name: "Intel Xeon Processor".into(), vendor: "GenuineIntel".into() };
    }
    machine.numa_nodes = numa_nodes(&cpus)?;
    machine.links = devices::links(&gpus)?;
    machine.switches = bus.switches;
    let (gpu_elements, nic_elements): (Vec<_>, Vec<_>);
    (gpu_elements, machine.gpus) = gpus.into_iter().unzip();
    (nic_elements, machine.nics) = nics.into_iter().unzip();

    // The fake network has one answer for the whole machine.
    let bars_gdr = |all: &[Element<'_>]| !all.is_empty() && all.iter().all(|one| one.text("gdr") == Some("0"));
    if bars_gdr(&gpu_elements) || bars_gdr(&nic_elements) {
        (machine.network.net.gpu_memory, machine.network.net.dma_buf) = (false, false);
    }
    machine.network.coll_net.present = nic_elements.iter().any(|net| net.text("coll") == Some("1"));

    machine.validate().map_err(|error| match (error.section, error.index) {
        ("gpus", Some(index)) => gpu_elements[index].refuse(error.invalid()),
        ("nics", Some(index)) => nic_elements[index].refuse(error.invalid()),
        _ => error.invalid(),
    })?;
    Ok(machine)
}

/// Each `<cpu>`, with its NUMA node.
fn cpus(system: Element<'_>) -> Result<Vec<(usize, Element<'_>)>, Invalid> {
    let first = system.children("cpu").next().ok_or_else(|| system.refuse("<system> has no <cpu>"))?;
    let expected = format!("from -1 to {}", NUMA_NODES_MAX - 1);
    // NCCL writes -1 where the kernel knows no node.
    let node = |text: &str| if text == "-1" { Some(0) } else { text.parse().ok().filter(|&id| id < NUMA_NODES_MAX) };
    let numbered = system.children("cpu").map(|cpu| {
        if cpu.text("host_hash") != first.text("host_hash") {
            return Err(cpu.refuse("this <cpu> has another host_hash, and a machine is one host"));
        }
        Ok((cpu.required("numaid", &expected, node)?, cpu))
    });
    numbered.collect()
}

/// The file leaves out the nodes that have no device, and some files give every node the same affinity. Such nodes get
/// CPUs that no other has.
fn numa_nodes(cpus: &[(usize, Element<'_>)]) -> Result<Vec<NumaNode>, Invalid> {
    let mut nodes = vec![BTreeSet::new(); cpus.iter().map(|(id, _)| id + 1).max().unwrap_or(1)];
    let mut taken = BTreeSet::new();
    for &(id, cpu) in cpus {
        let own = cpu.optional("affinity", "a mask in hex, such as 00000000,ffffffff", mask)?.unwrap_or_default();
        if own.is_disjoint(&taken) {
            taken.extend(&own);
            nodes[id].extend(own);
        }
    }
    let mut free = (0..).filter(|cpu| !taken.contains(cpu));
    for node in nodes.iter_mut().filter(|node| node.is_empty()) {
        node.extend(free.by_ref().take(CPUS_PER_NODE));
    }
    Ok(nodes.iter().map(|cpus| NumaNode { cpus: list(cpus), ..NumaNode::default() }).collect())
}

/// The bits that are set in a mask as sysfs writes it, the highest digit first.
fn mask(text: &str) -> Option<BTreeSet<usize>> {
    let mut cpus = BTreeSet::new();
    for (place, digit) in text.chars().rev().filter(|&digit| digit != ',').enumerate() {
        let bits = digit.to_digit(16)?;
        cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| place * 4 + bit));
    }
    Some(cpus)
}

/// As in `0-15,64-79`.
fn list(cpus: &BTreeSet<usize>) -> String {
    let cpus: Vec<_> = cpus.iter().copied().collect();
    let ranges = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| format!("{}-{}", run[0], run[run.len() - 1]));
    ranges.collect::<Vec<_>>().join(",")
}
