//! A rank's listening sockets, which it opens before it knows who the other ranks are.

use std::net::{IpAddr, SocketAddr};

use ringlab_base::log::Subsystem;
use ringlab_base::os::{Address, Interface};
use ringlab_base::{Context, Result, interface};

use crate::peers::{PeerInfo, host_identity, local_address};
use crate::secret::{Secret, random};
use crate::socket::{Credentials, SocketSet};

/// Where a rank listens: over TCP for other hosts, and on an abstract Unix socket for its own.
pub struct Endpoint {
    pub(crate) interface: Interface,
    pub(crate) sockets: SocketSet,
    address: SocketAddr,
    local_name: u64,
}

impl Endpoint {
    /// Listens for ranks that hold `secret`. `towards` is an address that the job is known to reach.
    pub fn open(context: &Context, secret: Secret, towards: IpAddr) -> Result<Self> {
        let interface = best_interface(context, Some(towards))?;
        let mut sockets = SocketSet::new(context, Credentials::new(context, secret)?);
        let address = listen_on(&mut sockets, &interface)?;
        let local_name = u64::from_le_bytes(random(context)?);
        sockets.listen(&local_address(local_name))?;
        Ok(Self { interface, sockets, address, local_name })
    }

    /// What the other ranks need to know of this one. The arguments are fields of [`PeerInfo`].
    pub fn peer_info(&self, context: &Context, shares_memory: bool, job_rank: usize, gpu: Option<u64>) -> PeerInfo {
        let Self { address, local_name, .. } = *self;
        PeerInfo { address, host: host_identity(context), local_name, shares_memory, job_rank, gpu }
    }

    /// An address as it is reached through this endpoint's interface.
    pub fn route_to(&self, address: SocketAddr) -> SocketAddr {
        self.interface.route_to(address)
    }

    /// Replaces the secret with one that follows from it and from the root's salt, so that no two communicators of one
    /// id take each other's ranks for peers.
    pub fn derive_secret(&mut self, salt: &[u8]) {
        self.sockets.credentials.derive(salt);
    }
}

pub(crate) fn best_interface(context: &Context, towards: Option<IpAddr>) -> Result<Interface> {
    let interface = interface::choose(context, towards)?.swap_remove(0);
    context.log().info(Subsystem::Bootstrap, format_args!("Bootstrap: using {}:{}", interface.name, interface.address));
    Ok(interface)
}

/// Listens on a free TCP port of an interface.
pub(crate) fn listen_on(sockets: &mut SocketSet, interface: &Interface) -> Result<SocketAddr> {
    match sockets.listen(&Address::Tcp(interface.with_port(0)))? {
        Address::Tcp(address) => Ok(address),
        Address::Local(_) => unreachable!("a TCP listener has a TCP address"),
    }
}
