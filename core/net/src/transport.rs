//! A communicator's use of one provider.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_fifo::Layout;
use ringlab_gpu::Gpu;
use ringlab_topo::Topology;

use crate::connect::{Connector, Listener};
use crate::direct::HEADER_BYTES;
use crate::paths::Paths;
use crate::seam::{Attributes, InitConfig, Net, Offload, Properties, Provider};
use crate::setup::{BufferKind, ConnectInfo};
use crate::{Accepting, Connecting, GpuTransport, Handle, Nics, Path, Setup, SocketProvider, Traffic, hints, params};

/// `NCCL_MAX_NET_SIZE_BYTES`.
const P2P_BYTES_MAX: usize = 1 << 40;

/// What a communicator tells its transport.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// An id that is the same on every rank of the communicator.
    pub comm_id: u64,
    /// The network's traffic class.
    pub traffic_class: Option<i32>,
    /// An address that the job is known to reach, such as its root's.
    pub towards: Option<IpAddr>,
    /// The only provider to try, unless `NCCL_NET` names one.
    pub net_name: Option<String>,
}

/// A started provider, which makes a communicator's connections.
pub struct Transport(Arc<Shared>);

/// The part of the transport that its connections keep alive.
pub(crate) struct Shared {
    pub(crate) context: Context,
    pub(crate) name: String,
    pub(crate) devices: Vec<Properties>,
    /// The hints that the provider was last given, or `None` if the provider takes no hints.
    attributes: Option<Mutex<Attributes>>,
    paths: Paths,
    net: Option<Box<dyn Net>>,
}

impl Transport {
    /// Starts the first of `providers` that works, or else the socket provider.
    pub fn open(context: &Context, providers: &[Arc<dyn Provider>], config: Config) -> Result<Self> {
        let Config { comm_id, traffic_class, towards, net_name } = config;
        let wanted = context.text(&params::NET).or(net_name);
        let mut findings = Vec::new();
        for provider in providers.iter().map(Arc::as_ref).chain([&SocketProvider as &dyn Provider]) {
            let name = provider.name();
            if wanted.as_ref().is_some_and(|wanted| !wanted.eq_ignore_ascii_case(name)) {
                findings.push(format!("{name} has another name"));
                continue;
            }
            match Shared::start(context, provider, &InitConfig { comm_id, traffic_class, towards }) {
                Ok(shared) => {
                    context.log().info(Subsystem::Init, format_args!("Using network {name}"));
                    if name == SocketProvider.name() {
                        report_idle_nics(context, wanted.is_some());
                    }
                    return Ok(Self(Arc::new(shared)));
                }
                Err(error) => {
                    context.log().warn(format_args!("NET/{name} cannot be used: {error}"));
                    findings.push(format!("{name} failed: {error}"));
                }
            }
        }
        let named = wanted.map(|name| format!(" named {name}")).unwrap_or_default();
        Err(Error::new(ErrorKind::InvalidUsage, format!("no net provider{named} works: {}", findings.join("; "))))
    }

    /// The provider's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The provider's devices: at least one.
    pub fn devices(&self) -> &[Properties] {
        &self.0.devices
    }

    /// Starts the receiving end of a connection for host buffers. The handle is for the sender's
    /// [`Transport::connect`].
    pub fn listen(&self, setup: &Setup) -> Result<(Accepting, Handle)> {
        Listener::start(&self.0, setup, BufferKind::Host).map(|(listener, handle)| (Accepting(listener), handle))
    }

    /// Starts the sending end of a connection for host buffers.
    pub fn connect(&self, setup: &Setup, handle: impl AsRef<[u8]>) -> Result<Connecting> {
        let info = ConnectInfo::decode(setup, handle.as_ref())?;
        let setup = Setup { device: self.0.rail(info.device).unwrap_or(setup.device), ..setup.clone() };
        Connector::start(&self.0, &setup, BufferKind::Host, info).map(Connecting)
    }

    /// Makes the transport for the buffers of one GPU.
    pub fn for_gpu(&self, topology: Arc<Topology>, gpu: &Gpu) -> GpuTransport {
        GpuTransport::new(&self.0, topology, gpu)
    }

    /// Tells the provider about an operation that is about to start, if the hints have changed.
    pub fn hint(&self, traffic: &Traffic) {
        self.0.hint_at_transfer(traffic);
    }

    /// The optional paths that have been taken so far. The first use of each is logged too.
    pub fn paths(&self) -> Vec<Path> {
        self.0.paths.taken()
    }

    /// Finalises the provider. If a connection or a [`GpuTransport`] is left, the provider is finalised when the last
    /// one is dropped.
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.0).map_or(Ok(()), |mut shared| shared.finalize())
    }
}

/// Warns about a fallback to sockets on a host that has RDMA NICs, because sockets are far slower.
fn report_idle_nics(context: &Context, was_asked_for: bool) {
    let level = if was_asked_for { Level::Info } else { Level::Warn };
    if context.log().enabled(level, Subsystem::Net)
        && let nics @ Nics { count: 1.., .. } = Nics::detect(context)
    {
        let text = format_args!("NET/Socket leaves the RDMA NICs idle ({nics}); a net plugin can drive them");
        context.log().write(level, Subsystem::Net, text);
    }
}

impl Shared {
    fn start(context: &Context, provider: &dyn Provider, config: &InitConfig) -> Result<Self> {
        let net = provider.init(context, config)?;
        let mut shared = Self {
            context: context.clone(),
            name: provider.name().to_owned(),
            devices: Vec::new(),
            attributes: net.takes_attributes().then(|| Mutex::new(Attributes::UNKNOWN)),
            paths: Paths::default(),
            net: Some(net),
        };
        let net = shared.net();
        shared.devices = (0..net.devices()?).map(|device| net.properties(device)).collect::<Result<_>>()?;
        match shared.devices.first().map(|first| first.offload) {
            None => Err(Error::new(ErrorKind::System, "it has no device")),
            Some(Offload { kind: 0, .. } | Offload::UNPACK) => Ok(shared),
            Some(Offload { kind, version }) => {
                Err(Error::new(ErrorKind::Internal, format!("its offload, type {kind} version {version}, is unknown")))
            }
        }
    }

    pub(crate) fn net(&self) -> &dyn Net {
        self.net.as_deref().expect("the provider is finalised last")
    }

    /// The device that must send to `receivers_device`, if data may not cross from one rail to another.
    pub(crate) fn rail(&self, receivers_device: usize) -> Option<usize> {
        Some(receivers_device)
            .filter(|&device| device < self.devices.len() && !self.context.enabled(&params::CROSS_NIC))
    }

    pub(crate) fn record_path(&self, path: Path) {
        self.paths.record(&self.context, path);
    }

    /// Hints belong to the whole context, so each attempt to connect repeats its own.
    pub(crate) fn hint_at_connect(&self, setup: &Setup) {
        self.hint(|_| Some(hints::at_connect(setup.ranks, setup.is_p2p)));
    }

    pub(crate) fn hint_at_transfer(&self, traffic: &Traffic) {
        self.hint(|last| Some(traffic.apply(last)).filter(|next| *next != last));
    }

    fn hint(&self, change: impl FnOnce(Attributes) -> Option<Attributes>) {
        let Some(mut last) = self.attributes.as_ref().map(Mutex::lock) else { return };
        if let Some(next) = change(*last) {
            *last = next;
            self.record_path(Path::Hints);
            // A failure is ignored, because a provider works without hints.
            let _ = self.net().set_attributes(&next);
        }
    }

    /// Logs a failure that cannot be returned to any caller.
    pub(crate) fn warn_if_failed(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.context.log().warn(format_args!("NET/{}: {error}", self.name));
        }
    }

    pub(crate) fn check(&self, setup: &Setup, buffer_kind: BufferKind) -> Result<()> {
        let (name, Setup { device, capacity_bytes, .. }) = (&self.name, setup);
        let Some(Properties { max_p2p_bytes, .. }) = self.devices.get(*device) else {
            return Err(Error::new(ErrorKind::InvalidArgument, format!("{name} has no device {device}")));
        };
        if !(1..=Layout::CAPACITY_BYTES_MAX).contains(capacity_bytes) {
            let cause = format!("a slot holds 1 to {} bytes, not {capacity_bytes}", Layout::CAPACITY_BYTES_MAX);
            return Err(Error::new(ErrorKind::InvalidArgument, cause));
        }
        if !(1..=P2P_BYTES_MAX).contains(max_p2p_bytes) {
            let cause = format!("{name} gives maxP2pBytes as {max_p2p_bytes}, which is not 1 byte to 1 TiB");
            return Err(Error::new(ErrorKind::Internal, cause));
        }
        let wire_bytes = match buffer_kind {
            BufferKind::Host => setup.protocol.wire_bytes(*capacity_bytes),
            BufferKind::Gpu => HEADER_BYTES.max(*capacity_bytes),
        };
        if wire_bytes > *max_p2p_bytes {
            let cause = format!("a slot takes {wire_bytes} bytes, but {name} sends at most {max_p2p_bytes}");
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<()> {
        self.net.take().map_or(Ok(()), |net| net.finalize().map_err(|error| error.during("net.finalize")))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let outcome = self.finalize();
        self.warn_if_failed(outcome);
    }
}
