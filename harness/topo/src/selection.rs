//! What the settings select for each GPU, given a plugin that offers every RDMA NIC and can register GPU memory.

use ringlab_base::interface::NameFilter;
use ringlab_net::{FORCE_FLUSH, gdr};
use ringlab_topo::{Direction, NetDevice, Network, Nic, NicKind, allows_rdma};
use serde::Serialize;

use crate::Discovery;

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
    /// Whether a flag from the NIC takes the place of that flush, if the provider can write one.
    pub gdr_flush_flag: bool,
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
                true => self.runtime_info_of(gpu).map(|it| it.needs_flush),
            };
            Selection {
                device,
                nic: nic.map(|nic| nics[nic].name.clone()),
                gdr_send: gdr(Direction::Send),
                gdr_receive: gdr(Direction::Receive),
                gdr_flush,
                gdr_flush_flag: gdr_flush == Some(true)
                    && self
                        .runtime_info_of(gpu)
                        .is_some_and(|it| gdr::wants_flush_flag(&self.context, &it.architecture)),
                proxy: peers().find(|peer| Some(peer.1) == proxy).map(|peer| peer.0),
                p2p: reached.map(|peer| peer.0).collect(),
            }
        };
        shown.iter().map(select).collect()
    }
}
