//! The listening and the connecting side of a connection that the provider has not finished making.

use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};

use crate::connection::Connection;
use crate::seam::{DeviceHandle, HANDLE_BYTES, ListenComm, ListenHandle, Offload, RecvComm, SendComm};
use crate::setup::{BufferKind, ConnectInfo};
use crate::transport::Shared;
use crate::{Handle, Path, Setup};

pub(crate) struct Listener {
    pub(crate) setup: Setup,
    comm: Option<Box<dyn ListenComm>>,
    /// The device handle is boxed, because a plugin may keep its address.
    offload: Option<Box<DeviceHandle>>,
    transport: Arc<Shared>,
}

impl Listener {
    pub(crate) fn start(transport: &Arc<Shared>, setup: &Setup, buffer_kind: BufferKind) -> Result<(Self, Handle)> {
        let mut handle = [0; HANDLE_BYTES];
        let comm = transport.check(setup, buffer_kind).and_then(|()| transport.net().listen(setup.device, &mut handle));
        let comm = Some(comm.map_err(|error| setup.blame("net.listen", error))?);
        let offload = (transport.devices[setup.device].offload == Offload::UNPACK).then(|| {
            transport.record_path(Path::Offload);
            Box::new(DeviceHandle { offload: Offload::UNPACK, ..DeviceHandle::default() })
        });
        let listener = Self { setup: setup.clone(), comm, offload, transport: transport.clone() };
        let handle = std::array::from_fn(|piece| handle.as_chunks().0[piece]);
        Ok((
            listener,
            ConnectInfo { slot_format: setup.slot_format(buffer_kind, &transport.name), device: setup.device, handle }
                .encode(),
        ))
    }

    pub(crate) fn poll(&mut self) -> Result<Option<Connection<dyn RecvComm>>> {
        self.transport.hint_at_connect(&self.setup);
        let accepted = self.comm.as_mut().expect("a connection is made once").accept(self.offload.as_deref_mut());
        let Some(comm) = accepted.map_err(|error| self.setup.blame("net.accept", error))? else { return Ok(None) };
        let mut connection = Connection::new(&self.transport, &self.setup, comm);
        connection.offload = self.offload.take();
        self.stop().map(|()| Some(connection))
    }

    fn stop(&mut self) -> Result<()> {
        self.comm.take().map_or(Ok(()), |comm| comm.close().map_err(|error| self.setup.blame("net.closeListen", error)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let outcome = self.stop();
        self.transport.warn_if_failed(outcome);
    }
}

pub(crate) struct Connector {
    pub(crate) setup: Setup,
    /// The listen handle is boxed, because a plugin may keep its address.
    handle: Option<Box<ListenHandle>>,
    transport: Arc<Shared>,
}

impl Connector {
    pub(crate) fn start(
        transport: &Arc<Shared>,
        setup: &Setup,
        buffer_kind: BufferKind,
        info: ConnectInfo,
    ) -> Result<Self> {
        let (Setup { rank, peer, .. }, slot_format) = (setup, setup.slot_format(buffer_kind, &transport.name));
        transport.check(setup, buffer_kind).map_err(|error| setup.blame("net.connect", error))?;
        if info.slot_format != slot_format {
            let cause = format!("rank {rank} sends {slot_format}, but rank {peer} receives {}", info.slot_format);
            return Err(setup.blame("net.connect", Error::new(ErrorKind::InvalidUsage, cause)));
        }
        let handle = Some(Box::new(std::array::from_fn(|byte| info.handle.as_flattened()[byte])));
        Ok(Self { setup: setup.clone(), handle, transport: transport.clone() })
    }

    pub(crate) fn poll(&mut self) -> Result<Option<Connection<dyn SendComm>>> {
        self.transport.hint_at_connect(&self.setup);
        let handle = self.handle.as_mut().expect("a connection is made once");
        let connected = self.transport.net().connect(self.setup.device, handle, None);
        let Some(comm) = connected.map_err(|error| self.setup.blame("net.connect", error))? else { return Ok(None) };
        self.handle = None;
        Ok(Some(Connection::new(&self.transport, &self.setup, comm)))
    }
}
