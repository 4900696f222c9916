//! A communicator's use of the NET transport: which provider, and which of its devices.

use std::net::IpAddr;

use ringlab_base::Result;
use ringlab_fifo::Protocol;
use ringlab_net::{Accepting, Config, Connecting, Handle, Setup, Transport};

use crate::connections::Channel;
use crate::platform::Platform;
use crate::roster::Roster;
use crate::settings::Settings;

pub(crate) struct Network {
    transport: Transport,
    protocol: Protocol,
    slot_bytes: usize,
}

impl Network {
    /// `towards` is an address that the job is known to reach.
    pub(crate) fn open(platform: &Platform, settings: &Settings, comm_id: u64, towards: IpAddr) -> Result<Self> {
        let mut config = Config::default();
        config.comm_id = comm_id;
        config.towards = Some(towards);
        let transport = Transport::open(platform.context(), platform.nets(), config)?;
        Ok(Self { transport, protocol: settings.net_protocol, slot_bytes: settings.slot_bytes })
    }

    pub(crate) fn name(&self) -> &str {
        self.transport.name()
    }

    pub(crate) fn listen(&self, roster: &Roster, peer: usize, channel: Channel) -> Result<(Accepting, Handle)> {
        self.transport.listen(&self.setup(roster, peer, channel))
    }

    pub(crate) fn connect(&self, roster: &Roster, peer: usize, channel: Channel, handle: &[u8]) -> Result<Connecting> {
        self.transport.connect(&self.setup(roster, peer, channel), handle)
    }

    pub(crate) fn close(self) -> Result<()> {
        self.transport.close()
    }

    fn setup(&self, roster: &Roster, peer: usize, channel: Channel) -> Setup {
        let mut setup = Setup::new(roster.rank, peer, self.protocol, self.slot_bytes);
        setup.is_p2p = channel == Channel::PointToPoint;
        setup
    }
}
