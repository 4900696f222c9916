//! The backend that reads the amdgpu driver's files.

use std::collections::BTreeMap;
use std::io;
use std::sync::OnceLock;

use ringlab_base::pci::PciAddress;
use ringlab_base::{Context, Error, ErrorKind, Result};

use crate::backend::Backend;
use crate::host::{HostPath, decimal};
use crate::{Device, Fabric, Link, LinkKind};

pub(crate) const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const DRM: &str = "/sys/class/drm";
const RENDER_NODES: &str = "/dev/dri";
const AMD: u32 = 0x1002;
/// The weights of XGMI links that count as direct: within a package, between packages, and between their partitions.
const DIRECT_WEIGHTS: [u64; 3] = [13, 15, 41];
/// What joins two GPUs between which the driver records no link.
const THROUGH_CPU: Link = Link { kind: LinkKind::Pcie, weight: 40, ..Link::UNKNOWN };

pub(crate) struct Sysfs {
    context: Context,
    devices: Vec<Device>,
    /// For each device, its links to all of them.
    links: Vec<OnceLock<Vec<Link>>>,
    cards: DrmCards,
}

impl Sysfs {
    pub(crate) fn open(context: &Context) -> Result<Self> {
        // With no driver there is no GPU, and nothing to warn of.
        let root = HostPath::new(context, NODES);
        let has_driver = HostPath::new(context, "/dev/kfd").exists();
        let root = if has_driver { root } else { root.optional() };
        let names = match root.list() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| Error::new(ErrorKind::Internal, format_args!("{NODES}: {error}")))?,
        };
        // A copy of a machine's files has no device nodes, and says nothing of which could be opened.
        let has_nodes = has_driver || HostPath::new(context, RENDER_NODES).exists();
        let render_nodes = has_nodes.then(|| HostPath::new(context, RENDER_NODES));
        let read = |name: &String| read_node(&root.join(name), name, render_nodes.as_ref());
        let mut devices: Vec<_> = names.iter().filter_map(read).collect();
        devices.iter_mut().enumerate().for_each(|(index, device)| device.runtime_index = index);
        sort_by_package(&mut devices, |device| (device.address, device.unique_id));
        let links = devices.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { context: context.clone(), devices, links, cards: DrmCards::new(context) })
    }

    fn read_links(&self, from: &Device) -> Vec<Link> {
        let node = HostPath::new(&self.context, from.kfd_folder().unwrap_or_default());
        let read = |folder: HostPath<'_>| {
            let names = folder.list()?;
            io::Result::Ok(
                names.iter().map(|name| read_link(&folder.join(name).join("properties"))).collect::<Vec<_>>(),
            )
        };
        let Ok(direct) = read(node.join("io_links")) else { return vec![Link::UNKNOWN; self.devices.len()] };
        // Newer kernels list the links that lead through a CPU in a separate folder.
        let indirect = node.join("p2p_links");
        let links = [indirect.exists().then(|| read(indirect).ok()).flatten().unwrap_or_default(), direct].concat();
        // A file that does not say where it leads may be that of any peer.
        let unrecorded = if links.contains(&None) { Link::UNKNOWN } else { THROUGH_CPU };
        let by_node: BTreeMap<_, _> = links.into_iter().flatten().collect();
        self.devices.iter().map(|to| *to.node.and_then(|node| by_node.get(&node)).unwrap_or(&unrecorded)).collect()
    }
}

/// Sorts GPUs by address, but with the partitions of a package together. `key` gives a GPU's address and unique id.
pub fn sort_by_package<T>(gpus: &mut [T], key: impl Fn(&T) -> (PciAddress, u64)) {
    gpus.sort_by_key(&key);
    let mut lowest = BTreeMap::new();
    gpus.sort_by_cached_key(|gpu| match key(gpu) {
        (address, 0) => address,
        (address, unique_id) => *lowest.entry(unique_id).or_insert(address),
    });
}

/// A node of the driver's, unless it is a CPU, or a GPU that the runtime would pass over.
fn read_node(folder: &HostPath<'_>, name: &str, render_nodes: Option<&HostPath<'_>>) -> Option<Device> {
    let node = folder.parse_or_warn(name, "a node's number as the name", decimal)?;
    // A refusal to read this file is how the kernel says that a container may not use the GPU. Dumps often leave it
    // out.
    let id_file = folder.join("gpu_id").optional();
    let has_id = match id_file.text() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => false,
        text => id_file
            .parse_or_warn(&text.ok()?, "a number in range", decimal::<u64>)
            .filter(|&id| id != 0)
            .map(|_| true)?,
    };
    let properties = folder.join("properties").properties()?;
    if !has_id {
        properties.number::<u32>("simd_count").filter(|&count| count > 0)?;
    }
    properties.number::<u32>("vendor_id").filter(|&vendor| vendor == AMD)?;
    if let Some((folder, minor)) = render_nodes.zip(properties.optional_number::<u32>("drm_render_minor")) {
        folder.join(format!("renderD{minor}")).is_usable().then_some(())?;
    }
    // Older kernels have no line for the domain or the id.
    let (domain, location): (u32, u32) = (properties.number_or("domain", 0)?, properties.number("location_id")?);
    let address = PciAddress::from_smi_id((u64::from(domain) << 32) + u64::from(location));
    Some(Device { address, runtime_index: 0, unique_id: properties.number_or("unique_id", 0)?, node: Some(node) })
}

/// The node that a link leads to, and the link.
fn read_link(file: &HostPath<'_>) -> Option<(u32, Link)> {
    let properties = file.properties()?;
    let details = || {
        let kind = match properties.number::<u64>("type")? {
            2 => LinkKind::Pcie,
            11 => LinkKind::Xgmi,
            _ => LinkKind::Unknown,
        };
        let bandwidth = (properties.number("min_bandwidth")?, properties.number("max_bandwidth")?);
        let link = Link { kind, weight: properties.number("weight")?, bandwidth, ..Link::UNKNOWN };
        let direct = kind == LinkKind::Xgmi && DIRECT_WEIGHTS.contains(&link.weight);
        Some(if direct { Link { hops: 1, ..link.counted() } } else { link })
    };
    Some((properties.number("node_to")?, details().unwrap_or(Link::UNKNOWN)))
}

impl Backend for Sysfs {
    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn link(&self, from: usize, to: usize) -> Result<Link> {
        Ok(self.links[from].get_or_init(|| self.read_links(&self.devices[from]))[to])
    }

    fn firmware_version(&self, index: usize) -> Result<u64> {
        let card = self.cards.find(self.devices[index].address);
        Ok(card.and_then(|card| card.join("fw_version/mec_fw_version").hex()).unwrap_or(0))
    }

    fn fabrics(&self) -> Vec<Option<Fabric>> {
        self.cards.fabrics(&self.devices)
    }
}

/// The DRM cards, by address.
pub(crate) struct DrmCards {
    context: Context,
    names: OnceLock<BTreeMap<PciAddress, String>>,
}

impl DrmCards {
    pub(crate) fn new(context: &Context) -> Self {
        Self { context: context.clone(), names: OnceLock::new() }
    }

    pub(crate) fn fabrics(&self, devices: &[Device]) -> Vec<Option<Fabric>> {
        devices.iter().map(|device| Fabric::read(&self.find(device.address)?.join("ualink"))).collect()
    }

    /// The folder of a GPU's PCI device. A partition that is not on the bus gets its package's.
    fn find(&self, address: PciAddress) -> Option<HostPath<'_>> {
        let drm = HostPath::new(&self.context, DRM);
        let names = self.names.get_or_init(|| {
            let is_card = |name: &String| name.strip_prefix("card").and_then(decimal::<u32>).is_some();
            let cards = drm.list().unwrap_or_default().into_iter().filter(is_card);
            cards.filter_map(|name| Some((slot(&drm.join(&name).join("device/uevent"))?, name))).collect()
        });
        let name = names.get(&address).or(names.get(&address.first_function())).or_else(|| {
            drm.warn(format_args!("no card is at {address}"));
            None
        })?;
        Some(drm.join(name).join("device"))
    }
}

/// A card's PCI slot. The cards of partitions and of plain displays have no slot.
fn slot(uevent: &HostPath<'_>) -> Option<PciAddress> {
    let text = uevent.text().ok()?;
    let slot = text.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME="))?;
    uevent.parse_or_warn(slot, "a PCI address", |slot| slot.parse().ok())
}
