//! A communicator's use of one provider.

use std::sync::Arc;

use ringlab_base::log::Subsystem;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_reduce::DataType;
use ringlab_topo::{Direction, Network, Topology};

use crate::layout::{OPS, reduction_bit};
use crate::seam::{CollNet, HANDLE_BYTES, ListenHandle, Properties, Provider};
use crate::{Capabilities, Listening};

/// `NCCL_MAX_NET_SIZE_BYTES`.
const COLL_BYTES_MAX: usize = 1 << 40;

/// A started provider, with the device that serves this rank. The provider is finalised when everything made from the
/// session has been dropped.
pub struct Session {
    pub(crate) context: Context,
    name: String,
    device: usize,
    pub(crate) properties: Properties,
    /// Whether the device is near enough to read the GPU's memory, and to write it.
    pub(crate) reaches_gpu: [bool; 2],
    net: Option<Box<dyn CollNet>>,
}

impl Session {
    /// Starts the provider, and picks the best device for a GPU of a topology, or else the first device.
    pub fn open(
        context: &Context,
        provider: &dyn Provider,
        comm_id: u64,
        gpu: Option<(&Arc<Topology>, usize)>,
    ) -> Result<Arc<Self>> {
        let net = Some(provider.init(context, comm_id)?);
        let (name, properties) = (provider.name().to_owned(), Properties::default());
        let mut session = Self { context: context.clone(), name, device: 0, properties, reaches_gpu: [false; 2], net };
        let (name, net) = (provider.name(), session.net());
        let mut devices = (0..net.devices()?).map(|device| net.properties(device)).collect::<Result<Vec<_>>>()?;
        if devices.is_empty() {
            return Err(Error::new(ErrorKind::System, format_args!("{name} has no CollNet device")));
        }
        if let Some((topology, gpu)) = gpu {
            let describe = |it: &Properties| it.in_topology(topology, it.memory.device || it.memory.dma_buf);
            let network = Network::new(topology.clone(), devices.iter().map(describe));
            session.device = network.nic_for(gpu, 0).unwrap_or_default();
            session.reaches_gpu =
                [Direction::Send, Direction::Receive].map(|direction| network.gdr(gpu, session.device, direction));
        }
        session.properties = devices.swap_remove(session.device);
        let bytes_max = session.properties.max_coll_bytes;
        if !(1..=COLL_BYTES_MAX).contains(&bytes_max) {
            let cause = format_args!("{name} gives maxCollBytes as {bytes_max}, which is not 1 byte to 1 TiB");
            return Err(Error::new(ErrorKind::Internal, cause));
        }
        Ok(Arc::new(session))
    }

    /// Asks the provider what it can do.
    pub fn capabilities(&self) -> Result<Capabilities> {
        let mut reductions = 0;
        for datatype in DataType::ALL {
            for op in OPS {
                if self.net().supports(datatype, op)? {
                    reductions |= reduction_bit(datatype, op);
                }
            }
        }
        let (has_windows, bytes_max) = (self.net().has_windows(), self.properties.max_coll_bytes);
        Ok(Capabilities { device: self.device, reductions, has_windows, bytes_max })
    }

    /// Starts to listen. Every member of the group needs the handle.
    pub fn listen(self: &Arc<Self>) -> Result<(Listening, ListenHandle)> {
        let mut handle = [0; HANDLE_BYTES];
        let listener = self.net().listen(self.device, &mut handle)?;
        Ok((Listening::new(self.clone(), listener), handle))
    }

    pub(crate) fn log(&self, text: impl std::fmt::Display) {
        self.context.log().info(Subsystem::Net, format_args!("COLLNET/{}/{}: {text}", self.name, self.properties.name));
    }

    /// Logs a failure that cannot be returned to any caller.
    pub(crate) fn warn_if_failed(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.context.log().warn(format_args!("COLLNET/{}: {error}", self.name));
        }
    }

    fn net(&self) -> &dyn CollNet {
        self.net.as_deref().expect("the provider is finalised last")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let outcome = self.net.take().map_or(Ok(()), |net| net.finalize());
        self.warn_if_failed(outcome);
    }
}
