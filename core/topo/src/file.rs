//! `NCCL_TOPO_FILE`: what a machine's maker says of it, where a virtual machine's sysfs shows a flat bus.
//!
//! The file adds no device and hides none. It only moves the devices that are found, and overrides what is known about
//! them.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use ringlab_base::log::Subsystem;
use ringlab_base::params::Param;
use ringlab_base::pci::PciAddress;
use ringlab_base::{Context, Error, ErrorKind, Result};
use roxmltree::{Document, Node};

use crate::Place;

/// Names the file.
pub const FILE: Param = Param::text("NCCL_TOPO_FILE", "An XML file that says where GPUs and NICs are");
const DEFAULT_PATH: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";
const FILE_BYTES_MAX: usize = 1_048_576;
/// The parser recurses for each level.
const DEPTH_MAX: usize = 64;
/// The class of a switch that joins GPUs.
const NVSWITCH: &str = "0x068000";

#[derive(Default)]
pub(crate) struct File {
    places: BTreeMap<PciAddress, Place>,
    pub(crate) gpus: BTreeMap<PciAddress, GpuEntry>,
    pub(crate) nets: BTreeMap<String, NetEntry>,
}

#[derive(Default)]
pub(crate) struct GpuEntry {
    pub(crate) bars_gdr: bool,
    /// How many links lead to each GPU, or with no address to the switches. If there are none, they are detected.
    pub(crate) links: BTreeMap<Option<PciAddress>, u64>,
}

pub(crate) struct NetEntry {
    pub(crate) address: Option<PciAddress>,
    pub(crate) speed_mbps: Option<u64>,
    pub(crate) bars_gdr: bool,
}

/// Refuses a file that `NCCL_TOPO_FILE` names and that is no topology.
pub fn check_file(context: &Context) -> Result<()> {
    context.text(&FILE).map_or(Ok(()), |_| File::read(context).map(drop))
}

impl File {
    /// A file that cannot be opened says nothing, as in NCCL.
    pub(crate) fn read(context: &Context) -> Result<Self> {
        let named = context.text(&FILE);
        let path = named.as_deref().unwrap_or(DEFAULT_PATH);
        let refuse = |why: String| Error::new(ErrorKind::InvalidUsage, format_args!("{}={path}: {why}", FILE.name()));
        match context.os().files.read(Path::new(path), FILE_BYTES_MAX) {
            Ok(bytes) => {
                context.log().info(Subsystem::Graph, format_args!("Loading topology file {path}"));
                Self::parse(ringlab_text::decode(&bytes).0.trim()).map_err(refuse)
            }
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(refuse(error.to_string())),
            Err(error) => {
                named.inspect(|path| context.log().error(format_args!("{}={path} is not read: {error}", FILE.name())));
                Ok(Self::default())
            }
        }
    }

    /// Where the file puts a device.
    pub(crate) fn place(&self, address: PciAddress) -> Option<Place> {
        self.places.get(&address).cloned()
    }

    /// A place from sysfs, moved with the device itself or else with the nearest switch above it that the file has.
    pub(crate) fn amend(&self, found: Place) -> Place {
        let moved = |(depth, switch): (usize, &PciAddress)| {
            let mut place = self.place(*switch)?;
            place.upstream.extend(&found.upstream[depth..]);
            Some(Place { address: found.address, ..place })
        };
        self.place(found.address).or_else(|| found.upstream.iter().enumerate().rev().find_map(moved)).unwrap_or(found)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut file = Self::default();
        if text.is_empty() {
            return Ok(file);
        }
        if depth(text) > DEPTH_MAX {
            return Err(format!("its elements are nested more than {DEPTH_MAX} deep"));
        }
        let document = Document::parse(text).map_err(|error| error.to_string())?;
        let system = Some(document.root_element()).filter(|root| root.has_tag_name("system"));
        let system = system.ok_or("its outermost element is not <system>")?;
        // NCCL writes version 1, and RCCL version 2.
        required(system, "version", "1 or 2", |text| integer(text).filter(|version| [1, 2].contains(version)))?;
        for cpu in children(system, "cpu") {
            let numa = required(cpu, "numaid", "a number", integer)?.try_into().unwrap_or(0);
            file.add_below(cpu, None, &[], numa)?;
        }
        Ok(file)
    }

    /// `upstream` is what lies above the children. As in sysfs, a switch counts as two bridges: its port above, and
    /// itself.
    fn add_below(
        &mut self,
        node: Node<'_, '_>,
        own: Option<PciAddress>,
        upstream: &[PciAddress],
        numa: usize,
    ) -> Result<(), String> {
        for pci in children(node, "pci") {
            let address = required(pci, "busid", "a PCI address", |text| text.parse().ok())?;
            let place = Place { address, upstream: [upstream, &[address]].concat(), numa: Some(numa) };
            self.add_below(pci, Some(address), &[&place.upstream[..], &[address]].concat(), numa)?;
            self.places.entry(address).or_insert(place);
        }
        for (gpu, address) in children(node, "gpu").zip(own) {
            self.gpus.insert(address, GpuEntry { bars_gdr: bars_gdr(gpu)?, links: links(gpu)? });
        }
        for net in children(node, "nic").flat_map(|nic| children(nic, "net")) {
            let name = required(net, "name", "a name", |text| Some(text.to_owned()))?;
            // NCCL takes a speed that is not above 0 for 10 Gb/s.
            let speed_mbps = optional(net, "speed")?.map(|speed| if speed > 0 { speed as u64 } else { 10_000 });
            self.nets.insert(name, NetEntry { address: own, speed_mbps, bars_gdr: bars_gdr(net)? });
        }
        Ok(())
    }
}

fn links(gpu: Node<'_, '_>) -> Result<BTreeMap<Option<PciAddress>, u64>, String> {
    let mut links = BTreeMap::new();
    for link in children(gpu, "xgmi").chain(children(gpu, "nvlink")) {
        let target = (link.attribute("tclass") != Some(NVSWITCH))
            .then(|| required(link, "target", "a PCI address", |text| text.parse().ok()))
            .transpose()?;
        let count = required(link, "count", "a count", |text| u32::try_from(integer(text)?).ok())?;
        *links.entry(target).or_default() += u64::from(count);
    }
    Ok(links)
}

fn bars_gdr(node: Node<'_, '_>) -> Result<bool, String> {
    Ok(optional(node, "gdr")? == Some(0))
}

fn children<'a, 'b>(node: Node<'a, 'b>, name: &'static str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(move |child| child.has_tag_name(name))
}

fn optional(node: Node<'_, '_>, attribute: &str) -> Result<Option<i64>, String> {
    node.attribute(attribute).map(|_| required(node, attribute, "a number", integer)).transpose()
}

fn required<T>(
    node: Node<'_, '_>,
    attribute: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, String> {
    node.attribute(attribute).and_then(parse).ok_or_else(|| {
        let (line, element) = (node.document().text_pos_at(node.range().start).row, node.tag_name().name());
        format!("line {line}: the {attribute} of <{element}> must be {expected}")
    })
}

fn integer(text: &str) -> Option<i64> {
    text.trim().strip_prefix("0x").map_or_else(|| text.trim().parse(), |digits| i64::from_str_radix(digits, 16)).ok()
}

/// An upper bound on how deep the elements are nested.
fn depth(text: &str) -> usize {
    let depths = text.split('<').skip(1).scan(0usize, |depth, tag| {
        let is_open = !tag.starts_with(['/', '!', '?']) && tag.split('>').next().is_some_and(|tag| !tag.ends_with('/'));
        *depth = (*depth + usize::from(is_open)).saturating_sub(tag.starts_with('/').into());
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
