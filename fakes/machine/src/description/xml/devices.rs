//! The GPUs, NICs and links of a topology file. Each device comes with the element that says most about it.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_input::Invalid;

use super::bus::Slot;
use super::element::Element;
use crate::description::check::at_most;
use crate::description::{GPUS_MAX, Gpu, LinkRule, Machine, Nic, NicKind};

/// The class of a switch that joins GPUs.
const NVSWITCH: u32 = 0x06_8000;

/// In the order of the runtime.
pub(super) fn gpus<'a>(slots: &[Slot<'a>]) -> Result<Vec<(Element<'a>, Gpu)>, Invalid> {
    at_most("gpus", slots.len(), GPUS_MAX).map_err(|error| error.invalid())?;
    let presets = Machine::preset_names().map(Machine::load).collect::<Result<Vec<_>, _>>()?;
    let known: Vec<_> = presets.iter().filter(|preset| !preset.invented).flat_map(|one| one.gpus.first()).collect();
    let gpus = slots.iter().map(|slot| {
        let element = slot.pci.children("gpu").next().unwrap_or(slot.pci);
        let mut gpu = model(slot.pci, element, &known)?;
        (gpu.bdf, gpu.upstream, gpu.numa) = (slot.address, slot.upstream.clone(), slot.numa);
        set_pcie(slot.pci, &mut gpu.pcie_generation, &mut gpu.pcie_width)?;
        Ok((element, gpu))
    });
    by_number(gpus.collect::<Result<_, Invalid>>()?)
}

/// What the file does not say is taken from a known GPU with the same id, or else with the same target.
fn model(pci: Element<'_>, element: Element<'_>, known: &[&Gpu]) -> Result<Gpu, Invalid> {
    let is_amd = pci.number::<u16>("vendor")?.is_none_or(|vendor| vendor == Gpu::VENDOR_ID);
    let device_id = pci.number::<u16>("device")?.filter(|_| is_amd);
    let same_id = known.iter().copied().find(|gpu| Some(gpu.device_id) == device_id);
    let Some(gcn) = element.text("gcn") else { return Ok(same_id.cloned().unwrap_or_default()) };
    // Older files have HIP's `gcnArch`, which is a number.
    let architecture = match gcn.split(':').next().unwrap_or(gcn) {
        "910" => "gfx90a".to_owned(),
        name => format!("gfx{}", name.trim_start_matches("gfx")),
    };
    let mut gpu = same_id.cloned().unwrap_or_else(|| {
        let same_target = known.iter().copied().find(|gpu| gpu.architecture == architecture);
        Gpu { name: format!("AMD {architecture}"), ..same_target.cloned().unwrap_or_else(|| plain(&architecture)) }
    });
    gpu.architecture = architecture;
    gpu.device_id = device_id.unwrap_or(gpu.device_id);
    gpu.subsystem_id = pci.number("subsystem_device")?.unwrap_or(gpu.subsystem_id);
    gpu.class = pci.number("class")?.unwrap_or(gpu.class);
    // RCCL keeps the compute units in the attribute where NCCL has the compute capability.
    gpu.compute_units = element.number("sm")?.unwrap_or(gpu.compute_units);
    Ok(gpu)
}

/// A GPU of one die, with no partitions.
fn plain(architecture: &str) -> Gpu {
    let mut gpu = Gpu { architecture: architecture.into(), dies: 1, memory: 32 << 30, ..Gpu::default() };
    (gpu.device_id, gpu.subsystem_id) = (0, 0);
    (gpu.compute_partition, gpu.memory_partition) = Default::default();
    if gpu.gfx_version().is_some_and(|[major, ..]| major >= 10) {
        (gpu.wavefront, gpu.features) = (32, String::new());
    }
    gpu
}

/// One for each `<net>`, in the order of the net plugin.
pub(super) fn nics<'a>(slots: &[Slot<'a>]) -> Result<Vec<(Element<'a>, Nic)>, Invalid> {
    let mut nics = Vec::new();
    for slot in slots {
        let nets: Vec<_> = slot.pci.descendants("net").collect();
        for &net in if nets.is_empty() { std::slice::from_ref(&slot.pci) } else { &nets } {
            let name = net.text("name").map_or_else(|| format!("nic{}", nics.len()), str::to_owned);
            let mut nic = Nic { name, bdf: slot.address, upstream: slot.upstream.clone(), ..Nic::default() };
            nic.numa = slot.numa;
            // The ports of an RDMA device count from 1, and the socket transport reports port 0.
            nic.kind = match (slot.pci.number::<u32>("class")?, net.number::<i32>("port")?) {
                (Some(0x02_0700), _) => NicKind::Infiniband,
                (_, Some(1..)) => NicKind::Roce,
                _ => NicKind::Ethernet,
            };
            nic.speed_mbps = net.number::<i64>("speed")?.map_or(nic.speed_mbps, |speed| speed.try_into().unwrap_or(0));
            nic.vendor_id = slot.pci.number("vendor")?.unwrap_or(nic.vendor_id);
            nic.device_id = slot.pci.number("device")?.unwrap_or(nic.device_id);
            set_pcie(slot.pci, &mut nic.pcie_generation, &mut nic.pcie_width)?;
            nics.push((net, nic));
        }
    }
    by_number(nics)
}

/// Sorts by `dev`. Devices without it come last, in the order of the file.
fn by_number<T>(devices: Vec<(Element<'_>, T)>) -> Result<Vec<(Element<'_>, T)>, Invalid> {
    let numbered = devices.into_iter().map(|device| Ok((device.0.number("dev")?.unwrap_or(i32::MAX), device)));
    let mut numbered = numbered.collect::<Result<Vec<_>, Invalid>>()?;
    numbered.sort_by_key(|&(number, _)| number);
    Ok(numbered.into_iter().map(|(_, device)| device).collect())
}

/// A virtual machine's kernel reports an unknown speed and a width of 0, which leave the defaults.
fn set_pcie(pci: Element<'_>, generation: &mut u8, width: &mut u8) -> Result<(), Invalid> {
    let rate = pci.text("link_speed").and_then(|text| text.split(' ').next()).map(|rate| rate.trim_end_matches(".0"));
    let found = ["2.5", "5", "8", "16", "32", "64"].into_iter().zip(1..).find(|&(known, _)| Some(known) == rate);
    *generation = found.map_or(*generation, |(_, generation)| generation);
    *width = pci.number("link_width")?.filter(|lanes| (1..=32).contains(lanes)).unwrap_or(*width);
    Ok(())
}

/// The file lists direct links only. GPUs that reach each other through others are in one hive, with no link of their
/// own. A link to a GPU that the file does not have is left out, as in NCCL.
pub(super) fn links(gpus: &[(Element<'_>, Gpu)]) -> Result<Vec<LinkRule>, Invalid> {
    let (mut direct, mut switched) = (BTreeMap::new(), BTreeMap::new());
    for (from, (element, _)) in gpus.iter().enumerate() {
        for link in element.children("xgmi").chain(element.children("nvlink")) {
            let count = u64::from(link.number::<u16>("count")?.unwrap_or(1));
            if link.number("tclass")? == Some(NVSWITCH) {
                *switched.entry(from).or_insert(0) += count;
                continue;
            }
            let target = link.address("target")?;
            if let Some(to) = gpus.iter().position(|(_, gpu)| gpu.bdf == target).filter(|&to| to != from && count > 0) {
                direct.insert([from.min(to), from.max(to)], count);
            }
        }
    }
    let rule = |among, count: u64| {
        let one = LinkRule::default();
        LinkRule { among: Some(among), bandwidth_max: one.bandwidth_min * count, ..one }
    };
    let indirect = |hive| LinkRule { weight: 30, bandwidth_min: 0, ..rule(hive, 0) };
    let mut rules: Vec<_> = hives(direct.keys()).map(indirect).collect();
    let narrowest = switched.values().copied().min().filter(|&count| count > 0);
    rules.extend(narrowest.map(|count| rule(switched.into_keys().collect(), count)));
    rules.extend(direct.into_iter().map(|(pair, count)| rule(pair.into(), count)));
    Ok(rules)
}

/// The sets of GPUs that the pairs connect.
fn hives<'a>(pairs: impl Iterator<Item = &'a [usize; 2]>) -> impl Iterator<Item = Vec<usize>> {
    let mut hives: Vec<BTreeSet<usize>> = Vec::new();
    for pair in pairs {
        let joined = hives.extract_if(.., |hive| pair.iter().any(|gpu| hive.contains(gpu))).flatten();
        let hive = joined.chain(*pair).collect();
        hives.push(hive);
    }
    hives.into_iter().map(Vec::from_iter)
}
