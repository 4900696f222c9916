//! Connections for GPU buffers: a stream fills or drains the very memory that the provider moves.
//!
//! Each step is two messages on one comm: a header in host memory, and the payload. The payload lies in a slot, which is
//! GPU memory under GDR and pinned host memory otherwise, or in a registered buffer. Stream and port keep in step
//! through two words that only grow, one written by each.

mod end;
mod flush;
mod header;
mod home;
mod pool;
mod recv;
mod registry;
mod send;
mod word;

use std::sync::Arc;

pub(crate) use header::HEADER_BYTES;
use home::{Home, Router};
use pool::{Pools, SLOT_ALIGN};
use registry::Registry;
pub use registry::{Lifetime, Registration};
use ringlab_base::Result;
use ringlab_gpu::{DeviceAddress, Gpu, Port};
use ringlab_topo::Topology;

use crate::connect::{Dialler, Listener};
use crate::setup::{Cargo, Offer};
use crate::transport::Shared;
use crate::{Handle, Setup, Traffic, params};

/// The maker of connections for one GPU's buffers. The topology picks each one's device, whatever its [`Setup`] says.
pub struct GpuTransport {
    transport: Arc<Shared>,
    router: Router,
    common: Arc<Common>,
}

/// What the ports of one GPU share.
struct Common {
    gpu: Gpu,
    pools: Pools,
    registry: Arc<Registry>,
}

impl GpuTransport {
    pub(crate) fn new(transport: &Arc<Shared>, topology: Arc<Topology>, gpu: &Gpu) -> Self {
        let common = Arc::new(Common { gpu: gpu.clone(), pools: Pools::default(), registry: Arc::default() });
        Self { transport: transport.clone(), router: Router::new(transport, topology, gpu), common }
    }

    /// The size of a slot for send and receive, if `NCCL_P2P_NET_CHUNKSIZE` sets one. It holds whole elements.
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
        let home = self.router.to_receive(&self.transport.devices);
        let setup = Setup { device: home.device, ..setup.clone() };
        let (listener, handle) = Listener::start(&self.transport, &setup, Cargo::Gpu)?;
        Ok((PendingPort { side: Side::Receiving(listener), home, common: self.common.clone() }, handle))
    }

    /// Starts the sending end of a connection.
    pub fn connect(&self, setup: &Setup, handle: impl AsRef<[u8]>) -> Result<PendingPort> {
        let offer = Offer::read(setup, handle.as_ref())?;
        let home = self.router.to_send(&self.transport, offer.device, setup.is_p2p);
        let home = home.map_err(|error| setup.blame("choosing a relay", error))?;
        let dialler =
            Dialler::start(&self.transport, &Setup { device: home.device, ..setup.clone() }, Cargo::Gpu, offer)?;
        Ok(PendingPort { side: Side::Sending(dialler), home, common: self.common.clone() })
    }

    /// Lets connections for send and receive move a buffer with no copy. `None` means that it is staged as before.
    ///
    /// # Safety
    /// The buffer's allocation is not freed until the registration has gone and the steps that use it have ended.
    pub unsafe fn register(
        &self,
        address: DeviceAddress,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        self.common.registry.add(&self.common.gpu, address, bytes, lifetime)
    }
}

/// One end of a connection for GPU buffers that is being made. Dropping it gives up.
pub struct PendingPort {
    side: Side,
    home: Home,
    common: Arc<Common>,
}

enum Side {
    Sending(Dialler),
    Receiving(Listener),
}

impl PendingPort {
    /// Moves the connection on, and gives the port when it is made. That last call allocates through the GPU's runtime.
    ///
    /// # Panics
    /// If it was made before.
    pub fn poll(&mut self) -> Result<Option<Box<dyn Port>>> {
        let (opened, setup) = match &mut self.side {
            Side::Sending(dialler) => {
                (dialler.poll()?.map(|link| send::open(link, &self.home, &self.common)), &dialler.setup)
            }
            Side::Receiving(listener) => {
                (listener.poll()?.map(|link| recv::open(link, &self.home, &self.common)), &listener.setup)
            }
        };
        opened.transpose().map_err(|error| setup.blame("making a connection", error))
    }
}
