//! The plugin's devices.

use ringlab_fake_machine::description::{Nic, NicKind};
use ringlab_net::seam::{Offload, Properties};

use crate::env::PluginEnv;

const SPEED_MBPS_UNKNOWN: u64 = 10_000;

/// The plugin's devices: the machine's RDMA NICs that are up, or else any NICs that are up, or else one virtual device
/// (`None`).
pub(crate) fn nics(env: &PluginEnv) -> Vec<Option<&Nic>> {
    let up = || env.process.machine().nics.iter().filter(|nic| nic.up);
    let rdma = up().filter(|nic| nic.kind != NicKind::Ethernet);
    let choices = [rdma.map(Some).collect(), up().map(Some).collect()];
    choices.into_iter().find(|nics: &Vec<_>| !nics.is_empty()).unwrap_or_else(|| vec![None])
}

pub(crate) fn describe(env: &PluginEnv, device: usize) -> Properties {
    let (nic, traits) = (nics(env)[device], env.traits());
    let speed_mbps = nic.map(|nic| nic.speed_mbps).filter(|&speed| speed != 0).unwrap_or(SPEED_MBPS_UNKNOWN);
    let mut properties = Properties::default();
    properties.name = nic.map_or("virtual0", |nic| &nic.name).to_owned();
    properties.pci_path = nic.map(|nic| nic.pci_path().into());
    properties.guid = device as u64;
    properties.memory = env.memory();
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
