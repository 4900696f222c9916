//! Connections for GPU buffers: a stream fills or drains the same memory that the provider transfers.
//!
//! Each step is two messages on one comm: a header in host memory, and the payload. The payload lies in a slot, which
//! is GPU memory under GDR and pinned host memory otherwise, or in a registered buffer. Stream and port keep in step
//! through two words that only grow, one written by each.

mod end;
mod flush;
mod header;
mod pool;
mod recv;
mod registry;
mod router;
mod send;
mod signal;

use std::sync::Arc;

pub(crate) use header::HEADER_BYTES;
use pool::{Pools, SLOT_ALIGN};
use registry::Registry;
pub use registry::{Lifetime, Registration};
use ringlab_base::Result;
use ringlab_gpu::{DeviceAddress, Gpu, Port};
use ringlab_topo::Topology;
use router::{Router, SlotLocation};

use crate::connect::{Connector, Listener};
use crate::setup::{BufferKind, ConnectInfo};
use crate::transport::Shared;
use crate::{Handle, Setup, Traffic, params};

/// Makes connections for one GPU's buffers. The topology picks each connection's device, whatever its [`Setup`] says.
pub struct GpuTransport {
    transport: Arc<Shared>,
    router: Router,
    resources: Arc<GpuResources>,
}

/// What the ports of one GPU share.
struct GpuResources {
    gpu: Gpu,
    pools: Pools,
    registry: Arc<Registry>,
}

impl GpuTransport {
    pub(crate) fn new(transport: &Arc<Shared>, topology: Arc<Topology>, gpu: &Gpu) -> Self {
        let resources = Arc::new(GpuResources { gpu: gpu.clone(), pools: Pools::default(), registry: Arc::default() });
        Self { transport: transport.clone(), router: Router::new(transport, topology, gpu), resources }
    }

    /// The size of a slot for send and receive, if `NCCL_P2P_NET_CHUNKSIZE` sets one. A slot holds whole elements.
    pub fn p2p_slot_bytes(&self) -> Option<usize> {
        let bytes = usize::try_from(self.transport.context.integer(&params::P2P_CHUNK_BYTES)).ok();
        bytes.filter(|&bytes| bytes != 0).map(|bytes| bytes.next_multiple_of(SLOT_ALIGN))
    }

    /// As [`Transport::hint`](crate::Transport::hint).
    pub fn hint(&self, traffic: &Traffic) {
        self.transport.hint_at_transfer(traffic);
    }

    /// Starts the receiving end of a connection. The handle is for the sender's [`GpuTransport::connect`].
    pub fn listen(&self, setup: &Setup) -> Result<(PendingPort, Handle)> {
        let location = self.router.to_receive(&self.transport.devices);
        let setup = Setup { device: location.device, ..setup.clone() };
        let (listener, handle) = Listener::start(&self.transport, &setup, BufferKind::Gpu)?;
        Ok((PendingPort { side: Side::Receiving(listener), location, resources: self.resources.clone() }, handle))
    }

    /// Starts the sending end of a connection.
    pub fn connect(&self, setup: &Setup, handle: impl AsRef<[u8]>) -> Result<PendingPort> {
        let info = ConnectInfo::decode(setup, handle.as_ref())?;
        let location = self.router.to_send(&self.transport, info.device, setup.is_p2p);
        let location = location.map_err(|error| setup.blame("choosing a relay", error))?;
        let connector = Connector::start(
            &self.transport,
            &Setup { device: location.device, ..setup.clone() },
            BufferKind::Gpu,
            info,
        )?;
        Ok(PendingPort { side: Side::Sending(connector), location, resources: self.resources.clone() })
    }

    /// Lets connections for send and receive move a buffer with no copy. `None` means that the buffer is still staged
    /// through slots.
    ///
    /// # Safety
    /// The buffer's allocation is not freed until the registration has gone and the steps that use it have ended.
    pub unsafe fn register(
        &self,
        address: DeviceAddress,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        self.resources.registry.add(&self.resources.gpu, address, bytes, lifetime)
    }
}

/// One end of a connection for GPU buffers that is being made. Dropping it abandons the attempt.
pub struct PendingPort {
    side: Side,
    location: SlotLocation,
    resources: Arc<GpuResources>,
}

enum Side {
    Sending(Connector),
    Receiving(Listener),
}

impl PendingPort {
    /// Advances the connection, and returns the port once the connection is made. The call that returns the port
    /// allocates through the GPU's runtime.
    ///
    /// # Panics
    /// If the port has already been returned.
    pub fn poll(&mut self) -> Result<Option<Box<dyn Port>>> {
        let (opened, setup) = match &mut self.side {
            Side::Sending(connector) => (
                connector.poll()?.map(|connection| send::open(connection, &self.location, &self.resources)),
                &connector.setup,
            ),
            Side::Receiving(listener) => (
                listener.poll()?.map(|connection| recv::open(connection, &self.location, &self.resources)),
                &listener.setup,
            ),
        };
        opened.transpose().map_err(|error| setup.blame("making a connection", error))
    }
}
