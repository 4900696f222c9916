//! What the settings select for each GPU, given a plugin that offers every RDMA NIC and can register GPU memory.

use ringlab_base::interface::NameFilter;
use ringlab_base::params::Param;
use ringlab_topo::{Direction, NetDevice, Network, Nic, NicKind, allows_rdma};
use serde::Serialize;

use crate::Discovery;

/// The net transport keeps its own declaration of this parameter private.
const FORCE_FLUSH: Param = Param::integer("NCCL_NET_FORCE_FLUSH", 0, "1 flushes every receive under GDR");

/// The paths that one GPU's data would take.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Selection {
    /// The GPU's `device`.
    pub device: usize,
    /// The name of the GPU's NIC.
    pub nic: Option<String>,
    /// Whether the NIC reads the GPU's memory directly.
    pub gdr_send: bool,
    /// Whether the NIC writes the GPU's memory directly.
    pub gdr_receive: bool,
    /// Whether each receive under GDR is flushed before the GPU reads it, or `None` if there is no runtime to ask.
    pub gdr_flush: Option<bool>,
    /// The `device` through which the GPU sends (PXN).
    pub proxy: Option<usize>,
    /// The devices whose memory the settings let the GPU write.
    pub p2p: Vec<usize>,
}

impl Discovery {
    /// Whether the settings let a NIC be used.
    pub(crate) fn allows(&self, nic: &Nic) -> bool {
        match nic.kind {
            NicKind::Ethernet => {
                NameFilter::new(self.context.sources().raw("NCCL_SOCKET_IFNAME").unwrap_or_default().trim())
                    .allows(&nic.name)
            }
            _ => allows_rdma(&self.context, &nic.name),
        }
    }

    /// `shown` holds each device with its GPU. Plain interfaces count only where no RDMA NIC does.
    pub(crate) fn selections(&self, shown: &[(usize, usize)]) -> Vec<Selection> {
        let usable = self.topology.nics().iter().filter(|nic| nic.up && self.allows(nic));
        let (plain, rdma): (Vec<_>, Vec<_>) = usable.partition(|nic| nic.kind == NicKind::Ethernet);
        let nics = if rdma.is_empty() { plain } else { rdma };
        let offered = nics.iter().map(|nic| {
            let pci_path = nic.place.as_ref().map(|place| format!("/sys/bus/pci/devices/{}", place.address).into());
            let (speed_mbps, gpu_memory) = (nic.speed_mbps.unwrap_or(0), nic.kind != NicKind::Ethernet);
            self.topology.amend(&nic.name, NetDevice { pci_path, speed_mbps, gpu_memory })
        });
        let network = Network::new(self.topology.clone(), offered);
        let has_p2p =
            self.context.sources().raw("NCCL_P2P_DISABLE").is_none_or(|text| ["", "0"].contains(&text.trim()));
        let select = |&(device, gpu): &(usize, usize)| {
            let nic = network.nic_for(gpu, 0);
            let gdr = |direction| nic.is_some_and(|nic| network.gdr(gpu, nic, direction));
            let peers = || shown.iter().filter(|peer| peer.1 != gpu);
            let proxy = nic.and_then(|nic| network.proxy_for(gpu, nic, peers().map(|peer| peer.1)));
            let reached = peers().filter(|peer| has_p2p && self.topology.allows_p2p(Some((gpu, peer.1))));
            let gdr_flush = match gdr(Direction::Receive) {
                false => Some(false),
                true if self.context.enabled(&FORCE_FLUSH) => Some(true),
                true => self.needs_flush(gpu),
            };
            Selection {
                device,
                nic: nic.map(|nic| nics[nic].name.clone()),
                gdr_send: gdr(Direction::Send),
                gdr_receive: gdr(Direction::Receive),
                gdr_flush,
                proxy: peers().find(|peer| Some(peer.1) == proxy).map(|peer| peer.0),
                p2p: reached.map(|peer| peer.0).collect(),
            }
        };
        shown.iter().map(select).collect()
    }
}
