//! The network cards that sysfs lists.

use ringlab_amdsmi::host::HostPath;
use ringlab_base::Context;
use ringlab_base::interface::NameFilter;

use crate::{IB_DISABLE, IB_HCA, Place};

const RDMA_CLASS: &str = "/sys/class/infiniband";

/// The protocol of a network card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NicKind {
    /// RDMA over InfiniBand.
    Infiniband,
    /// RDMA over Ethernet.
    Roce,
    /// A plain network interface.
    Ethernet,
}

/// An RDMA device, or a network interface that has hardware and no RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nic {
    /// The NIC's name, such as `mlx5_0` or `eth0`.
    pub name: String,
    /// The NIC's protocol.
    pub kind: NicKind,
    /// The NIC's speed in Mb/s, if sysfs gives one.
    pub speed_mbps: Option<u64>,
    /// Whether the NIC's link is known to be up.
    pub up: bool,
    /// Where the NIC is, if it is a PCI device.
    pub place: Option<Place>,
}

/// Whether `NCCL_IB_DISABLE` and `NCCL_IB_HCA` leave a port of the RDMA device of this name.
pub fn allows_rdma(context: &Context, name: &str) -> bool {
    let list = context.text(&IB_HCA).unwrap_or_default();
    let (filter, ports) = (NameFilter::new(&list), HostPath::new(context, format!("{RDMA_CLASS}/{name}/ports")));
    let has_port = || ports.list().unwrap_or_default().iter().any(|port| filter.allows_port(name, port));
    !context.enabled(&IB_DISABLE) && if list.contains(':') { has_port() } else { filter.allows(name) }
}

pub(crate) fn discover(context: &Context) -> Vec<Nic> {
    let class = |path| {
        let folder = HostPath::new(context, path).optional();
        folder.list().unwrap_or_default().into_iter().map(move |name| (folder.join(&name), name))
    };
    let mut nics: Vec<_> = class(RDMA_CLASS).filter_map(|(folder, name)| rdma(&folder, name)).collect();
    let taken: Vec<_> = nics.iter().filter_map(|nic| Some(nic.place.as_ref()?.address)).collect();
    for (folder, name) in class("/sys/class/net").filter(|(folder, _)| folder.join("device").exists()) {
        let place = Place::of(&folder.join("device"));
        if place.as_ref().is_none_or(|place| !taken.contains(&place.address)) {
            nics.push(interface(&folder, name, place));
        }
    }
    nics
}

/// A device is described by its first active port, or else by its first.
fn rdma(folder: &HostPath<'_>, name: String) -> Option<Nic> {
    let ports = folder.join("ports");
    let numbers = ports.list().ok()?;
    let is_active = |number: &&String| {
        let state = |text: &str| text.split_once(':')?.0.parse::<u8>().ok();
        ports.join(number).join("state").parsed("a state such as `4: ACTIVE`", state) == Some(4)
    };
    let active = numbers.iter().find(is_active);
    let port = ports.join(active.or(numbers.first()).map_or("1", String::as_str));
    let kind = port.join("link_layer").parsed("InfiniBand or Ethernet", |layer| match layer {
        "InfiniBand" => Some(NicKind::Infiniband),
        "Ethernet" => Some(NicKind::Roce),
        _ => None,
    });
    Some(Nic {
        name,
        kind: kind.unwrap_or(NicKind::Infiniband),
        speed_mbps: port.join("rate").parsed("a rate such as `400 Gb/sec`", megabits).filter(|&speed| speed != 0),
        up: active.is_some(),
        place: Place::of(&folder.join("device")),
    })
}

/// Reads `2.5 Gb/sec (1X SDR)`.
fn megabits(rate: &str) -> Option<u64> {
    let (gigabits, _) = rate.split_once(" Gb/sec")?;
    let (whole, fraction) = gigabits.split_once('.').unwrap_or((gigabits, ""));
    format!("{whole}{fraction:0<3}").parse().ok().filter(|_| !whole.is_empty() && fraction.len() <= 3)
}

fn interface(folder: &HostPath<'_>, name: String, place: Option<Place>) -> Nic {
    // Some drivers never report a state, and the kernel refuses to give the speed of an interface that is down.
    let state = folder.join("operstate").text().ok();
    let speed = |text: &str| if text == "-1" { Some(0) } else { text.parse().ok() };
    let has_speed = state.as_deref() != Some("down") && !folder.join("wireless").exists();
    let speed_mbps = has_speed.then(|| folder.join("speed").parsed("a speed", speed)).flatten();
    let up = matches!(state.as_deref(), Some("up" | "unknown"));
    // Older kernels print the -1 of an unknown speed without its sign.
    let speed_mbps = speed_mbps.filter(|speed| ![0, u32::MAX.into()].contains(speed));
    Nic { name, kind: NicKind::Ethernet, speed_mbps, up, place }
}
