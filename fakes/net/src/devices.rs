//! The plugin's devices.

use ringlab_fake_machine::description::{Nic as Card, NicKind};
use ringlab_net::seam::{Offload, Properties};

use crate::nic::Nic;

const SPEED_MBPS_UNKNOWN: u64 = 10_000;

/// The machine's RDMA NICs that are up, or else its other ones, or else one virtual device.
pub(crate) fn cards(nic: &Nic) -> Vec<Option<&Card>> {
    let up = || nic.process.machine().nics.iter().filter(|card| card.up);
    let rdma = up().filter(|card| card.kind != NicKind::Ethernet);
    let choices = [rdma.map(Some).collect(), up().map(Some).collect()];
    choices.into_iter().find(|cards: &Vec<_>| !cards.is_empty()).unwrap_or_else(|| vec![None])
}

pub(crate) fn describe(nic: &Nic, device: usize) -> Properties {
    let (card, traits) = (cards(nic)[device], nic.traits());
    let speed_mbps = card.map(|card| card.speed_mbps).filter(|&speed| speed != 0).unwrap_or(SPEED_MBPS_UNKNOWN);
    let mut properties = Properties::default();
    properties.name = card.map_or("virtual0", |card| &card.name).to_owned();
    properties.pci_path = card.map(|card| card.pci_path().into());
    properties.guid = device as u64;
    properties.memory = nic.memory();
    properties.force_flush = traits.force_flush;
    properties.speed_mbps = speed_mbps.try_into().unwrap_or(i32::MAX);
    properties.port = 1;
    properties.max_comms = 65_536;
    properties.max_recvs = traits.recvs_per_request.into();
    properties.offload = if traits.unpack { Offload::UNPACK } else { Offload::HOST };
    properties.members = vec![device as i32];
    properties.max_p2p_bytes = traits.message_bytes_max;
    properties
}
