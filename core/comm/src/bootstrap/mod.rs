//! How ranks find each other.
//!
//! Each rank proves itself to the root, whose address is in the unique id, and hands in its card. When all have, the
//! root sends everyone the roster, and the ranks connect in a ring. The root relays any failure until the whole ring
//! stands, so init succeeds on all ranks or on none. After that the ring relays failures, and the root is gone.

mod join;
mod root;
mod shrink;
mod split;
mod uplink;

use std::net::IpAddr;

use ringlab_base::log::Subsystem;
use ringlab_base::os::{Address, Interface};
use ringlab_base::{Context, Result, interface};

pub use root::{Root, unique_id};

use crate::coll_net::Wish;
use crate::control::{Credentials, Hub};
use crate::network::Network;
use crate::platform::Platform;
use crate::roster::{Card, host_identity, local_address};
use crate::secret::{Secret, random};
use crate::settings::Settings;

/// The most ranks in one communicator.
pub const RANKS_MAX: usize = 65_536;

/// What a rank gets ready on its own, before it knows who the others are.
pub(crate) struct Kit {
    pub(crate) settings: Settings,
    pub(crate) interface: Interface,
    pub(crate) network: Network,
    pub(crate) hub: Hub,
    card: Card,
}

impl Kit {
    /// `towards` is an address that the job is known to reach.
    fn prepare(platform: &Platform, secret: Secret, towards: IpAddr, job_rank: usize) -> Result<Self> {
        let context = platform.context();
        let settings = Settings::read(context)?;
        let interface = best_interface(context, Some(towards))?;
        let mut hub = Hub::new(context, Credentials::new(context, secret)?);
        let address = hub.listen_on(&interface)?;
        let local_name = u64::from_le_bytes(random(context)?);
        hub.listen(&local_address(local_name))?;

        let network = Network::open(platform, &settings, secret.public_number(), towards)?;
        let card = Card {
            address,
            host: host_identity(context),
            local_name,
            shares_memory: settings.shares_memory,
            job_rank,
            gpu: network.gpu.map(|gpu| platform.topology().gpus()[gpu].address.to_smi_id()),
        };
        Ok(Self { settings, interface, network, hub, card })
    }

    /// The settings on which all ranks must agree.
    fn terms(&self) -> Vec<String> {
        let networks = [format!("the network {}", self.network.name()), Wish::term(self.network.coll_net.as_ref())];
        self.settings.terms.iter().cloned().chain(networks).collect()
    }
}

fn best_interface(context: &Context, towards: Option<IpAddr>) -> Result<Interface> {
    let interface = interface::choose(context, towards)?.swap_remove(0);
    context.log().info(Subsystem::Bootstrap, format_args!("Bootstrap: using {}:{}", interface.name, interface.address));
    Ok(interface)
}

impl Hub {
    fn listen_on(&mut self, interface: &Interface) -> Result<std::net::SocketAddr> {
        match self.listen(&Address::Tcp(interface.with_port(0)))? {
            Address::Tcp(address) => Ok(address),
            Address::Local(_) => unreachable!("a TCP listener has a TCP address"),
        }
    }
}
