//! What a rank gets ready on its own, before it knows who the others are.

use std::net::IpAddr;

use ringlab_base::Result;
use ringlab_control::{Endpoint, PeerInfo, Secret};

use crate::coll_net::CollNetRequest;
use crate::network::Network;
use crate::seams::Seams;
use crate::settings::Settings;

pub(super) struct LocalResources {
    pub(super) settings: Settings,
    pub(super) network: Network,
    pub(super) endpoint: Endpoint,
    pub(super) info: PeerInfo,
}

impl LocalResources {
    /// `towards` is an address that the job is known to reach.
    pub(super) fn prepare(seams: &Seams, secret: Secret, towards: IpAddr, job_rank: usize) -> Result<Self> {
        let context = seams.context();
        let settings = Settings::read(context)?;
        let endpoint = Endpoint::open(context, secret, towards)?;
        let network = Network::open(seams, &settings, secret.public_number(), towards)?;
        let gpu = network.gpu.map(|gpu| seams.topology().gpus()[gpu].address.to_smi_id());
        let info = endpoint.peer_info(context, settings.shares_memory, job_rank, gpu);
        Ok(Self { settings, network, endpoint, info })
    }

    /// The settings on which all ranks must agree.
    pub(super) fn terms(&self) -> Vec<String> {
        let networks =
            [format!("the network {}", self.network.name()), CollNetRequest::term(self.network.coll_net.as_ref())];
        self.settings.terms.iter().cloned().chain(networks).collect()
    }
}
