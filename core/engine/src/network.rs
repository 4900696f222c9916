//! A communicator's use of the NET transport: which provider, and which of its devices.

use std::net::IpAddr;

use ringlab_base::Result;
use ringlab_base::log::Subsystem;
use ringlab_control::{Channel, Peers};
use ringlab_fifo::Protocol;
use ringlab_gpu::Gpu;
use ringlab_net::{Accepting, Connecting, GpuTransport, Handle, Setup, Traffic, Transport};
use ringlab_schedule::{Algorithm, Collective, Step};

use crate::coll_net::CollNetRequest;
use crate::seams::Seams;
use crate::settings::Settings;

pub(crate) struct Network {
    transport: Transport,
    pub(crate) coll_net: Option<CollNetRequest>,
    /// The rank's GPU, as the topology numbers it.
    pub(crate) gpu: Option<usize>,
    /// The provider's device that serves this rank.
    device: usize,
    protocol: Protocol,
    slot_bytes: usize,
}

impl Network {
    /// `towards` is an address that the job is known to reach.
    pub(crate) fn open(seams: &Seams, settings: &Settings, comm_id: u64, towards: IpAddr) -> Result<Self> {
        let mut config = seams.net_config.clone();
        config.comm_id = comm_id;
        config.towards = Some(towards);
        let plugins = seams.plugins.candidates(seams.context());
        let providers = [plugins.providers(), seams.nets.to_vec()].concat();
        let transport = Transport::open(seams.context(), &providers, config)?;
        let coll_net = CollNetRequest::read(seams, plugins.settle(transport.name()).as_deref());
        let gpu = seams.gpu();
        let device = gpu.map_or(0, |gpu| choose_device(seams, &transport, gpu));
        Ok(Self { transport, coll_net, gpu, device, protocol: settings.net_protocol, slot_bytes: settings.slot_bytes })
    }

    pub(crate) fn name(&self) -> &str {
        self.transport.name()
    }

    pub(crate) fn listen(&self, peers: &Peers, peer: usize, channel: Channel) -> Result<(Accepting, Handle)> {
        self.transport.listen(&self.setup(peers, peer, channel))
    }

    pub(crate) fn connect(&self, peers: &Peers, peer: usize, channel: Channel, handle: &[u8]) -> Result<Connecting> {
        self.transport.connect(&self.setup(peers, peer, channel), handle)
    }

    pub(crate) fn for_gpu(&self, seams: &Seams, gpu: &Gpu) -> GpuTransport {
        self.transport.for_gpu(seams.topology().clone(), gpu)
    }

    /// Tells the provider about an operation that is about to start.
    pub(crate) fn hint(&self, mut traffic: Traffic, algorithm: Option<Algorithm>) {
        traffic.method = algorithm.map(|algorithm| (Some(algorithm), self.protocol));
        self.transport.hint(&traffic);
    }

    pub(crate) fn close(self) -> Result<()> {
        self.transport.close()
    }

    fn setup(&self, peers: &Peers, peer: usize, channel: Channel) -> Setup {
        let mut setup = Setup::new(peers.rank, peer, self.protocol, self.slot_bytes);
        setup.device = self.device;
        setup.ranks = Some(peers.infos.len());
        setup.is_p2p = channel.is_p2p;
        setup
    }
}

/// An operation of these steps, with no method.
pub(crate) fn traffic<'a>(collective: Collective, steps: impl Iterator<Item = &'a Step> + Clone) -> Traffic {
    PeerCounter::default().traffic(collective, steps.copied())
}

/// Room in which to count an operation's peers, so that doing so again allocates nothing.
#[derive(Default)]
pub(crate) struct PeerCounter(Vec<usize>);

impl PeerCounter {
    /// As [`traffic`].
    pub(crate) fn traffic(&mut self, collective: Collective, steps: impl Iterator<Item = Step> + Clone) -> Traffic {
        let mut peers = |end: fn(Step) -> Option<usize>| {
            self.0.clear();
            self.0.extend(steps.clone().filter_map(end));
            self.0.sort_unstable();
            self.0.dedup();
            self.0.len()
        };
        Traffic::new(collective, peers(|step| step.send), peers(|step| step.recv))
    }
}

/// The best device for the rank's GPU.
fn choose_device(seams: &Seams, transport: &Transport, gpu: usize) -> usize {
    let topology = seams.topology();
    topology.log_gpu(gpu);
    // Whether it takes GPU memory has no part in the choice.
    let devices = transport.devices().iter().map(|device| device.in_topology(topology, false));
    let network = ringlab_topo::Network::new(topology.clone(), devices);
    let device = network.nic_for(gpu, 0).unwrap_or(0);
    let (address, name) = (topology.gpus()[gpu].address, &transport.devices()[device].name);
    seams
        .context()
        .log()
        .info(Subsystem::Init, format_args!("GPU {gpu} at {address} uses NET/{}/{name}", transport.name()));
    device
}
